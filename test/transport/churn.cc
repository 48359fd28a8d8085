/* SPDX-License-Identifier: BSD-3-Clause */

/* Buffers that live for one message are not mapped. */

#include "harness/connection.h"

namespace {

/* The default of UCX_CUDA_POOL_SHORT_LIVED_COUNT. */
constexpr unsigned WASTED = 4;
constexpr size_t SIZE     = 2 * CHUNK;

struct Churning : Pair {
    explicit Churning(Level level, const Env &env = {})
        : Pair(level, env), received(initiator.allocate(Kind::PLAIN, SIZE)),
          has_pipeline(level == Level::UCP)
    {
    }

    /* Whether the initiator mapped the buffer for its message. */
    bool maps(const Memory &sent)
    {
        Meter meter{&initiator};

        expect_delivery(Api::TAG, sent, received);
        if (meter["fallback.short_lived"] == 0) {
            meter.expect_carried(sent.kind, DIRECT, SIZE);
            return true;
        }

        if ((sent.kind == Kind::VMM) && has_pipeline) {
            EXPECT_EQ(meter["bytes.vmm.*"], 0U);
        } else {
            meter.expect_carried(sent.kind, relay_path, SIZE);
        }
        EXPECT_EQ(meter["import.@(pool|vmm)"], 0U);
        return false;
    }

    /* Returns how many were mapped. */
    unsigned send_and_free(Kind kind, unsigned count)
    {
        unsigned mapped = 0;

        for (unsigned i = 0; i < count; ++i) {
            Memory sent = owner.allocate(kind, SIZE);

            mapped += maps(sent);
            owner.deallocate(sent);
        }
        return mapped;
    }

    void start_refusals(Kind kind = Kind::VMM)
    {
        need_ucx(19);
        EXPECT_EQ(send_and_free(kind, WASTED), WASTED);
        CHECK(within(5, [&] { return send_and_free(kind, 1) == 0; }));
    }

    /* Of a buffer that is then freed, into `to` or else into a new one. */
    void expect_path(Kind kind, size_t size, const char *path,
                     const Memory *to = nullptr)
    {
        Memory sent = owner.allocate(kind, size);

        expect_message(Api::TAG, sent,
                       to ? to->slice(0, size) :
                            initiator.allocate(Kind::PLAIN, size),
                       path);
        owner.deallocate(sent);
    }

    Memory received;
    bool has_pipeline;
    const char *relay_path = "relay";
};

} // namespace

TEST(TransferChurn, LeavesShortLivedBuffersToThePipeline)
{
    Churning pair(Level::UCP);

    pair.start_refusals();
    EXPECT_EQ(pair.send_and_free(Kind::VMM, 10), 0U);
    expect_explained(pair.initiator, "short_lived");
}

TEST(TransferChurn, HasTheOwnerCopyShortLivedPlainBuffers)
{
    for_each({Level::UCP, Level::UCP_PEER_MODE}, [](Level level) {
        Churning pair(level);

        pair.start_refusals(Kind::PLAIN);
        EXPECT_EQ(pair.send_and_free(Kind::PLAIN, 10), 0U);
    });
}

TEST(TransferChurn, HasTheOwnerCopyShortLivedChunksInPeerMode)
{
    for_each({Kind::VMM, Kind::POOL}, [](Kind kind) {
        Churning pair(Level::UCP_PEER_MODE);

        pair.relay_path = "relay?(_bounce)";
        pair.start_refusals(kind);
        pair.expect_path(kind, SIZE, "relay", &pair.received);
    });
}

TEST(TransferChurn, LeavesOnlySmallPoolBuffersToThePipeline)
{
    Churning pair(Level::UCP, {"UCX_RNDV_THRESH=0"});

    pair.start_refusals(Kind::POOL);
    pair.expect_path(Kind::POOL, 4 * KiB, ELSEWHERE, &pair.received);
    pair.expect_path(Kind::POOL, SIZE, "relay", &pair.received);
}

TEST(TransferChurn, UnmapsAPoolBufferOnlyWhenTheNextCouldHaveTakenItsPlace)
{
    need_simulator("count driver calls");
    need_ucx(19);
    Churning pair(Level::UCP);
    Memory sent = pair.owner.allocate(Kind::POOL, SIZE);

    CHECK(pair.maps(sent));
    pair.initiator.fall_asleep();
    pair.initiator.reset_calls();

    double start = now();
    pair.owner.deallocate(sent);
    while (pair.initiator.calls("cuMemFree") == 0) {
        ASSERT_LT(now() - start, 5);
    }
    EXPECT_GE(now() - start, 0.01);
    pair.initiator.wake_up();
}

TEST(TransferChurn, BouncesIntoANewBufferWhereNoTurnsAreTaken)
{
    need_simulator("run under MPS");
    for_each(IMPORTABLE, [](Kind kind) {
        Churning pair(Level::UCP_PEER_MODE, {CUDA_SIM_ENV_MPS "=1"});

        pair.relay_path = "relay?(_bounce)";
        pair.start_refusals(kind);
        pair.expect_path(kind, SIZE, "relay_bounce");
    });
}

TEST(TransferChurn, MapsAgainRatherThanGoThroughTheHost)
{
    need_simulator("run under MPS, and fail an import");
    for_each({false, true}, [](bool owner_fails) {
        Churning pair(Level::UCP,
                      {CUDA_SIM_ENV_MPS "=1",
                       owner_fails ? "UCX_CUDA_POOL_BOUNCE_MAX_SIZE=32M" :
                                     "UCX_CUDA_POOL_BOUNCE_MAX_SIZE=0"});

        if (owner_fails) {
            pair.owner.fail_call("cuMemImportFromShareableHandle",
                                 CUDA_SIM_FOREVER, CUDA_ERROR_OUT_OF_MEMORY);
        }
        pair.relay_path = "relay_host";
        pair.start_refusals(Kind::PLAIN);
        pair.expect_path(Kind::PLAIN, SIZE, DIRECT);
    });
}

TEST(TransferChurn, MapsPlainBuffersWhereTheOwnerWouldGainNothing)
{
    Churning pair(Level::UCP);

    pair.start_refusals(Kind::PLAIN);
    for (int i = 0; i < 3; ++i) {
        pair.received = pair.initiator.allocate(Kind::PLAIN, SIZE);
        EXPECT_EQ(pair.send_and_free(Kind::PLAIN, 1), 1U);
    }

    pair.received = pair.initiator.allocate(Kind::DEFAULT_POOL, SIZE);
    EXPECT_EQ(pair.send_and_free(Kind::PLAIN, 3), 3U);
    EXPECT_EQ(Churning(Level::UCP, {"UCX_CUDA_POOL_RELAY=n"})
                      .send_and_free(Kind::PLAIN, 10),
              10U);
}

TEST(TransferChurn, MapsPlainBuffersWhoseOwnerCannotMapOurs)
{
    need_simulator("fail an import");
    Churning pair(Level::UCP);

    pair.owner.fail_call("cuIpcOpenMemHandle", CUDA_SIM_FOREVER,
                         CUDA_ERROR_INVALID_CONTEXT);
    pair.relay_path = "relay_@(bounce|host)";
    pair.start_refusals(Kind::PLAIN);
    EXPECT_EQ(pair.send_and_free(Kind::PLAIN, 3), 3U);
}

TEST(TransferChurn, MapsAgainOnceABufferIsSentTwice)
{
    Churning pair(Level::UCP);

    pair.start_refusals();
    Memory kept = pair.owner.allocate(Kind::VMM, SIZE);

    EXPECT_FALSE(pair.maps(kept));
    EXPECT_TRUE(pair.maps(kept));
    EXPECT_EQ(pair.send_and_free(Kind::VMM, WASTED), WASTED);
}

TEST(TransferChurn, RefusesNothingElse)
{
    Churning pair(Level::UCP);
    Memory kept = pair.owner.allocate(Kind::VMM, SIZE);

    EXPECT_TRUE(pair.maps(kept));
    EXPECT_TRUE(pair.maps(kept));
    pair.start_refusals();
    EXPECT_TRUE(pair.maps(kept));
    pair.expect_put_and_get(Kind::VMM, SIZE, DIRECT);
    EXPECT_EQ(pair.send_and_free(Kind::VMM, 1), 0U);
}

TEST(TransferChurn, MapsBuffersThatAreKeptOrSentTwice)
{
    Churning pair(Level::UCP);
    std::vector<Memory> sent_twice;

    for (unsigned i = 0; i < 2 * WASTED; ++i) {
        sent_twice.push_back(pair.owner.allocate(Kind::VMM, SIZE));
        EXPECT_TRUE(pair.maps(pair.owner.allocate(Kind::VMM, SIZE)));
        EXPECT_TRUE(pair.maps(sent_twice.back()));
        EXPECT_TRUE(pair.maps(sent_twice.back()));
    }
    for (const Memory &memory : sent_twice) {
        pair.owner.deallocate(memory);
    }

    /* Until the owner has told of the frees. */
    pause_for(0.5);
    EXPECT_EQ(pair.send_and_free(Kind::VMM, 1), 1U);
}

TEST(TransferChurn, MapsEveryBufferWhenTold)
{
    EXPECT_EQ(Churning(Level::UCP_PEER_MODE, {"UCX_CUDA_POOL_RELAY=n"})
                      .send_and_free(Kind::VMM, 10),
              10U);
    EXPECT_EQ(Churning(Level::UCP, {ALWAYS_MAP}).send_and_free(Kind::VMM, 10),
              10U);
}
