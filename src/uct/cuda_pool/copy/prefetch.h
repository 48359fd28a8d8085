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

/* In operations: how far ahead a request is brought into the first level. */
#define UCT_CUDA_POOL_PREFETCH_DISTANCE 8

/*
 * Before that, a window of requests is brought into the second level, several
 * parts at a time. Memory serves one core faster so than in order.
 */
#define UCT_CUDA_POOL_WINDOW_SIZE  256U
#define UCT_CUDA_POOL_WINDOW_PARTS 8U

#define UCT_CUDA_POOL_LINE_SIZE 64

/* UCP's pool grows by this many requests, so their distances repeat. */
#define UCT_CUDA_POOL_REQUEST_PERIOD 128U

typedef enum {
    UCT_CUDA_POOL_FETCH_NEAR,
    UCT_CUDA_POOL_FETCH_FAR
} uct_cuda_pool_fetch_t;

/* The completions of the last operations posted. */
typedef struct {
    unsigned count;
    uintptr_t comps[UCT_CUDA_POOL_REQUEST_PERIOD];
} uct_cuda_pool_trail_t;

static UCS_F_ALWAYS_INLINE void
uct_cuda_pool_prefetch_line(uintptr_t address, uct_cuda_pool_fetch_t fetch)
{
    /* As reads, since a prefetch for writing has no choice of level on x86. */
    if (fetch == UCT_CUDA_POOL_FETCH_NEAR) {
        __builtin_prefetch((void *)address, 0, 3);
    } else {
        __builtin_prefetch((void *)address, 0, 2);
    }
}

/* The lines that completing an operation touches. */
static UCS_F_ALWAYS_INLINE void
uct_cuda_pool_prefetch_to_complete(uintptr_t comp, uct_cuda_pool_fetch_t fetch)
{
#pragma GCC unroll 4
    for (uintptr_t line = 0; line < 4; ++line) {
        uct_cuda_pool_prefetch_line(comp - (line * UCT_CUDA_POOL_LINE_SIZE),
                                    fetch);
    }
}

static UCS_F_ALWAYS_INLINE void
uct_cuda_pool_prefetch_to_post(uintptr_t comp, uct_cuda_pool_fetch_t fetch)
{
    uct_cuda_pool_prefetch_to_complete(comp, fetch);
    uct_cuda_pool_prefetch_line(comp + UCT_CUDA_POOL_LINE_SIZE, fetch);
}

/* The operation of the next window to fetch during operation `index`. */
static UCS_F_ALWAYS_INLINE unsigned uct_cuda_pool_far_index(unsigned index)
{
    unsigned step = index % UCT_CUDA_POOL_WINDOW_SIZE;

    return (index - step) + UCT_CUDA_POOL_WINDOW_SIZE +
           ((step % UCT_CUDA_POOL_WINDOW_PARTS) *
            (UCT_CUDA_POOL_WINDOW_SIZE / UCT_CUDA_POOL_WINDOW_PARTS)) +
           (step / UCT_CUDA_POOL_WINDOW_PARTS);
}

/* The likely completion of operation `later`, if periods lie `stride` apart. */
static UCS_F_ALWAYS_INLINE uintptr_t uct_cuda_pool_trail_guess(
        const uct_cuda_pool_trail_t *trail, unsigned later, uintptr_t stride)
{
    return trail->comps[later % UCT_CUDA_POOL_REQUEST_PERIOD] +
           (stride *
            (((later - trail->count) / UCT_CUDA_POOL_REQUEST_PERIOD) + 1));
}

/* Notes `comp`, and fetches requests that UCP will likely hand out soon. */
static UCS_F_ALWAYS_INLINE void
uct_cuda_pool_trail_follow(uct_cuda_pool_trail_t *trail,
                           const uct_completion_t *comp)
{
    unsigned now     = trail->count++;
    uintptr_t *noted = &trail->comps[now % UCT_CUDA_POOL_REQUEST_PERIOD];
    uintptr_t stride = (uintptr_t)comp - *noted;

    *noted = (uintptr_t)comp;
    uct_cuda_pool_prefetch_to_post(
            uct_cuda_pool_trail_guess(trail, uct_cuda_pool_far_index(now),
                                      stride),
            UCT_CUDA_POOL_FETCH_FAR);
    uct_cuda_pool_prefetch_to_post(
            uct_cuda_pool_trail_guess(
                    trail, now + UCT_CUDA_POOL_PREFETCH_DISTANCE, stride),
            UCT_CUDA_POOL_FETCH_NEAR);
}

#endif
