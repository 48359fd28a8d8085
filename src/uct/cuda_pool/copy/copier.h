/* SPDX-License-Identifier: BSD-3-Clause */

/* The queues of one worker or relay thread, which alone may use them. */

#ifndef UCT_CUDA_POOL_COPIER_H
#define UCT_CUDA_POOL_COPIER_H

#include "queue.h"

#include <string.h>

typedef struct {
    ucs_list_link_t queues;
    size_t busy_batches;
} uct_cuda_pool_copier_t;

/* A GPU's UUID in a form that is quick to compare. */
static inline uint64_t uct_cuda_pool_gpu_tag(const uint8_t *uuid)
{
    uint64_t halves[2];

    memcpy(halves, uuid, sizeof(halves));
    return (halves[0] * UINT64_C(0x9e3779b97f4a7c15)) ^ halves[1];
}

void uct_cuda_pool_copier_init(uct_cuda_pool_copier_t *copier);
void uct_cuda_pool_copier_cleanup(uct_cuda_pool_copier_t *copier);

uct_cuda_pool_queue_t *
uct_cuda_pool_copier_add_queue(uct_cuda_pool_copier_t *copier,
                               const uct_cuda_pool_context_t *context,
                               uint64_t gpu_tag);

/* NULL, with the cause logged, if it cannot be created. */
static inline uct_cuda_pool_queue_t *
uct_cuda_pool_copier_queue(uct_cuda_pool_copier_t *copier,
                           const uct_cuda_pool_context_t *context,
                           uint64_t gpu_tag)
{
    uct_cuda_pool_queue_t *queue;

    ucs_list_for_each(queue, &copier->queues, link) {
        if ((queue->stream.context == context) && (queue->gpu_tag == gpu_tag)) {
            return queue;
        }
    }

    return uct_cuda_pool_copier_add_queue(copier, context, gpu_tag);
}

unsigned uct_cuda_pool_copier_progress(uct_cuda_pool_copier_t *copier);

/* uct_cuda_pool_queue_arm() on every queue. */
ucs_status_t uct_cuda_pool_copier_arm(uct_cuda_pool_copier_t *copier,
                                      CUhostFn wake, void *arg);

#endif
