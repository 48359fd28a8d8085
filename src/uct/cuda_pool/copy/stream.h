/* SPDX-License-Identifier: BSD-3-Clause */

/* A CUDA stream that runs batches, by the kernel or by the driver's copy. */

#ifndef UCT_CUDA_POOL_STREAM_H
#define UCT_CUDA_POOL_STREAM_H

#include "detour.h"

#include <pthread.h>

/* The lists of the batches that are running, in pieces. */
#define UCT_CUDA_POOL_RING_SIZE (2 * UCT_CUDA_POOL_LONG_BATCH_PIECES)

/* The host memory that the kernel reads and writes. */
typedef struct {
    uct_cuda_pool_span_t ring[UCT_CUDA_POOL_RING_SIZE];
    uint64_t done;
} uct_cuda_pool_pinned_t;

typedef struct {
    ucs_list_link_t link;
    pthread_mutex_t launch_lock; /* only a drain competes for it */
    const uct_cuda_pool_context_t *context;
    CUstream handle;
    uct_cuda_pool_pinned_t *pinned; /* NULL without the kernel */
    unsigned long kernel_min_batch;
    uint64_t launches;
    uint64_t notified_launches;
    uint64_t ring_taken; /* and given back, in the same order */
    uint64_t ring_returned;
    unsigned flag_polls;
    unsigned running_count;
    uct_cuda_pool_detour_t detour;
} uct_cuda_pool_stream_t;

ucs_status_t uct_cuda_pool_stream_init(uct_cuda_pool_stream_t *stream,
                                       const uct_cuda_pool_context_t *context,
                                       bool is_one_gpu);

/* Waits for the stream, then frees it and the `batches` with their events. */
void uct_cuda_pool_stream_cleanup(uct_cuda_pool_stream_t *stream,
                                  ucs_list_link_t *batches);

/* False if it must wait for room. A failure goes into the batch's claims. */
bool uct_cuda_pool_stream_launch(uct_cuda_pool_stream_t *stream,
                                 uct_cuda_pool_batch_t *batch);

/* Whether `batch`, the oldest one running, has ended. True only once. */
bool uct_cuda_pool_stream_poll(uct_cuda_pool_stream_t *stream,
                               uct_cuda_pool_batch_t *batch);

/* Has a driver thread call `wake` when all that is launched has ended. */
CUresult uct_cuda_pool_stream_notify(uct_cuda_pool_stream_t *stream,
                                     CUhostFn wake, void *arg);

void uct_cuda_pool_stream_wait(uct_cuda_pool_stream_t *stream);

/*
 * From any thread: waits for every copy that the process has launched. Memory
 * whose guard failed before this call can be unmapped after it.
 */
void uct_cuda_pool_streams_drain(void);

#endif
