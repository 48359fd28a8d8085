/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Shared memory beside a relay connection. It carries a lone request and its
 * reply while both sides are polling, and so saves a small operation a third of
 * its time. It wakes nobody: everything else goes by the socket.
 */

#ifndef UCT_CUDA_POOL_RELAY_MAILBOX_H
#define UCT_CUDA_POOL_RELAY_MAILBOX_H

#include <cuda_pool/agent/socket.h>

/* Its layout is part of the message format. */
typedef struct uct_cuda_pool_mailbox uct_cuda_pool_mailbox_t;

#define UCT_CUDA_POOL_MAILBOX_MAX_PAYLOAD 16384U

/* NULL, with the cause logged, on failure. The caller closes the descriptor. */
uct_cuda_pool_mailbox_t *uct_cuda_pool_mailbox_create(int *fd_p);
uct_cuda_pool_mailbox_t *uct_cuda_pool_mailbox_map(int fd);

/* Ignores NULL. */
void uct_cuda_pool_mailbox_unmap(uct_cuda_pool_mailbox_t *mailbox);

/* The initiator's side. */

/* With no other request under way. False if it has to go by the socket. */
bool uct_cuda_pool_mailbox_ask(uct_cuda_pool_mailbox_t *mailbox,
                               const uct_cuda_pool_message_t *request);

bool uct_cuda_pool_mailbox_is_answered(const uct_cuda_pool_mailbox_t *mailbox);

/* Has the reply come by the socket. False if it is here already. */
bool uct_cuda_pool_mailbox_stop_waiting(uct_cuda_pool_mailbox_t *mailbox);

/* The owner's side. */

void uct_cuda_pool_mailbox_open(uct_cuda_pool_mailbox_t *mailbox);

bool uct_cuda_pool_mailbox_is_asked(const uct_cuda_pool_mailbox_t *mailbox);

/* Returns whether it holds a request, which comes before the socket's. */
bool uct_cuda_pool_mailbox_close(uct_cuda_pool_mailbox_t *mailbox);

/* Whether the initiator still polls for the reply. */
bool uct_cuda_pool_mailbox_is_awaited(const uct_cuda_pool_mailbox_t *mailbox);

/* False if it has to go by the socket. */
bool uct_cuda_pool_mailbox_answer(uct_cuda_pool_mailbox_t *mailbox,
                                  const uct_cuda_pool_message_t *reply);

/* Takes out the request or reply. UCS_ERR_UNSUPPORTED if it is malformed. */
ucs_status_t uct_cuda_pool_mailbox_read(const uct_cuda_pool_mailbox_t *mailbox,
                                        uct_cuda_pool_packet_t *packet,
                                        uct_cuda_pool_message_t *message);

#endif
