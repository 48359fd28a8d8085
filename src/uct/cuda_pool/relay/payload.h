/* SPDX-License-Identifier: BSD-3-Clause */

/* Copies between the GPU and the payload of an inline COPY or its reply. */

#ifndef UCT_CUDA_POOL_RELAY_PAYLOAD_H
#define UCT_CUDA_POOL_RELAY_PAYLOAD_H

#include <cuda_pool/agent/message.h>
#include <cuda_pool/copy/context.h>

/* One worker's or relay thread's. It starts zeroed, but for `is_owner`. */
typedef struct {
    bool is_owner; /* which of a move's two addresses is ours */
    struct uct_cuda_pool_dock *docks;
} uct_cuda_pool_loader_t;

void uct_cuda_pool_loader_cleanup(uct_cuda_pool_loader_t *loader);

/* Makes our half of the request's moves, with its payload, and waits. */
ucs_status_t uct_cuda_pool_loader_copy(uct_cuda_pool_loader_t *loader,
                                       const uct_cuda_pool_context_t *context,
                                       const uct_cuda_pool_message_t *request);

/* The bytes of all moves together. */
size_t uct_cuda_pool_payload_size(const uct_cuda_pool_message_t *request);

#endif
