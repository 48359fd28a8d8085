/* SPDX-License-Identifier: BSD-3-Clause */

/* Other memory takes the place of what a key was packed from. */

#include "harness/client.h"
#include "harness/connection.h"
#include "utils/cuda/cuda_util.h"

namespace {

/* The key has been used, so its memory is mapped if it can be. */
struct HeldKey : Pair {
    HeldKey(Kind kind, size_t size, const Env &env = {})
        : Pair(Level::UCT, env), local(initiator.create(Kind::PLAIN, size)),
          remote(owner.create(kind, size)), key(unpack(owner.pack(remote)))
    {
        expect(Op::GET, local, remote, key, ANY_PATH);
    }

    ~HeldKey()
    {
        run_case("releasing the key", [this] { release(key); });
    }

    /* Frees the key's memory, and registers `size` bytes at its address. */
    Memory succeed(size_t size)
    {
        owner.deallocate(remote);
        Memory successor = owner.create(remote.kind, size);

        CHECK(successor.address == remote.address);
        return successor;
    }

    Memory local;
    Memory remote;
    RemoteKey key;
};

} // namespace

TEST(Successor, WaitsForACopyOnTheImportInItsPlace)
{
    need_simulator("hold a copy in flight");
    for_each({Kind::VMM, Kind::POOL}, [](Kind kind) {
        HeldKey pair(kind, CHUNK);
        Memory second = pair.initiator.create(Kind::PLAIN, CHUNK);
        Meter meter{&pair.initiator};

        pair.owner.fill(pair.remote, 1);
        pair.initiator.hold_copies();
        pair.post(Op::GET, pair.local, pair.remote, pair.key);
        pair.owner.replace(pair.remote);
        pair.owner.fill(pair.remote, 2);

        RemoteKey fresh = pair.unpack(pair.owner.pack(pair.remote));
        pair.post(Op::GET, second, pair.remote, fresh);
        pair.release(fresh);
        EXPECT_TRUE(within(
                2, [&] { return pair.initiator.progress_for(0.02) == 1; }));
        EXPECT_EQ(meter["bytes.*.relay"], CHUNK);

        pair.initiator.release_copies();
        EXPECT_EQ(pair.flush(), UCS_OK);
        EXPECT_TRUE(pair.initiator.holds(second, 2));
        /* A pool gives the same block again. */
        EXPECT_TRUE(
                pair.initiator.holds(pair.local, (kind == Kind::VMM) ? 1 : 2));
    });
}

TEST(Successor, OwnerThatReopensDoesNotShareThePoolImportOfItsPast)
{
    need_simulator("hold a copy in flight");
    Peer initiator(Level::UCT);
    Peer owner(Level::UCT);
    Memory local  = initiator.create(Kind::PLAIN, CHUNK);
    Memory remote = owner.allocate(Kind::POOL, CHUNK);
    Connection past(initiator, owner);
    Memory mapped = owner.map(remote);
    RemoteKey key = past.unpack(owner.pack(mapped));

    past.expect(Op::GET, local, mapped, key, DIRECT);
    initiator.expect_errors();
    initiator.hold_copies();
    past.post(Op::GET, local, mapped, key);
    owner.unmap(mapped);
    owner.call([] {
        close_nodes();
        open_node(Level::UCT);
    });

    Connection present(initiator, owner);
    Meter meter{&initiator};

    mapped          = owner.map(remote);
    RemoteKey fresh = present.unpack(owner.pack(mapped));
    present.post(Op::GET, initiator.create(Kind::PLAIN, CHUNK), mapped, fresh);
    EXPECT_TRUE(within(2, [&] { return initiator.progress_for(0.02) == 1; }));
    EXPECT_EQ(meter["bytes.pool.relay"], CHUNK);

    initiator.reset_calls();
    initiator.release_copies();
    EXPECT_EQ(present.flush(), UCS_OK);
    past.release(key);
    CHECK(within(5, [&] { return initiator.calls("cuMemPoolDestroy") == 2; }));
    present.expect(Op::GET, local, mapped, fresh, DIRECT);
    present.release(fresh);
}

TEST(Successor, IsNotTakenForAPoolImportThatCouldNotBeFreed)
{
    need_simulator("fail a call");
    HeldKey pair(Kind::POOL, CHUNK);

    pair.initiator.fail_call("cuMemFree", CUDA_SIM_ONCE, CUDA_ERROR_UNKNOWN);
    Memory larger = pair.succeed(2 * CHUNK);
    pair.expect_put_and_get(pair.initiator.create(Kind::PLAIN, larger.size),
                            larger, "relay");
}

TEST(Successor, ThatIsSmallerThanTheKeyIsCopiedByItsOwner)
{
    need_simulator("place allocations");
    HeldKey pair(Kind::POOL, 2 * CHUNK);

    pair.expect(Op::GET, pair.local.slice(0, CHUNK), pair.succeed(CHUNK),
                pair.key, "relay");
}

TEST(Successor, InALargerReservationIsCopiedByItsOwner)
{
    need_simulator("count driver calls");
    Pair pair(Level::UCT);
    Memory local  = pair.initiator.create(Kind::PLAIN, KiB);
    Memory remote = pair.owner
                            .map(pair.owner.call([] {
                                return allocate_whole(Kind::VMM, 2 * CHUNK);
                            }))
                            .slice(0, KiB);
    Key old = parse(pair.owner.pack(remote));

    /* As if it had been packed from a smaller one at this address. */
    old.handles.vmm.reservation_size = CHUNK;
    Blob old_key                     = Blob::copy_of(&old, sizeof(old));

    /* The chunk does not fit in that key's mirror. */
    pair.expect(Op::GET, local, remote, old_key, "relay");
    EXPECT_EQ(pair.initiator.calls("cuMemMap"), 0U);

    /* Nor is it of use to that key in another mirror. */
    pair.expect_put_and_get(local, remote, DIRECT);
    pair.expect(Op::GET, local, remote, old_key, "relay");
}

TEST(Successor, OfAnotherKindIsCopiedByItsOwner)
{
    HeldKey pair(Kind::POOL, CHUNK);
    Key other = parse(pair.owner.pack(pair.remote));
    Meter meter{&pair.initiator};

    /* As if it had been packed from plain memory at this address. */
    other.kind = CUDA_UTIL_KIND_PLAIN;
    pair.owner.fill(pair.remote, 0);
    EXPECT_EQ(pair.transfer(Op::GET, pair.local, pair.remote,
                            Blob::copy_of(&other, sizeof(other))),
              UCS_OK);
    EXPECT_TRUE(pair.initiator.holds(pair.local, 0));
    meter.expect_carried(Kind::PLAIN, "relay", CHUNK);
}

TEST(Successor, OfOneChunkIsMappedThoughTheOthersCameLater)
{
    Pair pair(Level::UCT);
    Memory local   = pair.initiator.create(Kind::PLAIN, KiB);
    Memory remote  = pair.owner.create(Kind::VMM, 2 * CHUNK);
    RemoteKey held = pair.unpack(pair.owner.pack(remote));

    pair.expect(Op::GET, local, remote.slice(0, KiB), held, DIRECT);
    pair.owner.replace(remote);
    for (size_t at : {CHUNK, size_t{0}}) {
        pair.expect(Op::GET, local, remote.slice(at, KiB), held, DIRECT);
    }
    pair.release(held);
}

/* A kernel that touched it would break the owner's context. */
TEST(Successor, ThatHasNoAccessYetFailsTheOwnersCopy)
{
    HeldKey pair(Kind::PRIVATE_VMM, CHUNK, {ALWAYS_KERNEL});

    pair.initiator.expect_errors();
    pair.owner.expect_errors();
    pair.owner.call([remote = pair.remote] {
        CUmemGenericAllocationHandle chunk = 0;
        CUmemAllocationProp properties     = {};

        properties.type     = CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
        unmap_chunk(remote, 0);
        CU(cuMemCreate, &chunk, CHUNK, &properties, 0);
        CU(cuMemMap, remote.address, CHUNK, 0, chunk, 0);
    });
    pair.post(Op::PUT, pair.local, pair.remote, pair.key);
    EXPECT_EQ(pair.flush(), UCS_ERR_IO_ERROR);
    pair.expect_put_and_get(Kind::PRIVATE_VMM, CHUNK, "relay");
}
