/* SPDX-License-Identifier: BSD-3-Clause */

/* An interface's addresses, and whether the transport can serve their owner. */

#ifndef UCT_CUDA_POOL_ADDRESS_H
#define UCT_CUDA_POOL_ADDRESS_H

#include <utils/cuda/cuda_util.h>

#define UCT_CUDA_POOL_ADDRESS_VERSION 1

enum {
    UCT_CUDA_POOL_ADDRESS_SERVING    = 1 << 0,
    UCT_CUDA_POOL_ADDRESS_FABRIC     = 1 << 1,
    UCT_CUDA_POOL_ADDRESS_MULTI_NODE = 1 << 2 /* the cluster is filled in */
};

/*
 * All of it is in the interface address. UCP has one device address per device,
 * and may pass us that of cuda_ipc or cuda_copy.
 */
typedef struct __attribute__((packed)) {
    uint8_t version;
    uint8_t flags;
    uint64_t machine;
    uint64_t process;
    uint32_t iface;
    uint8_t cluster[CUDA_UTIL_UUID_SIZE];
    uint32_t clique;
} uct_cuda_pool_address_t;

void uct_cuda_pool_address_init(uct_cuda_pool_address_t *address,
                                bool is_serving);

/* NULL if `local` reaches `remote`, and otherwise the reason. */
const char *uct_cuda_pool_address_check(const uct_cuda_pool_address_t *local,
                                        const uct_cuda_pool_address_t *remote);

#endif
