/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Has every worker's progress call the relay server. An interface's own
 * progress would not do: UCP enables that only for lanes that it sends on.
 * A process that copies for no peer gets no callback.
 */

#ifndef UCT_CUDA_POOL_RELAY_POLLER_H
#define UCT_CUDA_POOL_RELAY_POLLER_H

#include <ucs/datastruct/list.h>
#include <uct/api/uct.h>

typedef struct {
    ucs_list_link_t link;
    uct_worker_h worker; /* NULL unless it has been added */
    int callback_id;
} uct_cuda_pool_poller_t;

void uct_cuda_pool_poller_add(uct_cuda_pool_poller_t *poller,
                              uct_worker_h worker);

/* Ignores a zeroed one. */
void uct_cuda_pool_poller_remove(uct_cuda_pool_poller_t *poller);

/* For present and future workers. NULL only once there is none. */
void uct_cuda_pool_pollers_set(ucs_callback_t callback);

#endif
