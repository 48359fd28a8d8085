/* SPDX-License-Identifier: BSD-3-Clause */

/* Tagged messages between ranks 0 and 1, from unregistered buffers. */

#include "link.h"
#include "measure.h"
#include "pattern.h"
#include "peer.h"
#include "work.h"

#define CHECKED_ROUNDS 3

typedef struct {
    tool_buffer_t outgoing;
    tool_buffer_t incoming;
} exchange_t;

/* Rank 1 keeps `blocks` messages in flight, each with its own slot. */
static double stream_step(void *arg, size_t iterations)
{
    const tool_shape_t *shape   = &tool_peer.job->shape;
    const tool_buffer_t *buffer = arg;

    for (size_t i = 0; i < iterations; ++i) {
        uint64_t slot = buffer->address + ((i % shape->blocks) * shape->size);

        tool_link_wait(shape->blocks - 1);
        if (tool_peer.rank == 0) {
            tool_link_receive(slot, shape->size);
        } else {
            tool_link_send(slot, shape->size);
        }
    }

    tool_link_wait(0);
    return 0;
}

void tool_work_stream(void)
{
    const tool_shape_t *shape = &tool_peer.job->shape;
    tool_samples_t samples;
    tool_buffer_t buffer;

    tool_link_connect();
    tool_buffer_alloc(shape->blocks * shape->size, &buffer);
    if (tool_peer.rank == 1) {
        tool_pattern_fill(&buffer, tool_pattern_origin(0));
    }

    tool_measure_once(stream_step, &buffer, shape->blocks);
    if (tool_peer.rank == 0) {
        tool_pattern_poison(&buffer);
    }

    tool_measure(stream_step, &buffer, shape->blocks, &samples);
    tool_figure_metric(1, &samples);
    if (tool_peer.rank == 0) {
        tool_pattern_check(buffer.address, buffer.size, tool_pattern_origin(0));
    }

    tool_buffer_free(&buffer);
}

/* Each turn is `blocks` messages. */
static double ping_pong_step(void *arg, size_t iterations)
{
    const tool_shape_t *shape = &tool_peer.job->shape;
    const exchange_t *buffers = arg;

    for (size_t i = 0; i < iterations; ++i) {
        for (size_t at = 0; at < buffers->incoming.size; at += shape->size) {
            tool_link_receive(buffers->incoming.address + at, shape->size);
        }

        if (tool_peer.rank == 1) {
            tool_link_wait(0);
        }

        for (size_t at = 0; at < buffers->outgoing.size; at += shape->size) {
            tool_link_send(buffers->outgoing.address + at, shape->size);
        }

        tool_link_wait(0);
    }

    return 0;
}

void tool_work_ping_pong(void)
{
    size_t size = tool_peer.job->shape.blocks * tool_peer.job->shape.size;
    tool_samples_t samples;
    exchange_t buffers;

    tool_link_connect();
    tool_buffer_alloc(size, &buffers.outgoing);
    tool_buffer_alloc(size, &buffers.incoming);
    tool_pattern_fill(&buffers.outgoing, tool_pattern_origin(tool_peer.rank));

    tool_measure_once(ping_pong_step, &buffers, 1);
    tool_pattern_poison(&buffers.incoming);
    tool_measure(ping_pong_step, &buffers, 1, &samples);
    /* One way is half a round trip. */
    tool_figure_scaled("time", "us", 1e6 / 2, &samples);

    tool_pattern_check(buffers.incoming.address, size,
                       tool_pattern_origin(1 - tool_peer.rank));
    tool_buffer_free(&buffers.incoming);
    tool_buffer_free(&buffers.outgoing);
}

/* Without `position`, the new buffer is sent as the allocator left it. */
static void churn_round(const tool_buffer_t *incoming, const uint64_t *position)
{
    size_t size = tool_peer.job->shape.size;
    tool_buffer_t outgoing;

    if (tool_peer.rank == 0) {
        tool_link_receive(incoming->address, size);
        tool_link_wait(0);
        return;
    }

    tool_buffer_alloc(size, &outgoing);
    if (position != NULL) {
        tool_pattern_fill(&outgoing, *position);
    }

    tool_link_send(outgoing.address, size);
    tool_link_wait(0);
    tool_buffer_free(&outgoing);
}

static double churn_step(void *arg, size_t iterations)
{
    const tool_job_t *job = tool_peer.job;

    for (size_t i = 0; i < iterations; ++i) {
        if (job->fresh_destination && (tool_peer.rank == 0)) {
            tool_buffer_free(arg);
            tool_buffer_alloc(job->shape.size, arg);
        }

        churn_round(arg, NULL);
    }

    return 0;
}

void tool_work_churn(void)
{
    tool_samples_t samples;
    tool_buffer_t incoming;

    tool_link_connect();
    tool_buffer_alloc(tool_peer.job->shape.size, &incoming);
    tool_measure_once(churn_step, &incoming, 1);
    tool_measure(churn_step, &incoming, 1, &samples);
    tool_figure_metric(1, &samples);

    /* Filling would cost a shared GPU a context switch, so it is not timed. */
    for (unsigned round = 0; round < CHECKED_ROUNDS; ++round) {
        uint64_t position = tool_pattern_origin(round);

        tool_pattern_poison(&incoming);
        churn_round(&incoming, &position);
        if (tool_peer.rank == 0) {
            tool_pattern_check(incoming.address, incoming.size, position);
        }
    }

    tool_buffer_free(&incoming);
}
