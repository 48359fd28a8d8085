/* SPDX-License-Identifier: BSD-3-Clause */

/* What a peer holds of the machine. */

#ifndef TEST_USAGE_H
#define TEST_USAGE_H

#include "peer.h"

struct Usage {
    size_t descriptors;
    size_t threads;
    size_t heap;
    size_t resident;
    size_t address_space;
    size_t driver_objects; /* 0 on a real driver */
};

/* Inside a peer: a number from a file such as /proc/self/status. */
uint64_t read_status(const std::string &path, const std::string &field,
                     int base);

Usage usage_of(Peer &peer);

/* The bytes that all processes hold of the peer's GPU. */
size_t gpu_memory_used(Peer &peer);

#endif
