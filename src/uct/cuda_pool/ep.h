/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The endpoint. Its operations go down lanes, each of which keeps its own
 * order: a copy queue for each pair of GPUs, and a channel to the owner.
 */

#ifndef UCT_CUDA_POOL_EP_H
#define UCT_CUDA_POOL_EP_H

#include "iface.h"

typedef struct {
    uct_ep_t super;
    uct_cuda_pool_iface_t *iface;
    uct_cuda_pool_account_t account;

    /* The queue with all of its operations; NULL if none, or if not just one.
     */
    uct_cuda_pool_queue_t *only_queue;
    /* Operations from before a fence are in flight; other lanes must wait. */
    bool is_fenced;
    bool is_resuming;
    ucs_list_link_t deferred;

    ucs_status_t peer_failure; /* fails everything from then on */
    ucs_status_t last_failure;
    ucs_status_t unreported; /* the failure of an operation with no comp */
    unsigned failure_count;

    ucs_list_link_t link;
    ucs_list_link_t failed_link;
    bool is_handler_due;
    bool is_destroyed; /* and freed once it is idle */
    uct_cuda_pool_address_t remote;
    uct_cuda_pool_peer_t *peer;
} uct_cuda_pool_ep_t;

static inline uct_cuda_pool_ep_t *uct_cuda_pool_ep(uct_ep_h tl_ep)
{
    return ucs_derived_of(tl_ep, uct_cuda_pool_ep_t);
}

/* ep.c: its life and its failures. */

ucs_status_t uct_cuda_pool_ep_create(const uct_ep_params_t *params,
                                     uct_ep_h *ep_p);
void uct_cuda_pool_ep_destroy(uct_ep_h tl_ep);
ucs_status_t uct_cuda_pool_ep_check(uct_ep_h tl_ep, unsigned flags,
                                    uct_completion_t *comp);
int uct_cuda_pool_ep_is_connected(uct_ep_h tl_ep,
                                  const uct_abi_connected_params_t *params);
ucs_status_t uct_cuda_pool_ep_pending_add(uct_ep_h tl_ep,
                                          uct_pending_req_t *req,
                                          unsigned flags);
void uct_cuda_pool_ep_pending_purge(uct_ep_h tl_ep,
                                    uct_pending_purge_callback_t callback,
                                    void *arg);

/* Logs an operation's failure and acts on it. `is_silent`: it had no comp. */
void uct_cuda_pool_ep_note_failure(uct_cuda_pool_ep_t *ep, ucs_status_t status,
                                   bool is_silent);

void uct_cuda_pool_ep_call_error_handler(uct_cuda_pool_ep_t *ep);

/* ep_rma.c: put and get. */

ucs_status_t uct_cuda_pool_ep_put_zcopy(uct_ep_h tl_ep, const uct_iov_t *iov,
                                        size_t iovcnt, uint64_t remote_addr,
                                        uct_rkey_t rkey,
                                        uct_completion_t *comp);
ucs_status_t uct_cuda_pool_ep_get_zcopy(uct_ep_h tl_ep, const uct_iov_t *iov,
                                        size_t iovcnt, uint64_t remote_addr,
                                        uct_rkey_t rkey,
                                        uct_completion_t *comp);

/* Sends it down its lane, whatever the fences. UCS_OK once it is queued. */
ucs_status_t uct_cuda_pool_ep_dispatch(uct_cuda_pool_ep_t *ep,
                                       uct_cuda_pool_op_t *op);

/* ep_order.c: flush and fence. */

ucs_status_t uct_cuda_pool_ep_flush(uct_ep_h tl_ep, unsigned flags,
                                    uct_completion_t *comp);
ucs_status_t uct_cuda_pool_ep_fence(uct_ep_h tl_ep, unsigned flags);

/* Keeps an operation until those before the last fence have completed. */
ucs_status_t uct_cuda_pool_ep_defer(uct_cuda_pool_ep_t *ep,
                                    const uct_cuda_pool_op_t *op);

/* With nothing in flight: posts what was deferred, up to the next fence. */
void uct_cuda_pool_ep_resume(uct_cuda_pool_ep_t *ep);

void uct_cuda_pool_ep_drop_deferred(uct_cuda_pool_ep_t *ep);

#endif
