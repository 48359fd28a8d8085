/* SPDX-License-Identifier: BSD-3-Clause */

#include "channel.h"
#include "parcel.h"

#include <cuda_pool/agent/descriptor.h>
#include <cuda_pool/base/clock.h>
#include <cuda_pool/base/config.h>
#include <cuda_pool/base/log.h>

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

/* A request that has grown to this is sent without waiting for progress. */
#define LAUNCH_BYTES (32 * UCS_MBYTE)

/* A burst is sent at least this often, in seconds: a few round trips. */
#define GATHER_LIMIT 1e-3

/* Then the socket takes over, which can wake us and shows the owner's death. */
#define MAIL_WAIT 50e-6

static ucs_status_t say_hello(uct_cuda_pool_channel_t *channel)
{
    const uct_cuda_pool_message_t hello = {
            .header.type = UCT_CUDA_POOL_MSG_RELAY_HELLO};
    uct_cuda_pool_fds_t fds = {.count = 1};
    ucs_status_t status;

    channel->mailbox = uct_cuda_pool_mailbox_create(&fds.fd[0]);
    status           = uct_cuda_pool_socket_send(channel->fd, &hello,
                                       channel->mailbox ? &fds : NULL, 0);
    uct_cuda_pool_fds_close(&fds);
    return status;
}

static ucs_status_t connect_to_owner(uct_cuda_pool_channel_t *channel,
                                     int epoll)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};

    channel->fd = uct_cuda_pool_socket_connect(channel->peer->id);
    if ((channel->fd < 0) && ((errno == ECONNREFUSED) || (errno == ENOENT))) {
        return UCS_ERR_CONNECTION_RESET;
    }

    if ((channel->fd < 0) ||
        (epoll_ctl(epoll, EPOLL_CTL_ADD, channel->fd, &event) != 0)) {
        uct_cuda_pool_error("connecting to an owner's agent failed: %s",
                            strerror(errno));
        return UCS_ERR_IO_ERROR;
    }

    return say_hello(channel);
}

ucs_status_t uct_cuda_pool_channel_open(uct_cuda_pool_peer_t *peer,
                                        uct_cuda_pool_copier_t *copier,
                                        uct_cuda_pool_loader_t *loader,
                                        int epoll,
                                        uct_cuda_pool_channel_t **channel_p)
{
    uct_cuda_pool_channel_t *channel =
            uct_cuda_pool_calloc(sizeof(*channel), "a connection");
    ucs_status_t status;

    if (channel == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    ++peer->references;
    channel->peer   = peer;
    channel->copier = copier;
    channel->loader = loader;
    atomic_init(&channel->bounce_guard.references, 1);
    ucs_list_head_init(&channel->requests);
    ucs_list_head_init(&channel->uncut);
    ucs_list_head_init(&channel->ready);
    ucs_list_head_init(&channel->sent);
    ucs_list_head_init(&channel->landed);
    ucs_list_head_init(&channel->copying);

    status = connect_to_owner(channel, epoll);
    if (status != UCS_OK) {
        uct_cuda_pool_channel_close(channel);
        return status;
    }

    *channel_p = channel;
    return UCS_OK;
}

static void end_parcels(ucs_list_link_t *parcels, ucs_status_t status,
                        bool is_abandoned)
{
    uct_cuda_pool_parcel_t *parcel, *next;

    ucs_list_for_each_safe(parcel, next, parcels, link) {
        uct_cuda_pool_parcel_end(parcel, status, is_abandoned);
    }
}

/* Hanging up also tells the owner to skip the requests it has yet to start. */
static void fail(uct_cuda_pool_channel_t *channel, ucs_status_t status)
{
    if (channel->awaits_mail) {
        channel->awaits_mail = false;
        (void)uct_cuda_pool_mailbox_stop_waiting(channel->mailbox);
    }

    channel->failure = status;
    uct_cuda_pool_fd_close(&channel->fd);
    end_parcels(&channel->sent, status, true);
}

void uct_cuda_pool_channel_close(uct_cuda_pool_channel_t *channel)
{
    uct_cuda_pool_request_t *request, *next;

    fail(channel, UCS_ERR_CANCELED);
    end_parcels(&channel->ready, UCS_ERR_CANCELED, false);
    end_parcels(&channel->landed, UCS_ERR_CANCELED, false);
    end_parcels(&channel->copying, UCS_ERR_CANCELED, false);
    ucs_list_for_each_safe(request, next, &channel->requests, link) {
        uct_cuda_pool_request_free(request);
    }

    uct_cuda_pool_mailbox_unmap(channel->mailbox);
    uct_cuda_pool_peer_put(channel->peer);
    free(channel);
}

static ucs_status_t send_parcel(uct_cuda_pool_channel_t *channel,
                                const uct_cuda_pool_parcel_t *parcel)
{
    if ((channel->mailbox == NULL) || !ucs_list_is_empty(&channel->sent) ||
        (parcel->bytes > UCT_CUDA_POOL_MAILBOX_MAX_PAYLOAD) ||
        !uct_cuda_pool_mailbox_ask(channel->mailbox, &parcel->message)) {
        return uct_cuda_pool_socket_send(channel->fd, &parcel->message, NULL,
                                         0);
    }

    channel->awaits_mail   = true;
    channel->mail_deadline = uct_cuda_pool_now() + MAIL_WAIT;
    return UCS_OK;
}

static void send_ready(uct_cuda_pool_channel_t *channel)
{
    uct_cuda_pool_parcel_t *parcel, *next;
    ucs_status_t status;

    /* On one GPU, the owner's turn comes when ours is over. */
    if (channel->shares_gpu && !ucs_list_is_empty(&channel->copying)) {
        return;
    }

    ucs_list_for_each_safe(parcel, next, &channel->ready, link) {
        if (channel->failure != UCS_OK) {
            break;
        }

        /* A full socket means that replies are on their way. */
        status = send_parcel(channel, parcel);
        if (status == UCS_ERR_TIMED_OUT) {
            return;
        }

        if (status != UCS_OK) {
            fail(channel, status);
            break;
        }

        if (ucs_list_is_empty(&channel->sent)) {
            channel->deadline =
                    uct_cuda_pool_now() + uct_cuda_pool_config.timeout;
        }

        ucs_list_del(&parcel->link);
        ucs_list_add_tail(&channel->sent, &parcel->link);
    }

    end_parcels(&channel->ready, channel->failure, false);
}

void uct_cuda_pool_channel_launch(uct_cuda_pool_channel_t *channel)
{
    uct_cuda_pool_request_t *request;

    send_ready(channel);
    while (!ucs_list_is_empty(&channel->uncut)) {
        request = ucs_list_head(&channel->uncut, uct_cuda_pool_request_t,
                                uncut_link);
        if (channel->failure != UCS_OK) {
            uct_cuda_pool_request_fail(request, channel->failure);
        } else if (request->claim.account->is_cancelled) {
            uct_cuda_pool_request_fail(request, UCS_ERR_CANCELED);
        } else if (uct_cuda_pool_parcel_cut(channel, request)) {
            channel->gather.launched_at = uct_cuda_pool_now();
            send_ready(channel);
        } else {
            return;
        }
    }
}

ucs_status_t uct_cuda_pool_channel_post(uct_cuda_pool_channel_t *channel,
                                        uct_cuda_pool_account_t *account,
                                        const uct_cuda_pool_op_t *op)
{
    bool was_idle = uct_cuda_pool_channel_is_idle(channel);
    const uct_cuda_pool_request_t *request;

    if (channel->failure != UCS_OK) {
        return channel->failure;
    }

    request = uct_cuda_pool_request_add_op(channel, account, op);
    if (request == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    channel->gather.has_new_posts = true;
    if (was_idle || (request->count == UCT_CUDA_POOL_MAX_MOVES) ||
        (request->claim.bytes >= LAUNCH_BYTES)) {
        uct_cuda_pool_channel_launch(channel);
    }

    return UCS_OK;
}

ucs_status_t uct_cuda_pool_channel_flush(uct_cuda_pool_channel_t *channel,
                                         uct_cuda_pool_account_t *account,
                                         uct_completion_t *comp)
{
    if (!uct_cuda_pool_request_add_flush(channel, account, comp)) {
        return UCS_ERR_NO_MEMORY;
    }

    uct_cuda_pool_channel_launch(channel);
    return UCS_OK;
}

/* UCS_ERR_TIMED_OUT if there is none yet. */
static ucs_status_t receive(uct_cuda_pool_channel_t *channel,
                            uct_cuda_pool_packet_t *packet,
                            uct_cuda_pool_message_t *reply)
{
    if (channel->awaits_mail) {
        if (!uct_cuda_pool_mailbox_is_answered(channel->mailbox) &&
            (uct_cuda_pool_now() < channel->mail_deadline)) {
            return UCS_ERR_TIMED_OUT;
        }

        channel->awaits_mail = false;
        if (!uct_cuda_pool_mailbox_stop_waiting(channel->mailbox)) {
            return uct_cuda_pool_mailbox_read(channel->mailbox, packet, reply);
        }
    }

    return uct_cuda_pool_socket_receive(channel->fd, 0, packet, reply, NULL);
}

static unsigned read_replies(uct_cuda_pool_channel_t *channel,
                             uct_cuda_pool_packet_t *packet)
{
    unsigned count = 0;
    uct_cuda_pool_message_t reply;
    ucs_status_t status;

    for (; !ucs_list_is_empty(&channel->sent); ++count) {
        status = receive(channel, packet, &reply);
        if ((status == UCS_OK) &&
            (reply.header.type == UCT_CUDA_POOL_MSG_COPIED)) {
            uct_cuda_pool_parcel_on_reply(
                    ucs_list_head(&channel->sent, uct_cuda_pool_parcel_t, link),
                    &reply);
            channel->deadline =
                    uct_cuda_pool_now() + uct_cuda_pool_config.timeout;
        } else if (status != UCS_ERR_TIMED_OUT) {
            fail(channel, (status == UCS_OK) ? UCS_ERR_UNSUPPORTED : status);
        } else if (uct_cuda_pool_now() > channel->deadline) {
            fail(channel, UCS_ERR_ENDPOINT_TIMEOUT);
        } else {
            break;
        }
    }

    return count;
}

static bool has_ended(const uct_cuda_pool_channel_t *channel)
{
    const uct_cuda_pool_request_t *oldest;

    if (uct_cuda_pool_channel_is_idle(channel)) {
        return false;
    }

    oldest = ucs_list_head(&channel->requests, uct_cuda_pool_request_t, link);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): unlinked before free */
    return !oldest->is_uncut && (oldest->parcel_count == 0);
}

/* Returns whether requests were left to gather. */
static bool advance(uct_cuda_pool_channel_t *channel)
{
    if (!ucs_list_is_empty(&channel->uncut) &&
        uct_cuda_pool_gather_holds(&channel->gather, GATHER_LIMIT)) {
        send_ready(channel);
        return true;
    }

    uct_cuda_pool_channel_launch(channel);
    return false;
}

ucs_status_t uct_cuda_pool_channel_arm(uct_cuda_pool_channel_t *channel)
{
    return (advance(channel) || has_ended(channel) || channel->awaits_mail) ?
                   UCS_ERR_BUSY :
                   UCS_OK;
}

bool uct_cuda_pool_channel_is_busy_for(const uct_cuda_pool_channel_t *channel,
                                       const uct_cuda_pool_account_t *account)
{
    const uct_cuda_pool_request_t *request;

    ucs_list_for_each(request, &channel->requests, link) {
        if (request->claim.account == account) {
            return true;
        }
    }

    return false;
}

unsigned uct_cuda_pool_channel_progress(uct_cuda_pool_channel_t *channel,
                                        uct_cuda_pool_packet_t *packet)
{
    unsigned count = read_replies(channel, packet);

    /* On one GPU each change of turn costs 160 us, so let the owner finish. */
    while (!ucs_list_is_empty(&channel->landed) &&
           (!channel->shares_gpu || ucs_list_is_empty(&channel->sent))) {
        uct_cuda_pool_parcel_copy_local(
                ucs_list_head(&channel->landed, uct_cuda_pool_parcel_t, link));
    }

    uct_cuda_pool_loader_run(channel->loader);
    advance(channel);
    for (; has_ended(channel); ++count) {
        uct_cuda_pool_request_retire(
                channel, ucs_list_extract_head(&channel->requests,
                                               uct_cuda_pool_request_t, link));
    }

    return count;
}
