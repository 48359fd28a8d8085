/* SPDX-License-Identifier: BSD-3-Clause */

#include "peer.h"

#include <cuda_pool/agent/descriptor.h>
#include <cuda_pool/base/clock.h>
#include <cuda_pool/base/config.h>
#include <cuda_pool/base/identity.h>
#include <cuda_pool/base/log.h>

#include <errno.h>
#include <stdlib.h>

/* Returns an errno value. */
static int connect_to_agent(uct_cuda_pool_peer_t *peer)
{
    const uct_cuda_pool_message_t hello = {.header.type =
                                                   UCT_CUDA_POOL_MSG_HELLO};
    uct_cuda_pool_fds_t other_end       = {.count = 1};
    ucs_status_t status;

    peer->requests = uct_cuda_pool_socket_connect(peer->id);
    if (peer->requests < 0) {
        return errno;
    }

    peer->notices = uct_cuda_pool_socket_pair(&other_end.fd[0]);
    if (peer->notices < 0) {
        return errno;
    }

    status = uct_cuda_pool_socket_send(peer->requests, &hello, &other_end, 0);
    uct_cuda_pool_fds_close(&other_end);
    return (status == UCS_OK) ? 0 : ECONNRESET;
}

uct_cuda_pool_peer_t *uct_cuda_pool_peer_create(uint64_t id, uint64_t machine)
{
    uct_cuda_pool_peer_t *peer = uct_cuda_pool_calloc(sizeof(*peer), "a peer");

    /* Not zeroed: most of its pages are never touched. */
    void *packet = malloc(sizeof(*peer->packet));

    if ((peer == NULL) || (packet == NULL)) {
        uct_cuda_pool_error("out of host memory for a connection");
        free(packet);
        free(peer);
        return NULL;
    }

    peer->references  = 1;
    peer->id          = id;
    peer->is_self     = (id == uct_cuda_pool_self.id);
    peer->last_wanted = uct_cuda_pool_now();
    peer->requests    = -1;
    peer->notices     = -1;
    peer->packet      = packet;
    pthread_mutex_init(&peer->lock, NULL);
    uct_cuda_pool_cache_init(&peer->cache);

    peer->connect_error = (machine == uct_cuda_pool_self.machine) ?
                                  connect_to_agent(peer) :
                                  EHOSTUNREACH;
    peer->is_connected  = (peer->connect_error == 0);
    if (!peer->is_connected) {
        uct_cuda_pool_fd_close(&peer->requests);
        uct_cuda_pool_fd_close(&peer->notices);
    }

    return peer;
}

void uct_cuda_pool_peer_put(uct_cuda_pool_peer_t *peer)
{
    if (atomic_fetch_sub(&peer->references, 1) == 1) {
        uct_cuda_pool_fd_close(&peer->requests);
        uct_cuda_pool_fd_close(&peer->notices);
        pthread_mutex_destroy(&peer->lock);
        free(peer->packet);
        free(peer);
    }
}

ucs_status_t uct_cuda_pool_peer_ask(uct_cuda_pool_peer_t *peer,
                                    uct_cuda_pool_message_t *request)
{
    ucs_status_t status;

    peer->deadline = uct_cuda_pool_now() + uct_cuda_pool_config.timeout;
    request->header.sequence = ++peer->sequence;
    status = uct_cuda_pool_socket_send(peer->requests, request, NULL,
                                       peer->deadline);
    return (status == UCS_ERR_TIMED_OUT) ? UCS_ERR_ENDPOINT_TIMEOUT : status;
}

ucs_status_t uct_cuda_pool_peer_await(uct_cuda_pool_peer_t *peer,
                                      uct_cuda_pool_message_type_t reply_type,
                                      uct_cuda_pool_message_t *reply,
                                      uct_cuda_pool_fds_t *fds)
{
    ucs_status_t status = UCS_OK;

    /* Replies to requests that timed out may come first. */
    while (status == UCS_OK) {
        status = uct_cuda_pool_socket_receive(peer->requests, peer->deadline,
                                              peer->packet, reply, fds);
        if ((status == UCS_OK) && (reply->header.sequence == peer->sequence) &&
            (reply->header.type == reply_type)) {
            return (ucs_status_t)reply->header.status;
        }

        if (fds != NULL) {
            uct_cuda_pool_fds_close(fds);
        }
    }

    return (status == UCS_ERR_TIMED_OUT) ? UCS_ERR_ENDPOINT_TIMEOUT : status;
}

void uct_cuda_pool_peer_discard_replies(uct_cuda_pool_peer_t *peer)
{
    uct_cuda_pool_message_t reply;

    while (uct_cuda_pool_socket_receive(peer->requests, 0, peer->packet, &reply,
                                        NULL) == UCS_OK) {
    }
}
