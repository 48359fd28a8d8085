/* SPDX-License-Identifier: BSD-3-Clause */

/* Telling memory apart. */

#include "gpu.h"

#include <csignal>

#include <sys/wait.h>

namespace {

void expect_unknown(CUdeviceptr address)
{
    Attributes found = attributes_of(address);
    unsigned type;

    EXPECT_EQ(found.type, 0U);
    EXPECT_EQ(found.buffer_id, 0U);
    EXPECT_EQ(found.device, CU_DEVICE_INVALID);
    EXPECT_ERROR(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                       address),
                 INVALID_VALUE);
}

void expect_pool_memory(CUmemoryPool pool, uint64_t handle_types)
{
    CUdeviceptr address = alloc_from(pool, 3 * MIB);
    Attributes found    = attributes_of(address + 100);

    EXPECT_EQ(found.type, CU_MEMORYTYPE_DEVICE);
    EXPECT_EQ(found.context, nullptr);
    EXPECT_EQ(found.legacy_capable, 0);
    EXPECT_EQ(found.pool, pool);
    EXPECT_EQ(found.handle_types, handle_types);
    EXPECT_EQ(found.range_start, address);
    EXPECT_EQ(found.range_size, 3 * MIB);
    EXPECT_EQ(found.mapping_size, 32 * MIB);
    EXPECT_LE(found.mapping_base, address);
    free_to_pool(address);
}

TEST(Pointer, Plain)
{
    CUdeviceptr address = alloc_plain(3 * MIB + 5);
    Attributes found    = attributes_of(address + 100);

    EXPECT_EQ(found.type, CU_MEMORYTYPE_DEVICE);
    EXPECT_EQ(found.context, use_device());
    EXPECT_EQ(found.device, 0);
    EXPECT_EQ(found.managed, 0);
    EXPECT_EQ(found.legacy_capable, 1);
    EXPECT_EQ(found.pool, nullptr);
    EXPECT_EQ(found.handle_types, 0U);
    EXPECT_EQ(found.range_start, address);
    EXPECT_EQ(found.range_size, 3 * MIB + 5);
    EXPECT_OK(cuMemFree(address));
}

TEST(Pointer, DefaultPool)
{
    expect_pool_memory(default_pool(), 0);
}

TEST(Pointer, ExportablePool)
{
    CUmemoryPool pool = create_pool(POSIX_FD);

    expect_pool_memory(pool, POSIX_FD);
    EXPECT_OK(cuMemPoolDestroy(pool));
}

TEST(Pointer, VmmRangeIsTheReservationAndMappingIsTheChunk)
{
    CUdeviceptr start  = reserve(4 * CHUNK);
    CUdeviceptr second = map_chunk(create_chunk(CHUNK), CHUNK, start + CHUNK);
    Attributes found   = attributes_of(second + 100);
    CUdeviceptr base   = 0;
    size_t size        = 0;

    EXPECT_EQ(found.type, CU_MEMORYTYPE_DEVICE);
    EXPECT_EQ(found.context, nullptr);
    EXPECT_EQ(found.legacy_capable, 0);
    EXPECT_EQ(found.pool, nullptr);
    EXPECT_EQ(found.handle_types, POSIX_FD);
    EXPECT_EQ(found.range_start, start);
    EXPECT_EQ(found.range_size, 4 * CHUNK);
    EXPECT_EQ(found.mapping_base, second);
    EXPECT_EQ(found.mapping_size, CHUNK);

    EXPECT_OK(cuMemGetAddressRange(&base, &size, second + 100));
    EXPECT_EQ(base, second);
    EXPECT_EQ(size, CHUNK);

    Attributes hole = attributes_of(start);
    EXPECT_EQ(hole.type, 0U);
    EXPECT_EQ(hole.buffer_id, 0U);
    EXPECT_EQ(hole.range_size, 4 * CHUNK);

    EXPECT_OK(cuMemUnmap(second, CHUNK));
    EXPECT_OK(cuMemAddressFree(start, 4 * CHUNK));
}

TEST(Pointer, ManagedAndPinned)
{
    CUdeviceptr managed = 0;
    void *pinned        = alloc_pinned(MIB);

    EXPECT_OK(cuMemAllocManaged(&managed, MIB, CU_MEM_ATTACH_GLOBAL));
    EXPECT_EQ(attributes_of(managed).type, CU_MEMORYTYPE_DEVICE);
    EXPECT_EQ(attributes_of(managed).managed, 1);
    EXPECT_EQ(attributes_of(managed).legacy_capable, 0);
    EXPECT_EQ(attributes_of(managed).context, use_device());
    EXPECT_EQ(attributes_of(address_of(pinned)).type, CU_MEMORYTYPE_HOST);
    EXPECT_OK(cuMemFree(managed));
    EXPECT_OK(cuMemFreeHost(pinned));
}

TEST(Pointer, HostAndFreedMemoryAreUnknown)
{
    CUdeviceptr plain  = alloc_plain(4 * MIB);
    CUdeviceptr pooled = alloc_from(default_pool(), MIB);

    expect_unknown(address_of(&plain));
    EXPECT_OK(cuMemFree(plain));
    expect_unknown(plain);
    EXPECT_OK(cuMemFreeAsync(pooled, nullptr));
    expect_unknown(pooled);
}

TEST(Pointer, ReusedAddressGetsANewBufferId)
{
    CUdeviceptr first = alloc_plain(4 * MIB);
    uint64_t first_id = attributes_of(first).buffer_id;

    EXPECT_OK(cuMemFree(first));
    CUdeviceptr second = alloc_plain(4 * MIB);
    EXPECT_EQ(second, first);
    EXPECT_GT(attributes_of(second).buffer_id, first_id);
    EXPECT_OK(cuMemFree(second));
}

TEST(Pointer, RemappingOneChunkChangesOnlyItsBufferId)
{
    CUdeviceptr first =
            map_chunk(create_chunk(CHUNK), CHUNK, reserve(2 * CHUNK));
    CUdeviceptr second = map_chunk(create_chunk(CHUNK), CHUNK, first + CHUNK);
    uint64_t first_id  = attributes_of(first).buffer_id;
    uint64_t second_id = attributes_of(second).buffer_id;
    Handle same        = 0;

    EXPECT_NE(first_id, second_id);
    EXPECT_OK(cuMemRetainAllocationHandle(&same,
                                          reinterpret_cast<void *>(second)));
    EXPECT_OK(cuMemUnmap(second, CHUNK));
    map_chunk(same, CHUNK, second);
    EXPECT_EQ(attributes_of(first).buffer_id, first_id);
    EXPECT_GT(attributes_of(second).buffer_id, second_id);
    unmap_and_free(first, 2 * CHUNK);
}

TEST(Pointer, DeviceMemoryFaultsOnTheCpu)
{
    int status = Process().run_to_death([] {
        use_device();
        signal(SIGSEGV, SIG_DFL);
        *reinterpret_cast<volatile char *>(alloc_plain(MIB)) = 1;
    });

    EXPECT_EQ(WTERMSIG(status), SIGSEGV);
}

} // namespace
