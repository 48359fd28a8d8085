/* SPDX-License-Identifier: BSD-3-Clause */

#include "stream.h"
#include "kernel.h"

#include <cuda_pool/base/clock.h>
#include <cuda_pool/gpu/pinned.h>

#include <ucs/sys/math.h>

#include <string.h>

/* The driver clamps it. Our blocks then go before the application's next. */
#define HIGHEST_PRIORITY (-100)

/* Far more, and the driver makes a launch wait. */
#define MAX_DRIVER_COPIES (2 * UCT_CUDA_POOL_DRIVER_BATCH_PIECES)

/* A kernel that faults never sets its flag, so ask the stream now and then. */
#define FLAG_POLLS_PER_QUERY 1024

void uct_cuda_pool_stream_init(uct_cuda_pool_stream_t *stream,
                               const uct_cuda_pool_context_t *context,
                               uct_cuda_pool_link_t link)
{
    *stream = (uct_cuda_pool_stream_t){
            .context = context,
            .policy  = uct_cuda_pool_select_policy(&uct_cuda_pool_config, link),
            .handle  = CU_STREAM_LEGACY};
    uct_cuda_pool_detour_init(&stream->detour, context,
                              stream->policy.detour_max_size);
}

void uct_cuda_pool_stream_wait(const uct_cuda_pool_stream_t *stream)
{
    cuda_util_scope_t scope;

    /* A host function may be left on our own stream when no batch is. */
    if (((stream->running_count > 0) || (stream->handle != CU_STREAM_LEGACY)) &&
        (uct_cuda_pool_context_enter(stream->context, UCS_LOG_LEVEL_DEBUG,
                                     &scope) == CUDA_SUCCESS)) {
        UCT_CUDA_POOL_CALL(DIAG, cuStreamSynchronize, stream->handle);
        cuda_util_scope_leave(&scope);
    }
}

void uct_cuda_pool_stream_cleanup(uct_cuda_pool_stream_t *stream,
                                  ucs_list_link_t *batches)
{
    uct_cuda_pool_batch_t *batch, *next;
    cuda_util_scope_t scope;
    /* A context that has gone took the stream and the events with it. */
    bool is_alive =
            uct_cuda_pool_context_enter(stream->context, UCS_LOG_LEVEL_DEBUG,
                                        &scope) == CUDA_SUCCESS;

    ucs_list_for_each_safe(batch, next, batches, link) {
        if (is_alive && (batch->event != NULL)) {
            UCT_CUDA_POOL_CALL(DIAG, cuEventDestroy, batch->event);
        }

        free(batch);
    }

    if (is_alive) {
        if (stream->handle != CU_STREAM_LEGACY) {
            UCT_CUDA_POOL_CALL(DIAG, cuStreamDestroy, stream->handle);
        }

        cuda_util_scope_leave(&scope);
    }

    uct_cuda_pool_pinned_put(stream->context, stream->pinned);
    uct_cuda_pool_detour_cleanup(&stream->detour);
}

bool uct_cuda_pool_stream_has_kernel(uct_cuda_pool_stream_t *stream)
{
    if (!stream->has_sought_pinned && (stream->context->kernel != NULL) &&
        (stream->policy.kernel_min_batch != ULONG_MAX)) {
        stream->has_sought_pinned = true;
        stream->pinned            = uct_cuda_pool_pinned_get(stream->context,
                                                             sizeof(*stream->pinned));
        if (stream->pinned != NULL) {
            memset(stream->pinned->done, 0, sizeof(stream->pinned->done));
        }
    }

    return stream->pinned != NULL;
}

static bool wants_kernel(const uct_cuda_pool_stream_t *stream,
                         const uct_cuda_pool_batch_t *batch)
{
    /* A few large uploads cost less than the context switch of a launch. */
    bool is_large_upload =
            (batch->method == UCT_CUDA_POOL_METHOD_UPLOAD) &&
            (batch->bytes > batch->span_count * (UCT_CUDA_POOL_PIECE_SIZE / 2));

    return (batch->method != UCT_CUDA_POOL_METHOD_DRIVER) && !is_large_upload &&
           (batch->span_count >= stream->policy.kernel_min_batch);
}

/* Lists come in two sizes, and are aligned to theirs so that none wraps. */
static uint64_t list_size(const uct_cuda_pool_batch_t *batch)
{
    return (batch->pieces > UCT_CUDA_POOL_BATCH_PIECES) ?
                   UCT_CUDA_POOL_LONG_BATCH_PIECES :
                   UCT_CUDA_POOL_BATCH_PIECES;
}

static uint64_t next_ring_end(const uct_cuda_pool_stream_t *stream,
                              const uct_cuda_pool_batch_t *batch)
{
    uint64_t size = list_size(batch);

    return (ucs_div_round_up(stream->ring_taken, size) + 1) * size;
}

bool uct_cuda_pool_stream_has_room(const uct_cuda_pool_stream_t *stream,
                                   const uct_cuda_pool_batch_t *batch)
{
    if ((stream->pinned == NULL) || !wants_kernel(stream, batch)) {
        return (stream->driver_copies == 0) ||
               (stream->driver_copies + batch->span_count <= MAX_DRIVER_COPIES);
    }

    return (batch->span_count <= 1) ||
           (next_ring_end(stream, batch) - stream->ring_returned <=
            UCT_CUDA_POOL_RING_SIZE);
}

static unsigned write_list(const uct_cuda_pool_batch_t *batch,
                           uct_cuda_pool_span_t *list)
{
    unsigned count = 0;
    const uct_cuda_pool_span_t *span;

    /* Each span is one piece, as in a burst of small blocks. */
    if (batch->pieces == batch->span_count) {
        memcpy(list, batch->list->spans, batch->span_count * sizeof(*list));
        return batch->span_count;
    }

    ucs_carray_for_each(span, batch->list->spans, batch->span_count)
    {
        for (uint64_t offset = 0; offset < span->length;
             offset += UCT_CUDA_POOL_PIECE_SIZE) {
            list[count++] = (uct_cuda_pool_span_t){
                    span->destination + offset, span->source + offset,
                    ucs_min(span->length - offset, UCT_CUDA_POOL_PIECE_SIZE)};
        }
    }

    return count;
}

static CUresult launch_kernel(uct_cuda_pool_stream_t *stream,
                              uct_cuda_pool_batch_t *batch)
{
    uct_cuda_pool_kernel_args_t args = {
            .single      = batch->list->spans[0],
            .ticket      = batch->ticket,
            .piece_count = uct_cuda_pool_piece_count(
                    batch->method, batch->list->spans[0].length)};
    uct_cuda_pool_span_t *list;
    CUresult result;

    if (batch->span_count > 1) {
        batch->ring_end    = next_ring_end(stream, batch);
        stream->ring_taken = batch->ring_end;
        list               = stream->pinned->ring +
               ((batch->ring_end - list_size(batch)) % UCT_CUDA_POOL_RING_SIZE);
        args.piece_count = write_list(batch, list);
        args.list        = list;
    }

    /* Flags are seen sooner than an event. */
    batch->block_count =
            ucs_min(args.piece_count, stream->policy.kernel_max_blocks);
    args.done = (batch->block_count <= UCT_CUDA_POOL_MAX_FLAGS) ?
                        stream->pinned->done :
                        NULL;
    result    = uct_cuda_pool_kernel_launch(stream->context, &args,
                                            batch->block_count, stream->handle);
    if (result == CUDA_SUCCESS) {
        batch->path = UCT_CUDA_POOL_PATH_KERNEL;
        if (args.done != NULL) {
            batch->signal = UCT_CUDA_POOL_SIGNAL_FLAG;
        }
    }

    return result;
}

/* False leaves it to the driver's copy. */
static bool try_kernel(uct_cuda_pool_stream_t *stream,
                       uct_cuda_pool_batch_t *batch)
{
    if (!wants_kernel(stream, batch)) {
        return false;
    }

    if (stream->pinned == NULL) {
        if (!stream->context->has_tried_kernel && (batch->span_count > 1)) {
            uct_cuda_pool_fallback(UCT_CUDA_POOL_CAUSE_NO_KERNEL,
                                   "that would wait for running kernels");
        }

        return false;
    }

    /* A small driver copy does not wait for the application's kernels. */
    if (uct_cuda_pool_is_busy(&stream->busy) && (batch->span_count == 1) &&
        (batch->bytes <= UCT_CUDA_POOL_PIECE_SIZE)) {
        return false;
    }

    if (!batch->is_alone && (batch->span_count == 1) &&
        (batch->bytes > stream->policy.kernel_max_queued)) {
        return false;
    }

    return launch_kernel(stream, batch) == CUDA_SUCCESS;
}

/* A copy that the driver refuses fails only its own group. */
static void launch_copies(const uct_cuda_pool_stream_t *stream,
                          uct_cuda_pool_batch_t *batch)
{
    const uct_cuda_pool_span_t *span;
    uct_cuda_pool_group_t *group;
    CUresult result;

    for (unsigned i = 0; i < batch->span_count; ++i) {
        span  = &batch->list->spans[i];
        group = &batch->groups[batch->list->groups[i]];
        if (group->status != UCS_OK) {
            continue;
        }

        result = (batch->method == UCT_CUDA_POOL_METHOD_UPLOAD) ?
                         uct_cuda_pool_upload(UCS_LOG_LEVEL_ERROR, span,
                                              stream->handle) :
                         UCT_CUDA_POOL_CALL(ERROR, cuMemcpyAsync,
                                            span->destination, span->source,
                                            span->length, stream->handle);
        if (result != CUDA_SUCCESS) {
            group->status = UCS_ERR_IO_ERROR;
        }
    }
}

/* As a kernel of one block ends. It is seen up to 1 us before an event. */
static void write_flag(uct_cuda_pool_stream_t *stream,
                       uct_cuda_pool_batch_t *batch)
{
    if ((stream->policy.flags_copies || uct_cuda_pool_is_busy(&stream->busy)) &&
        batch->is_alone && uct_cuda_pool_stream_has_kernel(stream) &&
        (UCT_CUDA_POOL_CALL(DEBUG, cuStreamWriteValue64, stream->handle,
                            (uintptr_t)stream->pinned->done, batch->ticket,
                            CU_STREAM_WRITE_VALUE_DEFAULT) == CUDA_SUCCESS)) {
        batch->signal      = UCT_CUDA_POOL_SIGNAL_FLAG;
        batch->block_count = 1;
    }
}

static void record_event(const uct_cuda_pool_stream_t *stream,
                         uct_cuda_pool_batch_t *batch)
{
    if ((batch->event == NULL) &&
        (UCT_CUDA_POOL_CALL(DIAG, cuEventCreate, &batch->event,
                            CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS)) {
        batch->event = NULL;
    }

    batch->signal = ((batch->event != NULL) &&
                     (UCT_CUDA_POOL_CALL(DIAG, cuEventRecord, batch->event,
                                         stream->handle) == CUDA_SUCCESS)) ?
                            UCT_CUDA_POOL_SIGNAL_EVENT :
                            UCT_CUDA_POOL_SIGNAL_IDLE;
}

static void launch(uct_cuda_pool_stream_t *stream, uct_cuda_pool_batch_t *batch)
{
    cuda_util_scope_t scope;
    CUstream handle;

    if (uct_cuda_pool_context_enter(stream->context, UCS_LOG_LEVEL_ERROR,
                                    &scope) != CUDA_SUCCESS) {
        uct_cuda_pool_batch_fail(batch, UCS_ERR_IO_ERROR);
        return;
    }

    /* On a full GPU, the legacy stream is the only one that can be had. */
    if ((stream->handle == CU_STREAM_LEGACY) && batch->is_alone &&
        (UCT_CUDA_POOL_CALL(DIAG, cuStreamCreateWithPriority, &handle,
                            CU_STREAM_NON_BLOCKING,
                            HIGHEST_PRIORITY) == CUDA_SUCCESS)) {
        stream->handle = handle;
    }

    batch->ticket = ++stream->launches;
    if (!uct_cuda_pool_detour_launch(&stream->detour, batch, stream->handle) &&
        !try_kernel(stream, batch)) {
        launch_copies(stream, batch);
        write_flag(stream, batch);
    }

    if (batch->signal == UCT_CUDA_POOL_SIGNAL_NONE) {
        record_event(stream, batch);
    }

    cuda_util_scope_leave(&scope);
}

void uct_cuda_pool_stream_launch(uct_cuda_pool_stream_t *stream,
                                 uct_cuda_pool_batch_t *batch)
{
    batch->path     = UCT_CUDA_POOL_PATH_COPY;
    batch->signal   = UCT_CUDA_POOL_SIGNAL_NONE;
    batch->ring_end = 0;
    batch->is_alone = (stream->running_count++ == 0);
    batch->waited   = 0;
    if (batch->span_count > 0) {
        launch(stream, batch);
    }

    if (batch->path == UCT_CUDA_POOL_PATH_COPY) {
        stream->driver_copies += batch->span_count;
    }

    uct_cuda_pool_busy_note_launch(&stream->busy, batch->span_count);
    batch->launched_at = uct_cuda_pool_now();
}

/* False if the driver has to be asked. */
static bool read_flag(uct_cuda_pool_stream_t *stream,
                      const uct_cuda_pool_batch_t *batch, CUresult *result_p)
{
    unsigned set = 0;

    if (batch->signal != UCT_CUDA_POOL_SIGNAL_FLAG) {
        return false;
    }

    while ((set < batch->block_count) &&
           (__atomic_load_n(&stream->pinned->done[set], __ATOMIC_ACQUIRE) >=
            batch->ticket)) {
        ++set;
    }

    if (set == batch->block_count) {
        stream->flag_polls = 0;
        *result_p          = CUDA_SUCCESS;
        return true;
    }

    /* A worker that sleeps polls too rarely to be counted. */
    *result_p = CUDA_ERROR_NOT_READY;
    return (++stream->flag_polls % FLAG_POLLS_PER_QUERY != 0) &&
           (stream->notified_launches < batch->ticket);
}

static CUresult query(const uct_cuda_pool_stream_t *stream,
                      uct_cuda_pool_batch_t *batch)
{
    CUresult result;

    if (batch->signal == UCT_CUDA_POOL_SIGNAL_EVENT) {
        result = cuda_driver.cuEventQuery(batch->event);
        if ((result == CUDA_SUCCESS) || (result == CUDA_ERROR_NOT_READY)) {
            return result;
        }

        batch->signal = UCT_CUDA_POOL_SIGNAL_IDLE;
    }

    /* A stream that has failed runs nothing, so this does not wait. */
    result = cuda_driver.cuStreamQuery(stream->handle);
    return ((result == CUDA_SUCCESS) || (result == CUDA_ERROR_NOT_READY)) ?
                   result :
                   UCT_CUDA_POOL_CALL(ERROR, cuStreamSynchronize,
                                      stream->handle);
}

static void note_end(uct_cuda_pool_stream_t *stream,
                     const uct_cuda_pool_batch_t *batch)
{
    if (stream->policy.avoids_busy_gpu && batch->is_alone &&
        (batch->path == UCT_CUDA_POOL_PATH_KERNEL) &&
        (batch->block_count == 1)) {
        uct_cuda_pool_busy_note_block(&stream->busy, batch->waited);
    }

    if (batch->signal != UCT_CUDA_POOL_SIGNAL_NONE) {
        uct_cuda_pool_detour_learn(&stream->detour, batch);
    }

    if (batch->path == UCT_CUDA_POOL_PATH_COPY) {
        stream->driver_copies -= batch->span_count;
    }

    --stream->running_count;
    stream->ring_returned = ucs_max(stream->ring_returned, batch->ring_end);
    if (stream->ring_returned == stream->ring_taken) {
        /* The first list is the likeliest to be in the cache. */
        stream->ring_returned = stream->ring_taken = 0;
    }
}

bool uct_cuda_pool_stream_poll(uct_cuda_pool_stream_t *stream,
                               uct_cuda_pool_batch_t *batch)
{
    double polled_at = uct_cuda_pool_now();
    CUresult result  = CUDA_SUCCESS;
    cuda_util_scope_t scope;

    /* A context that is reset takes the flag's memory with it. */
    if ((batch->signal != UCT_CUDA_POOL_SIGNAL_NONE) &&
        !(uct_cuda_pool_context_is_alive(stream->context) &&
          read_flag(stream, batch, &result))) {
        result = uct_cuda_pool_context_enter(stream->context,
                                             UCS_LOG_LEVEL_ERROR, &scope);
        if (result == CUDA_SUCCESS) {
            result = query(stream, batch);
            cuda_util_scope_leave(&scope);
        } else if (!uct_cuda_pool_stream_is_idle(stream)) {
            return false;
        }
    }

    if (result == CUDA_ERROR_NOT_READY) {
        batch->waited = polled_at - batch->launched_at;
        return false;
    }

    if (result != CUDA_SUCCESS) {
        uct_cuda_pool_batch_fail(batch, UCS_ERR_IO_ERROR);
    }

    note_end(stream, batch);
    return true;
}

CUresult uct_cuda_pool_stream_notify(uct_cuda_pool_stream_t *stream,
                                     CUhostFn wake, void *arg)
{
    cuda_util_scope_t scope;
    CUresult result;

    if (stream->notified_launches == stream->launches) {
        return CUDA_SUCCESS;
    }

    result = uct_cuda_pool_context_enter(stream->context, UCS_LOG_LEVEL_DIAG,
                                         &scope);
    if (result != CUDA_SUCCESS) {
        return result;
    }

    result = UCT_CUDA_POOL_CALL(DIAG, cuLaunchHostFunc, stream->handle, wake,
                                arg);
    if (result == CUDA_SUCCESS) {
        stream->notified_launches = stream->launches;
    }

    cuda_util_scope_leave(&scope);
    return result;
}

bool uct_cuda_pool_stream_is_idle(const uct_cuda_pool_stream_t *stream)
{
    cuda_util_scope_t scope;
    CUresult result;

    /* After any other result, nothing runs on the stream any more. */
    result = uct_cuda_pool_context_enter(stream->context, UCS_LOG_LEVEL_DEBUG,
                                         &scope);
    if (result == CUDA_SUCCESS) {
        result = cuda_driver.cuStreamQuery(stream->handle);
        cuda_util_scope_leave(&scope);
    }

    return result != CUDA_ERROR_NOT_READY;
}

void uct_cuda_pool_stream_settle(const uct_cuda_pool_stream_t *stream)
{
    if ((stream->running_count == 0) && (stream->handle != CU_STREAM_LEGACY)) {
        (void)uct_cuda_pool_stream_is_idle(stream);
    }
}
