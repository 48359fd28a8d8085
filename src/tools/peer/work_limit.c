/* SPDX-License-Identifier: BSD-3-Clause */

/* What no transport can beat. */

#include "measure.h"
#include "pattern.h"
#include "peer.h"
#include "work.h"

typedef struct {
    tool_buffer_t source;
    tool_buffer_t destination;
    size_t size; /* of one copy */
    bool stream;
} copy_t;

/* A stream, like the messages it stands for, waits only at its end. */
static double copy_step(void *arg, size_t iterations)
{
    const copy_t *copy = arg;

    for (size_t i = 0; (tool_peer.rank == 0) && (i < iterations); ++i) {
        size_t offset = (i * copy->size) % copy->source.size;

        TOOL_CUDA(cuMemcpyDtoDAsync, copy->destination.address + offset,
                  copy->source.address + offset, copy->size, tool_gpu.stream);
        if (!copy->stream || (i == (iterations - 1))) {
            tool_gpu_wait();
        }
    }

    return 0;
}

/* One cuMemcpyDtoDAsync of the bytes of one iteration. */
void tool_work_copy(void)
{
    const tool_shape_t *shape = &tool_peer.job->shape;
    size_t slots              = shape->blocks * shape->regions;
    bool stream               = tool_peer.job->work == TOOL_WORK_COPY_STREAM;
    size_t blocks             = stream ? 1 : slots;
    copy_t copy = {.size = blocks * shape->size, .stream = stream};
    tool_samples_t samples;

    if (tool_peer.rank == 0) {
        tool_buffer_alloc(slots * shape->size, &copy.source);
        tool_buffer_alloc(slots * shape->size, &copy.destination);
        tool_pattern_fill(&copy.source, tool_pattern_origin(0));
        tool_pattern_poison(&copy.destination);
    }

    tool_measure(copy_step, &copy, slots / blocks, &samples);
    tool_figure_metric(blocks, &samples);

    if (tool_peer.rank == 0) {
        tool_buffer_free(&copy.destination);
        tool_buffer_free(&copy.source);
    }
}
