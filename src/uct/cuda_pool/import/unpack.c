/* SPDX-License-Identifier: BSD-3-Clause */

#include "unpack.h"
#include "ahead.h"
#include "map.h"

#include <cuda_pool/base/clock.h>
#include <cuda_pool/base/identity.h>

#include <ucs/sys/math.h>

#include <string.h>
#include <unistd.h>

/*
 * The one wait for a peer. A wrong guess about a hidden GPU would last as long
 * as the key, so its first key waits for a trial: mostly about a millisecond.
 */
#define TRIAL_PATIENCE 0.5
#define TRIAL_POLL_US  50

static bool refuse(uct_cuda_pool_cause_t cause, const char *detail)
{
    uct_cuda_pool_fallback(cause, detail);
    return false;
}

static uct_cuda_pool_path_t choose(const uct_cuda_pool_facts_t *facts)
{
    return uct_cuda_pool_select(&uct_cuda_pool_config, facts);
}

/* Maps a new chunk of the key's GPU, or else the key's first byte. */
static bool passes_trial(uct_cuda_pool_rkey_t *rkey, ucs_sys_device_t hint)
{
    uct_cuda_pool_context_t *context = uct_cuda_pool_context_guess(hint);
    uct_cuda_pool_peer_t *peer       = rkey->peer;
    bool is_importable = rkey->key.flags & UCT_CUDA_POOL_KEY_IMPORTABLE;
    /* Its own failure may be vague: a pool only seems to be out of memory. */
    bool is_by_chunk =
            (!is_importable || (rkey->key.kind != CUDA_UTIL_KIND_PLAIN)) &&
            peer->is_connected &&
            (rkey->key.flags & UCT_CUDA_POOL_KEY_EXTENDED_AGENT);
    double since = uct_cuda_pool_now();
    uct_cuda_pool_view_t *view;
    ucs_status_t status;
    unsigned generation;

    if ((context == NULL) || (!is_importable && !is_by_chunk)) {
        return refuse(peer->is_connected ? UCT_CUDA_POOL_CAUSE_HIDDEN_OWNER :
                                           UCT_CUDA_POOL_CAUSE_NO_SOCKET,
                      "no trial is possible");
    }

    view = uct_cuda_pool_rkey_view(rkey, context);
    if (view == NULL) {
        return false;
    }

    while ((status = is_by_chunk ?
                             uct_cuda_pool_map_trial(rkey, view, since) :
                             uct_cuda_pool_map(rkey, view, rkey->target.address,
                                               1, since, &generation)) ==
           UCS_ERR_NO_PROGRESS) {
        /* A peer that is stopped delays only the first key. */
        if (uct_cuda_pool_now() - ucs_min(since, peer->asked_at) >
            TRIAL_PATIENCE) {
            return refuse(UCT_CUDA_POOL_CAUSE_HIDDEN_OWNER,
                          "its trial has not ended");
        }

        usleep(TRIAL_POLL_US);
    }

    if ((status == UCS_ERR_INVALID_ADDR) && !peer->is_connected) {
        return refuse(UCT_CUDA_POOL_CAUSE_STALE_HANDLE, NULL);
    }

    return (status == UCS_OK) && (!is_by_chunk || (view->pair->chunk_refusal ==
                                                   UCT_CUDA_POOL_CAUSE_NONE));
}

/* There is no owner's copy to stand in, so each key is tried. */
static bool accepts_without_socket(uct_cuda_pool_rkey_t *rkey,
                                   ucs_sys_device_t hint)
{
    const uct_cuda_pool_peer_t *peer = rkey->peer;
    bool has_handles = rkey->key.flags & UCT_CUDA_POOL_KEY_HAS_HANDLES;

    if (peer->is_other_machine &&
        (!has_handles || (rkey->key.kind == CUDA_UTIL_KIND_PLAIN) ||
         !uct_cuda_pool_self.is_multi_node)) {
        return refuse(UCT_CUDA_POOL_CAUSE_OTHER_MACHINE, NULL);
    }

    if (!has_handles) {
        return refuse(UCT_CUDA_POOL_CAUSE_NO_SOCKET,
                      strerror(peer->connect_error));
    }

    return peer->shares_no_imex ?
                   refuse(UCT_CUDA_POOL_CAUSE_IMEX_CHANNEL, NULL) :
                   passes_trial(rkey, hint);
}

/* Whether the owner's buffers have lately been freed after one message each. */
static bool is_short_lived(uct_cuda_pool_rkey_t *rkey,
                           uct_cuda_pool_link_t link)
{
    uct_cuda_pool_facts_t facts  = uct_cuda_pool_rkey_facts(rkey, link, true);
    uct_cuda_pool_cache_t *cache = &rkey->peer->cache;
    bool is_refused;

    facts.is_short_lived  = true;
    facts.local           = UCT_CUDA_POOL_MEMORY_PLAIN;
    rkey->may_go_unmapped = !rkey->peer->is_self &&
                            (choose(&facts) != UCT_CUDA_POOL_PATH_MAPPED);
    if (!rkey->may_go_unmapped || (cache->churn.refusals_left == 0) ||
        !uct_cuda_pool_peer_try_lock(rkey->peer)) {
        return false;
    }

    is_refused = (uct_cuda_pool_cache_match(cache, &rkey->key) == 0) &&
                 uct_cuda_pool_churn_refuses(&cache->churn, &rkey->key);
    pthread_mutex_unlock(&rkey->peer->lock);
    return is_refused;
}

/* Why the pair cannot carry this key: NONE if it can, or UNTRIED. */
static uct_cuda_pool_cause_t find_refusal(const uct_cuda_pool_rkey_t *rkey,
                                          const uct_cuda_pool_pair_t *pair,
                                          bool is_mappable)
{
    if (rkey->key.flags & UCT_CUDA_POOL_KEY_ON_HOST) {
        return UCT_CUDA_POOL_CAUSE_NONE;
    }

    if (is_mappable) {
        return (rkey->key.kind == CUDA_UTIL_KIND_PLAIN) ? pair->plain_refusal :
                                                          pair->chunk_refusal;
    }

    /* The owner would map a bounce buffer, which is VMM. */
    return (pair->relay_refusal != UCT_CUDA_POOL_CAUSE_NONE) ?
                   pair->relay_refusal :
                   pair->chunk_refusal;
}

static bool accepts(uct_cuda_pool_rkey_t *rkey, ucs_sys_device_t hint)
{
    const uct_cuda_pool_key_t *key = &rkey->key;
    int device                     = uct_cuda_pool_device_guess(hint);
    uct_cuda_pool_cause_t refusal;
    uct_cuda_pool_facts_t facts;
    uct_cuda_pool_pair_t *pair;
    uct_cuda_pool_link_t link;
    bool is_mappable;

    /* With no context yet, suppose that it will be on the key's GPU. */
    if (device < 0) {
        device = ucs_max(cuda_util_device_find(key->gpu), 0);
    }

    pair = uct_cuda_pool_rkey_pair(rkey, device, &link);
    if (pair == NULL) {
        return false;
    }

    is_mappable = (key->flags & UCT_CUDA_POOL_KEY_IMPORTABLE) ||
                  uct_cuda_pool_rkey_is_in_place(rkey, pair);
    refusal = find_refusal(rkey, pair, is_mappable);
    if ((refusal != UCT_CUDA_POOL_CAUSE_NONE) &&
        (refusal != UCT_CUDA_POOL_UNTRIED)) {
        link = UCT_CUDA_POOL_LINK_NONE;
    }

    facts = uct_cuda_pool_rkey_facts(rkey, link, is_mappable);
    if (is_mappable && facts.has_socket && (link != UCT_CUDA_POOL_LINK_NONE)) {
        facts.is_short_lived = rkey->is_short_lived =
                is_short_lived(rkey, link);
    }

    if (!is_mappable) {
        uct_cuda_pool_fallback(key->cause, NULL);
    }

    if (choose(&facts) != UCT_CUDA_POOL_PATH_UCX) {
        return !facts.has_socket ? accepts_without_socket(rkey, hint) :
               (refusal == UCT_CUDA_POOL_UNTRIED) ? passes_trial(rkey, hint) :
                                                    true;
    }

    if (link == UCT_CUDA_POOL_LINK_NONE) {
        uct_cuda_pool_fallback(refusal, NULL);
    } else if (facts.is_short_lived) {
        uct_cuda_pool_fallback(UCT_CUDA_POOL_CAUSE_SHORT_LIVED, NULL);
    } else if (!facts.has_socket && !rkey->peer->is_other_machine) {
        uct_cuda_pool_fallback(UCT_CUDA_POOL_CAUSE_NO_SOCKET,
                               strerror(rkey->peer->connect_error));
    }

    return false;
}

static uct_cuda_pool_use_t use_of(const uct_cuda_pool_key_t *key,
                                  ucs_sys_device_t hint)
{
    if (key->flags & UCT_CUDA_POOL_KEY_PEER_MODE) {
        return UCT_CUDA_POOL_USE_PEER_MESSAGE;
    }

    if (hint != UCS_SYS_DEVICE_ID_UNKNOWN) {
        return UCT_CUDA_POOL_USE_MESSAGE;
    }

    return uct_cuda_pool_ucx_gives_device_hints() ? UCT_CUDA_POOL_USE_RMA :
                                                    UCT_CUDA_POOL_USE_UNKNOWN;
}

/* From the bytes alone, since every small message of the default pool asks. */
static bool may_be_accepted(const uct_cuda_pool_key_t *key,
                            uct_cuda_pool_use_t use)
{
    const uct_cuda_pool_facts_t at_best = {
            .link         = UCT_CUDA_POOL_LINK_ONE_GPU,
            .remote       = UCT_CUDA_POOL_MEMORY_PRIVATE,
            .use          = use,
            .size         = key->ticket.length,
            .has_socket   = true,
            .owner_relays = key->flags & UCT_CUDA_POOL_KEY_RELAYABLE};

    return (key->flags & UCT_CUDA_POOL_KEY_IMPORTABLE) ||
           (at_best.owner_relays && (key->owner == uct_cuda_pool_self.id)) ||
           (choose(&at_best) != UCT_CUDA_POOL_PATH_UCX) ||
           refuse(key->cause, NULL);
}

static bool parse(const void *buffer, uct_cuda_pool_key_t *key)
{
    switch (uct_cuda_pool_key_parse(buffer, sizeof(*key), key)) {
    case UCT_CUDA_POOL_PARSE_OK:
        return true;
    case UCT_CUDA_POOL_PARSE_UNKNOWN_VERSION:
        return refuse(UCT_CUDA_POOL_CAUSE_VERSION, NULL);
    default:
        return refuse(UCT_CUDA_POOL_CAUSE_BAD_KEY, NULL);
    }
}

uct_cuda_pool_rkey_t *uct_cuda_pool_unpack(const void *buffer,
                                           ucs_sys_device_t local_device)
{
    uct_cuda_pool_rkey_t *rkey;
    uct_cuda_pool_key_t key;

    if (!parse(buffer, &key) ||
        !may_be_accepted(&key, use_of(&key, local_device)) ||
        ((rkey = uct_cuda_pool_rkey_create(&key)) == NULL)) {
        return NULL;
    }

    rkey->use               = use_of(&key, local_device);
    rkey->target.is_for_rma = (rkey->use == UCT_CUDA_POOL_USE_RMA);
    if (!accepts(rkey, local_device)) {
        uct_cuda_pool_target_put(&rkey->target);
        return NULL;
    }

    if ((key.flags & UCT_CUDA_POOL_KEY_IMPORTABLE) &&
        rkey->peer->is_connected && !rkey->peer->is_self &&
        uct_cuda_pool_select_maps_ahead(uct_cuda_pool_memory_of(key.kind),
                                        rkey->use, key.ticket.length)) {
        uct_cuda_pool_ahead_add(rkey);
    }

    return rkey;
}
