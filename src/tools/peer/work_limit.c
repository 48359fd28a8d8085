/* SPDX-License-Identifier: BSD-3-Clause */

/* What no transport can beat. */

#include "measure.h"
#include "pattern.h"
#include "peer.h"
#include "region.h"
#include "work.h"

#define HOST_BLOCK_SIZE 8UL
#define HOST_BLOCKS     512

typedef struct {
    tool_buffer_t source;
    tool_buffer_t destination;
    size_t size; /* of one copy */
    bool stream;
} copy_t;

typedef struct {
    tool_region_t local;
    tool_region_t remote;
} host_pair_t;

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

/* UCX allocates it in shared memory, where a get is a load and a store. */
static void host_region_create(unsigned owner, tool_region_t *region)
{
    ucp_mem_map_params_t params = {.field_mask =
                                           UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                           UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .length = HOST_BLOCKS * HOST_BLOCK_SIZE,
                                   .flags  = UCP_MEM_MAP_ALLOCATE};
    ucp_mem_attr_t attr         = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};

    *region = (tool_region_t){.owner = owner};
    if (tool_region_is_mine(region)) {
        TOOL_UCP(ucp_mem_map, tool_link_context(), &params, &region->memh);
        TOOL_UCP(ucp_mem_query, region->memh, &attr);
        region->buffer.address = (uintptr_t)attr.address;
    }
}

static double host_post_step(void *arg, size_t iterations)
{
    const tool_shape_t *shape = &tool_peer.job->shape;
    const host_pair_t *pair   = arg;
    size_t count              = iterations * shape->blocks * shape->regions;

    if (tool_peer.rank != 0) {
        return 0;
    }

    for (size_t i = 0; i < count; ++i) {
        size_t offset = (i % HOST_BLOCKS) * HOST_BLOCK_SIZE;

        tool_link_get(pair->local.buffer.address + offset, pair->local.memh,
                      &pair->remote.remote, offset, HOST_BLOCK_SIZE);
    }

    tool_link_flush();
    return 0;
}

/* UCP's own cost of as many gets: each is 8 bytes of shared host memory. */
void tool_work_host_post(void)
{
    const tool_shape_t *shape = &tool_peer.job->shape;
    tool_samples_t samples;
    host_pair_t pair;

    tool_link_connect();
    host_region_create(0, &pair.local);
    host_region_create(1, &pair.remote);
    tool_region_share(&pair.remote);
    tool_region_unpack(&pair.remote);

    tool_measure(host_post_step, &pair, 1, &samples);
    tool_figure_metric(shape->blocks * shape->regions, &samples);

    tool_region_destroy(&pair.remote);
    tool_region_destroy(&pair.local);
}
