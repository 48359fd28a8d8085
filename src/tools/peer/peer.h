/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A peer process. Every peer of a team runs the same function for a job, and
 * rank 0 keeps the time. Any failure ends the process, so nothing unwinds.
 */

#ifndef TOOL_PEER_H
#define TOOL_PEER_H

#include "tools/common/board.h"
#include "tools/common/text.h"

typedef struct {
    unsigned rank;
    unsigned processes;
    tool_board_t *board;
    const tool_job_t *job;
    tool_result_t *result;
} tool_peer_t;

extern tool_peer_t tool_peer;

/* Serves jobs and exits if the arguments say that this process is a peer. */
void tool_peer_dispatch(int argc, char **argv);

_Noreturn void tool_peer_fail(const char *format, ...) TOOL_PRINTF(1);

/* Waits for all peers, progressing UCP meanwhile. */
void tool_peer_barrier(void);

/* Copies root's `length` bytes at `data` to the other peers' `data`. */
void tool_peer_broadcast(unsigned root, void *data, size_t length);

/* The same where only root knows the length; free the copy it returns. */
void *tool_peer_broadcast_blob(unsigned root, const void *data, size_t length);

#endif
