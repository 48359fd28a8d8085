/* SPDX-License-Identifier: BSD-3-Clause */

#include "detour.h"
#include "staging.h"
#include "upload.h"

#include <cuda_pool/base/clock.h>
#include <cuda_pool/base/config.h>
#include <cuda_pool/base/log.h>

#include <ucs/sys/math.h>
#include <ucs/sys/string.h>

/* One block that takes this long had to wait, and the next ones would too. */
#define BUSY_GPU_DELAY 25e-6

/* After its trips a direct copy is tried, which may cost two switches. */
#define FIRST_TRIPS 8U
#define MAX_TRIPS   256U
#define TRIP_JITTER 8U

/*
 * Late copies in a row that start the trips. A process that tries again gives
 * up sooner than one that copies directly, so one of the two keeps the GPU.
 */
#define PATIENCE_WHEN_DIRECT 3U
#define PATIENCE_AFTER_TRIPS 2U

#define HOST_MAX_SPANS 32

/* There and back over PCIe 5. A slower bus shows in the first trip. */
#define HOST_LATENCY   20e-6
#define HOST_SPAN_TIME 4e-6
#define HOST_BANDWIDTH 25e9

void uct_cuda_pool_detour_init(uct_cuda_pool_detour_t *detour, bool is_one_gpu)
{
    bool is_auto = (uct_cuda_pool_config.kernel_min_batch == UCS_ULUNITS_AUTO);

    *detour = (uct_cuda_pool_detour_t){
            .may_use_driver     = is_auto,
            .host_max_size      = (is_auto && is_one_gpu) ?
                                          uct_cuda_pool_config.detour_max_size :
                                          0,
            .next_host_trips    = FIRST_TRIPS,
            .slow_trip_patience = PATIENCE_WHEN_DIRECT,
            .patience           = PATIENCE_WHEN_DIRECT};
}

void uct_cuda_pool_detour_cleanup(const uct_cuda_pool_detour_t *detour)
{
    if (detour->staging != NULL) {
        UCT_CUDA_POOL_CALL(DIAG, cuMemFreeHost, detour->staging);
    }
}

/* What a trip through the host would take; for ever, if it cannot make one. */
static double host_time(const uct_cuda_pool_detour_t *detour,
                        const uct_cuda_pool_batch_t *batch)
{
    const uct_cuda_pool_span_t *span;
    double time = 0;

    if (batch->is_for_driver || (batch->span_count > HOST_MAX_SPANS)) {
        return UCT_CUDA_POOL_NEVER;
    }

    ucs_carray_for_each(span, batch->manifest->spans, batch->span_count)
    {
        if ((span->length < UCT_CUDA_POOL_UPLOAD_MIN_SIZE) ||
            (span->length > detour->host_max_size)) {
            return UCT_CUDA_POOL_NEVER;
        }

        time += HOST_SPAN_TIME + ((double)span->length / HOST_BANDWIDTH);
    }

    return time;
}

static void end_host_trips(uct_cuda_pool_detour_t *detour, unsigned patience)
{
    detour->host_trips      = 0;
    detour->is_going_round  = false;
    detour->next_host_trips = FIRST_TRIPS;
    detour->patience        = patience;
}

static bool has_staging(uct_cuda_pool_detour_t *detour)
{
    if ((detour->staging == NULL) &&
        (UCT_CUDA_POOL_CALL(DIAG, cuMemHostAlloc, &detour->staging,
                            UCT_CUDA_POOL_STAGING_SIZE, 0) != CUDA_SUCCESS)) {
        detour->staging       = NULL;
        detour->host_max_size = 0;
    }

    return detour->staging != NULL;
}

uct_cuda_pool_route_t
uct_cuda_pool_detour_choose(uct_cuda_pool_detour_t *detour,
                            uct_cuda_pool_batch_t *batch)
{
    double time = host_time(detour, batch);

    batch->could_go_round = (time != UCT_CUDA_POOL_NEVER);
    detour->burst_time =
            (batch->is_alone ? HOST_LATENCY : detour->burst_time) + time;
    if (batch->is_alone) {
        detour->is_going_round = (detour->host_trips > 0);
        detour->burst_spans    = 0;
    }

    detour->burst_spans += batch->span_count;
    if (detour->is_going_round) {
        if ((detour->burst_time < detour->direct_wait) && has_staging(detour)) {
            detour->host_trips -= batch->is_alone;
            return UCT_CUDA_POOL_ROUTE_HOST;
        }

        /* Many copies share one switch, which a detour would only put off. */
        detour->is_going_round = false;
        if (detour->burst_spans > 1) {
            end_host_trips(detour, PATIENCE_WHEN_DIRECT);
        }
    }

    if ((detour->driver_trips > 0) && (batch->span_count == 1) &&
        (batch->bytes <= UCT_CUDA_POOL_PIECE_SIZE)) {
        --detour->driver_trips;
        return UCT_CUDA_POOL_ROUTE_DRIVER;
    }

    return UCT_CUDA_POOL_ROUTE_DIRECT;
}

static void start_host_trips(uct_cuda_pool_detour_t *detour, double wait)
{
    /* Two processes that tried again together would both be late for ever. */
    unsigned jitter = (uint64_t)(uct_cuda_pool_now() * 1e6) % TRIP_JITTER;

    detour->direct_wait     = wait;
    detour->host_trips      = detour->next_host_trips + jitter;
    detour->next_host_trips = ucs_min(detour->next_host_trips * 2, MAX_TRIPS);
    detour->patience        = PATIENCE_AFTER_TRIPS;
}

/* One slow trip may be chance. Each more leaves the host alone for longer. */
static void judge_trip(uct_cuda_pool_detour_t *detour,
                       const uct_cuda_pool_batch_t *batch)
{
    if (batch->waited <= detour->direct_wait) {
        detour->slow_trip_patience = PATIENCE_WHEN_DIRECT;
    } else {
        end_host_trips(detour, detour->slow_trip_patience);
        detour->slow_trip_patience =
                ucs_min(detour->slow_trip_patience * 2, MAX_TRIPS);
    }
}

void uct_cuda_pool_detour_learn(uct_cuda_pool_detour_t *detour,
                                const uct_cuda_pool_batch_t *batch)
{
    if (detour->may_use_driver &&
        (batch->signal == UCT_CUDA_POOL_SIGNAL_FLAG) &&
        (batch->waited > BUSY_GPU_DELAY)) {
        detour->driver_trips = MAX_TRIPS;
    }

    if (batch->route == UCT_CUDA_POOL_ROUTE_HOST) {
        judge_trip(detour, batch);
    } else if (!batch->is_alone || !batch->could_go_round) {
        /* It tells nothing about those that could go round. */
    } else if (batch->waited <= detour->burst_time) {
        end_host_trips(detour, PATIENCE_WHEN_DIRECT);
    } else if (--detour->patience == 0) {
        start_host_trips(detour, batch->waited);
    }
}
