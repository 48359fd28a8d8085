/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Copies between the GPU and the payloads of inline COPYs or their replies. A
 * wait takes longer than a small copy, so those that are ready share one.
 */

#ifndef UCT_CUDA_POOL_RELAY_PAYLOAD_H
#define UCT_CUDA_POOL_RELAY_PAYLOAD_H

#include <cuda_pool/agent/message.h>
#include <cuda_pool/copy/context.h>

#include <uct/api/uct.h>

/* Our half of one request's moves, with its payload. */
typedef struct {
    const uct_cuda_pool_message_t *request;
    const uct_cuda_pool_context_t *context;
    uct_completion_t *comp;
    bool is_for_driver; /* the memory does not suit the kernel */
    bool takes_turns;   /* with the other side, on one GPU */
} uct_cuda_pool_load_t;

/* One worker's or relay thread's. It starts zeroed, but for `is_owner`. */
typedef struct {
    bool is_owner; /* which of a move's two addresses is ours */
    struct uct_cuda_pool_dock *docks;
    uct_cuda_pool_load_t loads[32];
    size_t bytes; /* of all its loads */
    unsigned move_count;
    unsigned load_count;
} uct_cuda_pool_loader_t;

void uct_cuda_pool_loader_cleanup(uct_cuda_pool_loader_t *loader);

/* Runs the loader first if the load does not go with those that it has. */
void uct_cuda_pool_loader_add(uct_cuda_pool_loader_t *loader,
                              const uct_cuda_pool_load_t *load);

/* Makes the copies of its loads, waits for them, and completes each. */
void uct_cuda_pool_loader_run(uct_cuda_pool_loader_t *loader);

/* The bytes of all moves together. */
size_t uct_cuda_pool_payload_size(const uct_cuda_pool_message_t *request);

#endif
