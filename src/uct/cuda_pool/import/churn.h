/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Notices a peer that sends each buffer once and frees it. Mapping such a
 * buffer takes longer than a path whose memory stays mapped: UCX's pipeline, or
 * the owner's copy. All of this is under the peer's lock.
 */

#ifndef UCT_CUDA_POOL_CHURN_H
#define UCT_CUDA_POOL_CHURN_H

#include <cuda_pool/wire/key.h>

#include <stdatomic.h>

typedef struct {
    unsigned long wasted_count; /* buffers in a row, mapped for one message */
    atomic_uint refusals_left;  /* may be read without the lock */
    double chunk_time;          /* what mapping one extent last took */
    uint64_t refused[64];       /* the latest fingerprints */
} uct_cuda_pool_churn_t;

/* A buffer was freed after one message. */
void uct_cuda_pool_churn_note_waste(uct_cuda_pool_churn_t *churn);

/* A buffer is sent a second time. */
void uct_cuda_pool_churn_note_reuse(uct_cuda_pool_churn_t *churn);

/* For the key of a message whose buffer is not mapped. */
bool uct_cuda_pool_churn_refuses(uct_cuda_pool_churn_t *churn,
                                 const uct_cuda_pool_key_t *key);

#endif
