/* SPDX-License-Identifier: BSD-3-Clause */

/* Another process, or this one, whose memory we use. */

#ifndef UCT_CUDA_POOL_PEER_H
#define UCT_CUDA_POOL_PEER_H

#include "cache.h"

#include <cuda_pool/agent/socket.h>
#include <cuda_pool/agent/thread.h>

#define UCT_CUDA_POOL_MAX_VERDICTS 32

/* Whether one local GPU can import one kind of memory of one of the peer's. */
typedef struct {
    uint64_t gpu_tag;
    int device;
    unsigned kind;
    uct_cuda_pool_cause_t refusal;
} uct_cuda_pool_verdict_t;

typedef struct {
    uct_cuda_pool_handler_t handler; /* for the reaper's loop */
    ucs_list_link_t link;
    atomic_uint references;
    uint64_t id;
    bool is_self;
    bool is_connected; /* or was: false means that no socket reaches it */
    int connect_error;
    atomic_bool is_lost;

    /* The reaper's own. */
    bool has_notices;
    double last_wanted;

    /* The lock is held across a request, so the reaper only ever tries it. */
    pthread_mutex_t lock;
    int requests;
    int notices;
    uint64_t sequence;
    double deadline; /* of the last request */
    uint64_t epoch;  /* the latest that we have heard of */
    uct_cuda_pool_cache_t cache;
    uct_cuda_pool_verdict_t verdicts[UCT_CUDA_POOL_MAX_VERDICTS];
    unsigned verdict_count; /* ever made; the oldest are overwritten */
    uct_cuda_pool_packet_t *packet;
} uct_cuda_pool_peer_t;

/* Connects if it can, without waiting for the peer. NULL without memory. */
uct_cuda_pool_peer_t *uct_cuda_pool_peer_create(uint64_t id, uint64_t machine);

void uct_cuda_pool_peer_put(uct_cuda_pool_peer_t *peer);

/*
 * With the lock held from one to the other: these ask the peer's agent, and
 * wait for the reply, which is good until the next request. They give the
 * reply's status, UCS_ERR_ENDPOINT_TIMEOUT or UCS_ERR_CONNECTION_RESET. `fds`
 * may be NULL.
 */
ucs_status_t uct_cuda_pool_peer_ask(uct_cuda_pool_peer_t *peer,
                                    uct_cuda_pool_message_t *request);
ucs_status_t uct_cuda_pool_peer_await(uct_cuda_pool_peer_t *peer,
                                      uct_cuda_pool_message_type_t reply_type,
                                      uct_cuda_pool_message_t *reply,
                                      uct_cuda_pool_fds_t *fds);

/* With the lock held: the descriptors in a late reply would pin memory. */
void uct_cuda_pool_peer_discard_replies(uct_cuda_pool_peer_t *peer);

#endif
