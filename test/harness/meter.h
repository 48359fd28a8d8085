/* SPDX-License-Identifier: BSD-3-Clause */

/* The module's counters, which tell who carried the bytes. */

#ifndef TEST_METER_H
#define TEST_METER_H

#include "peer.h"

#include <map>

/* Patterns for a counter's PATH. */
constexpr const char *DIRECT   = "@(kernel|copy)";
constexpr const char *RELAYED  = "relay*";
constexpr const char *ANY_PATH = "*";
/* UCX's other transports. */
constexpr const char *ELSEWHERE = nullptr;

/* Otherwise a lone small copy leaves the kernel when the GPU seems busy. */
constexpr const char *ALWAYS_KERNEL = "UCX_CUDA_POOL_KERNEL_MIN_BATCH=1";

/* Otherwise buffers that are freed after one use are soon left unmapped. */
constexpr const char *ALWAYS_MAP = "UCX_CUDA_POOL_SHORT_LIVED_COUNT=inf";

/* Measures the growth of some peers' counters from its creation on. */
class Meter {
public:
    Meter(std::initializer_list<Peer *> peers);

    /* The total over the names that match a shell pattern. */
    uint64_t operator[](const std::string &names) const;

    /* The module carried `bytes` of `kind` by `path`, and nothing else. */
    void expect_carried(Kind kind, const char *path, size_t bytes) const;

private:
    using Counters = std::map<std::string, uint64_t>;

    Counters sample() const;
    uint64_t growth(const Counters &current, const std::string &names) const;

    std::vector<Peer *> m_peers;
    Counters m_start;
};

bool has_module(Peer &peer);

/* The peer has counted this cause of a slower path, and logged it once. */
void expect_explained(Peer &peer, const std::string &cause);

#endif
