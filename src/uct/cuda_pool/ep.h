/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The endpoint. Its operations go down lanes, each of which keeps its own
 * order: a copy queue for each pair of GPUs, and a channel to the owner. One
 * that cannot go yet is deferred, with all behind it, and progress posts them.
 */

#ifndef UCT_CUDA_POOL_EP_H
#define UCT_CUDA_POOL_EP_H

#include "abi/stats.h"
#include "wire/address.h"
#include "worker.h"

/* The fragments of its operations with pageable buffers. */
typedef struct {
    ucs_list_link_t link;    /* in the worker's list, while it has any */
    ucs_list_link_t copying; /* by the CPU, and then to be sent or ended */
    ucs_list_link_t ready;   /* to be sent */
    ucs_list_link_t sent;
    unsigned frag_count;
    unsigned block_count;
    struct uct_cuda_pool_stage_block *block; /* being filled; may be NULL */
} uct_cuda_pool_stage_t;

typedef struct {
    uct_abi_ep_t base;
    uct_cuda_pool_worker_t *worker;
    uct_cuda_pool_poster_t poster;
    /*
     * The queue with all of its operations; NULL if none, or if not just one.
     */
    uct_cuda_pool_queue_t *only_queue;
    /* Operations from before a fence are in flight; other lanes must wait. */
    bool is_fenced;
    bool is_blocked; /* it has deferred operations or pending requests */
    bool is_cancelled;
    ucs_status_t peer_failure; /* fails everything from then on */

    ucs_list_link_t deferred;
    unsigned deferred_count;
    double waiting_since;    /* for the first of those */
    ucs_list_link_t pending; /* the caller's requests, for when there is room */
    bool is_calling_pending;
    ucs_list_link_t blocked_link;
    ucs_list_link_t flushes;
    unsigned flush_count;
    size_t flushed_groups; /* that those wait for */

    ucs_status_t last_failure;
    ucs_status_t unreported; /* the failure of an operation with no comp */
    unsigned failure_count;
    ucs_list_link_t link;
    ucs_list_link_t failed_link;
    bool is_handler_due;
    bool is_destroyed;  /* and freed once it is idle */
    unsigned use_count; /* by calls whose callbacks may destroy it */

    uct_cuda_pool_stage_t stage;
    uct_cuda_pool_address_t remote;
    uct_cuda_pool_peer_t *peer;
} uct_cuda_pool_ep_t;

static inline uct_cuda_pool_ep_t *uct_cuda_pool_ep(uct_ep_h tl_ep)
{
    return ucs_container_of(tl_ep, uct_cuda_pool_ep_t, base.super);
}

/* For UCX's statistics: what has become of a put or get that was asked for. */
static inline void uct_cuda_pool_ep_count(const uct_cuda_pool_ep_t *ep,
                                          bool is_get, uint64_t bytes,
                                          ucs_status_t status)
{
    if (ucs_likely(ep->base.stats == NULL)) {
        return;
    }

    if (status == UCS_OK) {
        uct_cuda_pool_abi_count(ep->base.stats, is_get ? "get" : "put", 1);
        uct_cuda_pool_abi_count(ep->base.stats, "bytes_zcopy", bytes);
    } else if (status == UCS_ERR_NO_RESOURCE) {
        uct_cuda_pool_abi_count(ep->base.stats, "no_res", 1);
    }
}

/* ep.c: its life and its failures. */

ucs_status_t uct_cuda_pool_ep_create(const uct_ep_params_t *params,
                                     uct_ep_h *ep_p);

void uct_cuda_pool_ep_destroy(uct_ep_h tl_ep);

/* Ends a use, and frees the endpoint if it is destroyed and idle. */
void uct_cuda_pool_ep_put(uct_cuda_pool_ep_t *ep);

ucs_status_t uct_cuda_pool_ep_check(uct_ep_h tl_ep, unsigned flags,
                                    uct_completion_t *comp);

int uct_cuda_pool_ep_is_connected(uct_ep_h tl_ep,
                                  const uct_abi_connected_params_t *params);

/* Logs an operation's failure and acts on it. `is_silent`: it had no comp. */
void uct_cuda_pool_ep_note_failure(uct_cuda_pool_ep_t *ep, ucs_status_t status,
                                   bool is_silent);

void uct_cuda_pool_ep_call_error_handler(uct_cuda_pool_ep_t *ep);

/* ep_burst.c and ep_rma.c: put and get. */

ucs_status_t uct_cuda_pool_ep_put_zcopy(uct_ep_h tl_ep, const uct_iov_t *iov,
                                        size_t iovcnt, uint64_t remote_addr,
                                        uct_rkey_t rkey,
                                        uct_completion_t *comp);

ucs_status_t uct_cuda_pool_ep_get_zcopy(uct_ep_h tl_ep, const uct_iov_t *iov,
                                        size_t iovcnt, uint64_t remote_addr,
                                        uct_rkey_t rkey,
                                        uct_completion_t *comp);

/* Either of them, the long way. */
ucs_status_t uct_cuda_pool_ep_zcopy(uct_cuda_pool_ep_t *ep,
                                    const uct_iov_t *iov, size_t iovcnt,
                                    uint64_t remote, uct_rkey_t rkey,
                                    uct_completion_t *comp, bool is_get);

/* Sends it down its lane. UCS_ERR_NO_PROGRESS if it has to wait. */
ucs_status_t uct_cuda_pool_ep_dispatch(uct_cuda_pool_ep_t *ep,
                                       uct_cuda_pool_op_t *op, double now);

/* ep_list.c: scatter-gather. */

/* What one launch can take. UCP cuts a longer list. */
#define UCT_CUDA_POOL_MAX_LIST UCT_CUDA_POOL_LONG_BATCH_PIECES

ucs_status_t uct_cuda_pool_ep_post_list(uct_ep_h tl_ep,
                                        const uct_cuda_pool_list_t *list,
                                        uct_completion_t *comp);

/* ep_stage.c: pageable buffers. */

void uct_cuda_pool_stage_init(uct_cuda_pool_stage_t *stage);

/* As uct_cuda_pool_ep_dispatch(). What has to wait is left in `op`. */
ucs_status_t uct_cuda_pool_ep_stage(uct_cuda_pool_ep_t *ep,
                                    uct_cuda_pool_op_t *op);

unsigned uct_cuda_pool_stages_progress(uct_cuda_pool_worker_t *worker);

/* In how many seconds progress may have work that no wakeup would announce. */
double uct_cuda_pool_stages_arm(const uct_cuda_pool_worker_t *worker);

/* Of a cancelled endpoint: finishes the CPU's copies that have started. */
void uct_cuda_pool_stage_let_go(uct_cuda_pool_stage_t *stage);

/* After the copier's and the relay's. Calls no completion. */
void uct_cuda_pool_stages_cleanup(uct_cuda_pool_worker_t *worker);

/* ep_order.c: deferred operations, pending requests, flush and fence. */

/* Whether it takes one more operation or list. */
bool uct_cuda_pool_ep_has_room(const uct_cuda_pool_ep_t *ep);

/*
 * Dispatches or defers it. UCS_ERR_NO_RESOURCE without room, except within a
 * list, which cannot be taken in part.
 */
ucs_status_t uct_cuda_pool_ep_submit(uct_cuda_pool_ep_t *ep,
                                     uct_cuda_pool_op_t *op);

ucs_status_t uct_cuda_pool_ep_flush(uct_ep_h tl_ep, unsigned flags,
                                    uct_completion_t *comp);

ucs_status_t uct_cuda_pool_ep_fence(uct_ep_h tl_ep, unsigned flags);

/* The same, as a part of the interface's. */
ucs_status_t uct_cuda_pool_ep_add_fence(uct_cuda_pool_ep_t *ep);

ucs_status_t uct_cuda_pool_ep_pending_add(uct_ep_h tl_ep,
                                          uct_pending_req_t *req,
                                          unsigned flags);

void uct_cuda_pool_ep_pending_purge(uct_ep_h tl_ep,
                                    uct_pending_purge_callback_t callback,
                                    void *arg);

/*
 * Posts what the worker's endpoints have deferred. Returns how much that was.
 */
unsigned uct_cuda_pool_eps_resume(uct_cuda_pool_worker_t *worker);

/* In how many seconds to try that again. */
double uct_cuda_pool_eps_retry_delay(const uct_cuda_pool_worker_t *worker);

/* Completes the flushes that waited for this group last. */
void uct_cuda_pool_ep_on_group_close(const uct_cuda_pool_group_t *group);

void uct_cuda_pool_ep_drop_deferred(uct_cuda_pool_ep_t *ep);

#endif
