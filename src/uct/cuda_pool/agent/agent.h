/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The thread that serves this process's memory to its peers, whatever the
 * application is doing. It takes no UCX lock and never waits for a peer.
 */

#ifndef UCT_CUDA_POOL_AGENT_H
#define UCT_CUDA_POOL_AGENT_H

#include <cuda_pool/share/region.h>

/* `serve_relay` takes over the socket of each RELAY_HELLO. */
ucs_status_t uct_cuda_pool_agent_start(void (*serve_relay)(int fd,
                                                           int mailbox_fd));

/* Ends the thread and removes the socket's file, as at exit. */
void uct_cuda_pool_agent_halt(double deadline);

void uct_cuda_pool_agent_stop(void);

/*
 * For a region that has been withdrawn: returns once every importer has stopped
 * using its keys, or has had the timeout to do so.
 */
void uct_cuda_pool_agent_revoke(const uct_cuda_pool_region_t *region);

#endif
