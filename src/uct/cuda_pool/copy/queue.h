/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Copies between one local context and one GPU, completed in order. A copy
 * posted to an idle queue starts at once, unless a detour expects more; those
 * behind it gather in a batch.
 */

#ifndef UCT_CUDA_POOL_QUEUE_H
#define UCT_CUDA_POOL_QUEUE_H

#include "gather.h"
#include "prefetch.h"
#include "stream.h"

typedef struct {
    ucs_list_link_t link;
    uint64_t gpu_tag;
    uint64_t kernel_max_size;
    size_t *busy_batches; /* the count that all queues of a copier share */

    /* A batch passes through these, and ends among the spares. */
    uct_cuda_pool_batch_t *open;
    ucs_list_link_t waiting;
    ucs_list_link_t running;
    ucs_list_link_t ended;
    ucs_list_link_t spare;
    unsigned spare_count;
    uct_cuda_pool_manifest_t *spare_manifest; /* may be NULL */

    uct_cuda_pool_gather_t gather;
    uct_cuda_pool_stream_t stream;
    uct_cuda_pool_trail_t trail;
} uct_cuda_pool_queue_t;

uct_cuda_pool_queue_t *
uct_cuda_pool_queue_create(const uct_cuda_pool_context_t *context,
                           uint64_t gpu_tag, bool is_one_gpu,
                           size_t *busy_batches);

/* Operations that are left are dropped, without their completions. */
void uct_cuda_pool_queue_destroy(uct_cuda_pool_queue_t *queue);

/* Launches what is waiting, as far as the stream has room. */
void uct_cuda_pool_queue_launch(uct_cuda_pool_queue_t *queue);

/* What is posted next starts only after all that came before. */
void uct_cuda_pool_queue_close_batch(uct_cuda_pool_queue_t *queue);

/* After the first post to an idle queue. */
void uct_cuda_pool_queue_begin_burst(uct_cuda_pool_queue_t *queue);

unsigned uct_cuda_pool_queue_progress(uct_cuda_pool_queue_t *queue);

/* UCS_ERR_BUSY if progress has work; otherwise `wake` is called when it has. */
ucs_status_t uct_cuda_pool_queue_arm(uct_cuda_pool_queue_t *queue,
                                     CUhostFn wake, void *arg);

/* Completes `comp` after everything that has been posted. */
ucs_status_t uct_cuda_pool_queue_flush(uct_cuda_pool_queue_t *queue,
                                       uct_cuda_pool_account_t *account,
                                       uct_completion_t *comp);

/* The slow half of uct_cuda_pool_queue_claim(). */
int uct_cuda_pool_queue_new_claim(uct_cuda_pool_queue_t *queue,
                                  uct_cuda_pool_guard_t *guard,
                                  uct_cuda_pool_account_t *account,
                                  uint64_t length, bool is_for_driver);

static inline bool uct_cuda_pool_queue_is_idle(uct_cuda_pool_queue_t *queue)
{
    return (queue->open == NULL) && ucs_list_is_empty(&queue->waiting) &&
           ucs_list_is_empty(&queue->running) &&
           ucs_list_is_empty(&queue->ended);
}

/* The open batch's claim that one more copy can share, or -1. */
static UCS_F_ALWAYS_INLINE int
uct_cuda_pool_queue_find_claim(const uct_cuda_pool_queue_t *queue,
                               const uct_cuda_pool_guard_t *guard,
                               const uct_cuda_pool_account_t *account,
                               uint64_t length, bool is_for_driver)
{
    const uct_cuda_pool_batch_t *batch = queue->open;
    unsigned hint =
            atomic_load_explicit(&guard->claim_hint, memory_order_relaxed);

    return (!is_for_driver && (length <= queue->kernel_max_size) &&
            (batch != NULL) && !batch->is_for_driver &&
            (hint < batch->claim_count) &&
            (batch->claims[hint].guard == guard) &&
            (batch->claims[hint].account == account) &&
            (batch->pieces + uct_cuda_pool_piece_count(length) <=
             batch->max_pieces)) ?
                   (int)hint :
                   -1;
}

/*
 * Makes room for one copy and pins `guard`, so that its mapping can be checked
 * before uct_cuda_pool_queue_post(). Returns the claim, or -1 without memory.
 */
static inline int uct_cuda_pool_queue_claim(uct_cuda_pool_queue_t *queue,
                                            uct_cuda_pool_guard_t *guard,
                                            uct_cuda_pool_account_t *account,
                                            uint64_t length, bool is_for_driver)
{
    int claim = uct_cuda_pool_queue_find_claim(queue, guard, account, length,
                                               is_for_driver);

    return (claim >= 0) ? claim :
                          uct_cuda_pool_queue_new_claim(queue, guard, account,
                                                        length, is_for_driver);
}

/* `ops` is 0 for all but the last part of an operation that was split. */
static UCS_F_ALWAYS_INLINE void
uct_cuda_pool_queue_post(uct_cuda_pool_queue_t *queue, int claim,
                         uct_cuda_pool_span_t span, unsigned ops,
                         uct_completion_t *comp)
{
    uct_cuda_pool_batch_t *batch = queue->open;
    bool is_first = (queue->stream.running_count == 0) && (batch->pieces == 0);

    if (batch->is_in_long_burst) {
        uct_cuda_pool_trail_follow(&queue->trail, comp);
    }

    uct_cuda_pool_batch_add_span(batch, claim, span);
    uct_cuda_pool_batch_add_comp(batch, claim, comp);
    queue->gather.has_new_posts = true;
    batch->claims[claim].ops += ops;
    batch->pieces +=
            batch->is_for_driver ? 1 : uct_cuda_pool_piece_count(span.length);

    if (batch->is_for_driver ||
        ((batch->bytes >= UCT_CUDA_POOL_BATCH_BYTES) &&
         !batch->is_in_long_burst) ||
        (batch->pieces == batch->max_pieces)) {
        uct_cuda_pool_queue_close_batch(queue);
    } else if (is_first) {
        uct_cuda_pool_queue_begin_burst(queue);
    }
}

#endif
