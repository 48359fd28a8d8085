/* SPDX-License-Identifier: BSD-3-Clause */

/* The CUDA util library, through its installed header. */

#include "harness/connection.h"

#include "utils/cuda/cuda_util.h"

namespace {

cuda_util_pointer_t classify(Peer &peer, CUdeviceptr address)
{
    return peer.call([=] {
        cuda_util_pointer_t pointer = {};

        CHECK(cuda_util_pointer_classify(address, &pointer) == 0);
        return pointer;
    });
}

cuda_util_access_t access_to(CUmemoryPool pool)
{
    cuda_util_access_t access = {};

    access.kind = CUDA_UTIL_KIND_POOL;
    access.pool = pool;
    return access;
}

} // namespace

TEST(CudaUtil, ClassifiesEveryKindOfPointer)
{
    struct Case {
        Kind made;
        cuda_util_kind_t kind;
        unsigned handle_types;
    };
    const Case cases[] = {
            {Kind::PLAIN, CUDA_UTIL_KIND_PLAIN, CUDA_UTIL_HANDLE_LEGACY},
            {Kind::POOL, CUDA_UTIL_KIND_POOL, CUDA_UTIL_HANDLE_FD},
            {Kind::VMM, CUDA_UTIL_KIND_VMM, CUDA_UTIL_HANDLE_FD},
            {Kind::DEFAULT_POOL, CUDA_UTIL_KIND_POOL, 0},
            {Kind::PRIVATE_POOL, CUDA_UTIL_KIND_POOL, 0},
            {Kind::PRIVATE_VMM, CUDA_UTIL_KIND_VMM, 0},
            {Kind::MANAGED, CUDA_UTIL_KIND_MANAGED, 0}};
    Peer peer(Level::NONE);

    peer.call([] { use_device(0); });
    for (const Case &each : cases) {
        SCOPED_TRACE(each.made);
        Memory memory = peer.allocate(each.made, 2 * CHUNK);
        auto pointer  = classify(peer, memory.address + CHUNK + 1);
        bool vmm      = is_vmm(each.made);
        bool pool     = each.kind == CUDA_UTIL_KIND_POOL;

        EXPECT_EQ(pointer.kind, each.kind);
        EXPECT_EQ(pointer.handle_types, each.handle_types);
        EXPECT_EQ(pointer.device, 0);
        EXPECT_EQ(pointer.context == nullptr, vmm || pool);
        EXPECT_EQ(pointer.pool != nullptr, pool);
        EXPECT_EQ(pointer.base, memory.address + (vmm ? CHUNK : 0));
        EXPECT_EQ(pointer.size, vmm ? CHUNK : memory.size);
        EXPECT_EQ(pointer.range_base, memory.address);
        EXPECT_EQ(pointer.range_size, memory.size);

        peer.deallocate(memory);
        EXPECT_EQ(classify(peer, memory.address).kind, CUDA_UTIL_KIND_HOST);
    }

    auto host = classify(peer, reinterpret_cast<CUdeviceptr>(&options));
    EXPECT_EQ(host.kind, CUDA_UTIL_KIND_HOST);
    EXPECT_EQ(host.device, -1);
}

TEST(CudaUtil, ReportsNoDevicesAndWhy)
{
    Peer peer(Level::NONE, {"CUDA_VISIBLE_DEVICES="});

    peer.call([] {
        CHECK(cuda_util_device_count() == 0);
        CHECK(cuda_util_unavailable_reason() != nullptr);
        CHECK(cuda_util_device_get(0) == nullptr);
        CHECK(!cuda_util_workaround_set(CUDA_UTIL_WORKAROUND_ON, nullptr));
    });
    EXPECT_EQ(classify(peer, 4096).kind, CUDA_UTIL_KIND_HOST);
}

TEST(CudaUtil, AsksTheRunningUcxAboutContexts)
{
    unsigned major = 0;
    unsigned minor = 0;

    ASSERT_TRUE(cuda_util_ucx_version(nullptr, &major, &minor));
    EXPECT_EQ(major, 1U);
    EXPECT_EQ(minor, ucx_minor());
    EXPECT_EQ(cuda_util_ucx_is_multi_context(nullptr), minor >= 19);
}

TEST(CudaUtil, SeesThroughTheFabricAttribute)
{
    need_no_imex();
    Peer peer(Level::NONE);

    int claimed = peer.call([] {
        int value = 0;

        CU(cuInit, 0);
        CU(cuDeviceGetAttribute, &value,
           CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED, 0);
        return value;
    });
    EXPECT_EQ(peer.call([] { return cuda_util_fabric_probe(); }),
              claimed ? CUDA_ERROR_NOT_PERMITTED : CUDA_ERROR_NOT_SUPPORTED);
}

TEST(CudaUtil, FindsFabricSupportWithAChannel)
{
    Peer peer(Level::NONE, need_imex());

    EXPECT_EQ(peer.call([] { return cuda_util_fabric_probe(); }), 0);
}

/* A revoke that named the owner would be rejected whole, and fail this. */
TEST(CudaUtil, RecycledPoolHandleStartsWithNoAccess)
{
    Peer peer(Level::NONE, need_gpus(2));

    peer.call([] {
        use_device(0);
        CUmemoryPool pool         = pool_of(Kind::POOL);
        cuda_util_access_t access = access_to(pool);

        CHECK(cuda_util_access_grant(&access, 0) == 0);
        CHECK(!pool_is_open_to(pool, 1));
        CHECK(cuda_util_access_grant(&access, 1) == 0);
        CHECK(pool_is_open_to(pool, 1));
        CHECK(cuda_util_access_revoke(&access) == 0);
        destroy_pool(Kind::POOL);

        CHECK(!simulated() || (pool_of(Kind::POOL) == pool));
        CHECK(!pool_is_open_to(pool_of(Kind::POOL), 1));
    });
}

TEST(CudaUtil, RefusesAGrantBetweenGpusThatCannotBePeers)
{
    need_simulator("choose the peer matrix");
    Peer peer(Level::NONE, need_gpus(2) + Env{CUDA_SIM_ENV_PEERS "=none"});

    peer.call([] {
        use_device(0);
        cuda_util_access_t access = access_to(pool_of(Kind::POOL));

        CHECK(cuda_util_access_grant(&access, 1) ==
              CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
        CHECK(cuda_util_access_grant(&access, 2) == CUDA_ERROR_INVALID_DEVICE);
        deallocate(allocate(Kind::POOL, MiB));
    });
}

TEST(CudaUtil, ReportsAFailedRevokeAndGoesOn)
{
    need_simulator("fail a driver call");
    Peer peer(Level::NONE, need_gpus(3));

    peer.call([] {
        use_device(0);
        cuda_util_access_t access = access_to(pool_of(Kind::POOL));

        CHECK(cuda_util_access_grant(&access, 1) == 0);
        CHECK(cuda_util_access_grant(&access, 2) == 0);
        sim().fail("cuMemPoolSetAccess", nullptr, 1, CUDA_SIM_ONCE,
                   CUDA_ERROR_UNKNOWN);
        CHECK(cuda_util_access_revoke(&access) == CUDA_ERROR_UNKNOWN);
        CHECK(pool_is_open_to(access.pool, 1));
        CHECK(!pool_is_open_to(access.pool, 2));
    });
}
