/* SPDX-License-Identifier: BSD-3-Clause */

#include "queue.h"

#include <cuda_pool/base/config.h>
#include <cuda_pool/base/log.h>

#include <ucs/sys/math.h>

#include <stdlib.h>

/* Beyond these a batch is freed, so that one burst is not paid for for ever. */
#define MAX_SPARE 64

/* The requests of more batches than this no longer fit in the cache. */
#define SHORT_BURST 6

/* A burst is launched at least this often, in seconds. */
#define GATHER_LIMIT 100e-6

/* Being woken by the driver takes longer than most batches run. */
#define SPIN_BEFORE_SLEEP 50e-6

uct_cuda_pool_queue_t *
uct_cuda_pool_queue_create(const uct_cuda_pool_context_t *context,
                           uint64_t gpu_tag, bool is_one_gpu,
                           size_t *busy_batches)
{
    uct_cuda_pool_queue_t *queue =
            uct_cuda_pool_calloc(sizeof(*queue), "a copy queue");

    if ((queue == NULL) || (uct_cuda_pool_stream_init(&queue->stream, context,
                                                      is_one_gpu) != UCS_OK)) {
        free(queue);
        return NULL;
    }

    queue->gpu_tag         = gpu_tag;
    queue->busy_batches    = busy_batches;
    queue->kernel_max_size = ucs_min(uct_cuda_pool_config.kernel_max_size,
                                     UCT_CUDA_POOL_BATCH_BYTES);
    ucs_list_head_init(&queue->waiting);
    ucs_list_head_init(&queue->running);
    ucs_list_head_init(&queue->ended);
    ucs_list_head_init(&queue->spare);
    return queue;
}

static uct_cuda_pool_batch_t *first(ucs_list_link_t *batches)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): unlinked before free */
    return ucs_list_is_empty(batches) ?
                   NULL :
                   ucs_list_head(batches, uct_cuda_pool_batch_t, link);
}

static void move(uct_cuda_pool_batch_t *batch, ucs_list_link_t *batches)
{
    ucs_list_del(&batch->link);
    ucs_list_add_tail(batches, &batch->link);
}

void uct_cuda_pool_queue_destroy(uct_cuda_pool_queue_t *queue)
{
    ucs_list_link_t *stages[] = {&queue->ended, &queue->running,
                                 &queue->waiting};
    uct_cuda_pool_batch_t *batch;

    if (queue->open != NULL) {
        ucs_list_add_tail(&queue->waiting, &queue->open->link);
    }

    uct_cuda_pool_stream_wait(&queue->stream);
    for (size_t i = 0; i < ucs_static_array_size(stages); ++i) {
        while ((batch = first(stages[i])) != NULL) {
            move(batch, &queue->spare);
            free(batch->manifest);
            batch->manifest = NULL;
            for (unsigned j = 0; j < batch->claim_count; ++j) {
                uct_cuda_pool_claim_close(&batch->claims[j]);
            }
        }
    }

    uct_cuda_pool_stream_cleanup(&queue->stream, &queue->spare);
    free(queue->spare_manifest);
    free(queue);
}

static void collect_ended(uct_cuda_pool_queue_t *queue)
{
    uct_cuda_pool_batch_t *batch;

    while (((batch = first(&queue->running)) != NULL) &&
           uct_cuda_pool_stream_poll(&queue->stream, batch)) {
        move(batch, &queue->ended);
    }
}

static bool start(uct_cuda_pool_queue_t *queue, uct_cuda_pool_batch_t *batch)
{
    if (!uct_cuda_pool_stream_launch(&queue->stream, batch)) {
        return false;
    }

    queue->gather.launched_at = batch->launched_at;
    free(queue->spare_manifest);
    queue->spare_manifest = batch->manifest;
    batch->manifest       = NULL;
    return true;
}

static bool start_waiting(uct_cuda_pool_queue_t *queue)
{
    uct_cuda_pool_batch_t *batch;

    while ((batch = first(&queue->waiting)) != NULL) {
        if (!start(queue, batch)) {
            return false;
        }

        move(batch, &queue->running);
    }

    return true;
}

void uct_cuda_pool_queue_launch(uct_cuda_pool_queue_t *queue)
{
    /* A batch that cannot start yet stays open, and goes on filling. */
    if (start_waiting(queue) && (queue->open != NULL) &&
        start(queue, queue->open)) {
        ucs_list_add_tail(&queue->running, &queue->open->link);
        queue->open = NULL;
    }
}

void uct_cuda_pool_queue_close_batch(uct_cuda_pool_queue_t *queue)
{
    uct_cuda_pool_batch_t *batch = queue->open;

    if (batch != NULL) {
        /* So that a long list can take the place of the one before. */
        if (batch->is_in_long_burst &&
            (batch->span_count > UCT_CUDA_POOL_BATCH_PIECES / 2)) {
            collect_ended(queue);
        }

        ucs_list_add_tail(&queue->waiting, &batch->link);
        queue->open = NULL;
    }

    /* Copying goes on during a long burst, in which nobody calls progress. */
    if (!start_waiting(queue)) {
        collect_ended(queue);
        start_waiting(queue);
    }
}

void uct_cuda_pool_queue_begin_burst(uct_cuda_pool_queue_t *queue)
{
    if (uct_cuda_pool_detour_expected_spans(&queue->stream.detour) > 1) {
        queue->gather.launched_at = uct_cuda_pool_now();
    } else {
        uct_cuda_pool_queue_close_batch(queue);
    }
}

static uct_cuda_pool_batch_t *open_batch(uct_cuda_pool_queue_t *queue,
                                         bool is_for_driver)
{
    uct_cuda_pool_batch_t *batch = first(&queue->spare);

    if ((queue->spare_manifest == NULL) &&
        ((queue->spare_manifest = malloc(sizeof(*batch->manifest))) == NULL)) {
        goto err;
    }

    if (batch != NULL) {
        ucs_list_del(&batch->link);
        --queue->spare_count;
    } else if ((batch = malloc(sizeof(*batch))) != NULL) {
        batch->event = NULL;
    } else {
        goto err;
    }

    batch->manifest         = queue->spare_manifest;
    queue->spare_manifest   = NULL;
    batch->is_for_driver    = is_for_driver;
    batch->pieces           = 0;
    batch->bytes            = 0;
    batch->span_count       = 0;
    batch->comp_count       = 0;
    batch->claim_count      = 0;
    batch->is_in_long_burst = (++*queue->busy_batches > SHORT_BURST);
    batch->max_pieces       = batch->is_in_long_burst ?
                                      UCT_CUDA_POOL_LONG_BATCH_PIECES :
                                      UCT_CUDA_POOL_BATCH_PIECES;
    return batch;

err:
    uct_cuda_pool_error("out of host memory for a batch");
    return NULL;
}

static int add_claim(uct_cuda_pool_queue_t *queue, uct_cuda_pool_guard_t *guard,
                     uct_cuda_pool_account_t *account, unsigned pieces,
                     bool is_for_driver)
{
    uct_cuda_pool_batch_t *batch = queue->open;

    if ((batch != NULL) &&
        ((batch->is_for_driver != is_for_driver) ||
         (batch->claim_count == UCT_CUDA_POOL_BATCH_CLAIMS) ||
         (batch->pieces + pieces > batch->max_pieces))) {
        uct_cuda_pool_queue_close_batch(queue);
    }

    if (queue->open == NULL) {
        queue->open = open_batch(queue, is_for_driver);
    }

    batch = queue->open;
    if (batch == NULL) {
        return -1;
    }

    uct_cuda_pool_claim_open(&batch->claims[batch->claim_count], guard,
                             account);
    if (guard != NULL) {
        atomic_store_explicit(&guard->claim_hint, batch->claim_count,
                              memory_order_relaxed);
    }

    return (int)batch->claim_count++;
}

int uct_cuda_pool_queue_new_claim(uct_cuda_pool_queue_t *queue,
                                  uct_cuda_pool_guard_t *guard,
                                  uct_cuda_pool_account_t *account,
                                  uint64_t length, bool is_for_driver)
{
    is_for_driver |= (length > queue->kernel_max_size);
    return add_claim(queue, guard, account,
                     is_for_driver ? 1 : uct_cuda_pool_piece_count(length),
                     is_for_driver);
}

ucs_status_t uct_cuda_pool_queue_flush(uct_cuda_pool_queue_t *queue,
                                       uct_cuda_pool_account_t *account,
                                       uct_completion_t *comp)
{
    int claim = add_claim(queue, NULL, account, 1, false);

    if (claim < 0) {
        return UCS_ERR_NO_MEMORY;
    }

    uct_cuda_pool_batch_add_comp(queue->open, claim, comp);
    ++queue->open->pieces;
    uct_cuda_pool_queue_launch(queue);
    return UCS_OK;
}

static void recycle(uct_cuda_pool_queue_t *queue, uct_cuda_pool_batch_t *batch)
{
    if (queue->spare_count < MAX_SPARE) {
        ucs_list_add_head(&queue->spare, &batch->link);
        ++queue->spare_count;
    } else {
        if ((batch->event != NULL) &&
            uct_cuda_pool_context_is_alive(queue->stream.context)) {
            UCT_CUDA_POOL_CALL(DIAG, cuEventDestroy, batch->event);
        }

        free(batch);
    }

    --*queue->busy_batches;
}

static bool has_expected_burst(const uct_cuda_pool_queue_t *queue)
{
    return (queue->stream.running_count == 0) &&
           (queue->open->span_count ==
            uct_cuda_pool_detour_expected_spans(&queue->stream.detour));
}

/* Returns whether the open batch was left to gather. */
static bool advance(uct_cuda_pool_queue_t *queue)
{
    collect_ended(queue);
    if (start_waiting(queue) && (queue->open != NULL) &&
        !has_expected_burst(queue) &&
        uct_cuda_pool_gather_holds(&queue->gather, GATHER_LIMIT)) {
        return true;
    }

    uct_cuda_pool_queue_launch(queue);
    return false;
}

unsigned uct_cuda_pool_queue_progress(uct_cuda_pool_queue_t *queue)
{
    unsigned count = 0;
    uct_cuda_pool_batch_t *batch;

    advance(queue);
    while ((batch = first(&queue->ended)) != NULL) {
        ucs_list_del(&batch->link);
        count += uct_cuda_pool_batch_retire(batch);
        recycle(queue, batch);

        /* Completions take as long as posting did: keep the GPU fed. */
        if (!ucs_list_is_empty(&queue->waiting)) {
            advance(queue);
        }
    }

    return count;
}

ucs_status_t uct_cuda_pool_queue_arm(uct_cuda_pool_queue_t *queue,
                                     CUhostFn wake, void *arg)
{
    if (advance(queue) || !ucs_list_is_empty(&queue->ended) ||
        ((queue->stream.running_count > 0) &&
         (uct_cuda_pool_now() - queue->gather.launched_at <
          SPIN_BEFORE_SLEEP))) {
        return UCS_ERR_BUSY;
    }

    return ((queue->stream.running_count == 0) ||
            (uct_cuda_pool_stream_notify(&queue->stream, wake, arg) ==
             CUDA_SUCCESS)) ?
                   UCS_OK :
                   UCS_ERR_BUSY;
}
