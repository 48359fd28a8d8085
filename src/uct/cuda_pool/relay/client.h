/* SPDX-License-Identifier: BSD-3-Clause */

/* One worker's channels to the owners that copy for it. */

#ifndef UCT_CUDA_POOL_RELAY_CLIENT_H
#define UCT_CUDA_POOL_RELAY_CLIENT_H

#include "channel.h"

typedef struct {
    ucs_list_link_t channels;
    uct_cuda_pool_copier_t *copier;
    uct_cuda_pool_loader_t loader;
    int epoll;
    bool is_in_progress;
    uct_cuda_pool_packet_t *packet;
} uct_cuda_pool_relay_t;

void uct_cuda_pool_relay_init(uct_cuda_pool_relay_t *relay,
                              uct_cuda_pool_copier_t *copier, int epoll);

/* After the copier's cleanup. */
void uct_cuda_pool_relay_cleanup(uct_cuda_pool_relay_t *relay);

ucs_status_t uct_cuda_pool_relay_channel(uct_cuda_pool_relay_t *relay,
                                         uct_cuda_pool_peer_t *peer,
                                         uct_cuda_pool_channel_t **channel_p);

/* Closes the channel to the peer once it is idle. It reopens on need. */
void uct_cuda_pool_relay_hang_up(uct_cuda_pool_relay_t *relay,
                                 uint64_t peer_id);

/* After the copier's progress, which may have readied parcels. */
unsigned uct_cuda_pool_relay_progress(uct_cuda_pool_relay_t *relay);

/* Sends what is waiting. UCS_ERR_BUSY if progress has work. */
ucs_status_t uct_cuda_pool_relay_arm(uct_cuda_pool_relay_t *relay);

#endif
