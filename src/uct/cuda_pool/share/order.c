/* SPDX-License-Identifier: BSD-3-Clause */

#include "order.h"
#include "kind.h"

#include <ucs/sys/math.h>

#include <string.h>

static CUresult try_to_map(const uct_cuda_pool_import_t *import,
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

    if (result == CUDA_SUCCESS) {
        uct_cuda_pool_cache_set_mapped(args.cache, segment, kind, args.context);
        uct_cuda_pool_count(
                &uct_cuda_pool_counters.kind[rkey->key.kind].imports, 1);
    }

    return result;
}

/* UCS_ERR_NO_ELEM asks for the same again, with the pool's handle. */
static ucs_status_t map_segment(uct_cuda_pool_import_t *import,
                                uct_cuda_pool_segment_t *segment,
                                const uct_cuda_pool_handles_t *handles, int fd,
                                bool with_pool)
{
    CUresult result = try_to_map(import, segment, handles, fd, with_pool);

    if ((result == UCT_CUDA_POOL_NEEDS_POOL) && !with_pool) {
        return UCS_ERR_NO_ELEM;
    }

    return (result == CUDA_SUCCESS) ?
                   UCS_OK :
                   uct_cuda_pool_import_blame(
                           import, segment,
                           uct_cuda_pool_import_fail(import, result));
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
        return uct_cuda_pool_import_blame(
                import, segment,
                uct_cuda_pool_import_refuse(
                        import, UCT_CUDA_POOL_CAUSE_EXPORT_FAILED,
                        cuda_util_driver_error(record->result)));
    }

    segment->is_leased = true;
    if (record->has_fd && (fd < 0)) {
        return uct_cuda_pool_import_blame(
                import, segment,
                uct_cuda_pool_import_refuse(import,
                                            UCT_CUDA_POOL_CAUSE_IMPORT_FAILED,
                                            "no descriptor arrived"));
    }

    return (flags & UCT_CUDA_POOL_EXPORT_NO_HANDLES) ?
                   UCS_OK :
                   map_segment(import, segment, &record->handles, fd,
                               flags & UCT_CUDA_POOL_EXPORT_WITH_POOL);
}

static ucs_status_t send_order(const uct_cuda_pool_import_t *import,
                               const uct_cuda_pool_order_t *order,
                               uint8_t flags)
{
    uct_cuda_pool_message_t request = {
            .header  = {.type   = UCT_CUDA_POOL_MSG_EXPORT,
                        .flags  = flags,
                        .count  = order->count,
                        .ticket = import->rkey->key.ticket},
            .extents = order->extents};

    return uct_cuda_pool_peer_ask(import->rkey->peer, &request);
}

static ucs_status_t take_delivery(uct_cuda_pool_import_t *import,
                                  const uct_cuda_pool_order_t *order,
                                  uint8_t flags)
{
    uct_cuda_pool_rkey_t *rkey = import->rkey;
    uct_cuda_pool_fds_t fds    = {0};
    unsigned taken             = 0;
    uct_cuda_pool_message_t reply;
    ucs_status_t status;
    int fd;

    status = uct_cuda_pool_peer_await(rkey->peer, UCT_CUDA_POOL_MSG_EXPORTED,
                                      &reply, &fds);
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

static ucs_status_t order_from_agent(uct_cuda_pool_import_t *import,
                                     const uct_cuda_pool_order_t *order,
                                     uint8_t flags)
{
    ucs_status_t status = send_order(import, order, flags);

    return (status == UCS_OK) ? take_delivery(import, order, flags) : status;
}

static bool is_in_key(const uct_cuda_pool_import_t *import,
                      const uct_cuda_pool_order_t *order)
{
    const uct_cuda_pool_key_t *key = &import->rkey->key;

    return (key->flags & UCT_CUDA_POOL_KEY_HAS_LEGACY_HANDLE) &&
           (key->kind == CUDA_UTIL_KIND_PLAIN) && !import->view->is_in_place &&
           (order->count == 1) && (order->segments[0]->kind == NULL);
}

/*
 * Opens the key's handle while the owner checks it. A stale one opens too, onto
 * whatever now has its address, so only the owner's answer makes it usable.
 */
static ucs_status_t open_during_check(uct_cuda_pool_import_t *import,
                                      const uct_cuda_pool_order_t *order)
{
    uct_cuda_pool_rkey_t *rkey = import->rkey;
    ucs_status_t status =
            send_order(import, order, UCT_CUDA_POOL_EXPORT_NO_HANDLES);
    CUresult result;

    if (status != UCS_OK) {
        return status;
    }

    result = try_to_map(import, order->segments[0], &rkey->key.handles, -1,
                        false);
    status = take_delivery(import, order, UCT_CUDA_POOL_EXPORT_NO_HANDLES);
    if (status != UCS_OK) {
        uct_cuda_pool_cache_forget(&rkey->peer->cache, &order->extents[0]);
        return status;
    }

    return (result == CUDA_SUCCESS) ? UCS_OK :
                                      order_from_agent(import, order, 0);
}

ucs_status_t uct_cuda_pool_order_place(uct_cuda_pool_import_t *import,
                                       const uct_cuda_pool_order_t *order)
{
    uct_cuda_pool_handles_t handles = import->rkey->key.handles;
    ucs_status_t status             = UCS_OK;

    if (import->rkey->peer->is_connected && is_in_key(import, order)) {
        return open_during_check(import, order);
    }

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
