/* SPDX-License-Identifier: BSD-3-Clause */

#include "rows.h"

#include "tools/common/text.h"

#include <sys/param.h>

#define MAX_ROWS 128

#define CHUNK       (20 * TOOL_MIB)
#define SMALL_CHUNK (2 * TOOL_MIB)
#define BLOCK       (16 * TOOL_KIB)
#define KV_BLOCK    (44 * TOOL_KIB)

#define ALL_KINDS ((1U << TOOL_KIND_LAST) - 1)
#define PLAIN     BENCH_KIND(PLAIN)
#define VMM       (BENCH_KIND(VMM) | BENCH_KIND(FABRIC_VMM))

/* The fields of a job. Left out, blocks and regions are 1. */
#define JOB(_work, _metric, ...) \
    .work = TOOL_WORK_##_work, .metric = TOOL_METRIC_##_metric, \
    .shape = {__VA_ARGS__}

static const bench_row_t table_rows[] = {
        {"get-256M", "get 256 MiB",
         .job = {JOB(GET, BANDWIDTH, 256 * TOOL_MIB)}, TOOL_WORK_COPY},
        {"put-256M", "put 256 MiB",
         .job = {JOB(PUT, BANDWIDTH, 256 * TOOL_MIB)}, TOOL_WORK_COPY},
        {"tag-64M", "tag stream, 64 MiB",
         .job = {JOB(STREAM, BANDWIDTH, 64 * TOOL_MIB, 4)},
         TOOL_WORK_COPY_STREAM},
        {"tag-64M-peer", "tag stream, 64 MiB, PEER error mode",
         .job = {JOB(STREAM, BANDWIDTH, 64 * TOOL_MIB, 4), .peer_errors = true},
         TOOL_WORK_COPY_STREAM},
        {"tag-1M", "tag stream, 1 MiB",
         .job = {JOB(STREAM, BANDWIDTH, TOOL_MIB, 32)}, TOOL_WORK_COPY_STREAM},
        {"scatter-4096", "get 4,096 scattered 16 KiB blocks, one flush",
         .job = {JOB(GET, TIME, BLOCK, 4096)}, TOOL_WORK_COPY},
        {"scatter-112000", "get 112,000 scattered 44 KiB blocks of 64 regions",
         .job = {JOB(GET, TIME, KV_BLOCK, 1750, 64)}, TOOL_WORK_COPY,
         PLAIN | VMM},
        {"get-1M", "get 1 MiB and flush", .job = {JOB(GET, TIME, TOOL_MIB)},
         TOOL_WORK_COPY},
        {"get-8", "get 8 B and flush", .job = {JOB(GET, TIME, 8)},
         TOOL_WORK_COPY},
        {"get-8-of-64M", "get 8 B of a 64 MiB region and flush",
         .job = {JOB(GET, TIME, 8, .region_size = 64 * TOOL_MIB)},
         TOOL_WORK_COPY},
        {"ping-pong-128K", "tag ping-pong, 128 KiB, one way",
         .job = {JOB(PING_PONG, TIME, 128 * TOOL_KIB)}, TOOL_WORK_COPY},
        {"churn-20M", "allocate, send and free 20 MiB",
         .job = {JOB(CHURN, TIME, CHUNK)}},
};

static const bench_row_t post_rows[] = {
        {"post-4096", "post 4,096 scattered 16 KiB gets",
         .job = {JOB(GET, POST_TIME, BLOCK, 4096)}},
        {"post-112000", "post 112,000 scattered 44 KiB gets of 64 regions",
         .job   = {JOB(GET, POST_TIME, KV_BLOCK, 1750, 64)},
         .kinds = PLAIN | VMM},
};

static const bench_row_t list_rows[] = {
        {"put-4096", "put 4,096 scattered 16 KiB blocks, one flush",
         .job = {JOB(PUT, TIME, BLOCK, 4096)}, TOOL_WORK_COPY},
        {"list-4096", "put 4,096 scattered 16 KiB blocks as one list",
         .job = {JOB(PUT, TIME, BLOCK, 4096), .as_list = true}, TOOL_WORK_COPY},
        {"list-112000",
         "put 112,000 scattered 44 KiB blocks of 64 regions as one list",
         .job = {JOB(PUT, TIME, KV_BLOCK, 1750, 64), .as_list = true},
         TOOL_WORK_COPY, PLAIN | VMM},
};

static const bench_row_t host_rows[] = {
        {"host-get-64M", "get 64 MiB into pinned host memory",
         .job = {JOB(HOST_GET, BANDWIDTH, 64 * TOOL_MIB)}, TOOL_WORK_DOWNLOAD},
        {"host-put-64M", "put 64 MiB from pinned host memory",
         .job = {JOB(HOST_PUT, BANDWIDTH, 64 * TOOL_MIB)}, TOOL_WORK_UPLOAD},
        {"pageable-get-64M", "get 64 MiB into pageable host memory",
         .job = {JOB(HOST_GET, BANDWIDTH, 64 * TOOL_MIB), .pageable = true},
         TOOL_WORK_DOWNLOAD},
        {"pageable-put-64M", "put 64 MiB from pageable host memory",
         .job = {JOB(HOST_PUT, BANDWIDTH, 64 * TOOL_MIB), .pageable = true},
         TOOL_WORK_UPLOAD},
        {"host-scatter-4096",
         "get 4,096 scattered 16 KiB blocks into pinned host memory",
         .job = {JOB(HOST_GET, BANDWIDTH, BLOCK, 4096)}, TOOL_WORK_DOWNLOAD,
         PLAIN | VMM},
};

static const bench_row_t small_rows[] = {
        {"ping-pong-4x64K", "tag ping-pong, 4 messages of 64 KiB, one way",
         .job = {JOB(PING_PONG, TIME, 64 * TOOL_KIB, 4)}},
        {"ping-pong-16x64K", "tag ping-pong, 16 messages of 64 KiB, one way",
         .job = {JOB(PING_PONG, TIME, 64 * TOOL_KIB, 16)}},
        {"ping-pong-2K-peer", "tag ping-pong, 2 KiB, one way, PEER error mode",
         .job = {JOB(PING_PONG, TIME, 2 * TOOL_KIB), .peer_errors = true}},
        {"ping-pong-4K-peer", "tag ping-pong, 4 KiB, one way, PEER error mode",
         .job = {JOB(PING_PONG, TIME, 4 * TOOL_KIB), .peer_errors = true}},
        {"get-32-of-64M", "get 32 scattered 256 B blocks of a 64 MiB region",
         .job   = {JOB(GET, TIME, 256, 32, .region_size = 64 * TOOL_MIB)},
         .kinds = BENCH_KIND(DEFAULT_POOL)},
        {"get-8-paused", "get 8 B and flush, after a pause of 0.5 ms",
         .job = {JOB(GET, TIME, 8), .pause_us = 500}},
        {"get-8-after-pool",
         "get 8 B and flush, after a get from an exportable pool",
         .job = {JOB(GET, TIME, 8)}, .kinds = BENCH_KIND(DEFAULT_POOL),
         .after_pool = true},
};

static const bench_row_t fresh_rows[] = {
        {"churn-4K", "allocate, send and free 4 KiB",
         .job = {JOB(CHURN, TIME, 4 * TOOL_KIB)}},
        {"churn-20M-peer", "allocate, send and free 20 MiB, PEER error mode",
         .job = {JOB(CHURN, TIME, CHUNK), .peer_errors = true}},
        {"churn-4K-peer", "allocate, send and free 4 KiB, PEER error mode",
         .job = {JOB(CHURN, TIME, 4 * TOOL_KIB), .peer_errors = true}},
        {"churn-20M-both", "allocate and free 20 MiB at both ends of a message",
         .job = {JOB(CHURN, TIME, CHUNK), .fresh_destination = true}},
};

#define CHUNKS(_count) \
    .region_size = (_count)*SMALL_CHUNK, .chunk_size = SMALL_CHUNK

static const bench_row_t key_rows[] = {
        {"keys-1", "a key to 2 MiB",
         .job = {JOB(KEYS, TIME, BLOCK, CHUNKS(1))}},
        {"keys-50", "a key to 50 chunks of 2 MiB",
         .job = {JOB(KEYS, TIME, BLOCK, CHUNKS(50))}, .kinds = VMM},
        {"keys-4000", "a key to 4,000 chunks of 2 MiB",
         .job = {JOB(KEYS, TIME, BLOCK, CHUNKS(4000))}, .kinds = VMM},
};

static const bench_row_t touch_rows[] = {
        {"touch-40G", "first read of 40 GiB in 20 MiB chunks",
         .job   = {JOB(FIRST_TOUCH, TIME, CHUNK, 32,
                       .region_size = 40 * TOOL_GIB)},
         .kinds = VMM},
};

static const bench_row_t first_read_rows[] = {
        {"first-read-2M", "read 2 GiB in 2 MiB chunks, 1 s after unpacking",
         .job   = {JOB(FIRST_READ, TIME, SMALL_CHUNK, 1024,
                       .chunk_size = SMALL_CHUNK)},
         .kinds = VMM},
        {"first-read-20M", "read 2 GiB in 20 MiB chunks, 1 s after unpacking",
         .job = {JOB(FIRST_READ, TIME, CHUNK, 103)}, .kinds = VMM},
};

static const bench_row_t product_rows[] = {
        {"product-4096",
         "matrix products beside 50 GB/s of gets, 4,096 per flush",
         .job = {JOB(PRODUCT, TIME, BLOCK, 4096)}, .kinds = PLAIN | VMM},
        {"product-512", "matrix products beside 50 GB/s of gets, 512 per flush",
         .job = {JOB(PRODUCT, TIME, BLOCK, 512)}, .kinds = PLAIN},
};

static const bench_row_t busy_rows[] = {
        {"busy-8", "get 8 B on a busy GPU",
         .job = {JOB(GET, TIME, 8), .busy_gpu = true}, .kinds = PLAIN | VMM},
        {"busy-scatter-256", "get 256 scattered 16 KiB blocks on a busy GPU",
         .job = {JOB(GET, TIME, BLOCK, 256), .busy_gpu = true}, .kinds = PLAIN},
        {"busy-256M", "get 256 MiB on a busy GPU",
         .job   = {JOB(GET, TIME, 256 * TOOL_MIB), .busy_gpu = true},
         .kinds = PLAIN},
};

static const bench_row_t growth_rows[] = {
        {"blocks-4000", "get 4,000 blocks of 16 KiB",
         .job = {JOB(GET, PER_BLOCK, BLOCK, 4000)}, .kinds = PLAIN},
        {"blocks-40000", "get 40,000 blocks of 16 KiB",
         .job = {JOB(GET, PER_BLOCK, BLOCK, 40000)}, .kinds = PLAIN},
        {"chunks-50", "get 4,000 blocks of 50 chunks",
         .job = {JOB(GET, PER_BLOCK, BLOCK, 4000, CHUNKS(50))}, .kinds = VMM},
        {"chunks-500", "get 4,000 blocks of 500 chunks",
         .job = {JOB(GET, PER_BLOCK, BLOCK, 4000, CHUNKS(500))}, .kinds = VMM},
        {"regions-10", "get 4,000 blocks of 10 registrations",
         .job = {JOB(GET, PER_BLOCK, BLOCK, 400, 10)}, .kinds = PLAIN | VMM},
        {"regions-100", "get 4,000 blocks of 100 registrations",
         .job = {JOB(GET, PER_BLOCK, BLOCK, 40, 100)}, .kinds = PLAIN | VMM},
};

static const bench_row_t peer_rows[] = {
        {"peers-2", "get 3,800 blocks of 19 regions, 2 processes",
         .job = {JOB(GET, PER_BLOCK, BLOCK, 200, 19)}, .kinds = PLAIN},
        {"peers-20", "get 3,800 blocks of 19 regions, 20 processes",
         .job = {JOB(GET, PER_BLOCK, BLOCK, 200, 19)}, .kinds = PLAIN,
         .processes = 20},
};

static const bench_row_t idle_rows[] = {
        {"idle", "gained by a process that sleeps after one get",
         .job = {JOB(IDLE, TIME, TOOL_MIB)}, .kinds = PLAIN, .alone = true},
};

static const size_t sweep_sizes[] = {
        8,
        256,
        4 * TOOL_KIB,
        16 * TOOL_KIB,
        64 * TOOL_KIB,
        256 * TOOL_KIB,
        TOOL_MIB,
        2 * TOOL_MIB,
        4 * TOOL_MIB,
        16 * TOOL_MIB,
        64 * TOOL_MIB,
        256 * TOOL_MIB,
};

typedef struct {
    const char *name;
    const char *group;
    tool_work_t work;
    tool_metric_t metric;
    tool_work_t limit;
    unsigned max_in_flight;
    size_t max_size;
    bool peer_errors;
} sweep_t;

static const sweep_t sweeps[] = {
        {"get", "get-sizes", TOOL_WORK_GET, TOOL_METRIC_BANDWIDTH,
         TOOL_WORK_COPY, 32, 256 * TOOL_MIB, false},
        {"put", "put-sizes", TOOL_WORK_PUT, TOOL_METRIC_BANDWIDTH,
         TOOL_WORK_COPY, 32, 256 * TOOL_MIB, false},
        {"tag", "tag-sizes", TOOL_WORK_STREAM, TOOL_METRIC_BANDWIDTH,
         TOOL_WORK_COPY_STREAM, 32, 256 * TOOL_MIB, false},
        {"tag-peer", "tag-peer-sizes", TOOL_WORK_STREAM, TOOL_METRIC_BANDWIDTH,
         TOOL_WORK_COPY_STREAM, 32, 4 * TOOL_MIB, true},
        {"ping-pong", "ping-pong-sizes", TOOL_WORK_PING_PONG, TOOL_METRIC_TIME,
         TOOL_WORK_COPY, 1, 4 * TOOL_MIB, false},
        {"ping-pong-peer", "ping-pong-peer-sizes", TOOL_WORK_PING_PONG,
         TOOL_METRIC_TIME, TOOL_WORK_COPY, 1, 4 * TOOL_MIB, true},
};

#define SWEEP_BYTES_IN_FLIGHT (64 * TOOL_MIB)

static bench_row_t rows[MAX_ROWS];
static size_t row_count;

static void add_rows(const char *group, const bench_row_t *list, size_t count)
{
    for (size_t i = 0; i < count; ++i) {
        bench_row_t *row    = &rows[row_count++];
        tool_shape_t *shape = &row->job.shape;

        *row           = list[i];
        row->group     = group;
        row->kinds     = (row->kinds != 0) ? row->kinds : ALL_KINDS;
        row->processes = MAX(row->processes, 2);
        shape->blocks  = MAX(shape->blocks, 1);
        shape->regions = MAX(shape->regions, 1);
        shape->chunk_size =
                (shape->chunk_size != 0) ? shape->chunk_size : CHUNK;
    }
}

static void add_sweep_row(const sweep_t *sweep, size_t size)
{
    static const char *const letters[] = {"", "K", "M"};
    static const char *const units[]   = {"B", "KiB", "MiB"};
    unsigned scale  = (size >= TOOL_KIB) + (size >= TOOL_MIB);
    size_t number   = size >> (10 * scale);
    bench_row_t row = {.job   = {.work = sweep->work, .metric = sweep->metric},
                       .limit = sweep->limit};

    row.job.peer_errors = sweep->peer_errors;
    row.job.shape.size  = size;
    row.job.shape.blocks =
            MIN(sweep->max_in_flight, SWEEP_BYTES_IN_FLIGHT / size);
    TOOL_FORMAT(row.name, "%s@%zu%s", sweep->name, number, letters[scale]);
    TOOL_FORMAT(row.title, "%s %zu %s, %zu at a time", sweep->name, number,
                units[scale], MAX(row.job.shape.blocks, 1));
    add_rows(sweep->group, &row, 1);
}

#define ADD_ROWS(_group, _list) add_rows(_group, _list, TOOL_COUNT_OF(_list))

bench_row_t *bench_rows(size_t *count_p)
{
    row_count = 0;
    ADD_ROWS("table", table_rows);
    for (size_t i = 0; i < TOOL_COUNT_OF(sweeps); ++i) {
        for (size_t j = 0; j < TOOL_COUNT_OF(sweep_sizes); ++j) {
            if (sweep_sizes[j] <= sweeps[i].max_size) {
                add_sweep_row(&sweeps[i], sweep_sizes[j]);
            }
        }
    }

    ADD_ROWS("post", post_rows);
    ADD_ROWS("lists", list_rows);
    ADD_ROWS("host", host_rows);
    ADD_ROWS("small", small_rows);
    ADD_ROWS("fresh", fresh_rows);
    ADD_ROWS("keys", key_rows);
    ADD_ROWS("busy", busy_rows);
    ADD_ROWS("product", product_rows);
    ADD_ROWS("growth", growth_rows);
    /* These want much of the GPU, or new processes, so they come last. */
    ADD_ROWS("first-read", first_read_rows);
    ADD_ROWS("touch", touch_rows);
    ADD_ROWS("peers", peer_rows);
    ADD_ROWS("footprint", idle_rows);

    *count_p = row_count;
    return rows;
}

void bench_row_shrink(bench_row_t *row)
{
    tool_shape_t *shape = &row->job.shape;

    shape->size        = MIN(shape->size, 2 * TOOL_MIB);
    shape->blocks      = MIN(shape->blocks, 4 * TOOL_MIB / shape->size);
    shape->blocks      = MIN(shape->blocks, 72);
    shape->regions     = MIN(shape->regions, 4);
    shape->region_size = MIN(shape->region_size, 8 * TOOL_MIB);
    shape->chunk_size  = SMALL_CHUNK;
    row->processes     = MIN(row->processes, 4);
}
