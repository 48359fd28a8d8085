/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Shared memory beside a relay connection. It carries a lone small request and
 * its reply, which saves two trips through the kernel. It wakes nobody, and all
 * else goes by the socket. It also lets an initiator cancel its requests
 * without hearing from the owner.
 */

#ifndef UCT_CUDA_POOL_MAILBOX_H
#define UCT_CUDA_POOL_MAILBOX_H

#include "socket.h"

/* Its layout is part of the message format. */
typedef struct uct_cuda_pool_mailbox uct_cuda_pool_mailbox_t;

#define UCT_CUDA_POOL_MAILBOX_MAX_PAYLOAD 16384U

/* NULL, with the cause logged, on failure. The caller closes the descriptor. */
uct_cuda_pool_mailbox_t *uct_cuda_pool_mailbox_create(int *fd_p);
uct_cuda_pool_mailbox_t *uct_cuda_pool_mailbox_map(int fd);

/* Ignores NULL. */
void uct_cuda_pool_mailbox_unmap(uct_cuda_pool_mailbox_t *mailbox);

/* The initiator's side. */

/*
 * With no other request under way. False if it has to go by the socket.
 * Otherwise, a WAKE has to follow it there if the owner is asleep.
 */
bool uct_cuda_pool_mailbox_ask(uct_cuda_pool_mailbox_t *mailbox,
                               const uct_cuda_pool_message_t *request,
                               bool *is_asleep_p);

bool uct_cuda_pool_mailbox_is_answered(const uct_cuda_pool_mailbox_t *mailbox);

/* Has the reply come by the socket. False if it is here already. */
bool uct_cuda_pool_mailbox_stop_waiting(uct_cuda_pool_mailbox_t *mailbox);

/* The owner starts no more copies. Returns whether none is under way either. */
bool uct_cuda_pool_mailbox_cancel(uct_cuda_pool_mailbox_t *mailbox);

/* The owner's side. */

/* Before it starts copies. False if they have been cancelled. */
bool uct_cuda_pool_mailbox_begin_copies(uct_cuda_pool_mailbox_t *mailbox);

/* Once none is under way. */
void uct_cuda_pool_mailbox_end_copies(uct_cuda_pool_mailbox_t *mailbox);

/* False if it holds a request. */
bool uct_cuda_pool_mailbox_open(uct_cuda_pool_mailbox_t *mailbox,
                                bool is_asleep);

bool uct_cuda_pool_mailbox_is_asked(const uct_cuda_pool_mailbox_t *mailbox);

/* Returns whether it holds a request, which comes before the socket's. */
bool uct_cuda_pool_mailbox_close(uct_cuda_pool_mailbox_t *mailbox);

/* False if it has to go by the socket. */
bool uct_cuda_pool_mailbox_answer(uct_cuda_pool_mailbox_t *mailbox,
                                  const uct_cuda_pool_message_t *reply);

/* Takes out the request or reply. UCS_ERR_UNSUPPORTED if it is malformed. */
ucs_status_t uct_cuda_pool_mailbox_read(const uct_cuda_pool_mailbox_t *mailbox,
                                        uct_cuda_pool_packet_t *packet,
                                        uct_cuda_pool_message_t *message);

#endif
