/* SPDX-License-Identifier: BSD-3-Clause */

#include "batch.h"
#include "prefetch.h"

void uct_cuda_pool_batch_drop_stale(uct_cuda_pool_batch_t *batch)
{
    bool has_stale = false;
    unsigned kept  = 0;
    uct_cuda_pool_claim_t *claim;

    ucs_carray_for_each(claim, batch->claims, batch->claim_count)
    {
        if (claim->guard != NULL) {
            claim->status = claim->guard->status;
            has_stale |= (claim->status != UCS_OK);
        }
    }

    if (!has_stale) {
        return;
    }

    for (unsigned i = 0; i < batch->span_count; ++i) {
        if (batch->claims[batch->manifest->claims[i]].status == UCS_OK) {
            batch->manifest->spans[kept++] = batch->manifest->spans[i];
        }
    }

    batch->span_count = kept;
}

void uct_cuda_pool_batch_fail(uct_cuda_pool_batch_t *batch, ucs_status_t status)
{
    uct_cuda_pool_claim_t *claim;

    /* A claim without bytes is a flush, which learns from its account. */
    ucs_carray_for_each(claim, batch->claims, batch->claim_count)
    {
        if ((claim->bytes > 0) && (claim->status == UCS_OK)) {
            claim->status = status;
        }
    }
}

static void call_completions(const uct_cuda_pool_batch_t *batch)
{
    const unsigned count     = batch->comp_count;
    const unsigned far_count = batch->is_in_long_burst ? count : 0;
    unsigned ahead;

    for (unsigned i = 0; i < count; ++i) {
        if ((i < far_count) && ((ahead = uct_cuda_pool_far_index(i)) < count)) {
            uct_cuda_pool_prefetch_to_complete((uintptr_t)batch->comps[ahead],
                                               UCT_CUDA_POOL_FETCH_FAR);
        }

        ahead = i + UCT_CUDA_POOL_PREFETCH_DISTANCE;
        if (ahead < count) {
            uct_cuda_pool_prefetch_to_complete((uintptr_t)batch->comps[ahead],
                                               UCT_CUDA_POOL_FETCH_NEAR);
        }

        uct_cuda_pool_complete(batch->comps[i],
                               batch->claims[batch->comp_claims[i]].status);
    }
}

unsigned uct_cuda_pool_batch_retire(uct_cuda_pool_batch_t *batch)
{
    const uct_cuda_pool_claim_t *claim;

    ucs_carray_for_each(claim, batch->claims, batch->claim_count)
    {
        uct_cuda_pool_claim_settle(claim, batch->path);
    }

    call_completions(batch);

    ucs_carray_for_each(claim, batch->claims, batch->claim_count)
    {
        uct_cuda_pool_claim_close(claim);
    }

    return batch->claim_count;
}
