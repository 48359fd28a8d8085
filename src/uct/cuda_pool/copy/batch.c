/* SPDX-License-Identifier: BSD-3-Clause */

#include "batch.h"
#include "prefetch.h"

bool uct_cuda_pool_batch_check(uct_cuda_pool_batch_t *batch, double now)
{
    bool has_failed = false;
    unsigned kept   = 0;
    uct_cuda_pool_group_t *group;

    ucs_carray_for_each(group, batch->groups, batch->group_count)
    {
        if (!uct_cuda_pool_group_check(group, now)) {
            return false;
        }

        has_failed |= (group->status != UCS_OK);
    }

    if (!has_failed) {
        return true;
    }

    for (unsigned i = 0; i < batch->span_count; ++i) {
        if (batch->groups[batch->list->groups[i]].status == UCS_OK) {
            batch->list->groups[kept]  = batch->list->groups[i];
            batch->list->spans[kept++] = batch->list->spans[i];
        }
    }

    batch->span_count = kept;
    return true;
}

void uct_cuda_pool_batch_fail(uct_cuda_pool_batch_t *batch, ucs_status_t status)
{
    uct_cuda_pool_group_t *group;

    ucs_carray_for_each(group, batch->groups, batch->group_count)
    {
        if (group->status == UCS_OK) {
            group->status = status;
        }
    }
}

static void call_completions(const uct_cuda_pool_batch_t *batch)
{
    const unsigned count      = batch->comp_count;
    const unsigned cold_count = batch->is_in_long_burst ? count : 0;
    unsigned ahead;

    for (unsigned i = 0; i < count; ++i) {
        if ((i < cold_count) &&
            ((ahead = uct_cuda_pool_far_index(i)) < count)) {
            uct_cuda_pool_prefetch_to_complete((uintptr_t)batch->comps[ahead],
                                               UCT_CUDA_POOL_FETCH_FAR);
        }

        ahead = i + UCT_CUDA_POOL_PREFETCH_DISTANCE;
        if (ahead < cold_count) {
            uct_cuda_pool_prefetch_to_complete((uintptr_t)batch->comps[ahead],
                                               UCT_CUDA_POOL_FETCH_NEAR);
        }

        uct_cuda_pool_complete(batch->comps[i],
                               batch->groups[batch->comp_groups[i]].status);
    }
}

unsigned uct_cuda_pool_batch_retire(uct_cuda_pool_batch_t *batch)
{
    const uct_cuda_pool_group_t *group;

    ucs_carray_for_each(group, batch->groups, batch->group_count)
    {
        uct_cuda_pool_group_end(group, batch->path);
    }

    call_completions(batch);
    ucs_carray_for_each(group, batch->groups, batch->group_count)
    {
        uct_cuda_pool_group_close(group);
    }

    return batch->group_count;
}
