/* SPDX-License-Identifier: BSD-3-Clause */

/* Gets the handles of segments, from their owner or the key, and maps them. */

#ifndef UCT_CUDA_POOL_ORDER_H
#define UCT_CUDA_POOL_ORDER_H

#include "import.h"

/* Segments that need the same thing of their owner, asked for together. */
typedef struct {
    uct_cuda_pool_segment_t *segments[UCT_CUDA_POOL_MAX_EXPORTS];
    uct_cuda_pool_extent_t extents[UCT_CUDA_POOL_MAX_EXPORTS];
    uint32_t count;
} uct_cuda_pool_order_t;

/* An empty order only checks that the key's registration is live. */
ucs_status_t uct_cuda_pool_order_place(uct_cuda_pool_import_t *import,
                                       const uct_cuda_pool_order_t *order);

#endif
