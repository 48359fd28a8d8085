/* SPDX-License-Identifier: BSD-3-Clause */

/* Put and get: checks an operation, and sends it down the lane for its path. */

#include "ep_rma.h"
#include "copy/kernel.h"
#include "import/map.h"
#include "mem/host.h"

#include <inttypes.h>
#include <string.h>

/* On the key's own GPU if there is one, which saves a hop. */
static uct_cuda_pool_context_t *choose_host_context(const uint8_t *gpu)
{
    int device = cuda_util_device_find(gpu);
    uct_cuda_pool_context_t *context =
            (device >= 0) ? uct_cuda_pool_context_of_device(device) : NULL;
    CUcontext handle;

    if (context == NULL) {
        context = uct_cuda_pool_context_guess(UCS_SYS_DEVICE_ID_UNKNOWN);
    }

    /* With none, UCP comes here only under UCX_CUDA_POOL_HOST_BUFFERS=on. */
    if ((context == NULL) &&
        (uct_cuda_pool_log_result(
                 UCS_LOG_LEVEL_ERROR, "creating a context",
                 cuda_util_context_of_device((device >= 0) ? device : 0,
                                             &handle)) == CUDA_SUCCESS) &&
        ((context = uct_cuda_pool_context_get(handle, NULL)) != NULL)) {
        uct_cuda_pool_kernel_load(context);
    }

    return context;
}

/* A host buffer has no registration, so the driver is asked each time. */
static bool find_host_context(uct_cuda_pool_op_t *op)
{
    uct_cuda_pool_rkey_t *rkey = uct_cuda_pool_rkey_of(op->target);
    uct_cuda_pool_host_t host;

    op->context = rkey->host_context;
    if ((op->context == NULL) || !uct_cuda_pool_context_is_alive(op->context)) {
        rkey->host_context = op->context = choose_host_context(rkey->key.gpu);
    }

    if (op->context == NULL) {
        return false;
    }

    host = uct_cuda_pool_host_query(op->context, op->local, op->length);
    op->is_on_host  = true;
    op->is_pageable = host.is_pageable;
    op->is_at_base  = host.is_at_base;
    /* The driver's copies are never joined. */
    op->is_for_driver = !host.suits_kernel || host.is_at_base;
    return true;
}

/* The registration's context has gone, or it never had one. */
static bool find_context(uct_cuda_pool_op_t *op)
{
    uct_cuda_pool_mem_t mem;

    (void)uct_cuda_pool_mem_query(op->local, &mem);
    if ((op->region == NULL) && (mem.pointer.kind == CUDA_UTIL_KIND_HOST)) {
        return find_host_context(op);
    }

    op->context = uct_cuda_pool_mem_copy_context(&mem, NULL);
    if (op->context == NULL) {
        uct_cuda_pool_error("the local buffer 0x%" PRIx64 " is not CUDA memory",
                            op->local);
        return false;
    }

    op->is_for_driver = !uct_cuda_pool_mem_suits_kernel(&mem, op->context);
    if ((op->region != NULL) &&
        (op->region->is_for_driver || !op->is_for_driver)) {
        op->region->context = op->context;
    }

    return true;
}

/* A buffer that is on no GPU can as well be copied from the owner's. */
static uct_cuda_pool_view_t *find_view(uct_cuda_pool_op_t *op)
{
    uct_cuda_pool_rkey_t *rkey = uct_cuda_pool_rkey_of(op->target);
    uct_cuda_pool_view_t *view = uct_cuda_pool_rkey_view(rkey, op->context);
    uct_cuda_pool_context_t *context;

    if (ucs_likely(!op->is_for_driver) || (view == NULL) ||
        (view->link != UCT_CUDA_POOL_LINK_NONE) ||
        ((context = uct_cuda_pool_context_of_device(
                  view->pair->remote_device)) == NULL)) {
        return view;
    }

    op->context = context;
    op->is_away = true;
    return uct_cuda_pool_rkey_view(rkey, context);
}

static uct_cuda_pool_facts_t facts_of(const uct_cuda_pool_op_t *op,
                                      const uct_cuda_pool_view_t *view,
                                      double now)
{
    uct_cuda_pool_rkey_t *rkey = uct_cuda_pool_rkey_of(op->target);
    uct_cuda_pool_facts_t facts;

    /* The owner would map our buffer, which pays only if that is used again. */
    if (ucs_unlikely(rkey->is_short_lived) &&
        ((op->region == NULL) ||
         !atomic_exchange(&op->region->has_met_short_lived, true))) {
        rkey->is_local_new = true;
    }

    facts = uct_cuda_pool_rkey_facts(rkey, view->link, now >= view->retry_at);
    facts.size        = op->length;
    facts.count       = 1;
    facts.is_get      = op->is_get;
    facts.is_pageable = op->is_pageable;
    facts.has_nvlink  = cuda_util_links_get()->has_nvlink;
    facts.has_bounce  = !view->pair->has_lacked_bounce;
    if ((op->region != NULL) && !rkey->is_local_new) {
        facts.local = op->region->memory;
    }

    return facts;
}

static ucs_status_t post_mapped(uct_cuda_pool_ep_t *ep,
                                const uct_cuda_pool_op_t *op,
                                uct_cuda_pool_view_t *view, double now)
{
    uct_cuda_pool_queue_t *queue = uct_cuda_pool_queue_get(
            &ep->worker->copier, op->context, view->pair,
            op->is_on_host ? UCT_CUDA_POOL_LINK_HOST : view->link);
    ucs_status_t status;
    unsigned generation;

    if (ucs_unlikely(queue == NULL)) {
        return UCS_ERR_NO_MEMORY;
    }

    /*
     * Behind a fence, only the queue with all earlier operations keeps order.
     */
    if ((ep->is_fenced && !op->is_staged && (queue != ep->only_queue)) ||
        uct_cuda_pool_queue_is_full(queue)) {
        return UCS_ERR_NO_PROGRESS;
    }

    status =
            uct_cuda_pool_map_op(op, view, now, ep->waiting_since, &generation);
    if (status != UCS_OK) {
        return status;
    }

    if (queue != ep->only_queue) {
        ep->only_queue = (ep->poster.group_count == 0) ? queue : NULL;
    }

    status = uct_cuda_pool_op_post(op, view, generation, queue, &ep->poster);
    if (op->is_in_list) {
        uct_cuda_pool_queue_lengthen(queue);
    } else if (status == UCS_OK) {
        uct_cuda_pool_queue_kick(queue, op->length);
    }

    return status;
}

static ucs_status_t post_relayed(uct_cuda_pool_ep_t *ep, uct_cuda_pool_op_t *op,
                                 const uct_cuda_pool_view_t *view)
{
    if (ep->is_cancelled) {
        return UCS_ERR_CANCELED;
    }

    if (ep->is_fenced && !op->is_staged) {
        return UCS_ERR_NO_PROGRESS;
    }

    /* The relay's own kernels and detours are for GPU memory. */
    op->is_for_driver |= op->is_on_host;
    ep->only_queue = NULL;
    return uct_cuda_pool_relay_post(&ep->worker->relay, &ep->poster, op, view);
}

ucs_status_t uct_cuda_pool_ep_dispatch(uct_cuda_pool_ep_t *ep,
                                       uct_cuda_pool_op_t *op, double now)
{
    uct_cuda_pool_facts_t facts;
    uct_cuda_pool_view_t *view;
    uct_cuda_pool_path_t path;
    ucs_status_t status;

    if (ucs_unlikely(ep->peer_failure != UCS_OK)) {
        return ep->peer_failure;
    }

    /*
     * Pool and VMM memory outlive a reset. Only a first launch looks for one.
     */
    if (ucs_unlikely((op->context == NULL) ||
                     ((ep->poster.group_count == 0) &&
                      !uct_cuda_pool_context_is_alive(op->context))) &&
        !(ep->worker->is_for_host ? find_host_context(op) : find_context(op))) {
        return UCS_ERR_INVALID_PARAM;
    }

    view = find_view(op);
    if (ucs_unlikely(view == NULL)) {
        return UCS_ERR_NO_MEMORY;
    }

    facts = facts_of(op, view, now);
    path  = uct_cuda_pool_select(&uct_cuda_pool_config, &facts);
    if (ucs_likely(path == UCT_CUDA_POOL_PATH_MAPPED)) {
        status = post_mapped(ep, op, view, now);
        if (ucs_likely(status != UCS_ERR_UNREACHABLE)) {
            return status;
        }

        facts.remote = UCT_CUDA_POOL_MEMORY_PRIVATE;
        path         = uct_cuda_pool_select(&uct_cuda_pool_config, &facts);
    } else if (path == UCT_CUDA_POOL_PATH_STAGED) {
        return uct_cuda_pool_ep_stage(ep, op);
    } else if (view->link == UCT_CUDA_POOL_LINK_NONE) {
        uct_cuda_pool_fallback(UCT_CUDA_POOL_CAUSE_NO_PEER_ACCESS, NULL);
    } else if (facts.is_short_lived) {
        uct_cuda_pool_fallback(UCT_CUDA_POOL_CAUSE_SHORT_LIVED, NULL);
    }

    return (path == UCT_CUDA_POOL_PATH_UCX) ? UCS_ERR_UNREACHABLE :
                                              post_relayed(ep, op, view);
}

ucs_status_t uct_cuda_pool_op_refuse(const uct_cuda_pool_op_t *op,
                                     size_t iovcnt)
{
    if (iovcnt > 1) {
        uct_cuda_pool_error("an operation has %zu buffers, and the limit is 1",
                            iovcnt);
    } else if ((uct_rkey_t)op->target == UCT_INVALID_RKEY) {
        uct_cuda_pool_error("an operation has no remote key");
    } else {
        uct_cuda_pool_error("%" PRIu64 " bytes at 0x%" PRIx64 " are outside "
                            "their key's %" PRIu64 " at 0x%" PRIx64,
                            op->length, op->remote, op->target->length,
                            op->target->address);
    }

    return UCS_ERR_INVALID_PARAM;
}

void uct_cuda_pool_op_cover(const uct_cuda_pool_op_t *op)
{
    uct_cuda_pool_range_t range;

    if ((op->region != NULL) &&
        !uct_cuda_pool_region_holds(op->region, op->local, op->length)) {
        uct_cuda_pool_range_query(op->local, op->length, &range);
        (void)uct_cuda_pool_region_grow(op->region, op->local, op->length,
                                        &range);
    }
}

/* The domain for host buffers reaches this process's own with no key. */
static ucs_status_t copy_on_host(uct_cuda_pool_ep_t *ep,
                                 const uct_cuda_pool_op_t *op)
{
    memmove((void *)(op->is_get ? op->local : op->remote),
            (const void *)(op->is_get ? op->remote : op->local), op->length);
    uct_cuda_pool_ep_count(ep, op->is_get, op->length, UCS_OK);
    return UCS_OK;
}

static ucs_status_t start(uct_cuda_pool_ep_t *ep, uct_cuda_pool_op_t *op,
                          size_t iovcnt)
{
    uint64_t length = op->length;
    ucs_status_t status;

    if (iovcnt > 1) {
        return uct_cuda_pool_op_refuse(op, iovcnt);
    }

    if (length == 0) {
        return UCS_OK;
    }

    if (((uct_rkey_t)op->target == UCT_INVALID_RKEY) && ep->peer->is_self &&
        (ep->remote.flags & UCT_CUDA_POOL_ADDRESS_FOR_HOST)) {
        return copy_on_host(ep, op);
    }

    if (!uct_cuda_pool_op_is_within_key(op)) {
        return uct_cuda_pool_op_refuse(op, iovcnt);
    }

    uct_cuda_pool_op_cover(op);
    status = uct_cuda_pool_ep_submit(ep, op);
    uct_cuda_pool_ep_count(ep, op->is_get, length, status);
    if (status == UCS_OK) {
        return UCS_INPROGRESS;
    }

    if (status != UCS_ERR_NO_RESOURCE) {
        uct_cuda_pool_ep_note_failure(ep, status, false);
    }

    return status;
}

ucs_status_t uct_cuda_pool_ep_zcopy(uct_cuda_pool_ep_t *ep,
                                    const uct_iov_t *iov, size_t iovcnt,
                                    uint64_t remote, uct_rkey_t rkey,
                                    uct_completion_t *comp, bool is_get)
{
    static const uct_iov_t empty;
    const uct_iov_t *first = (iovcnt > 0) ? iov : &empty;
    uct_cuda_pool_op_t op;
    ucs_status_t status;

    uct_cuda_pool_op_init(first, remote, rkey, comp, is_get, &op);
    status = start(ep, &op, iovcnt);
    uct_cuda_pool_trace_data(
            "%s %zu bytes at 0x%" PRIx64 ", local %p: %s%s",
            is_get ? "get" : "put", first->length * first->count, remote,
            first->buffer, ucx.ucs_status_string(status),
            ((status == UCS_INPROGRESS) && ep->is_blocked) ? ", deferred" : "");
    return status;
}
