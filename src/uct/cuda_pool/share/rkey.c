/* SPDX-License-Identifier: BSD-3-Clause */

/* A key's life, and its views. */

#include "rkey.h"
#include "reaper.h"

#include <cuda_pool/base/log.h>
#include <cuda_pool/copy/copier.h>

#include <stdlib.h>

static void destroy(uct_cuda_pool_guard_t *guard)
{
    uct_cuda_pool_rkey_t *rkey =
            ucs_container_of(guard, uct_cuda_pool_rkey_t, guard);
    uct_cuda_pool_view_t *view = rkey->views;
    uct_cuda_pool_view_t *next;

    /* A key that was never used was never bound. */
    if (view != NULL) {
        pthread_mutex_lock(&rkey->peer->lock);
        if (rkey->is_bound) {
            ucs_list_del(&rkey->link);
        }
        pthread_mutex_unlock(&rkey->peer->lock);
    }

    for (; view != NULL; view = next) {
        next = view->next;
        free((void *)view->granules);
        free(view);
    }

    uct_cuda_pool_peer_put(rkey->peer);
    free(rkey);
}

uct_cuda_pool_rkey_t *uct_cuda_pool_rkey_create(const uct_cuda_pool_key_t *key)
{
    uct_cuda_pool_rkey_t *rkey = uct_cuda_pool_calloc(sizeof(*rkey), "a key");

    if (rkey == NULL) {
        return NULL;
    }

    rkey->peer = uct_cuda_pool_reaper_get_peer(key->owner, key->machine);
    if (rkey->peer == NULL) {
        free(rkey);
        return NULL;
    }

    atomic_init(&rkey->guard.references, 1);
    rkey->guard.kind    = key->kind;
    rkey->guard.destroy = destroy;
    rkey->gpu_tag       = uct_cuda_pool_gpu_tag(key->gpu);
    rkey->owner_device  = cuda_util_device_find(key->gpu);
    rkey->epoch         = key->epoch;
    rkey->key           = *key;
    return rkey;
}

/* Our own memory needs no import on its own GPU; plain memory, on any. */
static void place_own(const uct_cuda_pool_rkey_t *rkey,
                      uct_cuda_pool_view_t *view)
{
    const uct_cuda_pool_key_t *key = &rkey->key;
    bool is_mixed                  = (key->cause == UCT_CUDA_POOL_CAUSE_MIXED);
    bool is_plain = !is_mixed && (key->kind == CUDA_UTIL_KIND_PLAIN);
    cuda_util_pointer_t pointer;

    view->is_in_place =
            is_plain || (rkey->owner_device == view->context->device);
    view->is_for_driver =
            is_mixed ||
            (is_plain &&
             (uct_cuda_pool_context_of_address(key->ticket.address, &pointer) !=
              view->context));
}

uct_cuda_pool_view_t *
uct_cuda_pool_rkey_add_view(uct_cuda_pool_rkey_t *rkey,
                            uct_cuda_pool_context_t *context)
{
    uct_cuda_pool_view_t *view = uct_cuda_pool_calloc(sizeof(*view), "a key");

    if (view == NULL) {
        return NULL;
    }

    view->context = context;
    if (rkey->peer->is_self) {
        place_own(rkey, view);
    }

    atomic_init(&view->needs_relay,
                !view->is_in_place &&
                        !(rkey->key.flags & UCT_CUDA_POOL_KEY_IMPORTABLE));

    /* Two threads may each add one for a context; either serves. */
    view->next = rkey->views;
    while (!atomic_compare_exchange_weak(&rkey->views, &view->next, view)) {
    }

    return view;
}

static uint64_t granule_count(const uct_cuda_pool_rkey_t *rkey)
{
    const uct_cuda_pool_ticket_t *ticket = &rkey->key.ticket;

    return uct_cuda_pool_rkey_granule(rkey,
                                      ticket->address + ticket->length - 1) +
           1;
}

void uct_cuda_pool_rkey_unready(uct_cuda_pool_rkey_t *rkey)
{
    for (uct_cuda_pool_view_t *view = rkey->views; view != NULL;
         view                       = view->next) {
        view->is_ready       = false;
        view->ready_granules = 0;
        for (uint64_t i = 0;
             (view->granules != NULL) && (i <= granule_count(rkey) / 64); ++i) {
            view->granules[i] = 0;
        }
    }
}

void uct_cuda_pool_view_set_ready(const uct_cuda_pool_rkey_t *rkey,
                                  uct_cuda_pool_view_t *view, uint64_t address,
                                  uint64_t length)
{
    uint64_t last  = uct_cuda_pool_rkey_granule(rkey, address + length - 1);
    uint64_t count = granule_count(rkey);

    if (length == rkey->key.ticket.length) {
        view->is_ready = true;
        return;
    }

    /* Without this memory, each copy takes the lock. */
    if (view->granules == NULL) {
        view->granules = calloc((count / 64) + 1, sizeof(uint64_t));
    }

    for (uint64_t i = uct_cuda_pool_rkey_granule(rkey, address);
         (view->granules != NULL) && (i <= last); ++i) {
        view->ready_granules +=
                !(atomic_fetch_or(&view->granules[i / 64], UCS_BIT(i % 64)) &
                  UCS_BIT(i % 64));
    }

    if (view->ready_granules == count) {
        view->is_ready = true;
    }
}
