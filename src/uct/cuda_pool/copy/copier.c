/* SPDX-License-Identifier: BSD-3-Clause */

#include "copier.h"

#include <cuda_pool/base/log.h>

void uct_cuda_pool_copier_init(uct_cuda_pool_copier_t *copier)
{
    *copier = (uct_cuda_pool_copier_t){0};
    ucs_list_head_init(&copier->queues);
}

static void destroy_host_stream(uct_cuda_pool_copier_t *copier)
{
    cuda_util_scope_t scope;

    if ((copier->host_context != NULL) &&
        (uct_cuda_pool_context_enter(copier->host_context, &scope) ==
         CUDA_SUCCESS)) {
        UCT_CUDA_POOL_CALL(DIAG, cuStreamDestroy, copier->host_stream);
        cuda_util_scope_leave(&scope);
    }

    copier->host_context = NULL;
}

void uct_cuda_pool_copier_cleanup(uct_cuda_pool_copier_t *copier)
{
    while (!ucs_list_is_empty(&copier->queues)) {
        uct_cuda_pool_queue_destroy(ucs_list_extract_head(
                &copier->queues, uct_cuda_pool_queue_t, link));
    }

    destroy_host_stream(copier);
}

uct_cuda_pool_queue_t *
uct_cuda_pool_copier_add_queue(uct_cuda_pool_copier_t *copier,
                               const uct_cuda_pool_context_t *context,
                               uint64_t gpu_tag)
{
    const uint8_t *local         = cuda_util_device_get(context->device)->uuid;
    uct_cuda_pool_queue_t *queue = uct_cuda_pool_queue_create(
            context, gpu_tag, gpu_tag == uct_cuda_pool_gpu_tag(local),
            &copier->busy_batches);

    if (queue != NULL) {
        ucs_list_add_tail(&copier->queues, &queue->link);
    }

    return queue;
}

unsigned uct_cuda_pool_copier_progress(uct_cuda_pool_copier_t *copier)
{
    unsigned count = 0;
    uct_cuda_pool_queue_t *queue;

    ucs_list_for_each(queue, &copier->queues, link) {
        count += uct_cuda_pool_queue_progress(queue);
    }

    return count;
}

ucs_status_t uct_cuda_pool_copier_arm(uct_cuda_pool_copier_t *copier,
                                      CUhostFn wake, void *arg)
{
    ucs_status_t status = UCS_OK;
    uct_cuda_pool_queue_t *queue;

    ucs_list_for_each(queue, &copier->queues, link) {
        if (uct_cuda_pool_queue_arm(queue, wake, arg) != UCS_OK) {
            status = UCS_ERR_BUSY;
        }
    }

    return status;
}

static CUresult host_copy(uct_cuda_pool_copier_t *copier,
                          const uct_cuda_pool_context_t *context,
                          uct_cuda_pool_host_span_t span, bool is_to_host)
{
    CUresult result;

    if (copier->host_context != context) {
        destroy_host_stream(copier);
        if (UCT_CUDA_POOL_CALL(DIAG, cuStreamCreate, &copier->host_stream,
                               CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS) {
            copier->host_context = context;
        } else {
            /* On a full GPU, this is the only stream that can be had. */
            copier->host_stream = CU_STREAM_LEGACY;
        }
    }

    result = is_to_host ? UCT_CUDA_POOL_CALL(ERROR, cuMemcpyDtoHAsync,
                                             span.host, span.device,
                                             span.length, copier->host_stream) :
                          UCT_CUDA_POOL_CALL(ERROR, cuMemcpyHtoDAsync,
                                             span.device, span.host,
                                             span.length, copier->host_stream);
    return (result == CUDA_SUCCESS) ?
                   UCT_CUDA_POOL_CALL(ERROR, cuStreamSynchronize,
                                      copier->host_stream) :
                   result;
}

ucs_status_t
uct_cuda_pool_copier_host_copy(uct_cuda_pool_copier_t *copier,
                               const uct_cuda_pool_context_t *context,
                               uct_cuda_pool_host_span_t span, bool is_to_host)
{
    cuda_util_scope_t scope;
    CUresult result = uct_cuda_pool_log_result(
            UCS_LOG_LEVEL_ERROR, "entering a transfer's context",
            uct_cuda_pool_context_enter(context, &scope));

    if (result == CUDA_SUCCESS) {
        result = host_copy(copier, context, span, is_to_host);
        cuda_util_scope_leave(&scope);
    }

    return (result == CUDA_SUCCESS) ? UCS_OK : UCS_ERR_IO_ERROR;
}
