/* SPDX-License-Identifier: BSD-3-Clause */

/* The owner's end of a relay connection: requests, and replies in order. */

#ifndef UCT_CUDA_POOL_RELAY_CONNECTION_H
#define UCT_CUDA_POOL_RELAY_CONNECTION_H

#include "serve.h"

#include <cuda_pool/base/thread.h>
#include <cuda_pool/wire/mailbox.h>

/* What all connections share. */
typedef struct {
    uct_cuda_pool_copier_t copier;
    uct_cuda_pool_poster_t poster;
    double last_event;
    bool has_spare_cpu;
    uct_cuda_pool_packet_t packet;
} uct_cuda_pool_connections_t;

typedef struct {
    uct_cuda_pool_handler_t handler;
    ucs_list_link_t link;
    ucs_list_link_t state_link; /* among the active, or the idle */
    uct_cuda_pool_connections_t *common;
    int fd;
    bool is_readable;
    bool is_copying;
    bool is_closing;                  /* as soon as its copies are over */
    uct_cuda_pool_mailbox_t *mailbox; /* may be NULL */
    double spin_end; /* it polls for the next request until then */
    ucs_list_link_t requests;
    unsigned request_count;
    uct_cuda_pool_rkey_t *last_partner;
} uct_cuda_pool_connection_t;

/* Both descriptors stay the caller's. `mailbox_fd` may be -1. */
void uct_cuda_pool_connection_init(uct_cuda_pool_connection_t *connection,
                                   uct_cuda_pool_connections_t *common, int fd,
                                   int mailbox_fd);

void uct_cuda_pool_connection_cleanup(uct_cuda_pool_connection_t *connection);

/* Takes new requests, and posts what copies it can. */
void uct_cuda_pool_connection_start(uct_cuda_pool_connection_t *connection,
                                    double now);

/* After the copier's progress. Returns whether the connection may sleep. */
bool uct_cuda_pool_connection_conclude(uct_cuda_pool_connection_t *connection,
                                       double now);

#endif
