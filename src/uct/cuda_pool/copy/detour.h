/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Finds a way round for a few copies that have to wait for the GPU. A kernel
 * waits for the application's, and a small driver copy does not. Within one
 * GPU, both wait for a context switch when two processes take turns, and copies
 * to and from the host do not.
 */

#ifndef UCT_CUDA_POOL_DETOUR_H
#define UCT_CUDA_POOL_DETOUR_H

#include "batch.h"

typedef struct {
    bool may_use_driver;
    unsigned driver_trips; /* that are left */

    uint64_t host_max_size; /* 0 if the host is no way round */
    unsigned host_trips;    /* a burst of batches is one */
    unsigned next_host_trips;
    unsigned patience;           /* how many more late copies start the trips */
    unsigned slow_trip_patience; /* after a trip that was no quicker */
    double direct_wait;          /* of the last late copy */
    bool is_going_round;         /* the burst under way */
    double burst_time; /* what it would take through the host, so far */
    unsigned burst_spans;
    void *staging; /* set once the route has been through the host */
} uct_cuda_pool_detour_t;

void uct_cuda_pool_detour_init(uct_cuda_pool_detour_t *detour, bool is_one_gpu);

/* These two are called in the stream's context. */
void uct_cuda_pool_detour_cleanup(const uct_cuda_pool_detour_t *detour);

uct_cuda_pool_route_t
uct_cuda_pool_detour_choose(uct_cuda_pool_detour_t *detour,
                            uct_cuda_pool_batch_t *batch);

/* Learns from a batch that has ended. */
void uct_cuda_pool_detour_learn(uct_cuda_pool_detour_t *detour,
                                const uct_cuda_pool_batch_t *batch);

/*
 * How many copies to gather for the next trip, judging by the last burst; 0 if
 * none is due. Apart, each would pay for its own changes of direction.
 */
static inline unsigned
uct_cuda_pool_detour_expected_spans(const uct_cuda_pool_detour_t *detour)
{
    return (detour->host_trips > 0) ? detour->burst_spans : 0;
}

#endif
