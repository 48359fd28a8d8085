/* SPDX-License-Identifier: BSD-3-Clause */

#include "cache.h"
#include "kind.h"
#include "rkey.h"

#include <cuda_pool/base/clock.h>
#include <cuda_pool/base/config.h>
#include <cuda_pool/base/log.h>
#include <cuda_pool/copy/stream.h>

#include <ucs/sys/math.h>

#include <stdlib.h>
#include <string.h>

static atomic_size_t mapped_count;
static atomic_size_t mapped_size;
static _Atomic(uct_cuda_pool_segment_t *) dropped;

void uct_cuda_pool_cache_init(uct_cuda_pool_cache_t *cache)
{
    *cache = (uct_cuda_pool_cache_t){0};
    ucs_list_head_init(&cache->by_age);
    ucs_list_head_init(&cache->parents);
    ucs_list_head_init(&cache->keys);
}

size_t uct_cuda_pool_cache_search(const uct_cuda_pool_cache_t *cache,
                                  uint64_t address)
{
    size_t low = 0, high = cache->count;
    const uct_cuda_pool_extent_t *extent;
    size_t middle;

    while (low < high) {
        middle = (low + high) / 2;
        extent = &cache->segments[middle]->extent;
        if (extent->address + extent->size <= address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }

    return low;
}

bool uct_cuda_pool_cache_matches(const uct_cuda_pool_cache_t *cache,
                                 const uct_cuda_pool_key_t *key)
{
    uint64_t at          = key->ticket.address;
    uint64_t end         = at + key->ticket.length;
    uint64_t fingerprint = 0;
    const uct_cuda_pool_extent_t *extent;

    for (size_t i = uct_cuda_pool_cache_search(cache, at); at < end; ++i) {
        if ((i == cache->count) || (cache->segments[i]->extent.address > at)) {
            return false;
        }

        extent = &cache->segments[i]->extent;
        at     = extent->address + extent->size;
        fingerprint =
                uct_cuda_pool_fingerprint_add(fingerprint, extent->buffer_id);
    }

    return fingerprint == key->ticket.fingerprint;
}

static bool overlaps_at(const uct_cuda_pool_cache_t *cache, size_t index,
                        const uct_cuda_pool_extent_t *extent)
{
    return (index < cache->count) && (cache->segments[index]->extent.address <
                                      extent->address + extent->size);
}

static bool is_at(const uct_cuda_pool_cache_t *cache, size_t index,
                  const uct_cuda_pool_extent_t *extent)
{
    return (index < cache->count) && (memcmp(&cache->segments[index]->extent,
                                             extent, sizeof(*extent)) == 0);
}

uint64_t uct_cuda_pool_cache_rival(const uct_cuda_pool_cache_t *cache,
                                   const uct_cuda_pool_extent_t *extent)
{
    uint64_t highest = 0;

    for (size_t i = uct_cuda_pool_cache_search(cache, extent->address);
         overlaps_at(cache, i, extent) && !is_at(cache, i, extent); ++i) {
        highest = ucs_max(highest, cache->segments[i]->extent.buffer_id);
    }

    return highest;
}

static bool relies_on(const uct_cuda_pool_rkey_t *rkey,
                      const uct_cuda_pool_extent_t *extent)
{
    return uct_cuda_pool_ranges_overlap(rkey->key.ticket.address,
                                        rkey->key.ticket.length,
                                        extent->address, extent->size);
}

static void unbind(uct_cuda_pool_rkey_t *rkey)
{
    ucs_list_del(&rkey->link);
    rkey->is_bound = false;
}

/* Returns whether a copy with the key may have been launched. */
static bool fail(uct_cuda_pool_rkey_t *rkey, ucs_status_t status)
{
    rkey->guard.status = status;
    uct_cuda_pool_rkey_unready(rkey);
    unbind(rkey);
    return uct_cuda_pool_guard_is_busy(&rkey->guard);
}

static void fail_keys(uct_cuda_pool_cache_t *cache,
                      const uct_cuda_pool_extent_t *extent, ucs_status_t status)
{
    uct_cuda_pool_rkey_t *rkey, *next;
    bool is_busy = false;

    ucs_list_for_each_safe(rkey, next, &cache->keys, link) {
        is_busy |= relies_on(rkey, extent) && fail(rkey, status);
    }

    if (is_busy) {
        uct_cuda_pool_streams_drain();
    }
}

void uct_cuda_pool_cache_revoke(uct_cuda_pool_cache_t *cache,
                                uint64_t registration)
{
    uct_cuda_pool_rkey_t *rkey, *next;
    bool is_busy = false;

    ucs_list_for_each_safe(rkey, next, &cache->keys, link) {
        is_busy |= (rkey->key.ticket.registration == registration) &&
                   fail(rkey, UCS_ERR_REJECTED);
    }

    if (is_busy) {
        uct_cuda_pool_streams_drain();
    }
}

static void unmap(uct_cuda_pool_cache_t *cache,
                  uct_cuda_pool_segment_t *segment)
{
    uct_cuda_pool_parent_t *parent = segment->parent;
    cuda_util_scope_t scope;
    bool is_entered;

    is_entered = uct_cuda_pool_context_enter_any(segment->context, &scope);
    segment->kind->unmap(segment);
    if ((parent != NULL) && (--parent->segment_count == 0)) {
        parent->idle_since = uct_cuda_pool_now();
        uct_cuda_pool_parents_prune(cache, 0);
    }

    if (is_entered) {
        cuda_util_scope_leave(&scope);
    }
}

/* No key relies on it any more. */
static void remove_at(uct_cuda_pool_cache_t *cache, size_t index)
{
    uct_cuda_pool_segment_t **place  = cache->segments + index;
    uct_cuda_pool_segment_t *segment = *place;

    memmove(place, place + 1, (--cache->count - index) * sizeof(void *));
    if (segment->kind == NULL) {
        free(segment);
        return;
    }

    ucs_list_del(&segment->age_link);
    mapped_count -= 1;
    mapped_size -= segment->extent.size;
    if (segment->kind->unmaps_slowly) {
        segment->next_dropped = dropped;
        while (!atomic_compare_exchange_weak(&dropped, &segment->next_dropped,
                                             segment)) {
        }
    } else {
        unmap(cache, segment);
        free(segment);
    }
}

bool uct_cuda_pool_caches_have_drops(void)
{
    return dropped != NULL;
}

void uct_cuda_pool_caches_finish_drops(void)
{
    uct_cuda_pool_segment_t *segment, *next;

    for (segment = atomic_exchange(&dropped, NULL); segment != NULL;
         segment = next) {
        next = segment->next_dropped;
        segment->kind->unmap(segment);
        free(segment);
    }
}

static void drop_at(uct_cuda_pool_cache_t *cache, size_t index)
{
    if (cache->segments[index]->message_count == 1) {
        uct_cuda_pool_churn_note_waste(&cache->churn);
    }

    fail_keys(cache, &cache->segments[index]->extent, UCS_ERR_INVALID_ADDR);
    remove_at(cache, index);
}

void uct_cuda_pool_cache_drop(uct_cuda_pool_cache_t *cache,
                              const uct_cuda_pool_extent_t *extent)
{
    size_t index = uct_cuda_pool_cache_search(cache, extent->address);

    if (is_at(cache, index, extent)) {
        drop_at(cache, index);
    }
}

void uct_cuda_pool_cache_forget(uct_cuda_pool_cache_t *cache,
                                const uct_cuda_pool_extent_t *extent)
{
    size_t index = uct_cuda_pool_cache_search(cache, extent->address);
    uct_cuda_pool_rkey_t *rkey, *next;

    if (!is_at(cache, index, extent)) {
        return;
    }

    ucs_list_for_each_safe(rkey, next, &cache->keys, link) {
        if (relies_on(rkey, extent)) {
            unbind(rkey);
        }
    }

    remove_at(cache, index);
}

void uct_cuda_pool_cache_clear(uct_cuda_pool_cache_t *cache,
                               ucs_status_t status)
{
    const uct_cuda_pool_extent_t everything = {.size = UINT64_MAX};

    fail_keys(cache, &everything, status);
    while (cache->count > 0) {
        remove_at(cache, cache->count - 1);
    }

    uct_cuda_pool_parents_prune(cache, UCT_CUDA_POOL_NEVER);
    free(cache->segments);
    cache->segments = NULL;
    cache->capacity = 0;
}

static bool make_room(uct_cuda_pool_cache_t *cache)
{
    size_t capacity = (cache->capacity * 2) + 16;
    void *segments;

    if (cache->count < cache->capacity) {
        return true;
    }

    segments = realloc(cache->segments, capacity * sizeof(void *));
    if (segments == NULL) {
        uct_cuda_pool_error("out of host memory for the table of imports");
        return false;
    }

    cache->segments = segments;
    cache->capacity = capacity;
    return true;
}

ucs_status_t uct_cuda_pool_cache_insert(uct_cuda_pool_cache_t *cache,
                                        const uct_cuda_pool_entry_t *entry)
{
    size_t index = uct_cuda_pool_cache_search(cache, entry->extent.address);
    uct_cuda_pool_segment_t *segment;

    if (is_at(cache, index, &entry->extent)) {
        return UCS_OK;
    }

    /* First, because a stale pool import would shadow the new one. */
    while (overlaps_at(cache, index, &entry->extent)) {
        drop_at(cache, index);
    }

    if (!make_room(cache) ||
        ((segment = uct_cuda_pool_calloc(sizeof(*segment), "an import")) ==
         NULL)) {
        return UCS_ERR_NO_MEMORY;
    }

    segment->extent    = entry->extent;
    segment->last_used = uct_cuda_pool_now();
    memcpy(segment->handle, entry->handle, sizeof(segment->handle));
    memmove(cache->segments + index + 1, cache->segments + index,
            (cache->count++ - index) * sizeof(void *));
    cache->segments[index] = segment;
    return UCS_OK;
}

void uct_cuda_pool_cache_set_mapped(uct_cuda_pool_cache_t *cache,
                                    uct_cuda_pool_segment_t *segment,
                                    const uct_cuda_pool_kind_t *kind,
                                    const uct_cuda_pool_context_t *context)
{
    if (segment->kind == NULL) {
        segment->kind    = kind;
        segment->context = context;
        ucs_list_add_tail(&cache->by_age, &segment->age_link);
        mapped_count += 1;
        mapped_size += segment->extent.size;
    }
}

void uct_cuda_pool_cache_touch(uct_cuda_pool_cache_t *cache,
                               uct_cuda_pool_segment_t *segment, double now)
{
    segment->last_used = now;
    if (segment->kind != NULL) {
        ucs_list_del(&segment->age_link);
        ucs_list_add_tail(&cache->by_age, &segment->age_link);
    }
}

bool uct_cuda_pool_caches_are_over_limit(void)
{
    return (mapped_count > uct_cuda_pool_config.cache_max_regions) ||
           (mapped_size > uct_cuda_pool_config.cache_max_size);
}

static uct_cuda_pool_segment_t *oldest(const uct_cuda_pool_cache_t *cache)
{
    return ucs_list_head(&cache->by_age, uct_cuda_pool_segment_t, age_link);
}

double uct_cuda_pool_cache_oldest(const uct_cuda_pool_cache_t *cache)
{
    return ucs_list_is_empty(&cache->by_age) ? UCT_CUDA_POOL_NEVER :
                                               oldest(cache)->last_used;
}

/* Sends the key's next copy through the lock. False if one may be under way. */
static bool withhold(uct_cuda_pool_rkey_t *rkey)
{
    if (uct_cuda_pool_guard_is_busy(&rkey->guard)) {
        return false;
    }

    /* A worker pins and then checks readiness, so we do the reverse. */
    uct_cuda_pool_rkey_unready(rkey);
    return !uct_cuda_pool_guard_is_busy(&rkey->guard);
}

void uct_cuda_pool_cache_evict_oldest(uct_cuda_pool_cache_t *cache, double now)
{
    uct_cuda_pool_segment_t *segment = oldest(cache);
    uct_cuda_pool_rkey_t *rkey;

    ucs_list_for_each(rkey, &cache->keys, link) {
        if (relies_on(rkey, &segment->extent) && !withhold(rkey)) {
            uct_cuda_pool_cache_touch(cache, segment, now);
            return;
        }
    }

    uct_cuda_pool_cache_forget(cache, &segment->extent);
    uct_cuda_pool_count(&uct_cuda_pool_counters.cache_evictions, 1);
}

static bool has_keys(const uct_cuda_pool_cache_t *cache,
                     const uct_cuda_pool_extent_t *extent)
{
    const uct_cuda_pool_rkey_t *rkey;

    ucs_list_for_each(rkey, &cache->keys, link) {
        if (relies_on(rkey, extent)) {
            return true;
        }
    }

    return false;
}

void uct_cuda_pool_cache_sweep(uct_cuda_pool_cache_t *cache, double now)
{
    double before = now - UCT_CUDA_POOL_LINGER;
    uct_cuda_pool_segment_t *segment;

    /* One that failed goes too, so that a later key tries it again. */
    for (size_t i = cache->count; i-- > 0;) {
        segment = cache->segments[i];
        if ((segment->last_used >= before) ||
            (segment->is_leased && (segment->failed_devices == 0))) {
            continue;
        }

        if (has_keys(cache, &segment->extent)) {
            uct_cuda_pool_cache_touch(cache, segment, now);
        } else {
            remove_at(cache, i);
        }
    }

    uct_cuda_pool_parents_prune(cache, before);
}
