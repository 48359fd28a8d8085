/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What this process knows and has mapped of one peer's memory. All workers
 * share it, under the peer's lock.
 */

#ifndef UCT_CUDA_POOL_CACHE_H
#define UCT_CUDA_POOL_CACHE_H

#include "churn.h"
#include "directory.h"

#include <cuda_pool/key/cause.h>

/* How long, in seconds, something unused is kept in case it is wanted again. */
#define UCT_CUDA_POOL_LINGER 5.0

/* What segments are mapped in: an imported pool, or a mirrored reservation. */
typedef struct uct_cuda_pool_parent {
    ucs_list_link_t link;
    uint64_t id[2]; /* the owner's pool handle and 0; or the base and size */
    unsigned segment_count;
    bool lingers;
    double idle_since;
    void (*destroy)(struct uct_cuda_pool_parent *parent);

    CUdeviceptr address;       /* a mirror */
    cuda_util_access_t access; /* a pool */
    unsigned references;       /* a pool: how often the driver imported it */
} uct_cuda_pool_parent_t;

/* One extent of the peer's. It is mapped when a transfer first touches it. */
typedef struct uct_cuda_pool_segment {
    uct_cuda_pool_extent_t extent;
    uint8_t handle[UCT_CUDA_POOL_HANDLE_SIZE]; /* where there is no socket */
    ucs_list_link_t age_link;
    double last_used;
    bool is_leased;          /* the owner will tell us when it is freed */
    uint64_t failed_devices; /* a bit for each that could not import it */
    uct_cuda_pool_cause_t failure;
    uint64_t message_count; /* that started in it and had a choice of path */

    /* Once mapped. */
    const struct uct_cuda_pool_kind *kind;
    const uct_cuda_pool_context_t *context; /* the first to import it */
    uct_cuda_pool_parent_t *parent;
    uint64_t address;
    cuda_util_access_t access;
    struct uct_cuda_pool_opening *openings;
    struct uct_cuda_pool_segment *next_dropped;
} uct_cuda_pool_segment_t;

typedef struct {
    uct_cuda_pool_segment_t **segments; /* by address; none overlap */
    size_t count;
    size_t capacity;
    ucs_list_link_t by_age; /* the mapped ones, least recently used first */
    ucs_list_link_t parents;
    ucs_list_link_t keys; /* those that rely on these segments */
    uct_cuda_pool_churn_t churn;
} uct_cuda_pool_cache_t;

void uct_cuda_pool_cache_init(uct_cuda_pool_cache_t *cache);

/* Fails every key with `status`, and unmaps everything. */
void uct_cuda_pool_cache_clear(uct_cuda_pool_cache_t *cache,
                               ucs_status_t status);

/* The index of the first segment that ends after `address`, or the count. */
size_t uct_cuda_pool_cache_search(const uct_cuda_pool_cache_t *cache,
                                  uint64_t address);

/* Whether the segments under the key's range have its fingerprint. */
bool uct_cuda_pool_cache_matches(const uct_cuda_pool_cache_t *cache,
                                 const uct_cuda_pool_key_t *key);

/* The highest buffer id under `extent`, other than its own; 0 if none. */
uint64_t uct_cuda_pool_cache_rival(const uct_cuda_pool_cache_t *cache,
                                   const uct_cuda_pool_extent_t *extent);

/* Drops the segments that the entry supersedes, and adds it. */
ucs_status_t uct_cuda_pool_cache_insert(uct_cuda_pool_cache_t *cache,
                                        const uct_cuda_pool_entry_t *entry);

/* For memory that is gone: fails its keys, waits for their copies, unmaps. */
void uct_cuda_pool_cache_drop(uct_cuda_pool_cache_t *cache,
                              const uct_cuda_pool_extent_t *extent);

/* Unmaps an extent that no key is ready to use. Its keys stay good. */
void uct_cuda_pool_cache_forget(uct_cuda_pool_cache_t *cache,
                                const uct_cuda_pool_extent_t *extent);

/* Fails the keys of one registration, and waits for their copies. */
void uct_cuda_pool_cache_revoke(uct_cuda_pool_cache_t *cache,
                                uint64_t registration);

void uct_cuda_pool_cache_set_mapped(uct_cuda_pool_cache_t *cache,
                                    uct_cuda_pool_segment_t *segment,
                                    const struct uct_cuda_pool_kind *kind,
                                    const uct_cuda_pool_context_t *context);

void uct_cuda_pool_cache_touch(uct_cuda_pool_cache_t *cache,
                               uct_cuda_pool_segment_t *segment, double now);

/* Whether dropped segments wait for uct_cuda_pool_caches_finish_drops(). */
bool uct_cuda_pool_caches_have_drops(void);

/* With no lock held: unmaps those of the kinds that unmap slowly. */
void uct_cuda_pool_caches_finish_drops(void);

/* Whether all caches together hold more than the settings allow. */
bool uct_cuda_pool_caches_are_over_limit(void);

/* When the oldest mapping was last used; never, if there is none. */
double uct_cuda_pool_cache_oldest(const uct_cuda_pool_cache_t *cache);

/* Unmaps the oldest mapping. If a copy may be using it, renews it instead. */
void uct_cuda_pool_cache_evict_oldest(uct_cuda_pool_cache_t *cache, double now);

/* Lets go of what has lingered unused and no notice will ever remove. */
void uct_cuda_pool_cache_sweep(uct_cuda_pool_cache_t *cache, double now);

uct_cuda_pool_parent_t *uct_cuda_pool_parent_find(uct_cuda_pool_cache_t *cache,
                                                  uint64_t id0, uint64_t id1);

/* Adds a copy of `parent`. Without memory, destroys it and returns NULL. */
uct_cuda_pool_parent_t *
uct_cuda_pool_parent_add(uct_cuda_pool_cache_t *cache,
                         uct_cuda_pool_parent_t *parent);

void uct_cuda_pool_parent_adopt(uct_cuda_pool_parent_t *parent,
                                uct_cuda_pool_segment_t *segment);

/* Destroys the parents that have been without segments since `before`. */
void uct_cuda_pool_parents_prune(uct_cuda_pool_cache_t *cache, double before);

#endif
