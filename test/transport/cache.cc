/* SPDX-License-Identifier: BSD-3-Clause */

/* Imports are made once, and never mistaken for other memory. */

#include "harness/connection.h"

#include <algorithm>
#include <random>

TEST(TransferCache, ImportsAPoolOncePerProcess)
{
    Pair pair(Level::UCP);
    Connection second_endpoint(pair.initiator, pair.owner);
    Memory local = pair.initiator.create(Kind::PLAIN, MiB);
    Blob address = pair.owner.address();
    Meter meter{&pair.initiator};

    pair.initiator.call([] {
        add_node(new UcpNode(UCP_ERR_HANDLING_MODE_NONE, &ucp()));
        open_node(Level::UCP);
    });
    for (int i = 0; i < 3; ++i) {
        Memory remote = pair.owner.create(Kind::POOL, MiB);
        Blob key      = pair.owner.pack(remote);

        pair.expect(Op::GET, local, remote, key, DIRECT);
        second_endpoint.expect(Op::PUT, local, remote, key, DIRECT);

        /* Another worker, and another UCP context. */
        for (size_t index : {1, 2}) {
            unsigned seed = fresh_seed();
            Meter one{&pair.initiator};

            pair.owner.fill(remote, seed);
            pair.initiator.call([=] {
                Endpoint endpoint = node(index).connect(address);
                Memory unmapped = {local.kind, local.address, MiB, 0, nullptr};

                CHECK_OK(node(index).transfer(Op::GET, endpoint, unmapped,
                                              remote.address, key));
                node(index).disconnect(endpoint);
            });
            EXPECT_TRUE(pair.initiator.holds(local, seed));
            one.expect_carried(Kind::POOL, DIRECT, MiB);
        }
    }
    EXPECT_EQ(meter["import.pool_handle"], 1U);
    EXPECT_EQ(meter["import.pool"], 3U);
    EXPECT_GT(meter["cache.hit"], 0U);
}

TEST(TransferCache, MapsOnlyWhatATransferTouches)
{
    Pair pair(Level::UCT);
    Memory local  = pair.initiator.create(Kind::PLAIN, 2 * CHUNK);
    Memory remote = pair.owner.create(Kind::VMM, 4 * CHUNK);
    Meter meter{&pair.initiator};

    pair.release(pair.unpack(pair.owner.pack(remote)));
    pair.expect_put_and_get(local, remote.slice(MiB, 2 * CHUNK), DIRECT);
    pair.expect_put_and_get(local, remote.slice(2 * CHUNK, 2 * CHUNK), DIRECT);
    pair.expect_put_and_get(local, remote.slice(0, 2 * CHUNK), DIRECT);
    EXPECT_EQ(meter["import.vmm"], 4U);
}

/* A held import of the old memory must not shadow the new. */
TEST(TransferCache, FollowsAnAddressToNewMemory)
{
    for_each({Level::UCT, Level::UCP}, [](Level level) {
        Pair pair(level);
        Memory local = pair.initiator.create(Kind::PLAIN, 12 * MiB);

        for_each(IMPORTABLE, [&](Kind kind) {
            CUdeviceptr previous = 0;
            unsigned reuses      = 0;

            for (size_t size : {4, 4, 12, 12, 2, 2}) {
                Memory remote = pair.owner.create(kind, size * MiB);

                reuses += remote.address == previous;
                previous = remote.address;
                pair.expect_put_and_get(local.slice(0, remote.size), remote,
                                        DIRECT);
                pair.owner.destroy(remote);
            }
            EXPECT_GT(reuses, 0U) << "the driver never reused an address";
        });
    });
}

TEST(TransferCache, SendsFromAReusedAddress)
{
    Pair pair(Level::UCP_PEER_MODE, {ALWAYS_MAP});
    Memory received = pair.initiator.allocate(Kind::PLAIN, 12 * MiB);

    for_each(IMPORTABLE, [&](Kind kind) {
        for (size_t size : {8, 8, 12, 8}) {
            Memory sent = pair.owner.allocate(kind, size * MiB);

            pair.expect_message(Api::TAG, sent, received.slice(0, sent.size),
                                DIRECT);
            pair.owner.deallocate(sent);
        }
    });
}

TEST(TransferCache, FollowsAReplacedChunk)
{
    Pair pair(Level::UCT);
    Memory local  = pair.initiator.create(Kind::PLAIN, 5 * CHUNK);
    Memory remote = pair.owner.create(Kind::VMM, 5 * CHUNK);

    pair.expect_put_and_get(local, remote, DIRECT);
    for (size_t index : {2, 2, 0, 4}) {
        Meter meter{&pair.initiator};

        pair.owner.call([=] {
            unmap_chunk(remote, index);
            map_chunk(remote, index);
        });
        pair.expect_put_and_get(local, remote, DIRECT);
        EXPECT_EQ(meter["import.vmm"], 1U);
    }
}

TEST(TransferCache, FollowsAPoolThatWasDestroyedAndMadeAgain)
{
    Pair pair(Level::UCT);
    Meter meter{&pair.initiator};

    for (int i = 0; i < 3; ++i) {
        pair.expect_put_and_get(Kind::POOL, MiB, DIRECT);
        pair.owner.call([] { destroy_pool(Kind::POOL); });
    }
    EXPECT_EQ(meter["import.pool_handle"], 3U);
}

/* UCP merges registrations, so one can span several allocations. */
TEST(TransferCache, ResolvesEachKeyOfOneRegistration)
{
    Pair pair(Level::UCT);
    Memory local  = pair.initiator.create(Kind::PLAIN, 2 * MiB);
    Memory first  = pair.owner.allocate(Kind::POOL, 2 * MiB);
    Memory second = pair.owner.allocate(Kind::POOL, 2 * MiB);
    Memory both   = (first.address < second.address) ? first : second;

    both.size =
            std::max(first.address, second.address) + 2 * MiB - both.address;
    both = pair.owner.map(both);
    for (const Memory &each : {first, second}) {
        pair.expect_put_and_get(
                local, both.slice(each.address - both.address, each.size),
                DIRECT);
    }
}

TEST(TransferCache, ReleasesKeysIntoOneAllocationInAnyOrder)
{
    constexpr size_t KEYS = 8;
    Pair pair(Level::UCT);
    Memory local = pair.initiator.create(Kind::PLAIN, 4 * KiB);
    std::mt19937 random(options.seed);

    for_each(IMPORTABLE, [&](Kind kind) {
        Memory whole = pair.owner.allocate(kind, KEYS * MiB / 2);
        std::vector<std::pair<Memory, RemoteKey>> keys;
        Meter meter{&pair.initiator};
        size_t bytes = 0;

        for (unsigned i = 0; i < KEYS; ++i) {
            Memory part = pair.owner.map(whole.slice(i * MiB / 2, local.size));

            keys.emplace_back(part, pair.unpack(pair.owner.pack(part)));
        }
        std::shuffle(keys.begin(), keys.end(), random);

        for (; !keys.empty(); keys.pop_back()) {
            for (const auto &[part, key] : keys) {
                unsigned seed = fresh_seed();

                pair.owner.fill(part, seed);
                pair.post(Op::GET, local, part, key);
                EXPECT_EQ(pair.flush(), UCS_OK);
                EXPECT_TRUE(pair.initiator.holds(local, seed));
                bytes += local.size;
            }
            pair.release(keys.back().second);
            pair.owner.unmap(keys.back().first);
        }
        meter.expect_carried(kind, DIRECT, bytes);
    });
}

TEST(TransferCache, KeepsToItsLimits)
{
    for_each({"UCX_CUDA_POOL_CACHE_MAX_REGIONS=2",
              "UCX_CUDA_POOL_CACHE_MAX_SIZE=4M"},
             [](const char *limit) {
                 Pair pair(Level::UCT, {limit});
                 Memory local = pair.initiator.create(Kind::PLAIN, 4 * CHUNK);
                 std::vector<Memory> remotes;
                 Meter meter{&pair.initiator};

                 for (Kind kind : IMPORTABLE) {
                     remotes.push_back(pair.owner.create(kind, CHUNK));
                     remotes.push_back(pair.owner.create(kind, CHUNK));
                 }
                 for (int round = 0; round < 2; ++round) {
                     for (const Memory &remote : remotes) {
                         pair.expect_put_and_get(local.slice(0, KiB),
                                                 remote.slice(0, KiB), DIRECT);
                     }
                 }
                 EXPECT_TRUE(within(1, [&] {
                     return meter["import.@(plain|pool|vmm)"] -
                                    meter["cache.evict"] <=
                            2;
                 }));

                 /* One operation may need more than the limit. */
                 pair.expect_put_and_get(
                         local, pair.owner.create(Kind::VMM, local.size),
                         DIRECT);
             });
}

TEST(TransferCache, NeverEvictsUnderACopy)
{
    need_simulator("hold a copy in flight");
    Pair pair(Level::UCT, {"UCX_CUDA_POOL_CACHE_MAX_REGIONS=1"});
    std::vector<Memory> locals;

    pair.expect_put_and_get(Kind::PLAIN, KiB, DIRECT);
    locals.reserve(6);
    for (int i = 0; i < 6; ++i) {
        locals.push_back(pair.initiator.create(Kind::PLAIN, KiB));
    }

    Meter meter{&pair.initiator};
    pair.initiator.hold_copies();
    for (unsigned i = 0; i < locals.size(); ++i) {
        Memory remote = pair.owner.create(IMPORTABLE[i % 3], CHUNK);
        RemoteKey key = pair.unpack(pair.owner.pack(remote));

        pair.owner.fill(remote, i);
        pair.post(Op::GET, locals[i], remote, key);
        pair.release(key);
    }
    pause_for(0.3);
    pair.initiator.release_copies();

    EXPECT_EQ(pair.flush(), UCS_OK);
    for (unsigned i = 0; i < locals.size(); ++i) {
        EXPECT_TRUE(pair.initiator.holds(locals[i], i));
    }
    EXPECT_EQ(meter["bytes.*." + std::string(DIRECT)], locals.size() * KiB);
    EXPECT_TRUE(within(1, [&] { return meter["cache.evict"] >= 5; }));
}

TEST(TransferCache, AsksTheDriverNothingPerOperation)
{
    constexpr size_t OPERATIONS = 2000;

    need_simulator("count driver calls");
    Pair pair(Level::UCT, {ALWAYS_KERNEL});
    Memory local = pair.initiator.create(Kind::POOL, 2 * CHUNK);

    for_each(IMPORTABLE, [&](Kind kind) {
        Memory remote = pair.owner.create(kind, local.size);

        pair.expect_put_and_get(local, remote, DIRECT);
        RemoteKey key = pair.unpack(pair.owner.pack(remote));
        Meter meter{&pair.initiator};

        pair.initiator.reset_calls();
        pair.initiator.call([=, ep = pair.endpoint] {
            for (size_t i = 0; i < OPERATIONS; ++i) {
                node().post(OPS[i % 2], ep, local.slice(i * 2048, 64),
                            remote.address + (i * 2048), key);
            }
        });
        EXPECT_LT(pair.initiator.calls(CUDA_SIM_ANY_DRIVER_CALL),
                  OPERATIONS / 20);
        EXPECT_EQ(pair.flush(), UCS_OK);
        EXPECT_LT(pair.initiator.calls("cuLaunchKernel"), OPERATIONS / 100);
        for (const char *function :
             {"cuIpcOpenMemHandle", "cuMemPoolImportPointer",
              "cuMemImportFromShareableHandle", "cuMemSetAccess",
              "cuMemPoolSetAccess", "cuCtxEnablePeerAccess"}) {
            EXPECT_EQ(pair.initiator.calls(function), 0U) << function;
        }
        /* The periodic check of this process's own buffer may make one. */
        EXPECT_LT(pair.initiator.calls("cuPointerGetAttributes"), 5U);
        meter.expect_carried(kind, "kernel", OPERATIONS * 64);
        pair.release(key);
    });
}

/* UCX caches the type of one chunk, and detecting it anew is slow. */
TEST(TransferCache, SparesUcxFromDetectingAVmmBufferAgain)
{
    need_simulator("count driver calls");
    Pair pair(Level::UCP);
    Memory sent     = pair.owner.allocate(Kind::VMM, 4 * CHUNK);
    Memory received = pair.initiator.allocate(Kind::VMM, sent.size);

    for (int round = 0; round < 3; ++round) {
        pair.owner.reset_calls();
        pair.initiator.reset_calls();
        pair.expect_message(Api::TAG, sent, received, DIRECT);
    }
    for (Peer *peer : {&pair.owner, &pair.initiator}) {
        EXPECT_EQ(peer->call([] {
            return sim().calls("cuMemRetainAllocationHandle", nullptr);
        }),
                  0U);
    }
}
