/* SPDX-License-Identifier: BSD-3-Clause */

/* Operations that are launched and completed together. */

#ifndef UCT_CUDA_POOL_BATCH_H
#define UCT_CUDA_POOL_BATCH_H

#include "group.h"
#include "kernel_args.h"

#define UCT_CUDA_POOL_BATCH_PIECES 1024U
#define UCT_CUDA_POOL_BATCH_GROUPS 256U
#define UCT_CUDA_POOL_BATCH_BYTES  (32 * UCS_MBYTE)

/* In a long burst, fewer launches matter more than a short last batch. */
#define UCT_CUDA_POOL_LONG_BATCH_PIECES (4 * UCT_CUDA_POOL_BATCH_PIECES)

/* Where each copy is a call to the driver. */
#define UCT_CUDA_POOL_DRIVER_BATCH_PIECES 256U

/* What may make a copy. */
typedef enum {
    UCT_CUDA_POOL_METHOD_ANY,
    UCT_CUDA_POOL_METHOD_DRIVER,
    UCT_CUDA_POOL_METHOD_UPLOAD /* the kernel, or shared_gpu/'s upload */
} uct_cuda_pool_method_t;

/* What a batch is to copy, and for which of its groups. */
typedef struct {
    uct_cuda_pool_span_t spans[UCT_CUDA_POOL_LONG_BATCH_PIECES];
    uint8_t groups[UCT_CUDA_POOL_LONG_BATCH_PIECES];
} uct_cuda_pool_span_list_t;

typedef struct {
    ucs_list_link_t link;
    uct_cuda_pool_method_t method;
    bool is_in_long_burst;
    unsigned pieces; /* at least one for each operation */
    unsigned max_pieces;
    uint64_t bytes;
    uint64_t max_bytes;
    unsigned span_count;
    unsigned comp_count;
    unsigned group_count;
    uint64_t stamp; /* of the barrier that was next when it was opened */
    /* Until the launch; the next batch then finds it in the cache. */
    uct_cuda_pool_span_list_t *list;

    /* Set by the launch. */
    uct_cuda_pool_path_t path;
    bool is_alone; /* nothing ran before it on the stream */
    bool could_go_round;
    bool went_round;
    uint64_t ring_end; /* in the stream's ring; 0 without a list there */
    enum {
        UCT_CUDA_POOL_SIGNAL_NONE, /* nothing of it is on the stream */
        UCT_CUDA_POOL_SIGNAL_FLAG,
        UCT_CUDA_POOL_SIGNAL_EVENT,
        UCT_CUDA_POOL_SIGNAL_IDLE /* the stream's, for want of an event */
    } signal;
    unsigned block_count;
    uint64_t ticket;
    double launched_at;
    double waited; /* until the last poll that found it running */
    CUevent event; /* kept when the batch is reused */

    uct_cuda_pool_group_t groups[UCT_CUDA_POOL_BATCH_GROUPS];
    uct_completion_t *comps[UCT_CUDA_POOL_LONG_BATCH_PIECES];
    uint8_t comp_groups[UCT_CUDA_POOL_LONG_BATCH_PIECES];
} uct_cuda_pool_batch_t;

static inline unsigned uct_cuda_pool_piece_count(uct_cuda_pool_method_t method,
                                                 uint64_t length)
{
    return (method == UCT_CUDA_POOL_METHOD_DRIVER) ?
                   1 :
                   ((length + UCT_CUDA_POOL_PIECE_SIZE - 1) /
                    UCT_CUDA_POOL_PIECE_SIZE);
}

/* Neighbouring blocks become one span. It shares its group's completions. */
static UCS_F_ALWAYS_INLINE void
uct_cuda_pool_batch_add_span(uct_cuda_pool_batch_t *batch, uint8_t group,
                             uct_cuda_pool_span_t span)
{
    unsigned count = batch->span_count;
    uct_cuda_pool_span_t *last =
            &batch->list->spans[(count > 0) ? (count - 1) : 0];

    if ((count > 0) && (last->source + last->length == span.source) &&
        (last->destination + last->length == span.destination) &&
        (batch->list->groups[count - 1] == group) &&
        (batch->method != UCT_CUDA_POOL_METHOD_DRIVER)) {
        last->length += span.length;
    } else {
        batch->list->groups[count] = group;
        batch->list->spans[count]  = span;
        ++batch->span_count;
    }

    batch->bytes += span.length;
    batch->pieces += uct_cuda_pool_piece_count(batch->method, span.length);
    batch->groups[group].bytes += span.length;
    ++batch->groups[group].op_count;
}

/* `comp` may be NULL. */
static UCS_F_ALWAYS_INLINE void
uct_cuda_pool_batch_add(uct_cuda_pool_batch_t *batch, uint8_t group,
                        uct_cuda_pool_span_t span, uct_completion_t *comp)
{
    uct_cuda_pool_batch_add_span(batch, group, span);
    if (comp == NULL) {
        batch->groups[group].is_silent = true;
    } else {
        batch->comp_groups[batch->comp_count] = group;
        batch->comps[batch->comp_count++]     = comp;
    }
}

/*
 * Takes out the spans of groups that must not be launched. False if the launch
 * has to wait until an owner's notices have been read.
 */
bool uct_cuda_pool_batch_check(uct_cuda_pool_batch_t *batch, double now);

void uct_cuda_pool_batch_fail(uct_cuda_pool_batch_t *batch,
                              ucs_status_t status);

/* Calls the completions and closes the groups. Returns how many there were. */
unsigned uct_cuda_pool_batch_retire(uct_cuda_pool_batch_t *batch);

#endif
