/* SPDX-License-Identifier: BSD-3-Clause */

/* A key that outlives its memory gives an error, never other bytes. */

#include "harness/connection.h"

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

/* Frees the memory, and allocates again at its address. */
Memory replace(Peer &owner, const Memory &memory)
{
    if (is_vmm(memory.kind)) {
        owner.call([=] {
            unmap_chunk(memory, 0);
            map_chunk(memory, 0);
        });
        return memory;
    }

    owner.deallocate(memory);
    Memory successor = owner.allocate(memory.kind, memory.size);
    CHECK(successor.address == memory.address);
    return successor;
}

} // namespace

TEST(Lifetime, UnusedKeyFailsAsSoonAsItsMemoryIsReplaced)
{
    Pair pair(Level::UCT);
    Memory local = pair.initiator.create(Kind::PLAIN, CHUNK);

    pair.initiator.expect_errors();
    for_each(COMMON_KINDS, [&](Kind kind) {
        Memory remote = pair.owner.create(kind, CHUNK);
        Blob key      = pair.owner.pack(remote);

        expect_dead(pair, local, replace(pair.owner, remote), key);
        pair.expect_put_and_get(local, remote, ANY_PATH);
    });
}

/* Its handle opens onto the successor, before the owner says that it is stale.
 */
TEST(Lifetime, StaleHandleInAKeyDoesNotShadowALargerSuccessor)
{
    Pair pair(Level::UCT);
    Memory local = pair.initiator.create(Kind::PLAIN, 12 * MiB);

    pair.initiator.expect_errors();
    for (int round = 0; round < 5; ++round) {
        Memory old = pair.owner.create(Kind::PLAIN, 4 * MiB);
        Blob stale = pair.owner.pack(old);

        pair.owner.deallocate(old);
        Memory successor = pair.owner.create(Kind::PLAIN, local.size);
        Blob fresh       = pair.owner.pack(successor);
        unsigned seed    = fresh_seed();
        Meter meter{&pair.initiator};

        pair.owner.fill(successor, seed);
        pair.initiator.call([=, ep = pair.endpoint] {
            CHECK(node().transfer(Op::GET, ep, local.slice(0, old.size),
                                  old.address, stale) != UCS_OK);
            CHECK_OK(node().transfer(Op::GET, ep, local, successor.address,
                                     fresh));
        });
        EXPECT_TRUE(pair.initiator.holds(local, seed));
        meter.expect_carried(Kind::PLAIN, DIRECT, local.size);
        pair.owner.unmap(old);
        pair.owner.destroy(successor);
    }
}

TEST(Lifetime, UsedKeyFailsOnceTheOwnerHasNoticed)
{
    for_each({"UCX_MEM_EVENTS=y", "UCX_MEM_EVENTS=n"}, [](const char *events) {
        Pair pair(Level::UCT, {events});
        Memory local = pair.initiator.create(Kind::PLAIN, CHUNK);
        std::vector<std::tuple<Memory, Blob, RemoteKey>> stale;

        pair.initiator.expect_errors();
        for (Kind kind : COMMON_KINDS) {
            Memory remote = pair.owner.create(kind, CHUNK);
            Blob key      = pair.owner.pack(remote);

            pair.expect(Op::GET, local, remote, key, ANY_PATH);
            RemoteKey held = pair.unpack(key);
            pair.post(Op::GET, local, remote, held);
            EXPECT_EQ(pair.flush(), UCS_OK);
            stale.emplace_back(replace(pair.owner, remote), key, held);
        }

        pause_for(NOTICE_SECONDS);
        for (const auto &[successor, key, held] : stale) {
            SCOPED_TRACE(successor.kind);
            expect_dead(pair, local, successor, key);
            pair.post(Op::PUT, local, successor, held);
            EXPECT_NE(pair.flush(), UCS_OK);
            pair.release(held);
        }
    });
}

TEST(Lifetime, SupersededKeyFails)
{
    Pair pair(Level::UCT);
    Memory local = pair.initiator.create(Kind::PLAIN, CHUNK);

    pair.initiator.expect_errors();
    for_each(COMMON_KINDS, [&](Kind kind) {
        Memory remote = pair.owner.create(kind, CHUNK);
        Blob old_key  = pair.owner.pack(remote);

        pair.expect(Op::GET, local, remote, old_key, ANY_PATH);
        replace(pair.owner, remote);
        pair.expect_put_and_get(local, remote, ANY_PATH);
        expect_dead(pair, local, remote, old_key);
        pair.expect_put_and_get(local, remote, ANY_PATH);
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
        expect_dead(pair, local, replace(pair.owner, remote), key);

        key = pair.owner.pack(remote);
        pair.expect(Op::GET, local, remote, key, RELAYED);
        pair.owner.unmap(remote);
        expect_dead(pair, local, remote, key);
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
