/* SPDX-License-Identifier: BSD-3-Clause */

/* The settings that change which memory an application gets. */

#include "harness/connection.h"

namespace {

CUmemoryPool current_pool()
{
    CUmemoryPool pool = nullptr;

    CU(cuDeviceGetMemPool, &pool, 0);
    return pool;
}

/* What the driver says that this memory is. */
Kind kind_of(const Memory &memory)
{
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_CONTEXT,
                                   CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
                                   CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES};
    CUcontext context           = nullptr;
    CUmemoryPool pool           = nullptr;
    uint64_t handle_types       = 0;
    void *values[]              = {&context, &pool, &handle_types};

    CU(cuPointerGetAttributes, 3, names, values, memory.address);
    if (context != nullptr) {
        return Kind::PLAIN;
    }
    if ((handle_types & CU_MEM_HANDLE_TYPE_FABRIC) != 0) {
        return (pool != nullptr) ? Kind::FABRIC_POOL : Kind::FABRIC_VMM;
    }
    if (handle_types != 0) {
        return (pool != nullptr) ? Kind::POOL : Kind::VMM;
    }
    return (pool != nullptr) ? Kind::DEFAULT_POOL : Kind::PRIVATE_VMM;
}

Memory map_new(Peer &peer, Kind kind)
{
    return peer.call([=] { return ucp().map_new(kind, 3 * MiB + 1); });
}

void expect_allocates(Kind kind, const std::string &setting, const Env &env)
{
    Pair pair(Level::UCP, env + Env{"UCX_CUDA_POOL_ALLOC=" + setting});
    Memory local  = map_new(pair.initiator, kind);
    Memory remote = map_new(pair.owner, kind);

    EXPECT_EQ(pair.owner.call([=] { return kind_of(remote); }), kind);
    pair.expect_put_and_get(local, remote, DIRECT);
    pair.owner.unmap(remote);
    pair.initiator.unmap(local);
}

} // namespace

TEST(TransferAllocation, ChangesNothingByDefault)
{
    Pair pair(Level::UCP);
    Memory mapped = map_new(pair.owner, Kind::PLAIN);

    pair.expect_put_and_get(Kind::DEFAULT_POOL, MiB, RELAYED);
    EXPECT_TRUE(pair.owner.call(
            [] { return current_pool() == pool_of(Kind::DEFAULT_POOL); }));
    EXPECT_EQ(pair.owner.call([=] { return kind_of(mapped); }), Kind::PLAIN);
    pair.owner.unmap(mapped);
}

TEST(TransferAllocation, AdoptsTheCurrentPoolAndKeepsItsThreshold)
{
    constexpr auto ATTRIBUTE = CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    Peer initiator(Level::UCP);
    Peer owner(Level::NONE, {"UCX_CUDA_POOL_ADOPT=y"});

    owner.call([] {
        uint64_t threshold = 96 * MiB;

        use_device(0);
        CU(cuMemPoolSetAttribute, current_pool(), ATTRIBUTE, &threshold);
        open_node(Level::UCP);
    });

    Connection connection(initiator, owner);
    connection.expect_put_and_get(Kind::DEFAULT_POOL, 5 * MiB, DIRECT);
    EXPECT_EQ(owner.call([] {
        uint64_t threshold = 0;

        CU(cuMemPoolGetAttribute, current_pool(), ATTRIBUTE, &threshold);
        return threshold;
    }),
              96 * MiB);

    /* The application's memory outlives UCX. */
    Memory kept = owner.allocate(Kind::DEFAULT_POOL, MiB);
    owner.fill(kept, 1);
    owner.call([] { close_nodes(); });
    EXPECT_TRUE(owner.holds(kept, 1));
    owner.deallocate(owner.allocate(Kind::DEFAULT_POOL, MiB));
}

TEST(TransferAllocation, MapsNewPoolAndVmmMemory)
{
    expect_allocates(Kind::POOL, "pool", {});
    expect_allocates(Kind::VMM, "vmm", {});
}

TEST(TransferAllocation, MapsNewFabricMemory)
{
    expect_allocates(Kind::FABRIC_POOL, "fabric-pool", need_imex());
    expect_allocates(Kind::FABRIC_VMM, "fabric-vmm", need_imex());
}
