/* SPDX-License-Identifier: BSD-3-Clause */

/* A stream for copies to and from the host, in the current context. */

#ifndef UCT_CUDA_POOL_HOST_STREAM_H
#define UCT_CUDA_POOL_HOST_STREAM_H

#include <cuda_pool/base/log.h>

/* On a full GPU, the legacy stream is the only one that can be had. */
static inline CUstream uct_cuda_pool_host_stream_get(void)
{
    CUstream stream;

    return (UCT_CUDA_POOL_CALL(DIAG, cuStreamCreate, &stream,
                               CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS) ?
                   stream :
                   CU_STREAM_LEGACY;
}

static inline void uct_cuda_pool_host_stream_put(CUstream stream)
{
    if (stream != CU_STREAM_LEGACY) {
        UCT_CUDA_POOL_CALL(DIAG, cuStreamDestroy, stream);
    }
}

#endif
