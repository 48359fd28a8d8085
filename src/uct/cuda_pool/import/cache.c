/* SPDX-License-Identifier: BSD-3-Clause */

#include "cache.h"
#include "closer.h"

#include <cuda_pool/base/clock.h>
#include <cuda_pool/base/config.h>
#include <cuda_pool/base/counters.h>
#include <cuda_pool/copy/barrier.h>

#include <ucs/sys/math.h>
#include <ucs/sys/string.h>

#include <string.h>

/* In seconds: long enough for a sender's next message. */
#define REST 0.01

/* Of all peers, not counting what is being dropped. */
static atomic_size_t mapped_count;
static atomic_size_t mapped_size;
static atomic_size_t blocking_count;

void uct_cuda_pool_cache_init(uct_cuda_pool_cache_t *cache,
                              uct_cuda_pool_owner_t *owner)
{
    *cache = (uct_cuda_pool_cache_t){.owner = owner};
    ucs_list_head_init(&cache->unleased);
    ucs_list_head_init(&cache->dropping);
    ucs_list_head_init(&cache->resting);
    ucs_list_head_init(&cache->kept);
    ucs_list_head_init(&cache->pinned);
    ucs_list_head_init(&cache->by_age);
    ucs_list_head_init(&cache->parents);
}

static uct_cuda_pool_segment_t *first_in(const uct_cuda_pool_extents_t *set,
                                         uint64_t address, uint64_t end)
{
    return (uct_cuda_pool_segment_t *)uct_cuda_pool_extents_first(set, address,
                                                                  end);
}

static uint64_t end_of(const uct_cuda_pool_segment_t *segment)
{
    return uct_cuda_pool_extent_end(&segment->mapping.extent);
}

static bool is_same(const uct_cuda_pool_segment_t *segment,
                    const uct_cuda_pool_extent_t *extent)
{
    return (segment != NULL) &&
           (memcmp(&segment->mapping.extent, extent, sizeof(*extent)) == 0);
}

uct_cuda_pool_segment_t *
uct_cuda_pool_cache_find(const uct_cuda_pool_cache_t *cache, uint64_t address)
{
    return first_in(&cache->live, address, address + 1);
}

uint64_t uct_cuda_pool_cache_match(const uct_cuda_pool_cache_t *cache,
                                   const uct_cuda_pool_key_t *key)
{
    uint64_t end         = key->ticket.address + key->ticket.length;
    uint64_t fingerprint = 0, highest = 0;
    const uct_cuda_pool_segment_t *segment;

    for (uint64_t at = key->ticket.address; at < end; at = end_of(segment)) {
        segment = uct_cuda_pool_cache_find(cache, at);
        if (segment == NULL) {
            return 0;
        }

        highest     = ucs_max(highest, segment->mapping.extent.buffer_id);
        fingerprint = uct_cuda_pool_fingerprint_add(
                fingerprint, segment->mapping.extent.buffer_id);
    }

    return (fingerprint == key->ticket.fingerprint) ? highest : 0;
}

uint64_t uct_cuda_pool_cache_rival(const uct_cuda_pool_cache_t *cache,
                                   const uct_cuda_pool_extent_t *extent)
{
    uint64_t end     = uct_cuda_pool_extent_end(extent);
    uint64_t highest = 0;

    for (const uct_cuda_pool_segment_t *segment =
                 first_in(&cache->live, extent->address, end);
         (segment != NULL) && !is_same(segment, extent);
         segment = first_in(&cache->live, end_of(segment), end)) {
        highest = ucs_max(highest, segment->mapping.extent.buffer_id);
    }

    return highest;
}

static bool is_passed(uct_cuda_pool_cache_t *cache, uint64_t stamp)
{
    if (stamp < cache->passed_stamp) {
        return true;
    }

    if (cache->owner->group_count == 0) {
        cache->passed_stamp = cache->next_stamp;
    } else if (uct_cuda_pool_barrier_is_passed(stamp, false)) {
        cache->passed_stamp = stamp + 1;
    }

    return stamp < cache->passed_stamp;
}

static void start_counting(uct_cuda_pool_cache_t *cache,
                           uct_cuda_pool_segment_t *segment)
{
    segment->last_used = uct_cuda_pool_now();
    ucs_list_add_tail(&cache->by_age, &segment->age_link);
    blocking_count += segment->kind->unmap_blocks;
    mapped_count += 1;
    mapped_size += segment->mapping.extent.size;
}

static void stop_counting(uct_cuda_pool_segment_t *segment)
{
    ucs_list_del(&segment->age_link);
    blocking_count -= segment->kind->unmap_blocks;
    mapped_count -= 1;
    mapped_size -= segment->mapping.extent.size;
}

/*
 * A pool gives the next message's buffer the same place, and importing that
 * unmaps this one at no cost. Before then, the driver would do it in the
 * application's next synchronization, at up to 70 us.
 */
static bool is_soon_replaced(const uct_cuda_pool_segment_t *segment)
{
    return (segment->kind == &uct_cuda_pool_kind_pool) &&
           (segment->message_count == 1);
}

static void set_aside(uct_cuda_pool_cache_t *cache,
                      uct_cuda_pool_segment_t *segment, bool may_block)
{
    segment->is_kept = segment->kind->unmap_blocks && !may_block &&
                       !uct_cuda_pool_config.eager_unmap;
    if (segment->is_kept) {
        ucs_list_add_tail(&cache->kept, &segment->link);
        return;
    }

    stop_counting(segment);
    ucs_list_add_tail((!may_block && is_soon_replaced(segment)) ?
                              &cache->resting :
                              &cache->dropping,
                      &segment->link);
}

/* `may_block`: cuda_ipc would close a handle at this point too. */
static void take_out_of_use(uct_cuda_pool_cache_t *cache,
                            uct_cuda_pool_segment_t *segment, bool may_block)
{
    uct_cuda_pool_extents_remove(&cache->live, &segment->mapping.extent);
    if (!segment->is_leased) {
        ucs_list_del(&segment->link);
    }

    /* Our own memory is used in place, with a lease and no mapping. */
    if (segment->is_leased || (segment->kind != NULL)) {
        ++cache->owner->generation;
        segment->stamp    = uct_cuda_pool_barrier_set();
        cache->next_stamp = segment->stamp + 1;
    }

    if (segment->kind == NULL) {
        free(segment);
        return;
    }

    /*
     * If it cannot be found later, a mapping in its place fails and is retried.
     */
    (void)uct_cuda_pool_extents_add(&cache->stale, &segment->mapping.extent);
    segment->last_used = uct_cuda_pool_now();
    if (segment->pin_count > 0) {
        ucs_list_add_tail(&cache->pinned, &segment->link);
    } else {
        set_aside(cache, segment, may_block);
    }
}

void uct_cuda_pool_cache_pin(uct_cuda_pool_segment_t *segment)
{
    if (segment->pin_count++ == 0) {
        stop_counting(segment);
    }
}

void uct_cuda_pool_cache_unpin(uct_cuda_pool_cache_t *cache,
                               uct_cuda_pool_segment_t *segment)
{
    if (--segment->pin_count > 0) {
        return;
    }

    start_counting(cache, segment);
    if (uct_cuda_pool_cache_find(cache, segment->mapping.extent.address) !=
        segment) {
        ucs_list_del(&segment->link);
        set_aside(cache, segment, false);
    }
}

/* Takes a stale segment out of the cache. */
static void detach(uct_cuda_pool_cache_t *cache,
                   uct_cuda_pool_segment_t *segment)
{
    if (first_in(&cache->stale, segment->mapping.extent.address,
                 end_of(segment)) == segment) {
        uct_cuda_pool_extents_remove(&cache->stale, &segment->mapping.extent);
    }

    ucs_list_del(&segment->link);
    if (segment->is_kept) {
        stop_counting(segment);
    }
}

static void unmap(uct_cuda_pool_cache_t *cache,
                  uct_cuda_pool_segment_t *segment)
{
    uct_cuda_pool_parent_t *parent = segment->mapping.parent;
    cuda_util_scope_t scope;
    bool is_entered;

    detach(cache, segment);
    if (segment->kind->unmap_blocks) {
        uct_cuda_pool_closer_add(segment);
        return;
    }

    is_entered = uct_cuda_pool_context_enter_any(segment->context, &scope);
    segment->kind->unmap(&segment->mapping);
    free(segment);
    if (--parent->mapping_count == 0) {
        parent->idle_since = uct_cuda_pool_now();
        uct_cuda_pool_parents_prune(&cache->parents, 0);
    }

    if (is_entered) {
        cuda_util_scope_leave(&scope);
    }
}

void uct_cuda_pool_cache_drop(uct_cuda_pool_cache_t *cache,
                              const uct_cuda_pool_extent_t *freed)
{
    uint64_t at = freed->address;
    uct_cuda_pool_segment_t *segment;

    while ((segment = first_in(&cache->live, at,
                               uct_cuda_pool_extent_end(freed))) != NULL) {
        at = end_of(segment);
        if (segment->mapping.extent.buffer_id > freed->buffer_id) {
            continue;
        }

        if (segment->message_count == 1) {
            uct_cuda_pool_churn_note_waste(&cache->churn);
        }

        take_out_of_use(cache, segment, false);
    }
}

ucs_status_t uct_cuda_pool_cache_insert(uct_cuda_pool_cache_t *cache,
                                        const uct_cuda_pool_extent_t *extent,
                                        const uint8_t *handle)
{
    const uct_cuda_pool_extent_t place = {extent->address, extent->size,
                                          UINT64_MAX};
    uct_cuda_pool_segment_t *segment;

    if (is_same(uct_cuda_pool_cache_find(cache, extent->address), extent)) {
        return UCS_OK;
    }

    uct_cuda_pool_cache_drop(cache, &place);
    segment = uct_cuda_pool_calloc(sizeof(*segment), "an import");
    if (segment == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    segment->mapping.extent = *extent;
    if (!uct_cuda_pool_extents_add(&cache->live, &segment->mapping.extent)) {
        free(segment);
        return UCS_ERR_NO_MEMORY;
    }

    if (handle != NULL) {
        memcpy(segment->handle, handle, sizeof(segment->handle));
    }

    segment->last_used = uct_cuda_pool_now();
    ucs_list_add_tail(&cache->unleased, &segment->link);
    return UCS_OK;
}

const uct_cuda_pool_segment_t *
uct_cuda_pool_cache_clear_place(uct_cuda_pool_cache_t *cache,
                                const uct_cuda_pool_segment_t *segment)
{
    uct_cuda_pool_segment_t *stale;

    while (((stale = first_in(&cache->stale, segment->mapping.extent.address,
                              end_of(segment))) != NULL) &&
           (stale->pin_count == 0) && is_passed(cache, stale->stamp)) {
        unmap(cache, stale);
    }

    return stale;
}

void uct_cuda_pool_cache_set_leased(uct_cuda_pool_segment_t *segment)
{
    if (!segment->is_leased) {
        ucs_list_del(&segment->link);
        segment->is_leased = true;
    }
}

void uct_cuda_pool_cache_set_mapped(uct_cuda_pool_cache_t *cache,
                                    uct_cuda_pool_segment_t *segment,
                                    const uct_cuda_pool_kind_t *kind,
                                    const uct_cuda_pool_context_t *context)
{
    if (segment->kind == NULL) {
        segment->kind    = kind;
        segment->context = context;
        start_counting(cache, segment);
    }
}

void uct_cuda_pool_cache_touch(uct_cuda_pool_cache_t *cache,
                               uct_cuda_pool_segment_t *segment, double now)
{
    segment->last_used = now;
    if ((segment->kind != NULL) && (segment->pin_count == 0)) {
        ucs_list_del(&segment->age_link);
        ucs_list_add_tail(&cache->by_age, &segment->age_link);
    }

    if (!segment->is_leased) {
        ucs_list_del(&segment->link);
        ucs_list_add_tail(&cache->unleased, &segment->link);
    }
}

void uct_cuda_pool_cache_touch_range(uct_cuda_pool_cache_t *cache,
                                     uint64_t address, uint64_t length,
                                     double now)
{
    uint64_t end = address + length;

    for (uct_cuda_pool_segment_t *segment =
                 first_in(&cache->live, address, end);
         segment != NULL;
         segment = first_in(&cache->live, end_of(segment), end)) {
        uct_cuda_pool_cache_touch(cache, segment, now);
    }
}

static uct_cuda_pool_segment_t *head_of(const ucs_list_link_t *segments)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): unlinked before free */
    return ucs_list_is_empty(segments) ?
                   NULL :
                   ucs_list_head(segments, uct_cuda_pool_segment_t, link);
}

double uct_cuda_pool_cache_end_rests(uct_cuda_pool_cache_t *cache, double now)
{
    uct_cuda_pool_segment_t *segment;

    while (((segment = head_of(&cache->resting)) != NULL) &&
           (segment->last_used + REST <= now)) {
        ucs_list_del(&segment->link);
        ucs_list_add_tail(&cache->dropping, &segment->link);
    }

    return (segment == NULL) ? UCT_CUDA_POOL_NEVER :
                               (segment->last_used + REST);
}

bool uct_cuda_pool_cache_unmap_one(uct_cuda_pool_cache_t *cache)
{
    uct_cuda_pool_segment_t *segment = head_of(&cache->dropping);

    if ((segment == NULL) || !is_passed(cache, segment->stamp)) {
        return false;
    }

    unmap(cache, segment);
    return true;
}

bool uct_cuda_pool_cache_is_settled(uct_cuda_pool_cache_t *cache)
{
    return ucs_list_is_empty(&cache->dropping) &&
           ((cache->next_stamp == 0) ||
            is_passed(cache, cache->next_stamp - 1));
}

bool uct_cuda_pool_caches_have_blocking(void)
{
    return blocking_count > 0;
}

void uct_cuda_pool_cache_take_kept(uct_cuda_pool_cache_t *cache,
                                   const uct_cuda_pool_context_t *context,
                                   ucs_list_link_t *taken)
{
    uct_cuda_pool_segment_t *segment, *next;

    ucs_list_for_each_safe(segment, next, &cache->kept, link) {
        if (uct_cuda_pool_plain_is_only_in(&segment->mapping, context) &&
            is_passed(cache, segment->stamp)) {
            detach(cache, segment);
            ucs_list_add_tail(taken, &segment->link);
        }
    }
}

void uct_cuda_pool_cache_evict(uct_cuda_pool_cache_t *cache,
                               uct_cuda_pool_segment_t *segment)
{
    if (!segment->is_kept) {
        take_out_of_use(cache, segment, true);
        return;
    }

    stop_counting(segment);
    segment->is_kept = false;
    ucs_list_del(&segment->link);
    ucs_list_add_tail(&cache->dropping, &segment->link);
}

void uct_cuda_pool_cache_evict_blocking(uct_cuda_pool_cache_t *cache)
{
    uct_cuda_pool_segment_t *segment, *next;

    ucs_list_for_each_safe(segment, next, &cache->by_age, age_link) {
        if (segment->kind->unmap_blocks) {
            uct_cuda_pool_cache_evict(cache, segment);
        }
    }
}

uct_cuda_pool_segment_t *
uct_cuda_pool_cache_oldest(const uct_cuda_pool_cache_t *cache)
{
    return ucs_list_is_empty(&cache->by_age) ?
                   NULL :
                   ucs_list_head(&cache->by_age, uct_cuda_pool_segment_t,
                                 age_link);
}

/* cuda_ipc's limits, which "auto" follows, are for each peer. */
static bool is_over(size_t amount, size_t limit, size_t cuda_ipc_limit,
                    size_t peer_count)
{
    if (limit != UCS_MEMUNITS_AUTO) {
        return amount > limit;
    }

    return ucs_div_round_up(amount, ucs_max(peer_count, 1)) >
           (uct_cuda_pool_config.cuda_ipc.cache ? cuda_ipc_limit : 0);
}

bool uct_cuda_pool_caches_are_over_limit(size_t peer_count, size_t more_regions,
                                         size_t more_bytes)
{
    const uct_cuda_pool_config_t *config = &uct_cuda_pool_config;

    return is_over(mapped_count + more_regions, config->cache_max_regions,
                   config->cuda_ipc.cache_max_regions, peer_count) ||
           is_over(mapped_size + more_bytes, config->cache_max_size,
                   config->cuda_ipc.cache_max_size, peer_count);
}

void uct_cuda_pool_cache_sweep(uct_cuda_pool_cache_t *cache, double before)
{
    uct_cuda_pool_segment_t *segment;

    while (((segment = head_of(&cache->unleased)) != NULL) &&
           (segment->last_used < before)) {
        take_out_of_use(cache, segment, false);
    }

    uct_cuda_pool_parents_prune(&cache->parents, before);
}

bool uct_cuda_pool_cache_is_empty(const uct_cuda_pool_cache_t *cache)
{
    return (cache->live.root == NULL) && ucs_list_is_empty(&cache->dropping) &&
           ucs_list_is_empty(&cache->resting) &&
           ucs_list_is_empty(&cache->kept) &&
           ucs_list_is_empty(&cache->pinned) &&
           ucs_list_is_empty(&cache->parents);
}
