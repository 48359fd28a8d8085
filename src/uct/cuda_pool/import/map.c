/* SPDX-License-Identifier: BSD-3-Clause */

#include "map.h"
#include "open.h"
#include "request.h"

#include <cuda_pool/base/clock.h>

#include <ucs/sys/math.h>

#include <string.h>

/* A copy may touch a stale mapping for long if its worker calls no progress. */
#define SHADOW_PATIENCE 0.1

/* Segments that need the same thing of their owner, asked for together. */
typedef struct {
    uct_cuda_pool_segment_t *segments[UCT_CUDA_POOL_MAX_EXPORTS];
    uint32_t count;
    uint64_t last_buffer_id;
} wants_t;

/* Whether the entries tile the key's range, and are the newest that we know. */
static bool are_current(const uct_cuda_pool_rkey_t *rkey,
                        const uct_cuda_pool_entry_t *entries)
{
    const uct_cuda_pool_key_t *key = &rkey->key;
    uint64_t at                    = key->first_address;
    uint64_t fingerprint           = 0;
    const uct_cuda_pool_extent_t *extent;

    for (uint32_t i = 0; i < key->extent_count; ++i) {
        extent = &entries[i].extent;
        if ((extent->address != at) ||
            !uct_cuda_pool_range_is_valid(at, extent->size) ||
            (uct_cuda_pool_cache_rival(&rkey->peer->cache, extent) >
             extent->buffer_id)) {
            return false;
        }

        at += extent->size;
        fingerprint =
                uct_cuda_pool_fingerprint_add(fingerprint, extent->buffer_id);
    }

    return (fingerprint == key->ticket.fingerprint) &&
           (at >= key->ticket.address + key->ticket.length);
}

static uct_cuda_pool_extent_t first_extent(const uct_cuda_pool_key_t *key)
{
    return (uct_cuda_pool_extent_t){key->first_address, key->first_size,
                                    key->ticket.fingerprint};
}

/* With no owner to ask, the key and its directory are all that there is. */
static ucs_status_t learn_from_key(const uct_cuda_pool_import_t *import)
{
    uct_cuda_pool_rkey_t *rkey     = import->rkey;
    const uct_cuda_pool_key_t *key = &rkey->key;
    uct_cuda_pool_entry_t *entries = uct_cuda_pool_calloc(
            key->extent_count * sizeof(*entries), "a list of chunks");
    ucs_status_t status = UCS_OK;
    CUresult result;

    if (entries == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    entries->extent = first_extent(key);
    memcpy(entries->handle, key->handles.memory, sizeof(entries->handle));
    if ((key->extent_count > 1) &&
        ((result = uct_cuda_pool_directory_read(key, import->view->context,
                                                entries)) != CUDA_SUCCESS)) {
        status = uct_cuda_pool_open_fail(rkey, import->view, NULL, result);
    } else if (!are_current(rkey, entries)) {
        status = UCS_ERR_INVALID_ADDR;
    }

    for (uint32_t i = 0; (status == UCS_OK) && (i < key->extent_count); ++i) {
        status = uct_cuda_pool_cache_insert(
                &rkey->peer->cache, &entries[i].extent, entries[i].handle);
        rkey->last_buffer_id =
                ucs_max(rkey->last_buffer_id, entries[i].extent.buffer_id);
    }

    free(entries);
    return status;
}

static ucs_status_t learn_all(const uct_cuda_pool_import_t *import)
{
    uct_cuda_pool_rkey_t *rkey    = import->rkey;
    uct_cuda_pool_cache_t *cache  = &rkey->peer->cache;
    uct_cuda_pool_extent_t extent = first_extent(&rkey->key);

    if (!rkey->peer->is_connected) {
        return learn_from_key(import);
    }

    if (rkey->described_to >= rkey->target.address + rkey->target.length) {
        return UCS_OK;
    }

    /* With nothing to bring up to date, a vast key is described in use. */
    if ((rkey->key.extent_count > UCT_CUDA_POOL_MAX_EXTENTS) &&
        !rkey->may_go_unmapped &&
        (uct_cuda_pool_extents_first(&cache->live, rkey->target.address,
                                     rkey->target.address +
                                             rkey->target.length) == NULL)) {
        return UCS_OK;
    }

    /*
     * Buffer ids grow. If the cache's is the later one, let the owner say so.
     */
    if ((rkey->key.extent_count > 1) ||
        (uct_cuda_pool_cache_rival(cache, &extent) >= extent.buffer_id)) {
        return uct_cuda_pool_request_extents(import, rkey->described_to);
    }

    rkey->last_buffer_id = extent.buffer_id;
    return uct_cuda_pool_cache_insert(cache, &extent, NULL);
}

/*
 * Brings the cache up to date with the key: its owner may have missed a free.
 */
static ucs_status_t bind_key(const uct_cuda_pool_import_t *import)
{
    uct_cuda_pool_rkey_t *rkey   = import->rkey;
    uct_cuda_pool_cache_t *cache = &rkey->peer->cache;
    uct_cuda_pool_segment_t *first;
    ucs_status_t status;

    if (!rkey->has_missed) {
        rkey->last_buffer_id = uct_cuda_pool_cache_match(cache, &rkey->key);
        rkey->has_missed     = (rkey->last_buffer_id == 0);
        uct_cuda_pool_count(rkey->has_missed ?
                                    &uct_cuda_pool_counters.cache_misses :
                                    &uct_cuda_pool_counters.cache_hits,
                            1);
    }

    if (rkey->has_missed && ((status = learn_all(import)) != UCS_OK)) {
        return status;
    }

    if (rkey->may_go_unmapped &&
        ((first = uct_cuda_pool_cache_find(cache, rkey->target.address)) !=
         NULL) &&
        (++first->message_count == 2)) {
        uct_cuda_pool_churn_note_reuse(&cache->churn);
    }

    if (!rkey->peer->is_connected) {
        uct_cuda_pool_rkey_keep_segments(rkey);
    }

    rkey->is_bound = true;
    return UCS_OK;
}

/* The cache has nothing at `address`. UCS_INPROGRESS if now it has. */
static ucs_status_t learn_at(const uct_cuda_pool_import_t *import,
                             uint64_t address, double since)
{
    const uct_cuda_pool_rkey_t *rkey = import->rkey;
    ucs_status_t status;

    if (!rkey->peer->is_connected) {
        status = learn_from_key(import);
        return (status == UCS_OK) ? UCS_INPROGRESS : status;
    }

    return ((rkey->hole == address) && (rkey->hole_asked_at >= since)) ?
                   UCS_ERR_INVALID_ADDR :
                   uct_cuda_pool_request_extents(import, address);
}

/* Whether the key can have this segment mapped at all. */
static ucs_status_t check_segment(const uct_cuda_pool_import_t *import,
                                  uct_cuda_pool_segment_t *segment, double now)
{
    uct_cuda_pool_rkey_t *rkey           = import->rkey;
    const uct_cuda_pool_extent_t *extent = &segment->mapping.extent;
    const uct_cuda_pool_kind_t *kind     = uct_cuda_pool_kind(rkey->key.kind);

    if (!rkey->peer->is_connected &&
        (extent->buffer_id > rkey->last_buffer_id)) {
        return UCS_ERR_INVALID_ADDR;
    }

    if (import->view->is_in_place) {
        return UCS_OK;
    }

    /* What has replaced the key's memory has another shape. */
    if (((segment->kind != NULL) && (segment->kind != kind)) ||
        ((kind != &uct_cuda_pool_kind_vmm) &&
         !uct_cuda_pool_range_holds(extent->address, extent->size,
                                    rkey->target.address,
                                    rkey->target.length))) {
        return uct_cuda_pool_open_refuse(rkey, import->view, NULL,
                                         UCT_CUDA_POOL_CAUSE_MIXED, NULL);
    }

    return ((now < segment->retry_at) &&
            (segment->failed_device == import->view->pair->device)) ?
                   uct_cuda_pool_open_refuse(rkey, import->view, segment,
                                             segment->failure, NULL) :
                   UCS_OK;
}

static bool is_mapped(const uct_cuda_pool_segment_t *segment,
                      const uct_cuda_pool_view_t *view)
{
    if (view->is_in_place) {
        return segment->is_leased;
    }

    return (segment->kind != NULL) &&
           segment->kind->is_mapped(&segment->mapping, view->context);
}

static ucs_status_t want(const uct_cuda_pool_import_t *import,
                         uct_cuda_pool_segment_t *segment, double now,
                         wants_t *wants)
{
    const uct_cuda_pool_segment_t *shadow = uct_cuda_pool_cache_clear_place(
            &import->rkey->peer->cache, segment);

    if (shadow == NULL) {
        wants->segments[wants->count++] = segment;
        return UCS_OK;
    }

    return ((shadow->pin_count == 0) &&
            ((now - shadow->last_used < SHADOW_PATIENCE) ||
             !import->rkey->peer->is_connected)) ?
                   UCS_ERR_NO_PROGRESS :
                   uct_cuda_pool_open_refuse(import->rkey, import->view, NULL,
                                             UCT_CUDA_POOL_CAUSE_IMPORT_FAILED,
                                             "an older import is still in use");
}

/* UCS_INPROGRESS if the segments have been mapped on the spot. */
static ucs_status_t fetch(const uct_cuda_pool_import_t *import, wants_t *wants)
{
    uct_cuda_pool_handles_t handles = import->rkey->key.handles;
    ucs_status_t status             = UCS_OK;

    if (import->rkey->peer->is_connected) {
        return uct_cuda_pool_request_handles(
                import, wants->segments, wants->count, wants->last_buffer_id);
    }

    for (uint32_t i = 0; (status == UCS_OK) && (i < wants->count); ++i) {
        memcpy(handles.memory, wants->segments[i]->handle,
               sizeof(handles.memory));
        status = uct_cuda_pool_segment_open(import->rkey, import->view,
                                            wants->segments[i], &handles, -1,
                                            true);
    }

    return (status == UCS_OK) ? UCS_INPROGRESS : status;
}

/* A cache hit checks no secret, and must not revive an invalidated key. */
static bool needs_owner_to_vouch(const uct_cuda_pool_rkey_t *rkey)
{
    return (rkey->epoch < rkey->peer->epoch) ||
           (rkey->is_unverified && !uct_cuda_pool_request_has_verified(rkey));
}

/*
 * Readies the segments at the start of the range that need nothing more, and
 * asks for what the next ones lack. UCS_INPROGRESS asks for another walk.
 */
static ucs_status_t walk(const uct_cuda_pool_import_t *import, double now,
                         double since)
{
    uct_cuda_pool_rkey_t *rkey   = import->rkey;
    uct_cuda_pool_cache_t *cache = &rkey->peer->cache;
    uint64_t at = uct_cuda_pool_view_ready_until(&rkey->target, import->view,
                                                 cache->owner->generation,
                                                 import->address, import->end);
    uint64_t ready_start = UINT64_MAX, ready_end = 0;
    bool must_ask       = needs_owner_to_vouch(rkey);
    ucs_status_t status = UCS_OK;
    uct_cuda_pool_segment_t *segment;
    wants_t wants;

    wants.count          = 0;
    wants.last_buffer_id = 0;
    while ((status == UCS_OK) && (at < import->end) &&
           (wants.count < UCT_CUDA_POOL_MAX_EXPORTS) &&
           ((segment = uct_cuda_pool_cache_find(cache, at)) != NULL) &&
           ((status = check_segment(import, segment, now)) == UCS_OK)) {
        at = uct_cuda_pool_extent_end(&segment->mapping.extent);
        wants.last_buffer_id = ucs_max(wants.last_buffer_id,
                                       segment->mapping.extent.buffer_id);
        must_ask |= (wants.last_buffer_id > rkey->last_buffer_id);
        uct_cuda_pool_cache_touch(cache, segment, now);
        if (!is_mapped(segment, import->view)) {
            must_ask = true;
            status   = want(import, segment, now, &wants);
        } else if (!must_ask &&
                   ((status = uct_cuda_pool_segment_reach(
                             rkey, import->view, segment)) == UCS_OK)) {
            ready_start = ucs_min(ready_start, segment->mapping.extent.address);
            ready_end   = at;
        }
    }

    if (ready_end != 0) {
        rkey->target.revoked_seen = cache->owner->revoked_count;
        uct_cuda_pool_rkey_set_ready(rkey, import->view, ready_start,
                                     ready_end);
    }

    if (status != UCS_OK) {
        return status;
    }

    if (must_ask && (wants.last_buffer_id != 0)) {
        return fetch(import, &wants);
    }

    return (at < import->end) ? learn_at(import, at, since) : UCS_OK;
}

/* What the last reply, whoever took it, means for an operation of this key. */
static ucs_status_t take_news(uct_cuda_pool_rkey_t *rkey,
                              const uct_cuda_pool_view_t *view, double since)
{
    uct_cuda_pool_peer_t *peer = rkey->peer;
    ucs_status_t status        = UCS_OK;

    if (peer->owner.is_lost) {
        return UCS_ERR_CONNECTION_RESET;
    }

    if (peer->request.target != NULL) {
        status = uct_cuda_pool_request_poll(peer);
    }

    if ((status != UCS_OK) || ((status = rkey->target.status) != UCS_OK)) {
        return status;
    }

    if (rkey->failed_at >= since) {
        return UCS_ERR_UNREACHABLE;
    }

    return (peer->request.view == view) ? UCS_ERR_NO_PROGRESS : UCS_OK;
}

static ucs_status_t advance(const uct_cuda_pool_import_t *import, double since)
{
    ucs_status_t status = take_news(import->rkey, import->view, since);

    if ((status == UCS_OK) && !import->rkey->is_bound) {
        status = bind_key(import);
    }

    if (status != UCS_OK) {
        return status;
    }

    do {
        status = walk(import, uct_cuda_pool_now(), since);
    } while (status == UCS_INPROGRESS);

    return status;
}

ucs_status_t uct_cuda_pool_map(uct_cuda_pool_rkey_t *rkey,
                               uct_cuda_pool_view_t *view, uint64_t address,
                               uint64_t length, double since,
                               unsigned *generation_p)
{
    const uct_cuda_pool_import_t import = {rkey, view, address,
                                           address + length};
    uct_cuda_pool_peer_t *peer          = rkey->peer;
    cuda_util_scope_t scope;
    ucs_status_t status;

    if (!uct_cuda_pool_peer_try_lock(peer)) {
        return UCS_ERR_NO_PROGRESS;
    }

    /* With a socket, imports are made where the reply is taken. */
    if (peer->is_connected) {
        status = advance(&import, since);
    } else if (uct_cuda_pool_context_enter(view->context, UCS_LOG_LEVEL_ERROR,
                                           &scope) == CUDA_SUCCESS) {
        status = advance(&import, since);
        cuda_util_scope_leave(&scope);
    } else {
        status = UCS_ERR_IO_ERROR;
    }

    *generation_p = peer->owner.generation;
    if ((status != UCS_ERR_NO_PROGRESS) &&
        (!ucs_list_is_empty(&peer->cache.dropping) ||
         uct_cuda_pool_caches_are_over_limit(uct_cuda_pool_peer_count(), 0,
                                             0))) {
        uct_cuda_pool_peer_wake_reaper(peer);
    }

    pthread_mutex_unlock(&peer->lock);
    return status;
}

ucs_status_t uct_cuda_pool_map_trial(uct_cuda_pool_rkey_t *rkey,
                                     uct_cuda_pool_view_t *view, double since)
{
    const uct_cuda_pool_import_t import = {.rkey = rkey, .view = view};
    ucs_status_t status;

    if (!uct_cuda_pool_peer_try_lock(rkey->peer)) {
        return UCS_ERR_NO_PROGRESS;
    }

    status = take_news(rkey, view, since);
    if ((status == UCS_OK) &&
        (view->pair->chunk_refusal == UCT_CUDA_POOL_UNTRIED)) {
        status = uct_cuda_pool_request_trial(&import);
    }

    pthread_mutex_unlock(&rkey->peer->lock);
    return status;
}
