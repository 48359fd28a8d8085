/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The thread that copies this process's memory for its peers. It starts with
 * the first connection, and serves them all without waiting for any. While it
 * sleeps, a worker that is polling stands in for it.
 */

#ifndef UCT_CUDA_POOL_RELAY_SERVER_H
#define UCT_CUDA_POOL_RELAY_SERVER_H

/* Takes over a connection. `mailbox_fd` stays the caller's, and may be -1. */
void uct_cuda_pool_relay_serve(int fd, int mailbox_fd);

/* Ends the thread and nothing else, as at exit. */
void uct_cuda_pool_relay_server_halt(double deadline);

/* After the agent has stopped. */
void uct_cuda_pool_relay_server_stop(void);

#endif
