/* SPDX-License-Identifier: BSD-3-Clause */

#include "rkey.h"

#include <cuda_pool/base/clock.h>

#include <ucs/sys/math.h>

#include <string.h>

/* From any thread and with no lock, since the cache points to no key. */
static void destroy(uct_cuda_pool_target_t *target)
{
    uct_cuda_pool_rkey_t *rkey = uct_cuda_pool_rkey_of(target);
    uct_cuda_pool_view_t *view, *next;

    for (view = target->views; view != NULL; view = next) {
        next = view->next;
        free((void *)view->granules);
        free(view);
    }

    uct_cuda_pool_peer_put(rkey->peer);
    free(rkey);
}

uct_cuda_pool_rkey_t *uct_cuda_pool_rkey_create(const uct_cuda_pool_key_t *key)
{
    /* Not calloc(), which is slower, for a key comes with every message. */
    uct_cuda_pool_rkey_t *rkey = malloc(sizeof(*rkey));
    uct_cuda_pool_peer_t *peer;

    if (rkey == NULL) {
        uct_cuda_pool_error("out of host memory for a key");
        return NULL;
    }

    peer = uct_cuda_pool_peer_get(key->owner, key->machine);
    if (peer == NULL) {
        free(rkey);
        return NULL;
    }

    /* Likewise: an initializer becomes a slow string instruction. */
    explicit_bzero(rkey, offsetof(uct_cuda_pool_rkey_t, key));
    atomic_init(&rkey->target.references, 1);
    rkey->target.owner        = &peer->owner;
    rkey->target.address      = key->ticket.address;
    rkey->target.length       = key->ticket.length;
    rkey->target.kind         = key->kind;
    rkey->target.registration = key->ticket.registration;
    rkey->target.destroy      = destroy;
    rkey->peer                = peer;
    rkey->described_to        = key->ticket.address;
    rkey->epoch               = key->epoch;
    rkey->key                 = *key;
    return rkey;
}

uct_cuda_pool_pair_t *uct_cuda_pool_rkey_pair(const uct_cuda_pool_rkey_t *rkey,
                                              int device,
                                              uct_cuda_pool_link_t *link_p)
{
    uct_cuda_pool_pair_t *pair = uct_cuda_pool_pair_get(
            device, rkey->key.gpu, rkey->peer->is_other_machine);

    if (pair == NULL) {
        return NULL;
    }

    if (rkey->key.flags & UCT_CUDA_POOL_KEY_ON_HOST) {
        *link_p = UCT_CUDA_POOL_LINK_HOST;
    } else if (rkey->peer->is_self && (pair->remote_device == device)) {
        *link_p = UCT_CUDA_POOL_LINK_ONE_GPU;
    } else {
        *link_p = pair->link;
    }

    return pair;
}

static bool is_one_plain_buffer(const uct_cuda_pool_key_t *key)
{
    return (key->kind == CUDA_UTIL_KIND_PLAIN) &&
           (key->cause != UCT_CUDA_POOL_CAUSE_MIXED);
}

bool uct_cuda_pool_rkey_is_in_place(const uct_cuda_pool_rkey_t *rkey,
                                    const uct_cuda_pool_pair_t *pair)
{
    return rkey->peer->is_self && rkey->peer->is_connected &&
           (is_one_plain_buffer(&rkey->key) ||
            (rkey->key.flags & UCT_CUDA_POOL_KEY_ON_HOST) ||
            (pair->remote_device == pair->device));
}

static bool suits_kernel(const uct_cuda_pool_rkey_t *rkey,
                         const uct_cuda_pool_view_t *view)
{
    uct_cuda_pool_mem_t mem;

    if (!view->is_in_place) {
        return view->link != UCT_CUDA_POOL_LINK_HOST;
    }

    return (rkey->key.cause != UCT_CUDA_POOL_CAUSE_MIXED) &&
           uct_cuda_pool_mem_query(rkey->target.address, &mem) &&
           uct_cuda_pool_mem_suits_kernel(&mem, view->context);
}

uct_cuda_pool_view_t *uct_cuda_pool_rkey_view(uct_cuda_pool_rkey_t *rkey,
                                              uct_cuda_pool_context_t *context)
{
    uct_cuda_pool_view_t *view =
            uct_cuda_pool_view_find(&rkey->target, context);

    if (ucs_likely(view != NULL)) {
        return view;
    }

    view = uct_cuda_pool_calloc(sizeof(*view), "a key");
    if ((view == NULL) ||
        ((view->pair = uct_cuda_pool_rkey_pair(rkey, context->device,
                                               &view->link)) == NULL)) {
        free(view);
        return NULL;
    }

    view->context       = context;
    view->is_in_place   = uct_cuda_pool_rkey_is_in_place(rkey, view->pair);
    view->is_for_driver = !suits_kernel(rkey, view);
    if (!view->is_in_place &&
        !(rkey->key.flags & UCT_CUDA_POOL_KEY_IMPORTABLE)) {
        atomic_init(&view->retry_at, UCT_CUDA_POOL_NEVER);
    }

    /* Two threads may each add one for a context; either serves. */
    view->next = rkey->target.views;
    while (!atomic_compare_exchange_weak(&rkey->target.views, &view->next,
                                         view)) {
    }

    return view;
}

void uct_cuda_pool_rkey_set_ready(const uct_cuda_pool_rkey_t *rkey,
                                  uct_cuda_pool_view_t *view, uint64_t address,
                                  uint64_t end)
{
    const uint64_t granule_mask = UCS_MASK(UCT_CUDA_POOL_GRANULE_SHIFT);
    const uct_cuda_pool_target_t *target = &rkey->target;
    uint64_t key_end                     = target->address + target->length;
    uint64_t count      = uct_cuda_pool_granule_of(target, key_end - 1) + 1;
    unsigned generation = target->owner->generation;
    /* Only granules that the range covers, as far as the key does. */
    uint64_t first =
            (address <= target->address) ?
                    0 :
                    uct_cuda_pool_granule_of(target, address + granule_mask);
    uint64_t last =
            (end >= key_end) ? count : uct_cuda_pool_granule_of(target, end);

    if (view->counted_in != generation) {
        view->counted_in     = generation;
        view->ready_granules = 0;
    }

    if ((first == 0) && (last == count)) {
        view->ready_in = generation;
        return;
    }

    /* Without this memory, each copy takes the lock. */
    if (view->granules == NULL) {
        view->granules = calloc(count, sizeof(*view->granules));
    }

    for (uint64_t i = first; (view->granules != NULL) && (i < last); ++i) {
        view->ready_granules +=
                (atomic_exchange(&view->granules[i], generation) != generation);
    }

    if (view->ready_granules == count) {
        view->ready_in = generation;
    }
}

/*
 * Moves the oldest kept key to the back, or lets it go. Returns it if it stays.
 */
static uct_cuda_pool_rkey_t *rotate(uct_cuda_pool_peer_t *peer, bool may_stay)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): unlinked before free */
    uct_cuda_pool_rkey_t *rkey =
            ucs_list_extract_head(&peer->keys, uct_cuda_pool_rkey_t, link);

    if (may_stay && (rkey->target.references > 1)) {
        ucs_list_add_tail(&peer->keys, &rkey->link);
        return rkey;
    }

    uct_cuda_pool_target_put(&rkey->target);
    return NULL;
}

void uct_cuda_pool_rkey_keep_segments(uct_cuda_pool_rkey_t *rkey)
{
    ++rkey->target.references;
    ucs_list_add_tail(&rkey->peer->keys, &rkey->link);
    /* Two for one, so that the keys of messages go as fast as they come. */
    rotate(rkey->peer, true);
    rotate(rkey->peer, true);
}

void uct_cuda_pool_rkeys_sweep(uct_cuda_pool_peer_t *peer, double now)
{
    const uct_cuda_pool_rkey_t *rkey;

    for (size_t left = ucs_list_length(&peer->keys); left > 0; --left) {
        if ((rkey = rotate(peer, now != 0)) != NULL) {
            uct_cuda_pool_cache_touch_range(&peer->cache, rkey->target.address,
                                            rkey->target.length, now);
        }
    }
}
