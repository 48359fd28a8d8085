/* SPDX-License-Identifier: BSD-3-Clause */

/* This process's registrations: all that its agent may serve. */

#ifndef UCT_CUDA_POOL_REGION_H
#define UCT_CUDA_POOL_REGION_H

#include "survey.h"

#include <cuda_pool/copy/context.h>
#include <cuda_pool/key/cause.h>
#include <cuda_pool/key/key.h>

#include <pthread.h>
#include <stdatomic.h>

typedef struct {
    uint64_t id;
    uint64_t secret[2];
    _Atomic uint64_t address; /* these two grow, under the table's lock */
    _Atomic uint64_t length;
    /* Cached, so that posting need not ask the driver. May be NULL or dead. */
    _Atomic(uct_cuda_pool_context_t *) context;
    bool is_managed;
    /* For messages from short-lived buffers, whose owners map this instead. */
    atomic_bool is_lendable;
    atomic_bool has_met_short_lived;
    bool is_shut_out; /* by the pointer workaround */
    unsigned users;   /* requests being served */

    /* Handles that ride in its keys, kept because exporting is slow. */
    pthread_mutex_t handles_lock;
    uint64_t handles_buffer_id;
    uct_cuda_pool_handles_t handles;
    ucs_list_link_t listings;
    atomic_bool has_packed;

    struct uct_cuda_pool_allocation *allocation; /* if we allocated it */
} uct_cuda_pool_region_t;

/* NULL, with the cause logged, on failure. */
uct_cuda_pool_region_t *uct_cuda_pool_region_create(uint64_t address,
                                                    uint64_t length);

static inline bool
uct_cuda_pool_region_holds(const uct_cuda_pool_region_t *region,
                           uint64_t address, uint64_t length)
{
    return uct_cuda_pool_range_holds(region->address, region->length, address,
                                     length);
}

/*
 * Grows it to a surveyed range of the same VMM reservation; false for any
 * other. UCP registers the allocation around a buffer's start, which for VMM is
 * one chunk, and then uses the registration for the whole buffer.
 */
bool uct_cuda_pool_region_grow(uct_cuda_pool_region_t *region, uint64_t address,
                               uint64_t length,
                               const uct_cuda_pool_survey_t *survey);

/* Stops serving it, and waits for the requests that are being served. */
void uct_cuda_pool_region_withdraw(uct_cuda_pool_region_t *region);

/* After it has been withdrawn. */
void uct_cuda_pool_region_destroy(uct_cuda_pool_region_t *region);

/* Its region if that is live, holds its range and has its secret; else NULL. */
uct_cuda_pool_region_t *
uct_cuda_pool_region_acquire(const uct_cuda_pool_ticket_t *ticket);

void uct_cuda_pool_region_release(uct_cuda_pool_region_t *region);

/* Counts invalidations, so that an importer can tell a key may predate one. */
extern _Atomic uint64_t uct_cuda_pool_region_epoch;

#endif
