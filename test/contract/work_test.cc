/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Copies, kernels and host functions: when they run, and what they may touch.
 */

#include "kernels.h"

#include <atomic>

#include <unistd.h>

namespace {

/* Polls without calling the driver. */
bool becomes_true(const std::function<bool()> &condition)
{
    for (int attempt = 0; (attempt < 5000) && !condition(); ++attempt) {
        usleep(1000);
    }

    return condition();
}

class Work : public testing::Test {
protected:
    void SetUp() override
    {
        from = alloc_plain(4 * MIB);
        to   = alloc_plain(4 * MIB);
        fill(from, 1, 4 * MIB);
        fill(to, 0, 4 * MIB);
    }

    void TearDown() override
    {
        EXPECT_OK(cuMemFree(from));
        EXPECT_OK(cuMemFree(to));
    }

    CUdeviceptr from = 0;
    CUdeviceptr to   = 0;
};

TEST_F(Work, CopyAndEventWaitTheirTurn)
{
    CUevent event = nullptr;
    BusyStream busy;

    EXPECT_OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    EXPECT_OK(cuEventQuery(event));
    EXPECT_OK(cuMemcpyDtoDAsync(to, from, MIB, busy.stream));
    EXPECT_OK(cuEventRecord(event, busy.stream));
    EXPECT_ERROR(cuEventQuery(event), NOT_READY);
    EXPECT_ERROR(cuStreamQuery(busy.stream), NOT_READY);
    EXPECT_OK(cuStreamQuery(nullptr));

    busy.release();
    EXPECT_OK(cuEventSynchronize(event));
    EXPECT_EQ(byte_at(to + MIB - 1), 1);
    EXPECT_EQ(byte_at(to + MIB), 0);
    EXPECT_OK(cuEventDestroy(event));
}

TEST_F(Work, SynchronousCallsReturnBeforeDeviceWorkIsDone)
{
    BusyStream busy(CU_STREAM_DEFAULT);

    EXPECT_OK(cuMemcpyDtoD(to, from, MIB));
    EXPECT_OK(cuMemsetD8(to, 2, KIB));
    EXPECT_ERROR(cuStreamQuery(nullptr), NOT_READY);
    busy.release();
    EXPECT_EQ(byte_at(to), 2);
    EXPECT_EQ(byte_at(to + KIB), 1);
}

TEST_F(Work, PageableMemoryIsFreeForReuseWhenACopyReturns)
{
    CUstream stream    = create_stream();
    unsigned char byte = 7;

    EXPECT_OK(cuMemcpyHtoDAsync(to, &byte, 1, stream));
    byte = 0;
    EXPECT_OK(cuMemcpyDtoHAsync(&byte, to, 1, stream));
    EXPECT_EQ(byte, 7);
    EXPECT_OK(cuStreamDestroy(stream));
}

TEST_F(Work, RowsFromTheHostNeedNoAlignmentAndMaySpanChunks)
{
    CUdeviceptr chunks = reserve(2 * CHUNK);
    CUdeviceptr first  = chunks + CHUNK - 1;
    CUDA_MEMCPY2D rows = {};

    map_chunk(create_chunk(CHUNK), CHUNK, chunks);
    map_chunk(create_chunk(CHUNK), CHUNK, chunks + CHUNK);
    fill(chunks, 0, 2 * CHUNK);
    rows.srcMemoryType = CU_MEMORYTYPE_HOST;
    rows.srcHost       = "abcdef";
    rows.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    rows.dstDevice     = first;
    rows.srcPitch = rows.dstPitch = rows.WidthInBytes = 3;
    rows.Height                                       = 2;

    EXPECT_OK(cuMemcpy2DAsync(&rows, nullptr));
    EXPECT_EQ(byte_at(first), 'a');
    EXPECT_EQ(byte_at(first + 3), 'd');
    EXPECT_EQ(byte_at(first + 5), 'f');
    EXPECT_EQ(byte_at(first + 6), 0);

    --rows.dstPitch;
    EXPECT_ERROR(cuMemcpy2DAsync(&rows, nullptr), INVALID_VALUE);
    unmap_and_free(chunks, 2 * CHUNK);
}

TEST_F(Work, WrittenValueFollowsTheCopyBeforeIt)
{
    auto *words = static_cast<uint64_t *>(alloc_pinned(2 * sizeof(uint64_t)));
    auto flag   = [&] { return __atomic_load_n(words, __ATOMIC_ACQUIRE); };

    words[0] = words[1] = 0;
    {
        BusyStream busy;

        EXPECT_OK(cuMemcpyDtoHAsync(words + 1, from, 1, busy.stream));
        EXPECT_OK(cuStreamWriteValue64(busy.stream,
                                       reinterpret_cast<CUdeviceptr>(words),
                                       UINT64_MAX, 0));
        EXPECT_EQ(flag(), 0U);
        busy.release();
        EXPECT_TRUE(becomes_true([&] { return flag() == UINT64_MAX; }));
        EXPECT_EQ(words[1], 1U);
    }
    EXPECT_OK(cuMemFreeHost(words));
}

TEST_F(Work, HostFunctionRunsUnaskedAndInOrder)
{
    static std::atomic<int> seen;
    auto *pinned    = static_cast<unsigned char *>(alloc_pinned(1));
    CUstream stream = create_stream();

    seen    = -1;
    *pinned = 0;
    EXPECT_OK(cuMemcpyDtoHAsync(pinned, from, 1, stream));
    EXPECT_OK(cuLaunchHostFunc(
            stream,
            [](void *byte) { seen = *static_cast<unsigned char *>(byte); },
            pinned));
    EXPECT_OK(cuStreamDestroy(stream));
    EXPECT_TRUE(becomes_true([] { return seen >= 0; }));
    EXPECT_EQ(seen, 1);
    EXPECT_OK(cuMemFreeHost(pinned));
}

TEST_F(Work, KernelReadsItsListWhenItRuns)
{
    auto *list = static_cast<uct_cuda_pool_span_t *>(alloc_pinned(4 * KIB));

    {
        BusyStream busy;

        list[0] = list[1] = list[2] = {};
        EXPECT_OK(launch_copy(busy.module, {list, {}, nullptr, 0, 3}, 2,
                              busy.stream));
        list[0] = {to + 1, from, 3};
        list[2] = {to + MIB, from + 5, UCT_CUDA_POOL_PIECE_SIZE};
    }

    EXPECT_EQ(byte_at(to), 0);
    EXPECT_EQ(byte_at(to + 3), 1);
    EXPECT_EQ(byte_at(to + 4), 0);
    EXPECT_EQ(byte_at(to + MIB + UCT_CUDA_POOL_PIECE_SIZE - 1), 1);
    EXPECT_OK(cuMemFreeHost(list));
}

TEST_F(Work, KernelSetsItsFlagUnasked)
{
    auto *done      = static_cast<uint64_t *>(alloc_pinned(sizeof(uint64_t)));
    CUmodule module = load_kernels();

    *done = 0;
    EXPECT_OK(launch_copy(module, {nullptr, {to, from, 100}, done, 42, 1}));
    EXPECT_TRUE(becomes_true(
            [=] { return __atomic_load_n(done, __ATOMIC_ACQUIRE) == 42; }));
    EXPECT_EQ(byte_at(to + 99), 1);
    EXPECT_OK(cuModuleUnload(module));
    EXPECT_OK(cuMemFreeHost(done));
}

TEST_F(Work, SomeCallsWaitForRunningKernels)
{
    CUdeviceptr spare = alloc_plain(4 * MIB);
    void *pinned      = alloc_pinned(4 * MIB);
    CUmodule module   = nullptr;

    EXPECT_TRUE(waits_for_kernels([&] {
        module = load_kernels();
        return CUDA_SUCCESS;
    }));
    EXPECT_TRUE(waits_for_kernels([&] { return cuModuleUnload(module); }));
    EXPECT_TRUE(waits_for_kernels([&] { return cuMemFree(spare); }));
    EXPECT_TRUE(waits_for_kernels([&] { return cuMemFreeHost(pinned); }));
}

TEST_F(Work, MappingAndImportingDoNotWaitForRunningKernels)
{
    CUmemoryPool pool     = create_pool(POSIX_FD);
    CUdeviceptr address   = alloc_from(pool, MIB);
    CUmemoryPool imported = nullptr;

    EXPECT_FALSE(waits_for_kernels([] {
        unmap_and_free(map_chunk(create_chunk(CHUNK), CHUNK), CHUNK);
        return CUDA_SUCCESS;
    }));
    EXPECT_FALSE(waits_for_kernels([&] {
        imported = import_pool(export_pool(pool));
        return cuMemFree(import_pointer(imported, export_pointer(address)));
    }));
    free_to_pool(address);
    EXPECT_OK(cuMemPoolDestroy(imported));
    EXPECT_OK(cuMemPoolDestroy(pool));
}

TEST(BadWork, CopyOutsideAccessibleMemoryIsRefused)
{
    Process().run([] {
        use_device();
        CUdeviceptr plain = alloc_plain(8 * MIB);
        CUdeviceptr small = alloc_plain(KIB);
        CUdeviceptr chunk =
                map_chunk(create_chunk(CHUNK), CHUNK, reserve(3 * CHUNK));
        CUdeviceptr hole   = chunk + CHUNK;
        CUdeviceptr closed = chunk + 2 * CHUNK;

        EXPECT_OK(cuMemMap(closed, CHUNK, 0, create_chunk(CHUNK), 0));
        EXPECT_ERROR(cuMemcpyDtoDAsync(plain, small, KIB + 1, nullptr),
                     INVALID_VALUE);
        EXPECT_ERROR(cuMemcpyDtoDAsync(plain, chunk, CHUNK + 1, nullptr),
                     INVALID_VALUE);
        EXPECT_ERROR(cuMemcpyDtoDAsync(plain, hole, 1, nullptr), INVALID_VALUE);
        EXPECT_ERROR(cuMemcpyDtoDAsync(plain, closed, 1, nullptr),
                     INVALID_VALUE);
        EXPECT_OK(cuCtxSynchronize());
    });
}

TEST(BadWork, UnmappingUnderWorkInFlightIsAStickyError)
{
    Process().run([] {
        use_device();
        CUdeviceptr plain = alloc_plain(MIB);
        CUdeviceptr chunk = map_chunk(create_chunk(CHUNK), CHUNK);
        /* Never destroyed: nothing works in this context afterwards. */
        static auto *busy = new BusyStream;

        EXPECT_OK(launch_copy(busy->module,
                              {nullptr, {plain, chunk, KIB}, nullptr, 0, 1}, 1,
                              busy->stream));
        EXPECT_OK(cuMemUnmap(chunk, CHUNK));
        busy->release();
        EXPECT_ERROR(cuStreamSynchronize(busy->stream), ILLEGAL_ADDRESS);
        EXPECT_ERROR(cuStreamQuery(busy->stream), ILLEGAL_ADDRESS);
        EXPECT_ERROR(cuMemAlloc(&plain, MIB), ILLEGAL_ADDRESS);
    });
}

} // namespace
