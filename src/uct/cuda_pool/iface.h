/* SPDX-License-Identifier: BSD-3-Clause */

/* The interface: one worker's queues, channels and endpoints. */

#ifndef UCT_CUDA_POOL_IFACE_H
#define UCT_CUDA_POOL_IFACE_H

#include "abi/transport.h"
#include "address.h"
#include "relay/client.h"
#include "wakeup.h"

typedef struct {
    uct_cuda_pool_copier_t copier;
    uct_cuda_pool_relay_t relay;
    uct_cuda_pool_wakeup_t wakeup;
    uct_cuda_pool_address_t address;
    uct_cuda_pool_cost_t cost;
    double pool_latency;

    ucs_list_link_t eps;
    ucs_list_link_t failed_eps; /* whose error handler has yet to run */
    ucs_status_t unreported;    /* the failure of an operation with no comp */
} uct_cuda_pool_iface_t;

static inline uct_cuda_pool_iface_t *uct_cuda_pool_iface(uct_iface_h tl_iface)
{
    return uct_cuda_pool_abi_iface_private(tl_iface);
}

/* Starts what is waiting in its queues and channels. */
void uct_cuda_pool_iface_launch(uct_cuda_pool_iface_t *iface);

void uct_cuda_pool_iface_describe(uct_cuda_pool_transport_t *transport);

#endif
