/* SPDX-License-Identifier: BSD-3-Clause */

#include "dock.h"

#include <cuda_pool/base/clock.h>
#include <cuda_pool/base/log.h>
#include <cuda_pool/copy/host_stream.h>

#include <stdlib.h>

/* Synchronizing takes 3 us more while a pool is imported, so poll first. */
#define POLL_TIME 50e-6

static uct_cuda_pool_dock_t *create(const uct_cuda_pool_context_t *context)
{
    uct_cuda_pool_dock_t *dock =
            uct_cuda_pool_calloc(sizeof(*dock), "copies through the host");
    void *pinned;

    if (dock == NULL) {
        return NULL;
    }

    /* A copy to pageable memory is slower, and waits for its own end. */
    dock->is_pinned =
            UCT_CUDA_POOL_CALL(DIAG, cuMemHostAlloc, &pinned,
                               sizeof(*dock->stage),
                               CU_MEMHOSTALLOC_DEVICEMAP) == CUDA_SUCCESS;
    dock->stage = dock->is_pinned ?
                          pinned :
                          uct_cuda_pool_calloc(sizeof(*dock->stage),
                                               "copies through the host");
    if (dock->stage == NULL) {
        free(dock);
        return NULL;
    }

    dock->context = context;
    dock->stream  = CU_STREAM_LEGACY;
    return dock;
}

uct_cuda_pool_dock_t *
uct_cuda_pool_dock_get(uct_cuda_pool_dock_t **docks,
                       const uct_cuda_pool_context_t *context)
{
    uct_cuda_pool_dock_t *dock;

    while ((*docks != NULL) && ((*docks)->context != context)) {
        docks = &(*docks)->next;
    }

    if (*docks == NULL) {
        *docks = create(context);
    }

    dock = *docks;
    if ((dock != NULL) && (dock->stream == CU_STREAM_LEGACY)) {
        dock->stream = uct_cuda_pool_host_stream_get();
    }

    return dock;
}

void uct_cuda_pool_docks_free(uct_cuda_pool_dock_t *docks)
{
    uct_cuda_pool_dock_t *dock;
    cuda_util_scope_t scope;

    while ((dock = docks) != NULL) {
        if (uct_cuda_pool_context_enter(dock->context, &scope) ==
            CUDA_SUCCESS) {
            if (dock->is_pinned) {
                UCT_CUDA_POOL_CALL(DIAG, cuMemFreeHost, dock->stage);
            }

            uct_cuda_pool_host_stream_put(dock->stream);
            cuda_util_scope_leave(&scope);
        }

        if (!dock->is_pinned) {
            free(dock->stage);
        }

        docks = dock->next;
        free(dock);
    }
}

CUresult uct_cuda_pool_dock_wait(const uct_cuda_pool_dock_t *dock)
{
    double poll_end = uct_cuda_pool_now() + POLL_TIME;
    CUresult result;

    do {
        result = cuda_driver.cuStreamQuery(dock->stream);
    } while ((result == CUDA_ERROR_NOT_READY) &&
             (uct_cuda_pool_now() < poll_end));

    return (result == CUDA_SUCCESS) ?
                   result :
                   UCT_CUDA_POOL_CALL(ERROR, cuStreamSynchronize, dock->stream);
}
