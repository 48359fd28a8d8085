/* SPDX-License-Identifier: BSD-3-Clause */

#include "select.h"

#include <ucs/sys/math.h>
#include <ucs/sys/string.h>

#include <limits.h>

/* Below this, UCX's pipeline moves a message sooner than its owner does. */
#define RELAY_MIN_MESSAGE (8 * UCS_MBYTE)
#define RELAY_MIN_UNKNOWN UCS_MBYTE

/* From here, UCX's fragments on the host take longer than an import. */
#define HOST_PIPELINE_LIMIT UCS_MBYTE

/* Up to here the host is quicker than two context switches. */
#define HOST_MAX_SIZE  (256 * UCS_KBYTE)
#define HOST_MAX_COUNT 64

/*
 * One operation this small rides in its request on any link, as in UCP's own
 * emulation: two copies on the GPU take 4 us longer.
 */
#define INLINE_MAX_SIZE (4 * UCS_KBYTE)

/*
 * UCP would move its pipeline from a fragment on the host to one on the GPU at
 * 95 KiB. With this it does so near 180 KiB, where the two are as quick.
 */
#define GPU_FRAG_LATENCY 5e-6

/* Less is mapped in about a millisecond when it is first used. */
#define AHEAD_MIN_SIZE (16 * UCS_MBYTE)

#define KERNEL_MAX_SIZE (32 * UCS_MBYTE)

/* What cuda_ipc claims of a GPU that it does not know. */
#define MIN_BANDWIDTH (6911.0 * UCS_MBYTE)

/*
 * What a put from the host claims. At its true speed, UCP would send messages
 * between two host buffers through a GPU fragment. UCP prefers any lane to its
 * emulation, so ucp_put takes even the first. The second also draws messages to
 * a GPU, and is still below shared memory.
 */
#define PUT_BANDWIDTH        (0.1 * UCS_MBYTE)
#define FORCED_PUT_BANDWIDTH (3000.0 * UCS_MBYTE)

static bool may_relay(const uct_cuda_pool_config_t *config,
                      const uct_cuda_pool_facts_t *facts)
{
    return facts->has_socket && facts->owner_relays && config->relay;
}

static bool is_get_forced(const uct_cuda_pool_config_t *config)
{
    return (config->enable_get_zcopy == UCS_CONFIG_ON) ||
           ((config->enable_get_zcopy == UCS_CONFIG_AUTO) &&
            (config->cuda_ipc.enable_get_zcopy == UCS_CONFIG_ON));
}

/* Whether the owner's copy takes less than mapping a buffer for one message. */
static bool is_not_worth_mapping(const uct_cuda_pool_facts_t *facts)
{
    /* Only VMM takes longer to map than a bounce buffer's context switches. */
    bool may_bounce =
            facts->has_bounce && ((facts->link != UCT_CUDA_POOL_LINK_TURNS) ||
                                  (facts->size <= HOST_MAX_SIZE) ||
                                  (facts->remote == UCT_CUDA_POOL_MEMORY_VMM));

    return facts->is_short_lived && uct_cuda_pool_use_is_message(facts->use) &&
           ((facts->local != UCT_CUDA_POOL_MEMORY_PRIVATE) || may_bounce);
}

/* Of memory that could be mapped: the owner had better map ours instead. */
static bool is_better_copied_by_owner(const uct_cuda_pool_config_t *config,
                                      const uct_cuda_pool_facts_t *facts)
{
    /* cuda_ipc would have the owner write, which PCIe does much faster. */
    bool is_slow_read = facts->is_get &&
                        (facts->link == UCT_CUDA_POOL_LINK_PCIE) &&
                        !facts->has_nvlink && !is_get_forced(config) &&
                        (facts->local != UCT_CUDA_POOL_MEMORY_PRIVATE);

    return (is_not_worth_mapping(facts) || is_slow_read) &&
           may_relay(config, facts);
}

static uint64_t relay_min_size(const uct_cuda_pool_config_t *config,
                               uct_cuda_pool_use_t use)
{
    if (config->relay_min_size != UCS_MEMUNITS_AUTO) {
        return config->relay_min_size;
    }

    /*
     * UCX has no pipeline in PEER error mode. It emulates put and get, which is
     * no quicker than the owner's copy, and aborts if the peer dies meanwhile.
     */
    return (use == UCT_CUDA_POOL_USE_MESSAGE) ? RELAY_MIN_MESSAGE :
           (use == UCT_CUDA_POOL_USE_UNKNOWN) ? RELAY_MIN_UNKNOWN :
                                                0;
}

/* Of a short-lived buffer. UCX's pipeline keeps its fragments mapped. */
static bool suits_pipeline(const uct_cuda_pool_config_t *config,
                           const uct_cuda_pool_facts_t *facts)
{
    if (facts->remote != UCT_CUDA_POOL_MEMORY_POOL) {
        return facts->remote == UCT_CUDA_POOL_MEMORY_VMM;
    }

    return (facts->size < relay_min_size(config, facts->use)) &&
           ((facts->link != UCT_CUDA_POOL_LINK_TURNS) ||
            (facts->size < HOST_PIPELINE_LIMIT));
}

static bool refuses_key(const uct_cuda_pool_config_t *config,
                        const uct_cuda_pool_facts_t *facts)
{
    if (facts->link == UCT_CUDA_POOL_LINK_NONE) {
        return true;
    }

    if (facts->remote == UCT_CUDA_POOL_MEMORY_PRIVATE) {
        return !may_relay(config, facts) ||
               (facts->size < relay_min_size(config, facts->use));
    }

    return facts->is_short_lived && (facts->use == UCT_CUDA_POOL_USE_MESSAGE) &&
           suits_pipeline(config, facts);
}

static uct_cuda_pool_path_t select_relay(const uct_cuda_pool_facts_t *facts)
{
    bool spares_switches = (facts->link == UCT_CUDA_POOL_LINK_TURNS) &&
                           !facts->is_away && (facts->size <= HOST_MAX_SIZE) &&
                           (facts->count <= HOST_MAX_COUNT);
    bool is_inline = (facts->count == 1) && (facts->size <= INLINE_MAX_SIZE);

    if (facts->link == UCT_CUDA_POOL_LINK_NONE) {
        return UCT_CUDA_POOL_PATH_RELAY_HOST;
    }

    if (facts->local != UCT_CUDA_POOL_MEMORY_PRIVATE) {
        return UCT_CUDA_POOL_PATH_RELAY;
    }

    return (facts->has_bounce && !spares_switches && !is_inline) ?
                   UCT_CUDA_POOL_PATH_RELAY_BOUNCE :
                   UCT_CUDA_POOL_PATH_RELAY_HOST;
}

bool uct_cuda_pool_select_can_map(const uct_cuda_pool_facts_t *facts)
{
    return (facts->link != UCT_CUDA_POOL_LINK_NONE) &&
           (facts->remote != UCT_CUDA_POOL_MEMORY_PRIVATE);
}

uct_cuda_pool_path_t uct_cuda_pool_select(const uct_cuda_pool_config_t *config,
                                          const uct_cuda_pool_facts_t *facts)
{
    if ((facts->count == 0) && refuses_key(config, facts)) {
        return UCT_CUDA_POOL_PATH_UCX;
    }

    if (facts->is_pageable) {
        return UCT_CUDA_POOL_PATH_STAGED;
    }

    if (uct_cuda_pool_select_can_map(facts) &&
        !is_better_copied_by_owner(config, facts)) {
        return UCT_CUDA_POOL_PATH_MAPPED;
    }

    /* Once the key is accepted, the owner's copy is all that is left. */
    return facts->has_socket ? select_relay(facts) : UCT_CUDA_POOL_PATH_UCX;
}

/* Not plain memory: it opens in one call, and closing it holds up launches. */
bool uct_cuda_pool_select_maps_ahead(uct_cuda_pool_memory_t remote,
                                     uct_cuda_pool_use_t use, uint64_t size)
{
    return (remote != UCT_CUDA_POOL_MEMORY_PLAIN) && (size >= AHEAD_MIN_SIZE) &&
           ((use == UCT_CUDA_POOL_USE_RMA) ||
            (use == UCT_CUDA_POOL_USE_UNKNOWN));
}

uct_cuda_pool_policy_t
uct_cuda_pool_select_policy(const uct_cuda_pool_config_t *config,
                            uct_cuda_pool_link_t link)
{
    /* The driver's copy needs multiprocessors there too. */
    const uct_cuda_pool_policy_t within_gpu = {.kernel_max_size = 4 * UCS_MBYTE,
                                               .kernel_min_batch = 1,
                                               .kernel_max_queued =
                                                       2 * UCS_MBYTE,
                                               .kernel_max_blocks = INT_MAX,
                                               .eager_count       = 1,
                                               .avoids_busy_gpu   = true};
    /* A copy engine costs the application nothing, and a kernel does. */
    const uct_cuda_pool_policy_t across_link = {
            .kernel_max_size   = 256 * UCS_KBYTE,
            .kernel_min_batch  = (link == UCT_CUDA_POOL_LINK_HOST) ? 4 : 8,
            .kernel_max_queued = UINT64_MAX,
            .kernel_max_blocks = 48,
            .eager_count       = 8,
            .flags_copies      = (link == UCT_CUDA_POOL_LINK_HOST)};
    uct_cuda_pool_policy_t policy =
            (link <= UCT_CUDA_POOL_LINK_ONE_GPU) ? within_gpu : across_link;

    if (link == UCT_CUDA_POOL_LINK_TURNS) {
        policy.takes_turns     = true;
        policy.detour_max_size = config->detour_max_size;
    }

    if (config->kernel_max_size != UCS_MEMUNITS_AUTO) {
        policy.kernel_max_size =
                ucs_min(config->kernel_max_size, KERNEL_MAX_SIZE);
    }

    /* A user who sets this wants the kernel, whatever it has to wait for. */
    if (config->kernel_min_batch != UCS_ULUNITS_AUTO) {
        policy.kernel_min_batch  = config->kernel_min_batch;
        policy.kernel_max_queued = UINT64_MAX;
        policy.avoids_busy_gpu   = false;
        policy.detour_max_size   = 0;
    }

    if (!config->kernel) {
        policy.kernel_min_batch = ULONG_MAX;
    }

    return policy;
}

bool uct_cuda_pool_select_offers_get(const uct_cuda_pool_config_t *config,
                                     const uct_cuda_pool_machine_t *machine)
{
    return is_get_forced(config) ||
           ((config->enable_get_zcopy == UCS_CONFIG_AUTO) &&
            ((machine->gpu_count <= 1) || machine->has_nvlink));
}

/* NVLink's by generation: no less than any cuda_ipc claims for that GPU. */
static double gpu_bandwidth(const uct_cuda_pool_machine_t *machine)
{
    switch (machine->compute_major) {
    case 6:
        return 80000.0 * UCS_MBYTE;
    case 7:
        return 250000.0 * UCS_MBYTE;
    case 8:
        return 300000.0 * UCS_MBYTE;
    case 9:
        return 400000.0 * UCS_MBYTE;
    case 10:
        return ((machine->compute_minor >= 7) ? 1800000.0 : 800000.0) *
               UCS_MBYTE;
    default:
        return ucs_max(machine->pcie_bandwidth, MIN_BANDWIDTH);
    }
}

uct_cuda_pool_estimate_t
uct_cuda_pool_select_estimate(const uct_cuda_pool_config_t *config,
                              const uct_cuda_pool_iface_config_t *costs,
                              const uct_cuda_pool_machine_t *machine,
                              uct_cuda_pool_link_t link, bool is_put,
                              bool has_one_pool_end)
{
    double wanted = (costs->bandwidth != UCS_CONFIG_DBL_AUTO) ?
                            costs->bandwidth :
                            config->cuda_ipc.bandwidth;
    uct_cuda_pool_estimate_t estimate = {costs->overhead, costs->latency,
                                         wanted, wanted};

    /* cuda_ipc claims NVLink on any link, and a lower claim would lose the
     * lane. */
    if (wanted == UCS_CONFIG_DBL_AUTO) {
        estimate.lane_bandwidth = gpu_bandwidth(machine);
        estimate.bandwidth      = ((link == UCT_CUDA_POOL_LINK_PCIE) &&
                              (machine->pcie_bandwidth > 0)) ?
                                          machine->pcie_bandwidth :
                                          estimate.lane_bandwidth;
    }

    /*
     * Such a pair is how UCX's pipeline would send the default pool through a
     * GPU fragment, at a context switch for each message, where a fragment on
     * the host costs none.
     */
    if (has_one_pool_end && (link == UCT_CUDA_POOL_LINK_TURNS)) {
        estimate.latency = costs->pool_latency;
    } else if (has_one_pool_end && is_put) {
        estimate.latency += GPU_FRAG_LATENCY;
    }

    return estimate;
}

uct_cuda_pool_estimate_t
uct_cuda_pool_select_host_estimate(const uct_cuda_pool_config_t *config,
                                   const uct_cuda_pool_iface_config_t *costs,
                                   const uct_cuda_pool_machine_t *machine,
                                   bool is_put, bool needs_context)
{
    bool is_forced = (config->host_buffers == UCS_CONFIG_ON);
    double bus     = ucs_max(machine->pcie_bandwidth, MIN_BANDWIDTH);
    uct_cuda_pool_estimate_t estimate = {costs->overhead, costs->latency, bus,
                                         bus};

    if (needs_context && !is_forced) {
        estimate.bandwidth = 0;
    } else if (is_put) {
        estimate.bandwidth = is_forced ? FORCED_PUT_BANDWIDTH : PUT_BANDWIDTH;
    }

    return estimate;
}
