/* SPDX-License-Identifier: BSD-3-Clause */

/* What an interface keeps for its worker: queues, channels and endpoints. */

#ifndef UCT_CUDA_POOL_WORKER_H
#define UCT_CUDA_POOL_WORKER_H

#include "abi/transport.h"
#include "relay/client.h"
#include "relay/poller.h"
#include "wakeup.h"

typedef struct {
    uct_cuda_pool_copier_t copier;
    uct_cuda_pool_relay_t relay;
    uct_cuda_pool_poller_t poller;
    uct_cuda_pool_wakeup_t wakeup;
    ucs_list_link_t eps;
    ucs_list_link_t blocked_eps; /* with operations that could not be posted */
    ucs_list_link_t failed_eps;  /* whose error handler has yet to run */
    ucs_list_link_t staging_eps; /* with fragments of pageable buffers */
    ucs_status_t unreported;     /* the failure of an operation with no comp */
    bool is_for_host;            /* its local buffers are host memory */
    bool is_closing;
} uct_cuda_pool_worker_t;

/* It is the first member of the interface. */
static inline uct_cuda_pool_worker_t *uct_cuda_pool_worker(uct_iface_h tl_iface)
{
    return uct_cuda_pool_abi_iface_private(tl_iface);
}

/* Starts what is waiting in its channels and queues. */
static inline void uct_cuda_pool_worker_launch(uct_cuda_pool_worker_t *worker)
{
    uct_cuda_pool_relay_launch(&worker->relay);
    uct_cuda_pool_copier_launch(&worker->copier);
}

#endif
