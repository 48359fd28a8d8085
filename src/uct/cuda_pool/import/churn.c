/* SPDX-License-Identifier: BSD-3-Clause */

#include "churn.h"

#include <cuda_pool/base/config.h>
#include <utils/cuda/cuda_util.h>

/* Then one is mapped again, in case too many take turns to be remembered. */
#define REFUSALS 1024U

/* Of UCX's pipeline, and of a bounce buffer on a shared GPU, on Hopper. */
#define PIPELINE_BANDWIDTH 250e9

void uct_cuda_pool_churn_note_waste(uct_cuda_pool_churn_t *churn)
{
    if (++churn->wasted_count >= uct_cuda_pool_config.short_lived_count) {
        churn->refusals_left = REFUSALS;
    }
}

void uct_cuda_pool_churn_note_reuse(uct_cuda_pool_churn_t *churn)
{
    churn->wasted_count  = 0;
    churn->refusals_left = 0;
}

bool uct_cuda_pool_churn_refuses(uct_cuda_pool_churn_t *churn,
                                 const uct_cuda_pool_key_t *key)
{
    const size_t capacity = ucs_static_array_size(churn->refused);

    if ((churn->refusals_left == 0) ||
        ((key->kind != CUDA_UTIL_KIND_PLAIN) &&
         (churn->chunk_time * key->extent_count <
          (double)key->ticket.length / PIPELINE_BANDWIDTH))) {
        return false;
    }

    for (size_t i = 0; i < capacity; ++i) {
        if (churn->refused[i] == key->ticket.fingerprint) {
            uct_cuda_pool_churn_note_reuse(churn);
            return false;
        }
    }

    churn->refused[--churn->refusals_left % capacity] = key->ticket.fingerprint;
    return true;
}
