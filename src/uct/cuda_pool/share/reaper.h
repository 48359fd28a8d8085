/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The table of peers, and the thread that gives their memory back: when its
 * owner frees it or dies, and when the cache is over its limits.
 */

#ifndef UCT_CUDA_POOL_REAPER_H
#define UCT_CUDA_POOL_REAPER_H

#include "peer.h"

ucs_status_t uct_cuda_pool_reaper_start(void);

/* Ends the thread and nothing else, as at exit. */
void uct_cuda_pool_reaper_halt(double deadline);

/* Ends the thread and lets every peer go. */
void uct_cuda_pool_reaper_stop(void);

/* A reference to the peer; NULL without memory or a running reaper. */
uct_cuda_pool_peer_t *uct_cuda_pool_reaper_get_peer(uint64_t id,
                                                    uint64_t machine);

/* After an import: wakes the reaper if that has left it work. */
void uct_cuda_pool_reaper_nudge(void);

#endif
