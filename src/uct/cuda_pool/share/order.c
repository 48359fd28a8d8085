/* SPDX-License-Identifier: BSD-3-Clause */

#include "order.h"
#include "kind.h"

#include <ucs/sys/math.h>

#include <string.h>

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
        return uct_cuda_pool_import_blame(
                import, segment, uct_cuda_pool_import_fail(import, result));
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

static ucs_status_t order_from_agent(uct_cuda_pool_import_t *import,
                                     const uct_cuda_pool_order_t *order,
                                     uint8_t flags)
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

ucs_status_t uct_cuda_pool_order_place(uct_cuda_pool_import_t *import,
                                       const uct_cuda_pool_order_t *order)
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
