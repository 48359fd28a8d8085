/* SPDX-License-Identifier: BSD-3-Clause */

/* Tells the user, once per cause, why memory takes a slower path. */

#ifndef UCT_CUDA_POOL_FALLBACK_H
#define UCT_CUDA_POOL_FALLBACK_H

#include <cuda_pool/key/cause.h>

/* Counts one fallback. `detail`, such as a driver error, may be NULL. */
void uct_cuda_pool_fallback(uct_cuda_pool_cause_t cause, const char *detail);

const char *uct_cuda_pool_fallback_name(uct_cuda_pool_cause_t cause);

#endif
