/* SPDX-License-Identifier: BSD-3-Clause */

/* The agent's side of one importer's connection. All under the agent's lock. */

#ifndef UCT_CUDA_POOL_SESSION_H
#define UCT_CUDA_POOL_SESSION_H

#include "socket.h"
#include "thread.h"

#include <ucs/datastruct/khash.h>
#include <ucs/datastruct/list.h>

/* The extents that an importer may have mapped, by buffer id. */
KHASH_TYPE(leases, khint64_t, uct_cuda_pool_extent_t)

typedef struct {
    uct_cuda_pool_handler_t handler;
    ucs_list_link_t link;
    int requests;
    int notices; /* -1 until its HELLO */
    bool is_readable;
    bool is_broken;
    double hello_deadline;
    uint64_t awaited_epoch; /* of the last REVOKE sent */
    uint64_t revoked_epoch; /* and of the last one answered */
    khash_t(leases) leases;
} uct_cuda_pool_session_t;

/* Answers a DESCRIBE or an EXPORT. An error ends the session. */
ucs_status_t
uct_cuda_pool_session_serve(uct_cuda_pool_session_t *session,
                            const uct_cuda_pool_message_t *request);

/* Tells the importer which of its extents have been freed. */
void uct_cuda_pool_session_check_leases(uct_cuda_pool_session_t *session);

bool uct_cuda_pool_session_has_lease_in(uct_cuda_pool_session_t *session,
                                        uint64_t address, uint64_t length);

void uct_cuda_pool_session_forget_leases(uct_cuda_pool_session_t *session);

#endif
