/* SPDX-License-Identifier: BSD-3-Clause */

/* What the module does on machines other than one shared GPU. */

#include "harness/connection.h"

namespace {

/* Tasks 0 and 1 of a named machine. */
struct Tasks : Pair {
    Tasks(Level level, const char *profile, const Env &env = {})
        : Pair(level, need_profile(profile, 0) + env,
               need_profile(profile, 1) + env)
    {
    }
};

double lane_bandwidth(const char *profile, const Env &env = {})
{
    return Peer(Level::UCT, need_profile(profile, 0) + env).call([] {
        return uct().attributes.bandwidth.shared / MiB;
    });
}

std::vector<Block> many_small_blocks()
{
    std::vector<Block> blocks;

    for (size_t i = 0; i < 500; ++i) {
        blocks.push_back({i * 2 * KiB, (499 - i) * 2 * KiB, KiB});
    }
    return blocks;
}

} // namespace

TEST(Machine, HiddenGpuOutOfReachIsTriedOnceAndItsKeysAreRefused)
{
    for_each({"hidden-no-peers", "cgroup", "mig"}, [](const char *profile) {
        Tasks pair(Level::UCP, profile);
        Memory received = pair.initiator.allocate(Kind::PLAIN, 40 * MiB);
        auto imports    = [&] {
            return pair.initiator.calls("cuMemImportFromShareableHandle");
        };

        pair.expect_message(Api::TAG,
                            pair.owner.allocate(Kind::DEFAULT_POOL, 40 * MiB),
                            received, ELSEWHERE);
        uint64_t trials = imports();
        for (Kind kind : {Kind::POOL, Kind::VMM, Kind::PRIVATE_VMM}) {
            pair.expect_put_and_get(kind, MiB, ELSEWHERE);
        }

        Meter meter{&pair.initiator};
        pair.expect_put_and_get(Kind::VMM, MiB, ELSEWHERE);
        EXPECT_GT(meter["fallback.@(hidden_owner|no_peer_access)"], 0U);
        EXPECT_EQ(trials, 1U);
        EXPECT_EQ(imports(), trials);
    });
}

TEST(Machine, SharedGpuTricksRunOnlyWhereProcessesTakeTurns)
{
    for_each({"shared", "mps", "hidden"}, [](const char *profile) {
        bool takes_turns = std::string(profile) == "shared";
        Tasks pair(Level::UCT, profile, {CUDA_SIM_ENV_DELAY_US "=1000"});
        Memory local  = pair.initiator.create(Kind::DEFAULT_POOL, 8 * KiB);
        Memory mapped = pair.owner.create(Kind::VMM, local.size);
        Meter meter{&pair.initiator};

        pair.expect_put_and_get(
                local, pair.owner.create(Kind::DEFAULT_POOL, local.size),
                takes_turns ? "relay_host" : "relay_bounce");
        /* A process that loses its CPU does not see that a copy was late. */
        for (int i = 0;
             (i < (takes_turns ? 500 : 8)) && (meter["detour.host"] == 0);
             ++i) {
            pair.expect_put_and_get(local, mapped, DIRECT);
        }
        EXPECT_EQ(meter["detour.host"] > 0, takes_turns);
    });
}

TEST(Machine, OneTinyOperationRidesInItsRequest)
{
    for_each({"mps", "hidden"}, [](const char *profile) {
        Tasks pair(Level::UCP, profile);
        Memory local  = pair.initiator.create(Kind::DEFAULT_POOL, 4 * KiB);
        Memory remote = pair.owner.create(Kind::DEFAULT_POOL, local.size);

        pair.expect_put_and_get(local, remote, "relay_host");
    });
}

TEST(Machine, KernelBetweenGpusTakesAFewDozenBlocks)
{
    Tasks pair(Level::UCT, "hidden");
    Memory local  = pair.initiator.create(Kind::PLAIN, MiB);
    Memory remote = pair.owner.create(Kind::VMM, MiB);

    pair.expect_put_and_get(local, remote, "copy");
    pair.expect_scattered(Op::GET, local, remote, many_small_blocks, DIRECT);
    EXPECT_EQ(pair.initiator.call([] { return sim().largest_grid(); }), 48U);
}

TEST(Machine, EstimateFollowsTheGpuOrCudaIpcsSetting)
{
    EXPECT_EQ(lane_bandwidth("nvlink"), 400000);
    EXPECT_EQ(lane_bandwidth("blackwell"), 800000);
    EXPECT_EQ(lane_bandwidth("nvlink", {"UCX_CUDA_IPC_BW=5000MBps"}), 5000);
    EXPECT_EQ(lane_bandwidth("nvlink", {"UCX_CUDA_IPC_BW=5000MBps",
                                        "UCX_CUDA_POOL_BW=7000MBps"}),
              7000);
}

TEST(Machine, KeepsTheLaneOnBlackwellWithManyRanks)
{
    Tasks pair(Level::UCP, "blackwell",
               {"UCX_TLS=cuda_pool,cuda_ipc,cuda_copy,sm,tcp", "UCX_NUM_PPN=72",
                "UCX_NUM_EPS=72"});

    pair.expect_message(Api::TAG, pair.owner.allocate(Kind::PLAIN, 4 * MiB),
                        pair.initiator.allocate(Kind::PLAIN, 4 * MiB), DIRECT);
}

TEST(Machine, FollowsCudaIpcsCacheSettings)
{
    for_each({"UCX_CUDA_IPC_CACHE=n", "UCX_CUDA_IPC_CACHE_MAX_REGIONS=1",
              "UCX_CUDA_IPC_CACHE_MAX_SIZE=2M"},
             [](const char *setting) {
                 Pair pair(Level::UCT, {setting});
                 Memory local = pair.initiator.create(Kind::PLAIN, 3 * CHUNK);
                 Meter meter{&pair.initiator};

                 pair.expect_put_and_get(
                         local, pair.owner.create(Kind::VMM, local.size),
                         DIRECT);
                 EXPECT_TRUE(
                         within(5, [&] { return meter["cache.evict"] >= 2; }));
             });
}

TEST(Machine, NoContextIsMadeOnAGpuThatTheProcessDoesNotUse)
{
    Env env = need_profile("grace", 0) + Env{CUDA_SIM_ENV_NO_FABRIC "=0"};
    Peer initiator(Level::NONE, env);
    Peer owner(Level::NONE, env);

    need_ucx(19);
    for (auto [peer, device] : {std::pair{&initiator, 1}, {&owner, 2}}) {
        peer->call([device = device] {
            use_device(device);
            open_node(Level::UCT);
        });
    }

    Connection connection(initiator, owner);
    Memory local = initiator.create(Kind::DEFAULT_POOL, 2 * CHUNK, 1);
    for_each({Kind::PLAIN, Kind::POOL, Kind::FABRIC_POOL, Kind::FABRIC_VMM},
             [&](Kind kind) {
                 connection.expect_put_and_get(
                         local, owner.create(kind, local.size, 2), DIRECT);
             });
    connection.expect_put_and_get(
            local, owner.create(Kind::DEFAULT_POOL, local.size, 2), RELAYED);

    auto devices = [] { return sim().devices_with_context(); };
    EXPECT_EQ(initiator.call(devices), 1U << 1);
    EXPECT_EQ(owner.call(devices), 1U << 2);
}

TEST(Machine, KeyForANearPeerExportsNoChunk)
{
    Tasks pair(Level::UCT, "grace");
    Memory remote = pair.owner.create(Kind::FABRIC_VMM, 64 * CHUNK);

    pair.expect_put_and_get(Kind::FABRIC_VMM, MiB, DIRECT);
    pair.owner.reset_calls();
    pair.expect(Op::GET, pair.initiator.create(Kind::PLAIN, MiB),
                remote.slice(0, MiB), pair.owner.pack(remote), DIRECT);
    EXPECT_EQ(pair.owner.calls("cuMemExportToShareableHandle"), 1U);
}

TEST(Machine, CudaIpcWithoutItsCacheLeavesOurPoolImportAlone)
{
    Tasks pair(Level::UCP, "grace",
               {"UCX_TLS=cuda_pool,cuda_ipc,cuda_copy,sm,tcp",
                "UCX_CUDA_IPC_CACHE=n", "UCX_CUDA_POOL_CACHE_MAX_REGIONS=inf",
                "UCX_CUDA_POOL_CACHE_MAX_SIZE=inf"});
    Memory local  = pair.initiator.create(Kind::PLAIN, MiB);
    Memory remote = pair.owner.create(Kind::FABRIC_POOL, MiB);

    for (int round = 0; round < 3; ++round) {
        pair.expect_put_and_get(local, remote, DIRECT);
    }
    EXPECT_EQ(pair.initiator.call([] {
        return sim().calls("cuMemPoolImportPointer", "libuct_cuda.so");
    }),
              0U);
}

TEST(TransferBesideCudaIpc, SendsChunkedVmmFromACreatedContext)
{
    need_ucx(19);
    Env all = {"UCX_TLS=cuda_pool,cuda_ipc,cuda_copy,sm,tcp"};
    Peer initiator(Level::UCP, all);
    Peer owner(Level::NONE, all);

    owner.call([] {
        CUcontext context = nullptr;

        CU(cuInit, 0);
        check_driver(reinterpret_cast<CUresult (*)(CUcontext *, unsigned, int)>(
                             driver_symbol("cuCtxCreate_v2"))(&context, 0, 0),
                     "cuCtxCreate");
        open_node(Level::UCP);
    });

    Connection connection(initiator, owner);
    for_each({CHUNK, 3 * CHUNK}, [&](size_t size) {
        connection.expect_put_and_get(Kind::VMM, size, DIRECT);
    });
}
