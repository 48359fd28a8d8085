/* SPDX-License-Identifier: BSD-3-Clause */

/* One COPY request, in the owner. */

#ifndef UCT_CUDA_POOL_RELAY_JOB_H
#define UCT_CUDA_POOL_RELAY_JOB_H

#include "payload.h"

#include <cuda_pool/copy/copier.h>
#include <cuda_pool/share/direct.h>

/*
 * The keys of one initiator that their owners have vouched for. A cache hit
 * checks no secret, so a made-up key could otherwise have us copy any memory
 * that we have mapped.
 */
typedef struct {
    struct {
        uint64_t owner;
        uct_cuda_pool_ticket_t ticket;
    } slots[256];
} uct_cuda_pool_vouchers_t;

/* What makes the copies of one connection. */
typedef struct {
    uct_cuda_pool_copier_t copier;
    uct_cuda_pool_account_t account;
    uct_cuda_pool_loader_t loader;
} uct_cuda_pool_crew_t;

typedef struct {
    uct_cuda_pool_message_t request;
    uct_cuda_pool_message_t reply;
    uct_completion_t comp; /* its status is the job's */
    uct_cuda_pool_context_t *context;
    uct_cuda_pool_rkey_t *partner; /* the initiator's buffer */
    uct_cuda_pool_view_t *view;
    uct_cuda_pool_region_t *region;
    uct_cuda_pool_packet_t packet;
} uct_cuda_pool_job_t;

/*
 * Imports the initiator's buffer. That can take until the timeout, so no
 * registration is held meanwhile.
 */
void uct_cuda_pool_job_prepare(uct_cuda_pool_job_t *job,
                               uct_cuda_pool_vouchers_t *vouchers);

/* Checks the registration and the buffer ids, and starts the copies. */
void uct_cuda_pool_job_start(uct_cuda_pool_job_t *job,
                             uct_cuda_pool_crew_t *crew);

/* After its copies: lets go of what it holds, and fills in the reply. */
void uct_cuda_pool_job_finish(uct_cuda_pool_job_t *job);

#endif
