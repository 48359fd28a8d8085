/* SPDX-License-Identifier: BSD-3-Clause */

#include "iface.h"
#include "base/clock.h"
#include "base/descriptor.h"
#include "base/identity.h"
#include "device.h"
#include "ep.h"
#include "md.h"
#include "process.h"
#include "reach.h"

#include <ucs/sys/math.h>
#include <utils/cuda/ucx_library.h>

#include <string.h>

/* cuda_ipc's device too: UCP gives a device one bulk lane, and we want it. */
#define DEVICE_NAME "cuda"

/* Of the domain for local host buffers. */
#define HOST_DEVICE_NAME "host"

/* With descriptors for fewer peers than this, it leaves them to UCX. */
#define HOST_DEVICE_MIN_ROOM 8

/* Together they beat the score of cuda_ipc, whose overhead is 7 us. */
#define SCORED_LATENCY  1e-6
#define SCORED_OVERHEAD 4e-6

/* A context that fails sends no signal, so a sleeper looks this often. */
#define IN_FLIGHT_CHECK 0.25

/* Likewise for the end of another thread's burst. */
#define BURST_CHECK 100e-6

typedef struct {
    uct_cuda_pool_worker_t worker;
    uct_cuda_pool_address_t address;
    uct_cuda_pool_iface_config_t costs;
    uct_cuda_pool_machine_t machine;
    /* The slowest to the peers that UCP has asked about, or else a guess. */
    uct_cuda_pool_link_t link;
    bool has_peers;
    bool is_for_ucp; /* and not for a program that uses UCT itself */
} uct_cuda_pool_iface_t;

static uct_cuda_pool_iface_t *uct_cuda_pool_iface(uct_iface_h tl_iface)
{
    return uct_cuda_pool_abi_iface_private(tl_iface);
}

static uct_cuda_pool_estimate_t
select_estimate(const uct_cuda_pool_iface_t *iface,
                uct_cuda_pool_question_t question)
{
    if (iface->worker.is_for_host) {
        return uct_cuda_pool_select_host_estimate(
                &uct_cuda_pool_config, &iface->costs, &iface->machine,
                question.is_put,
                question.has_host_buffer &&
                        (uct_cuda_pool_context_guess(
                                 UCS_SYS_DEVICE_ID_UNKNOWN) == NULL));
    }

    return uct_cuda_pool_select_estimate(
            &uct_cuda_pool_config, &iface->costs, &iface->machine, iface->link,
            question.is_put, question.has_one_managed_end);
}

static bool offers_get(uct_iface_h tl_iface)
{
    const uct_cuda_pool_iface_t *iface = uct_cuda_pool_iface(tl_iface);

    return iface->worker.is_for_host ||
           uct_cuda_pool_select_offers_get(&uct_cuda_pool_config,
                                           &iface->machine);
}

static ucs_status_t iface_query(uct_iface_h tl_iface, uct_iface_attr_t *attr)
{
    const uct_cuda_pool_iface_t *iface = uct_cuda_pool_iface(tl_iface);

    ucx.uct_base_iface_query(tl_iface, attr);
    attr->device_addr_len = sizeof(iface->address.machine);
    attr->iface_addr_len  = uct_cuda_pool_address_length(&iface->address);
    attr->cap.flags = UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_PENDING |
                      UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY |
                      UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE |
                      UCT_IFACE_FLAG_EP_CHECK;
    if (iface->address.flags & UCT_CUDA_POOL_ADDRESS_MULTI_NODE) {
        attr->cap.flags |= UCT_IFACE_FLAG_INTER_NODE;
    }

    if (!iface->worker.is_for_host && uct_cuda_pool_device_is_offered()) {
        uct_cuda_pool_abi_offer_device_api(attr);
    }

    attr->cap.event_flags = UCT_IFACE_FLAG_EVENT_SEND_COMP |
                            UCT_IFACE_FLAG_EVENT_RECV | UCT_IFACE_FLAG_EVENT_FD;

    attr->cap.put.max_zcopy       = SIZE_MAX;
    attr->cap.put.opt_zcopy_align = 1;
    attr->cap.put.align_mtu       = 1;
    attr->cap.put.max_iov         = 1;

    /* Without the flag, the lane would go to a transport that has it. */
    attr->cap.get.max_zcopy       = offers_get(tl_iface) ? SIZE_MAX : 0;
    attr->cap.get.opt_zcopy_align = 1;
    attr->cap.get.align_mtu       = 1;
    attr->cap.get.max_iov         = 1;

    attr->latency  = ucs_linear_func_make(SCORED_LATENCY, 0);
    attr->overhead = SCORED_OVERHEAD;
    attr->bandwidth.shared =
            select_estimate(iface, (uct_cuda_pool_question_t){0})
                    .lane_bandwidth;
    return UCS_OK;
}

static uct_cuda_pool_cost_t estimate(uct_iface_h tl_iface,
                                     uct_cuda_pool_question_t question)
{
    uct_cuda_pool_estimate_t chosen =
            select_estimate(uct_cuda_pool_iface(tl_iface), question);

    return (uct_cuda_pool_cost_t){chosen.overhead, chosen.latency,
                                  chosen.bandwidth};
}

static ucs_status_t iface_get_device_address(uct_iface_h tl_iface,
                                             uct_device_addr_t *address)
{
    uint64_t machine = uct_cuda_pool_iface(tl_iface)->address.machine;

    memcpy(address, &machine, sizeof(machine));
    return UCS_OK;
}

static ucs_status_t iface_get_address(uct_iface_h tl_iface,
                                      uct_iface_addr_t *address)
{
    const uct_cuda_pool_iface_t *iface = uct_cuda_pool_iface(tl_iface);
    uct_cuda_pool_address_t own        = iface->address;

    if (iface->worker.is_for_host) {
        own.flags = UCT_CUDA_POOL_ADDRESS_FOR_HOST;
    }

    memcpy(address, &own, uct_cuda_pool_address_length(&own));
    return UCS_OK;
}

static void note_peer(uct_cuda_pool_iface_t *iface,
                      const uct_cuda_pool_address_t *remote)
{
    uct_cuda_pool_link_t link;

    if (remote->process != iface->address.process) {
        link = uct_cuda_pool_address_link(&iface->machine, &iface->address,
                                          remote);
        iface->link      = iface->has_peers ? ucs_max(iface->link, link) : link;
        iface->has_peers = true;
    }
}

static int is_reachable(uct_iface_h tl_iface,
                        const uct_abi_reachable_params_t *params)
{
    uct_cuda_pool_iface_t *iface = uct_cuda_pool_iface(tl_iface);
    const char *reason           = "no address was given";

    if (ucs_test_all_flags(
                params->field_mask,
                UCT_ABI_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR |
                        UCT_ABI_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR) &&
        (params->iface_addr != NULL)) {
        reason = uct_cuda_pool_address_check(
                &iface->address,
                (const uct_cuda_pool_address_t *)params->iface_addr,
                iface->is_for_ucp);
    }

    if (reason != NULL) {
        ucx.uct_iface_fill_info_str_buf(params, "%s", reason);
        return 0;
    }

    note_peer(iface, (const uct_cuda_pool_address_t *)params->iface_addr);
    return ucx.uct_iface_scope_is_reachable(tl_iface, params);
}

static unsigned iface_progress(uct_iface_h tl_iface)
{
    uct_cuda_pool_worker_t *worker = uct_cuda_pool_worker(tl_iface);
    unsigned count                 = 0;

    if (ucs_unlikely(uct_cuda_pool_self.is_forked)) {
        return 0;
    }

    cuda_util_workaround_apply();
    if (worker->copier.batch_count > 0) {
        count += uct_cuda_pool_copier_progress(&worker->copier);
    }

    if (!ucs_list_is_empty(&worker->relay.channels)) {
        count += uct_cuda_pool_relay_progress(&worker->relay);
    }

    if (!ucs_list_is_empty(&worker->staging_eps)) {
        count += uct_cuda_pool_stages_progress(worker);
    }

    if (!ucs_list_is_empty(&worker->blocked_eps)) {
        count += uct_cuda_pool_eps_resume(worker);
    }

    for (; !ucs_list_is_empty(&worker->failed_eps); ++count) {
        uct_cuda_pool_ep_call_error_handler(ucs_list_head(
                &worker->failed_eps, uct_cuda_pool_ep_t, failed_link));
    }

    return count;
}

static bool is_in_flight(const uct_cuda_pool_worker_t *worker)
{
    return (worker->copier.batch_count > 0) ||
           !ucs_list_is_empty(&worker->blocked_eps) ||
           !ucs_list_is_empty(&worker->staging_eps) ||
           !uct_cuda_pool_relay_is_idle(&worker->relay);
}

static ucs_status_t iface_flush(uct_iface_h tl_iface, unsigned flags,
                                uct_completion_t *comp)
{
    uct_cuda_pool_worker_t *worker = uct_cuda_pool_worker(tl_iface);
    ucs_status_t status            = worker->unreported;

    if (comp != NULL) {
        return UCS_ERR_UNSUPPORTED;
    }

    if (!uct_cuda_pool_self.is_forked && is_in_flight(worker)) {
        uct_cuda_pool_worker_launch(worker);
        uct_cuda_pool_abi_count(uct_cuda_pool_abi_iface_stats(tl_iface),
                                "flush_wait", 1);
        return UCS_INPROGRESS;
    }

    uct_cuda_pool_abi_count(uct_cuda_pool_abi_iface_stats(tl_iface), "flush",
                            1);
    worker->unreported = UCS_OK;
    return status;
}

static ucs_status_t iface_fence(uct_iface_h tl_iface, unsigned flags)
{
    ucs_status_t status = UCS_OK;
    uct_cuda_pool_ep_t *ep;

    uct_cuda_pool_abi_count(uct_cuda_pool_abi_iface_stats(tl_iface), "fence",
                            1);
    ucs_list_for_each(ep, &uct_cuda_pool_worker(tl_iface)->eps, link) {
        if (status == UCS_OK) {
            status = uct_cuda_pool_ep_add_fence(ep);
        }
    }

    return status;
}

static ucs_status_t iface_event_fd_get(uct_iface_h tl_iface, int *fd_p)
{
    *fd_p = uct_cuda_pool_worker(tl_iface)->wakeup.epoll;
    return UCS_OK;
}

static ucs_status_t iface_event_arm(uct_iface_h tl_iface, unsigned events)
{
    uct_cuda_pool_worker_t *worker = uct_cuda_pool_worker(tl_iface);
    double delay;
    bool yields;

    if (uct_cuda_pool_self.is_forked) {
        return UCS_OK;
    }

    /*
     * In this order: the relay posts copies, and the copier's signal is last.
     */
    cuda_util_workaround_apply();
    delay = ucs_min(uct_cuda_pool_relay_arm(&worker->relay),
                    uct_cuda_pool_eps_retry_delay(worker));
    delay = ucs_min(delay, uct_cuda_pool_stages_arm(worker));
    if (is_in_flight(worker)) {
        delay = ucs_min(delay, IN_FLIGHT_CHECK);
    }

    yields = uct_cuda_pool_copier_yields(&worker->copier);
    if (yields) {
        delay = ucs_min(delay, BURST_CHECK);
    }

    if ((delay <= 0) || !ucs_list_is_empty(&worker->failed_eps) ||
        (uct_cuda_pool_wakeup_arm(
                 &worker->wakeup, delay,
                 !ucs_list_is_empty(&worker->relay.channels)) != UCS_OK)) {
        return UCS_ERR_BUSY;
    }

    return yields ? UCS_OK :
                    uct_cuda_pool_copier_arm(&worker->copier,
                                             uct_cuda_pool_wakeup_signal,
                                             &worker->wakeup);
}

static void iface_close(uct_iface_h tl_iface)
{
    uct_cuda_pool_worker_t *worker = uct_cuda_pool_worker(tl_iface);

    if (!uct_cuda_pool_self.is_forked) {
        worker->is_closing = true;
        while (!ucs_list_is_empty(&worker->eps)) {
            uct_cuda_pool_ep_destroy(
                    &ucs_list_head(&worker->eps, uct_cuda_pool_ep_t, link)
                             ->base.super);
        }

        uct_cuda_pool_copier_cleanup(&worker->copier);
        uct_cuda_pool_relay_cleanup(&worker->relay);
        uct_cuda_pool_stages_cleanup(worker);
    }

    uct_cuda_pool_poller_remove(&worker->poller);
    uct_cuda_pool_wakeup_cleanup(&worker->wakeup);
    uct_cuda_pool_abi_iface_delete(tl_iface);
}

static void iface_init(uct_cuda_pool_iface_t *iface, bool is_for_host,
                       const uct_cuda_pool_iface_config_t *costs)
{
    uct_cuda_pool_worker_t *worker = &iface->worker;
    const uct_cuda_pool_context_t *context;

    ucs_list_head_init(&worker->eps);
    ucs_list_head_init(&worker->blocked_eps);
    ucs_list_head_init(&worker->failed_eps);
    ucs_list_head_init(&worker->staging_eps);
    ucs_list_head_init(&worker->copier.queues);
    uct_cuda_pool_relay_init(&worker->relay, &worker->copier,
                             worker->wakeup.epoll);

    /* An error would fail the whole worker; with no agent it only loses us. */
    uct_cuda_pool_address_init(&iface->address, uct_cuda_pool_process_serve());
    iface->address.flags |= is_for_host ? UCT_CUDA_POOL_ADDRESS_FOR_HOST : 0;
    worker->is_for_host = is_for_host;
    uct_cuda_pool_machine_query(&iface->machine);
    iface->costs = *costs;
    iface->link =
            uct_cuda_pool_address_link(&iface->machine, &iface->address, NULL);

    context = uct_cuda_pool_context_guess(UCS_SYS_DEVICE_ID_UNKNOWN);
    if (context != NULL) {
        uct_cuda_pool_bounce_reserve(context->device);
    }
}

static const char *device_name(uct_md_h md)
{
    return uct_cuda_pool_md_is_for_host(md) ? HOST_DEVICE_NAME : DEVICE_NAME;
}

static ucs_status_t iface_open(uct_md_h md, uct_worker_h worker,
                               const uct_iface_params_t *params,
                               const uct_iface_config_t *config,
                               uct_iface_h *iface_p)
{
    uct_iface_ops_t ops = {
            .ep_put_zcopy             = uct_cuda_pool_ep_put_zcopy,
            .ep_get_zcopy             = uct_cuda_pool_ep_get_zcopy,
            .ep_pending_add           = uct_cuda_pool_ep_pending_add,
            .ep_pending_purge         = uct_cuda_pool_ep_pending_purge,
            .ep_flush                 = uct_cuda_pool_ep_flush,
            .ep_fence                 = uct_cuda_pool_ep_fence,
            .ep_check                 = uct_cuda_pool_ep_check,
            .ep_create                = uct_cuda_pool_ep_create,
            .ep_destroy               = uct_cuda_pool_ep_destroy,
            .iface_flush              = iface_flush,
            .iface_fence              = iface_fence,
            .iface_progress_enable    = ucx.uct_base_iface_progress_enable,
            .iface_progress_disable   = ucx.uct_base_iface_progress_disable,
            .iface_progress           = iface_progress,
            .iface_event_fd_get       = iface_event_fd_get,
            .iface_event_arm          = iface_event_arm,
            .iface_close              = iface_close,
            .iface_query              = iface_query,
            .iface_get_device_address = iface_get_device_address,
            .iface_get_address        = iface_get_address,
            .iface_is_reachable       = ucx.uct_base_iface_is_reachable};
    uct_cuda_pool_iface_t *iface;
    ucs_status_t status;

    if (strcmp(params->mode.device.dev_name, device_name(md)) != 0) {
        uct_cuda_pool_error("there is no device \"%s\", only \"%s\"",
                            params->mode.device.dev_name, device_name(md));
        return UCS_ERR_NO_DEVICE;
    }

    status = uct_cuda_pool_abi_iface_new(&ops, md, worker, params, config,
                                         sizeof(*iface), iface_p);
    if (status != UCS_OK) {
        uct_cuda_pool_error("creating an interface failed: %s",
                            ucx.ucs_status_string(status));
        return status;
    }

    iface  = uct_cuda_pool_iface(*iface_p);
    status = uct_cuda_pool_wakeup_init(&iface->worker.wakeup);
    if (status != UCS_OK) {
        uct_cuda_pool_abi_iface_delete(*iface_p);
        return status;
    }

    iface_init(iface, uct_cuda_pool_md_is_for_host(md),
               uct_cuda_pool_config_costs(config));
    iface->is_for_ucp =
            (params->field_mask & UCT_IFACE_PARAM_FIELD_ERR_HANDLER) &&
            cuda_util_library_holds(ucx.libucp, params->err_handler);
    if (!iface->worker.is_for_host && !uct_cuda_pool_self.is_forked) {
        uct_cuda_pool_poller_add(&iface->worker.poller, worker);
    }

    return UCS_OK;
}

static ucs_status_t query_devices(uct_md_h md, void **devices_p,
                                  unsigned *count_p)
{
    if (uct_cuda_pool_md_is_for_host(md) &&
        ((uct_cuda_pool_config.host_buffers == UCS_CONFIG_OFF) ||
         (uct_cuda_pool_fd_peer_room() < HOST_DEVICE_MIN_ROOM))) {
        *devices_p = NULL;
        *count_p   = 0;
        return UCS_OK;
    }

    /* The interface serves every GPU alike, whichever it is bound to. */
    return ucx.uct_single_device_resource(
            md, device_name(md), UCT_DEVICE_TYPE_SHM,
            uct_cuda_pool_md_is_for_host(md) ? UCS_SYS_DEVICE_ID_UNKNOWN :
                                               uct_cuda_pool_device_bind(),
            devices_p, count_p);
}

void uct_cuda_pool_iface_describe(uct_cuda_pool_transport_t *transport)
{
    transport->tl =
            (uct_abi_tl_t){.name          = UCT_CUDA_POOL_NAME,
                           .query_devices = query_devices,
                           .iface_open    = iface_open,
                           .config        = uct_cuda_pool_config_iface_entry()};
    transport->estimate     = estimate;
    transport->post_list    = uct_cuda_pool_ep_post_list;
    transport->max_list     = UCT_CUDA_POOL_MAX_LIST;
    transport->offers_get   = offers_get;
    transport->is_reachable = is_reachable;
    transport->is_connected = uct_cuda_pool_ep_is_connected;
}
