/* SPDX-License-Identifier: BSD-3-Clause */

/* Put and get: checks an operation and picks its lane. */

#include "base/fallback.h"
#include "base/log.h"
#include "ep.h"
#include "md.h"

#include <inttypes.h>

/* A first touch maps this much at a time, while the part before is copied. */
#define MAPPING_STEP (512 * UCS_MBYTE)

/* The registration's context has gone, or it never had one. */
static uct_cuda_pool_context_t *find_context(uct_cuda_pool_op_t *op)
{
    cuda_util_pointer_t pointer;

    op->context       = uct_cuda_pool_context_of_address(op->local, &pointer);
    op->is_for_driver = (pointer.kind == CUDA_UTIL_KIND_MANAGED);
    if (op->context == NULL) {
        uct_cuda_pool_error("the local buffer 0x%" PRIx64 " is not CUDA memory",
                            op->local);
    } else if (op->region != NULL) {
        op->region->context = op->context;
    }

    return op->context;
}

static ucs_status_t post_to_owner(uct_cuda_pool_ep_t *ep,
                                  const uct_cuda_pool_op_t *op)
{
    uct_cuda_pool_channel_t *channel;
    ucs_status_t status;

    if (!op->rkey->peer->is_connected) {
        return UCS_ERR_UNREACHABLE;
    }

    status = uct_cuda_pool_relay_channel(&ep->iface->relay, op->rkey->peer,
                                         &channel);
    if (status != UCS_OK) {
        return status;
    }

    ep->only_queue = NULL;
    return uct_cuda_pool_channel_post(channel, &ep->account, op);
}

static UCS_F_ALWAYS_INLINE ucs_status_t post(uct_cuda_pool_ep_t *ep,
                                             uct_cuda_pool_view_t *view,
                                             const uct_cuda_pool_op_t *op)
{
    uct_cuda_pool_queue_t *queue;
    ucs_status_t status;

    if (ucs_unlikely(view->needs_relay)) {
        return post_to_owner(ep, op);
    }

    queue = uct_cuda_pool_copier_queue(&ep->iface->copier, op->context,
                                       op->rkey->gpu_tag);
    if (ucs_unlikely(queue == NULL)) {
        return UCS_ERR_IO_ERROR;
    }

    if (ucs_unlikely(queue != ep->only_queue)) {
        ep->only_queue = (ep->account.claims == 0) ? queue : NULL;
    }

    status = uct_cuda_pool_direct_post(queue, view, &ep->account, op);
    return ucs_unlikely(status == UCS_ERR_UNREACHABLE) ? post_to_owner(ep, op) :
                                                         status;
}

/* The parts share the completion, whose count grows by one for each. */
static ucs_status_t post_in_steps(uct_cuda_pool_ep_t *ep,
                                  uct_cuda_pool_view_t *view,
                                  const uct_cuda_pool_op_t *op)
{
    uct_cuda_pool_op_t part = *op;
    uint64_t done           = 0;
    ucs_status_t status;

    do {
        part.is_part = (op->length - done > MAPPING_STEP) && !view->needs_relay;
        part.local   = op->local + done;
        part.remote  = op->remote + done;
        part.length  = part.is_part ? MAPPING_STEP : (op->length - done);
        status       = post(ep, view, &part);
        if (status != UCS_OK) {
            break;
        }

        done += part.length;
        if (part.is_part && (op->comp != NULL)) {
            ++op->comp->count;
        }
    } while (part.is_part);

    if ((status == UCS_OK) || (done == 0)) {
        return status;
    }

    /* Parts are in flight, so the failure must come with their completion. */
    uct_cuda_pool_ep_note_failure(ep, status, op->comp == NULL);
    if (op->comp != NULL) {
        uct_cuda_pool_complete(op->comp, status);
    }

    return UCS_OK;
}

/* The owner maps our buffer instead, which pays only if ours lives longer. */
static void spare_mapping(uct_cuda_pool_view_t *view,
                          uct_cuda_pool_region_t *region)
{
    if (!view->needs_relay && !view->is_ready && (region != NULL) &&
        region->is_lendable &&
        atomic_exchange(&region->has_met_short_lived, true)) {
        uct_cuda_pool_fallback(UCT_CUDA_POOL_CAUSE_SHORT_LIVED, NULL);
        view->needs_relay = true;
    }
}

static UCS_F_ALWAYS_INLINE ucs_status_t dispatch(uct_cuda_pool_ep_t *ep,
                                                 uct_cuda_pool_op_t *op)
{
    uct_cuda_pool_view_t *view;

    /* Pool and VMM memory outlive a reset. Only a first launch looks for one.
     */
    if (ucs_unlikely((op->context == NULL) ||
                     ((ep->account.claims == 0) &&
                      !uct_cuda_pool_context_is_alive(op->context))) &&
        (find_context(op) == NULL)) {
        return UCS_ERR_INVALID_PARAM;
    }

    view = uct_cuda_pool_rkey_view(op->rkey, op->context);
    if (ucs_unlikely(view == NULL)) {
        return UCS_ERR_NO_MEMORY;
    }

    if (ucs_unlikely(op->rkey->is_short_lived)) {
        spare_mapping(view, op->region);
    }

    if (ucs_unlikely((op->length > MAPPING_STEP) &&
                     (op->rkey->key.extent_count > 1) && !view->is_ready)) {
        return post_in_steps(ep, view, op);
    }

    return post(ep, view, op);
}

ucs_status_t uct_cuda_pool_ep_dispatch(uct_cuda_pool_ep_t *ep,
                                       uct_cuda_pool_op_t *op)
{
    return (ep->peer_failure == UCS_OK) ? dispatch(ep, op) : ep->peer_failure;
}

/* Behind a fence, only the queue that has all earlier operations keeps order.
 */
static ucs_status_t post_behind_fence(uct_cuda_pool_ep_t *ep,
                                      uct_cuda_pool_op_t *op)
{
    uct_cuda_pool_queue_t *queue = ep->only_queue;
    uct_cuda_pool_view_t *view;
    ucs_status_t status;

    if (ep->peer_failure != UCS_OK) {
        return ep->peer_failure;
    }

    if (ucs_list_is_empty(&ep->deferred) && (queue != NULL) &&
        (queue->stream.context == op->context) &&
        (queue->gpu_tag == op->rkey->gpu_tag) &&
        ((view = uct_cuda_pool_rkey_view(op->rkey, op->context)) != NULL) &&
        !view->needs_relay) {
        status = uct_cuda_pool_direct_post(queue, view, &ep->account, op);
        if (status != UCS_ERR_UNREACHABLE) {
            return status;
        }
    }

    return uct_cuda_pool_ep_defer(ep, op);
}

static ucs_status_t refuse(const uct_cuda_pool_rkey_t *rkey, size_t iovcnt,
                           uint64_t remote, uint64_t length)
{
    if (iovcnt > 1) {
        uct_cuda_pool_error("an operation has %zu buffers, and the limit is 1",
                            iovcnt);
    } else if ((uct_rkey_t)rkey == UCT_INVALID_RKEY) {
        uct_cuda_pool_error("an operation has no remote key");
    } else {
        uct_cuda_pool_error("%" PRIu64 " bytes at 0x%" PRIx64 " are outside "
                            "their key's %" PRIu64 " at 0x%" PRIx64,
                            length, remote, rkey->key.ticket.length,
                            rkey->key.ticket.address);
    }

    return UCS_ERR_INVALID_PARAM;
}

static void grow(uct_cuda_pool_region_t *region, uint64_t address,
                 uint64_t length)
{
    uct_cuda_pool_survey_t survey;

    uct_cuda_pool_survey(address, length, &survey);
    (void)uct_cuda_pool_region_grow(region, address, length, &survey);
}

/* In place: copying a struct that was just written stalls the CPU. */
static UCS_F_ALWAYS_INLINE void init_op(const uct_iov_t *iov, uint64_t remote,
                                        uct_rkey_t rkey, uct_completion_t *comp,
                                        bool is_get, uct_cuda_pool_op_t *op)
{
    uct_cuda_pool_region_t *region = uct_cuda_pool_memh_region(iov->memh);

    *op = (uct_cuda_pool_op_t){.rkey          = (uct_cuda_pool_rkey_t *)rkey,
                               .region        = region,
                               .context       = region ? region->context : NULL,
                               .local         = (uintptr_t)iov->buffer,
                               .remote        = remote,
                               .length        = iov->length * iov->count,
                               .comp          = comp,
                               .is_get        = is_get,
                               .is_for_driver = region && region->is_managed};
}

static bool is_within_key(const uct_cuda_pool_op_t *op)
{
    return ((uct_rkey_t)op->rkey != UCT_INVALID_RKEY) &&
           uct_cuda_pool_range_holds(op->rkey->key.ticket.address,
                                     op->rkey->key.ticket.length, op->remote,
                                     op->length);
}

static bool is_held_back(const uct_cuda_pool_ep_t *ep)
{
    return ep->is_fenced || (ep->peer_failure != UCS_OK);
}

static UCS_F_NOINLINE ucs_status_t zcopy(uct_cuda_pool_ep_t *ep,
                                         const uct_iov_t *iov, size_t iovcnt,
                                         uint64_t remote, uct_rkey_t rkey,
                                         uct_completion_t *comp, bool is_get)
{
    uct_cuda_pool_op_t op;
    ucs_status_t status;

    if (iovcnt == 0) {
        return UCS_OK;
    }

    init_op(iov, remote, rkey, comp, is_get, &op);
    if ((op.length == 0) && (iovcnt == 1)) {
        return UCS_OK;
    }

    if ((iovcnt > 1) || !is_within_key(&op)) {
        return refuse(op.rkey, iovcnt, remote, op.length);
    }

    if ((op.region != NULL) &&
        !uct_cuda_pool_region_holds(op.region, op.local, op.length)) {
        grow(op.region, op.local, op.length);
    }

    status = is_held_back(ep) ? post_behind_fence(ep, &op) : dispatch(ep, &op);
    if (status != UCS_OK) {
        uct_cuda_pool_ep_note_failure(ep, status, false);
        return status;
    }

    return UCS_INPROGRESS;
}

/*
 * All that most operations of a burst need. It keeps the operation in
 * registers: stores would queue behind UCP's, which miss the cache.
 */
static UCS_F_ALWAYS_INLINE bool join_burst(uct_cuda_pool_ep_t *ep,
                                           const uct_iov_t *iov, size_t iovcnt,
                                           uint64_t remote, uct_rkey_t rkey,
                                           uct_completion_t *comp, bool is_get)
{
    uct_cuda_pool_op_t op;

    if (ucs_unlikely((iovcnt != 1) || (ep->only_queue == NULL) ||
                     is_held_back(ep))) {
        return false;
    }

    init_op(iov, remote, rkey, comp, is_get, &op);
    return ucs_likely((op.length > 0) && is_within_key(&op) &&
                      (op.region != NULL) &&
                      uct_cuda_pool_region_holds(op.region, op.local,
                                                 op.length)) &&
           uct_cuda_pool_direct_join(ep->only_queue, &ep->account, &op);
}

ucs_status_t uct_cuda_pool_ep_put_zcopy(uct_ep_h tl_ep, const uct_iov_t *iov,
                                        size_t iovcnt, uint64_t remote_addr,
                                        uct_rkey_t rkey, uct_completion_t *comp)
{
    uct_cuda_pool_ep_t *ep = uct_cuda_pool_ep(tl_ep);

    return join_burst(ep, iov, iovcnt, remote_addr, rkey, comp, false) ?
                   UCS_INPROGRESS :
                   zcopy(ep, iov, iovcnt, remote_addr, rkey, comp, false);
}

ucs_status_t uct_cuda_pool_ep_get_zcopy(uct_ep_h tl_ep, const uct_iov_t *iov,
                                        size_t iovcnt, uint64_t remote_addr,
                                        uct_rkey_t rkey, uct_completion_t *comp)
{
    uct_cuda_pool_ep_t *ep = uct_cuda_pool_ep(tl_ep);

    return join_burst(ep, iov, iovcnt, remote_addr, rkey, comp, true) ?
                   UCS_INPROGRESS :
                   zcopy(ep, iov, iovcnt, remote_addr, rkey, comp, true);
}
