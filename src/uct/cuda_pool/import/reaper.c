/* SPDX-License-Identifier: BSD-3-Clause */

#include "reaper.h"
#include "ahead.h"
#include "closer.h"
#include "request.h"

#include <cuda_pool/base/clock.h>
#include <cuda_pool/base/counters.h>
#include <cuda_pool/copy/barrier.h>

#include <ucs/sys/math.h>

#include <string.h>
#include <unistd.h>

#define SWEEP_INTERVAL 1.0

/*
 * A mapping is not evicted until the operation that made it has had its turn.
 */
#define MIN_AGE_TO_EVICT 0.02

/*
 * One turn, so that a flood from one peer holds up neither others nor workers.
 */
#define NOTICES_PER_TURN 16
#define UNMAPPING_TURN   0.001
#define YIELD_US         50

/* After this, the application's free leaves a peer's mappings to the next. */
#define HOOK_PATIENCE 0.5

static uct_cuda_pool_loop_t loop;
static double next_sweep;

static void obey_revoke(uct_cuda_pool_peer_t *peer,
                        const uct_cuda_pool_header_t *notice)
{
    uct_cuda_pool_owner_t *owner = &peer->owner;

    owner->revoked[owner->revoked_count % UCT_CUDA_POOL_REVOKED_KEPT] =
            notice->ticket.registration;
    ++owner->revoked_count;
    ++owner->generation;
    peer->epoch = ucs_max(peer->epoch, notice->argument);
    memset(peer->verified, 0, sizeof(peer->verified));

    peer->answer.header.argument = notice->argument;
    peer->answer.revoke_stamp    = uct_cuda_pool_barrier_set();
    peer->answer.has_revoke      = true;
    peer->answer.is_owed         = true;
}

static ucs_status_t obey(uct_cuda_pool_peer_t *peer,
                         const uct_cuda_pool_message_t *notice)
{
    const uct_cuda_pool_header_t *header = &notice->header;

    if (header->type == UCT_CUDA_POOL_MSG_REVOKE) {
        obey_revoke(peer, header);
    } else if (header->type != UCT_CUDA_POOL_MSG_GONE) {
        return UCS_ERR_UNSUPPORTED;
    }

    for (uint32_t i = 0; i < header->count; ++i) {
        uct_cuda_pool_cache_drop(&peer->cache, &notice->extents[i]);
    }

    if (header->flags & UCT_CUDA_POOL_ANSWERS_ALL) {
        peer->answer.header.sequence = header->sequence;
        peer->answer.is_owed         = true;
        peer->answer.next_at         = 0;
    }

    return UCS_OK;
}

/* UCS_ERR_NO_PROGRESS once all have been read. */
static ucs_status_t read_notices(uct_cuda_pool_peer_t *peer)
{
    ucs_status_t status = UCS_OK;
    uct_cuda_pool_message_t notice;

    for (int i = 0; (status == UCS_OK) && (i < NOTICES_PER_TURN); ++i) {
        status = uct_cuda_pool_socket_receive(peer->notices, peer->packet,
                                              &notice, NULL);
        if (status == UCS_OK) {
            status = obey(peer, &notice);
        }
    }

    return status;
}

/* The owner waits for as long as it hears that we are at work. */
static void answer(uct_cuda_pool_peer_t *peer, bool is_unmapping, double now)
{
    uct_cuda_pool_message_t message = {.header = peer->answer.header};
    bool answers_all                = (message.header.sequence != 0);
    bool is_finished;

    if (peer->answer.has_revoke &&
        ((peer->owner.group_count == 0) ||
         uct_cuda_pool_barrier_is_passed(peer->answer.revoke_stamp, true))) {
        peer->answer.has_revoke = false;
    }

    is_finished =
            !peer->answer.has_revoke &&
            (!answers_all || uct_cuda_pool_cache_is_settled(&peer->cache));
    if (!is_finished && (!answers_all || (now < peer->answer.next_at) ||
                         ((peer->answer.next_at != 0) && !is_unmapping &&
                          !peer->answer.has_revoke))) {
        return;
    }

    message.header.type  = UCT_CUDA_POOL_MSG_ANSWER;
    message.header.flags = is_finished ? 0 : UCT_CUDA_POOL_ANSWER_UNFINISHED;
    if (uct_cuda_pool_socket_send(peer->notices, &message, NULL) !=
        UCS_ERR_NO_PROGRESS) {
        peer->answer.is_owed = !is_finished;
        peer->answer.next_at = now + UCT_CUDA_POOL_NOTICE_MAX_AGE;
    }
}

static void lose(uct_cuda_pool_peer_t *peer)
{
    const uct_cuda_pool_extent_t everything = {0, UINT64_MAX, UINT64_MAX};

    uct_cuda_pool_peer_disconnect(peer);
    uct_cuda_pool_request_end(peer);
    uct_cuda_pool_cache_drop(&peer->cache, &everything);
    peer->answer.is_owed = false;
}

/* Returns whether it has unmapped anything. */
static bool unmap_for_a_turn(uct_cuda_pool_peer_t *peer)
{
    double turn_end   = uct_cuda_pool_now() + UNMAPPING_TURN;
    bool has_unmapped = false;

    while ((uct_cuda_pool_now() < turn_end) &&
           uct_cuda_pool_cache_unmap_one(&peer->cache)) {
        has_unmapped = true;
    }

    return has_unmapped;
}

/* With the peer locked. UCS_OK if notices may be left. */
static ucs_status_t hear(uct_cuda_pool_peer_t *peer)
{
    ucs_status_t status;

    if (peer->requests < 0) {
        return UCS_ERR_NO_PROGRESS;
    }

    peer->is_reading = true;
    status           = read_notices(peer);
    /* The descriptors in a reply that nobody takes would pin memory. */
    (void)uct_cuda_pool_request_poll(peer);
    if ((status != UCS_OK) && (status != UCS_ERR_NO_PROGRESS)) {
        lose(peer);
    }

    return status;
}

/* With the peer locked. Returns when it needs another turn. */
static double take_turn(uct_cuda_pool_peer_t *peer, double now)
{
    ucs_status_t status = hear(peer);
    double rest_end     = uct_cuda_pool_cache_end_rests(
                &peer->cache, peer->owner.is_lost ? UCT_CUDA_POOL_NEVER : now);
    bool is_unmapping;

    if (atomic_exchange(&peer->has_lost_eps, false) && (peer->ep_count == 0)) {
        uct_cuda_pool_cache_evict_blocking(&peer->cache);
    }

    is_unmapping = unmap_for_a_turn(peer);
    if (peer->answer.is_owed) {
        answer(peer, is_unmapping, uct_cuda_pool_now());
    }

    if (status == UCS_ERR_NO_PROGRESS) {
        uct_cuda_pool_peer_set_current(peer, now);
    }

    peer->is_reading = false;
    if ((status == UCS_OK) ||
        (is_unmapping && !ucs_list_is_empty(&peer->cache.dropping))) {
        return now;
    }

    return (peer->answer.is_owed || !ucs_list_is_empty(&peer->cache.dropping)) ?
                   (now + UNMAPPING_TURN) :
                   rest_end;
}

static void sweep(uct_cuda_pool_peer_t *peer, double now)
{
    bool is_lost = peer->owner.is_lost;

    uct_cuda_pool_rkeys_sweep(peer, is_lost ? 0 : now);
    uct_cuda_pool_cache_sweep(&peer->cache,
                              is_lost ? UCT_CUDA_POOL_NEVER :
                                        (now - UCT_CUDA_POOL_LINGER));
    /* The list and this walk have a reference each. */
    if ((peer->references > 2) || !uct_cuda_pool_cache_is_empty(&peer->cache)) {
        peer->last_wanted = now;
    }

    if (uct_cuda_pool_cache_is_empty(&peer->cache) &&
        (is_lost || (now - peer->last_wanted >= UCT_CUDA_POOL_LINGER))) {
        uct_cuda_pool_peer_remove(peer, is_lost);
    }
}

static double attend(uct_cuda_pool_peer_t *peer, bool is_sweep_due, double now)
{
    double deadline;

    if (!atomic_exchange(&peer->has_work, false) && !is_sweep_due) {
        return UCT_CUDA_POOL_NEVER;
    }

    pthread_mutex_lock(&peer->lock);
    peer->is_lock_wanted = false;
    deadline             = take_turn(peer, now);
    if (is_sweep_due || peer->owner.is_lost) {
        sweep(peer, now);
    }

    if (!ucs_list_is_empty(&peer->cache.dropping)) {
        deadline = ucs_min(deadline, now + UNMAPPING_TURN);
    }
    pthread_mutex_unlock(&peer->lock);

    deadline = ucs_min(deadline, uct_cuda_pool_ahead_advance(peer, now));
    if (deadline != UCT_CUDA_POOL_NEVER) {
        peer->has_work = true;
    }

    if ((deadline == now) && peer->is_lock_wanted) {
        usleep(YIELD_US);
    }

    return deadline;
}

/* When its oldest mapping was last used; never, if that is about to be. */
static double age_of_oldest(uct_cuda_pool_peer_t *peer, double now)
{
    const uct_cuda_pool_request_t *request = &peer->request;
    uct_cuda_pool_segment_t *oldest = uct_cuda_pool_cache_oldest(&peer->cache);

    if ((oldest != NULL) && !oldest->is_kept && (request->target != NULL) &&
        uct_cuda_pool_ranges_overlap(
                oldest->mapping.extent.address, oldest->mapping.extent.size,
                request->address, request->end - request->address)) {
        uct_cuda_pool_cache_touch(&peer->cache, oldest, now);
    }

    return (oldest == NULL) ? UCT_CUDA_POOL_NEVER : oldest->last_used;
}

/* Evicts each peer's oldest mapping if it is no later than `limit`. */
static double evict_up_to(double limit, double now)
{
    double earliest = UCT_CUDA_POOL_NEVER;

    for (uct_cuda_pool_peer_t *peer = uct_cuda_pool_peer_next(NULL);
         peer != NULL; peer         = uct_cuda_pool_peer_next(peer)) {
        pthread_mutex_lock(&peer->lock);
        if (age_of_oldest(peer, now) <= limit) {
            uct_cuda_pool_cache_evict(&peer->cache,
                                      uct_cuda_pool_cache_oldest(&peer->cache));
            uct_cuda_pool_count(&uct_cuda_pool_counters.cache_evictions, 1);
            peer->has_work = true;
        }

        earliest = ucs_min(earliest, age_of_oldest(peer, now));
        pthread_mutex_unlock(&peer->lock);
    }

    return earliest;
}

/* Returns when to evict again. */
static double evict(double now)
{
    double earliest = 0;

    while (uct_cuda_pool_caches_are_over_limit(uct_cuda_pool_peer_count(), 0,
                                               0)) {
        if (earliest > now - MIN_AGE_TO_EVICT) {
            return now + MIN_AGE_TO_EVICT;
        }

        earliest = evict_up_to(earliest, now);
    }

    return UCT_CUDA_POOL_NEVER;
}

static double tick(double now)
{
    bool is_sweep_due = (now >= next_sweep);
    double deadline   = evict(now);

    if (is_sweep_due) {
        next_sweep = now + SWEEP_INTERVAL;
    }

    for (uct_cuda_pool_peer_t *peer = uct_cuda_pool_peer_next(NULL);
         peer != NULL; peer         = uct_cuda_pool_peer_next(peer)) {
        deadline = ucs_min(deadline, attend(peer, is_sweep_due, now));
        deadline = ucs_min(deadline, next_sweep);
    }

    return deadline;
}

ucs_status_t uct_cuda_pool_reaper_start(void)
{
    ucs_status_t status =
            uct_cuda_pool_loop_start(&loop, "cuda_pool_reap", tick);

    uct_cuda_pool_peers_open((status == UCS_OK) ? &loop : NULL);
    return status;
}

void uct_cuda_pool_reaper_halt(double deadline)
{
    uct_cuda_pool_loop_stop(&loop, deadline);
    uct_cuda_pool_closer_stop(deadline);
}

void uct_cuda_pool_reaper_stop(void)
{
    uct_cuda_pool_loop_stop(&loop, UCT_CUDA_POOL_NEVER);
    uct_cuda_pool_peers_open(NULL);
    for (uct_cuda_pool_peer_t *peer = uct_cuda_pool_peer_next(NULL);
         peer != NULL; peer         = uct_cuda_pool_peer_next(peer)) {
        pthread_mutex_lock(&peer->lock);
        lose(peer);
        uct_cuda_pool_cache_evict_blocking(&peer->cache);
        (void)uct_cuda_pool_cache_end_rests(&peer->cache, UCT_CUDA_POOL_NEVER);
        while (uct_cuda_pool_cache_unmap_one(&peer->cache)) {
        }

        sweep(peer, uct_cuda_pool_now());
        pthread_mutex_unlock(&peer->lock);
        uct_cuda_pool_ahead_advance(peer, uct_cuda_pool_now());
    }

    uct_cuda_pool_closer_stop(UCT_CUDA_POOL_NEVER);
    uct_cuda_pool_loop_cleanup(&loop);
}

/* UCM's lock is held here, and the peer's holder may be waiting for that. */
static bool lock_from_hook(uct_cuda_pool_peer_t *peer)
{
    double deadline = uct_cuda_pool_now() + HOOK_PATIENCE;

    while (!uct_cuda_pool_peer_try_lock(peer)) {
        if (uct_cuda_pool_now() > deadline) {
            return false;
        }

        usleep(YIELD_US);
    }

    return true;
}

void uct_cuda_pool_reaper_close_kept(const uct_cuda_pool_context_t *context)
{
    UCS_LIST_HEAD(taken);

    if (!uct_cuda_pool_caches_have_blocking()) {
        return;
    }

    for (uct_cuda_pool_peer_t *peer = uct_cuda_pool_peer_next(NULL);
         peer != NULL; peer         = uct_cuda_pool_peer_next(peer)) {
        if (!lock_from_hook(peer)) {
            continue;
        }

        /* The owner's free may be so recent that the reaper has not woken. */
        if ((peer->requests >= 0) &&
            uct_cuda_pool_socket_is_readable(peer->notices)) {
            (void)hear(peer);
            peer->is_reading = false;
            uct_cuda_pool_peer_wake_reaper(peer);
        }

        uct_cuda_pool_cache_take_kept(&peer->cache, context, &taken);
        pthread_mutex_unlock(&peer->lock);
    }

    uct_cuda_pool_closer_close(&taken);
}
