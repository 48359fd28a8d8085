/* SPDX-License-Identifier: BSD-3-Clause */

#include "queue.h"

/*
 * The bounds of a queue. Past half of the first, copies no longer start alone.
 */
#define MAX_BATCHES 96U
#define MAX_WAITING 8U

/* Beyond these a batch is freed, so that one burst is not paid for for ever. */
#define MAX_SPARE 64

/* The requests of more batches than this no longer fit in the cache. */
#define SHORT_BURST 6

/* A burst is launched at least this often, in seconds. */
#define GATHER_LIMIT 100e-6

/* Fewer copies are over before another thread would wake again. */
#define MIN_BURST 8

/* That thread still makes progress this often, in seconds. */
#define YIELD_LIMIT 1e-3

/* Being woken by the driver takes longer than most batches run. */
#define SPIN_BEFORE_SLEEP 50e-6

uct_cuda_pool_queue_t *uct_cuda_pool_queue_get(
        uct_cuda_pool_copier_t *copier, const uct_cuda_pool_context_t *context,
        const uct_cuda_pool_pair_t *pair, uct_cuda_pool_link_t link)
{
    uct_cuda_pool_queue_t *queue;

    ucs_list_for_each(queue, &copier->queues, link) {
        if ((queue->stream.context == context) && (queue->pair == pair) &&
            (queue->link_type == link)) {
            return queue;
        }
    }

    queue = uct_cuda_pool_calloc(sizeof(*queue), "a copy queue");
    if (queue == NULL) {
        return NULL;
    }

    queue->copier    = copier;
    queue->pair      = pair;
    queue->link_type = link;
    ucs_list_head_init(&queue->waiting);
    ucs_list_head_init(&queue->running);
    ucs_list_head_init(&queue->ended);
    ucs_list_head_init(&queue->spare);
    uct_cuda_pool_stream_init(&queue->stream, context, link);
    uct_cuda_pool_position_add(&queue->position, &queue->stream);
    ucs_list_add_tail(&copier->queues, &queue->link);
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

static void set_stamp(_Atomic uint64_t *stamp,
                      const uct_cuda_pool_batch_t *batch)
{
    atomic_store_explicit(stamp, batch ? batch->stamp : UCT_CUDA_POOL_NO_STAMP,
                          memory_order_release);
}

static void publish_position(uct_cuda_pool_queue_t *queue)
{
    set_stamp(&queue->position.oldest_running, first(&queue->running));
    set_stamp(&queue->position.oldest_unlaunched,
              (queue->waiting_count > 0) ? first(&queue->waiting) :
                                           queue->open);
}

static void destroy(uct_cuda_pool_queue_t *queue)
{
    ucs_list_link_t *stages[] = {&queue->ended, &queue->running,
                                 &queue->waiting};
    uct_cuda_pool_batch_t *batch;

    if (queue->open != NULL) {
        ucs_list_add_tail(&queue->waiting, &queue->open->link);
    }

    uct_cuda_pool_stream_wait(&queue->stream);
    uct_cuda_pool_position_remove(&queue->position);
    for (size_t i = 0; i < ucs_static_array_size(stages); ++i) {
        while ((batch = first(stages[i])) != NULL) {
            move(batch, &queue->spare);
            free(batch->list);
            batch->comp_count = 0;
            batch->path       = UCT_CUDA_POOL_PATH_COPY;
            uct_cuda_pool_batch_fail(batch, UCS_ERR_CANCELED);
            uct_cuda_pool_batch_retire(batch);
        }
    }

    uct_cuda_pool_stream_cleanup(&queue->stream, &queue->spare);
    free(queue->spare_list);
    free(queue);
}

void uct_cuda_pool_copier_cleanup(uct_cuda_pool_copier_t *copier)
{
    uct_cuda_pool_queue_t *queue, *next;

    ucs_list_for_each_safe(queue, next, &copier->queues, link) {
        destroy(queue);
    }

    ucs_list_head_init(&copier->queues);
}

static void collect_ended(uct_cuda_pool_queue_t *queue)
{
    uct_cuda_pool_batch_t *batch;

    while (((batch = first(&queue->running)) != NULL) &&
           uct_cuda_pool_stream_poll(&queue->stream, batch)) {
        move(batch, &queue->ended);
        publish_position(queue);
    }
}

/* Returns whether none is left waiting. */
static bool start_waiting(uct_cuda_pool_queue_t *queue)
{
    uct_cuda_pool_batch_t *batch;
    bool is_checked = true;

    while (is_checked && ((batch = first(&queue->waiting)) != NULL) &&
           uct_cuda_pool_stream_has_room(&queue->stream, batch)) {
        /* A barrier either sees this, or was set before the check. */
        queue->position.is_launching = true;
        is_checked = uct_cuda_pool_batch_check(batch, uct_cuda_pool_now());
        if (is_checked) {
            uct_cuda_pool_stream_launch(&queue->stream, batch);
            queue->gather.launched_at = batch->launched_at;
            free(queue->spare_list);
            queue->spare_list = batch->list;
            batch->list       = NULL;
            move(batch, &queue->running);
            --queue->waiting_count;
            publish_position(queue);
        }

        atomic_store_explicit(&queue->position.is_launching, false,
                              memory_order_release);
    }

    return queue->waiting_count == 0;
}

void uct_cuda_pool_queue_end_series(uct_cuda_pool_queue_t *queue)
{
    if (queue->series.poster != NULL) {
        queue->gather.has_new_posts |=
                uct_cuda_pool_series_end(&queue->series, queue->open);
    }
}

void uct_cuda_pool_queue_close_batch(uct_cuda_pool_queue_t *queue)
{
    uct_cuda_pool_batch_t *batch = queue->open;

    uct_cuda_pool_queue_end_series(queue);
    if (batch != NULL) {
        /*
         * So that a long list can take the place of the one before, and a
         * burst's first copy can show that the GPU is busy.
         */
        if ((batch->is_in_long_burst || (queue->stream.running_count == 1)) &&
            (batch->span_count > UCT_CUDA_POOL_BATCH_PIECES / 2)) {
            collect_ended(queue);
        }

        ucs_list_add_tail(&queue->waiting, &batch->link);
        ++queue->waiting_count;
        queue->open = NULL;
    }

    /* Copying goes on during a long burst, in which nobody calls progress. */
    if (!start_waiting(queue)) {
        collect_ended(queue);
        start_waiting(queue);
    }
}

/* A batch that cannot start yet stays open, and goes on filling. */
static void launch(uct_cuda_pool_queue_t *queue)
{
    uct_cuda_pool_queue_end_series(queue);
    if (start_waiting(queue) && (queue->open != NULL) &&
        (queue->stream.running_count < MAX_BATCHES / 2) &&
        uct_cuda_pool_stream_has_room(&queue->stream, queue->open)) {
        uct_cuda_pool_queue_close_batch(queue);
    }
}

void uct_cuda_pool_copier_launch(uct_cuda_pool_copier_t *copier)
{
    uct_cuda_pool_queue_t *queue;

    ucs_list_for_each(queue, &copier->queues, link) {
        launch(queue);
    }
}

void uct_cuda_pool_copier_launch_local(uct_cuda_pool_copier_t *copier)
{
    uct_cuda_pool_queue_t *queue;

    ucs_list_for_each(queue, &copier->queues, link) {
        if (queue->pair == NULL) {
            launch(queue);
        }
    }
}

void uct_cuda_pool_queue_kick(uct_cuda_pool_queue_t *queue, uint64_t length)
{
    const uct_cuda_pool_stream_t *stream = &queue->stream;

    if ((queue->open == NULL) || (queue->batch_count > MAX_BATCHES / 2)) {
        return;
    }

    if (length > stream->policy.kernel_max_size) {
        launch(queue);
    } else if ((queue->open->groups->op_count == 1) &&
               (queue->open->group_count == 1) &&
               (stream->running_count < stream->policy.eager_count)) {
        if ((uct_cuda_pool_detour_expected_spans(&stream->detour) > 1) ||
            (uct_cuda_pool_is_busy(&stream->busy) && stream->busy.has_bursts)) {
            queue->gather.launched_at = uct_cuda_pool_now();
        } else {
            launch(queue);
        }
    }
}

bool uct_cuda_pool_queue_is_full(const uct_cuda_pool_queue_t *queue)
{
    return (queue->batch_count >= MAX_BATCHES) ||
           (queue->waiting_count >= MAX_WAITING);
}

static void set_limits(uct_cuda_pool_queue_t *queue,
                       uct_cuda_pool_batch_t *batch, bool is_for_rma)
{
    bool is_long = batch->is_in_long_burst ||
                   uct_cuda_pool_is_busy(&queue->stream.busy);

    /* A peer sends more only as its messages complete, a batch at a time. */
    batch->max_bytes = (batch->is_in_long_burst || is_for_rma) ?
                               UINT64_MAX :
                               UCT_CUDA_POOL_BATCH_BYTES;
    if ((batch->method == UCT_CUDA_POOL_METHOD_DRIVER) ||
        !uct_cuda_pool_stream_has_kernel(&queue->stream)) {
        batch->max_pieces = UCT_CUDA_POOL_DRIVER_BATCH_PIECES;
    } else {
        batch->max_pieces = is_long ? UCT_CUDA_POOL_LONG_BATCH_PIECES :
                                      UCT_CUDA_POOL_BATCH_PIECES;
    }
}

static bool open_batch(uct_cuda_pool_queue_t *queue,
                       uct_cuda_pool_method_t method, bool is_for_rma)
{
    uct_cuda_pool_batch_t *batch = first(&queue->spare);

    if ((queue->spare_list == NULL) &&
        ((queue->spare_list = malloc(sizeof(*batch->list))) == NULL)) {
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

    batch->list             = queue->spare_list;
    queue->spare_list       = NULL;
    batch->method           = method;
    batch->pieces           = 0;
    batch->bytes            = 0;
    batch->span_count       = 0;
    batch->comp_count       = 0;
    batch->group_count      = 0;
    batch->stamp            = uct_cuda_pool_next_stamp;
    batch->is_in_long_burst = (++queue->copier->batch_count > SHORT_BURST);
    set_limits(queue, batch, is_for_rma);
    queue->open          = batch;
    queue->gather.poster = pthread_self();
    ++queue->batch_count;
    if (queue->waiting_count == 0) {
        queue->position.oldest_unlaunched = batch->stamp;
    }

    return true;

err:
    uct_cuda_pool_error("out of host memory for a batch");
    return false;
}

int uct_cuda_pool_queue_group(uct_cuda_pool_queue_t *queue,
                              uct_cuda_pool_target_t *target,
                              uct_cuda_pool_poster_t *poster, uint64_t length,
                              uct_cuda_pool_method_t method)
{
    uct_cuda_pool_batch_t *batch = queue->open;
    int group;

    if (length > queue->stream.policy.kernel_max_size) {
        method = UCT_CUDA_POOL_METHOD_DRIVER;
    }

    group = uct_cuda_pool_queue_find_group(queue, target, poster, length,
                                           method);
    if (group >= 0) {
        return group;
    }

    if ((batch != NULL) &&
        ((batch->method != method) ||
         (batch->group_count == UCT_CUDA_POOL_BATCH_GROUPS) ||
         (batch->pieces + uct_cuda_pool_piece_count(method, length) >
          batch->max_pieces))) {
        uct_cuda_pool_queue_close_batch(queue);
    }

    if ((queue->open == NULL) &&
        !open_batch(queue, method, target->is_for_rma)) {
        return -1;
    }

    batch = queue->open;
    uct_cuda_pool_group_open(&batch->groups[batch->group_count], target,
                             poster);
    atomic_store_explicit(&target->group_hint, batch->group_count,
                          memory_order_relaxed);
    return (int)batch->group_count++;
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

    --queue->batch_count;
    --queue->copier->batch_count;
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
    uct_cuda_pool_queue_end_series(queue);
    collect_ended(queue);
    if (start_waiting(queue) && (queue->open != NULL) &&
        !has_expected_burst(queue) &&
        uct_cuda_pool_gather_holds(&queue->gather, GATHER_LIMIT)) {
        return true;
    }

    launch(queue);
    return false;
}

static bool is_filled_by_other_thread(uct_cuda_pool_queue_t *queue)
{
    if ((queue->open == NULL) ||
        pthread_equal(queue->gather.poster, pthread_self())) {
        return false;
    }

    uct_cuda_pool_queue_end_series(queue);
    return (queue->open->pieces >= MIN_BURST) &&
           uct_cuda_pool_gather_holds(&queue->gather, UCT_CUDA_POOL_NEVER);
}

bool uct_cuda_pool_copier_yields(uct_cuda_pool_copier_t *copier)
{
    bool goes_on = pthread_equal(copier->yield.thread, pthread_self());
    double now   = goes_on ? uct_cuda_pool_now() : 0;
    uct_cuda_pool_queue_t *queue;

    /* Even a look at a queue takes it from the other thread's cache. */
    if (goes_on && (now < copier->yield.next_look)) {
        return true;
    }

    if (goes_on && (now - copier->yield.since > YIELD_LIMIT)) {
        return false;
    }

    ucs_list_for_each(queue, &copier->queues, link) {
        if (is_filled_by_other_thread(queue)) {
            now                     = uct_cuda_pool_now();
            copier->yield.thread    = pthread_self();
            copier->yield.since     = goes_on ? copier->yield.since : now;
            copier->yield.next_look = now + UCT_CUDA_POOL_GATHER_FOREIGN_GAP;
            return true;
        }
    }

    return false;
}

static unsigned progress(uct_cuda_pool_queue_t *queue)
{
    unsigned count = 0;
    uct_cuda_pool_batch_t *batch;

    advance(queue);
    while ((batch = first(&queue->ended)) != NULL) {
        ucs_list_del(&batch->link);
        count += uct_cuda_pool_batch_retire(batch);
        recycle(queue, batch);
        /* Completions take as long as posting did: keep the GPU fed. */
        if (queue->waiting_count > 0) {
            advance(queue);
        }
    }

    return count;
}

unsigned uct_cuda_pool_copier_progress(uct_cuda_pool_copier_t *copier)
{
    unsigned count = 0;
    uct_cuda_pool_queue_t *queue;

    if (uct_cuda_pool_copier_yields(copier)) {
        return 0;
    }

    copier->yield.thread = 0;
    ucs_list_for_each(queue, &copier->queues, link) {
        if (queue->batch_count > 0) {
            count += progress(queue);
        }
    }

    return count;
}

static bool can_sleep(uct_cuda_pool_queue_t *queue, CUhostFn wake, void *arg)
{
    if (advance(queue) || !ucs_list_is_empty(&queue->ended)) {
        return false;
    }

    /* With none running, a batch waits only for notices to be read. */
    if (queue->stream.running_count == 0) {
        return queue->batch_count == 0;
    }

    return (uct_cuda_pool_now() - queue->gather.launched_at >=
            SPIN_BEFORE_SLEEP) &&
           (uct_cuda_pool_stream_notify(&queue->stream, wake, arg) ==
            CUDA_SUCCESS);
}

ucs_status_t uct_cuda_pool_copier_arm(uct_cuda_pool_copier_t *copier,
                                      CUhostFn wake, void *arg)
{
    ucs_status_t status = UCS_OK;
    uct_cuda_pool_queue_t *queue;

    ucs_list_for_each(queue, &copier->queues, link) {
        if (!can_sleep(queue, wake, arg)) {
            status = UCS_ERR_BUSY;
        }
    }

    return status;
}
