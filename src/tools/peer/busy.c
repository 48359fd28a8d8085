/* SPDX-License-Identifier: BSD-3-Clause */

#include "busy.h"

#include "measure.h"
#include "peer.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

#define QUEUE_DEPTH 4
#define ALONE_US    50000
#define POLL_US     100

/* Arithmetic alone, about 0.1 ms of it. The store keeps the loop alive. */
static const char kernel_ptx[] =
        ".version 6.0\n"
        ".target sm_70\n"
        ".address_size 64\n"
        ".visible .entry tool_busy_kernel(.param .u64 out)\n"
        "{\n"
        "    .reg .pred more;\n"
        "    .reg .u32 turn, value;\n"
        "    .reg .u64 address;\n"
        "    mov.u32 turn, 0;\n"
        "    mov.u32 value, %tid.x;\n"
        "again:\n"
        "    mad.lo.u32 value, value, value, turn;\n"
        "    add.u32 turn, turn, 1;\n"
        "    setp.lt.u32 more, turn, 4096;\n"
        "    @more bra again;\n"
        "    ld.param.u64 address, [out];\n"
        "    st.global.u32 [address], value;\n"
        "    ret;\n"
        "}\n";

static struct {
    const tool_kernel_t *kernel;
    CUstream stream;
    CUevent events[QUEUE_DEPTH];
    pthread_t thread;
    atomic_bool stop;
    pthread_mutex_t lock;
    tool_mark_t last;
    double alone; /* seconds per kernel with no transfers */
    tool_mark_t start;
} busy = {.lock = PTHREAD_MUTEX_INITIALIZER};

CUfunction tool_busy_load(const char *ptx, const char *name)
{
    CUfunction function;
    CUmodule module;

    TOOL_CUDA(cuModuleLoadData, &module, ptx);
    TOOL_CUDA(cuModuleGetFunction, &function, module, name);
    return function;
}

static void *launch_kernels(void *arg)
{
    const tool_kernel_t *kernel = busy.kernel;

    /* On the main thread's CPU, it would let the GPU run dry. */
    (void)sched_setaffinity(0, sizeof(tool_peer.spare_cpus),
                            &tool_peer.spare_cpus);
    TOOL_CUDA(cuCtxSetCurrent, tool_gpu.context);
    for (unsigned long i = 0; !atomic_load(&busy.stop); ++i) {
        CUevent event = busy.events[i % QUEUE_DEPTH];

        if (i >= QUEUE_DEPTH) {
            TOOL_CUDA(cuEventSynchronize, event);
            pthread_mutex_lock(&busy.lock);
            busy.last = (tool_mark_t){tool_now(), busy.last.kernels + 1};
            pthread_mutex_unlock(&busy.lock);
        }

        TOOL_CUDA(cuLaunchKernel, kernel->function, kernel->grid[0],
                  kernel->grid[1], 1, TOOL_BUSY_BLOCK_THREADS, 1, 1, 0,
                  busy.stream, kernel->params, NULL);
        TOOL_CUDA(cuEventRecord, event, busy.stream);
    }

    TOOL_CUDA(cuStreamSynchronize, busy.stream);
    return NULL;
}

void tool_busy_repeat(const tool_kernel_t *kernel)
{
    int error;

    if (busy.stream == NULL) {
        TOOL_CUDA(cuStreamCreate, &busy.stream, CU_STREAM_NON_BLOCKING);
        for (unsigned i = 0; i < QUEUE_DEPTH; ++i) {
            TOOL_CUDA(cuEventCreate, &busy.events[i], CU_EVENT_DISABLE_TIMING);
        }
    }

    busy.kernel = kernel;
    atomic_store(&busy.stop, false);
    error = pthread_create(&busy.thread, NULL, launch_kernels, NULL);
    if (error != 0) {
        tool_peer_fail("pthread_create failed: %s", strerror(error));
    }
}

static tool_mark_t last_mark(void)
{
    tool_mark_t mark;

    pthread_mutex_lock(&busy.lock);
    mark = busy.last;
    pthread_mutex_unlock(&busy.lock);
    return mark;
}

tool_mark_t tool_busy_mark(void)
{
    unsigned long before = last_mark().kernels;

    while (last_mark().kernels == before) {
        usleep(POLL_US);
    }

    return last_mark();
}

double tool_busy_kernel_time(tool_mark_t since)
{
    tool_mark_t end = tool_busy_mark();

    return (end.time - since.time) / (double)(end.kernels - since.kernels);
}

void tool_busy_end(void)
{
    atomic_store(&busy.stop, true);
    pthread_join(busy.thread, NULL);
}

void tool_busy_start(void)
{
    static CUdeviceptr out;
    static void *params[]       = {&out};
    static tool_kernel_t kernel = {.grid = {0, 1}, .params = params};
    tool_mark_t first;

    if (kernel.function == NULL) {
        kernel.function = tool_busy_load(kernel_ptx, "tool_busy_kernel");
        kernel.grid[0] =
                tool_gpu_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *
                (tool_gpu_attribute(
                         CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) /
                 TOOL_BUSY_BLOCK_THREADS);
        TOOL_CUDA(cuMemAlloc, &out, sizeof(uint32_t));
    }

    tool_busy_repeat(&kernel);
    first = tool_busy_mark();
    usleep(ALONE_US);
    busy.alone = tool_busy_kernel_time(first);
    busy.start = tool_busy_mark();
}

void tool_busy_stop(size_t transfers)
{
    tool_mark_t end = tool_busy_mark();
    double elapsed  = end.time - busy.start.time;
    double lost =
            elapsed - (busy.alone * (double)(end.kernels - busy.start.kernels));

    tool_busy_end();
    tool_figure_single("kernel-alone", "us", busy.alone * 1e6, false);
    tool_figure_single("kernels-lose", "us", lost * 1e6 / (double)transfers,
                       false);
}
