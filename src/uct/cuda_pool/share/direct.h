/* SPDX-License-Identifier: BSD-3-Clause */

/* Copies that this process makes itself, through a key's mapping. */

#ifndef UCT_CUDA_POOL_DIRECT_H
#define UCT_CUDA_POOL_DIRECT_H

#include "import.h"
#include "region.h"

#include <cuda_pool/copy/queue.h>

/* A put or a get. The remote range is not empty and lies inside the key's. */
typedef struct {
    uct_cuda_pool_rkey_t *rkey;
    uct_cuda_pool_region_t *region; /* of the local buffer; may be NULL */
    uct_cuda_pool_context_t *context;
    uint64_t local;
    uint64_t length; /* between them, or GCC loads both at once and stalls */
    uint64_t remote;
    uct_completion_t *comp;
    bool is_get;
    bool is_for_driver; /* the local buffer does not suit the kernel */
    bool is_part;       /* more of the same operation follows */
} uct_cuda_pool_op_t;

/* The op's range is mapped, and `claim` keeps it so. */
static UCS_F_ALWAYS_INLINE void
uct_cuda_pool_direct_add(uct_cuda_pool_queue_t *queue, int claim,
                         const uct_cuda_pool_view_t *view,
                         const uct_cuda_pool_op_t *op)
{
    uint64_t mapped = op->remote +
                      atomic_load_explicit(&view->offset, memory_order_relaxed);

    uct_cuda_pool_queue_post(
            queue, claim,
            (uct_cuda_pool_span_t){op->is_get ? op->local : mapped,
                                   op->is_get ? mapped : op->local, op->length},
            !op->is_part, op->comp);
}

/* UCS_OK once it is queued; otherwise as uct_cuda_pool_import(). */
static UCS_F_ALWAYS_INLINE ucs_status_t uct_cuda_pool_direct_post(
        uct_cuda_pool_queue_t *queue, uct_cuda_pool_view_t *view,
        uct_cuda_pool_account_t *account, const uct_cuda_pool_op_t *op)
{
    uct_cuda_pool_cause_t cause;
    ucs_status_t status;
    int claim;

    claim = uct_cuda_pool_queue_claim(queue, &op->rkey->guard, account,
                                      op->length,
                                      op->is_for_driver || view->is_for_driver);
    if (claim < 0) {
        return UCS_ERR_NO_MEMORY;
    }

    if (!uct_cuda_pool_view_is_ready(op->rkey, view, op->remote, op->length)) {
        status = uct_cuda_pool_import(op->rkey, view, op->remote, op->length,
                                      &cause);
        if (status != UCS_OK) {
            return status;
        }
    }

    uct_cuda_pool_direct_add(queue, claim, view, op);
    return UCS_OK;
}

/*
 * Queues it only if that needs no call: its range is mapped, and the open batch
 * has a claim on its key, which also shows that the queue is for the key's GPU.
 */
static UCS_F_ALWAYS_INLINE bool
uct_cuda_pool_direct_join(uct_cuda_pool_queue_t *queue,
                          const uct_cuda_pool_account_t *account,
                          const uct_cuda_pool_op_t *op)
{
    uct_cuda_pool_view_t *view =
            uct_cuda_pool_rkey_find_view(op->rkey, op->context);
    int claim;

    if (ucs_unlikely((queue->stream.context != op->context) || (view == NULL) ||
                     view->needs_relay)) {
        return false;
    }

    claim = uct_cuda_pool_queue_find_claim(
            queue, &op->rkey->guard, account, op->length,
            op->is_for_driver || view->is_for_driver);
    if (ucs_unlikely((claim < 0) ||
                     !uct_cuda_pool_view_is_ready(op->rkey, view, op->remote,
                                                  op->length))) {
        return false;
    }

    uct_cuda_pool_direct_add(queue, claim, view, op);
    return true;
}

#endif
