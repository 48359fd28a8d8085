/* SPDX-License-Identifier: BSD-3-Clause */

#include "iface.h"
#include "base/identity.h"
#include "base/log.h"
#include "ep.h"
#include "process.h"
#include "relay/bounce.h"

#include <ucs/sys/math.h>

/* cuda_ipc's device too: UCP gives a device one bulk lane, and we want it. */
#define DEVICE_NAME "cuda"

/* NVLink on Hopper. Much more, and UCP would drop the network's lanes. */
#define DEFAULT_BANDWIDTH (400000.0 * UCS_MBYTE)

/* Together they beat the score of cuda_ipc, whose overhead is 7 us. */
#define SCORED_LATENCY  1e-6
#define SCORED_OVERHEAD 4e-6

static bool offers_get(void)
{
    const cuda_util_links_t *links;

    if (uct_cuda_pool_config.enable_get_zcopy != UCS_CONFIG_AUTO) {
        return uct_cuda_pool_config.enable_get_zcopy == UCS_CONFIG_ON;
    }

    /* Reads across PCIe are much slower than writes. */
    links = cuda_util_links_get();
    return (links->gpu_count <= 1) || links->has_nvlink;
}

static ucs_status_t iface_query(uct_iface_h tl_iface, uct_iface_attr_t *attr)
{
    const uct_cuda_pool_iface_t *iface = uct_cuda_pool_iface(tl_iface);

    ucx.uct_base_iface_query(tl_iface, attr);
    attr->device_addr_len = sizeof(iface->address.machine);
    attr->iface_addr_len  = sizeof(iface->address);
    attr->cap.flags = UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_PENDING |
                      UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY |
                      UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE |
                      UCT_IFACE_FLAG_EP_CHECK;
    if (iface->address.flags & UCT_CUDA_POOL_ADDRESS_MULTI_NODE) {
        attr->cap.flags |= UCT_IFACE_FLAG_INTER_NODE;
    }

    attr->cap.event_flags = UCT_IFACE_FLAG_EVENT_SEND_COMP |
                            UCT_IFACE_FLAG_EVENT_RECV | UCT_IFACE_FLAG_EVENT_FD;

    attr->cap.put.max_zcopy       = SIZE_MAX;
    attr->cap.put.opt_zcopy_align = 1;
    attr->cap.put.align_mtu       = 1;
    attr->cap.put.max_iov         = 1;

    /* Without the flag, the lane would go to a transport that has it. */
    attr->cap.get.max_zcopy       = offers_get() ? SIZE_MAX : 0;
    attr->cap.get.opt_zcopy_align = 1;
    attr->cap.get.align_mtu       = 1;
    attr->cap.get.max_iov         = 1;

    attr->latency          = ucs_linear_func_make(SCORED_LATENCY, 0);
    attr->overhead         = SCORED_OVERHEAD;
    attr->bandwidth.shared = iface->cost.bandwidth;
    return UCS_OK;
}

static uct_cuda_pool_cost_t estimate(uct_iface_h tl_iface,
                                     bool has_one_managed_end)
{
    const uct_cuda_pool_iface_t *iface = uct_cuda_pool_iface(tl_iface);
    uct_cuda_pool_cost_t cost          = iface->cost;

    /*
     * UCP sees pool memory as managed. Such a pair is how its pipeline would
     * send the default pool through a GPU fragment, at a context switch for
     * each message, where a fragment on the host costs none.
     */
    if (has_one_managed_end && (cuda_util_links_get()->gpu_count == 1) &&
        !(iface->address.flags & UCT_CUDA_POOL_ADDRESS_MULTI_NODE)) {
        cost.latency = iface->pool_latency;
    }

    return cost;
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
    memcpy(address, &uct_cuda_pool_iface(tl_iface)->address,
           sizeof(uct_cuda_pool_address_t));
    return UCS_OK;
}

static int is_reachable(uct_iface_h tl_iface,
                        const uct_abi_reachable_params_t *params)
{
    const char *reason = "no address was given";

    if (ucs_test_all_flags(
                params->field_mask,
                UCT_ABI_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR |
                        UCT_ABI_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR) &&
        (params->iface_addr != NULL)) {
        reason = uct_cuda_pool_address_check(
                &uct_cuda_pool_iface(tl_iface)->address,
                (const uct_cuda_pool_address_t *)params->iface_addr);
    }

    if (reason != NULL) {
        ucx.uct_iface_fill_info_str_buf(params, "%s", reason);
        return 0;
    }

    return ucx.uct_iface_scope_is_reachable(tl_iface, params);
}

static unsigned iface_progress(uct_iface_h tl_iface)
{
    uct_cuda_pool_iface_t *iface = uct_cuda_pool_iface(tl_iface);
    unsigned count               = 0;

    if (ucs_unlikely(uct_cuda_pool_self.is_forked)) {
        return 0;
    }

    cuda_util_workaround_apply();
    if (iface->copier.busy_batches > 0) {
        count += uct_cuda_pool_copier_progress(&iface->copier);
    }

    if (!ucs_list_is_empty(&iface->relay.channels)) {
        count += uct_cuda_pool_relay_progress(&iface->relay);
    }

    for (; !ucs_list_is_empty(&iface->failed_eps); ++count) {
        uct_cuda_pool_ep_call_error_handler(ucs_list_head(
                &iface->failed_eps, uct_cuda_pool_ep_t, failed_link));
    }

    return count;
}

static bool is_in_flight(const uct_cuda_pool_iface_t *iface)
{
    const uct_cuda_pool_channel_t *channel;

    ucs_list_for_each(channel, &iface->relay.channels, link) {
        if (!uct_cuda_pool_channel_is_idle(channel)) {
            return true;
        }
    }

    return iface->copier.busy_batches > 0;
}

static ucs_status_t iface_flush(uct_iface_h tl_iface, unsigned flags,
                                uct_completion_t *comp)
{
    uct_cuda_pool_iface_t *iface = uct_cuda_pool_iface(tl_iface);
    ucs_status_t status          = iface->unreported;

    if (comp != NULL) {
        return UCS_ERR_UNSUPPORTED;
    }

    if (!uct_cuda_pool_self.is_forked && is_in_flight(iface)) {
        uct_cuda_pool_iface_launch(iface);
        return UCS_INPROGRESS;
    }

    iface->unreported = UCS_OK;
    return status;
}

void uct_cuda_pool_iface_launch(uct_cuda_pool_iface_t *iface)
{
    uct_cuda_pool_channel_t *channel;
    uct_cuda_pool_queue_t *queue;

    ucs_list_for_each(channel, &iface->relay.channels, link) {
        uct_cuda_pool_channel_launch(channel);
    }

    ucs_list_for_each(queue, &iface->copier.queues, link) {
        uct_cuda_pool_queue_launch(queue);
    }
}

static ucs_status_t iface_fence(uct_iface_h tl_iface, unsigned flags)
{
    ucs_status_t status = UCS_OK;
    uct_cuda_pool_ep_t *ep;

    ucs_list_for_each(ep, &uct_cuda_pool_iface(tl_iface)->eps, link) {
        if (status == UCS_OK) {
            status = uct_cuda_pool_ep_fence(&ep->super, flags);
        }
    }

    return status;
}

static ucs_status_t iface_event_fd_get(uct_iface_h tl_iface, int *fd_p)
{
    *fd_p = uct_cuda_pool_iface(tl_iface)->wakeup.epoll;
    return UCS_OK;
}

static ucs_status_t iface_event_arm(uct_iface_h tl_iface, unsigned events)
{
    uct_cuda_pool_iface_t *iface = uct_cuda_pool_iface(tl_iface);

    if (uct_cuda_pool_self.is_forked) {
        return UCS_OK;
    }

    /* In this order: the relay posts copies, and the copier's signal comes
     * last. */
    cuda_util_workaround_apply();
    return (ucs_list_is_empty(&iface->failed_eps) &&
            (uct_cuda_pool_wakeup_arm(&iface->wakeup, is_in_flight(iface)) ==
             UCS_OK) &&
            (uct_cuda_pool_relay_arm(&iface->relay) == UCS_OK) &&
            (uct_cuda_pool_copier_arm(&iface->copier,
                                      uct_cuda_pool_wakeup_signal,
                                      &iface->wakeup) == UCS_OK)) ?
                   UCS_OK :
                   UCS_ERR_BUSY;
}

static void iface_close(uct_iface_h tl_iface)
{
    uct_cuda_pool_iface_t *iface = uct_cuda_pool_iface(tl_iface);

    if (!uct_cuda_pool_self.is_forked) {
        while (!ucs_list_is_empty(&iface->eps)) {
            uct_cuda_pool_ep_destroy(
                    &ucs_list_head(&iface->eps, uct_cuda_pool_ep_t, link)
                             ->super);
        }

        uct_cuda_pool_copier_cleanup(&iface->copier);
        uct_cuda_pool_relay_cleanup(&iface->relay);
    }

    uct_cuda_pool_wakeup_cleanup(&iface->wakeup);
    uct_cuda_pool_abi_iface_delete(tl_iface);
}

static void iface_init(uct_cuda_pool_iface_t *iface,
                       const uct_cuda_pool_iface_config_t *config)
{
    const uct_cuda_pool_context_t *context;

    iface->cost = (uct_cuda_pool_cost_t){
            .overhead  = config->overhead,
            .latency   = config->latency,
            .bandwidth = (config->bandwidth > 1) ? config->bandwidth :
                                                   DEFAULT_BANDWIDTH};
    iface->pool_latency = config->pool_latency;
    ucs_list_head_init(&iface->eps);
    ucs_list_head_init(&iface->failed_eps);
    uct_cuda_pool_copier_init(&iface->copier);
    uct_cuda_pool_relay_init(&iface->relay, &iface->copier,
                             iface->wakeup.epoll);

    /* An error would fail the whole worker; without an agent it only loses us.
     */
    uct_cuda_pool_address_init(&iface->address, uct_cuda_pool_process_serve());

    /* Loading the kernel waits for running ones, so do it before there are any.
     */
    context = uct_cuda_pool_context_guess(UCS_SYS_DEVICE_ID_UNKNOWN);
    if (context != NULL) {
        uct_cuda_pool_bounce_reserve(context->device);
    }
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

    if (strcmp(params->mode.device.dev_name, DEVICE_NAME) != 0) {
        uct_cuda_pool_error("there is no device \"%s\", only \"" DEVICE_NAME
                            "\"",
                            params->mode.device.dev_name);
        return UCS_ERR_NO_DEVICE;
    }

    status = uct_cuda_pool_abi_iface_new(&ops, md, worker, params,
                                         sizeof(*iface), iface_p);
    if (status != UCS_OK) {
        uct_cuda_pool_error("creating an interface failed: %s",
                            ucx.ucs_status_string(status));
        return status;
    }

    iface  = uct_cuda_pool_iface(*iface_p);
    status = uct_cuda_pool_wakeup_init(&iface->wakeup);
    if (status != UCS_OK) {
        uct_cuda_pool_abi_iface_delete(*iface_p);
        return status;
    }

    iface_init(iface, (const uct_cuda_pool_iface_config_t *)config);
    return UCS_OK;
}

static ucs_status_t query_devices(uct_md_h md, void **devices_p,
                                  unsigned *count_p)
{
    /* No system device: the interface serves every GPU alike. */
    return ucx.uct_single_device_resource(md, DEVICE_NAME, UCT_DEVICE_TYPE_SHM,
                                          UCS_SYS_DEVICE_ID_UNKNOWN, devices_p,
                                          count_p);
}

void uct_cuda_pool_iface_describe(uct_cuda_pool_transport_t *transport)
{
    transport->tl =
            (uct_abi_tl_t){.name          = UCT_CUDA_POOL_NAME,
                           .query_devices = query_devices,
                           .iface_open    = iface_open,
                           .config        = uct_cuda_pool_config_iface_entry()};
    transport->estimate     = estimate;
    transport->is_reachable = is_reachable;
    transport->is_connected = uct_cuda_pool_ep_is_connected;
}
