/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Put and get with a pageable buffer. Pinning it is no way: to unpin it again
 * waits for the application's kernels. So it is cut into fragments, each of
 * which the CPU copies to or from a pinned block, and a GPU from there.
 */

#include "base/clock.h"
#include "base/cpu_copy.h"
#include "ep.h"
#include "gpu/pinned.h"

#include <ucs/sys/math.h>

/* Enough for the CPU's copies and the GPU's to overlap. */
#define BLOCK_SIZE UCS_MBYTE
#define MAX_BLOCKS 32 /* of one endpoint */

#define FRAG_ALIGNMENT 256

/* Filled from the start, and given back with its last fragment. */
typedef struct uct_cuda_pool_stage_block {
    const uct_cuda_pool_context_t *context;
    char *memory;
    size_t used;
    unsigned frag_count;
} block_t;

typedef struct {
    ucs_list_link_t link;
    uct_cuda_pool_ep_t *ep;
    uct_cuda_pool_group_t group; /* empty; flushes and fences wait for it */
    block_t *block;
    void *buffer;           /* the application's */
    uct_completion_t *comp; /* likewise */
    uct_cuda_pool_op_t op;  /* between the block and the peer */
    uct_completion_t op_comp;
    bool is_sent; /* and that has ended */
    uct_cuda_pool_cpu_copy_t copy;
} frag_t;

void uct_cuda_pool_stage_init(uct_cuda_pool_stage_t *stage)
{
    ucs_list_head_init(&stage->copying);
    ucs_list_head_init(&stage->ready);
    ucs_list_head_init(&stage->sent);
}

static frag_t *first(ucs_list_link_t *frags)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): unlinked before free */
    return ucs_list_is_empty(frags) ? NULL : ucs_list_head(frags, frag_t, link);
}

static void move(frag_t *frag, ucs_list_link_t *frags)
{
    ucs_list_del(&frag->link);
    ucs_list_add_tail(frags, &frag->link);
}

static void on_sent(uct_completion_t *comp)
{
    frag_t *frag = ucs_container_of(comp, frag_t, op_comp);

    /* After a cancel the buffer may be the application's again. */
    if (frag->op.is_get && frag->ep->is_cancelled) {
        uct_completion_update_status(comp, UCS_ERR_CANCELED);
    }

    if (frag->op.is_get && (comp->status == UCS_OK)) {
        uct_cuda_pool_cpu_copy_start(&frag->copy, frag->buffer,
                                     (void *)frag->op.local, frag->op.length);
    }

    frag->is_sent = true;
    move(frag, &frag->ep->stage.copying);
}

/* Makes the current block one with room for `length` bytes. */
static ucs_status_t find_room(uct_cuda_pool_stage_t *stage,
                              const uct_cuda_pool_context_t *context,
                              size_t length)
{
    block_t *block = stage->block;

    if ((block != NULL) && (block->context == context) &&
        (block->used + length <= BLOCK_SIZE)) {
        return UCS_OK;
    }

    if (stage->block_count == MAX_BLOCKS) {
        return UCS_ERR_NO_PROGRESS;
    }

    /* With a gap at the end, or copies of two blocks could be joined. */
    block = uct_cuda_pool_calloc(sizeof(*block), "a pinned block");
    if ((block == NULL) ||
        ((block->memory = uct_cuda_pool_pinned_get(
                  context, BLOCK_SIZE + FRAG_ALIGNMENT)) == NULL)) {
        free(block);
        return UCS_ERR_NO_MEMORY;
    }

    block->context = context;
    stage->block   = block;
    ++stage->block_count;
    return UCS_OK;
}

/* Takes a fragment off the start of `op`. */
static ucs_status_t cut(uct_cuda_pool_ep_t *ep, uct_cuda_pool_op_t *op)
{
    uct_cuda_pool_stage_t *stage = &ep->stage;
    size_t length                = ucs_min(op->length, BLOCK_SIZE);
    frag_t *frag = uct_cuda_pool_calloc(sizeof(*frag), "a fragment");
    ucs_status_t status =
            frag ? find_room(stage, op->context, length) : UCS_ERR_NO_MEMORY;

    if (status != UCS_OK) {
        free(frag);
        return status;
    }

    frag->ep      = ep;
    frag->block   = stage->block;
    frag->buffer  = (void *)op->local;
    frag->comp    = op->comp;
    frag->op_comp = (uct_completion_t){on_sent, 1, UCS_OK};
    frag->op      = (uct_cuda_pool_op_t){.target  = op->target,
                                         .context = op->context,
                                         .local   = (uintptr_t)frag->block->memory +
                                                  frag->block->used,
                                         .length     = length,
                                         .remote     = op->remote,
                                         .comp       = &frag->op_comp,
                                         .is_get     = op->is_get,
                                         .is_on_host = true,
                                         .is_staged  = true};
    frag->block->used +=
            ucs_div_round_up(length, FRAG_ALIGNMENT) * FRAG_ALIGNMENT;
    ++frag->block->frag_count;
    if (stage->frag_count++ == 0) {
        ucs_list_add_tail(&ep->worker->staging_eps, &stage->link);
    }

    uct_cuda_pool_group_open(&frag->group, op->target, &ep->poster);
    ep->only_queue = NULL;
    ucs_list_add_tail(op->is_get ? &stage->ready : &stage->copying,
                      &frag->link);
    if (!op->is_get) {
        uct_cuda_pool_cpu_copy_start(&frag->copy, (void *)frag->op.local,
                                     frag->buffer, length);
    }

    op->local += length;
    op->remote += length;
    op->length -= length;
    /* The last fragment takes over the operation's own count. */
    if ((op->length > 0) && (op->comp != NULL)) {
        ++op->comp->count;
    }

    return UCS_OK;
}

/* Calls no completion. */
static void send_ready(uct_cuda_pool_ep_t *ep)
{
    uct_cuda_pool_stage_t *stage = &ep->stage;
    ucs_status_t status;
    frag_t *frag;

    while (((frag = first(&stage->copying)) != NULL) && !frag->is_sent &&
           !frag->copy.is_running) {
        move(frag, &stage->ready);
    }

    while ((frag = first(&stage->ready)) != NULL) {
        status = ep->is_cancelled ? UCS_ERR_CANCELED :
                                    uct_cuda_pool_ep_dispatch(
                                            ep, &frag->op, uct_cuda_pool_now());
        if (status == UCS_ERR_NO_PROGRESS) {
            return;
        }

        move(frag, &stage->sent);
        if (status != UCS_OK) {
            uct_cuda_pool_ep_note_failure(ep, status, false);
            uct_cuda_pool_complete(&frag->op_comp, status);
        }
    }
}

ucs_status_t uct_cuda_pool_ep_stage(uct_cuda_pool_ep_t *ep,
                                    uct_cuda_pool_op_t *op)
{
    ucs_status_t status = UCS_OK;

    if (ep->is_fenced) {
        return UCS_ERR_NO_PROGRESS;
    }

    while ((status == UCS_OK) && (op->length > 0)) {
        status = cut(ep, op);
    }

    send_ready(ep);
    /* Fragments that are under way will give their memory back. */
    return ((status != UCS_OK) && (ep->stage.frag_count > 0)) ?
                   UCS_ERR_NO_PROGRESS :
                   status;
}

static void end(frag_t *frag)
{
    uct_cuda_pool_ep_t *ep       = frag->ep;
    uct_cuda_pool_stage_t *stage = &ep->stage;
    ucs_status_t status          = frag->op_comp.status;
    block_t *block               = frag->block;

    if (--block->frag_count == 0) {
        stage->block = (stage->block == block) ? NULL : stage->block;
        --stage->block_count;
        uct_cuda_pool_pinned_put(block->context, block->memory);
        free(block);
    }

    ucs_list_del(&frag->link);
    if (--stage->frag_count == 0) {
        ucs_list_del(&stage->link);
    }

    if (status == UCS_OK) {
        uct_cuda_pool_count(&uct_cuda_pool_counters.staged_bytes,
                            frag->op.length);
    } else if (frag->comp == NULL) {
        uct_cuda_pool_ep_note_failure(ep, status, true);
    }

    uct_cuda_pool_group_end(&frag->group, UCT_CUDA_POOL_PATH_COPY);
    if ((frag->comp != NULL) && !ep->worker->is_closing) {
        uct_cuda_pool_complete(frag->comp, status);
    }

    uct_cuda_pool_group_close(&frag->group);
    free(frag);
}

static unsigned progress(uct_cuda_pool_ep_t *ep)
{
    unsigned count = 0;
    frag_t *frag;

    /* A completion may destroy the endpoint. */
    ++ep->use_count;
    send_ready(ep);
    for (; ((frag = first(&ep->stage.copying)) != NULL) && frag->is_sent &&
           !frag->copy.is_running;
         ++count) {
        end(frag);
    }

    /* Helping takes so long that the GPU and the owner would run dry. */
    if ((count == 0) && (frag != NULL) && ucs_list_is_empty(&ep->stage.sent)) {
        uct_cuda_pool_cpu_copies_help();
    }

    uct_cuda_pool_ep_put(ep);
    return count;
}

unsigned uct_cuda_pool_stages_progress(uct_cuda_pool_worker_t *worker)
{
    uct_cuda_pool_ep_t *ep, *next;
    unsigned count = 0;

    ucs_list_for_each_safe(ep, next, &worker->staging_eps, stage.link) {
        count += progress(ep);
    }

    return count;
}

double uct_cuda_pool_stages_arm(const uct_cuda_pool_worker_t *worker)
{
    double delay = UCT_CUDA_POOL_NEVER;
    const uct_cuda_pool_ep_t *ep;

    ucs_list_for_each(ep, &worker->staging_eps, stage.link) {
        if (!ucs_list_is_empty(&ep->stage.copying)) {
            return 0;
        }

        if (!ucs_list_is_empty(&ep->stage.ready)) {
            delay = ucs_min(delay, uct_cuda_pool_backoff(uct_cuda_pool_now() -
                                                         ep->waiting_since));
        }
    }

    return delay;
}

void uct_cuda_pool_stage_let_go(uct_cuda_pool_stage_t *stage)
{
    const frag_t *frag;

    ucs_list_for_each(frag, &stage->copying, link) {
        while (frag->copy.is_running) {
            uct_cuda_pool_cpu_copies_help();
        }
    }
}

void uct_cuda_pool_stages_cleanup(uct_cuda_pool_worker_t *worker)
{
    uct_cuda_pool_ep_t *ep, *next;
    frag_t *frag;

    ucs_list_for_each_safe(ep, next, &worker->staging_eps, stage.link) {
        ++ep->use_count;
        while (((frag = first(&ep->stage.copying)) != NULL) ||
               ((frag = first(&ep->stage.ready)) != NULL) ||
               ((frag = first(&ep->stage.sent)) != NULL)) {
            uct_completion_update_status(&frag->op_comp, UCS_ERR_CANCELED);
            end(frag);
        }

        uct_cuda_pool_ep_put(ep);
    }
}
