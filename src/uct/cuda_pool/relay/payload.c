/* SPDX-License-Identifier: BSD-3-Clause */

#include "payload.h"

#include <cuda_pool/base/clock.h>
#include <cuda_pool/base/log.h>
#include <cuda_pool/copy/host_stream.h>

#include <stdlib.h>
#include <string.h>

/* Synchronizing takes 3 us more while a pool is imported, so poll first. */
#define POLL_TIME 50e-6

/* What the copies need in one context. */
typedef struct uct_cuda_pool_dock {
    struct uct_cuda_pool_dock *next;
    const uct_cuda_pool_context_t *context;
    CUstream stream; /* its own, so as not to wait behind a queue's kernel */
    bool has_tried_to_pin;
    void *pinned;
} dock_t;

void uct_cuda_pool_loader_cleanup(uct_cuda_pool_loader_t *loader)
{
    cuda_util_scope_t scope;
    dock_t *dock;

    while ((dock = loader->docks) != NULL) {
        if (uct_cuda_pool_context_enter(dock->context, &scope) ==
            CUDA_SUCCESS) {
            if (dock->pinned != NULL) {
                UCT_CUDA_POOL_CALL(DIAG, cuMemFreeHost, dock->pinned);
            }

            uct_cuda_pool_host_stream_put(dock->stream);
            cuda_util_scope_leave(&scope);
        }

        loader->docks = dock->next;
        free(dock);
    }
}

static dock_t *get_dock(uct_cuda_pool_loader_t *loader,
                        const uct_cuda_pool_context_t *context)
{
    dock_t *dock = loader->docks;

    while ((dock != NULL) && (dock->context != context)) {
        dock = dock->next;
    }

    if (dock == NULL) {
        dock = uct_cuda_pool_calloc(sizeof(*dock), "copies through the host");
        if (dock == NULL) {
            return NULL;
        }

        *dock         = (dock_t){.next    = loader->docks,
                                 .context = context,
                                 .stream  = CU_STREAM_LEGACY};
        loader->docks = dock;
    }

    if (dock->stream == CU_STREAM_LEGACY) {
        dock->stream = uct_cuda_pool_host_stream_get();
    }

    return dock;
}

static bool has_pinned(dock_t *dock)
{
    if (!dock->has_tried_to_pin &&
        (UCT_CUDA_POOL_CALL(DIAG, cuMemHostAlloc, &dock->pinned,
                            UCT_CUDA_POOL_MAX_PAYLOAD, 0) != CUDA_SUCCESS)) {
        dock->pinned = NULL;
    }

    dock->has_tried_to_pin = true;
    return dock->pinned != NULL;
}

static CUresult await(CUstream stream)
{
    double poll_end = uct_cuda_pool_now() + POLL_TIME;
    CUresult result;

    do {
        result = cuda_driver.cuStreamQuery(stream);
    } while ((result == CUDA_ERROR_NOT_READY) &&
             (uct_cuda_pool_now() < poll_end));

    return (result == CUDA_SUCCESS) ?
                   result :
                   UCT_CUDA_POOL_CALL(ERROR, cuStreamSynchronize, stream);
}

static bool copy_moves(dock_t *dock, const uct_cuda_pool_message_t *request,
                       bool is_owner)
{
    bool is_to_host =
            is_owner == !!(request->header.flags & UCT_CUDA_POOL_COPY_GET);
    /* A copy to pageable memory is slower, and waits for its own end. */
    bool is_staged  = is_to_host && has_pinned(dock);
    uint8_t *host   = is_staged ? dock->pinned : (uint8_t *)request->payload;
    CUresult result = CUDA_SUCCESS;
    const uct_cuda_pool_move_t *move;
    CUdeviceptr device;

    for (uint32_t i = 0;
         (result == CUDA_SUCCESS) && (i < request->header.count); ++i) {
        move   = &request->moves[i];
        device = is_owner ? move->owner_address : move->initiator_address;
        result =
                is_to_host ?
                        UCT_CUDA_POOL_CALL(ERROR, cuMemcpyDtoHAsync, host,
                                           device, move->length, dock->stream) :
                        UCT_CUDA_POOL_CALL(ERROR, cuMemcpyHtoDAsync, device,
                                           host, move->length, dock->stream);
        host += move->length;
    }

    /* Those before a failed one have to end too. */
    if ((await(dock->stream) != CUDA_SUCCESS) || (result != CUDA_SUCCESS)) {
        return false;
    }

    if (is_staged) {
        memcpy((void *)request->payload, dock->pinned,
               uct_cuda_pool_payload_size(request));
    }

    return true;
}

ucs_status_t uct_cuda_pool_loader_copy(uct_cuda_pool_loader_t *loader,
                                       const uct_cuda_pool_context_t *context,
                                       const uct_cuda_pool_message_t *request)
{
    ucs_status_t status = UCS_ERR_NO_MEMORY;
    cuda_util_scope_t scope;
    dock_t *dock;

    if (uct_cuda_pool_log_result(
                UCS_LOG_LEVEL_ERROR, "entering a transfer's context",
                uct_cuda_pool_context_enter(context, &scope)) != CUDA_SUCCESS) {
        return UCS_ERR_IO_ERROR;
    }

    dock = get_dock(loader, context);
    if (dock != NULL) {
        status = copy_moves(dock, request, loader->is_owner) ? UCS_OK :
                                                               UCS_ERR_IO_ERROR;
    }

    cuda_util_scope_leave(&scope);
    return status;
}

size_t uct_cuda_pool_payload_size(const uct_cuda_pool_message_t *request)
{
    size_t size = 0;

    for (uint32_t i = 0; i < request->header.count; ++i) {
        size += request->moves[i].length;
    }

    return size;
}
