/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A peer process. Every peer of a team runs the same function for a job, and
 * rank 0 keeps the time. Any failure ends the process, so nothing unwinds.
 */

#ifndef TOOL_PEER_H
#define TOOL_PEER_H

#include "tools/common/board.h"
#include "tools/common/text.h"

#include <sched.h>

typedef struct {
    unsigned rank;
    unsigned processes;
    tool_board_t *board;
    const tool_job_t *job;
    tool_result_t *result;
    cpu_set_t spare_cpus; /* those that the main thread is not pinned to */
} tool_peer_t;

extern tool_peer_t tool_peer;

_Noreturn void tool_peer_fail(const char *format, ...) TOOL_PRINTF(1);

#endif
