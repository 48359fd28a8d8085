/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A peer's memory as copies see it. The importer keeps these up to date under
 * its lock, and workers read them with none.
 */

#ifndef UCT_CUDA_POOL_REMOTE_H
#define UCT_CUDA_POOL_REMOTE_H

#include <cuda_pool/gpu/context.h>
#include <cuda_pool/gpu/pair.h>

/* Readiness is tracked in granules of 2 MiB, the smallest VMM chunk. */
#define UCT_CUDA_POOL_GRANULE_SHIFT 21

/* More than a stopped importer's socket holds. */
#define UCT_CUDA_POOL_REVOKED_KEPT 512U

/* The process that owns remote memory. */
typedef struct uct_cuda_pool_owner {
    /* Grows when any mapping or key of it ends, and so unreadies all views. */
    atomic_uint generation;
    atomic_uint group_count; /* of operations on its memory */
    atomic_bool is_lost;

    /*
     * Until then, no notice from it can have gone unread for long. An owner
     * that hears nothing from us waits longer than that before it reuses
     * memory.
     */
    _Atomic double current_until;
    bool (*has_news)(struct uct_cuda_pool_owner *owner, double now);

    /*
     * The registrations that it has invalidated, by their number modulo this.
     */
    _Atomic uint64_t revoked_count;
    _Atomic uint64_t revoked[UCT_CUDA_POOL_REVOKED_KEPT];
} uct_cuda_pool_owner_t;

/* A key's range as one local context sees it. */
typedef struct uct_cuda_pool_view {
    struct uct_cuda_pool_view *next;
    uct_cuda_pool_context_t *context;
    uct_cuda_pool_pair_t *pair;
    uct_cuda_pool_link_t link;
    bool is_in_place;   /* our own memory, which needs no import */
    bool is_for_driver; /* out of the kernel's reach */
    /* It is not to be mapped before then; 0 unless that has failed. */
    _Atomic double retry_at;
    _Atomic uint64_t offset; /* from the owner's addresses to ours */
    /* The generation in which all of it, or each granule, was found mapped. */
    atomic_uint ready_in;
    _Atomic(atomic_uint *) granules;
    uint64_t ready_granules;
    unsigned counted_in; /* the generation of that count */
} uct_cuda_pool_view_t;

/* The memory of one key. */
typedef struct uct_cuda_pool_target {
    atomic_uint references; /* its holder's, and one for each group */
    atomic_uint group_hint; /* where a batch last put its group */
    _Atomic(uct_cuda_pool_view_t *) views;
    uct_cuda_pool_owner_t *owner; /* NULL for a relay's local memory */
    uint64_t address;
    uint64_t length;
    atomic_int status; /* once an error, no more copies are launched */
    cuda_util_kind_t kind;
    bool is_for_rma; /* and not for a message or a relay, whose peer waits */
    uint64_t registration;
    _Atomic uint64_t revoked_seen; /* none of the owner's so far was ours */
    void (*destroy)(struct uct_cuda_pool_target *target);
} uct_cuda_pool_target_t;

static inline void uct_cuda_pool_target_put(uct_cuda_pool_target_t *target)
{
    /* Most keys have one holder, which needs no locked instruction. */
    if ((target->references == 1) ||
        (atomic_fetch_sub(&target->references, 1) == 1)) {
        target->destroy(target);
    }
}

/* False while a notice from the owner may say that a mapping has ended. */
static inline bool uct_cuda_pool_owner_is_current(uct_cuda_pool_owner_t *owner,
                                                  double now)
{
    return ucs_likely(now < owner->current_until) ||
           !owner->has_news(owner, now);
}

static inline uct_cuda_pool_view_t *
uct_cuda_pool_view_find(const uct_cuda_pool_target_t *target,
                        const uct_cuda_pool_context_t *context)
{
    uct_cuda_pool_view_t *view = target->views;

    while ((view != NULL) && ucs_unlikely(view->context != context)) {
        view = view->next;
    }

    return view;
}

static inline uint64_t
uct_cuda_pool_granule_of(const uct_cuda_pool_target_t *target, uint64_t address)
{
    return (address >> UCT_CUDA_POOL_GRANULE_SHIFT) -
           (target->address >> UCT_CUDA_POOL_GRANULE_SHIFT);
}

/* The first address of [address, end) that is not ready, or `end`. */
static inline uint64_t
uct_cuda_pool_view_ready_until(const uct_cuda_pool_target_t *target,
                               uct_cuda_pool_view_t *view, unsigned generation,
                               uint64_t address, uint64_t end)
{
    const uint64_t last_of_granule = UCS_MASK(UCT_CUDA_POOL_GRANULE_SHIFT);
    atomic_uint *granules;

    if (ucs_likely(view->ready_in == generation)) {
        return end;
    }

    granules = view->granules;
    while ((granules != NULL) &&
           (granules[uct_cuda_pool_granule_of(target, address)] ==
            generation)) {
        if ((address | last_of_granule) >= end - 1) {
            return end;
        }

        address = (address | last_of_granule) + 1;
    }

    return address;
}

#endif
