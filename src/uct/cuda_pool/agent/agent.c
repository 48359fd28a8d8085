/* SPDX-License-Identifier: BSD-3-Clause */

#include "agent.h"
#include "descriptor.h"
#include "session.h"

#include <cuda_pool/base/clock.h>
#include <cuda_pool/base/config.h>
#include <cuda_pool/base/identity.h>
#include <cuda_pool/base/log.h>

#include <ucs/sys/math.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_SESSIONS      4096
#define MESSAGES_PER_TURN 16

/* UCM misses some frees, so leases are also checked this often. */
#define CHECK_INTERVAL 0.25
/* UCM reports a free before it happens, and busy allocators report many. */
#define CHECK_DELAY   0.001
#define CHECK_SPACING 0.02

#define ACCEPT_RETRY   0.1
#define REVOKE_POLL_US 100

static struct {
    pthread_mutex_t lock;
    ucs_list_link_t sessions;
    unsigned session_count;

    uct_cuda_pool_loop_t loop;
    uct_cuda_pool_handler_t on_listener;
    int listener;
    bool has_callers;
    void (*serve_relay)(int fd, int mailbox_fd);
    uct_cuda_pool_packet_t packet;

    atomic_bool wants_frees; /* there are leases, and no check is due yet */
    atomic_bool saw_free;
    double last_check;
    double next_check;
} agent;

static void on_free(ucm_event_type_t type, ucm_event_t *event, void *arg)
{
    if (!uct_cuda_pool_self.is_forked &&
        atomic_exchange(&agent.wants_frees, false)) {
        agent.saw_free = true;
        uct_cuda_pool_loop_wake(&agent.loop);
    }
}

static void on_caller(uct_cuda_pool_handler_t *handler)
{
    agent.has_callers = true;
}

static void on_message(uct_cuda_pool_handler_t *handler)
{
    ucs_container_of(handler, uct_cuda_pool_session_t, handler)->is_readable =
            true;
}

static void add_session(int fd, double now)
{
    uct_cuda_pool_session_t *session = NULL;

    if (agent.session_count == MAX_SESSIONS) {
        uct_cuda_pool_warn("refused a connection: the limit is %d",
                           MAX_SESSIONS);
    } else {
        session = uct_cuda_pool_calloc(sizeof(*session), "a connection");
    }

    if ((session == NULL) ||
        (uct_cuda_pool_loop_watch(&agent.loop, fd, &session->handler) !=
         UCS_OK)) {
        uct_cuda_pool_fd_close(&fd);
        free(session);
        return;
    }

    session->handler.on_ready = on_message;
    session->requests         = fd;
    session->notices          = -1;
    session->is_readable      = true;
    session->hello_deadline   = now + uct_cuda_pool_config.timeout;
    ucs_list_add_tail(&agent.sessions, &session->link);
    ++agent.session_count;
}

static void end_session(uct_cuda_pool_session_t *session)
{
    uct_cuda_pool_loop_close(&agent.loop, &session->requests);
    uct_cuda_pool_loop_close(&agent.loop, &session->notices);
    uct_cuda_pool_session_forget_leases(session);
    ucs_list_del(&session->link);
    --agent.session_count;
    free(session);
}

/* Returns when to try again. */
static double accept_callers(double now)
{
    int fd;

    for (int i = 0; agent.has_callers && (i < MESSAGES_PER_TURN); ++i) {
        fd = uct_cuda_pool_socket_accept(agent.listener);
        if (fd >= 0) {
            add_session(fd, now);
        } else if (errno == EAGAIN) {
            agent.has_callers = false;
        } else if (errno == EACCES) {
            uct_cuda_pool_diag("refused a connection from another user");
        } else {
            uct_cuda_pool_warn("accept4 failed: %s", strerror(errno));
            return now + ACCEPT_RETRY;
        }
    }

    return agent.has_callers ? now : UCT_CUDA_POOL_NEVER;
}

static void hand_to_relay(uct_cuda_pool_session_t *session, int mailbox_fd)
{
    /* Still watched, it would wake the session after that is freed. */
    if (uct_cuda_pool_loop_unwatch(&agent.loop, session->requests)) {
        agent.serve_relay(session->requests, mailbox_fd);
        session->requests = -1;
    } else {
        uct_cuda_pool_warn("epoll_ctl failed: %s", strerror(errno));
    }
}

static ucs_status_t greet(uct_cuda_pool_session_t *session)
{
    uct_cuda_pool_message_t hello;
    uct_cuda_pool_fds_t fds;
    ucs_status_t status;

    status = uct_cuda_pool_socket_receive(session->requests, 0, &agent.packet,
                                          &hello, &fds);
    if (status != UCS_OK) {
        return status;
    }

    if ((hello.header.type == UCT_CUDA_POOL_MSG_HELLO) && (fds.count == 1)) {
        session->notices = fds.fd[0];
        return uct_cuda_pool_loop_watch(&agent.loop, session->notices,
                                        &session->handler);
    }

    if (hello.header.type == UCT_CUDA_POOL_MSG_RELAY_HELLO) {
        hand_to_relay(session, (fds.count == 1) ? fds.fd[0] : -1);
    }

    uct_cuda_pool_fds_close(&fds);
    return UCS_ERR_CANCELED;
}

/* UCS_ERR_TIMED_OUT when there is nothing to read. */
static ucs_status_t read_message(uct_cuda_pool_session_t *session)
{
    uct_cuda_pool_message_t message;
    ucs_status_t status;

    if (session->notices < 0) {
        return greet(session);
    }

    status = uct_cuda_pool_socket_receive(session->requests, 0, &agent.packet,
                                          &message, NULL);
    if (status == UCS_OK) {
        return (uct_cuda_pool_session_serve(session, &message) == UCS_OK) ?
                       UCS_OK :
                       UCS_ERR_CANCELED;
    }

    if (status == UCS_ERR_TIMED_OUT) {
        status = uct_cuda_pool_socket_receive(session->notices, 0,
                                              &agent.packet, &message, NULL);
    }

    if ((status == UCS_OK) &&
        (message.header.type == UCT_CUDA_POOL_MSG_REVOKED)) {
        session->revoked_epoch = message.header.argument;
    }

    return status;
}

/* Returns when it needs attention again. The session may be freed. */
static double attend(uct_cuda_pool_session_t *session, double now)
{
    ucs_status_t status = session->is_readable ? UCS_OK : UCS_ERR_TIMED_OUT;

    for (int i = 0; (status == UCS_OK) && (i < MESSAGES_PER_TURN); ++i) {
        status = read_message(session);
    }

    session->is_readable = (status == UCS_OK);
    if (session->is_broken ||
        ((status != UCS_OK) && (status != UCS_ERR_TIMED_OUT)) ||
        ((session->notices < 0) && (now >= session->hello_deadline))) {
        end_session(session);
        return UCT_CUDA_POOL_NEVER;
    }

    if (session->is_readable) {
        return now;
    }

    return (session->notices < 0) ? session->hello_deadline :
                                    UCT_CUDA_POOL_NEVER;
}

/* Returns when the next check is due. */
static double check_leases(double now)
{
    bool is_due     = now >= agent.next_check;
    bool has_leases = false;
    uct_cuda_pool_session_t *session;

    ucs_list_for_each(session, &agent.sessions, link) {
        if (is_due) {
            uct_cuda_pool_session_check_leases(session);
        }

        has_leases |= kh_size(&session->leases) > 0;
    }

    if (is_due) {
        agent.last_check = now;
    }

    if (is_due || !has_leases || (agent.next_check == UCT_CUDA_POOL_NEVER)) {
        agent.next_check =
                has_leases ? (now + CHECK_INTERVAL) : UCT_CUDA_POOL_NEVER;
        agent.wants_frees = has_leases;
    }

    if (atomic_exchange(&agent.saw_free, false) && has_leases) {
        agent.next_check =
                ucs_max(now + CHECK_DELAY, agent.last_check + CHECK_SPACING);
    }

    return agent.next_check;
}

static double tick(double now)
{
    uct_cuda_pool_session_t *session, *next;
    double deadline;

    pthread_mutex_lock(&agent.lock);
    deadline = accept_callers(now);
    ucs_list_for_each_safe(session, next, &agent.sessions, link) {
        deadline = ucs_min(deadline, attend(session, now));
    }

    deadline = ucs_min(deadline, check_leases(now));
    pthread_mutex_unlock(&agent.lock);
    return deadline;
}

ucs_status_t uct_cuda_pool_agent_start(void (*serve_relay)(int fd,
                                                           int mailbox_fd))
{
    ucs_status_t status;

    agent.listener = uct_cuda_pool_socket_listen(uct_cuda_pool_self.id);
    if (agent.listener < 0) {
        uct_cuda_pool_warn("cannot listen on a socket in \"%s\" "
                           "(UCX_CUDA_POOL_SOCKET_DIR): %s",
                           uct_cuda_pool_config.socket_dir, strerror(errno));
        return UCS_ERR_IO_ERROR;
    }

    pthread_mutex_init(&agent.lock, NULL);
    ucs_list_head_init(&agent.sessions);
    agent.on_listener.on_ready = on_caller;
    agent.serve_relay          = serve_relay;
    agent.next_check           = UCT_CUDA_POOL_NEVER;
    agent.wants_frees          = false;

    status = uct_cuda_pool_loop_start(&agent.loop, "cuda_pool_agent", tick);
    if (status != UCS_OK) {
        uct_cuda_pool_socket_unlink(uct_cuda_pool_self.id);
        uct_cuda_pool_fd_close(&agent.listener);
        return status;
    }

    /* If UCX has not hooked the driver, the periodic check is enough. */
    (void)ucx.ucm_set_event_handler(UCM_EVENT_MEM_TYPE_FREE |
                                            UCM_EVENT_FLAG_NO_INSTALL,
                                    0, on_free, NULL);
    status = uct_cuda_pool_loop_watch(&agent.loop, agent.listener,
                                      &agent.on_listener);
    if (status != UCS_OK) {
        uct_cuda_pool_agent_stop();
    }

    return status;
}

void uct_cuda_pool_agent_halt(double deadline)
{
    uct_cuda_pool_socket_unlink(uct_cuda_pool_self.id);
    uct_cuda_pool_loop_stop(&agent.loop, deadline);
}

void uct_cuda_pool_agent_stop(void)
{
    uct_cuda_pool_session_t *session, *next;

    ucx.ucm_unset_event_handler(UCM_EVENT_MEM_TYPE_FREE, on_free, NULL);
    uct_cuda_pool_agent_halt(UCT_CUDA_POOL_NEVER);
    ucs_list_for_each_safe(session, next, &agent.sessions, link) {
        end_session(session);
    }

    uct_cuda_pool_fd_close(&agent.listener);
    uct_cuda_pool_loop_cleanup(&agent.loop);
}

/* Other importers have mapped none of it, and learn the epoch when they ask. */
static uint64_t send_revokes(const uct_cuda_pool_region_t *region)
{
    uct_cuda_pool_message_t notice = {
            .header = {.type                = UCT_CUDA_POOL_MSG_REVOKE,
                       .ticket.registration = region->id}};
    uct_cuda_pool_session_t *session;

    pthread_mutex_lock(&agent.lock);
    notice.header.argument = ++uct_cuda_pool_region_epoch;
    ucs_list_for_each(session, &agent.sessions, link) {
        if (uct_cuda_pool_session_has_lease_in(session, region->address,
                                               region->length)) {
            session->awaited_epoch = notice.header.argument;

            /* An importer that loses its session drops everything. */
            session->is_broken |=
                    uct_cuda_pool_socket_send(session->notices, &notice, NULL,
                                              0) != UCS_OK;
        }
    }
    pthread_mutex_unlock(&agent.lock);
    uct_cuda_pool_loop_wake(&agent.loop);
    return notice.header.argument;
}

static bool is_awaited(uint64_t epoch)
{
    const uct_cuda_pool_session_t *session;
    bool is_pending = false;

    pthread_mutex_lock(&agent.lock);
    ucs_list_for_each(session, &agent.sessions, link) {
        is_pending |= (session->awaited_epoch >= epoch) &&
                      (session->revoked_epoch < epoch);
    }
    pthread_mutex_unlock(&agent.lock);
    return is_pending;
}

void uct_cuda_pool_agent_revoke(const uct_cuda_pool_region_t *region)
{
    double deadline = uct_cuda_pool_now() + uct_cuda_pool_config.timeout;
    uint64_t epoch  = send_revokes(region);

    while (!agent.loop.is_stopping && is_awaited(epoch)) {
        if (uct_cuda_pool_now() > deadline) {
            uct_cuda_pool_warn("a peer did not confirm an invalidation within "
                               "UCX_CUDA_POOL_TIMEOUT; it may be stopped");
            return;
        }

        usleep(REVOKE_POLL_US);
    }
}
