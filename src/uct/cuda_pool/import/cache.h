/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What this process knows and has mapped of one peer's memory. All workers
 * share it, under the peer's lock.
 *
 * A mapping ends in two steps. It goes out of use at once, by a new generation
 * of its owner, and is unmapped when the copies posted before that are over.
 */

#ifndef UCT_CUDA_POOL_CACHE_H
#define UCT_CUDA_POOL_CACHE_H

#include "churn.h"
#include "segment.h"

#include <cuda_pool/copy/remote.h>
#include <cuda_pool/mem/directory.h>
#include <cuda_pool/mem/extents.h>

typedef struct {
    uct_cuda_pool_owner_t *owner;
    uct_cuda_pool_extents_t live;
    uct_cuda_pool_extents_t stale; /* out of use, and still mapped */
    ucs_list_link_t
            unleased; /* live ones that no notice will end, oldest first */
    ucs_list_link_t dropping; /* stale ones to unmap as soon as possible */
    ucs_list_link_t resting;  /* stale ones whose place may be taken soon */
    ucs_list_link_t kept;     /* stale ones whose unmapping would block */
    ucs_list_link_t pinned;   /* stale ones under a pointer */
    ucs_list_link_t by_age;   /* the live and the kept, oldest first */
    ucs_list_link_t parents;
    uint64_t next_stamp;   /* above that of every barrier set so far */
    uint64_t passed_stamp; /* those below it have been passed */
    uct_cuda_pool_churn_t churn;
} uct_cuda_pool_cache_t;

void uct_cuda_pool_cache_init(uct_cuda_pool_cache_t *cache,
                              uct_cuda_pool_owner_t *owner);

/* The live segment that holds `address`, or NULL. */
uct_cuda_pool_segment_t *
uct_cuda_pool_cache_find(const uct_cuda_pool_cache_t *cache, uint64_t address);

/*
 * If the segments under the key's range have its fingerprint, the highest of
 * their buffer ids; otherwise 0.
 */
uint64_t uct_cuda_pool_cache_match(const uct_cuda_pool_cache_t *cache,
                                   const uct_cuda_pool_key_t *key);

/* The highest buffer id under `extent`, other than its own; 0 if none. */
uint64_t uct_cuda_pool_cache_rival(const uct_cuda_pool_cache_t *cache,
                                   const uct_cuda_pool_extent_t *extent);

/* Drops the segments that the extent supersedes, and adds it. */
ucs_status_t uct_cuda_pool_cache_insert(uct_cuda_pool_cache_t *cache,
                                        const uct_cuda_pool_extent_t *extent,
                                        const uint8_t *handle);

/* The owner has freed what overlaps `freed` and has no higher buffer id. */
void uct_cuda_pool_cache_drop(uct_cuda_pool_cache_t *cache,
                              const uct_cuda_pool_extent_t *freed);

/*
 * Unmaps the stale segments in its place, which would shadow it. Returns one
 * that a copy may still touch, or NULL.
 */
const uct_cuda_pool_segment_t *
uct_cuda_pool_cache_clear_place(uct_cuda_pool_cache_t *cache,
                                const uct_cuda_pool_segment_t *segment);

void uct_cuda_pool_cache_set_leased(uct_cuda_pool_segment_t *segment);

void uct_cuda_pool_cache_set_mapped(uct_cuda_pool_cache_t *cache,
                                    uct_cuda_pool_segment_t *segment,
                                    const uct_cuda_pool_kind_t *kind,
                                    const uct_cuda_pool_context_t *context);

void uct_cuda_pool_cache_touch(uct_cuda_pool_cache_t *cache,
                               uct_cuda_pool_segment_t *segment, double now);

void uct_cuda_pool_cache_touch_range(uct_cuda_pool_cache_t *cache,
                                     uint64_t address, uint64_t length,
                                     double now);

/* A mapped segment stays so until it is unpinned, and counts to no limit. */
void uct_cuda_pool_cache_pin(uct_cuda_pool_segment_t *segment);

void uct_cuda_pool_cache_unpin(uct_cuda_pool_cache_t *cache,
                               uct_cuda_pool_segment_t *segment);

/* Drops the segments that have rested enough. Returns when the next has. */
double uct_cuda_pool_cache_end_rests(uct_cuda_pool_cache_t *cache, double now);

/* Unmaps one dropped segment. False if there is none that no copy touches. */
bool uct_cuda_pool_cache_unmap_one(uct_cuda_pool_cache_t *cache);

/* Whether all that was dropped is out of every copy's reach, and unmapped. */
bool uct_cuda_pool_cache_is_settled(uct_cuda_pool_cache_t *cache);

/* Moves to `taken` the kept segments that `context` can close by itself. */
void uct_cuda_pool_cache_take_kept(uct_cuda_pool_cache_t *cache,
                                   const uct_cuda_pool_context_t *context,
                                   ucs_list_link_t *taken);

/* Whether any cache has a mapping, kept or live, whose unmapping blocks. */
bool uct_cuda_pool_caches_have_blocking(void);

/* Drops every mapping whose unmapping blocks, kept or live. */
void uct_cuda_pool_cache_evict_blocking(uct_cuda_pool_cache_t *cache);

/* The mapping that was used least recently, or NULL. */
uct_cuda_pool_segment_t *
uct_cuda_pool_cache_oldest(const uct_cuda_pool_cache_t *cache);

void uct_cuda_pool_cache_evict(uct_cuda_pool_cache_t *cache,
                               uct_cuda_pool_segment_t *segment);

/* Whether the caches, with that much more, are past the settings' limits. */
bool uct_cuda_pool_caches_are_over_limit(size_t peer_count, size_t more_regions,
                                         size_t more_bytes);

/* Lets go of what has been unused since `before` and no notice will end. */
void uct_cuda_pool_cache_sweep(uct_cuda_pool_cache_t *cache, double before);

bool uct_cuda_pool_cache_is_empty(const uct_cuda_pool_cache_t *cache);

#endif
