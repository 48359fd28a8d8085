/* SPDX-License-Identifier: BSD-3-Clause */

/* A remote key, unpacked. Unpacking decides its path; first use maps. */

#ifndef UCT_CUDA_POOL_RKEY_H
#define UCT_CUDA_POOL_RKEY_H

#include "peer.h"

#include <cuda_pool/copy/claim.h>

/* Readiness is tracked in granules of 2 MiB, the smallest VMM chunk. */
#define UCT_CUDA_POOL_GRANULE_SHIFT 21

/*
 * The key's range as one local context sees it. It is written under the peer's
 * lock, and read without it by whoever has pinned the key.
 */
typedef struct uct_cuda_pool_view {
    struct uct_cuda_pool_view *next;
    uct_cuda_pool_context_t *context;
    bool is_in_place;   /* our own memory, which needs no import */
    bool is_for_driver; /* of another context, out of the kernel's reach */
    atomic_bool needs_relay;
    atomic_bool is_ready;    /* all of it */
    _Atomic uint64_t offset; /* from the owner's addresses to ours */
    _Atomic(_Atomic uint64_t *) granules; /* a bit for each that is ready */
    uint64_t ready_granules;
} uct_cuda_pool_view_t;

typedef struct {
    uct_cuda_pool_guard_t guard;
    _Atomic(uct_cuda_pool_view_t *) views;
    uint64_t gpu_tag;
    uct_cuda_pool_peer_t *peer;
    int owner_device;     /* -1 if hidden */
    bool may_go_unmapped; /* it is for a message that has another quick path */
    bool is_short_lived;  /* its owner had better copy it */

    /* Under the peer's lock. */
    ucs_list_link_t link;
    bool is_bound; /* its fingerprint matched, and it is in the cache's keys */
    bool needs_check; /* with its owner, even on a cache hit */
    uint64_t epoch;   /* in which its registration was last known to be live */

    uct_cuda_pool_key_t key;
} uct_cuda_pool_rkey_t;

/* With no decision. uct_cuda_pool_guard_release() ends it. NULL on failure. */
uct_cuda_pool_rkey_t *uct_cuda_pool_rkey_create(const uct_cuda_pool_key_t *key);

/* UCS_ERR_UNREACHABLE, with the cause told, leaves it to UCX's other paths. */
ucs_status_t uct_cuda_pool_rkey_unpack(const void *buffer,
                                       ucs_sys_device_t local_device,
                                       uct_cuda_pool_rkey_t **rkey_p);

uct_cuda_pool_view_t *
uct_cuda_pool_rkey_add_view(uct_cuda_pool_rkey_t *rkey,
                            uct_cuda_pool_context_t *context);

/* Under the peer's lock. */
void uct_cuda_pool_rkey_unready(uct_cuda_pool_rkey_t *rkey);

/* Under the peer's lock. The range is whole granules, or ends with the key. */
void uct_cuda_pool_view_set_ready(const uct_cuda_pool_rkey_t *rkey,
                                  uct_cuda_pool_view_t *view, uint64_t address,
                                  uint64_t length);

static inline uct_cuda_pool_view_t *
uct_cuda_pool_rkey_find_view(const uct_cuda_pool_rkey_t *rkey,
                             const uct_cuda_pool_context_t *context)
{
    uct_cuda_pool_view_t *view = rkey->views;

    while ((view != NULL) && ucs_unlikely(view->context != context)) {
        view = view->next;
    }

    return view;
}

/* NULL without memory. */
static inline uct_cuda_pool_view_t *
uct_cuda_pool_rkey_view(uct_cuda_pool_rkey_t *rkey,
                        uct_cuda_pool_context_t *context)
{
    uct_cuda_pool_view_t *view = uct_cuda_pool_rkey_find_view(rkey, context);

    return (view != NULL) ? view : uct_cuda_pool_rkey_add_view(rkey, context);
}

static inline uint64_t
uct_cuda_pool_rkey_granule(const uct_cuda_pool_rkey_t *rkey, uint64_t address)
{
    return (address >> UCT_CUDA_POOL_GRANULE_SHIFT) -
           (rkey->key.ticket.address >> UCT_CUDA_POOL_GRANULE_SHIFT);
}

static inline bool uct_cuda_pool_view_is_ready(const uct_cuda_pool_rkey_t *rkey,
                                               uct_cuda_pool_view_t *view,
                                               uint64_t address,
                                               uint64_t length)
{
    _Atomic uint64_t *granules;
    uint64_t last;

    if (ucs_likely(view->is_ready)) {
        return true;
    }

    granules = view->granules;
    last     = uct_cuda_pool_rkey_granule(rkey, address + length - 1);
    for (uint64_t i = uct_cuda_pool_rkey_granule(rkey, address); i <= last;
         ++i) {
        if ((granules == NULL) || !(granules[i / 64] & UCS_BIT(i % 64))) {
            return false;
        }
    }

    return true;
}

#endif
