/* SPDX-License-Identifier: BSD-3-Clause */

/* A local GPU and a peer's. What joins them is found once, for all peers. */

#ifndef UCT_CUDA_POOL_PAIR_H
#define UCT_CUDA_POOL_PAIR_H

#include "call.h"

#include <cuda_pool/base/cause.h>
#include <cuda_pool/select.h>

#include <stdatomic.h>

/* Of a kind of memory whose trial has not ended. */
#define UCT_CUDA_POOL_UNTRIED UCT_CUDA_POOL_CAUSE_LAST

/* Lives as long as the process. */
typedef struct uct_cuda_pool_pair {
    struct uct_cuda_pool_pair *next;
    int device;
    uint8_t remote[CUDA_UTIL_UUID_SIZE];
    int remote_device; /* -1 if it is hidden, or in another machine */
    uct_cuda_pool_link_t link;
    /* By kind of memory: why it cannot be mapped across, or NONE if it can. */
    _Atomic uct_cuda_pool_cause_t plain_refusal;
    _Atomic uct_cuda_pool_cause_t chunk_refusal; /* of pools and VMM */
    /* Why the peer's side cannot map ours, as far as it has said. */
    _Atomic uct_cuda_pool_cause_t relay_refusal;
    /* A relay has gone through the host for want of a bounce buffer. */
    atomic_bool has_lacked_bounce;
} uct_cuda_pool_pair_t;

/* NULL without memory. */
uct_cuda_pool_pair_t *uct_cuda_pool_pair_get(int device, const uint8_t *remote,
                                             bool is_other_machine);

/* Whether another process on `device` would take turns with this one. */
uct_cuda_pool_link_t uct_cuda_pool_link_within(int device);

void uct_cuda_pool_machine_query(uct_cuda_pool_machine_t *machine);

#endif
