/* SPDX-License-Identifier: BSD-3-Clause */

/* Copies a batch from GPU to GPU by way of a pinned buffer on the host. */

#ifndef UCT_CUDA_POOL_STAGING_H
#define UCT_CUDA_POOL_STAGING_H

#include "batch.h"

#define UCT_CUDA_POOL_STAGING_SIZE UCS_MBYTE

/* Only `stream` may use `staging`. */
CUresult uct_cuda_pool_staging_launch(void *staging,
                                      const uct_cuda_pool_batch_t *batch,
                                      CUstream stream);

#endif
