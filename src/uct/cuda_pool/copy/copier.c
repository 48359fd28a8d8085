/* SPDX-License-Identifier: BSD-3-Clause */

#include "copier.h"

void uct_cuda_pool_copier_init(uct_cuda_pool_copier_t *copier)
{
    *copier = (uct_cuda_pool_copier_t){0};
    ucs_list_head_init(&copier->queues);
}

void uct_cuda_pool_copier_cleanup(uct_cuda_pool_copier_t *copier)
{
    while (!ucs_list_is_empty(&copier->queues)) {
        uct_cuda_pool_queue_destroy(ucs_list_extract_head(
                &copier->queues, uct_cuda_pool_queue_t, link));
    }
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
