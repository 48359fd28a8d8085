/* SPDX-License-Identifier: BSD-3-Clause */

/* The table of docs/paths.md. */

#include "cuda_pool/select.h"
#include "harness/check.h"

#include <gtest/gtest.h>
#include <ucs/sys/string.h>

namespace {

using Config = uct_cuda_pool_config_t;
using Facts  = uct_cuda_pool_facts_t;

constexpr auto TURNS   = UCT_CUDA_POOL_LINK_TURNS;
constexpr auto ONE_GPU = UCT_CUDA_POOL_LINK_ONE_GPU;
constexpr auto NVLINK  = UCT_CUDA_POOL_LINK_NVLINK;
constexpr auto PCIE    = UCT_CUDA_POOL_LINK_PCIE;
constexpr auto CLIQUE  = UCT_CUDA_POOL_LINK_CLIQUE;
constexpr auto NO_LINK = UCT_CUDA_POOL_LINK_NONE;

constexpr auto PLAIN   = UCT_CUDA_POOL_MEMORY_PLAIN;
constexpr auto POOL    = UCT_CUDA_POOL_MEMORY_POOL;
constexpr auto VMM     = UCT_CUDA_POOL_MEMORY_VMM;
constexpr auto PRIVATE = UCT_CUDA_POOL_MEMORY_PRIVATE;

constexpr auto RMA     = UCT_CUDA_POOL_USE_RMA;
constexpr auto MESSAGE = UCT_CUDA_POOL_USE_MESSAGE;
constexpr auto PEER    = UCT_CUDA_POOL_USE_PEER_MESSAGE;
constexpr auto UNKNOWN = UCT_CUDA_POOL_USE_UNKNOWN;

constexpr auto MAPPED  = UCT_CUDA_POOL_PATH_MAPPED;
constexpr auto RELAY   = UCT_CUDA_POOL_PATH_RELAY;
constexpr auto BOUNCE  = UCT_CUDA_POOL_PATH_RELAY_BOUNCE;
constexpr auto SOCKET  = UCT_CUDA_POOL_PATH_RELAY_HOST;
constexpr auto REFUSED = UCT_CUDA_POOL_PATH_UCX;

constexpr size_t KEY = 0;

Config defaults()
{
    Config config = {};

    config.detour_max_size           = 4 * MiB;
    config.enable_get_zcopy          = UCS_CONFIG_AUTO;
    config.kernel                    = 1;
    config.kernel_max_size           = UCS_MEMUNITS_AUTO;
    config.kernel_min_batch          = UCS_ULUNITS_AUTO;
    config.relay                     = 1;
    config.relay_min_size            = UCS_MEMUNITS_AUTO;
    config.cuda_ipc.bandwidth        = UCS_CONFIG_DBL_AUTO;
    config.cuda_ipc.enable_get_zcopy = UCS_CONFIG_AUTO;
    return config;
}

struct Row {
    uct_cuda_pool_link_t link;
    uct_cuda_pool_memory_t remote;
    uct_cuda_pool_memory_t local;
    uct_cuda_pool_use_t use;
    uint64_t size;
    size_t count;
    uct_cuda_pool_path_t path;
};

/* Each row is a get from a willing owner, after `change`. */
void expect_paths(const std::vector<Row> &rows,
                  const std::function<void(Config &, Facts &)> &change = {})
{
    for (const Row &row : rows) {
        Config config = defaults();
        Facts facts   = {row.link, row.remote, row.local, row.use,
                         row.size, row.count,  true,      false,
                         true,     true,       true,      row.link == NVLINK,
                         false,    false};

        if (change) {
            change(config, facts);
        }
        EXPECT_EQ(uct_cuda_pool_select(&config, &facts), row.path)
                << "row " << (&row - rows.data());
    }
}

} // namespace

TEST(UnitSelect, MapsWhatCanBeExportedOverEveryLink)
{
    for (auto link : {TURNS, ONE_GPU, NVLINK, PCIE, CLIQUE}) {
        for (auto kind : {PLAIN, POOL, VMM}) {
            expect_paths({{link, kind, PRIVATE, RMA, 1, KEY, MAPPED},
                          {link, kind, PRIVATE, MESSAGE, GiB, KEY, MAPPED},
                          {link, kind, PRIVATE, PEER, KiB, 1, MAPPED}});
        }
    }
}

TEST(UnitSelect, RefusesKeysThatUcxServesBetter)
{
    expect_paths({{NO_LINK, VMM, VMM, RMA, GiB, KEY, REFUSED},
                  {NO_LINK, PRIVATE, VMM, PEER, GiB, KEY, REFUSED},
                  {NVLINK, PRIVATE, VMM, MESSAGE, (8 * MiB) - 1, KEY, REFUSED},
                  {NVLINK, PRIVATE, VMM, MESSAGE, 8 * MiB, KEY, RELAY},
                  {NVLINK, PRIVATE, VMM, UNKNOWN, MiB - 1, KEY, REFUSED},
                  {NVLINK, PRIVATE, VMM, UNKNOWN, MiB, KEY, RELAY},
                  {NVLINK, PRIVATE, VMM, PEER, 1, KEY, RELAY},
                  {NVLINK, PRIVATE, VMM, RMA, 1, KEY, RELAY}});
    expect_paths({{TURNS, PRIVATE, VMM, RMA, KiB - 1, KEY, REFUSED},
                  {TURNS, PRIVATE, VMM, MESSAGE, KiB, KEY, RELAY}},
                 [](Config &config, Facts &) { config.relay_min_size = KiB; });
}

TEST(UnitSelect, RefusesPrivateMemoryWhoseOwnerWillNotCopy)
{
    const std::vector<Row> rows = {
            {NVLINK, PRIVATE, VMM, RMA, GiB, KEY, REFUSED},
            {NVLINK, POOL, VMM, RMA, GiB, KEY, MAPPED}};

    expect_paths(rows, [](Config &config, Facts &) { config.relay = 0; });
    expect_paths(rows, [](Config &, Facts &is) { is.owner_relays = false; });
    expect_paths(rows, [](Config &, Facts &is) { is.has_socket = false; });
}

TEST(UnitSelect, UsesTheSocketOnlyToSpareSwitchesOrAsALastResort)
{
    expect_paths({{TURNS, PRIVATE, PRIVATE, RMA, 256 * KiB, 64, SOCKET},
                  {TURNS, PRIVATE, PRIVATE, RMA, (256 * KiB) + 1, 1, BOUNCE},
                  {TURNS, PRIVATE, PRIVATE, RMA, KiB, 65, BOUNCE},
                  {TURNS, PRIVATE, PLAIN, RMA, 1, 1, RELAY},
                  {ONE_GPU, PRIVATE, PRIVATE, RMA, 8 * KiB, 1, BOUNCE},
                  {NVLINK, PRIVATE, PRIVATE, RMA, 8 * KiB, 1, BOUNCE},
                  {PCIE, PRIVATE, PRIVATE, RMA, 8 * KiB, 1, BOUNCE},
                  {NO_LINK, VMM, VMM, RMA, GiB, 1, SOCKET}});
    expect_paths({{NVLINK, PRIVATE, PRIVATE, RMA, GiB, 1, SOCKET}},
                 [](Config &, Facts &is) { is.has_bounce = false; });
    expect_paths({{TURNS, PRIVATE, PRIVATE, RMA, 8 * KiB, 1, BOUNCE}},
                 [](Config &, Facts &is) { is.is_away = true; });
}

TEST(UnitSelect, SendsOneTinyOperationInItsRequestOnEveryLink)
{
    for (auto link : {ONE_GPU, NVLINK, PCIE}) {
        expect_paths({{link, PRIVATE, PRIVATE, RMA, 4 * KiB, 1, SOCKET},
                      {link, PRIVATE, PRIVATE, RMA, (4 * KiB) + 1, 1, BOUNCE},
                      {link, PRIVATE, PRIVATE, RMA, 16, 2, BOUNCE},
                      {link, PRIVATE, PRIVATE, PEER, 8, 1, SOCKET},
                      {link, PRIVATE, PLAIN, RMA, 8, 1, RELAY}});
    }
}

TEST(UnitSelect, HasTheOwnerWriteOverPcie)
{
    const std::vector<Row> read = {{PCIE, VMM, VMM, RMA, MiB, 1, MAPPED}};

    expect_paths({{PCIE, VMM, VMM, RMA, MiB, 1, RELAY}});
    expect_paths(read, [](Config &, Facts &is) { is.is_get = false; });
    expect_paths(read, [](Config &, Facts &is) { is.has_nvlink = true; });
    expect_paths(read, [](Config &config, Facts &) {
        config.enable_get_zcopy = UCS_CONFIG_ON;
    });
    expect_paths(read, [](Config &config, Facts &) {
        config.cuda_ipc.enable_get_zcopy = UCS_CONFIG_ON;
    });
}

TEST(UnitSelect, DoesNotMapShortLivedBuffersThatHaveAnotherWay)
{
    expect_paths({{ONE_GPU, VMM, VMM, MESSAGE, GiB, KEY, REFUSED},
                  {ONE_GPU, VMM, VMM, PEER, MiB, 1, RELAY},
                  {ONE_GPU, PLAIN, PLAIN, MESSAGE, MiB, 1, RELAY},
                  {ONE_GPU, PLAIN, PRIVATE, MESSAGE, MiB, 1, BOUNCE},
                  {ONE_GPU, PLAIN, PLAIN, RMA, MiB, 1, MAPPED},
                  {ONE_GPU, POOL, PLAIN, MESSAGE, 4 * MiB, KEY, REFUSED},
                  {ONE_GPU, POOL, PLAIN, MESSAGE, 8 * MiB, KEY, RELAY},
                  {TURNS, POOL, PLAIN, MESSAGE, MiB - 1, KEY, REFUSED},
                  {TURNS, POOL, PLAIN, MESSAGE, MiB, KEY, RELAY},
                  {TURNS, POOL, PRIVATE, MESSAGE, MiB, 1, MAPPED},
                  {TURNS, PLAIN, PRIVATE, MESSAGE, MiB, 1, MAPPED},
                  {TURNS, PLAIN, PRIVATE, MESSAGE, 256 * KiB, 1, SOCKET},
                  {TURNS, VMM, PRIVATE, PEER, MiB, 1, BOUNCE}},
                 [](Config &, Facts &is) { is.is_short_lived = true; });
    expect_paths({{ONE_GPU, PLAIN, PRIVATE, MESSAGE, MiB, 1, MAPPED}},
                 [](Config &, Facts &is) {
                     is.is_short_lived = true;
                     is.has_bounce     = false;
                 });
}

TEST(UnitSelect, KeepsDetoursToProcessesThatTakeTurnsAndCapsOtherKernels)
{
    Config config = defaults();

    for (auto link : {TURNS, ONE_GPU, NVLINK, PCIE, CLIQUE}) {
        auto policy     = uct_cuda_pool_select_policy(&config, link);
        bool is_one_gpu = link <= ONE_GPU;

        EXPECT_EQ(policy.detour_max_size > 0, link == TURNS) << link;
        EXPECT_EQ(policy.kernel_max_size, is_one_gpu ? 4 * MiB : 256 * KiB);
        EXPECT_EQ(policy.kernel_max_blocks == 48, !is_one_gpu) << link;
    }
}

TEST(UnitSelect, OffersGetAsCudaIpcDoes)
{
    Config config   = defaults();
    auto offers_get = [&](unsigned gpu_count, bool has_nvlink) {
        uct_cuda_pool_machine_t machine = {9, 0, gpu_count, has_nvlink, 0};

        return uct_cuda_pool_select_offers_get(&config, &machine);
    };

    EXPECT_TRUE(offers_get(1, false));
    EXPECT_TRUE(offers_get(8, true));
    EXPECT_FALSE(offers_get(8, false));
    config.cuda_ipc.enable_get_zcopy = UCS_CONFIG_ON;
    EXPECT_TRUE(offers_get(8, false));
    config.enable_get_zcopy = UCS_CONFIG_OFF;
    EXPECT_FALSE(offers_get(8, true));
}

TEST(UnitSelect, EstimatesTheLinkAndClaimsTheLane)
{
    const Config config                      = defaults();
    const uct_cuda_pool_iface_config_t costs = {UCS_CONFIG_DBL_AUTO, 1, 2, 3};
    const uct_cuda_pool_machine_t machine    = {9, 0, 4, false, 25e9};
    auto estimate = [&](uct_cuda_pool_link_t link, bool is_put = false) {
        return uct_cuda_pool_select_estimate(&config, &costs, &machine, link,
                                             is_put, true);
    };

    EXPECT_EQ(estimate(NVLINK).bandwidth, 400000.0 * MiB);
    EXPECT_EQ(estimate(PCIE).bandwidth, 25e9);
    EXPECT_EQ(estimate(PCIE).lane_bandwidth, 400000.0 * MiB);
    EXPECT_EQ(estimate(TURNS).latency, costs.pool_latency);
    EXPECT_EQ(estimate(ONE_GPU).latency, costs.latency);
    EXPECT_NEAR(estimate(ONE_GPU, true).latency, costs.latency + 5e-6, 1e-9);
}

TEST(UnitSelect, StagesPageableBuffersWhateverThePeerHas)
{
    constexpr auto STAGED = UCT_CUDA_POOL_PATH_STAGED;

    expect_paths({{ONE_GPU, VMM, PRIVATE, RMA, MiB, 1, STAGED},
                  {PCIE, PRIVATE, PRIVATE, RMA, 8, 1, STAGED}},
                 [](Config &, Facts &is) { is.is_pageable = true; });
}

TEST(UnitSelect, DrawsHostBuffersOnlyWithAContextOrWhenToldTo)
{
    const uct_cuda_pool_iface_config_t costs = {UCS_CONFIG_DBL_AUTO, 1e-6, 2,
                                                3};
    const uct_cuda_pool_machine_t machine    = {9, 0, 4, true, 25e9};
    Config config                            = defaults();
    auto bandwidth = [&](ucs_on_off_auto_value_t setting, bool is_put,
                         bool needs_context) {
        config.host_buffers = setting;
        return uct_cuda_pool_select_host_estimate(&config, &costs, &machine,
                                                  is_put, needs_context)
                .bandwidth;
    };

    EXPECT_EQ(bandwidth(UCS_CONFIG_AUTO, false, false), 25e9);
    EXPECT_EQ(bandwidth(UCS_CONFIG_ON, false, true), 25e9);
    EXPECT_EQ(bandwidth(UCS_CONFIG_AUTO, false, true), 0);
    EXPECT_EQ(bandwidth(UCS_CONFIG_AUTO, true, true), 0);
    /* A put must not draw messages between host buffers. */
    EXPECT_LT(bandwidth(UCS_CONFIG_AUTO, true, false), 1e6);
    EXPECT_EQ(bandwidth(UCS_CONFIG_ON, true, false), 3000.0 * MiB);
}
