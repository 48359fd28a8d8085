/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Copies between one local context and one GPU, completed in order. The first
 * few that are posted to an idle queue start at once; those behind them gather
 * in a batch.
 */

#ifndef UCT_CUDA_POOL_QUEUE_H
#define UCT_CUDA_POOL_QUEUE_H

#include "barrier.h"
#include "gather.h"
#include "prefetch.h"
#include "series.h"

/* The queues of one worker, or of the relay's thread, which alone uses them. */
typedef struct {
    ucs_list_link_t queues;
    size_t batch_count;
    /* Of a thread that has made no progress, for another's burst. */
    struct {
        pthread_t thread; /* 0 if none */
        double since;
        double next_look;
    } yield;
} uct_cuda_pool_copier_t;

typedef struct {
    ucs_list_link_t link;
    uct_cuda_pool_copier_t *copier;
    const uct_cuda_pool_pair_t *pair; /* NULL for the relay's local copies */
    uct_cuda_pool_link_t link_type;

    /* A batch passes through these, and ends among the spares. */
    uct_cuda_pool_batch_t *open;
    ucs_list_link_t waiting;
    ucs_list_link_t running;
    ucs_list_link_t ended;
    ucs_list_link_t spare;
    unsigned batch_count; /* not counting the spares */
    unsigned waiting_count;
    unsigned spare_count;
    uct_cuda_pool_span_list_t *spare_list; /* may be NULL */

    uct_cuda_pool_series_t series; /* at the end of the open batch */
    uct_cuda_pool_gather_t gather;
    uct_cuda_pool_position_t position;
    uct_cuda_pool_stream_t stream;
    uct_cuda_pool_trail_t trail;
} uct_cuda_pool_queue_t;

/* Finds or makes the queue. NULL without memory. */
uct_cuda_pool_queue_t *uct_cuda_pool_queue_get(
        uct_cuda_pool_copier_t *copier, const uct_cuda_pool_context_t *context,
        const uct_cuda_pool_pair_t *pair, uct_cuda_pool_link_t link);

/* Operations that are left are dropped, without their completions. */
void uct_cuda_pool_copier_cleanup(uct_cuda_pool_copier_t *copier);

/* Launches what is waiting, as far as the streams have room. */
void uct_cuda_pool_copier_launch(uct_cuda_pool_copier_t *copier);

/* The same for the relay's local copies alone. */
void uct_cuda_pool_copier_launch_local(uct_cuda_pool_copier_t *copier);

unsigned uct_cuda_pool_copier_progress(uct_cuda_pool_copier_t *copier);

/*
 * Whether to leave the copier to another thread, whose burst needs the worker's
 * lock for each post. Nothing will tell when that is over.
 */
bool uct_cuda_pool_copier_yields(uct_cuda_pool_copier_t *copier);

/* UCS_ERR_BUSY if progress has work; otherwise `wake` is called when it has. */
ucs_status_t uct_cuda_pool_copier_arm(uct_cuda_pool_copier_t *copier,
                                      CUhostFn wake, void *arg);

/* What is posted next starts only after all that came before. */
void uct_cuda_pool_queue_close_batch(uct_cuda_pool_queue_t *queue);

/* After an addition: starts the open batch unless it had better gather. */
void uct_cuda_pool_queue_kick(uct_cuda_pool_queue_t *queue, uint64_t length);

/* Whether an endpoint must wait before it posts more. */
bool uct_cuda_pool_queue_is_full(const uct_cuda_pool_queue_t *queue);

/*
 * Makes room for one copy in the open batch, and returns its group there; -1
 * without memory. From now on no mapping that is in use will be unmapped before
 * that batch has ended.
 */
int uct_cuda_pool_queue_group(uct_cuda_pool_queue_t *queue,
                              uct_cuda_pool_target_t *target,
                              uct_cuda_pool_poster_t *poster, uint64_t length,
                              uct_cuda_pool_method_t method);

/* Before anything else counts or adds to the open batch's copies. */
void uct_cuda_pool_queue_end_series(uct_cuda_pool_queue_t *queue);

/* The open batch's group that one more copy can share, or -1. */
static UCS_F_ALWAYS_INLINE int
uct_cuda_pool_queue_find_group(uct_cuda_pool_queue_t *queue,
                               const uct_cuda_pool_target_t *target,
                               const uct_cuda_pool_poster_t *poster,
                               uint64_t length, uct_cuda_pool_method_t method)
{
    const uct_cuda_pool_batch_t *batch = queue->open;
    unsigned hint =
            atomic_load_explicit(&target->group_hint, memory_order_relaxed);

    if (ucs_unlikely(queue->series.poster != NULL)) {
        uct_cuda_pool_queue_end_series(queue);
    }

    return ((batch != NULL) && (batch->method == method) &&
            (hint < batch->group_count) &&
            (batch->groups[hint].target == target) &&
            (batch->groups[hint].poster == poster) &&
            (batch->pieces + uct_cuda_pool_piece_count(method, length) <=
             batch->max_pieces)) ?
                   (int)hint :
                   -1;
}

/* Lets the open batch grow to the longest list that the kernel takes. */
static inline void uct_cuda_pool_queue_lengthen(uct_cuda_pool_queue_t *queue)
{
    uct_cuda_pool_batch_t *batch = queue->open;

    if ((batch != NULL) && (batch->max_pieces == UCT_CUDA_POOL_BATCH_PIECES)) {
        batch->max_pieces       = UCT_CUDA_POOL_LONG_BATCH_PIECES;
        batch->max_bytes        = UINT64_MAX;
        batch->is_in_long_burst = true;
    }
}

/* Adds a copy to a group of the open batch, which closes when it is full. */
static UCS_F_ALWAYS_INLINE void
uct_cuda_pool_queue_add(uct_cuda_pool_queue_t *queue, int group,
                        uct_cuda_pool_span_t span, uct_completion_t *comp)
{
    uct_cuda_pool_batch_t *batch = queue->open;

    if (batch->is_in_long_burst) {
        uct_cuda_pool_trail_follow(&queue->trail, comp);
    }

    uct_cuda_pool_batch_add(batch, group, span, comp);
    queue->gather.has_new_posts = true;
    if ((batch->pieces >= batch->max_pieces) ||
        (batch->bytes >= batch->max_bytes)) {
        uct_cuda_pool_queue_close_batch(queue);
    }
}

#endif
