/* SPDX-License-Identifier: BSD-3-Clause */

/* An operation that follows many alike, and differs from them in one way. */

#include "harness/connection.h"

namespace {

constexpr size_t BLOCK = 256;
constexpr size_t COUNT = 40;
constexpr size_t SIZE  = (COUNT + 8) * BLOCK;
constexpr size_t SPARE = COUNT * BLOCK;

/* Its key leaves out a mapped block at each end. */
struct Series : Pair {
    explicit Series(Kind kind = Kind::VMM)
        : Pair(Level::UCT, {ALWAYS_KERNEL, "UCX_CUDA_POOL_KERNEL_MAX_SIZE=1K"}),
          local(initiator.create(Kind::PLAIN, SIZE)),
          whole(owner.create(kind, SIZE + (2 * BLOCK))),
          remote(whole.slice(BLOCK, SIZE)), key(unpack(owner.pack(remote)))
    {
        expect(Op::GET, local, remote, key, DIRECT);
    }

    /* Nothing launches them yet. */
    void begin()
    {
        seed = fresh_seed();
        owner.fill(remote, seed);
        initiator.call([ep = endpoint, to = local, from = remote, with = key] {
            post_gets_backwards(ep, to.slice(0, SPARE), from.address, with,
                                BLOCK);
        });
    }

    ucs_status_t end()
    {
        ucs_status_t status = flush();

        EXPECT_TRUE(initiator.holds(local.slice(0, SPARE), seed));
        return status;
    }

    Memory local;
    Memory whole;
    Memory remote;
    RemoteKey key;
    unsigned seed = 0;
};

} // namespace

TEST(TransferSeries, ReachesBothEndsOfItsKeyAndNoFurther)
{
    Series series;
    Memory to = series.local.slice(SPARE, BLOCK);

    series.initiator.expect_errors();
    for_each({BLOCK - 1, BLOCK, SIZE, SIZE + 1}, [&](size_t offset) {
        Memory from    = series.whole.slice(offset, BLOCK);
        bool is_inside = (offset == BLOCK) || (offset == SIZE);
        Meter meter{&series.initiator};

        series.begin();
        series.post(Op::GET, to, from, series.key);
        EXPECT_EQ(series.end(), is_inside ? UCS_OK : UCS_ERR_INVALID_PARAM);
        EXPECT_EQ(series.initiator.read(to) == series.owner.read(from),
                  is_inside);
        meter.expect_carried(Kind::VMM, "kernel",
                             SPARE + (is_inside ? BLOCK : 0));
        EXPECT_EQ(meter["ops.vmm.kernel"], COUNT + (is_inside ? 1 : 0));
    });
    series.release(series.key);
}

TEST(TransferSeries, TakesAnotherLengthOrDirection)
{
    Series series;

    for (Op op : OPS) {
        size_t length = (op == Op::GET) ? (2 * BLOCK) : BLOCK;
        Memory local  = series.local.slice(SPARE, length);
        Memory remote = series.remote.slice(SPARE, length);
        Meter meter{&series.initiator};

        series.initiator.fill(local, fresh_seed());
        series.begin();
        std::string sent = (op == Op::GET) ? series.owner.read(remote) :
                                             series.initiator.read(local);
        series.post(op, local, remote, series.key);
        EXPECT_EQ(series.end(), UCS_OK);
        EXPECT_TRUE(series.initiator.read(local) == sent) << op;
        EXPECT_TRUE(series.owner.read(remote) == sent) << op;
        meter.expect_carried(Kind::VMM, "kernel", SPARE + length);
    }
    series.release(series.key);
}

TEST(TransferSeries, HoldsAnotherKeyToItsOwnRange)
{
    Series series;
    RemoteKey small =
            series.unpack(series.owner.pack(series.remote.slice(0, BLOCK)));

    series.initiator.expect_errors();
    series.begin();
    series.post(Op::GET, series.local.slice(SPARE, BLOCK),
                series.remote.slice(SPARE, BLOCK), small);
    EXPECT_EQ(series.end(), UCS_ERR_INVALID_PARAM);
    series.release(small);
    series.release(series.key);
}

TEST(TransferSeries, MapsAChunkThatItHadNotTouched)
{
    Series series;
    Memory chunks = series.owner.create(Kind::VMM, 3 * CHUNK);
    Memory to     = series.local.slice(SPARE, BLOCK);
    Memory from   = chunks.slice(2 * CHUNK, BLOCK);

    series.release(series.key);
    series.key    = series.unpack(series.owner.pack(chunks));
    series.remote = chunks.slice(0, SIZE);
    series.expect(Op::GET, series.local, series.remote, series.key, DIRECT);
    series.owner.fill(from, 0);
    series.begin();
    series.post(Op::GET, to, from, series.key);
    EXPECT_EQ(series.end(), UCS_OK);
    EXPECT_TRUE(series.initiator.holds(to, 0));
    series.release(series.key);
}

TEST(TransferSeries, TakesAGetWithNoCompletion)
{
    Series series;

    series.begin();
    series.initiator.call([ep = series.endpoint, to = series.local,
                           from = series.remote, key = series.key] {
        uct().post_silent_get(ep, to.slice(SPARE, BLOCK), from.address + SPARE,
                              key);
    });
    EXPECT_EQ(series.end(), UCS_OK);
    EXPECT_TRUE(series.initiator.holds(series.local.slice(0, SPARE + BLOCK),
                                       series.seed));
    series.release(series.key);
}

TEST(TransferSeries, ReadsTheMemoryThatHasReplacedItsOwn)
{
    Series series(Kind::PLAIN);
    Memory to = series.local.slice(SPARE, BLOCK);

    series.begin();
    series.owner.replace(series.whole);
    series.owner.fill(series.remote, 0);
    series.post(Op::GET, to, series.remote, series.key);
    EXPECT_EQ(series.flush(), UCS_OK);
    EXPECT_TRUE(series.initiator.holds(to, 0));
    series.release(series.key);
}

TEST(TransferSeries, StaysBehindAFenceThatIsDeferred)
{
    Series series;
    Memory unmapped = series.owner.create(Kind::VMM, 2 * KiB);
    RemoteKey first = series.unpack(series.owner.pack(unmapped));
    /* Too large for the kernel, so that it never looks at the open batch. */
    Memory large = series.local.slice(SPARE, unmapped.size);
    Memory to    = large.slice(0, BLOCK);

    series.owner.fill(unmapped, 0);
    series.begin();
    series.owner.suspend();
    series.initiator.call([=, ep = series.endpoint, from = series.remote,
                           second = series.key] {
        node().post(Op::GET, ep, large, unmapped.address, first);
        node().fence(ep);
        node().post(Op::GET, ep, to, from.address, second);
    });
    series.owner.resume();
    EXPECT_EQ(series.end(), UCS_OK);
    EXPECT_TRUE(series.initiator.holds(to, series.seed));
    series.release(first);
    series.release(series.key);
}

TEST(TransferSeries, LeavesAnotherEndpointItsOwnGetToFlush)
{
    need_simulator("hold copies in flight");
    Series series;
    Connection other(series.initiator, series.owner);
    Memory to = series.local.slice(SPARE, BLOCK);

    other.post(Op::GET, to, series.remote, series.key);
    series.begin();
    other.post(Op::GET, to, series.remote, series.key);
    series.initiator.call([] { CU(cuCtxSynchronize); });
    series.initiator.hold_copies();
    series.initiator.progress_for(0.005);
    EXPECT_EQ(series.initiator.call([ep = other.endpoint] {
        return uct_ep_flush(static_cast<uct_ep_h>(ep), 0, nullptr);
    }),
              UCS_INPROGRESS);
    series.initiator.release_copies();
    EXPECT_EQ(series.end(), UCS_OK);
    series.release(series.key);
}

TEST(TransferSeries, FillsItsBatchesByCountAndBySize)
{
    need_simulator("count driver calls");
    Pair pair(Level::UCT, {ALWAYS_KERNEL});
    Memory local  = pair.initiator.create(Kind::PLAIN, 96 * KiB);
    Memory remote = pair.owner.create(Kind::PLAIN, local.size);
    RemoteKey key = pair.unpack(pair.owner.pack(remote));

    /* One starts alone. A batch takes 1,024 pieces, or 32 MiB. */
    for_each({size_t{8}, 48 * KiB}, [&](size_t length) {
        Memory to = local.slice(0, length);

        pair.expect(Op::GET, to, remote.slice(0, length), key, "kernel");
        pair.initiator.reset_calls();
        for (unsigned i = 0; i < ((length == 8) ? 1025U : 684U); ++i) {
            EXPECT_EQ(pair.initiator.calls("cuLaunchKernel"),
                      (i > 0) ? 1U : 0U);
            pair.post(Op::GET, to, remote, key);
        }
        EXPECT_EQ(pair.initiator.calls("cuLaunchKernel"), 2U);
        CHECK_OK(pair.flush());
    });
    pair.release(key);
}
