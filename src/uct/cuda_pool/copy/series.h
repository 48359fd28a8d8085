/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The blocks of a KV cache differ only in their addresses. A series is such a
 * stretch of a batch: what they share is checked once, and the batch counts
 * them when the series ends.
 */

#ifndef UCT_CUDA_POOL_SERIES_H
#define UCT_CUDA_POOL_SERIES_H

#include "batch.h"

#include <string.h>

/* The addresses at which a block lies within a key or a registration. */
typedef struct {
    uint64_t first;
    uint64_t max_offset;
} uct_cuda_pool_window_t;

typedef struct {
    const uct_cuda_pool_poster_t *poster; /* NULL while there is no series */
    const uct_cuda_pool_target_t *target;
    const void *region;
    uint8_t group;
    unsigned generation; /* in which all of the key was mapped */
    uint64_t length;
    uct_cuda_pool_window_t local;
    uct_cuda_pool_window_t remote;
    uint64_t offset; /* from the owner's addresses to ours */
    uct_cuda_pool_span_t *spans;
    uct_completion_t **comps;
    unsigned count;
    unsigned room;
} uct_cuda_pool_series_t;

/* For a block that is otherwise like the series. False if it does not fit. */
static UCS_F_ALWAYS_INLINE bool
uct_cuda_pool_series_add(uct_cuda_pool_series_t *series, uint64_t local,
                         uint64_t remote, uct_completion_t *comp, bool is_get)
{
    unsigned count  = series->count;
    uint64_t mapped = remote + series->offset;

    if (ucs_unlikely(
                (count == series->room) || (comp == NULL) ||
                (local - series->local.first > series->local.max_offset) ||
                (remote - series->remote.first > series->remote.max_offset) ||
                (series->target->owner->generation != series->generation))) {
        return false;
    }

    series->spans[count] = (uct_cuda_pool_span_t){
            is_get ? local : mapped, is_get ? mapped : local, series->length};
    series->comps[count] = comp;
    series->count        = count + 1;
    return true;
}

/* Counts its blocks in the batch. Returns whether there were any. */
static inline bool uct_cuda_pool_series_end(uct_cuda_pool_series_t *series,
                                            uct_cuda_pool_batch_t *batch)
{
    uct_cuda_pool_group_t *group = &batch->groups[series->group];
    unsigned count               = series->count;

    memset(batch->list->groups + batch->span_count, series->group, count);
    memset(batch->comp_groups + batch->comp_count, series->group, count);
    batch->span_count += count;
    batch->comp_count += count;
    batch->pieces +=
            count * uct_cuda_pool_piece_count(batch->method, series->length);
    batch->bytes += count * series->length;
    group->bytes += count * series->length;
    group->op_count += count;
    series->poster = NULL;
    return count > 0;
}

#endif
