/* SPDX-License-Identifier: BSD-3-Clause */

#include "import.h"
#include "kind.h"
#include "order.h"
#include "reaper.h"

#include <cuda_pool/base/clock.h>
#include <cuda_pool/base/fallback.h>
#include <cuda_pool/base/log.h>

#include <ucs/sys/math.h>

#define GRANULE_MASK (UCS_BIT(UCT_CUDA_POOL_GRANULE_SHIFT) - 1)

static uct_cuda_pool_cause_t diagnose(const uct_cuda_pool_rkey_t *rkey,
                                      CUresult result)
{
    if (result == CUDA_ERROR_PEER_ACCESS_UNSUPPORTED) {
        return UCT_CUDA_POOL_CAUSE_NO_PEER_ACCESS;
    }

    if ((result == CUDA_ERROR_INVALID_DEVICE) && (rkey->owner_device < 0)) {
        return UCT_CUDA_POOL_CAUSE_HIDDEN_OWNER;
    }

    if ((rkey->key.kind == CUDA_UTIL_KIND_PLAIN) ||
        (result == CUDA_ERROR_OUT_OF_MEMORY)) {
        return UCT_CUDA_POOL_CAUSE_IMPORT_FAILED;
    }

    if (result == CUDA_ERROR_NOT_PERMITTED) {
        return UCT_CUDA_POOL_CAUSE_IMEX_CHANNEL;
    }

    /* The error for a stale handle varies, but one from the agent is fresh. */
    return rkey->peer->is_connected ? UCT_CUDA_POOL_CAUSE_IMPORT_FAILED :
                                      UCT_CUDA_POOL_CAUSE_STALE_HANDLE;
}

ucs_status_t uct_cuda_pool_import_refuse(uct_cuda_pool_import_t *import,
                                         uct_cuda_pool_cause_t cause,
                                         const char *detail)
{
    import->cause = cause;
    uct_cuda_pool_fallback(cause, detail);
    return UCS_ERR_UNREACHABLE;
}

ucs_status_t uct_cuda_pool_import_fail(uct_cuda_pool_import_t *import,
                                       CUresult result)
{
    return uct_cuda_pool_import_refuse(import, diagnose(import->rkey, result),
                                       cuda_util_driver_error(result));
}

static uint64_t device_bit(const uct_cuda_pool_import_t *import)
{
    return UCS_BIT(import->view->context->device);
}

ucs_status_t uct_cuda_pool_import_blame(const uct_cuda_pool_import_t *import,
                                        uct_cuda_pool_segment_t *segment,
                                        ucs_status_t status)
{
    if (status == UCS_ERR_UNREACHABLE) {
        segment->failed_devices |= device_bit(import);
        segment->failure = import->cause;
    }

    return status;
}

static bool is_wanting(const uct_cuda_pool_import_t *import,
                       const uct_cuda_pool_segment_t *segment)
{
    if (import->view->is_in_place) {
        return !segment->is_leased;
    }

    return (segment->kind == NULL) ||
           !segment->kind->is_mapped(segment, import->view->context);
}

static ucs_status_t map_segments(uct_cuda_pool_import_t *import,
                                 uct_cuda_pool_segment_t **segments,
                                 size_t count)
{
    ucs_status_t status = UCS_OK;
    uct_cuda_pool_order_t order;

    order.count = 0;
    for (size_t i = 0; (status == UCS_OK) && (i < count); ++i) {
        if (segments[i]->failed_devices & device_bit(import)) {
            return uct_cuda_pool_import_refuse(import, segments[i]->failure,
                                               NULL);
        }

        if (is_wanting(import, segments[i])) {
            order.segments[order.count]  = segments[i];
            order.extents[order.count++] = segments[i]->extent;
            ++import->ordered_count;
        }

        if ((order.count == UCT_CUDA_POOL_MAX_EXPORTS) ||
            ((order.count > 0) && (i == count - 1))) {
            status      = uct_cuda_pool_order_place(import, &order);
            order.count = 0;
        }
    }

    /* A cache hit must not revive a key that has been invalidated. */
    if ((status == UCS_OK) &&
        (import->rkey->needs_check ||
         (import->rkey->epoch < import->rkey->peer->epoch))) {
        status = uct_cuda_pool_order_place(import, &order);
    }

    return status;
}

/* The driver's copy works without this grant, only more slowly. */
static void open_own_context(const uct_cuda_pool_import_t *import)
{
    cuda_util_pointer_t pointer;
    uct_cuda_pool_context_t *owner = uct_cuda_pool_context_of_address(
            import->rkey->key.ticket.address, &pointer);

    if (owner != NULL) {
        uct_cuda_pool_log_result(
                UCS_LOG_LEVEL_DIAG, "cuCtxEnablePeerAccess",
                cuda_util_access_grant(&owner->access,
                                       import->view->context->device));
    }
}

static ucs_status_t reach_segments(uct_cuda_pool_import_t *import,
                                   uct_cuda_pool_segment_t **segments,
                                   size_t count)
{
    uct_cuda_pool_view_t *view = import->view;
    double now                 = uct_cuda_pool_now();
    uint64_t address;
    CUresult result;

    if (view->is_in_place) {
        if (import->rkey->owner_device != view->context->device) {
            open_own_context(import);
        }

        return UCS_OK;
    }

    for (size_t i = 0; i < count; ++i) {
        result = segments[i]->kind->reach(segments[i], view->context, &address);
        if (result != CUDA_SUCCESS) {
            return uct_cuda_pool_import_blame(
                    import, segments[i],
                    uct_cuda_pool_import_fail(import, result));
        }

        /* It is the same for all: they share a mirror. */
        atomic_store_explicit(&view->offset,
                              address - segments[i]->extent.address,
                              memory_order_relaxed);
        uct_cuda_pool_cache_touch(&import->rkey->peer->cache, segments[i], now);
    }

    return UCS_OK;
}

static ucs_status_t import_range(uct_cuda_pool_import_t *import,
                                 uint64_t address, uint64_t end)
{
    uct_cuda_pool_rkey_t *rkey   = import->rkey;
    uct_cuda_pool_cache_t *cache = &rkey->peer->cache;
    double started_at            = uct_cuda_pool_now();
    ucs_status_t status          = UCS_OK;
    size_t first, count;

    if ((rkey->owner_device >= 0) &&
        !cuda_util_device_can_access(import->view->context->device,
                                     rkey->owner_device)) {
        return uct_cuda_pool_import_refuse(
                import, UCT_CUDA_POOL_CAUSE_NO_PEER_ACCESS, NULL);
    }

    if (!rkey->is_bound) {
        status = uct_cuda_pool_import_bind(import);
    }

    if (status != UCS_OK) {
        return status;
    }

    first  = uct_cuda_pool_cache_search(cache, address);
    count  = uct_cuda_pool_cache_search(cache, end - 1) - first + 1;
    status = map_segments(import, cache->segments + first, count);
    if (status == UCS_OK) {
        status = reach_segments(import, cache->segments + first, count);
    }

    if (status != UCS_OK) {
        return status;
    }

    if ((rkey->key.kind == CUDA_UTIL_KIND_VMM) && (import->ordered_count > 0)) {
        cache->churn.chunk_time =
                (uct_cuda_pool_now() - started_at) / import->ordered_count;
    }

    uct_cuda_pool_view_set_ready(rkey, import->view, address, end - address);
    return UCS_OK;
}

ucs_status_t uct_cuda_pool_import(uct_cuda_pool_rkey_t *rkey,
                                  uct_cuda_pool_view_t *view, uint64_t address,
                                  uint64_t length,
                                  uct_cuda_pool_cause_t *cause_p)
{
    uct_cuda_pool_import_t import = {.rkey = rkey, .view = view};
    uct_cuda_pool_peer_t *peer    = rkey->peer;
    uint64_t start                = rkey->key.ticket.address;
    uint64_t end                  = start + rkey->key.ticket.length;
    cuda_util_scope_t scope;
    ucs_status_t status;

    if (rkey->key.extent_count > 1) {
        start = ucs_max(start, address & ~GRANULE_MASK);
        end   = ucs_min(end - 1, (address + length - 1) | GRANULE_MASK) + 1;
    }

    *cause_p = UCT_CUDA_POOL_CAUSE_NONE;
    if (uct_cuda_pool_context_enter_logged(view->context, UCS_LOG_LEVEL_ERROR,
                                           &scope) != CUDA_SUCCESS) {
        return UCS_ERR_IO_ERROR;
    }

    pthread_mutex_lock(&peer->lock);
    status = peer->is_lost ? UCS_ERR_CONNECTION_RESET : rkey->guard.status;
    if (status == UCS_OK) {
        status = import_range(&import, start, end);
        uct_cuda_pool_reaper_nudge();
    }
    pthread_mutex_unlock(&peer->lock);
    cuda_util_scope_leave(&scope);

    if (status == UCS_ERR_UNREACHABLE) {
        view->needs_relay = true;
        *cause_p          = import.cause;
    }

    return status;
}
