/* SPDX-License-Identifier: BSD-3-Clause */

/* A remote key, unpacked. */

#ifndef UCT_CUDA_POOL_RKEY_H
#define UCT_CUDA_POOL_RKEY_H

#include "peer.h"

typedef struct {
    uct_cuda_pool_target_t target;
    uct_cuda_pool_peer_t *peer;
    uct_cuda_pool_use_t use;
    bool may_go_unmapped; /* it is for a message that has another quick path */
    bool is_short_lived;  /* its owner frees such buffers after one message */
    bool is_local_new;    /* and our buffer for it may be freed as soon */
    bool is_for_device;   /* the device API may be handed it */
    bool is_unverified;   /* its owner must vouch for it, even on a cache hit */
    /* In which host buffers were last copied. May be NULL or dead. */
    _Atomic(uct_cuda_pool_context_t *) host_context;
    _Atomic(struct uct_cuda_pool_pointer *) pointers;
    atomic_int list_count; /* of device memory lists that hold those too */

    /* Under the peer's lock. */
    ucs_list_link_t link; /* among the keys of a peer with no socket */
    bool is_bound;        /* the cache is no older than the key */
    bool has_missed;
    uint64_t described_to;   /* while it is being bound */
    uint64_t last_buffer_id; /* newer memory may be another registration's */
    uint64_t epoch; /* in which its registration was last known to be live */
    /* The owner had nothing at this address when it was asked, at that time. */
    uint64_t hole;
    double hole_asked_at;
    /* Of its last import that failed. */
    uct_cuda_pool_cause_t failure;
    double failed_at;

    /* The reaper's, while it maps the key ahead of its use. */
    struct {
        uct_cuda_pool_target_t *next;
        uct_cuda_pool_context_t *context;
        uint64_t address;
        double since;
    } ahead;

    uct_cuda_pool_key_t key; /* comes last */
} uct_cuda_pool_rkey_t;

static inline uct_cuda_pool_rkey_t *
uct_cuda_pool_rkey_of(const uct_cuda_pool_target_t *target)
{
    return (uct_cuda_pool_rkey_t *)target;
}

/* With no decision. uct_cuda_pool_target_put() ends it. NULL on failure. */
uct_cuda_pool_rkey_t *uct_cuda_pool_rkey_create(const uct_cuda_pool_key_t *key);

/* What joins its memory to `device`. NULL without memory. */
uct_cuda_pool_pair_t *uct_cuda_pool_rkey_pair(const uct_cuda_pool_rkey_t *rkey,
                                              int device,
                                              uct_cuda_pool_link_t *link_p);

/* Whether it is our own memory, which `pair`'s device reaches as it is. */
bool uct_cuda_pool_rkey_is_in_place(const uct_cuda_pool_rkey_t *rkey,
                                    const uct_cuda_pool_pair_t *pair);

/* Finds or makes it. NULL without memory. */
uct_cuda_pool_view_t *uct_cuda_pool_rkey_view(uct_cuda_pool_rkey_t *rkey,
                                              uct_cuda_pool_context_t *context);

/* Under the peer's lock: all of [address, end) is mapped for the view. */
void uct_cuda_pool_rkey_set_ready(const uct_cuda_pool_rkey_t *rkey,
                                  uct_cuda_pool_view_t *view, uint64_t address,
                                  uint64_t end);

/*
 * Under the lock of a peer with no socket, which will send no notice: the key's
 * segments are to stay mapped for as long as somebody holds it.
 */
void uct_cuda_pool_rkey_keep_segments(uct_cuda_pool_rkey_t *rkey);

/* Marks those segments as used at `now`. With 0, lets go of all such keys. */
void uct_cuda_pool_rkeys_sweep(uct_cuda_pool_peer_t *peer, double now);

/* The facts that the key gives, for memory that can be mapped now or not. */
static inline uct_cuda_pool_facts_t
uct_cuda_pool_rkey_facts(const uct_cuda_pool_rkey_t *rkey,
                         uct_cuda_pool_link_t link, bool is_mappable)
{
    return (uct_cuda_pool_facts_t){
            .link   = link,
            .remote = is_mappable ? uct_cuda_pool_memory_of(rkey->key.kind) :
                                    UCT_CUDA_POOL_MEMORY_PRIVATE,
            .local  = UCT_CUDA_POOL_MEMORY_PRIVATE,
            .use    = rkey->use,
            .size   = rkey->key.ticket.length,
            .is_short_lived = rkey->is_short_lived,
            .has_socket     = rkey->peer->is_connected,
            .owner_relays   = rkey->key.flags & UCT_CUDA_POOL_KEY_RELAYABLE};
}

#endif
