/* SPDX-License-Identifier: BSD-3-Clause */

/* Who this process is to its peers. */

#ifndef UCT_CUDA_POOL_IDENTITY_H
#define UCT_CUDA_POOL_IDENTITY_H

#include <ucs/type/status.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t id; /* random, since containers repeat pids; names the socket */
    uint64_t machine;
    /* A forked child has the parent's state but neither its threads nor CUDA.
     */
    bool is_forked;
} uct_cuda_pool_identity_t;

extern uct_cuda_pool_identity_t uct_cuda_pool_self;

/* Takes a new id. */
ucs_status_t uct_cuda_pool_identity_renew(void);

ucs_status_t uct_cuda_pool_random(void *buffer, size_t size);

#endif
