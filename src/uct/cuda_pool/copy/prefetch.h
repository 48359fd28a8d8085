/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Fetches UCP's requests ahead of their use, since those of a long burst do not
 * fit in the cache. A request surrounds its completion.
 *
 * All of this is always inlined: GCC drops the calls of a function that only
 * prefetches.
 */

#ifndef UCT_CUDA_POOL_PREFETCH_H
#define UCT_CUDA_POOL_PREFETCH_H

#include <uct/api/uct.h>

/* In operations. */
#define UCT_CUDA_POOL_PREFETCH_DISTANCE 16

#define UCT_CUDA_POOL_LINE_SIZE 64

/* UCP's pool grows by this many requests, so their distances repeat. */
#define UCT_CUDA_POOL_REQUEST_PERIOD 128U

/* The completions of the last operations posted. */
typedef struct {
    unsigned count;
    uintptr_t comps[UCT_CUDA_POOL_REQUEST_PERIOD];
} uct_cuda_pool_trail_t;

/* The lines that completing an operation touches. */
static UCS_F_ALWAYS_INLINE void uct_cuda_pool_prefetch_request(uintptr_t comp)
{
#pragma GCC unroll 4
    for (uintptr_t line = 0; line < 4; ++line) {
        __builtin_prefetch((void *)(comp - (line * UCT_CUDA_POOL_LINE_SIZE)),
                           1);
    }
}

/* Notes `comp`, and fetches the request that UCP will likely hand out soon. */
static UCS_F_ALWAYS_INLINE void
uct_cuda_pool_trail_follow(uct_cuda_pool_trail_t *trail,
                           const uct_completion_t *comp)
{
    unsigned now   = trail->count++ % UCT_CUDA_POOL_REQUEST_PERIOD;
    unsigned ahead = (now + UCT_CUDA_POOL_PREFETCH_DISTANCE) %
                     UCT_CUDA_POOL_REQUEST_PERIOD;
    uintptr_t next =
            (uintptr_t)comp + (trail->comps[ahead] - trail->comps[now]);

    trail->comps[now] = (uintptr_t)comp;
    uct_cuda_pool_prefetch_request(next);
    __builtin_prefetch((void *)(next + UCT_CUDA_POOL_LINE_SIZE), 1);
}

#endif
