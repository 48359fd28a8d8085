/* SPDX-License-Identifier: BSD-3-Clause */

#include "client.h"

#include <cuda_pool/base/log.h>

#include <stdlib.h>

void uct_cuda_pool_relay_init(uct_cuda_pool_relay_t *relay,
                              uct_cuda_pool_copier_t *copier, int epoll)
{
    *relay = (uct_cuda_pool_relay_t){.copier = copier, .epoll = epoll};
    ucs_list_head_init(&relay->channels);
}

void uct_cuda_pool_relay_cleanup(uct_cuda_pool_relay_t *relay)
{
    uct_cuda_pool_channel_t *channel, *next;

    ucs_list_for_each_safe(channel, next, &relay->channels, link) {
        uct_cuda_pool_channel_close(channel);
    }

    uct_cuda_pool_loader_cleanup(&relay->loader);
    free(relay->packet);
}

ucs_status_t uct_cuda_pool_relay_channel(uct_cuda_pool_relay_t *relay,
                                         uct_cuda_pool_peer_t *peer,
                                         uct_cuda_pool_channel_t **channel_p)
{
    uct_cuda_pool_channel_t *channel;
    ucs_status_t status;

    ucs_list_for_each(channel, &relay->channels, link) {
        if (channel->peer->id == peer->id) {
            *channel_p = channel;
            return UCS_OK;
        }
    }

    if (relay->packet == NULL) {
        relay->packet = uct_cuda_pool_calloc(sizeof(*relay->packet),
                                             "an owner's replies");
    }

    status = (relay->packet == NULL) ?
                     UCS_ERR_NO_MEMORY :
                     uct_cuda_pool_channel_open(peer, relay->copier,
                                                &relay->loader, relay->epoll,
                                                channel_p);
    if (status == UCS_OK) {
        ucs_list_add_tail(&relay->channels, &(*channel_p)->link);
    }

    return status;
}

static void close_if_done(uct_cuda_pool_channel_t *channel)
{
    if (uct_cuda_pool_channel_is_idle(channel) &&
        (channel->bounce_account.claims == 0) &&
        (channel->is_unwanted || (channel->failure != UCS_OK) ||
         channel->peer->is_lost)) {
        ucs_list_del(&channel->link);
        uct_cuda_pool_channel_close(channel);
    }
}

void uct_cuda_pool_relay_hang_up(uct_cuda_pool_relay_t *relay, uint64_t peer_id)
{
    uct_cuda_pool_channel_t *channel, *next;

    /* A completion may have called us, from inside the channel's progress. */
    ucs_list_for_each_safe(channel, next, &relay->channels, link) {
        channel->is_unwanted |= (channel->peer->id == peer_id);
        if (!relay->is_in_progress) {
            close_if_done(channel);
        }
    }
}

unsigned uct_cuda_pool_relay_progress(uct_cuda_pool_relay_t *relay)
{
    uct_cuda_pool_channel_t *channel, *next;
    unsigned count = 0;

    relay->is_in_progress = true;
    ucs_list_for_each_safe(channel, next, &relay->channels, link) {
        if (!uct_cuda_pool_channel_is_idle(channel)) {
            count += uct_cuda_pool_channel_progress(channel, relay->packet);
        }

        close_if_done(channel);
    }

    relay->is_in_progress = false;
    return count;
}

ucs_status_t uct_cuda_pool_relay_arm(uct_cuda_pool_relay_t *relay)
{
    ucs_status_t status = UCS_OK;
    uct_cuda_pool_channel_t *channel;

    ucs_list_for_each(channel, &relay->channels, link) {
        if (uct_cuda_pool_channel_arm(channel) != UCS_OK) {
            status = UCS_ERR_BUSY;
        }
    }

    return status;
}
