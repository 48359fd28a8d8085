/* SPDX-License-Identifier: BSD-3-Clause */

#include "detour.h"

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

/* The driver does a smaller copy from the host in the context's turn. */
#define HOST_MIN_SIZE (4 * UCS_KBYTE)

#define STAGING_SIZE      UCS_MBYTE
#define STAGING_ALIGNMENT 256

/* There and back over PCIe 5. A slower bus shows in the first trip. */
#define HOST_LATENCY   30e-6
#define HOST_BANDWIDTH 25e9

void uct_cuda_pool_detour_init(uct_cuda_pool_detour_t *detour, bool is_one_gpu)
{
    bool is_auto = (uct_cuda_pool_config.kernel_min_batch == UCS_ULUNITS_AUTO);

    *detour = (uct_cuda_pool_detour_t){
            .may_use_driver  = is_auto,
            .host_max_size   = (is_auto && is_one_gpu) ?
                                       uct_cuda_pool_config.detour_max_size :
                                       0,
            .next_host_trips = FIRST_TRIPS,
            .patience        = PATIENCE_WHEN_DIRECT};
}

void uct_cuda_pool_detour_cleanup(const uct_cuda_pool_detour_t *detour)
{
    if (detour->staging != NULL) {
        UCT_CUDA_POOL_CALL(DIAG, cuMemFreeHost, detour->staging);
    }
}

static bool suits_host(const uct_cuda_pool_detour_t *detour,
                       const uct_cuda_pool_batch_t *batch)
{
    return batch->is_alone && !batch->is_for_driver &&
           (batch->span_count == 1) &&
           (batch->spans[0].length >= HOST_MIN_SIZE) &&
           (batch->spans[0].length <= detour->host_max_size);
}

static double host_time(const uct_cuda_pool_batch_t *batch)
{
    return HOST_LATENCY + ((double)batch->spans[0].length / HOST_BANDWIDTH);
}

static void end_host_trips(uct_cuda_pool_detour_t *detour, unsigned patience)
{
    detour->host_trips      = 0;
    detour->next_host_trips = FIRST_TRIPS;
    detour->patience        = patience;
}

static bool has_staging(uct_cuda_pool_detour_t *detour)
{
    if ((detour->staging == NULL) &&
        (UCT_CUDA_POOL_CALL(DIAG, cuMemHostAlloc, &detour->staging,
                            STAGING_SIZE, 0) != CUDA_SUCCESS)) {
        detour->staging       = NULL;
        detour->host_max_size = 0;
    }

    return detour->staging != NULL;
}

uct_cuda_pool_route_t
uct_cuda_pool_detour_choose(uct_cuda_pool_detour_t *detour,
                            const uct_cuda_pool_batch_t *batch)
{
    if (!batch->is_alone || (batch->span_count > 1)) {
        /* Many copies share one switch, which a detour would only put off. */
        end_host_trips(detour, ucs_max(detour->patience, PATIENCE_WHEN_DIRECT));
    } else if ((detour->host_trips > 0) && suits_host(detour, batch) &&
               (host_time(batch) < detour->direct_wait) &&
               has_staging(detour)) {
        --detour->host_trips;
        return UCT_CUDA_POOL_ROUTE_HOST;
    }

    if ((detour->driver_trips > 0) && (batch->span_count == 1) &&
        (batch->bytes <= UCT_CUDA_POOL_PIECE_SIZE)) {
        --detour->driver_trips;
        return UCT_CUDA_POOL_ROUTE_DRIVER;
    }

    return UCT_CUDA_POOL_ROUTE_DIRECT;
}

CUresult uct_cuda_pool_detour_launch(const uct_cuda_pool_detour_t *detour,
                                     const uct_cuda_pool_span_t *span,
                                     CUstream stream)
{
    /* Even parts, so that the last is not too small. */
    uint64_t count = ucs_div_round_up(span->length, STAGING_SIZE);
    uint64_t part  = ucs_div_round_up(span->length, count * STAGING_ALIGNMENT) *
                    STAGING_ALIGNMENT;
    CUresult result = CUDA_SUCCESS;
    uint64_t length;

    uct_cuda_pool_count(&uct_cuda_pool_counters.host_detours, 1);
    for (uint64_t done = 0; (result == CUDA_SUCCESS) && (done < span->length);
         done += length) {
        length = ucs_min(part, span->length - done);
        result = UCT_CUDA_POOL_CALL(DIAG, cuMemcpyDtoHAsync, detour->staging,
                                    span->source + done, length, stream);
        if (result == CUDA_SUCCESS) {
            result = UCT_CUDA_POOL_CALL(DIAG, cuMemcpyHtoDAsync,
                                        span->destination + done,
                                        detour->staging, length, stream);
        }
    }

    return result;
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

void uct_cuda_pool_detour_learn(uct_cuda_pool_detour_t *detour,
                                const uct_cuda_pool_batch_t *batch)
{
    if (detour->may_use_driver &&
        (batch->signal == UCT_CUDA_POOL_SIGNAL_FLAG) &&
        (batch->waited > BUSY_GPU_DELAY)) {
        detour->driver_trips = MAX_TRIPS;
    }

    if (batch->route == UCT_CUDA_POOL_ROUTE_HOST) {
        /* It was no quicker: leave the host alone for a while. */
        if (batch->waited > detour->direct_wait) {
            end_host_trips(detour, MAX_TRIPS);
        }
    } else if (!suits_host(detour, batch)) {
        /* It tells nothing about those that could go round. */
    } else if (batch->waited <= host_time(batch)) {
        end_host_trips(detour, PATIENCE_WHEN_DIRECT);
    } else if (--detour->patience == 0) {
        start_host_trips(detour, batch->waited);
    }
}
