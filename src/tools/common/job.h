/* SPDX-License-Identifier: BSD-3-Clause */

/* What a tool asks of its peer processes, and what they answer. */

#ifndef TOOL_JOB_H
#define TOOL_JOB_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TOOL_KIB (1UL << 10)
#define TOOL_MIB (1UL << 20)
#define TOOL_GIB (1UL << 30)

#define TOOL_MAX_PROCESSES 20
#define TOOL_MAX_REPEATS   100
#define TOOL_MAX_FIGURES   5
#define TOOL_MAX_COUNTERS  128
#define TOOL_TEXT_SIZE     320

/* How the reasons of two kinds of failure begin. */
#define TOOL_WRONG_DATA  "wrong data"
#define TOOL_MEMORY_HELD "freed memory did not come back"

#define TOOL_COUNT_OF(_array) (sizeof(_array) / sizeof((_array)[0]))

typedef enum {
    TOOL_KIND_PLAIN,
    TOOL_KIND_POOL,
    TOOL_KIND_DEFAULT_POOL,
    TOOL_KIND_VMM,
    TOOL_KIND_FABRIC_POOL,
    TOOL_KIND_FABRIC_VMM,
    TOOL_KIND_LAST
} tool_kind_t;

typedef enum {
    TOOL_WORK_NONE,
    TOOL_WORK_START,
    TOOL_WORK_STOP,
    TOOL_WORK_SURVEY,
    TOOL_WORK_LANE,
    TOOL_WORK_REACH,
    TOOL_WORK_RELEASE,
    TOOL_WORK_GET,
    TOOL_WORK_PUT,
    TOOL_WORK_STREAM,
    TOOL_WORK_PING_PONG,
    TOOL_WORK_CHURN,
    TOOL_WORK_KEYS,
    TOOL_WORK_FIRST_TOUCH,
    TOOL_WORK_FIRST_READ,
    TOOL_WORK_PRODUCT,
    TOOL_WORK_IDLE,
    TOOL_WORK_COPY,
    TOOL_WORK_COPY_STREAM,
    TOOL_WORK_HOST_GET,
    TOOL_WORK_HOST_PUT,
    TOOL_WORK_DOWNLOAD,
    TOOL_WORK_UPLOAD,
    TOOL_WORK_LAST
} tool_work_t;

/* How the time of one iteration is reported. */
typedef enum {
    TOOL_METRIC_TIME,
    TOOL_METRIC_BANDWIDTH,
    TOOL_METRIC_PER_BLOCK,
    TOOL_METRIC_POST_TIME
} tool_metric_t;

typedef struct {
    size_t size;        /* of a block or message */
    size_t blocks;      /* per region, or messages in flight */
    size_t regions;     /* allocations, each with its own key */
    size_t region_size; /* at the target, if larger than its blocks */
    size_t chunk_size;  /* of VMM memory */
} tool_shape_t;

typedef struct {
    double seconds; /* for all repeats together; 0 if nothing is timed */
    double slow;    /* a longer iteration is estimated from a part */
    unsigned repeats;
} tool_budget_t;

typedef struct {
    tool_work_t work;
    tool_kind_t kind;
    tool_metric_t metric;
    tool_shape_t shape;
    tool_budget_t budget;
    bool peer_errors; /* UCP_ERR_HANDLING_MODE_PEER */
    bool busy_gpu;
    bool as_list;           /* one scatter-gather put for all blocks */
    bool pageable;          /* the host buffer */
    bool fresh_destination; /* the receiver allocates for each message too */
    unsigned pause_us;      /* before each iteration, and not timed */
    uint64_t seed;
} tool_job_t;

typedef struct {
    char name[16];
    char unit[8];
    double median;
    double min;
    double max;
    unsigned repeats;
    bool estimated;
} tool_figure_t;

typedef struct {
    struct {
        char name[56];
        uint64_t value;
    } items[TOOL_MAX_COUNTERS];
    unsigned count;
} tool_counters_t;

typedef enum {
    TOOL_STATUS_NOT_RUN,
    TOOL_STATUS_OK,
    TOOL_STATUS_SKIPPED,
    TOOL_STATUS_FAILED,
    TOOL_STATUS_CRASHED,
    TOOL_STATUS_HUNG
} tool_status_t;

typedef struct {
    tool_status_t status;
    char reason[TOOL_TEXT_SIZE];
    tool_figure_t figures[TOOL_MAX_FIGURES];
    unsigned figure_count;
    uint64_t moved;    /* bytes handed to UCP */
    uint64_t verified; /* bytes compared with the pattern */
    tool_counters_t counters;
} tool_result_t;

const char *tool_kind_name(tool_kind_t kind);

bool tool_kind_is_fabric(tool_kind_t kind);

const char *tool_status_name(tool_status_t status);

bool tool_status_is_error(tool_status_t status);

void tool_counters_add(tool_counters_t *counters, const char *name,
                       uint64_t value);

/* Adds another process's bytes and counters. */
void tool_result_add(tool_result_t *result, const tool_result_t *other);

/* Whether the module's counters account for every byte that was moved. */
bool tool_result_is_carried(const tool_result_t *result);

/* The module's paths that carried data, joined by '+'; "ucx" is all others. */
void tool_result_path(const tool_result_t *result, char *path, size_t size);

#endif
