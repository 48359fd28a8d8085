/* SPDX-License-Identifier: BSD-3-Clause */

/* The owner copies memory that cannot be imported. */

#include "harness/connection.h"

#include <array>

namespace {

std::vector<Block> mixed_blocks()
{
    std::vector<Block> blocks;

    for (size_t i = 0; i < 1024; ++i) {
        size_t slot = (i * 389) % 1024;

        blocks.push_back({(i * 4 * KiB) + (i % 7), (slot * 4 * KiB) + (i % 5),
                          1 + ((i * 131) % 4000)});
    }
    return blocks;
}

/* Takes all the GPU's memory but less than a bounce buffer's worth. */
void fill_the_gpu()
{
    CUdeviceptr address = 0;

    for (size_t size = 64 * GiB; size >= 2 * MiB;) {
        if (DRIVER(cuMemAlloc)(&address, size) != CUDA_SUCCESS) {
            size /= 2;
        }
    }
}

void expect_path_on_a_full_gpu(const Env &env, const char *path)
{
    Pair pair(Level::UCT, env);
    Memory local  = pair.initiator.create(Kind::DEFAULT_POOL, 3 * MiB);
    Memory remote = pair.owner.create(Kind::DEFAULT_POOL, 3 * MiB);

    /* The streams and the kernel need memory too. */
    pair.expect_put_and_get(Kind::DEFAULT_POOL, MiB, "relay");
    pair.initiator.call([] { fill_the_gpu(); });
    pair.expect_put_and_get(local, remote, path);
}

} // namespace

TEST(TransferRelay, CopiesOnceToAnExportableBuffer)
{
    Pair pair(strictest_level());

    EXPECT_EQ(pair.flush(), UCS_OK);
    pair.owner.fall_asleep();
    for_each(IMPORTABLE, [&](Kind local_kind) {
        Memory local = pair.initiator.create(local_kind, 6 * MiB);

        for (Kind kind : UNEXPORTABLE) {
            Memory remote = pair.owner.create(kind, 6 * MiB);

            pair.expect_put_and_get(local.slice(3, 5 * MiB),
                                    remote.slice(9, 5 * MiB), "relay");
        }
    });
}

TEST(TransferRelay, BouncesBetweenUnexportableBuffers)
{
    Pair pair(strictest_level());

    for_each(UNEXPORTABLE, [&](Kind kind) {
        Memory local  = pair.initiator.create(kind, 6 * MiB);
        Memory remote = pair.owner.create(kind, 6 * MiB);

        pair.expect_put_and_get(local.slice(3, 5 * MiB),
                                remote.slice(9, 5 * MiB), "relay_bounce");
        pair.expect_put_and_get(local.slice(1, 8), remote.slice(2, 8),
                                "relay_host");
    });
}

TEST(TransferRelay, SendsMessagesInPeerMode)
{
    Pair pair(Level::UCP_PEER_MODE, {"UCX_RNDV_THRESH=1K"});
    auto send = [&](size_t size, const char *path) {
        pair.expect_message(
                Api::TAG, pair.owner.allocate(Kind::DEFAULT_POOL, size),
                pair.initiator.allocate(Kind::DEFAULT_POOL, size), path);
    };

    send(16 * MiB, "relay_bounce");
    send(2 * KiB, "relay_host");
}

TEST(TransferRelay, LetsTheDriverSeeTheEndOfASmallMessage)
{
    need_simulator("count driver calls");
    need_ucx(19);
    Pair pair(Level::UCP_PEER_MODE,
              {"UCX_RNDV_THRESH=0", CUDA_SIM_ENV_DELAY_US "=0"});
    Memory sent     = pair.owner.allocate(Kind::DEFAULT_POOL, KiB);
    Memory received = pair.initiator.allocate(Kind::DEFAULT_POOL, KiB);

    for (int i = 0; i < 3; ++i) {
        pair.owner.reset_calls();
        pair.expect_message(Api::TAG, sent, received, "relay_host");
        EXPECT_TRUE(within(
                5, [&] { return pair.owner.calls("cuStreamQuery") > 0; }));
    }
}

TEST(TransferRelay, MovesMoreThanItsBounceBuffersHold)
{
    Pair pair(Level::UCT, {"UCX_CUDA_POOL_BOUNCE_MAX_SIZE=32M"});

    pair.expect_put_and_get(
            pair.initiator.create(Kind::DEFAULT_POOL, 40 * MiB + 1),
            pair.owner.create(Kind::DEFAULT_POOL, 40 * MiB + 1),
            "relay_bounce");
}

TEST(TransferRelay, GoesThroughTheHostWithoutBounceBuffers)
{
    Pair pair(Level::UCT, {"UCX_CUDA_POOL_BOUNCE_MAX_SIZE=0"});
    Memory local  = pair.initiator.create(Kind::DEFAULT_POOL, 4 * MiB);
    Memory remote = pair.owner.create(Kind::DEFAULT_POOL, 4 * MiB);

    pair.expect_put_and_get(local.slice(1, 3 * MiB), remote.slice(2, 3 * MiB),
                            "relay_host");
}

TEST(TransferRelay, BatchesScatteredBlocks)
{
    Pair pair(Level::UCT);
    Memory remote = pair.owner.create(Kind::DEFAULT_POOL, 4 * MiB);

    for_each({Kind::VMM, Kind::DEFAULT_POOL}, [&](Kind kind) {
        Memory local = pair.initiator.create(kind, 4 * MiB);

        for (Op op : OPS) {
            pair.expect_scattered(op, local, remote, mixed_blocks, RELAYED);
        }
    });

    if (simulated()) {
        uint64_t copies = 0;

        for (const char *function :
             {"cuLaunchKernel", "cuMemcpyAsync", "cuMemcpyDtoDAsync",
              "cuMemcpyDtoHAsync", "cuMemcpyHtoDAsync", "cuMemcpy2DAsync"}) {
            copies += pair.owner.calls(function);
        }
        EXPECT_GT(copies, 0U);
        EXPECT_LT(copies, 4 * mixed_blocks().size() / 20);
    }
}

TEST(TransferRelay, SendsAFewSmallBlocksThroughTheHostTogether)
{
    Pair pair(Level::UCT);
    Memory local  = pair.initiator.create(Kind::DEFAULT_POOL, MiB);
    Memory remote = pair.owner.create(Kind::DEFAULT_POOL, MiB);

    for (Op op : OPS) {
        pair.expect_scattered(
                op, local, remote,
                [] {
                    std::vector<Block> blocks;

                    for (size_t i = 0; i < 48; ++i) {
                        blocks.push_back({(i * 4 * KiB) + 1,
                                          ((i * 7) % 48) * 4 * KiB,
                                          1 + (i * 83)});
                    }
                    return blocks;
                },
                "relay_host");
    }
}

TEST(TransferRelay, BouncesABurstOfRequestsThatAreEachSmall)
{
    constexpr size_t SIZE = 128 * KiB;
    Pair pair(Level::UCT);
    Memory local  = pair.initiator.create(Kind::DEFAULT_POOL, 8 * SIZE);
    Memory remote = pair.owner.create(Kind::DEFAULT_POOL, local.size);
    std::array<RemoteKey, 8> keys = {};
    Meter meter{&pair.initiator};

    pair.owner.fill(remote, 1);
    for (RemoteKey &key : keys) {
        key = pair.unpack(pair.owner.pack(remote));
    }
    CHECK_OK(pair.initiator.call([=, ep = pair.endpoint] {
        for (size_t i = 0; i < keys.size(); ++i) {
            node().post(Op::GET, ep, local.slice(i * SIZE, SIZE),
                        remote.address + (i * SIZE), keys[i]);
        }
        return node().flush(ep);
    }));
    EXPECT_TRUE(pair.initiator.holds(local, 1));
    EXPECT_EQ(meter["bytes.pool.relay_bounce"], local.size - SIZE);
    for (const RemoteKey &key : keys) {
        pair.release(key);
    }
}

TEST(TransferRelay, KeepsKeysAndDirectionsApartInABurst)
{
    Pair pair(Level::UCT);
    Memory local                  = pair.initiator.create(Kind::VMM, 4 * KiB);
    std::array<Memory, 2> remotes = {};
    std::array<RemoteKey, 2> keys = {};
    Meter meter{&pair.initiator};

    pair.initiator.fill(local, 2);
    for (unsigned i = 0; i < keys.size(); ++i) {
        remotes[i] = pair.owner.create(Kind::DEFAULT_POOL, 2 * KiB);
        keys[i]    = pair.unpack(pair.owner.pack(remotes[i]));
        pair.owner.fill(remotes[i], i);
    }

    /* The first goes alone, and the others wait together. */
    pair.post(Op::GET, local.slice(KiB, KiB), remotes[0], keys[0]);
    pair.post(Op::GET, local.slice(2 * KiB, KiB), remotes[0], keys[0]);
    pair.post(Op::GET, local.slice(3 * KiB, KiB), remotes[1], keys[1]);
    pair.post(Op::PUT, local.slice(0, KiB), remotes[1].slice(KiB, KiB),
              keys[1]);
    EXPECT_EQ(pair.flush(), UCS_OK);
    EXPECT_TRUE(pair.initiator.read(local) ==
                pattern(2, KiB) + pattern(0, KiB) + pattern(0, KiB) +
                        pattern(1, KiB));
    EXPECT_TRUE(pair.owner.holds(remotes[1].slice(KiB, KiB), 2));
    meter.expect_carried(Kind::DEFAULT_POOL, "relay", local.size);
    for (const RemoteKey &key : keys) {
        pair.release(key);
    }
}

/* A KV cache is posted block by block, each block in every layer's region. */
TEST(TransferRelay, BatchesBlocksInterleavedOverRegions)
{
    constexpr size_t REGIONS = 8;
    constexpr size_t BLOCK   = 16 * KiB;
    Pair pair(Level::UCT);
    std::array<Memory, REGIONS> locals  = {};
    std::array<Memory, REGIONS> remotes = {};
    std::array<RemoteKey, REGIONS> keys = {};
    Meter meter{&pair.initiator};

    for (unsigned i = 0; i < REGIONS; ++i) {
        locals[i]  = pair.initiator.create(Kind::DEFAULT_POOL, MiB);
        remotes[i] = pair.owner.create(Kind::DEFAULT_POOL, MiB);
        keys[i]    = pair.unpack(pair.owner.pack(remotes[i]));
        CHECK_OK(keys[i].status);
        pair.owner.fill(remotes[i], i);
    }
    CHECK_OK(pair.initiator.call([=, ep = pair.endpoint] {
        for (size_t end = MiB; end > 0; end -= BLOCK) {
            for (size_t i = 0; i < REGIONS; ++i) {
                node().post(Op::GET, ep, locals[i].slice(end - BLOCK, BLOCK),
                            remotes[i].address + end - BLOCK, keys[i]);
            }
        }
        return node().flush(ep);
    }));

    for (unsigned i = 0; i < REGIONS; ++i) {
        EXPECT_TRUE(pair.initiator.holds(locals[i], i));
        pair.release(keys[i]);
    }
    /* The first block finds the queue idle, and goes alone. */
    EXPECT_GE(meter["bytes.pool.relay_bounce"], (REGIONS * MiB) - BLOCK);
}

TEST(TransferRelay, CopiesPoolAllocationsTooLargeToImport)
{
    Pair pair(Level::UCT);
    Memory local = pair.initiator.create(Kind::PLAIN, 3 * MiB);
    Memory huge  = pair.owner.create(Kind::POOL, 6 * GiB);

    pair.expect_put_and_get(local, huge.slice(5 * GiB + 1, local.size),
                            "relay");
    expect_explained(pair.initiator, "pool_too_large");
    pair.expect_put_and_get(local, pair.owner.create(Kind::POOL, local.size),
                            DIRECT);
}

TEST(GpuMemory, RelayCopiesA24GiBPoolAllocation)
{
    Pair pair(Level::UCT);

    if (pair.owner.call([] { return free_gpu_memory(); }) < 25 * GiB) {
        skip("needs 25 GiB of free GPU memory");
    }

    Memory huge = pair.owner.create(Kind::POOL, 24 * GiB);
    pair.expect(Op::GET, pair.initiator.create(Kind::PLAIN, MiB),
                huge.slice(huge.size - MiB, MiB), pair.owner.pack(huge),
                "relay");
}

TEST(TransferRelay, TakesOverFromOneFailedImportOnly)
{
    need_simulator("fail an import");
    Pair pair(Level::UCT);

    for (auto [kind, function] :
         {std::pair{Kind::PLAIN, "cuIpcOpenMemHandle"},
          std::pair{Kind::POOL, "cuMemPoolImportPointer"},
          std::pair{Kind::VMM, "cuMemImportFromShareableHandle"}}) {
        Memory local  = pair.initiator.create(Kind::PLAIN, 2 * MiB);
        Memory remote = pair.owner.create(kind, local.size);

        pair.expect_put_and_get(kind, 2 * MiB, DIRECT);
        pair.initiator.fail_call(function, CUDA_SIM_FOREVER,
                                 CUDA_ERROR_OUT_OF_MEMORY);
        pair.expect(Op::GET, local, remote, pair.owner.pack(remote), "relay");
        pair.initiator.call([] { sim().clear_failures(); });
        pair.expect_put_and_get(kind, 2 * MiB, DIRECT);
    }
    expect_explained(pair.initiator, "import_failed");
}

TEST(TransferRelay, HeldKeyIsImportedOnceTheFailureHasPassed)
{
    need_simulator("fail an import");
    Pair pair(Level::UCT, need_imex());
    Memory local = pair.initiator.create(Kind::PLAIN, 4 * KiB);

    for_each({Kind::PLAIN, Kind::POOL, Kind::VMM, Kind::FABRIC_POOL,
              Kind::FABRIC_VMM, Kind::HOST_VMM},
             [&](Kind kind) {
                 const char *import =
                         (kind == Kind::PLAIN) ? "cuIpcOpenMemHandle" :
                         is_vmm(kind) ? "cuMemImportFromShareableHandle" :
                                        "cuMemPoolImportPointer";

                 /* After one failure it is tried at once, and after three in 30
                  * ms. */
                 for (unsigned failures : {1, 3}) {
                     Memory remote  = pair.owner.create(kind, local.size);
                     RemoteKey held = pair.unpack(pair.owner.pack(remote));

                     pair.initiator.fail_call(import, CUDA_SIM_FOREVER,
                                              CUDA_ERROR_OUT_OF_MEMORY);
                     for (unsigned i = 0; i < failures; ++i) {
                         pair.expect(OPS[i % 2], local, remote, held, "relay");
                     }

                     pair.initiator.call([] { sim().clear_failures(); });
                     pause_for((failures == 1) ? 0 : 0.04);
                     for (Op op : OPS) {
                         pair.expect(op, local, remote, held, DIRECT);
                     }
                     pair.release(held);
                 }
             });
}

/* Their imports would not keep their distance. */
TEST(TransferRelay, CopiesARangeOverTwoAllocations)
{
    need_simulator("place two allocations side by side");
    Pair pair(Level::UCT);
    Memory both = pair.owner.allocate(Kind::POOL, 2 * MiB);

    CHECK(pair.owner.allocate(Kind::POOL, 2 * MiB).address ==
          both.address + both.size);
    both.size = 4 * MiB;
    both      = pair.owner.map(both);
    pair.expect(Op::GET, pair.initiator.create(Kind::PLAIN, MiB),
                both.slice(3 * MiB, MiB), pair.owner.pack(both), "relay");
}

/* As between containers, where legacy handles may open in neither direction. */
TEST(TransferRelay, CopiesPlainMemoryWhoseHandlesNeverOpen)
{
    need_simulator("fail an import");
    Pair pair(Level::UCT, {CUDA_SIM_ENV_FAIL "=cuIpcOpenMemHandle:1+:" +
                           std::to_string(CUDA_ERROR_INVALID_CONTEXT)});

    pair.expect_put_and_get(Kind::PLAIN, 2 * MiB, RELAYED);
    pair.expect_put_and_get(Kind::VMM, 2 * MiB, DIRECT);
}

TEST(TransferRelay, ServesOthersWhileOnePeerIsStopped)
{
    Pair pair(Level::UCT);
    Peer other(Level::UCT);
    Connection second(other, pair.owner);
    Memory remote = pair.owner.create(Kind::DEFAULT_POOL, 8 * MiB);
    Memory local  = pair.initiator.create(Kind::DEFAULT_POOL, remote.size);
    RemoteKey key = pair.unpack(pair.owner.pack(remote));
    Meter meter{&pair.initiator};

    pair.owner.fill(remote, 0);
    pair.post(Op::GET, local, remote, key);
    pair.initiator.suspend();
    second.expect_put_and_get(Kind::DEFAULT_POOL, 2 * MiB, "relay");
    pair.initiator.resume();

    EXPECT_EQ(pair.flush(), UCS_OK);
    EXPECT_TRUE(pair.initiator.holds(local, 0));
    meter.expect_carried(Kind::DEFAULT_POOL, "relay_bounce", local.size);
    pair.release(key);
}

TEST(TransferRelay, ServesTwoPeersThatCopyFromEachOther)
{
    constexpr unsigned ROUNDS = 10;
    Pair pair(Level::UCT);
    Connection back(pair.owner, pair.initiator);
    std::vector<std::pair<Connection *, Memory>> gets;
    std::vector<std::function<void()>> starts;
    Meter meter{&pair.initiator, &pair.owner};

    for (Connection *each : {static_cast<Connection *>(&pair), &back}) {
        Memory local  = each->initiator.create(Kind::DEFAULT_POOL, 2 * MiB);
        Memory remote = each->owner.create(Kind::DEFAULT_POOL, 2 * MiB);
        Blob key      = each->owner.pack(remote);

        each->owner.fill(remote, gets.size());
        gets.emplace_back(each, local);
        starts.emplace_back([=] {
            each->initiator.start([=, ep = each->endpoint] {
                for (unsigned i = 0; i < ROUNDS; ++i) {
                    CHECK_OK(node().transfer(Op::GET, ep, local, remote.address,
                                             key));
                }
            });
        });
    }
    for (const auto &start : starts) {
        start();
    }
    for (unsigned i = 0; i < gets.size(); ++i) {
        EXPECT_TRUE(gets[i].first->initiator.holds(gets[i].second, i));
    }
    meter.expect_carried(Kind::DEFAULT_POOL, "relay_bounce", ROUNDS * 4 * MiB);
}

TEST(GpuMemory, RelayGoesThroughTheHostWhenTheGpuIsFull)
{
    expect_path_on_a_full_gpu({}, "relay_host");
}

TEST(GpuMemory, RelayKeepsItsSpeedWithReservedBounceBuffers)
{
    expect_path_on_a_full_gpu({"UCX_CUDA_POOL_BOUNCE_RESERVE=y"},
                              "relay_bounce");
}
