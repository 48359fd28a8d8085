/* SPDX-License-Identifier: BSD-3-Clause */

/* One COPY message, from the cut to the last local copy. */

#ifndef UCT_CUDA_POOL_RELAY_PARCEL_H
#define UCT_CUDA_POOL_RELAY_PARCEL_H

#include "bounce.h"
#include "channel.h"

typedef struct {
    ucs_list_link_t link; /* in one of the channel's lists */
    uct_cuda_pool_channel_t *channel;
    uct_cuda_pool_request_t *request;
    uct_cuda_pool_path_t path;
    uct_cuda_pool_message_t message;
    uct_cuda_pool_key_t key;
    uct_cuda_pool_bounce_t bounce;
    uct_completion_t comp; /* of its local copy */
    uint64_t bytes;
    uint64_t *locals; /* the application's address for each move */
    uct_cuda_pool_move_t moves[];
} uct_cuda_pool_parcel_t;

/* Cuts the next parcel off the request. False if that must wait for a reply. */
bool uct_cuda_pool_parcel_cut(uct_cuda_pool_channel_t *channel,
                              uct_cuda_pool_request_t *request);

/*
 * Starts the copy between the application's buffer and the bounce buffer or
 * payload. The channel's loader has to be run afterwards.
 */
void uct_cuda_pool_parcel_copy_local(uct_cuda_pool_parcel_t *parcel);

void uct_cuda_pool_parcel_on_reply(uct_cuda_pool_parcel_t *parcel,
                                   const uct_cuda_pool_message_t *reply);

/* Frees it. `is_abandoned`: it was sent, and no reply came. */
void uct_cuda_pool_parcel_end(uct_cuda_pool_parcel_t *parcel,
                              ucs_status_t status, bool is_abandoned);

#endif
