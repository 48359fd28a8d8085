/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Accepts or refuses a key. This is the last point at which UCP can take
 * another path; after it, only the owner's copy can stand in for an import.
 */

#include "import.h"

#include <cuda_pool/base/config.h>
#include <cuda_pool/base/fallback.h>
#include <cuda_pool/base/identity.h>

#include <ucs/sys/math.h>
#include <ucs/sys/string.h>

#include <string.h>

/*
 * Where the owner's copy starts to beat UCX: its emulation of put and get, and
 * its pipeline, which spares a shared GPU any switch.
 */
#define MIN_RELAYED            UCS_MBYTE
#define MIN_RELAYED_ON_ONE_GPU (8 * UCS_MBYTE)

static bool refuse(uct_cuda_pool_cause_t cause, const char *detail)
{
    uct_cuda_pool_fallback(cause, detail);
    return false;
}

/* Whether a failure will repeat for every buffer of this GPU and kind. */
static bool is_general(const uct_cuda_pool_peer_t *peer,
                       uct_cuda_pool_cause_t cause)
{
    return (cause == UCT_CUDA_POOL_CAUSE_NO_PEER_ACCESS) ||
           (cause == UCT_CUDA_POOL_CAUSE_HIDDEN_OWNER) ||
           ((cause == UCT_CUDA_POOL_CAUSE_IMEX_CHANNEL) && !peer->is_connected);
}

static bool recall(uct_cuda_pool_peer_t *peer, uct_cuda_pool_verdict_t *verdict)
{
    const uct_cuda_pool_verdict_t *known;
    bool is_known = false;

    pthread_mutex_lock(&peer->lock);
    ucs_carray_for_each(
            known, peer->verdicts,
            ucs_min(peer->verdict_count, UCT_CUDA_POOL_MAX_VERDICTS))
    {
        if ((known->gpu_tag == verdict->gpu_tag) &&
            (known->device == verdict->device) &&
            (known->kind == verdict->kind)) {
            verdict->refusal = known->refusal;
            is_known         = true;
        }
    }
    pthread_mutex_unlock(&peer->lock);
    return is_known;
}

static void remember(uct_cuda_pool_peer_t *peer,
                     const uct_cuda_pool_verdict_t *verdict)
{
    pthread_mutex_lock(&peer->lock);
    peer->verdicts[peer->verdict_count++ % UCT_CUDA_POOL_MAX_VERDICTS] =
            *verdict;
    pthread_mutex_unlock(&peer->lock);
}

/* Maps the key's first byte, where nothing else tells whether that works. */
static bool probe(uct_cuda_pool_rkey_t *rkey, uct_cuda_pool_context_t *context)
{
    uct_cuda_pool_peer_t *peer      = rkey->peer;
    uct_cuda_pool_verdict_t verdict = {.gpu_tag = rkey->gpu_tag,
                                       .device  = context->device,
                                       .kind    = rkey->key.kind};
    uct_cuda_pool_view_t *view;
    ucs_status_t status;

    if (recall(peer, &verdict)) {
        return (verdict.refusal == UCT_CUDA_POOL_CAUSE_NONE) ||
               refuse(verdict.refusal, NULL);
    }

    view = uct_cuda_pool_rkey_view(rkey, context);
    if (view == NULL) {
        return false;
    }

    status = uct_cuda_pool_import(rkey, view, rkey->key.ticket.address, 1,
                                  &verdict.refusal);

    /* With no socket there is no owner's copy, so each buffer is tried. */
    if (is_general(peer, verdict.refusal) ||
        ((status == UCS_OK) && peer->is_connected)) {
        remember(peer, &verdict);
    }

    if ((status == UCS_ERR_INVALID_ADDR) && !peer->is_connected) {
        return refuse(UCT_CUDA_POOL_CAUSE_STALE_HANDLE, NULL);
    }

    return (status == UCS_OK) ||
           (peer->is_connected && !is_general(peer, verdict.refusal));
}

static bool accepts_without_socket(uct_cuda_pool_rkey_t *rkey,
                                   uct_cuda_pool_context_t *context)
{
    const uct_cuda_pool_key_t *key = &rkey->key;
    bool has_handles               = key->flags & UCT_CUDA_POOL_KEY_HAS_HANDLES;

    if (!(key->flags & UCT_CUDA_POOL_KEY_IMPORTABLE)) {
        /* With a socket, the owner would have copied it. */
        if (key->machine == uct_cuda_pool_self.machine) {
            uct_cuda_pool_fallback(UCT_CUDA_POOL_CAUSE_NO_SOCKET,
                                   strerror(rkey->peer->connect_error));
        }

        return refuse(key->cause, NULL);
    }

    if ((key->machine != uct_cuda_pool_self.machine) &&
        (!has_handles || (key->kind == CUDA_UTIL_KIND_PLAIN) ||
         !uct_cuda_pool_config.multi_node)) {
        return refuse(UCT_CUDA_POOL_CAUSE_OTHER_MACHINE, NULL);
    }

    if (!has_handles || (context == NULL)) {
        return refuse(UCT_CUDA_POOL_CAUSE_NO_SOCKET,
                      strerror(rkey->peer->connect_error));
    }

    return probe(rkey, context);
}

/* UCP names the local device only when it unpacks the key of a message. */
static bool is_for_message(ucs_sys_device_t local_device)
{
    return local_device != UCS_SYS_DEVICE_ID_UNKNOWN;
}

/* For a buffer that is not mapped. A pool's are quick to map. */
static bool has_quick_path(const uct_cuda_pool_key_t *key)
{
    if (key->kind == CUDA_UTIL_KIND_PLAIN) {
        return uct_cuda_pool_config.relay &&
               (key->flags & UCT_CUDA_POOL_KEY_RELAYABLE);
    }

    return (key->kind == CUDA_UTIL_KIND_VMM) &&
           !(key->flags & UCT_CUDA_POOL_KEY_PEER_MODE);
}

static bool is_short_lived(const uct_cuda_pool_rkey_t *rkey)
{
    uct_cuda_pool_peer_t *peer = rkey->peer;
    bool is_refused;

    if (!rkey->may_go_unmapped || (peer->cache.churn.refusals_left == 0)) {
        return false;
    }

    pthread_mutex_lock(&peer->lock);
    is_refused = !uct_cuda_pool_cache_matches(&peer->cache, &rkey->key) &&
                 uct_cuda_pool_churn_refuses(&peer->cache.churn, &rkey->key);
    pthread_mutex_unlock(&peer->lock);
    return is_refused;
}

static bool accepts(uct_cuda_pool_rkey_t *rkey, ucs_sys_device_t local_device)
{
    const uct_cuda_pool_key_t *key   = &rkey->key;
    uct_cuda_pool_context_t *context = NULL;
    bool is_hidden                   = rkey->owner_device < 0;

    if (is_hidden || !rkey->peer->is_connected ||
        (cuda_util_device_count() > 1)) {
        context = uct_cuda_pool_context_guess(local_device);
    }

    if ((context != NULL) && !is_hidden &&
        !cuda_util_device_can_access(context->device, rkey->owner_device)) {
        return refuse(UCT_CUDA_POOL_CAUSE_NO_PEER_ACCESS, NULL);
    }

    if (!rkey->peer->is_connected) {
        return accepts_without_socket(rkey, context);
    }

    if (rkey->peer->is_self) {
        return true;
    }

    if (!(key->flags & UCT_CUDA_POOL_KEY_IMPORTABLE)) {
        uct_cuda_pool_fallback(key->cause, NULL);
        return true;
    }

    rkey->may_go_unmapped = is_for_message(local_device) && has_quick_path(key);
    if (is_short_lived(rkey)) {
        if (key->kind == CUDA_UTIL_KIND_VMM) {
            return refuse(UCT_CUDA_POOL_CAUSE_SHORT_LIVED, NULL);
        }

        rkey->is_short_lived = true;
    }

    return !is_hidden || (context == NULL) || probe(rkey, context);
}

static size_t relay_min_size(const uct_cuda_pool_key_t *key,
                             ucs_sys_device_t local_device)
{
    int device;

    if (uct_cuda_pool_config.relay_min_size != UCS_MEMUNITS_AUTO) {
        return uct_cuda_pool_config.relay_min_size;
    }

    /* UCX has no pipeline through the host there. */
    if (key->flags & UCT_CUDA_POOL_KEY_PEER_MODE) {
        return 0;
    }

    device = ((key->ticket.length < MIN_RELAYED) ||
              !is_for_message(local_device)) ?
                     -1 :
                     uct_cuda_pool_device_of_hint(local_device);
    return ((device >= 0) && (device == cuda_util_device_find(key->gpu))) ?
                   MIN_RELAYED_ON_ONE_GPU :
                   MIN_RELAYED;
}

static bool is_worth_relaying(const uct_cuda_pool_key_t *key,
                              ucs_sys_device_t local_device)
{
    return (key->flags & UCT_CUDA_POOL_KEY_RELAYABLE) &&
           ((key->owner == uct_cuda_pool_self.id) ||
            (uct_cuda_pool_config.relay &&
             (key->ticket.length >= relay_min_size(key, local_device))));
}

/* From the bytes alone, since every small message of the default pool gets
 * here. */
static bool offers_a_path(const void *buffer, ucs_sys_device_t local_device,
                          uct_cuda_pool_key_t *key)
{
    switch (uct_cuda_pool_key_parse(buffer, sizeof(*key), key)) {
    case UCT_CUDA_POOL_PARSE_OK:
        return (key->flags & UCT_CUDA_POOL_KEY_IMPORTABLE) ||
               is_worth_relaying(key, local_device) || refuse(key->cause, NULL);
    case UCT_CUDA_POOL_PARSE_UNKNOWN_VERSION:
        return refuse(UCT_CUDA_POOL_CAUSE_VERSION, NULL);
    default:
        return refuse(UCT_CUDA_POOL_CAUSE_BAD_KEY, NULL);
    }
}

ucs_status_t uct_cuda_pool_rkey_unpack(const void *buffer,
                                       ucs_sys_device_t local_device,
                                       uct_cuda_pool_rkey_t **rkey_p)
{
    uct_cuda_pool_rkey_t *rkey;
    uct_cuda_pool_key_t key;

    /* Any other error would lose the keys of every transport. */
    if (!offers_a_path(buffer, local_device, &key) ||
        ((rkey = uct_cuda_pool_rkey_create(&key)) == NULL)) {
        return UCS_ERR_UNREACHABLE;
    }

    if (!accepts(rkey, local_device)) {
        uct_cuda_pool_guard_release(&rkey->guard);
        return UCS_ERR_UNREACHABLE;
    }

    *rkey_p = rkey;
    return UCS_OK;
}
