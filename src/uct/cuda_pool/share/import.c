/* SPDX-License-Identifier: BSD-3-Clause */

#include "import.h"
#include "kind.h"
#include "reaper.h"

#include <cuda_pool/base/clock.h>
#include <cuda_pool/base/fallback.h>
#include <cuda_pool/base/log.h>

#include <ucs/sys/math.h>

#include <string.h>

#define GRANULE_MASK (UCS_BIT(UCT_CUDA_POOL_GRANULE_SHIFT) - 1)

/* Segments that need the same thing of their owner, asked for together. */
typedef struct {
    uct_cuda_pool_segment_t *segments[UCT_CUDA_POOL_MAX_EXPORTS];
    uct_cuda_pool_extent_t extents[UCT_CUDA_POOL_MAX_EXPORTS];
    uint32_t count;
} order_t;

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

static ucs_status_t fail(uct_cuda_pool_import_t *import,
                         uct_cuda_pool_cause_t cause, const char *detail)
{
    import->cause = cause;
    uct_cuda_pool_fallback(cause, detail);
    return UCS_ERR_UNREACHABLE;
}

ucs_status_t uct_cuda_pool_import_fail(uct_cuda_pool_import_t *import,
                                       CUresult result)
{
    return fail(import, diagnose(import->rkey, result),
                cuda_util_driver_error(result));
}

static uint64_t device_bit(const uct_cuda_pool_import_t *import)
{
    return UCS_BIT(import->view->context->device);
}

/* Remembers a failure with the one buffer, not with its kind. */
static ucs_status_t blame(const uct_cuda_pool_import_t *import,
                          uct_cuda_pool_segment_t *segment, ucs_status_t status)
{
    if (status == UCS_ERR_UNREACHABLE) {
        segment->failed_devices |= device_bit(import);
        segment->failure = import->cause;
    }

    return status;
}

/* UCS_ERR_NO_ELEM asks for the same again, with the pool's handle. */
static ucs_status_t map_segment(uct_cuda_pool_import_t *import,
                                uct_cuda_pool_segment_t *segment,
                                const uct_cuda_pool_handles_t *handles, int fd,
                                bool with_pool)
{
    uct_cuda_pool_rkey_t *rkey             = import->rkey;
    const uct_cuda_pool_kind_t *kind       = uct_cuda_pool_kind(rkey->key.kind);
    const uct_cuda_pool_import_args_t args = {.cache   = &rkey->peer->cache,
                                              .key     = &rkey->key,
                                              .context = import->view->context,
                                              .owner   = rkey->owner_device,
                                              .handles = handles,
                                              .fd      = fd,
                                              .with_pool = with_pool};
    CUresult result                        = kind->import(segment, &args);

    if ((result == UCT_CUDA_POOL_NEEDS_POOL) && !with_pool) {
        return UCS_ERR_NO_ELEM;
    }

    if (result != CUDA_SUCCESS) {
        return blame(import, segment,
                     uct_cuda_pool_import_fail(import, result));
    }

    uct_cuda_pool_cache_set_mapped(args.cache, segment, kind, args.context);
    uct_cuda_pool_count(&uct_cuda_pool_counters.kind[rkey->key.kind].imports,
                        1);
    return UCS_OK;
}

static ucs_status_t accept_export(uct_cuda_pool_import_t *import,
                                  uct_cuda_pool_segment_t *segment,
                                  const uct_cuda_pool_export_t *record, int fd,
                                  uint8_t flags)
{
    if (record->is_gone) {
        uct_cuda_pool_cache_drop(&import->rkey->peer->cache, &segment->extent);
        return UCS_ERR_INVALID_ADDR;
    }

    if (record->result != CUDA_SUCCESS) {
        return blame(import, segment,
                     fail(import, UCT_CUDA_POOL_CAUSE_EXPORT_FAILED,
                          cuda_util_driver_error(record->result)));
    }

    segment->is_leased = true;
    if (record->has_fd && (fd < 0)) {
        return blame(import, segment,
                     fail(import, UCT_CUDA_POOL_CAUSE_IMPORT_FAILED,
                          "no descriptor arrived"));
    }

    return (flags & UCT_CUDA_POOL_EXPORT_NO_HANDLES) ?
                   UCS_OK :
                   map_segment(import, segment, &record->handles, fd,
                               flags & UCT_CUDA_POOL_EXPORT_WITH_POOL);
}

/* An empty order only checks that the key's registration is live. */
static ucs_status_t order_from_agent(uct_cuda_pool_import_t *import,
                                     const order_t *order, uint8_t flags)
{
    uct_cuda_pool_rkey_t *rkey      = import->rkey;
    uct_cuda_pool_message_t request = {
            .header  = {.type   = UCT_CUDA_POOL_MSG_EXPORT,
                        .flags  = flags,
                        .count  = order->count,
                        .ticket = rkey->key.ticket},
            .extents = order->extents};
    uct_cuda_pool_fds_t fds = {0};
    unsigned taken          = 0;
    uct_cuda_pool_message_t reply;
    ucs_status_t status;
    int fd;

    status = uct_cuda_pool_peer_request(
            rkey->peer, &request, UCT_CUDA_POOL_MSG_EXPORTED, &reply, &fds);
    if ((status == UCS_OK) && (reply.header.count != order->count)) {
        status = UCS_ERR_UNSUPPORTED;
    }

    if (status == UCS_OK) {
        rkey->peer->epoch = ucs_max(rkey->peer->epoch, reply.header.argument);
        rkey->epoch       = rkey->peer->epoch;
        rkey->needs_check = false;
    }

    for (uint32_t i = 0; (status == UCS_OK) && (i < order->count); ++i) {
        fd     = (reply.exports[i].has_fd && (taken < fds.count)) ?
                         fds.fd[taken++] :
                         -1;
        status = accept_export(import, order->segments[i], &reply.exports[i],
                               fd, flags);
    }

    uct_cuda_pool_fds_close(&fds);
    return status;
}

static ucs_status_t place_order(uct_cuda_pool_import_t *import, order_t *order)
{
    uct_cuda_pool_handles_t handles = import->rkey->key.handles;
    ucs_status_t status             = UCS_OK;

    if (import->rkey->peer->is_connected) {
        status = order_from_agent(import, order,
                                  import->view->is_in_place ?
                                          UCT_CUDA_POOL_EXPORT_NO_HANDLES :
                                          0);
        return (status == UCS_ERR_NO_ELEM) ?
                       order_from_agent(import, order,
                                        UCT_CUDA_POOL_EXPORT_WITH_POOL) :
                       status;
    }

    for (uint32_t i = 0; (status == UCS_OK) && (i < order->count); ++i) {
        memcpy(handles.memory, order->segments[i]->handle,
               sizeof(handles.memory));
        status = map_segment(import, order->segments[i], &handles, -1, true);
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
    order_t order;

    order.count = 0;
    for (size_t i = 0; (status == UCS_OK) && (i < count); ++i) {
        if (segments[i]->failed_devices & device_bit(import)) {
            return fail(import, segments[i]->failure, NULL);
        }

        if (is_wanting(import, segments[i])) {
            order.segments[order.count]  = segments[i];
            order.extents[order.count++] = segments[i]->extent;
        }

        if ((order.count == UCT_CUDA_POOL_MAX_EXPORTS) ||
            ((order.count > 0) && (i == count - 1))) {
            status      = place_order(import, &order);
            order.count = 0;
        }
    }

    /* A cache hit must not revive a key that has been invalidated. */
    if ((status == UCS_OK) &&
        (import->rkey->needs_check ||
         (import->rkey->epoch < import->rkey->peer->epoch))) {
        status = order_from_agent(import, &order, 0);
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
            return blame(import, segments[i],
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
    ucs_status_t status          = UCS_OK;
    size_t first, count;

    if ((rkey->owner_device >= 0) &&
        !cuda_util_device_can_access(import->view->context->device,
                                     rkey->owner_device)) {
        return fail(import, UCT_CUDA_POOL_CAUSE_NO_PEER_ACCESS, NULL);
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

    if (status == UCS_OK) {
        uct_cuda_pool_view_set_ready(rkey, import->view, address,
                                     end - address);
    }

    return status;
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
    if (uct_cuda_pool_log_result(
                UCS_LOG_LEVEL_ERROR, "entering a transfer's context",
                uct_cuda_pool_context_enter(view->context, &scope)) !=
        CUDA_SUCCESS) {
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
