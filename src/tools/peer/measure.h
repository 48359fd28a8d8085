/* SPDX-License-Identifier: BSD-3-Clause */

/* Timing, and the figures that come of it. */

#ifndef TOOL_MEASURE_H
#define TOOL_MEASURE_H

#include "tools/common/job.h"

/*
 * Runs this peer's part of `iterations` iterations. Returns 0 to have all of
 * its time counted, or else the seconds to count.
 */
typedef double (*tool_step_t)(void *arg, size_t iterations);

typedef struct {
    double values[TOOL_MAX_REPEATS]; /* seconds per iteration */
    unsigned count;
    size_t iterations; /* all that ran, counted or not */
    bool estimated;
} tool_samples_t;

/* Called by all peers: runs one step, and returns rank 0's time for it. */
double tool_measure_once(tool_step_t step, void *arg, size_t iterations);

/* Called by all peers: repeats `step` within the job's budget. */
void tool_measure(tool_step_t step, void *arg, size_t min_iterations,
                  tool_samples_t *samples);

/* Adds the figure `factor` times the samples. */
void tool_figure_scaled(const char *name, const char *unit, double factor,
                        const tool_samples_t *samples);

void tool_figure_single(const char *name, const char *unit, double value,
                        bool estimated);

/* Adds the job's metric, for iterations that each move `blocks` blocks. */
void tool_figure_metric(size_t blocks, const tool_samples_t *samples);

#endif
