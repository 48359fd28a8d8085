/* SPDX-License-Identifier: BSD-3-Clause */

/* UCX's cache of memory types. */

#ifndef UCT_CUDA_POOL_ABI_TYPE_CACHE_H
#define UCT_CUDA_POOL_ABI_TYPE_CACHE_H

#include <stdint.h>

/*
 * Has the type that UCX found for a buffer's first chunk hold for all of it.
 * UCX caches one chunk at a time, so it would detect a longer buffer anew for
 * every operation, and that takes longer than copying 200 MiB.
 */
void uct_cuda_pool_abi_type_cache_widen(uint64_t address, uint64_t length);

#endif
