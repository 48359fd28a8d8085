/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Copies by the owner. Each connection has a thread, since serving it means
 * importing from the initiator, which may be slow or stopped.
 */

#ifndef UCT_CUDA_POOL_RELAY_SERVER_H
#define UCT_CUDA_POOL_RELAY_SERVER_H

/* Takes over a connection that has sent RELAY_HELLO. `mailbox_fd` stays the
 * caller's, and may be -1. */
void uct_cuda_pool_relay_serve(int fd, int mailbox_fd);

/* Ends every connection, and waits for their threads until `deadline`. */
void uct_cuda_pool_relay_server_stop(double deadline);

#endif
