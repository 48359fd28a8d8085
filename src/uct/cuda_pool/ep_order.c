/* SPDX-License-Identifier: BSD-3-Clause */

/* Flush and fence, across an endpoint's lanes. */

#include "base/identity.h"
#include "base/log.h"
#include "ep.h"

#include <stdlib.h>

typedef enum {
    STEP_OPERATION,
    STEP_FLUSH,
    STEP_FENCE
} step_type_t;

/* Something posted behind a fence. A flush uses only the op's completion. */
typedef struct {
    ucs_list_link_t link;
    step_type_t type;
    uct_cuda_pool_op_t op;
    unsigned failure_count;
} step_t;

/* Completes when a marker has come out of each lane. */
typedef struct {
    uct_completion_t markers;
    uct_cuda_pool_ep_t *ep;
    uct_completion_t *comp;
    unsigned failure_count;
} flush_t;

/* A flush fails if an operation did meanwhile, or had no other way to tell. */
static ucs_status_t flush_status(uct_cuda_pool_ep_t *ep, unsigned failure_count)
{
    ucs_status_t status = ep->unreported;

    if (status != UCS_OK) {
        ep->unreported        = UCS_OK;
        ep->iface->unreported = UCS_OK;
    } else if (ep->failure_count != failure_count) {
        status = ep->last_failure;
    }

    /* Cancelling is asked of an endpoint that is known to have failed. */
    return ep->account.is_cancelled ? UCS_OK : status;
}

static void on_flushed(uct_completion_t *markers)
{
    flush_t *flush = ucs_container_of(markers, flush_t, markers);

    uct_completion_update_status(flush->comp, markers->status);
    uct_cuda_pool_complete(flush->comp,
                           flush_status(flush->ep, flush->failure_count));
    free(flush);
}

static void count_marker(flush_t *flush, ucs_status_t status)
{
    flush->markers.count += (status == UCS_OK);
    uct_completion_update_status(&flush->markers, status);
}

static ucs_status_t start_flush(uct_cuda_pool_ep_t *ep, uct_completion_t *comp,
                                unsigned failure_count)
{
    flush_t *flush = uct_cuda_pool_calloc(sizeof(*flush), "a flush");
    uct_cuda_pool_channel_t *channel;
    uct_cuda_pool_queue_t *queue;

    if (flush == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *flush = (flush_t){{on_flushed, 0, UCS_OK}, ep, comp, failure_count};
    ucs_list_for_each(queue, &ep->iface->copier.queues, link) {
        if ((ep->only_queue == NULL) ? !uct_cuda_pool_queue_is_idle(queue) :
                                       (ep->only_queue == queue)) {
            count_marker(flush, uct_cuda_pool_queue_flush(queue, &ep->account,
                                                          &flush->markers));
        }
    }

    /* Not every channel: another owner's may be waiting for its timeout. */
    ucs_list_for_each(channel, &ep->iface->relay.channels, link) {
        if ((ep->only_queue == NULL) &&
            uct_cuda_pool_channel_is_busy_for(channel, &ep->account)) {
            count_marker(flush,
                         uct_cuda_pool_channel_flush(channel, &ep->account,
                                                     &flush->markers));
        }
    }

    if (flush->markers.count == 0) {
        ucs_status_t status = flush->markers.status;

        free(flush);
        return (status == UCS_OK) ? flush_status(ep, failure_count) : status;
    }

    return UCS_INPROGRESS;
}

static ucs_status_t defer(uct_cuda_pool_ep_t *ep, step_type_t type,
                          const uct_cuda_pool_op_t *op)
{
    step_t *step = uct_cuda_pool_calloc(sizeof(*step), "a fenced operation");

    if (step == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *step = (step_t){
            .type = type, .op = *op, .failure_count = ep->failure_count};
    if (type == STEP_OPERATION) {
        uct_cuda_pool_guard_pin(&op->rkey->guard);
    }

    ucs_list_add_tail(&ep->deferred, &step->link);
    return UCS_OK;
}

static void free_step(step_t *step)
{
    if (step->type == STEP_OPERATION) {
        uct_cuda_pool_guard_unpin(&step->op.rkey->guard);
    }

    free(step);
}

ucs_status_t uct_cuda_pool_ep_defer(uct_cuda_pool_ep_t *ep,
                                    const uct_cuda_pool_op_t *op)
{
    return defer(ep, STEP_OPERATION, op);
}

void uct_cuda_pool_ep_drop_deferred(uct_cuda_pool_ep_t *ep)
{
    step_t *step, *next;

    ucs_list_for_each_safe(step, next, &ep->deferred, link) {
        free_step(step);
    }

    ucs_list_head_init(&ep->deferred);
}

ucs_status_t uct_cuda_pool_ep_flush(uct_ep_h tl_ep, unsigned flags,
                                    uct_completion_t *comp)
{
    uct_cuda_pool_ep_t *ep      = uct_cuda_pool_ep(tl_ep);
    const uct_cuda_pool_op_t op = {.comp = comp};
    ucs_status_t status;

    ep->account.is_cancelled |= (flags & UCT_FLUSH_FLAG_CANCEL) != 0;
    if ((ep->account.claims == 0) || uct_cuda_pool_self.is_forked) {
        return flush_status(ep, ep->failure_count);
    }

    if ((comp != NULL) && ucs_list_is_empty(&ep->deferred)) {
        return start_flush(ep, comp, ep->failure_count);
    }

    uct_cuda_pool_iface_launch(ep->iface);
    status = (comp == NULL) ? UCS_OK : defer(ep, STEP_FLUSH, &op);
    return (status == UCS_OK) ? UCS_INPROGRESS : status;
}

static void set_fence(uct_cuda_pool_ep_t *ep)
{
    ep->is_fenced = true;
    if (ep->only_queue != NULL) {
        uct_cuda_pool_queue_close_batch(ep->only_queue);
    } else {
        uct_cuda_pool_iface_launch(ep->iface);
    }
}

ucs_status_t uct_cuda_pool_ep_fence(uct_ep_h tl_ep, unsigned flags)
{
    uct_cuda_pool_ep_t *ep           = uct_cuda_pool_ep(tl_ep);
    const uct_cuda_pool_op_t nothing = {0};

    if (!ucs_list_is_empty(&ep->deferred) || ep->is_resuming) {
        return defer(ep, STEP_FENCE, &nothing);
    }

    if (ep->account.claims > 0) {
        set_fence(ep);
    }

    return UCS_OK;
}

static void take_step(uct_cuda_pool_ep_t *ep, step_t *step)
{
    ucs_status_t status;

    if (step->type == STEP_FLUSH) {
        status = start_flush(ep, step->op.comp, step->failure_count);
    } else {
        status = ep->account.is_cancelled ?
                         UCS_ERR_CANCELED :
                         uct_cuda_pool_ep_dispatch(ep, &step->op);
        if (status == UCS_OK) {
            return;
        }

        uct_cuda_pool_ep_note_failure(ep, status, step->op.comp == NULL);
    }

    if ((status != UCS_INPROGRESS) && (step->op.comp != NULL)) {
        uct_cuda_pool_complete(step->op.comp, status);
    }
}

void uct_cuda_pool_ep_resume(uct_cuda_pool_ep_t *ep)
{
    uct_cuda_pool_claim_t hold;
    bool is_at_fence = false;
    step_t *step;

    ep->only_queue = NULL;
    if (ucs_list_is_empty(&ep->deferred)) {
        ep->is_fenced = false;
        return;
    }

    /* A failed step's completion may post more, or destroy the endpoint. */
    uct_cuda_pool_claim_open(&hold, NULL, &ep->account);
    ep->is_resuming = true;
    while (!is_at_fence && !ucs_list_is_empty(&ep->deferred)) {
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): unlinked before free */
        step = ucs_list_extract_head(&ep->deferred, step_t, link);
        if (step->type == STEP_FENCE) {
            is_at_fence = (ep->account.claims > 1);
        } else {
            take_step(ep, step);
        }

        free_step(step);
    }

    ep->is_resuming = false;
    ep->is_fenced   = is_at_fence;
    uct_cuda_pool_iface_launch(ep->iface);
    uct_cuda_pool_claim_close(&hold);
}
