/* SPDX-License-Identifier: BSD-3-Clause */

/* Gathers a channel's operations, so that many travel in one message. */

#ifndef UCT_CUDA_POOL_RELAY_REQUEST_H
#define UCT_CUDA_POOL_RELAY_REQUEST_H

#include <cuda_pool/share/direct.h>

typedef struct uct_cuda_pool_channel uct_cuda_pool_channel_t;

typedef struct {
    uct_cuda_pool_move_t move;
    uct_completion_t *comp;
} uct_cuda_pool_item_t;

/* Operations with one key, one local registration and one direction. */
typedef struct {
    ucs_list_link_t link;
    ucs_list_link_t uncut_link;
    uct_cuda_pool_claim_t claim;
    uct_cuda_pool_op_t op; /* the first; a flush has no key */
    uct_cuda_pool_item_t *items;
    unsigned count;
    unsigned capacity;

    /* The fastest path not yet refused, and the slowest that has been used. */
    uct_cuda_pool_path_t best_path;
    uct_cuda_pool_path_t path;
    bool is_started;
    bool is_uncut;   /* it is among the channel's uncut */
    bool is_refused; /* it starts over once its parcels have ended */
    unsigned next_item;
    uint64_t next_offset;
    uint64_t uncut_bytes;
    unsigned parcel_count;
} uct_cuda_pool_request_t;

/* Returns the request that it has joined or begun; NULL without memory. */
uct_cuda_pool_request_t *
uct_cuda_pool_request_add_op(uct_cuda_pool_channel_t *channel,
                             uct_cuda_pool_account_t *account,
                             const uct_cuda_pool_op_t *op);

/* False without memory. */
bool uct_cuda_pool_request_add_flush(uct_cuda_pool_channel_t *channel,
                                     uct_cuda_pool_account_t *account,
                                     uct_completion_t *comp);

/* The status of what is left of it. Parcels in flight still have to end. */
void uct_cuda_pool_request_fail(uct_cuda_pool_request_t *request,
                                ucs_status_t status);

/* Takes it out of the channel's uncut, if it is there. */
void uct_cuda_pool_request_stop(uct_cuda_pool_request_t *request);

/* Has it cut from its first byte. */
void uct_cuda_pool_request_rewind(uct_cuda_pool_channel_t *channel,
                                  uct_cuda_pool_request_t *request);

/* Once it is off the channel's list: calls its completions, and frees it. */
void uct_cuda_pool_request_retire(uct_cuda_pool_channel_t *channel,
                                  uct_cuda_pool_request_t *request);

void uct_cuda_pool_request_free(uct_cuda_pool_request_t *request);

#endif
