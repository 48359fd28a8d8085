/* SPDX-License-Identifier: BSD-3-Clause */

#include "connection.h"

/* Those that wait together share their kernel launches. */
#define MAX_REQUESTS 64

/*
 * Waking up costs more than a small copy, so poll this long before sleeping.
 * Never yield: under mpirun we share a core with a thread that only spins.
 */
#define REQUEST_SPIN 100e-6

/* With a CPU to spare: past the context switch between two requests. */
#define LONG_REQUEST_SPIN 300e-6

void uct_cuda_pool_connection_init(uct_cuda_pool_connection_t *connection,
                                   uct_cuda_pool_connections_t *common, int fd,
                                   int mailbox_fd)
{
    *connection = (uct_cuda_pool_connection_t){.common = common, .fd = fd};
    connection->mailbox =
            (mailbox_fd >= 0) ? uct_cuda_pool_mailbox_map(mailbox_fd) : NULL;
    ucs_list_head_init(&connection->requests);
}

void uct_cuda_pool_connection_cleanup(uct_cuda_pool_connection_t *connection)
{
    uct_cuda_pool_served_t *served, *next;

    ucs_list_for_each_safe(served, next, &connection->requests, link) {
        uct_cuda_pool_served_destroy(served);
    }

    if (connection->last_partner != NULL) {
        uct_cuda_pool_target_put(&connection->last_partner->target);
    }

    uct_cuda_pool_mailbox_unmap(connection->mailbox);
}

static void take_request(uct_cuda_pool_connection_t *connection,
                         bool is_by_mail, double now)
{
    uct_cuda_pool_packet_t *packet = &connection->common->packet;
    uct_cuda_pool_served_t *served = NULL;
    uct_cuda_pool_message_t request;
    ucs_status_t status;

    status = is_by_mail ? uct_cuda_pool_mailbox_read(connection->mailbox,
                                                     packet, &request) :
                          uct_cuda_pool_socket_receive(connection->fd, packet,
                                                       &request, NULL);
    if (status == UCS_ERR_NO_PROGRESS) {
        connection->is_readable = false;
        return;
    }

    if ((status == UCS_OK) && (request.header.type == UCT_CUDA_POOL_MSG_WAKE)) {
        return;
    }

    if ((status == UCS_OK) && (request.header.type == UCT_CUDA_POOL_MSG_COPY)) {
        served = uct_cuda_pool_served_create(&request, packet,
                                             &connection->last_partner);
    }

    if (served == NULL) {
        connection->is_closing = true;
        return;
    }

    served->is_by_mail             = is_by_mail;
    connection->common->last_event = now;
    ucs_list_add_tail(&connection->requests, &served->link);
    ++connection->request_count;
}

static void take_requests(uct_cuda_pool_connection_t *connection, double now)
{
    uct_cuda_pool_mailbox_t *mailbox = connection->mailbox;

    /* A request in the mailbox comes before those in the socket. */
    if ((mailbox != NULL) && (connection->request_count == 0) &&
        !connection->is_closing &&
        (connection->is_readable || uct_cuda_pool_mailbox_is_asked(mailbox)) &&
        uct_cuda_pool_mailbox_close(mailbox)) {
        take_request(connection, true, now);
    }

    for (unsigned count = connection->request_count;
         connection->is_readable && !connection->is_closing &&
         (count < MAX_REQUESTS);
         ++count) {
        take_request(connection, false, now);
    }
}

/* An initiator that has given up may be using its buffers again. */
static bool may_copy(const uct_cuda_pool_connection_t *connection)
{
    return (connection->mailbox != NULL) ?
                   uct_cuda_pool_mailbox_begin_copies(connection->mailbox) :
                   !uct_cuda_pool_socket_is_hung_up(connection->fd);
}

static void post_copies(uct_cuda_pool_connection_t *connection)
{
    uct_cuda_pool_served_t *served;

    ucs_list_for_each(served, &connection->requests, link) {
        if (served->is_posted) {
            continue;
        }

        connection->is_closing |= !may_copy(connection);
        if (connection->is_closing) {
            return;
        }

        uct_cuda_pool_served_post(served, &connection->common->copier,
                                  &connection->common->poster);
        if (!served->is_posted) {
            return;
        }
    }
}

void uct_cuda_pool_connection_start(uct_cuda_pool_connection_t *connection,
                                    double now)
{
    take_requests(connection, now);
    post_copies(connection);
}

/* Returns whether any of its copies is under way. */
static bool finish_copies(uct_cuda_pool_connection_t *connection)
{
    bool is_copying = false;
    uct_cuda_pool_served_t *served;

    ucs_list_for_each(served, &connection->requests, link) {
        if (uct_cuda_pool_served_is_copying(served)) {
            is_copying = true;
        } else if (served->is_posted) {
            uct_cuda_pool_served_finish(served);
        }
    }

    if (!is_copying && (connection->mailbox != NULL)) {
        uct_cuda_pool_mailbox_end_copies(connection->mailbox);
    }

    return is_copying;
}

/* False if a request has come. */
static bool open_mailbox(const uct_cuda_pool_connection_t *connection,
                         double now)
{
    return (connection->mailbox == NULL) ||
           uct_cuda_pool_mailbox_open(connection->mailbox,
                                      now >= connection->spin_end);
}

static bool is_message(const uct_cuda_pool_served_t *served)
{
    return served->request.header.flags & UCT_CUDA_POOL_COPY_MESSAGE;
}

static double spin_after(const uct_cuda_pool_connection_t *connection,
                         const uct_cuda_pool_served_t *last)
{
    if (connection->common->has_spare_cpu) {
        return LONG_REQUEST_SPIN;
    }

    /* The thread that waits for a message to end needs the only CPU. */
    return is_message(last) ? 0 : REQUEST_SPIN;
}

/* In order. A slow reader delays only itself, since nothing is held by now. */
static void send_replies(uct_cuda_pool_connection_t *connection, double now)
{
    uct_cuda_pool_mailbox_t *mailbox = connection->mailbox;
    uct_cuda_pool_served_t *served, *next;
    ucs_status_t status;

    ucs_list_for_each_safe(served, next, &connection->requests, link) {
        if (!served->is_posted || uct_cuda_pool_served_is_copying(served)) {
            return;
        }

        if (connection->request_count == 1) {
            connection->spin_end = now + spin_after(connection, served);
            (void)open_mailbox(connection, now);
        }

        status = (served->is_by_mail &&
                  uct_cuda_pool_mailbox_answer(mailbox, &served->reply)) ?
                         UCS_OK :
                         uct_cuda_pool_socket_send(connection->fd,
                                                   &served->reply, NULL);
        if (status != UCS_OK) {
            connection->is_closing = (status != UCS_ERR_NO_PROGRESS);
            return;
        }

        /* The sender is idle until the message ends, and then goes on. */
        if (is_message(served) && (served->local.queue != NULL)) {
            uct_cuda_pool_stream_settle(&served->local.queue->stream);
        }

        connection->common->last_event = now;
        ucs_list_del(&served->link);
        --connection->request_count;
        uct_cuda_pool_served_destroy(served);
    }
}

bool uct_cuda_pool_connection_conclude(uct_cuda_pool_connection_t *connection,
                                       double now)
{
    connection->is_copying = finish_copies(connection);
    if (!connection->is_closing) {
        send_replies(connection, now);
    }

    return !connection->is_closing && (connection->request_count == 0) &&
           !connection->is_readable && open_mailbox(connection, now) &&
           (now >= connection->spin_end);
}
