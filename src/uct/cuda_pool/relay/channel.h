/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * One worker's connection to one owner that copies for it. Operations gather in
 * requests, which complete in order. A request travels as parcels, one message
 * each.
 */

#ifndef UCT_CUDA_POOL_RELAY_CHANNEL_H
#define UCT_CUDA_POOL_RELAY_CHANNEL_H

#include "mailbox.h"
#include "payload.h"
#include "request.h"

#include <cuda_pool/copy/copier.h>

struct uct_cuda_pool_channel {
    ucs_list_link_t link;
    uct_cuda_pool_peer_t *peer;
    uct_cuda_pool_copier_t *copier;
    uct_cuda_pool_loader_t *loader;
    int fd;
    ucs_status_t failure; /* once set, the socket is closed */
    bool is_unwanted;
    uct_cuda_pool_gather_t gather;
    double deadline;                  /* for the next reply */
    uct_cuda_pool_mailbox_t *mailbox; /* may be NULL */
    bool awaits_mail; /* the next reply is to come by the mailbox */
    double mail_deadline;

    ucs_list_link_t requests;
    size_t request_ops;
    uint64_t request_bytes;
    ucs_list_link_t uncut; /* requests with bytes that no parcel covers yet */
    ucs_list_link_t ready; /* parcels */
    ucs_list_link_t sent;
    ucs_list_link_t landed;  /* gets that wait for their local copy */
    ucs_list_link_t copying; /* to or from their bounce buffer or payload */
    unsigned parcel_counts[UCT_CUDA_POOL_PATH_LAST];
    bool shares_gpu; /* with the owner, as of the last parcel */

    /* Copies to and from bounce buffers are claimed with these. */
    uct_cuda_pool_guard_t bounce_guard;
    uct_cuda_pool_account_t bounce_account;
};

/* Its socket wakes `epoll`. */
ucs_status_t uct_cuda_pool_channel_open(uct_cuda_pool_peer_t *peer,
                                        uct_cuda_pool_copier_t *copier,
                                        uct_cuda_pool_loader_t *loader,
                                        int epoll,
                                        uct_cuda_pool_channel_t **channel_p);

/* Drops what is left, without completions. None of its copies may be queued. */
void uct_cuda_pool_channel_close(uct_cuda_pool_channel_t *channel);

ucs_status_t uct_cuda_pool_channel_post(uct_cuda_pool_channel_t *channel,
                                        uct_cuda_pool_account_t *account,
                                        const uct_cuda_pool_op_t *op);

ucs_status_t uct_cuda_pool_channel_flush(uct_cuda_pool_channel_t *channel,
                                         uct_cuda_pool_account_t *account,
                                         uct_completion_t *comp);

/* Sends what is waiting, as far as there is room. */
void uct_cuda_pool_channel_launch(uct_cuda_pool_channel_t *channel);

unsigned uct_cuda_pool_channel_progress(uct_cuda_pool_channel_t *channel,
                                        uct_cuda_pool_packet_t *packet);

/* UCS_ERR_BUSY if progress has work that no wakeup would announce. */
ucs_status_t uct_cuda_pool_channel_arm(uct_cuda_pool_channel_t *channel);

bool uct_cuda_pool_channel_is_busy_for(const uct_cuda_pool_channel_t *channel,
                                       const uct_cuda_pool_account_t *account);

static inline bool
uct_cuda_pool_channel_is_idle(const uct_cuda_pool_channel_t *channel)
{
    return ucs_list_is_empty(&channel->requests);
}

#endif
