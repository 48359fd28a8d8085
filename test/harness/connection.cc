/* SPDX-License-Identifier: BSD-3-Clause */

#include "connection.h"

namespace {

Endpoint connect(Peer &from, Peer &to)
{
    Blob address       = to.address();
    Endpoint reachable = from.call([=] { return node().connect(address); });

    CHECK(reachable != nullptr);
    return reachable;
}

void expect_moved(Connection &pair, Op op, const Memory &local,
                  const Memory &remote, const char *path,
                  const std::function<ucs_status_t()> &move)
{
    SCOPED_TRACE(testing::Message()
                 << op << " of " << local.size << " bytes, " << local.kind
                 << " here and " << remote.kind << " there");
    unsigned seed = fresh_seed();
    bool put      = op == Op::PUT;
    Meter meter{&pair.initiator};

    (put ? pair.initiator : pair.owner).fill(put ? local : remote, seed);
    CHECK_OK(move());
    EXPECT_TRUE((put ? pair.owner : pair.initiator)
                        .holds(put ? remote : local, seed));
    meter.expect_carried(remote.kind, path, remote.size);
}

} // namespace

void post_gets_backwards(Endpoint endpoint, const Memory &to, CUdeviceptr from,
                         const RemoteKey &key, size_t block)
{
    for (size_t end = to.size; end > 0; end -= block) {
        node().post(Op::GET, endpoint, to.slice(end - block, block),
                    from + end - block, key);
    }
}

unsigned fresh_seed()
{
    static std::atomic<unsigned> last{0};

    return ++last;
}

void run_case(const std::string &name, const std::function<void()> &body)
{
    SCOPED_TRACE(name);
    try {
        body();
    } catch (const testing::AssertionException &) {
        throw;
    } catch (const std::runtime_error &error) {
        ADD_FAILURE() << error.what();
    }
}

Connection::Connection(Peer &from, Peer &to)
    : initiator(from), owner(to), endpoint(connect(from, to))
{
}

Connection::~Connection()
{
    if (initiator.alive() && (std::uncaught_exceptions() == 0)) {
        run_case("disconnecting", [this] {
            initiator.call([ep = endpoint] { node().disconnect(ep); });
        });
    }
}

RemoteKey Connection::unpack(const Blob &key)
{
    return initiator.call(
            [=, ep = endpoint] { return node().unpack(ep, key); });
}

void Connection::release(const RemoteKey &key)
{
    initiator.call([=] { node().release(key); });
}

void Connection::post(Op op, const Memory &local, const Memory &remote,
                      const RemoteKey &key)
{
    CHECK_OK(key.status);
    initiator.call([=, ep = endpoint] {
        node().post(op, ep, local, remote.address, key);
    });
}

ucs_status_t Connection::flush()
{
    return initiator.call([ep = endpoint] { return node().flush(ep); });
}

ucs_status_t Connection::transfer(Op op, const Memory &local,
                                  const Memory &remote, const Blob &key)
{
    CHECK(local.size == remote.size);
    return initiator.call([=, ep = endpoint] {
        return node().transfer(op, ep, local, remote.address, key);
    });
}

void Connection::expect(Op op, const Memory &local, const Memory &remote,
                        const Blob &key, const char *path)
{
    expect_moved(*this, op, local, remote, path,
                 [&] { return transfer(op, local, remote, key); });
}

void Connection::expect(Op op, const Memory &local, const Memory &remote,
                        const RemoteKey &key, const char *path)
{
    expect_moved(*this, op, local, remote, path, [&] {
        post(op, local, remote, key);
        return flush();
    });
}

void Connection::expect_put_and_get(const Memory &local, const Memory &remote,
                                    const char *path)
{
    Blob key = owner.pack(remote);

    for (Op op : OPS) {
        expect(op, local, remote, key, path);
    }
}

void Connection::expect_put_and_get(Kind kind, size_t size, const char *path)
{
    Memory local  = initiator.create(Kind::PLAIN, size);
    Memory remote = owner.create(kind, size);

    expect_put_and_get(local, remote, path);
    owner.destroy(remote);
    initiator.destroy(local);
}

void Connection::expect_scattered(Op op, const Memory &local,
                                  const Memory &remote, Layout layout,
                                  const char *path)
{
    SCOPED_TRACE(testing::Message() << "scattered " << op);
    unsigned local_seed  = fresh_seed();
    unsigned remote_seed = fresh_seed();
    std::string here     = pattern(local_seed, local.size);
    std::string there    = pattern(remote_seed, remote.size);
    size_t bytes         = 0;
    Meter meter{&initiator};

    for (const Block &block : layout()) {
        CHECK(block.remote + block.length <= remote.size);
        CHECK(block.local + block.length <= local.size);
        if (op == Op::PUT) {
            memcpy(&there[block.remote], &here[block.local], block.length);
        } else {
            memcpy(&here[block.local], &there[block.remote], block.length);
        }
        bytes += block.length;
    }

    initiator.fill(local, local_seed);
    owner.fill(remote, remote_seed);
    RemoteKey key = unpack(owner.pack(remote));
    CHECK_OK(key.status);
    CHECK_OK(initiator.call([=, ep = endpoint] {
        for (const Block &block : layout()) {
            node().post(op, ep, local.slice(block.local, block.length),
                        remote.address + block.remote, key);
        }
        return node().flush(ep);
    }));
    release(key);

    EXPECT_TRUE(initiator.read(local) == here);
    EXPECT_TRUE(owner.read(remote) == there);
    meter.expect_carried(remote.kind, path, bytes);
}

Pair::Pair(Level level, const Env &env) : Pair(level, env, env)
{
}

Pair::Pair(Level level, const Env &initiator_env, const Env &owner_env)
    : pair(std::make_unique<Peer>(level, initiator_env),
           std::make_unique<Peer>(level, owner_env)),
      Connection(*first, *second)
{
}

void Pair::expect_delivery(Api api, const Memory &sent, const Memory &received)
{
    unsigned seed = fresh_seed();

    if (!m_back) {
        m_back = std::make_unique<Connection>(owner, initiator);
    }
    owner.fill(sent, seed);
    initiator.call(
            [=, ep = endpoint] { ucp().post_receive(api, ep, received); });
    CHECK_OK(owner.call([=, ep = m_back->endpoint] {
        ucp().post_send(api, ep, sent);
        return node().wait();
    }));
    CHECK_OK(initiator.call([] { return node().wait(); }));
    EXPECT_TRUE(initiator.holds(received, seed));
}

void Pair::expect_message(Api api, const Memory &sent, const Memory &received,
                          const char *path)
{
    SCOPED_TRACE(testing::Message() << api << " of " << sent.size << " bytes, "
                                    << sent.kind << " to " << received.kind);
    Meter meter{&initiator, &owner};

    expect_delivery(api, sent, received);
    if ((path == ELSEWHERE) && (sent.kind != Kind::PLAIN)) {
        /*
         * UCP's pipeline may pass its own plain fragments through the module.
         */
        EXPECT_EQ(meter["bytes.@(pool|vmm).*"], 0U);
    } else {
        meter.expect_carried(sent.kind, path, sent.size);
    }
}
