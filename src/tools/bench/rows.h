/* SPDX-License-Identifier: BSD-3-Clause */

/* What the benchmark can measure. */

#ifndef BENCH_ROWS_H
#define BENCH_ROWS_H

#include "tools/common/job.h"

#define BENCH_KIND(_name) (1U << TOOL_KIND_##_name)

typedef struct {
    char name[24];
    char title[72];
    const char *group;
    tool_job_t job;
    tool_work_t limit;
    unsigned kinds; /* a bit for each that the row applies to */
    unsigned processes;
    bool alone;      /* needs new processes, and no others on the GPU */
    bool after_pool; /* runs in processes that have just used a pool */
} bench_row_t;

bench_row_t *bench_rows(size_t *count_p);

/* Makes the row small enough for the simulated driver. */
void bench_row_shrink(bench_row_t *row);

#endif
