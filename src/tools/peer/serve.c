/* SPDX-License-Identifier: BSD-3-Clause */

#include "serve.h"

#include "barrier.h"
#include "gpu.h"
#include "link.h"
#include "module.h"
#include "pattern.h"
#include "peer.h"
#include "work.h"
#include "worker.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/*
 * Puts ours and stock on the same cores, whose distance small messages feel.
 * Threads that have been started by now stay free to move.
 */
static void pin_main_thread(bool even_if_crowded)
{
    unsigned skipped = 0;
    unsigned place;
    cpu_set_t cpus;

    if (sched_getaffinity(0, sizeof(cpus), &cpus) != 0) {
        return;
    }

    tool_peer.spare_cpus = cpus;
    if ((unsigned)CPU_COUNT(&cpus) >= 4 * tool_peer.processes) {
        /* Every other CPU: neighbours may be one core. */
        place = 2 * (tool_peer.rank + 1);
    } else if (even_if_crowded) {
        place = tool_peer.rank % CPU_COUNT(&cpus);
    } else {
        return;
    }

    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (CPU_ISSET(cpu, &cpus) && (skipped++ != place)) {
            CPU_CLR(cpu, &cpus);
        }
    }

    CPU_XOR(&tool_peer.spare_cpus, &tool_peer.spare_cpus, &cpus);
    (void)sched_setaffinity(0, sizeof(cpus), &cpus);
}

static void start(void)
{
    const tool_setup_t *setup = &tool_peer.board->setup;
    bool wanted               = setup->module_dir[0] != '\0';

    if (setup->one_cpu) {
        pin_main_thread(true);
    }

    tool_gpu_open();
    tool_pattern_init();
    tool_idle_baseline();
    tool_worker_open();
    if (!setup->as_is && (tool_module_is_loaded() != wanted)) {
        tool_peer_fail("UCX %s %s the module", setup->ucx.version,
                       wanted ? "did not load" : "could not be run without");
    }

    tool_link_exchange_addresses();
    if (!setup->one_cpu) {
        pin_main_thread(false);
    }
}

/*
 * cuda_ipc maps one buffer to test a peer. Without a lane it keeps that until
 * its destructor, which runs after the driver has shut down and logs an error.
 */
static void skip_destructors(int status, void *arg)
{
    fflush(NULL);
    _exit(status);
}

static void stop(void)
{
    tool_link_close();
    exit(EXIT_SUCCESS);
}

static void run_job(void)
{
    static void (*const works[TOOL_WORK_LAST])(void) = {
            [TOOL_WORK_START]       = start,
            [TOOL_WORK_STOP]        = stop,
            [TOOL_WORK_SURVEY]      = tool_work_survey,
            [TOOL_WORK_LANE]        = tool_work_lane,
            [TOOL_WORK_REACH]       = tool_work_reach,
            [TOOL_WORK_RELEASE]     = tool_work_release,
            [TOOL_WORK_GET]         = tool_work_rma,
            [TOOL_WORK_PUT]         = tool_work_rma,
            [TOOL_WORK_STREAM]      = tool_work_stream,
            [TOOL_WORK_PING_PONG]   = tool_work_ping_pong,
            [TOOL_WORK_CHURN]       = tool_work_churn,
            [TOOL_WORK_KEYS]        = tool_work_keys,
            [TOOL_WORK_FIRST_TOUCH] = tool_work_first_touch,
            [TOOL_WORK_FIRST_READ]  = tool_work_first_read,
            [TOOL_WORK_PRODUCT]     = tool_work_product,
            [TOOL_WORK_IDLE]        = tool_work_idle,
            [TOOL_WORK_COPY]        = tool_work_copy,
            [TOOL_WORK_COPY_STREAM] = tool_work_copy,
            [TOOL_WORK_HOST_GET]    = tool_work_host,
            [TOOL_WORK_HOST_PUT]    = tool_work_host,
            [TOOL_WORK_DOWNLOAD]    = tool_work_host_copy,
            [TOOL_WORK_UPLOAD]      = tool_work_host_copy,
    };
    static tool_counters_t before;

    tool_peer.result->status = TOOL_STATUS_OK;
    tool_module_count(NULL, &before);
    works[tool_peer.job->work]();
    tool_peer_barrier();
    tool_module_count(&before, &tool_peer.result->counters);
    fflush(stdout);
}

void tool_peer_dispatch(int argc, char **argv)
{
    int board_fd, socket_fd;
    char byte;

    if ((argc != 5) || (strcmp(argv[1], TOOL_PEER_FLAG) != 0)) {
        return;
    }

    tool_peer.rank = tool_parse_integer(TOOL_PEER_FLAG, argv[2], 0,
                                        TOOL_MAX_PROCESSES - 1);
    board_fd  = (int)tool_parse_integer(TOOL_PEER_FLAG, argv[3], 0, INT_MAX);
    socket_fd = (int)tool_parse_integer(TOOL_PEER_FLAG, argv[4], 0, INT_MAX);

    tool_peer.board = mmap(NULL, sizeof(tool_board_t), PROT_READ | PROT_WRITE,
                           MAP_SHARED, board_fd, 0);
    if (tool_peer.board == MAP_FAILED) {
        tool_exit("cannot map shared memory: %s", strerror(errno));
    }

    close(board_fd);
    on_exit(skip_destructors, NULL);
    tool_peer.processes = tool_peer.board->processes;
    tool_peer.job       = &tool_peer.board->job;
    tool_peer.result    = &tool_peer.board->results[tool_peer.rank];
    if (tool_peer.board->wire.is_used) {
        tool_peer.rank      = tool_peer.board->wire.rank;
        tool_peer.processes = 2;
    }

    while (TEMP_FAILURE_RETRY(read(socket_fd, &byte, 1)) == 1) {
        run_job();
        if (write(socket_fd, &byte, 1) != 1) {
            break;
        }
    }

    _exit(EXIT_FAILURE);
}
