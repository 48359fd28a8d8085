/* SPDX-License-Identifier: BSD-3-Clause */

/* Random work among three processes, against a model of the bytes. */

#include "harness/connection.h"

#include <random>

namespace {

constexpr size_t PEERS       = 3;
constexpr size_t MAX_BUFFERS = 9;
constexpr Kind KINDS[]       = {Kind::PLAIN, Kind::POOL, Kind::VMM,
                                Kind::DEFAULT_POOL, Kind::PRIVATE_VMM};

struct Buffer {
    size_t peer;
    Memory memory;
    std::string bytes;
};

class Model {
public:
    Model(Level level, const Env &env) : m_random(options.seed)
    {
        for (auto &peer : m_peers) {
            peer = std::make_unique<Peer>(level, env);
        }
    }

    void run(unsigned steps)
    {
        Meter meter{m_peers[0].get(), m_peers[1].get(), m_peers[2].get()};

        for (unsigned i = 0; (i < steps) && !testing::Test::HasFailure(); ++i) {
            run_case("step " + std::to_string(i), [this] { step(); });
        }
        while (!m_buffers.empty()) {
            destroy(m_buffers.size() - 1);
        }
        EXPECT_GT(m_moved, 0U);
        EXPECT_EQ(meter["bytes.*"], m_moved);
    }

private:
    size_t below(size_t limit)
    {
        return m_random() % limit;
    }

    void step()
    {
        size_t choice = below(20);

        if ((m_buffers.size() < 4) ||
            ((choice < 4) && (m_buffers.size() < MAX_BUFFERS))) {
            create();
        } else if (choice < 6) {
            destroy(below(m_buffers.size()));
        } else if (choice < 9) {
            remap_or_register(m_buffers[below(m_buffers.size())]);
        } else if (choice < 10) {
            m_connections[below(PEERS)][below(PEERS)].reset();
        } else {
            transfer(m_buffers[below(m_buffers.size())],
                     m_buffers[below(m_buffers.size())]);
        }
    }

    void refill(Buffer &buffer, size_t offset, size_t length)
    {
        unsigned seed = fresh_seed();

        m_peers[buffer.peer]->fill(buffer.memory.slice(offset, length), seed);
        buffer.bytes.replace(offset, length, pattern(seed, length));
    }

    void create()
    {
        size_t peer = below(PEERS);
        size_t size = (1 + below(3)) * CHUNK;
        Kind kind   = KINDS[below(std::size(KINDS))];

        m_buffers.push_back({peer, m_peers[peer]->create(kind, size),
                             std::string(size, '\0')});
        refill(m_buffers.back(), 0, size);
    }

    /* Only here is a whole buffer compared, which finds stray writes. */
    void destroy(size_t index)
    {
        const Buffer &buffer = m_buffers[index];

        verify(buffer, 0, buffer.memory.size);
        m_peers[buffer.peer]->destroy(buffer.memory);
        m_buffers.erase(m_buffers.begin() + static_cast<ptrdiff_t>(index));
    }

    void remap_or_register(Buffer &buffer)
    {
        Peer &peer = *m_peers[buffer.peer];

        peer.unmap(buffer.memory);
        if (is_vmm(buffer.memory.kind)) {
            size_t chunk = below(buffer.memory.size / CHUNK);

            peer.call([memory = buffer.memory, chunk] {
                unmap_chunk(memory, chunk);
                map_chunk(memory, chunk);
            });
            refill(buffer, chunk * CHUNK, CHUNK);
        }
        buffer.memory = peer.map(buffer.memory);
    }

    void transfer(Buffer &local, Buffer &remote)
    {
        if (local.peer == remote.peer) {
            return;
        }

        auto &connection = m_connections[local.peer][remote.peer];
        if (!connection) {
            connection = std::make_unique<Connection>(*m_peers[local.peer],
                                                      *m_peers[remote.peer]);
        }

        Op op        = OPS[below(2)];
        size_t limit = 1UL << below(24);
        size_t length =
                1 +
                below(std::min({limit, local.memory.size, remote.memory.size}));
        size_t here   = below(local.memory.size - length + 1);
        size_t there  = below(remote.memory.size - length + 1);
        Memory target = remote.memory.slice(there, length);
        Blob key = connection->owner.pack(below(2) ? remote.memory : target);

        SCOPED_TRACE(testing::Message() << op << " of " << length << " bytes, "
                                        << local.memory.kind << " here and "
                                        << remote.memory.kind << " there");
        CHECK_OK(connection->transfer(op, local.memory.slice(here, length),
                                      target, key));
        m_moved += length;
        if (op == Op::PUT) {
            remote.bytes.replace(there, length, local.bytes, here, length);
            verify(remote, there, length);
        } else {
            local.bytes.replace(here, length, remote.bytes, there, length);
            verify(local, here, length);
        }
    }

    void verify(const Buffer &buffer, size_t offset, size_t length)
    {
        std::string actual =
                m_peers[buffer.peer]->read(buffer.memory.slice(offset, length));

        EXPECT_EQ(buffer.bytes.compare(offset, length, actual), 0);
    }

    std::mt19937 m_random;
    std::unique_ptr<Peer> m_peers[PEERS];
    std::unique_ptr<Connection> m_connections[PEERS][PEERS];
    std::vector<Buffer> m_buffers;
    size_t m_moved = 0;
};

} // namespace

TEST(Model, HoldsThroughUct)
{
    Model(Level::UCT, {"UCX_CUDA_POOL_RELAY_MIN_SIZE=0"}).run(scaled(600));
}

TEST(Model, HoldsWithASmallCacheAndNoMemoryEvents)
{
    Model(Level::UCT, {"UCX_CUDA_POOL_RELAY_MIN_SIZE=0", "UCX_MEM_EVENTS=n",
                       "UCX_CUDA_POOL_CACHE_MAX_REGIONS=2"})
            .run(scaled(400));
}

TEST(Model, HoldsThroughUcp)
{
    Model(Level::UCP, {}).run(scaled(400));
}
