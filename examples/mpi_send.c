/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Sends memory-pool memory from one MPI rank to another, and verifies it. Each
 * round has another size, so the pool hands out old addresses for new buffers.
 * Only carried_bytes() knows of cuda_pool. See docs/stacks.md.
 */

#include <cuda.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB    ((size_t)1 << 20)
#define ROUNDS 4

#define CHECK(_call) check(_call, #_call)

typedef void (*counter_cb_t)(const char *name, uint64_t value, void *arg);
typedef void (*counters_visit_t)(counter_cb_t callback, void *arg);

__attribute__((noreturn)) static void fail(const char *what, const char *why)
{
    fprintf(stderr, "%s: %s\n", what, why);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    abort();
}

static void check(CUresult result, const char *call)
{
    const char *name = "unknown error";

    if (result != CUDA_SUCCESS) {
        cuGetErrorName(result, &name);
        fail(call, name);
    }
}

static void add_bytes(const char *name, uint64_t value, void *total)
{
    if (strncmp(name, "bytes.", strlen("bytes.")) == 0) {
        *(uint64_t *)total += value;
    }
}

/* What cuda_pool copied for this process: nothing, if it is not loaded. */
static uint64_t carried_bytes(void)
{
    void *module   = dlopen("libuct_cudapool.so.0", RTLD_LAZY | RTLD_NOLOAD);
    uint64_t total = 0;
    counters_visit_t visit;

    if (module != NULL) {
        visit = (counters_visit_t)dlsym(module, "uct_cuda_pool_counters_visit");
        visit(add_bytes, &total);
        dlclose(module);
    }

    return total;
}

/* With a handle type, other processes can map the pool's memory. */
static CUmemoryPool create_pool(int rank)
{
    CUmemPoolProps props = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                            .handleTypes =
                                    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                            .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUcontext context;
    CUmemoryPool pool;
    int count;

    CHECK(cuInit(0));
    CHECK(cuDeviceGetCount(&count));
    props.location.id = rank % count;
    CHECK(cuDevicePrimaryCtxRetain(&context, props.location.id));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuMemPoolCreate(&pool, &props));
    return pool;
}

static void transfer(CUmemoryPool pool, int rank, size_t size)
{
    int count      = (int)(size / sizeof(uint32_t));
    uint32_t *host = malloc(size);
    CUdeviceptr buffer;

    if (host == NULL) {
        fail("malloc", "out of memory");
    }

    for (int i = 0; i < count; ++i) {
        host[i] = (rank == 0) ? count + i : 0;
    }

    CHECK(cuMemAllocFromPoolAsync(&buffer, size, pool, NULL));
    CHECK(cuMemcpyHtoD(buffer, host, size));
    CHECK(cuCtxSynchronize());

    if (rank == 0) {
        MPI_Send((void *)buffer, count, MPI_UINT32_T, 1, 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv((void *)buffer, count, MPI_UINT32_T, 0, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    }

    CHECK(cuMemcpyDtoH(host, buffer, size));
    for (int i = 0; i < count; ++i) {
        if (host[i] != (uint32_t)(count + i)) {
            fail("transfer", "wrong data");
        }
    }

    CHECK(cuMemFreeAsync(buffer, NULL));
    CHECK(cuCtxSynchronize());
    free(host);
}

int main(int argc, char **argv)
{
    size_t sent = 0;
    CUmemoryPool pool;
    uint64_t carried;
    int rank, ranks;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks != 2) {
        fail(argv[0], "needs 2 ranks");
    }

    pool = create_pool(rank);
    for (size_t round = 1; round <= ROUNDS; ++round) {
        transfer(pool, rank, round * 8 * MIB);
        sent += round * 8 * MIB;
    }

    /* Either rank may be the one that copies. */
    carried = carried_bytes();
    MPI_Allreduce(MPI_IN_PLACE, &carried, 1, MPI_UINT64_T, MPI_SUM,
                  MPI_COMM_WORLD);
    if (rank == 0) {
        printf("verified; cuda_pool carried %" PRIu64 " of %zu MiB\n",
               carried / MIB, sent / MIB);
    }

    MPI_Finalize();
    CHECK(cuMemPoolDestroy(pool));
    return EXIT_SUCCESS;
}
