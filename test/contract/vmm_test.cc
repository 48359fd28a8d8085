/* SPDX-License-Identifier: BSD-3-Clause */

/* Chunks of virtual memory, and what keeps them alive. */

#include "gpu.h"

#include <fcntl.h>
#include <unistd.h>

namespace {

TEST(Vmm, SizesAreMultiplesOfTwoMebibytes)
{
    CUmemAllocationProp properties = chunk_properties(POSIX_FD);
    size_t granularity             = 0;
    Handle handle;

    EXPECT_OK(cuMemGetAllocationGranularity(&granularity, &properties,
                                            CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    EXPECT_EQ(granularity, CHUNK);
    EXPECT_ERROR(cuMemCreate(&handle, MIB, &properties, 0), INVALID_VALUE);
}

TEST(Vmm, OnlyAWholeChunkMaps)
{
    Handle handle       = create_chunk(2 * CHUNK);
    CUdeviceptr address = reserve(4 * CHUNK);

    EXPECT_ERROR(cuMemMap(address, CHUNK, 0, handle, 0), NOT_SUPPORTED);
    EXPECT_ERROR(cuMemMap(address, 3 * CHUNK, 0, handle, 0), NOT_SUPPORTED);
    EXPECT_OK(cuMemMap(address, 2 * CHUNK, 0, handle, 0));
    EXPECT_ERROR(cuMemMap(address, 2 * CHUNK, 0, handle, 0), INVALID_VALUE);
    EXPECT_ERROR(cuMemUnmap(address, CHUNK), INVALID_VALUE);
    EXPECT_ERROR(cuMemAddressFree(address, 4 * CHUNK), INVALID_VALUE);
    EXPECT_OK(cuMemUnmap(address, 2 * CHUNK));
    EXPECT_OK(cuMemAddressFree(address, 4 * CHUNK));
    EXPECT_OK(cuMemRelease(handle));
}

TEST(Vmm, MappingStartsWithoutAccess)
{
    CUmemAccessDesc access   = access_for(0);
    Handle handle            = create_chunk(CHUNK);
    CUdeviceptr address      = reserve(CHUNK);
    unsigned long long flags = READ_WRITE;

    EXPECT_OK(cuMemMap(address, CHUNK, 0, handle, 0));
    EXPECT_EQ(attributes_of(address).type, CU_MEMORYTYPE_DEVICE);
    EXPECT_OK(cuMemGetAccess(&flags, &access.location, address));
    EXPECT_EQ(flags, NO_ACCESS);
    unmap_and_free(address, CHUNK);
    EXPECT_OK(cuMemRelease(handle));
}

TEST(Vmm, CopiesSpanChunks)
{
    CUdeviceptr start =
            map_chunk(create_chunk(CHUNK), CHUNK, reserve(2 * CHUNK));
    CUdeviceptr second = map_chunk(create_chunk(CHUNK), CHUNK, start + CHUNK);
    CUdeviceptr plain  = alloc_plain(CHUNK);

    fill(start, 1, 2 * CHUNK);
    fill(second, 2, CHUNK);
    EXPECT_OK(cuMemcpyDtoD(plain, second - 3, 6));
    EXPECT_EQ(byte_at(plain + 2), 1);
    EXPECT_EQ(byte_at(plain + 3), 2);
    EXPECT_OK(cuMemFree(plain));
    unmap_and_free(start, 2 * CHUNK);
}

TEST(Vmm, ChunkWithNoHandleTypeCannotBeExported)
{
    Handle handle = create_chunk(CHUNK, NO_HANDLE);
    int descriptor;

    EXPECT_ERROR(cuMemExportToShareableHandle(&descriptor, handle, POSIX_FD, 0),
                 INVALID_VALUE);
    EXPECT_OK(cuMemRelease(handle));
}

TEST(Vmm, ImportedChunkCannotBeExportedAgain)
{
    Handle handle  = create_chunk(CHUNK);
    int descriptor = neighbour().give(export_chunk(handle));

    neighbour().run([=] {
        Handle imported = import_chunk(descriptor);
        int again;

        EXPECT_ERROR(
                cuMemExportToShareableHandle(&again, imported, POSIX_FD, 0),
                INVALID_VALUE);
        EXPECT_OK(cuMemRelease(imported));
    });
    EXPECT_OK(cuMemRelease(handle));
}

TEST(Vmm, ForeignDescriptorIsRefused)
{
    neighbour().run([] {
        intptr_t descriptor = open("/dev/null", O_RDWR);
        Handle handle;

        EXPECT_ERROR(cuMemImportFromShareableHandle(
                             &handle, reinterpret_cast<void *>(descriptor),
                             POSIX_FD),
                     UNKNOWN);
        close(int(descriptor));
    });
}

TEST(Vmm, OpenDescriptorPinsTheMemory)
{
    size_t before  = free_memory();
    Handle handle  = create_chunk(LARGE);
    int descriptor = export_chunk(handle);

    EXPECT_OK(cuMemRelease(handle));
    EXPECT_TRUE(in_use_since(before, LARGE));
    close(descriptor);
    EXPECT_TRUE(in_use_since(before, 0));
}

TEST(Vmm, ImportersMappingPinsTheMemory)
{
    Process &importer = neighbour();
    size_t before     = free_memory();
    Handle handle     = create_chunk(LARGE);
    int descriptor    = importer.give(export_chunk(handle));
    CUdeviceptr own   = map_chunk(handle, LARGE);

    fill(own, 9, KIB);
    CUdeviceptr remote = importer.run(
            [=] { return map_chunk(import_chunk(descriptor), LARGE); });
    unmap_and_free(own, LARGE);
    EXPECT_TRUE(in_use_since(before, LARGE));
    importer.run([=] {
        EXPECT_EQ(byte_at(remote), 9);
        unmap_and_free(remote, LARGE);
    });
    EXPECT_TRUE(in_use_since(before, 0));
}

TEST(Vmm, MappingOutlivesAKilledExporter)
{
    Process exporter;
    int descriptor      = exporter.take(exporter.run([] {
        use_device();
        Handle handle = create_chunk(CHUNK);
        int exported  = export_chunk(handle);
        fill(map_chunk(handle, CHUNK), 5, CHUNK);
        return exported;
    }));
    CUdeviceptr address = map_chunk(import_chunk(descriptor), CHUNK);

    exporter.kill();
    EXPECT_EQ(byte_at(address + CHUNK - 1), 5);
    unmap_and_free(address, CHUNK);
}

TEST(Vmm, KilledProcessGivesItsMemoryBack)
{
    size_t before = free_memory();
    Process owner;

    owner.run([] {
        use_device();
        alloc_plain(LARGE);
        alloc_from(default_pool(), LARGE);
        create_chunk(LARGE);
    });
    EXPECT_GE(before - free_memory(), 3 * LARGE);
    owner.kill();
    EXPECT_TRUE(in_use_since(before, 0));
}

} // namespace
