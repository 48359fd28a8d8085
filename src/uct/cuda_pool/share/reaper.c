/* SPDX-License-Identifier: BSD-3-Clause */

#include "reaper.h"

#include <cuda_pool/agent/descriptor.h>
#include <cuda_pool/base/clock.h>
#include <cuda_pool/base/log.h>

#include <ucs/datastruct/khash.h>
#include <ucs/sys/math.h>

#define SWEEP_INTERVAL 1.0
#define LOCKED_RETRY   0.001 /* a worker has the peer's lock */
#define BUSY_RETRY     0.02  /* copies keep the cache over its limit */

/* So that one peer's flood of notices does not hold up the others'. */
#define NOTICES_PER_TURN 64

KHASH_MAP_INIT_INT64(peers, uct_cuda_pool_peer_t *)

/* The table holds a reference to each. Only the reaper removes one. */
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static khash_t(peers) by_id;
static UCS_LIST_HEAD(peers);
static bool is_running;

static uct_cuda_pool_loop_t loop;
static double next_sweep;

/* NULL starts and ends the walk. */
static uct_cuda_pool_peer_t *next_peer(uct_cuda_pool_peer_t *peer)
{
    ucs_list_link_t *link;

    pthread_mutex_lock(&table_lock);
    link = (peer == NULL) ? peers.next : peer->link.next;
    pthread_mutex_unlock(&table_lock);
    return (link == &peers) ?
                   NULL :
                   ucs_container_of(link, uct_cuda_pool_peer_t, link);
}

/* With `if_unused`, only when nobody else has a reference. */
static bool unlist(uct_cuda_pool_peer_t *peer, bool if_unused)
{
    bool is_removed;

    pthread_mutex_lock(&table_lock);
    is_removed = !if_unused || (peer->references == 1);
    if (is_removed) {
        kh_del(peers, &by_id, kh_get(peers, &by_id, peer->id));
        ucs_list_del(&peer->link);
    }
    pthread_mutex_unlock(&table_lock);
    return is_removed;
}

/* Takes the peer locked and unlisted. */
static void let_go(uct_cuda_pool_peer_t *peer)
{
    peer->is_lost = true;
    uct_cuda_pool_cache_clear(&peer->cache, UCS_ERR_CONNECTION_RESET);
    uct_cuda_pool_loop_close(&loop, &peer->notices);
    uct_cuda_pool_fd_close(&peer->requests);
    pthread_mutex_unlock(&peer->lock);
    uct_cuda_pool_peer_put(peer);
}

static ucs_status_t obey(uct_cuda_pool_peer_t *peer,
                         const uct_cuda_pool_message_t *notice)
{
    const uct_cuda_pool_header_t *header = &notice->header;
    const uct_cuda_pool_message_t answer = {
            .header = {.type     = UCT_CUDA_POOL_MSG_REVOKED,
                       .argument = header->argument}};

    switch (header->type) {
    case UCT_CUDA_POOL_MSG_GONE:
        for (uint32_t i = 0; i < header->count; ++i) {
            uct_cuda_pool_cache_drop(&peer->cache, &notice->extents[i]);
        }
        return UCS_OK;
    case UCT_CUDA_POOL_MSG_REVOKE:
        peer->epoch = ucs_max(peer->epoch, header->argument);
        uct_cuda_pool_cache_revoke(&peer->cache, header->ticket.registration);
        (void)uct_cuda_pool_socket_send(peer->notices, &answer, NULL, 0);
        return UCS_OK;
    default:
        return UCS_ERR_UNSUPPORTED;
    }
}

/* False if the peer has gone. */
static bool read_notices(uct_cuda_pool_peer_t *peer)
{
    ucs_status_t status = UCS_OK;
    uct_cuda_pool_message_t notice;

    for (int i = 0; (status == UCS_OK) && (i < NOTICES_PER_TURN); ++i) {
        status = uct_cuda_pool_socket_receive(peer->notices, 0, peer->packet,
                                              &notice, NULL);
        if (status == UCS_OK) {
            status = obey(peer, &notice);
        }
    }

    peer->has_notices = (status == UCS_OK);
    return (status == UCS_OK) || (status == UCS_ERR_TIMED_OUT);
}

/* False if the peer has been of no use for a while. */
static bool sweep(uct_cuda_pool_peer_t *peer, double now)
{
    uct_cuda_pool_cache_sweep(&peer->cache, now);
    if (peer->is_connected) {
        uct_cuda_pool_peer_discard_replies(peer);
    }

    if ((peer->references > 1) || (peer->cache.count > 0) ||
        !ucs_list_is_empty(&peer->cache.parents)) {
        peer->last_wanted = now;
    }

    return now - peer->last_wanted < UCT_CUDA_POOL_LINGER;
}

/* Returns whether notices are left. The peer may be freed. */
static bool attend(uct_cuda_pool_peer_t *peer, bool is_sweep_due, double now)
{
    bool has_notices;

    if ((!peer->has_notices && !is_sweep_due) ||
        (pthread_mutex_trylock(&peer->lock) != 0)) {
        return peer->has_notices;
    }

    if ((peer->has_notices && !read_notices(peer) && unlist(peer, false)) ||
        (is_sweep_due && !sweep(peer, now) && unlist(peer, true))) {
        let_go(peer);
        return false;
    }

    has_notices = peer->has_notices;
    pthread_mutex_unlock(&peer->lock);
    return has_notices;
}

/* Returned locked. Mappings used since `now` have had their turn. */
static uct_cuda_pool_peer_t *lock_owner_of_oldest(double now)
{
    uct_cuda_pool_peer_t *owner = NULL;
    double oldest               = now;
    double age;

    for (uct_cuda_pool_peer_t *peer = next_peer(NULL); peer != NULL;
         peer                       = next_peer(peer)) {
        if (pthread_mutex_trylock(&peer->lock) != 0) {
            continue;
        }

        age = uct_cuda_pool_cache_oldest(&peer->cache);
        if (age >= oldest) {
            pthread_mutex_unlock(&peer->lock);
            continue;
        }

        if (owner != NULL) {
            pthread_mutex_unlock(&owner->lock);
        }

        owner  = peer;
        oldest = age;
    }

    return owner;
}

/* False if the caches are still over their limits. */
static bool evict(double now)
{
    uct_cuda_pool_peer_t *owner;

    while (uct_cuda_pool_caches_are_over_limit()) {
        owner = lock_owner_of_oldest(now);
        if (owner == NULL) {
            return false;
        }

        uct_cuda_pool_cache_evict_oldest(&owner->cache, now);
        pthread_mutex_unlock(&owner->lock);
    }

    return true;
}

static double tick(double now)
{
    bool is_sweep_due = (now >= next_sweep);
    bool has_notices  = false;
    uct_cuda_pool_peer_t *peer, *next;
    bool is_within_limits;

    for (peer = next_peer(NULL); peer != NULL; peer = next) {
        next = next_peer(peer);
        has_notices |= attend(peer, is_sweep_due, now);
    }

    if (is_sweep_due) {
        next_sweep = now + SWEEP_INTERVAL;
    }

    is_within_limits = evict(now);
    uct_cuda_pool_caches_finish_drops();
    if (!is_within_limits || has_notices) {
        return now + (has_notices ? LOCKED_RETRY : BUSY_RETRY);
    }

    return (next_peer(NULL) == NULL) ? UCT_CUDA_POOL_NEVER : next_sweep;
}

static void on_notices(uct_cuda_pool_handler_t *handler)
{
    ucs_container_of(handler, uct_cuda_pool_peer_t, handler)->has_notices =
            true;
}

static uct_cuda_pool_peer_t *add_peer(uint64_t id, uint64_t machine)
{
    uct_cuda_pool_peer_t *peer;
    int outcome;
    khiter_t entry = kh_put(peers, &by_id, id, &outcome);

    if (outcome == UCS_KH_PUT_FAILED) {
        uct_cuda_pool_error("out of host memory for the table of peers");
        return NULL;
    }

    peer = uct_cuda_pool_peer_create(id, machine);
    if (peer == NULL) {
        goto err_del;
    }

    peer->handler.on_ready = on_notices;
    if (peer->is_connected &&
        (uct_cuda_pool_loop_watch(&loop, peer->notices, &peer->handler) !=
         UCS_OK)) {
        goto err_put;
    }

    kh_value(&by_id, entry) = peer;
    ucs_list_add_tail(&peers, &peer->link);
    uct_cuda_pool_loop_wake(&loop);
    return peer;

err_put:
    uct_cuda_pool_peer_put(peer);
err_del:
    kh_del(peers, &by_id, entry);
    return NULL;
}

uct_cuda_pool_peer_t *uct_cuda_pool_reaper_get_peer(uint64_t id,
                                                    uint64_t machine)
{
    uct_cuda_pool_peer_t *peer = NULL;
    khiter_t entry;

    pthread_mutex_lock(&table_lock);
    if (is_running) {
        entry = kh_get(peers, &by_id, id);
        peer  = (entry != kh_end(&by_id)) ? kh_value(&by_id, entry) :
                                            add_peer(id, machine);
    }

    if (peer != NULL) {
        ++peer->references;
    }
    pthread_mutex_unlock(&table_lock);
    return peer;
}

void uct_cuda_pool_reaper_nudge(void)
{
    if (uct_cuda_pool_caches_have_drops() ||
        uct_cuda_pool_caches_are_over_limit()) {
        uct_cuda_pool_loop_wake(&loop);
    }
}

static void set_running(bool value)
{
    pthread_mutex_lock(&table_lock);
    is_running = value;
    pthread_mutex_unlock(&table_lock);
}

ucs_status_t uct_cuda_pool_reaper_start(void)
{
    ucs_status_t status =
            uct_cuda_pool_loop_start(&loop, "cuda_pool_reap", tick);

    set_running(status == UCS_OK);
    return status;
}

void uct_cuda_pool_reaper_halt(double deadline)
{
    uct_cuda_pool_loop_stop(&loop, deadline);
}

void uct_cuda_pool_reaper_stop(void)
{
    uct_cuda_pool_peer_t *peer;

    set_running(false);
    uct_cuda_pool_reaper_halt(UCT_CUDA_POOL_NEVER);
    while ((peer = next_peer(NULL)) != NULL) {
        pthread_mutex_lock(&peer->lock);
        unlist(peer, false);
        let_go(peer);
    }

    uct_cuda_pool_caches_finish_drops();
    uct_cuda_pool_loop_cleanup(&loop);
}
