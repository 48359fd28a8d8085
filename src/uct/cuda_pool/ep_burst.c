/* SPDX-License-Identifier: BSD-3-Clause */

/* UCT's put and get, and their two short ways into a running burst. */

#include "ep_rma.h"

#include <ucs/sys/math.h>

/* A series is tried after each so many spans, if the last half were alike. */
#define SERIES_LEAD 16U

/* Whether the open batch ends in scattered copies of one key and `length`. */
static bool ends_in_blocks(const uct_cuda_pool_batch_t *batch, uint64_t length)
{
    const uct_cuda_pool_span_list_t *list = batch->list;
    unsigned last                         = batch->span_count - 1;

    return (list->groups[last - (SERIES_LEAD / 2)] == list->groups[last]) &&
           (list->spans[last - 1].length == length) &&
           (list->spans[last].length == length);
}

/* Of operations like the one that has just joined the open batch. */
static UCS_F_NOINLINE void begin_series(uct_cuda_pool_ep_t *ep,
                                        const uct_iov_t *iov,
                                        const uct_cuda_pool_target_t *target)
{
    const uct_cuda_pool_region_t *region = iov->memh;
    uct_cuda_pool_queue_t *queue         = ep->only_queue;
    uct_cuda_pool_batch_t *batch         = queue->open;
    const uct_cuda_pool_view_t *view =
            uct_cuda_pool_view_find(target, queue->stream.context);
    unsigned generation = target->owner->generation;
    uint64_t length     = iov->length * iov->count;
    /* In this order, since a registration may grow at either end. */
    uint64_t local_size = region->length;
    uint64_t local      = region->address;

    /* With no kernel it pays to join neighbours, which a series does not. */
    if ((view->ready_in != generation) || !ends_in_blocks(batch, length) ||
        (batch->max_pieces == UCT_CUDA_POOL_DRIVER_BATCH_PIECES)) {
        return;
    }

    queue->series = (uct_cuda_pool_series_t){
            .poster     = &ep->poster,
            .target     = target,
            .region     = region,
            .group      = batch->list->groups[batch->span_count - 1],
            .generation = generation,
            .length     = length,
            .local      = {local, local_size - length},
            .remote     = {target->address, target->length - length},
            .offset     = view->offset,
            .spans      = batch->list->spans + batch->span_count,
            .comps      = batch->comps + batch->comp_count,
            .count      = 0,
            /* The copy that fills the batch has to close it. */
            .room = ucs_min(
                    (batch->max_pieces - batch->pieces - 1) /
                            uct_cuda_pool_piece_count(batch->method, length),
                    (batch->max_bytes - batch->bytes - 1) / length)};
}

static UCS_F_ALWAYS_INLINE bool join_series(uct_cuda_pool_ep_t *ep,
                                            const uct_iov_t *iov, size_t iovcnt,
                                            uint64_t remote, uct_rkey_t rkey,
                                            uct_completion_t *comp, bool is_get)
{
    uct_cuda_pool_series_t *series;

    if ((ep->only_queue == NULL) || (iovcnt != 1)) {
        return false;
    }

    series = &ep->only_queue->series;
    return ucs_likely((series->poster == &ep->poster) &&
                      ((uct_rkey_t)series->target == rkey) &&
                      (series->region == iov->memh) &&
                      (series->length == iov->length * iov->count) &&
                      !ep->is_blocked && (ep->peer_failure == UCS_OK)) &&
           uct_cuda_pool_series_add(series, (uintptr_t)iov->buffer, remote,
                                    comp, is_get);
}

/*
 * All that most operations of a burst need. It keeps the operation in
 * registers: stores would queue behind UCP's, which miss the cache.
 */
static UCS_F_ALWAYS_INLINE bool join_burst(uct_cuda_pool_ep_t *ep,
                                           const uct_iov_t *iov, size_t iovcnt,
                                           uint64_t remote, uct_rkey_t rkey,
                                           uct_completion_t *comp, bool is_get)
{
    uct_cuda_pool_op_t op;

    if (ucs_unlikely((iovcnt != 1) || (ep->only_queue == NULL) ||
                     ep->is_blocked || (ep->peer_failure != UCS_OK) ||
                     (ep->base.stats != NULL) ||
                     uct_cuda_pool_log_is_on(UCS_LOG_LEVEL_TRACE_DATA))) {
        return false;
    }

    uct_cuda_pool_op_init(iov, remote, rkey, comp, is_get, &op);
    return ucs_likely((op.length > 0) && uct_cuda_pool_op_is_within_key(&op) &&
                      (op.region != NULL) &&
                      uct_cuda_pool_region_holds(op.region, op.local,
                                                 op.length)) &&
           uct_cuda_pool_op_join(&op, ep->only_queue, &ep->poster);
}

static UCS_F_NOINLINE ucs_status_t prefetch(uct_cuda_pool_queue_t *queue,
                                            const uct_completion_t *comp)
{
    uct_cuda_pool_trail_follow(&queue->trail, comp);
    return UCS_INPROGRESS;
}

static UCS_F_ALWAYS_INLINE ucs_status_t
post(uct_cuda_pool_ep_t *ep, const uct_iov_t *iov, size_t iovcnt,
     uint64_t remote, uct_rkey_t rkey, uct_completion_t *comp, bool is_get)
{
    const uct_cuda_pool_batch_t *batch;

    if (!join_burst(ep, iov, iovcnt, remote, rkey, comp, is_get)) {
        return uct_cuda_pool_ep_zcopy(ep, iov, iovcnt, remote, rkey, comp,
                                      is_get);
    }

    batch = ep->only_queue->open;
    if ((batch != NULL) && (batch->span_count % SERIES_LEAD == 0)) {
        begin_series(ep, iov, (const uct_cuda_pool_target_t *)rkey);
    }

    return UCS_INPROGRESS;
}

/* These are apart, so that a series pays for none of their registers. */
static UCS_F_NOINLINE ucs_status_t post_put(uct_cuda_pool_ep_t *ep,
                                            const uct_iov_t *iov, size_t iovcnt,
                                            uint64_t remote, uct_rkey_t rkey,
                                            uct_completion_t *comp)
{
    return post(ep, iov, iovcnt, remote, rkey, comp, false);
}

static UCS_F_NOINLINE ucs_status_t post_get(uct_cuda_pool_ep_t *ep,
                                            const uct_iov_t *iov, size_t iovcnt,
                                            uint64_t remote, uct_rkey_t rkey,
                                            uct_completion_t *comp)
{
    return post(ep, iov, iovcnt, remote, rkey, comp, true);
}

static UCS_F_ALWAYS_INLINE ucs_status_t put_or_get(
        uct_cuda_pool_ep_t *ep, const uct_iov_t *iov, size_t iovcnt,
        uint64_t remote, uct_rkey_t rkey, uct_completion_t *comp, bool is_get)
{
    if (!join_series(ep, iov, iovcnt, remote, rkey, comp, is_get)) {
        return (is_get ? post_get : post_put)(ep, iov, iovcnt, remote, rkey,
                                              comp);
    }

    return ep->only_queue->open->is_in_long_burst ?
                   prefetch(ep->only_queue, comp) :
                   UCS_INPROGRESS;
}

ucs_status_t uct_cuda_pool_ep_put_zcopy(uct_ep_h tl_ep, const uct_iov_t *iov,
                                        size_t iovcnt, uint64_t remote_addr,
                                        uct_rkey_t rkey, uct_completion_t *comp)
{
    return put_or_get(uct_cuda_pool_ep(tl_ep), iov, iovcnt, remote_addr, rkey,
                      comp, false);
}

ucs_status_t uct_cuda_pool_ep_get_zcopy(uct_ep_h tl_ep, const uct_iov_t *iov,
                                        size_t iovcnt, uint64_t remote_addr,
                                        uct_rkey_t rkey, uct_completion_t *comp)
{
    return put_or_get(uct_cuda_pool_ep(tl_ep), iov, iovcnt, remote_addr, rkey,
                      comp, true);
}
