/* SPDX-License-Identifier: BSD-3-Clause */

/* Contexts, and the driver's life in a process. */

#include "kernels.h"

#include <sys/wait.h>
#include <unistd.h>

namespace {

unsigned long long id_of(CUcontext context)
{
    unsigned long long id = 0;

    EXPECT_OK(cuCtxGetId(context, &id));
    return id;
}

bool primary_is_active()
{
    unsigned flags;
    int active = 0;

    EXPECT_OK(cuDevicePrimaryCtxGetState(0, &flags, &active));
    return active != 0;
}

TEST(Context, NewThreadHasNone)
{
    CUdeviceptr address = alloc_plain(MIB);
    CUstream stream     = create_stream();

    on_new_thread([&] {
        CUcontext current;
        CUdeviceptr other;
        CUstream another;
        CUdevice device;
        size_t size;

        EXPECT_OK(cuCtxGetCurrent(&current));
        EXPECT_EQ(current, nullptr);
        EXPECT_ERROR(cuCtxGetDevice(&device), INVALID_CONTEXT);
        EXPECT_ERROR(cuCtxPopCurrent(&current), INVALID_CONTEXT);
        EXPECT_ERROR(cuMemAlloc(&other, MIB), INVALID_CONTEXT);
        EXPECT_ERROR(cuStreamCreate(&another, 0), INVALID_CONTEXT);
        EXPECT_ERROR(cuMemGetAddressRange(&other, &size, address),
                     INVALID_CONTEXT);
        EXPECT_ERROR(cuMemcpyAsync(address, address + KIB, 8, nullptr),
                     INVALID_CONTEXT);

        EXPECT_OK(cuMemcpyAsync(address, address + KIB, 8, stream));
        EXPECT_EQ(attributes_of(address).range_size, MIB);
        EXPECT_OK(cuStreamSynchronize(stream));
        EXPECT_OK(cuStreamDestroy(stream));
        EXPECT_OK(cuMemFree(address));
    });
}

TEST(Context, PoolsAndChunksNeedNone)
{
    Process().run([] {
        int count;

        EXPECT_ERROR(cuDeviceGetCount(&count), NOT_INITIALIZED);
        EXPECT_OK(cuInit(0));

        CUmemoryPool pool = create_pool(POSIX_FD);
        Handle handle     = create_chunk(CHUNK);
        EXPECT_OK(cuDeviceSetMemPool(0, pool));
        close(export_pool(pool));
        close(export_chunk(handle));
        map_chunk(handle, CHUNK);
        EXPECT_FALSE(primary_is_active());
    });
}

TEST(Context, CreatedContextOwnsItsPlainMemoryAndEvents)
{
    CUcontext primary = use_device();
    CUstream stream   = create_stream();
    CUcontext created = create_context();
    CUdeviceptr plain = alloc_plain(MIB);
    CUcontext current = nullptr;
    CUevent event     = nullptr;

    EXPECT_NE(id_of(created), id_of(primary));
    EXPECT_EQ(attributes_of(plain).context, created);
    EXPECT_OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    EXPECT_ERROR(cuEventRecord(event, stream), INVALID_HANDLE);

    EXPECT_OK(cuCtxDestroy(created));
    EXPECT_OK(cuCtxGetCurrent(&current));
    EXPECT_EQ(current, primary);
    EXPECT_EQ(attributes_of(plain).type, 0U);
    EXPECT_OK(cuStreamDestroy(stream));
}

/* The handle dangles, so this has a process to itself. */
TEST(Context, DestroyedContextCanBeAskedForItsId)
{
    Process().run([] {
        use_device();
        CUcontext created         = create_context();
        unsigned long long old_id = id_of(created);
        unsigned long long id;

        EXPECT_OK(cuCtxDestroy(created));
        EXPECT_ERROR(cuCtxGetId(created, &id), CONTEXT_IS_DESTROYED);
        EXPECT_NE(id_of(create_context()), old_id);
        EXPECT_OK(cuMemFree(alloc_plain(MIB)));
    });
}

TEST(Context, AnotherContextOfTheDeviceReachesPlainMemory)
{
    Process().run([] {
        use_device();
        CUdeviceptr foreign = alloc_plain(MIB);
        fill(foreign, 4, MIB);

        create_context();
        CUdeviceptr own = alloc_plain(MIB);
        EXPECT_OK(cuMemcpyDtoD(own, foreign, KIB));
        EXPECT_EQ(byte_at(own), 4);
        EXPECT_OK(copy_by_kernel(own + KIB, foreign, KIB));
        EXPECT_EQ(byte_at(own + KIB), 4);
    });
}

TEST(Context, ResetFreesPlainMemoryAndKeepsTheRest)
{
    Process().run([] {
        CUcontext primary         = use_device();
        unsigned long long old_id = id_of(primary);
        CUdeviceptr plain         = alloc_plain(MIB);
        CUdeviceptr pooled        = alloc_from(create_pool(POSIX_FD), MIB);
        CUdeviceptr chunk         = map_chunk(create_chunk(CHUNK), CHUNK);
        unsigned long long id;

        fill(chunk, 6, CHUNK);
        EXPECT_OK(cuDevicePrimaryCtxReset(0));
        EXPECT_FALSE(primary_is_active());
        EXPECT_ERROR(cuCtxGetId(primary, &id), CONTEXT_IS_DESTROYED);
        EXPECT_ERROR(cuCtxSynchronize(), CONTEXT_IS_DESTROYED);
        EXPECT_EQ(attributes_of(plain).type, 0U);

        EXPECT_EQ(use_device(), primary);
        EXPECT_NE(id_of(primary), old_id);
        EXPECT_EQ(byte_at(chunk), 6);
        EXPECT_EQ(attributes_of(pooled).type, CU_MEMORYTYPE_DEVICE);

        /* The reset dropped no reference. */
        EXPECT_OK(cuDevicePrimaryCtxRelease(0));
        EXPECT_TRUE(primary_is_active());
        EXPECT_OK(cuDevicePrimaryCtxRelease(0));
        EXPECT_FALSE(primary_is_active());
    });
}

TEST(Context, ChildForkedAfterInitCannotUseTheDriver)
{
    neighbour().run([] {
        pid_t child = fork();
        int status  = 0;

        if (child == 0) {
            CUdeviceptr address;

            alarm(5);
            _exit((cuInit(0) << 4) | cuMemAlloc(&address, MIB));
        }

        waitpid(child, &status, 0);
        EXPECT_TRUE(WIFEXITED(status));
        EXPECT_EQ(WEXITSTATUS(status) >> 4, CUDA_ERROR_NOT_INITIALIZED);
        EXPECT_EQ(WEXITSTATUS(status) & 15, CUDA_ERROR_NOT_INITIALIZED);
    });
}

TEST(Context, DriverIsGoneForExitHandlersOlderThanInit)
{
    int status = Process().run_to_death([] {
        atexit([] { _exit(cuCtxSynchronize()); });
        use_device();
        exit(EXIT_FAILURE);
    });

    EXPECT_TRUE(WIFEXITED(status));
    EXPECT_EQ(WEXITSTATUS(status), CUDA_ERROR_DEINITIALIZED);
}

TEST(Context, FunctionsAreFoundByName)
{
    CUdriverProcAddressQueryResult status;
    void *function = nullptr;

    EXPECT_OK(cuGetProcAddress("cuMemGetInfo", &function, 12000, 0, &status));
    ASSERT_NE(function, nullptr);

    size_t available = 0;
    size_t total     = 0;
    EXPECT_OK(reinterpret_cast<decltype(&cuMemGetInfo)>(function)(&available,
                                                                  &total));
    EXPECT_GT(total, GIB);

    EXPECT_OK(cuGetProcAddress("cuNoSuchThing", &function, 12000, 0, &status));
    EXPECT_EQ(status, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
}

} // namespace
