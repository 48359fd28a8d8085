/* SPDX-License-Identifier: BSD-3-Clause */

/* Operations that are launched and completed together. */

#ifndef UCT_CUDA_POOL_BATCH_H
#define UCT_CUDA_POOL_BATCH_H

#include "claim.h"
#include "context.h"
#include "kernel_args.h"

#define UCT_CUDA_POOL_BATCH_PIECES 1024U
#define UCT_CUDA_POOL_BATCH_CLAIMS 256U
#define UCT_CUDA_POOL_BATCH_BYTES  (32 * UCS_MBYTE)

/* In a long burst, fewer launches matter more than a short last batch. */
#define UCT_CUDA_POOL_LONG_BATCH_PIECES (4 * UCT_CUDA_POOL_BATCH_PIECES)

typedef enum {
    UCT_CUDA_POOL_ROUTE_DIRECT,
    UCT_CUDA_POOL_ROUTE_DRIVER, /* though the kernel could copy it */
    UCT_CUDA_POOL_ROUTE_HOST
} uct_cuda_pool_route_t;

/* What a batch is to copy. */
typedef struct {
    uct_cuda_pool_span_t spans[UCT_CUDA_POOL_LONG_BATCH_PIECES];
    uint8_t claims[UCT_CUDA_POOL_LONG_BATCH_PIECES];
} uct_cuda_pool_manifest_t;

typedef struct {
    ucs_list_link_t link;
    bool is_for_driver; /* the kernel may not copy it */
    bool is_in_long_burst;
    unsigned pieces; /* at least one for each operation, flushes too */
    unsigned max_pieces;
    uint64_t bytes;
    unsigned span_count;
    unsigned comp_count;
    unsigned claim_count;
    /* Until the launch; the next batch then finds it in the cache. */
    uct_cuda_pool_manifest_t *manifest;

    /* Set by the launch. */
    uct_cuda_pool_path_t path;
    uct_cuda_pool_route_t route;
    bool is_alone; /* nothing ran before it on the stream */
    bool could_go_round;
    uint64_t list_end; /* in the stream's ring; 0 without a list */
    enum {
        UCT_CUDA_POOL_SIGNAL_NONE, /* nothing of it is on the stream */
        UCT_CUDA_POOL_SIGNAL_FLAG,
        UCT_CUDA_POOL_SIGNAL_EVENT
    } signal;
    uint64_t ticket;
    double launched_at;
    double waited; /* until the last poll that found it running */
    CUevent event; /* kept when the batch is reused */

    uct_cuda_pool_claim_t claims[UCT_CUDA_POOL_BATCH_CLAIMS];
    uct_completion_t *comps[UCT_CUDA_POOL_LONG_BATCH_PIECES];
    uint8_t comp_claims[UCT_CUDA_POOL_LONG_BATCH_PIECES];
} uct_cuda_pool_batch_t;

static inline unsigned uct_cuda_pool_piece_count(uint64_t length)
{
    return (length + UCT_CUDA_POOL_PIECE_SIZE - 1) / UCT_CUDA_POOL_PIECE_SIZE;
}

static UCS_F_ALWAYS_INLINE void
uct_cuda_pool_batch_add_comp(uct_cuda_pool_batch_t *batch, uint8_t claim,
                             uct_completion_t *comp)
{
    if (comp == NULL) {
        batch->claims[claim].is_silent = true;
        return;
    }

    batch->comp_claims[batch->comp_count] = claim;
    batch->comps[batch->comp_count++]     = comp;
}

/* Neighbouring blocks become one span. */
static UCS_F_ALWAYS_INLINE void
uct_cuda_pool_batch_add_span(uct_cuda_pool_batch_t *batch, uint8_t claim,
                             uct_cuda_pool_span_t span)
{
    unsigned count = batch->span_count;
    uct_cuda_pool_span_t *last =
            &batch->manifest->spans[(count > 0) ? (count - 1) : 0];

    if ((count > 0) && (last->source + last->length == span.source) &&
        (last->destination + last->length == span.destination) &&
        (batch->manifest->claims[count - 1] == claim)) {
        last->length += span.length;
    } else {
        batch->manifest->claims[count] = claim;
        batch->manifest->spans[count]  = span;
        ++batch->span_count;
    }

    batch->bytes += span.length;
    batch->claims[claim].bytes += span.length;
}

/* Fails the claims whose memory has gone, and takes their spans out. */
void uct_cuda_pool_batch_drop_stale(uct_cuda_pool_batch_t *batch);

void uct_cuda_pool_batch_fail(uct_cuda_pool_batch_t *batch,
                              ucs_status_t status);

/* Calls the completions and closes the claims. Returns how many there were. */
unsigned uct_cuda_pool_batch_retire(uct_cuda_pool_batch_t *batch);

#endif
