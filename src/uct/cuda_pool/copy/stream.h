/* SPDX-License-Identifier: BSD-3-Clause */

/* A CUDA stream that runs batches, by the kernel or by the driver's copy. */

#ifndef UCT_CUDA_POOL_STREAM_H
#define UCT_CUDA_POOL_STREAM_H

#include "busy.h"
#include "shared_gpu/detour.h"

/* The lists of the batches that are running, in pieces. */
#define UCT_CUDA_POOL_RING_SIZE (2 * UCT_CUDA_POOL_LONG_BATCH_PIECES)

/* A launch of up to this many blocks ends with a flag from each. */
#define UCT_CUDA_POOL_MAX_FLAGS 128U

/* The host memory that the kernel reads and writes. */
typedef struct {
    uct_cuda_pool_span_t ring[UCT_CUDA_POOL_RING_SIZE];
    uint64_t done[UCT_CUDA_POOL_MAX_FLAGS];
} uct_cuda_pool_kernel_memory_t;

typedef struct {
    const uct_cuda_pool_context_t *context;
    uct_cuda_pool_policy_t policy;
    _Atomic(CUstream) handle;
    uct_cuda_pool_kernel_memory_t *pinned; /* NULL without the kernel */
    bool has_sought_pinned;
    uint64_t launches;
    uint64_t notified_launches;
    uint64_t ring_taken; /* and given back, in the same order */
    uint64_t ring_returned;
    unsigned flag_polls;
    unsigned running_count;
    unsigned driver_copies; /* that are running */
    uct_cuda_pool_busy_t busy;
    uct_cuda_pool_detour_t detour;
} uct_cuda_pool_stream_t;

void uct_cuda_pool_stream_init(uct_cuda_pool_stream_t *stream,
                               const uct_cuda_pool_context_t *context,
                               uct_cuda_pool_link_t link);

/* Only for closing: until all that is launched has ended. */
void uct_cuda_pool_stream_wait(const uct_cuda_pool_stream_t *stream);

/* After the wait: frees it, and the `batches` with their events. */
void uct_cuda_pool_stream_cleanup(uct_cuda_pool_stream_t *stream,
                                  ucs_list_link_t *batches);

/* The kernel may be loaded after the stream was made. */
bool uct_cuda_pool_stream_has_kernel(uct_cuda_pool_stream_t *stream);

/* Whether it can take the batch without making the launch wait. */
bool uct_cuda_pool_stream_has_room(const uct_cuda_pool_stream_t *stream,
                                   const uct_cuda_pool_batch_t *batch);

/* A failure goes into the batch's groups. */
void uct_cuda_pool_stream_launch(uct_cuda_pool_stream_t *stream,
                                 uct_cuda_pool_batch_t *batch);

/* Whether `batch`, the oldest one running, has ended. True only once. */
bool uct_cuda_pool_stream_poll(uct_cuda_pool_stream_t *stream,
                               uct_cuda_pool_batch_t *batch);

/* Has a driver thread call `wake` when all that is launched has ended. */
CUresult uct_cuda_pool_stream_notify(uct_cuda_pool_stream_t *stream,
                                     CUhostFn wake, void *arg);

/*
 * Lets the driver see that the batches have ended. A flag does not tell it, and
 * until then it looks at this stream in each synchronization of the program's.
 */
void uct_cuda_pool_stream_settle(const uct_cuda_pool_stream_t *stream);

/* From any thread: whether all that is launched has ended. */
bool uct_cuda_pool_stream_is_idle(const uct_cuda_pool_stream_t *stream);

#endif
