/* SPDX-License-Identifier: BSD-3-Clause */

/* What the copies of payloads need in one context: a stream and host memory. */

#ifndef UCT_CUDA_POOL_RELAY_DOCK_H
#define UCT_CUDA_POOL_RELAY_DOCK_H

#include <cuda_pool/agent/message.h>
#include <cuda_pool/copy/context.h>

typedef struct {
    uint8_t bytes[UCT_CUDA_POOL_MAX_PAYLOAD];
    uct_cuda_pool_span_t spans[UCT_CUDA_POOL_MAX_MOVES];
} uct_cuda_pool_stage_t;

typedef struct uct_cuda_pool_dock {
    struct uct_cuda_pool_dock *next;
    const uct_cuda_pool_context_t *context;
    CUstream stream; /* its own, so as not to wait behind a queue's kernel */
    uct_cuda_pool_stage_t *stage;
    bool is_pinned;
} uct_cuda_pool_dock_t;

/* In that context: finds or adds its dock. NULL without memory. */
uct_cuda_pool_dock_t *
uct_cuda_pool_dock_get(uct_cuda_pool_dock_t **docks,
                       const uct_cuda_pool_context_t *context);

void uct_cuda_pool_docks_free(uct_cuda_pool_dock_t *docks);

/* In its context: until all copies on its stream have ended. */
CUresult uct_cuda_pool_dock_wait(const uct_cuda_pool_dock_t *dock);

#endif
