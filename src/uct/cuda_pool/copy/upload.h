/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Copies from the host that need no context switch on a shared GPU. The driver
 * makes a small linear copy in the context's turn, but gives one of two rows to
 * a copy engine.
 */

#ifndef UCT_CUDA_POOL_UPLOAD_H
#define UCT_CUDA_POOL_UPLOAD_H

#include <cuda_pool/base/log.h>

#define UCT_CUDA_POOL_UPLOAD_MIN_SIZE 2U

/* `length` is at least the minimum. A failure is logged at `level`. */
CUresult uct_cuda_pool_upload(ucs_log_level_t level, uint64_t destination,
                              const char *source, size_t length,
                              CUstream stream);

#endif
