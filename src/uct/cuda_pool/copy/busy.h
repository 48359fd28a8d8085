/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Whether the application's kernels fill the GPU. Each launch of ours then
 * waits for them and upsets them, whatever it copies, so we launch less.
 */

#ifndef UCT_CUDA_POOL_BUSY_H
#define UCT_CUDA_POOL_BUSY_H

#include <ucs/sys/math.h>

#include <stdbool.h>

/* A lone block that takes this long had to wait for a multiprocessor. */
#define UCT_CUDA_POOL_BUSY_DELAY 25e-6

/* How many launches a verdict lasts: few at first, since it may be chance. */
#define UCT_CUDA_POOL_BUSY_MIN_SPELL 4U
#define UCT_CUDA_POOL_BUSY_MAX_SPELL 256U

typedef struct {
    unsigned launches_left; /* until a lone block is tried again */
    unsigned spell;
    bool has_bursts; /* the last launch was of several copies */
} uct_cuda_pool_busy_t;

static inline bool uct_cuda_pool_is_busy(const uct_cuda_pool_busy_t *busy)
{
    return busy->launches_left > 0;
}

static inline void uct_cuda_pool_busy_note_launch(uct_cuda_pool_busy_t *busy,
                                                  unsigned copies)
{
    busy->launches_left -= uct_cuda_pool_is_busy(busy);
    busy->has_bursts = (copies > 1);
}

/* A lone block may well find a gap, so that counts for less than a wait. */
static inline void uct_cuda_pool_busy_note_block(uct_cuda_pool_busy_t *busy,
                                                 double waited)
{
    if (waited <= UCT_CUDA_POOL_BUSY_DELAY) {
        busy->spell /= 2;
        return;
    }

    busy->spell = ucs_max(busy->spell * 4, UCT_CUDA_POOL_BUSY_MIN_SPELL);
    busy->spell = ucs_min(busy->spell, UCT_CUDA_POOL_BUSY_MAX_SPELL);
    busy->launches_left = busy->spell;
}

#endif
