/* SPDX-License-Identifier: BSD-3-Clause */

/* The copy kernel: its routine on the host, and the real thing on a GPU. */

#include "harness/connection.h"

#include "cuda_pool/copy/kernel_copy.h"

#include <random>
#include <sys/mman.h>
#include <unistd.h>

namespace {

constexpr size_t WORD = UCT_CUDA_POOL_WORD_SIZE;
constexpr size_t ROOM = 2 * UCT_CUDA_POOL_PIECE_SIZE;

/* Room between two pages that fault. */
class Fenced {
public:
    Fenced()
        : m_page(sysconf(_SC_PAGESIZE)),
          m_mapping(static_cast<char *>(
                  mmap(nullptr, ROOM + (2 * m_page), PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)))
    {
        CHECK(mprotect(begin(), ROOM, PROT_READ | PROT_WRITE) == 0);
        memcpy(begin(), pattern(fresh_seed(), ROOM).data(), ROOM);
    }

    ~Fenced()
    {
        munmap(m_mapping, ROOM + (2 * m_page));
    }

    char *begin() const
    {
        return m_mapping + m_page;
    }

private:
    size_t m_page;
    char *m_mapping;
};

/* Whether one block copies the span, and nothing on either side of it. */
bool copies(char *destination, const char *source, size_t length)
{
    constexpr size_t MARGIN = 4 * WORD;
    std::string expected(length + (2 * MARGIN), '\x5a');
    uct_cuda_pool_span_t span = {reinterpret_cast<uint64_t>(destination),
                                 reinterpret_cast<uint64_t>(source), length};

    memcpy(destination - MARGIN, expected.data(), expected.size());
    memcpy(&expected[MARGIN], source, length);
    for (unsigned thread = 0; thread < UCT_CUDA_POOL_KERNEL_THREADS; ++thread) {
        uct_cuda_pool_copy_share(span, thread);
    }
    return memcmp(destination - MARGIN, expected.data(), expected.size()) == 0;
}

/* The source lies against each fence in turn. */
void expect_every_alignment(const std::vector<size_t> &lengths)
{
    Fenced from;
    Fenced to;

    for (size_t length : lengths) {
        for (size_t i = 0; i < WORD * WORD; ++i) {
            char *destination = to.begin() + KiB + (i / WORD);
            size_t gap        = i % WORD;

            ASSERT_TRUE(copies(destination, from.begin() + gap, length) &&
                        copies(destination, from.begin() + ROOM - gap - length,
                               length))
                    << length << " bytes, alignments " << gap << " and "
                    << (i / WORD);
        }
    }
}

} // namespace

TEST(UnitKernel, CopiesEveryShortLengthAtEveryAlignment)
{
    std::vector<size_t> lengths;

    for (size_t length = 0; length <= 6 * WORD; ++length) {
        lengths.push_back(length);
    }
    expect_every_alignment(lengths);
}

TEST(UnitKernel, CopiesLongSpansAtEveryAlignment)
{
    constexpr size_t ROW = WORD * UCT_CUDA_POOL_KERNEL_THREADS;
    std::mt19937 random(options.seed);

    expect_every_alignment({ROW - 1, ROW + (3 * WORD),
                            (ROW * UCT_CUDA_POOL_UNROLL) + (3 * WORD) + 1,
                            random() % UCT_CUDA_POOL_PIECE_SIZE,
                            UCT_CUDA_POOL_PIECE_SIZE});
}

/*
 * For compute-sanitizer: one process, no import, and allocations that end where
 * the spans do. It covers a lone block, a lone span of many, and a list.
 */
TEST(Kernel, StaysInsideExactAllocations)
{
    Peer peer(Level::UCT, {ALWAYS_KERNEL});
    Meter meter{&peer};

    size_t total = peer.call([] {
        Node &other       = open_node(Level::UCT);
        Endpoint endpoint = node().connect(other.address());
        std::vector<std::tuple<Memory, Memory, RemoteKey>> cases;
        size_t bytes = 0;

        for (size_t i = 0; i < 48; ++i) {
            size_t length = (1UL << (i * 3 % 19)) + i;
            auto make     = [=](Node &worker, size_t skew) {
                return worker.map(allocate(Kind::PLAIN, skew + length))
                        .slice(skew, length);
            };
            Memory remote = make(other, i * 7 % WORD);

            cases.emplace_back(make(node(), i % 3 * 5), remote,
                               node().unpack(endpoint, other.pack(remote)));
        }

        for (bool one_by_one : {true, false}) {
            for (const auto &[local, remote, key] : cases) {
                upload(remote, pattern(fresh_seed(), remote.size));
            }
            for (const auto &[local, remote, key] : cases) {
                node().post(Op::GET, endpoint, local, remote.address, key);
                CHECK(!one_by_one || (node().flush(endpoint) == UCS_OK));
                bytes += local.size;
            }
            CHECK_OK(node().flush(endpoint));
            for (const auto &[local, remote, key] : cases) {
                CHECK(download(local) == download(remote));
            }
        }

        for (const auto &[local, remote, key] : cases) {
            node().release(key);
        }
        node().disconnect(endpoint);
        return bytes;
    });
    meter.expect_carried(Kind::PLAIN, "kernel", total);
}
