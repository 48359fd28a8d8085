/* SPDX-License-Identifier: BSD-3-Clause */

/* A key lives as long as its registration, and names what is there now. */

#include "harness/connection.h"
#include "harness/long_kernel.h"

namespace {

/* The time within which importers learn of a free. */
constexpr double NOTICE_SECONDS = 1;

/* The key must fail both ways, and touch neither `local` nor `successor`. */
void expect_dead(Pair &pair, const Memory &local, const Memory &successor,
                 const Blob &key)
{
    unsigned here  = fresh_seed();
    unsigned there = fresh_seed();

    pair.initiator.fill(local, here);
    pair.owner.fill(successor, there);
    for (Op op : OPS) {
        EXPECT_NE(pair.transfer(op, local, successor, key), UCS_OK) << op;
    }
    EXPECT_TRUE(pair.initiator.holds(local, here));
    EXPECT_TRUE(pair.owner.holds(successor, there));
}

} // namespace

/* A serving engine's sleep and wake. */
TEST(Lifetime, KeyFollowsItsRegistrationToNewMemory)
{
    for_each({Level::UCT, Level::UCP}, [](Level level) {
        Pair pair(level, {ALWAYS_MAP});
        Memory local = pair.initiator.create(Kind::PLAIN, CHUNK);

        for_each(COMMON_KINDS, [&](Kind kind) {
            const char *path = (kind == Kind::DEFAULT_POOL) ? RELAYED : DIRECT;
            Memory remote    = pair.owner.create(kind, CHUNK);
            Blob key         = pair.owner.pack(remote);
            RemoteKey held   = pair.unpack(key);

            /* First with nothing mapped, and then with the last memory. */
            for (Op op : {Op::GET, Op::GET, Op::PUT}) {
                pair.owner.replace(remote);
                pair.expect(op, local, remote, held, path);
                pair.expect(op, local, remote, key, path);
            }
            pair.release(held);
        });
    });
}

TEST(Lifetime, KeyFollowsLateWithoutUcxMemoryEvents)
{
    Pair pair(Level::UCT, {"UCX_MEM_EVENTS=n"});
    Memory local = pair.initiator.create(Kind::PLAIN, CHUNK);
    std::vector<std::pair<Memory, RemoteKey>> replaced;

    for (Kind kind : COMMON_KINDS) {
        Memory remote  = pair.owner.create(kind, CHUNK);
        RemoteKey held = pair.unpack(pair.owner.pack(remote));

        pair.expect(Op::GET, local, remote, held, ANY_PATH);
        replaced.emplace_back(pair.owner.replace(remote), held);
    }

    pause_for(NOTICE_SECONDS);
    for (const auto &[successor, held] : replaced) {
        pair.expect(Op::GET, local, successor, held, ANY_PATH);
        pair.release(held);
    }
}

TEST(Lifetime, KeyFailsWhileNothingIsAtItsAddress)
{
    Pair pair(Level::UCT);
    Memory local = pair.initiator.create(Kind::PLAIN, CHUNK);

    pair.initiator.expect_errors();
    for_each({Kind::VMM, Kind::PRIVATE_VMM}, [&](Kind kind) {
        Memory remote  = pair.owner.create(kind, CHUNK);
        RemoteKey held = pair.unpack(pair.owner.pack(remote));

        pair.expect(Op::GET, local, remote, held, ANY_PATH);
        pair.owner.call([=] { unmap_chunk(remote, 0); });
        for (Op op : OPS) {
            pair.post(op, local, remote, held);
            EXPECT_EQ(pair.flush(), UCS_ERR_INVALID_ADDR);
        }
        pair.owner.call([=] { map_chunk(remote, 0); });
        pair.expect(Op::GET, local, remote, held, ANY_PATH);
        pair.release(held);
    });
}

TEST(Lifetime, OldKeyDoesNotShadowALargerSuccessor)
{
    Pair pair(Level::UCT);
    Memory local = pair.initiator.create(Kind::PLAIN, 12 * MiB);

    for (int round = 0; round < 5; ++round) {
        Memory old = pair.owner.create(Kind::PLAIN, 4 * MiB);

        pair.expect_put_and_get(local.slice(0, old.size), old, DIRECT);
        pair.owner.deallocate(old);
        Memory successor = pair.owner.create(Kind::PLAIN, local.size);

        pair.expect_put_and_get(local, successor, DIRECT);
        pair.owner.unmap(old);
        pair.owner.destroy(successor);
    }
}

TEST(Lifetime, EndedKeyNeverReachesASuccessorThatIsMapped)
{
    Pair pair(Level::UCT);
    Memory local = pair.initiator.create(Kind::PLAIN, CHUNK);

    pair.initiator.expect_errors();
    for_each(COMMON_KINDS, [&](Kind kind) {
        Memory remote  = pair.owner.create(kind, CHUNK);
        Blob old_key   = pair.owner.pack(remote);
        RemoteKey held = pair.unpack(old_key);

        pair.expect(Op::GET, local, remote, held, ANY_PATH);
        pair.owner.unmap(remote);
        Memory successor = pair.owner.map(pair.owner.replace(remote));

        pair.expect_put_and_get(local, successor, ANY_PATH);
        pair.post(Op::PUT, local, successor, held);
        EXPECT_NE(pair.flush(), UCS_OK);
        pair.release(held);
        expect_dead(pair, local, successor, old_key);
        pair.expect_put_and_get(local, successor, ANY_PATH);
    });
}

TEST(Lifetime, OwnerChecksEveryRelayedRequest)
{
    Pair pair(Level::UCT, {"UCX_MEM_EVENTS=n"});
    Memory local = pair.initiator.create(Kind::PLAIN, CHUNK);

    pair.initiator.expect_errors();
    for_each(UNEXPORTABLE, [&](Kind kind) {
        Memory remote = pair.owner.create(kind, CHUNK);
        Blob key      = pair.owner.pack(remote);

        pair.expect(Op::GET, local, remote, key, RELAYED);
        pair.owner.unmap(remote);
        expect_dead(pair, local, remote, key);
    });
}

/* UCP's cache keeps the registration, so only the free itself protects us. */
TEST(Lifetime, LateReaderNeverMeetsAPoolThatIsBeingDestroyed)
{
    Pair pair(Level::UCP);
    Memory local = pair.initiator.create(Kind::PLAIN, 64 * KiB);
    Meter meter{&pair.initiator};

    pair.initiator.expect_errors();
    for (unsigned round = 0; round < scaled(200); ++round) {
        Memory remote = pair.owner.create(Kind::POOL, local.size);
        RemoteKey key = pair.unpack(pair.owner.pack(remote));
        double start  = now() + 1e-3;

        pair.owner.start([=] {
            pause_for(start + ((round % 20) * 20e-6) - now());
            node().unmap(remote);
            deallocate(remote);
            destroy_pool(Kind::POOL);
        });
        pair.initiator.call([=, ep = pair.endpoint] {
            pause_for(start + 100e-6 - now());
            node().post(Op::GET, ep, local, remote.address, key);
            node().wait();
            node().release(key);
        });
        pair.owner.finish();
    }
    EXPECT_GT(meter["cache.miss"], 0U);
    pair.expect_put_and_get(Kind::POOL, local.size, DIRECT);
}

/* The importer's unmapping of the first buffer waits for a kernel meanwhile. */
TEST(Lifetime, InvalidationHoldsWhileAnUnmappingIsStuck)
{
    need_simulator("hold a kernel");
    Pair pair(Level::UCT, {"UCX_CUDA_POOL_EAGER_UNMAP=y"});
    Memory local = pair.initiator.create(Kind::PLAIN, CHUNK);

    pair.initiator.expect_errors();
    for_each(IMPORTABLE, [&](Kind kind) {
        Memory first   = pair.owner.create(Kind::PLAIN, CHUNK);
        Memory remote  = pair.owner.create(kind, CHUNK);
        RemoteKey held = pair.unpack(pair.owner.pack(remote));

        pair.expect_put_and_get(local, first, DIRECT);
        pair.expect(Op::PUT, local, remote, held, DIRECT);
        pair.initiator.call([] { start_long_kernel(); });
        pair.owner.destroy(first);
        pair.owner.call([=] { uct().invalidate(remote); });
        pair.owner.fill(remote, 0);

        pair.post(Op::PUT, local, remote, held);
        EXPECT_EQ(pair.flush(), UCS_ERR_REJECTED);
        pair.initiator.call([] { end_long_kernel(); });
        EXPECT_TRUE(pair.owner.holds(remote, 0));
        pair.release(held);
    });
}

TEST(Lifetime, UnusedKeyFailsOnceItIsDeregistered)
{
    Pair pair(Level::UCT);
    Memory local = pair.initiator.create(Kind::PLAIN, CHUNK);

    pair.initiator.expect_errors();
    for_each(IMPORTABLE, [&](Kind kind) {
        Memory remote = pair.owner.create(kind, CHUNK);
        Blob key      = pair.owner.pack(remote);

        /* Another key of the kind works, so a refusal is about this one. */
        pair.expect_put_and_get(kind, CHUNK, DIRECT);
        pair.owner.unmap(remote);
        expect_dead(pair, local, remote, key);
    });
}

TEST(Lifetime, InvalidationEndsAKeyAtOnce)
{
    Pair pair(Level::UCT);
    Memory local = pair.initiator.create(Kind::PLAIN, CHUNK);

    pair.initiator.expect_errors();
    for_each(COMMON_KINDS, [&](Kind kind) {
        Memory remote  = pair.owner.create(kind, CHUNK);
        Blob key       = pair.owner.pack(remote);
        RemoteKey held = pair.unpack(key);

        pair.post(Op::GET, local, remote, held);
        EXPECT_EQ(pair.flush(), UCS_OK);
        pair.owner.call([=] { uct().invalidate(remote); });

        pair.post(Op::PUT, local, remote, held);
        EXPECT_NE(pair.flush(), UCS_OK);
        pair.release(held);
        expect_dead(pair, local, remote, key);
        pair.expect_put_and_get(local, pair.owner.map(remote), ANY_PATH);
    });
}

TEST(Lifetime, InvalidationWaitsForCopiesInFlight)
{
    need_simulator("hold a copy in flight");
    Pair pair(Level::UCT);
    Memory local  = pair.initiator.create(Kind::PLAIN, CHUNK);
    Memory remote = pair.owner.create(Kind::VMM, CHUNK);

    pair.expect_put_and_get(local, remote, DIRECT);
    RemoteKey key = pair.unpack(pair.owner.pack(remote));
    pair.initiator.fill(local, 0);
    pair.initiator.hold_copies();
    pair.post(Op::PUT, local, remote, key);

    pair.owner.start([=] {
        uct().invalidate(remote);
        CHECK(download(remote) == pattern(0, remote.size));
    });
    pause_for(0.2);
    pair.initiator.release_copies();
    pair.owner.finish();
    EXPECT_EQ(pair.flush(), UCS_OK);
    pair.release(key);
}

TEST(Lifetime, FreeNeverUnmapsUnderACopy)
{
    need_simulator("hold a copy in flight");
    Pair pair(Level::UCT);
    Memory local  = pair.initiator.create(Kind::PLAIN, CHUNK);
    Memory remote = pair.owner.create(Kind::VMM, CHUNK);

    pair.expect_put_and_get(local, remote, DIRECT);
    RemoteKey key = pair.unpack(pair.owner.pack(remote));
    pair.owner.fill(remote, 0);
    pair.initiator.hold_copies();
    pair.initiator.reset_calls();
    pair.post(Op::GET, local, remote, key);

    pair.owner.destroy(remote);
    pause_for(0.5);
    EXPECT_EQ(pair.initiator.calls("cuMemUnmap"), 0U);
    pair.initiator.release_copies();
    EXPECT_TRUE(within(NOTICE_SECONDS, [&] {
        return pair.initiator.calls("cuMemUnmap") == 1;
    }));
    EXPECT_EQ(pair.flush(), UCS_OK);
    EXPECT_TRUE(pair.initiator.holds(local, 0));
    pair.release(key);
}
