/* SPDX-License-Identifier: BSD-3-Clause */

#include "channel.h"

#include <cuda_pool/base/clock.h>
#include <cuda_pool/base/descriptor.h>

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>

/* The bounds of a channel. */
#define MAX_OPS  65536
#define MAX_REQS 4096

/* A request that has grown to this is sent without waiting for progress. */
#define LAUNCH_BYTES (32 * UCS_MBYTE)

/* A burst is sent at least this often, in seconds: a few round trips. */
#define GATHER_LIMIT 1e-3

/* Then the socket takes over, which can wake us and shows the owner's death. */
#define MAIL_WAIT 50e-6

uct_cuda_pool_channel_t *
uct_cuda_pool_channel_open(const uct_cuda_pool_rkey_t *rkey,
                           uct_cuda_pool_poster_t *poster,
                           uct_cuda_pool_copier_t *copier, int epoll)
{
    uct_cuda_pool_channel_t *channel =
            uct_cuda_pool_calloc(sizeof(*channel), "a connection");

    if (channel == NULL) {
        return NULL;
    }

    ++rkey->peer->references;
    channel->peer   = rkey->peer;
    channel->poster = poster;
    channel->is_extended_agent =
            rkey->key.flags & UCT_CUDA_POOL_KEY_EXTENDED_AGENT;
    channel->epoll     = epoll;
    channel->fd        = -1;
    channel->opened_at = uct_cuda_pool_now();
    uct_cuda_pool_frags_init(&channel->frags, copier);
    return channel;
}

static void disconnect(uct_cuda_pool_channel_t *channel)
{
    channel->awaits_mail = false;
    /* Closing alone would leave it watched while a new child has a copy. */
    if (channel->fd >= 0) {
        (void)epoll_ctl(channel->epoll, EPOLL_CTL_DEL, channel->fd, NULL);
        uct_cuda_pool_fd_close(&channel->fd);
    }
}

bool uct_cuda_pool_channel_is_being_written(uct_cuda_pool_channel_t *channel)
{
    const uct_cuda_pool_frag_t *frag;

    /* An owner hangs up only when its copies are over. */
    if ((channel->mailbox == NULL) ||
        uct_cuda_pool_mailbox_cancel(channel->mailbox) ||
        (channel->failure == UCS_ERR_CONNECTION_RESET) ||
        channel->peer->owner.is_lost) {
        return false;
    }

    ucs_list_for_each(frag, &channel->frags.sent, link) {
        if ((frag->path == UCT_CUDA_POOL_PATH_RELAY) && frag->req->op.is_get) {
            return true;
        }
    }

    return false;
}

/* After a failure: ends all that nothing is copying. */
static void wind_down(uct_cuda_pool_channel_t *channel)
{
    uct_cuda_pool_frags_t *frags = &channel->frags;

    if (!uct_cuda_pool_channel_is_being_written(channel)) {
        uct_cuda_pool_frags_end(&frags->sent, channel->failure, true);
    }

    uct_cuda_pool_frags_end(&frags->ready, channel->failure, false);
    while (!ucs_list_is_empty(&frags->reqs.uncut)) {
        uct_cuda_pool_relay_req_fail(ucs_list_head(&frags->reqs.uncut,
                                                   uct_cuda_pool_relay_req_t,
                                                   uncut_link),
                                     channel->failure);
    }
}

static void fail(uct_cuda_pool_channel_t *channel, ucs_status_t status)
{
    uct_cuda_pool_frags_t *frags = &channel->frags;
    double age                   = uct_cuda_pool_now() - channel->opened_at;

    disconnect(channel);

    /* A live owner that drops a new connection is short of descriptors. */
    if ((status == UCS_ERR_NO_PROGRESS) ||
        ((status == UCS_ERR_CONNECTION_RESET) && !channel->has_replied &&
         !channel->peer->owner.is_lost &&
         (age < uct_cuda_pool_config.timeout))) {
        ucs_list_splice_tail(&frags->sent, &frags->ready);
        ucs_list_head_init(&frags->ready);
        ucs_list_splice_tail(&frags->ready, &frags->sent);
        ucs_list_head_init(&frags->sent);
        channel->next_connect =
                uct_cuda_pool_now() + uct_cuda_pool_backoff(age);
        return;
    }

    channel->failure = status;
    wind_down(channel);
}

void uct_cuda_pool_channel_cancel(uct_cuda_pool_channel_t *channel)
{
    uct_cuda_pool_frag_t *frag;

    if (channel->failure == UCS_OK) {
        fail(channel, UCS_ERR_CANCELED);
    }

    uct_cuda_pool_frags_end(&channel->frags.landed, UCS_ERR_CANCELED, false);
    ucs_list_for_each(frag, &channel->frags.copying, link) {
        frag->local.target.status = UCS_ERR_CANCELED;
    }
}

void uct_cuda_pool_channel_close(uct_cuda_pool_channel_t *channel)
{
    uct_cuda_pool_frags_t *frags = &channel->frags;

    uct_cuda_pool_channel_cancel(channel);
    uct_cuda_pool_frags_end(&frags->sent, UCS_ERR_CANCELED, true);
    uct_cuda_pool_frags_end(&frags->copying, UCS_ERR_CANCELED, false);
    wind_down(channel);
    while (!uct_cuda_pool_channel_is_idle(channel)) {
        uct_cuda_pool_relay_reqs_retire(&frags->reqs, false);
    }

    uct_cuda_pool_mailbox_unmap(channel->mailbox);
    uct_cuda_pool_peer_put(channel->peer);
    free(channel);
}

static ucs_status_t connect_to_owner(uct_cuda_pool_channel_t *channel)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    ucs_status_t status;
    int mailbox_fd;

    uct_cuda_pool_mailbox_unmap(channel->mailbox);
    channel->mailbox = uct_cuda_pool_mailbox_create(&mailbox_fd);
    status           = uct_cuda_pool_peer_open_relay(
                      channel->peer, channel->is_extended_agent,
            channel->mailbox ? mailbox_fd : -1, &channel->fd);
    uct_cuda_pool_fd_close(&mailbox_fd);
    if ((status == UCS_OK) &&
        (epoll_ctl(channel->epoll, EPOLL_CTL_ADD, channel->fd, &event) != 0)) {
        uct_cuda_pool_error("epoll_ctl failed: %s", strerror(errno));
        return UCS_ERR_IO_ERROR;
    }

    return status;
}

static ucs_status_t send_frag(uct_cuda_pool_channel_t *channel,
                              uct_cuda_pool_frag_t *frag)
{
    static const uct_cuda_pool_message_t wake = {
            .header.type = UCT_CUDA_POOL_MSG_WAKE};
    bool must_wake = false;
    ucs_status_t status;

    if ((channel->mailbox != NULL) && ucs_list_is_empty(&channel->frags.sent) &&
        (frag->bytes <= UCT_CUDA_POOL_MAILBOX_MAX_PAYLOAD) &&
        uct_cuda_pool_mailbox_ask(channel->mailbox, &frag->message,
                                  &must_wake)) {
        channel->awaits_mail   = true;
        channel->mail_deadline = uct_cuda_pool_now() + MAIL_WAIT;
    } else {
        status = uct_cuda_pool_socket_send(channel->fd, &frag->message, NULL);
        if (status != UCS_OK) {
            return status;
        }
    }

    /* First, since the owner has the request even if waking it fails. */
    ucs_list_del(&frag->link);
    ucs_list_add_tail(&channel->frags.sent, &frag->link);
    return must_wake ? uct_cuda_pool_socket_send(channel->fd, &wake, NULL) :
                       UCS_OK;
}

static void send_ready(uct_cuda_pool_channel_t *channel)
{
    uct_cuda_pool_frags_t *frags = &channel->frags;
    uct_cuda_pool_frag_t *frag, *next;
    ucs_status_t status;

    /* On a shared GPU, the owner's turn comes when ours is over. */
    if (ucs_list_is_empty(&frags->ready) ||
        (frags->takes_turns && !ucs_list_is_empty(&frags->copying))) {
        return;
    }

    if (channel->fd < 0) {
        if (uct_cuda_pool_now() < channel->next_connect) {
            return;
        }

        if ((status = connect_to_owner(channel)) != UCS_OK) {
            fail(channel, status);
            return;
        }
    }

    ucs_list_for_each_safe(frag, next, &frags->ready, link) {
        /* A full socket means that replies are on their way. */
        status = send_frag(channel, frag);
        if (status != UCS_OK) {
            if (status != UCS_ERR_NO_PROGRESS) {
                fail(channel, status);
            }

            return;
        }
    }
}

static void launch_local_copies(uct_cuda_pool_channel_t *channel)
{
    if (!ucs_list_is_empty(&channel->frags.copying)) {
        uct_cuda_pool_copier_launch_local(channel->frags.copier);
    }
}

void uct_cuda_pool_channel_launch(uct_cuda_pool_channel_t *channel)
{
    uct_cuda_pool_frags_t *frags = &channel->frags;

    while (channel->failure == UCS_OK) {
        send_ready(channel);
        if (ucs_list_is_empty(&frags->reqs.uncut) ||
            !uct_cuda_pool_frag_cut(frags,
                                    ucs_list_head(&frags->reqs.uncut,
                                                  uct_cuda_pool_relay_req_t,
                                                  uncut_link))) {
            break;
        }

        channel->gather.launched_at = uct_cuda_pool_now();
    }

    if (channel->failure != UCS_OK) {
        wind_down(channel);
    }

    launch_local_copies(channel);
}

static void on_post(uct_cuda_pool_channel_t *channel,
                    const uct_cuda_pool_relay_req_t *req)
{
    channel->gather.has_new_posts = true;
    if ((channel->frags.reqs.op_count == 1) ||
        (req->group.op_count == UCT_CUDA_POOL_MAX_MOVES) ||
        (req->group.bytes >= LAUNCH_BYTES)) {
        uct_cuda_pool_channel_launch(channel);
    }
}

bool uct_cuda_pool_channel_join(uct_cuda_pool_channel_t *channel,
                                const uct_cuda_pool_op_t *op)
{
    uct_cuda_pool_relay_reqs_t *reqs = &channel->frags.reqs;
    const uct_cuda_pool_relay_req_t *req;

    if ((reqs->op_count == MAX_OPS) ||
        ((req = uct_cuda_pool_relay_req_join(reqs, op)) == NULL)) {
        return false;
    }

    on_post(channel, req);
    return true;
}

ucs_status_t uct_cuda_pool_channel_post(uct_cuda_pool_channel_t *channel,
                                        const uct_cuda_pool_op_t *op,
                                        const uct_cuda_pool_view_t *view)
{
    uct_cuda_pool_relay_reqs_t *reqs = &channel->frags.reqs;
    const uct_cuda_pool_relay_req_t *req;

    if (channel->failure != UCS_OK) {
        return channel->failure;
    }

    if (uct_cuda_pool_channel_join(channel, op)) {
        return UCS_OK;
    }

    if ((reqs->op_count == MAX_OPS) || (reqs->count == MAX_REQS)) {
        return UCS_ERR_NO_PROGRESS;
    }

    req = uct_cuda_pool_relay_req_add(reqs, channel->poster, op, view);
    if (req == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    channel->gather.poster = pthread_self();
    on_post(channel, req);
    return UCS_OK;
}

/* UCS_ERR_NO_PROGRESS if there is none yet. */
static ucs_status_t receive(uct_cuda_pool_channel_t *channel,
                            uct_cuda_pool_packet_t *packet,
                            uct_cuda_pool_message_t *reply)
{
    if (channel->awaits_mail) {
        if (!uct_cuda_pool_mailbox_is_answered(channel->mailbox) &&
            (uct_cuda_pool_now() < channel->mail_deadline)) {
            return UCS_ERR_NO_PROGRESS;
        }

        channel->awaits_mail = false;
        if (!uct_cuda_pool_mailbox_stop_waiting(channel->mailbox)) {
            return uct_cuda_pool_mailbox_read(channel->mailbox, packet, reply);
        }
    }

    return uct_cuda_pool_socket_receive(channel->fd, packet, reply, NULL);
}

static unsigned read_replies(uct_cuda_pool_channel_t *channel,
                             uct_cuda_pool_packet_t *packet)
{
    ucs_list_link_t *sent = &channel->frags.sent;
    unsigned count        = 0;
    uct_cuda_pool_message_t reply;
    ucs_status_t status;

    for (; (channel->fd >= 0) && !ucs_list_is_empty(sent); ++count) {
        status = receive(channel, packet, &reply);
        if (status == UCS_ERR_NO_PROGRESS) {
            break;
        }

        if ((status == UCS_OK) &&
            (reply.header.type == UCT_CUDA_POOL_MSG_COPIED)) {
            channel->has_replied = true;
            uct_cuda_pool_frag_on_reply(
                    ucs_list_head(sent, uct_cuda_pool_frag_t, link), &reply);
        } else {
            fail(channel, (status == UCS_OK) ? UCS_ERR_UNSUPPORTED : status);
        }
    }

    return count;
}

/* Returns whether requests were left to gather. */
static bool advance(uct_cuda_pool_channel_t *channel)
{
    if ((channel->failure == UCS_OK) &&
        !ucs_list_is_empty(&channel->frags.reqs.uncut) &&
        uct_cuda_pool_gather_holds(&channel->gather, GATHER_LIMIT)) {
        send_ready(channel);
        launch_local_copies(channel);
        return true;
    }

    uct_cuda_pool_channel_launch(channel);
    return false;
}

unsigned uct_cuda_pool_channel_progress(uct_cuda_pool_channel_t *channel,
                                        uct_cuda_pool_packet_t *packet)
{
    uct_cuda_pool_frags_t *frags = &channel->frags;
    unsigned count               = read_replies(channel, packet);

    /* Each change of turn costs a context switch, so let the owner finish. */
    while (!ucs_list_is_empty(&frags->landed) &&
           (!frags->takes_turns || ucs_list_is_empty(&frags->sent))) {
        uct_cuda_pool_frag_copy_local(
                ucs_list_head(&frags->landed, uct_cuda_pool_frag_t, link));
    }

    advance(channel);
    for (; uct_cuda_pool_relay_reqs_have_ended(&frags->reqs); ++count) {
        uct_cuda_pool_relay_reqs_retire(&frags->reqs, true);
    }

    return count;
}

double uct_cuda_pool_channel_arm(uct_cuda_pool_channel_t *channel)
{
    const uct_cuda_pool_frags_t *frags = &channel->frags;

    if (advance(channel) || channel->awaits_mail ||
        uct_cuda_pool_relay_reqs_have_ended(&frags->reqs) ||
        (!ucs_list_is_empty(&frags->landed) &&
         ucs_list_is_empty(&frags->sent))) {
        return 0;
    }

    /* With no socket, it waits to connect or for the owner's last copy. */
    return ((channel->fd < 0) && !uct_cuda_pool_channel_is_idle(channel)) ?
                   uct_cuda_pool_backoff(uct_cuda_pool_now() -
                                         channel->opened_at) :
                   UCT_CUDA_POOL_NEVER;
}
