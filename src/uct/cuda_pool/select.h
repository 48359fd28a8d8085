/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Every choice of path, and what UCP is told to expect. These functions are
 * pure: facts and settings go in, and they call no driver.
 */

#ifndef UCT_CUDA_POOL_SELECT_H
#define UCT_CUDA_POOL_SELECT_H

#include <cuda_pool/base/config.h>
#include <cuda_pool/base/path.h>

#include <ucs/sys/compiler_def.h>

#include <stdint.h>

BEGIN_C_DECLS

/* What lies between the two ends of a copy. */
typedef enum {
    UCT_CUDA_POOL_LINK_TURNS,   /* two processes take turns on one GPU */
    UCT_CUDA_POOL_LINK_ONE_GPU, /* they share it under MPS, or are one */
    UCT_CUDA_POOL_LINK_NVLINK,
    UCT_CUDA_POOL_LINK_PCIE,
    UCT_CUDA_POOL_LINK_CLIQUE, /* NVLink between machines */
    UCT_CUDA_POOL_LINK_HOST,   /* one end is host memory */
    UCT_CUDA_POOL_LINK_NONE
} uct_cuda_pool_link_t;

typedef enum {
    /* Another process can map these three. */
    UCT_CUDA_POOL_MEMORY_PLAIN,
    UCT_CUDA_POOL_MEMORY_POOL,
    UCT_CUDA_POOL_MEMORY_VMM,
    UCT_CUDA_POOL_MEMORY_PRIVATE /* only its own process can copy it */
} uct_cuda_pool_memory_t;

/* What a key is for. */
typedef enum {
    UCT_CUDA_POOL_USE_RMA,
    UCT_CUDA_POOL_USE_MESSAGE,
    UCT_CUDA_POOL_USE_PEER_MESSAGE, /* in PEER error mode */
    UCT_CUDA_POOL_USE_UNKNOWN /* UCX 1.18 does not tell the first two apart */
} uct_cuda_pool_use_t;

static inline bool uct_cuda_pool_use_is_message(uct_cuda_pool_use_t use)
{
    return (use == UCT_CUDA_POOL_USE_MESSAGE) ||
           (use == UCT_CUDA_POOL_USE_PEER_MESSAGE);
}

/* Of a key as it is unpacked, or later of operations with it. */
typedef struct {
    uct_cuda_pool_link_t link;
    uct_cuda_pool_memory_t remote;
    uct_cuda_pool_memory_t local;
    uct_cuda_pool_use_t use;
    uint64_t size; /* of the key, or of the operations under way */
    size_t count;  /* of those operations; 0 for a key, which can be refused */
    bool is_get;
    bool is_short_lived; /* the owner frees such buffers after one message */
    bool has_socket;     /* the owner can be asked to copy */
    bool owner_relays;   /* and has not turned that off */
    bool has_bounce;     /* a bounce buffer can be had */
    bool has_nvlink;     /* anywhere in this machine */
    bool is_pageable;    /* the local buffer */
    bool is_away;        /* the process works on another GPU, with no link */
} uct_cuda_pool_facts_t;

/* MAPPED, STAGED, one of the three relays, or UCX. */
uct_cuda_pool_path_t uct_cuda_pool_select(const uct_cuda_pool_config_t *config,
                                          const uct_cuda_pool_facts_t *facts);

/* Whether an exportable key's memory is mapped before its first use. */
bool uct_cuda_pool_select_maps_ahead(uct_cuda_pool_memory_t remote,
                                     uct_cuda_pool_use_t use, uint64_t size);

/* Whether the remote memory can be mapped: all that a pointer needs. */
bool uct_cuda_pool_select_can_map(const uct_cuda_pool_facts_t *facts);

/* How copies cross one link. */
typedef struct {
    uint64_t kernel_max_size;       /* a larger one is the driver's */
    unsigned long kernel_min_batch; /* and so is a smaller batch */
    uint64_t kernel_max_queued;     /* and a larger lone one behind others */
    unsigned kernel_max_blocks;
    unsigned eager_count;     /* this many start alone; then they gather */
    bool avoids_busy_gpu;     /* launches less while kernels have to wait */
    bool flags_copies;        /* a lone one of the driver's ends with a flag */
    bool takes_turns;         /* with the peer, at a context switch each time */
    uint64_t detour_max_size; /* up to which they may go through the host */
} uct_cuda_pool_policy_t;

uct_cuda_pool_policy_t
uct_cuda_pool_select_policy(const uct_cuda_pool_config_t *config,
                            uct_cuda_pool_link_t link);

/* This machine, as far as it is known before any key. */
typedef struct {
    int compute_major;
    int compute_minor;
    unsigned gpu_count; /* hidden ones too, where NVML sees them */
    bool has_nvlink;
    double pcie_bandwidth; /* 0 if unknown */
} uct_cuda_pool_machine_t;

bool uct_cuda_pool_select_offers_get(const uct_cuda_pool_config_t *config,
                                     const uct_cuda_pool_machine_t *machine);

/* What UCP is told of one operation. */
typedef struct {
    double overhead;
    double latency;
    double bandwidth;      /* by which it picks protocols */
    double lane_bandwidth; /* by which it gives out the lane */
} uct_cuda_pool_estimate_t;

/*
 * `link` is the one to the peers so far. `has_one_pool_end`: UCP types just one
 * end as managed, as it does pool memory.
 */
uct_cuda_pool_estimate_t
uct_cuda_pool_select_estimate(const uct_cuda_pool_config_t *config,
                              const uct_cuda_pool_iface_config_t *costs,
                              const uct_cuda_pool_machine_t *machine,
                              uct_cuda_pool_link_t link, bool is_put,
                              bool has_one_pool_end);

/*
 * The same for a local buffer on the host; no bandwidth means no offer.
 * `needs_context`: the application has none so far, on any GPU.
 */
uct_cuda_pool_estimate_t
uct_cuda_pool_select_host_estimate(const uct_cuda_pool_config_t *config,
                                   const uct_cuda_pool_iface_config_t *costs,
                                   const uct_cuda_pool_machine_t *machine,
                                   bool is_put, bool needs_context);

END_C_DECLS

#endif
