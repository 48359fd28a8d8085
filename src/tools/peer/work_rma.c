/* SPDX-License-Identifier: BSD-3-Clause */

/* Rank 0 gets or puts shuffled blocks of the others' regions, then flushes. */

#include "barrier.h"
#include "busy.h"
#include "list.h"
#include "measure.h"
#include "pattern.h"
#include "peer.h"
#include "region.h"
#include "work.h"

#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#define BLOCK_ALIGNMENT 256

typedef struct {
    tool_shape_t shape;
    bool put;
    size_t active; /* regions that take part */
    tool_region_t *locals;
    tool_region_t *remotes;
    size_t *local_offsets; /* of each block, alike in all regions */
    size_t *remote_offsets;
    tool_list_t list; /* all blocks, if they go as one */
} plan_t;

static size_t *shuffled_offsets(size_t count, size_t stride, uint64_t salt)
{
    size_t *offsets = tool_alloc(count, sizeof(*offsets));

    for (size_t i = 0; i < count; ++i) {
        size_t other = tool_pattern_random((salt << 32) + i) % (i + 1);

        offsets[i]     = offsets[other];
        offsets[other] = i * stride;
    }

    return offsets;
}

static const tool_region_t *source_of(const plan_t *plan, size_t index)
{
    return plan->put ? &plan->locals[index] : &plan->remotes[index];
}

static const tool_region_t *destination_of(const plan_t *plan, size_t index)
{
    return plan->put ? &plan->remotes[index] : &plan->locals[index];
}

static void plan_create(const tool_shape_t *shape, bool put, plan_t *plan)
{
    size_t dense  = shape->blocks * shape->size;
    size_t spread = (shape->region_size / shape->blocks) & -BLOCK_ALIGNMENT;
    /* A destination is dense, so that every byte of it is checked. */
    size_t stride = put ? shape->size : MAX(shape->size, spread);

    plan->list           = (tool_list_t){0};
    plan->shape          = *shape;
    plan->put            = put;
    plan->active         = shape->regions;
    plan->locals         = tool_alloc(shape->regions, sizeof(tool_region_t));
    plan->remotes        = tool_alloc(shape->regions, sizeof(tool_region_t));
    plan->local_offsets  = shuffled_offsets(shape->blocks, shape->size, 1);
    plan->remote_offsets = shuffled_offsets(shape->blocks, stride, 2);

    tool_link_connect();
    for (size_t i = 0; i < shape->regions; ++i) {
        tool_region_create(0, dense, &plan->locals[i]);
        tool_region_create(1 + (i % (tool_peer.processes - 1)),
                           MAX(dense, shape->region_size), &plan->remotes[i]);
        if (tool_region_is_mine(source_of(plan, i))) {
            tool_pattern_fill(&source_of(plan, i)->buffer,
                              tool_pattern_origin(i));
        }
    }

    for (size_t i = 0; i < shape->regions; ++i) {
        tool_region_share(&plan->remotes[i]);
        tool_region_unpack(&plan->remotes[i]);
    }
}

static void plan_list(plan_t *plan)
{
    const tool_shape_t *shape = &plan->shape;

    tool_list_create(shape->regions * shape->blocks, &plan->list);
    for (size_t i = 0; i < shape->regions; ++i) {
        for (size_t block = 0; block < shape->blocks; ++block) {
            tool_list_add(&plan->list, &plan->locals[i],
                          plan->local_offsets[block], &plan->remotes[i],
                          plan->remote_offsets[block], shape->size);
        }
    }
}

static void plan_destroy(plan_t *plan)
{
    tool_list_destroy(&plan->list);
    for (size_t i = 0; i < plan->shape.regions; ++i) {
        tool_region_destroy(&plan->remotes[i]);
        tool_region_destroy(&plan->locals[i]);
    }

    free(plan->remote_offsets);
    free(plan->local_offsets);
    free(plan->remotes);
    free(plan->locals);
}

static void plan_poison(const plan_t *plan)
{
    for (size_t i = 0; i < plan->active; ++i) {
        if (tool_region_is_mine(destination_of(plan, i))) {
            tool_pattern_poison(&destination_of(plan, i)->buffer);
        }
    }
}

static void plan_check(const plan_t *plan)
{
    const size_t *from = plan->put ? plan->local_offsets : plan->remote_offsets;
    const size_t *to   = plan->put ? plan->remote_offsets : plan->local_offsets;
    uint64_t *positions = tool_alloc(plan->shape.blocks, sizeof(*positions));

    for (size_t i = 0; i < plan->active; ++i) {
        uint64_t origin = tool_pattern_origin(i);

        if (!tool_region_is_mine(destination_of(plan, i))) {
            continue;
        }

        for (size_t block = 0; block < plan->shape.blocks; ++block) {
            positions[to[block] / plan->shape.size] = origin + from[block];
        }

        tool_pattern_check_blocks(destination_of(plan, i)->buffer.address,
                                  plan->shape.size, plan->shape.blocks,
                                  positions);
    }

    free(positions);
}

static void plan_post(const plan_t *plan)
{
    __typeof__(&tool_link_get) post = plan->put ? tool_link_put : tool_link_get;

    if (plan->list.count > 0) {
        tool_list_put(&plan->list, plan->active * plan->shape.blocks,
                      plan->remotes[0].remote.ep);
        return;
    }

    for (size_t i = 0; i < plan->active; ++i) {
        const tool_region_t *local = &plan->locals[i];

        for (size_t block = 0; block < plan->shape.blocks; ++block) {
            post(local->buffer.address + plan->local_offsets[block],
                 local->memh, &plan->remotes[i].remote,
                 plan->remote_offsets[block], plan->shape.size);
        }
    }
}

static double plan_step(void *arg, size_t iterations)
{
    bool post_only = tool_peer.job->metric == TOOL_METRIC_POST_TIME;
    double posting = 0;

    for (size_t i = 0; (tool_peer.rank == 0) && (i < iterations); ++i) {
        double start = post_only ? tool_now() : 0;

        plan_post(arg);
        posting += post_only ? (tool_now() - start) : 0;
        tool_link_flush();
    }

    return posting;
}

static double paused_step(void *arg, size_t iterations)
{
    double total = 0;
    double start;

    for (size_t i = 0; (tool_peer.rank == 0) && (i < iterations); ++i) {
        usleep(tool_peer.job->pause_us);
        start = tool_now();
        plan_step(arg, 1);
        total += tool_now() - start;
    }

    return total;
}

/* Leaves out regions if one iteration over all of them would be too slow. */
static void plan_trim(plan_t *plan)
{
    const tool_budget_t *budget = &tool_peer.job->budget;
    double per_region;

    if (plan->shape.regions == 1) {
        return;
    }

    plan->active = 1;
    tool_measure_once(plan_step, plan, 1);
    per_region   = tool_measure_once(plan_step, plan, 1);
    plan->active = plan->shape.regions;
    if ((per_region * (double)plan->active) > budget->slow) {
        plan->active = 1 + (size_t)(budget->slow / per_region / 8);
    }
}

void tool_work_rma(void)
{
    const tool_job_t *job = tool_peer.job;
    bool busy             = job->busy_gpu && (tool_peer.rank == 0);
    tool_samples_t samples;
    plan_t plan;

    if (job->as_list && (tool_list_obstacle() != NULL)) {
        tool_peer.result->status = TOOL_STATUS_SKIPPED;
        TOOL_FORMAT(tool_peer.result->reason, "%s", tool_list_obstacle());
        return;
    }

    plan_create(&job->shape, job->work == TOOL_WORK_PUT, &plan);
    if (job->as_list && (tool_peer.rank == 0)) {
        plan_list(&plan);
    }

    plan_trim(&plan);
    tool_measure_once(plan_step, &plan, 1);
    plan_poison(&plan);
    tool_peer_barrier();

    if (busy) {
        tool_busy_start();
    }

    tool_measure((tool_peer.job->pause_us > 0) ? paused_step : plan_step, &plan,
                 1, &samples);
    samples.estimated = plan.active < job->shape.regions;
    for (unsigned i = 0; i < samples.count; ++i) {
        samples.values[i] *= (double)job->shape.regions / (double)plan.active;
    }

    tool_figure_metric(job->shape.blocks * job->shape.regions, &samples);
    if (busy) {
        tool_busy_stop(samples.iterations);
    }

    plan_check(&plan);
    plan_destroy(&plan);
}

void tool_rma_warm_up(size_t size)
{
    tool_shape_t shape = {.size = size, .blocks = 1, .regions = 1};
    plan_t plan;

    plan_create(&shape, false, &plan);
    plan_poison(&plan);
    tool_measure_once(plan_step, &plan, 1);
    plan_check(&plan);
    plan_destroy(&plan);
}

void tool_rma_lend_gets(void (*measure)(tool_step_t step, void *arg))
{
    plan_t plan;

    plan_create(&tool_peer.job->shape, false, &plan);
    tool_measure_once(plan_step, &plan, 1);
    plan_poison(&plan);
    measure(plan_step, &plan);
    plan_check(&plan);
    plan_destroy(&plan);
}
