/* SPDX-License-Identifier: BSD-3-Clause */

#include "server.h"
#include "poller.h"
#include "serve.h"

#include <cuda_pool/base/clock.h>
#include <cuda_pool/base/descriptor.h>
#include <cuda_pool/base/identity.h>
#include <cuda_pool/wire/mailbox.h>

#include <sched.h>
#include <unistd.h>

#define MAX_CONNECTIONS 1024

/* Of one connection. Those that wait together share their kernel launches. */
#define MAX_REQUESTS 64

/*
 * Waking up costs more than a small copy, so poll this long before sleeping.
 * Never yield: under mpirun we share a core with a thread that only spins.
 */
#define REQUEST_SPIN 100e-6
#define COPY_SPIN    1e-3
#define NAP          50e-6

/* With a CPU to spare: past the context switch between two requests. */
#define LONG_REQUEST_SPIN 300e-6

/* Progress calls after which a worker's thread takes over from another's. */
#define STAND_IN_PERIOD 1024

typedef struct {
    uct_cuda_pool_handler_t handler;
    ucs_list_link_t link;
    ucs_list_link_t state_link; /* among the active, or the idle */
    int fd;
    bool is_readable;
    bool is_copying;
    bool is_closing;                  /* as soon as its copies are over */
    uct_cuda_pool_mailbox_t *mailbox; /* may be NULL */
    double spin_end; /* it polls for the next request until then */
    ucs_list_link_t requests;
    unsigned request_count;
    uct_cuda_pool_rkey_t *last_partner;
} connection_t;

/* The agent adds to these. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static UCS_LIST_HEAD(connections);
static unsigned connection_count;

/* Every progress call reads this, so it shares no cache line with a lock. */
static struct {
    _Alignas(64) atomic_bool is_wanted;
    _Atomic pthread_t thread;
} stand_in;

/* Over `server`. It spins first: a stand-in's look is shorter than a sleep. */
static pthread_mutex_t turn = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;

static struct {
    uct_cuda_pool_loop_t loop;
    ucs_list_link_t active;
    ucs_list_link_t idle;
    uct_cuda_pool_copier_t copier;
    uct_cuda_pool_poster_t poster;
    double last_event;
    bool has_spare_cpu;
    uct_cuda_pool_packet_t packet;
} server;

static void move_to(connection_t *connection, ucs_list_link_t *list)
{
    ucs_list_del(&connection->state_link);
    ucs_list_add_tail(list, &connection->state_link);
}

static void take_turn(void)
{
    stand_in.is_wanted = false;
    pthread_mutex_lock(&turn);
}

static void on_readable(uct_cuda_pool_handler_t *handler)
{
    connection_t *connection = ucs_container_of(handler, connection_t, handler);

    take_turn();
    connection->is_readable = true;
    move_to(connection, &server.active);
    pthread_mutex_unlock(&turn);
}

static void close_connection(connection_t *connection)
{
    uct_cuda_pool_served_t *served, *next;

    ucs_list_for_each_safe(served, next, &connection->requests, link) {
        uct_cuda_pool_served_destroy(served);
    }

    if (connection->last_partner != NULL) {
        uct_cuda_pool_target_put(&connection->last_partner->target);
    }

    ucs_list_del(&connection->state_link);
    pthread_mutex_lock(&lock);
    ucs_list_del(&connection->link);
    --connection_count;
    pthread_mutex_unlock(&lock);
    uct_cuda_pool_loop_close(&server.loop, &connection->fd);
    uct_cuda_pool_mailbox_unmap(connection->mailbox);
    free(connection);
}

static void take_request(connection_t *connection, bool is_by_mail, double now)
{
    uct_cuda_pool_served_t *served = NULL;
    uct_cuda_pool_message_t request;
    ucs_status_t status;

    status = is_by_mail ? uct_cuda_pool_mailbox_read(connection->mailbox,
                                                     &server.packet, &request) :
                          uct_cuda_pool_socket_receive(connection->fd,
                                                       &server.packet, &request,
                                                       NULL);
    if (status == UCS_ERR_NO_PROGRESS) {
        connection->is_readable = false;
        return;
    }

    if ((status == UCS_OK) && (request.header.type == UCT_CUDA_POOL_MSG_WAKE)) {
        return;
    }

    if ((status == UCS_OK) && (request.header.type == UCT_CUDA_POOL_MSG_COPY)) {
        served = uct_cuda_pool_served_create(&request, &server.packet,
                                             &connection->last_partner);
    }

    if (served == NULL) {
        connection->is_closing = true;
        return;
    }

    served->is_by_mail = is_by_mail;
    server.last_event  = now;
    ucs_list_add_tail(&connection->requests, &served->link);
    ++connection->request_count;
}

static void take_requests(connection_t *connection, double now)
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
static bool may_copy(const connection_t *connection)
{
    return (connection->mailbox != NULL) ?
                   uct_cuda_pool_mailbox_begin_copies(connection->mailbox) :
                   !uct_cuda_pool_socket_is_hung_up(connection->fd);
}

static void post_copies(connection_t *connection)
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

        uct_cuda_pool_served_post(served, &server.copier, &server.poster);
        if (!served->is_posted) {
            return;
        }
    }
}

/* Returns whether any of its copies is under way. */
static bool finish_copies(connection_t *connection)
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
static bool open_mailbox(const connection_t *connection, double now)
{
    return (connection->mailbox == NULL) ||
           uct_cuda_pool_mailbox_open(connection->mailbox,
                                      now >= connection->spin_end);
}

static bool is_message(const uct_cuda_pool_served_t *served)
{
    return served->request.header.flags & UCT_CUDA_POOL_COPY_MESSAGE;
}

static double spin_after(const uct_cuda_pool_served_t *last)
{
    if (server.has_spare_cpu) {
        return LONG_REQUEST_SPIN;
    }

    /* The thread that waits for a message to end needs the only CPU. */
    return is_message(last) ? 0 : REQUEST_SPIN;
}

/* In order. A slow reader delays only itself, since nothing is held by now. */
static void send_replies(connection_t *connection, double now)
{
    uct_cuda_pool_mailbox_t *mailbox = connection->mailbox;
    uct_cuda_pool_served_t *served, *next;
    ucs_status_t status;

    ucs_list_for_each_safe(served, next, &connection->requests, link) {
        if (!served->is_posted || uct_cuda_pool_served_is_copying(served)) {
            return;
        }

        if (connection->request_count == 1) {
            connection->spin_end = now + spin_after(served);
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

        server.last_event = now;
        ucs_list_del(&served->link);
        --connection->request_count;
        uct_cuda_pool_served_destroy(served);
    }
}

static void conclude(connection_t *connection, double now)
{
    connection->is_copying = finish_copies(connection);
    if (!connection->is_closing) {
        send_replies(connection, now);
    }

    if (!connection->is_closing && (connection->request_count == 0) &&
        !connection->is_readable && open_mailbox(connection, now) &&
        (now >= connection->spin_end)) {
        move_to(connection, &server.idle);
    }
}

static void serve_active(double now)
{
    connection_t *connection, *next;

    ucs_list_for_each(connection, &server.active, state_link) {
        take_requests(connection, now);
        post_copies(connection);
    }

    uct_cuda_pool_copier_launch(&server.copier);
    if (uct_cuda_pool_copier_progress(&server.copier) > 0) {
        server.last_event = now = uct_cuda_pool_now();
    }

    ucs_list_for_each_safe(connection, next, &server.active, state_link) {
        conclude(connection, now);
    }
}

/* One connection each time, so that progress costs the same with any number. */
static bool find_mail(void)
{
    connection_t *connection;
    bool is_asked;

    if (ucs_list_is_empty(&server.idle)) {
        return false;
    }

    connection = ucs_list_head(&server.idle, connection_t, state_link);
    is_asked   = (connection->mailbox != NULL) &&
               uct_cuda_pool_mailbox_is_asked(connection->mailbox);
    move_to(connection, is_asked ? &server.active : &server.idle);
    return is_asked;
}

/* One thread at a time, or each would take the lock from the others' caches. */
static bool is_stand_in(void)
{
    static _Thread_local unsigned calls;

    if (!stand_in.is_wanted || uct_cuda_pool_self.is_forked) {
        return false;
    }

    if (!pthread_equal(stand_in.thread, pthread_self()) &&
        (calls++ % STAND_IN_PERIOD == 0)) {
        stand_in.thread = pthread_self();
    }

    return pthread_equal(stand_in.thread, pthread_self());
}

/*
 * Waking the thread takes longer than a small copy, so a worker that is polling
 * serves the mail meanwhile. The thread finishes whatever it leaves.
 */
static unsigned on_worker_progress(void *arg)
{
    bool has_found_mail;

    if (!is_stand_in() || (pthread_mutex_trylock(&turn) != 0)) {
        return 0;
    }

    has_found_mail = stand_in.is_wanted && find_mail();
    if (stand_in.is_wanted && !ucs_list_is_empty(&server.active)) {
        serve_active(uct_cuda_pool_now());
    }
    pthread_mutex_unlock(&turn);

    /* The initiator may be stopped before it has sent its WAKE. */
    if (has_found_mail) {
        uct_cuda_pool_loop_wake(&server.loop);
    }

    return 0;
}

/* Returns whether any work is left. */
static bool serve_as_thread(double now)
{
    connection_t *connection, *next;

    serve_active(now);

    /* A stand-in must not: the thread may have an event for the connection. */
    ucs_list_for_each_safe(connection, next, &server.active, state_link) {
        if (connection->is_closing && !connection->is_copying) {
            close_connection(connection);
        }
    }

    return !ucs_list_is_empty(&server.active) ||
           (server.copier.batch_count > 0);
}

static double next_turn(double now)
{
    double pause;

    if (now - server.last_event < COPY_SPIN) {
        return now;
    }

    /* An initiator that is stopped may be waited for a long time. */
    pause = (server.copier.batch_count > 0) ?
                    NAP :
                    uct_cuda_pool_backoff(now - server.last_event);
    if (pause >= COPY_SPIN) {
        return now + pause;
    }

    usleep((useconds_t)(pause * 1e6));
    return now;
}

static double tick(double now)
{
    double deadline = UCT_CUDA_POOL_NEVER;

    take_turn();
    if (serve_as_thread(now)) {
        deadline = next_turn(now);
    } else {
        stand_in.is_wanted = !ucs_list_is_empty(&server.idle);
    }
    pthread_mutex_unlock(&turn);

    return deadline;
}

static bool has_several_cpus(void)
{
    cpu_set_t cpus;

    return (sched_getaffinity(0, sizeof(cpus), &cpus) == 0) &&
           (CPU_COUNT(&cpus) > 1);
}

static bool add_connection(int fd, int mailbox_fd)
{
    connection_t *connection;

    if (connection_count == MAX_CONNECTIONS) {
        uct_cuda_pool_warn("refused to copy for a peer: the limit is %d "
                           "connections",
                           MAX_CONNECTIONS);
        return false;
    }

    if (!server.loop.thread.is_started) {
        server.has_spare_cpu = has_several_cpus();
        ucs_list_head_init(&server.active);
        ucs_list_head_init(&server.idle);
        ucs_list_head_init(&server.copier.queues);
        if (uct_cuda_pool_loop_start(&server.loop, "cuda_pool_relay", tick) !=
            UCS_OK) {
            return false;
        }

        uct_cuda_pool_pollers_set(on_worker_progress);
    }

    connection = uct_cuda_pool_calloc(sizeof(*connection), "a connection");
    if (connection == NULL) {
        return false;
    }

    connection->handler.on_ready = on_readable;
    connection->fd               = fd;
    connection->mailbox =
            (mailbox_fd >= 0) ? uct_cuda_pool_mailbox_map(mailbox_fd) : NULL;
    ucs_list_head_init(&connection->requests);
    ucs_list_head_init(&connection->state_link);
    if (uct_cuda_pool_loop_watch(&server.loop, fd, &connection->handler) !=
        UCS_OK) {
        uct_cuda_pool_mailbox_unmap(connection->mailbox);
        free(connection);
        return false;
    }

    ucs_list_add_tail(&connections, &connection->link);
    ++connection_count;
    return true;
}

void uct_cuda_pool_relay_serve(int fd, int mailbox_fd)
{
    pthread_mutex_lock(&lock);
    if (!add_connection(fd, mailbox_fd)) {
        uct_cuda_pool_fd_close(&fd);
    }
    pthread_mutex_unlock(&lock);
}

void uct_cuda_pool_relay_server_halt(double deadline)
{
    if (server.loop.thread.is_started) {
        uct_cuda_pool_loop_stop(&server.loop, deadline);
        stand_in.is_wanted = false;
    }
}

void uct_cuda_pool_relay_server_stop(void)
{
    connection_t *connection, *next;

    if (!server.loop.thread.is_started) {
        return;
    }

    uct_cuda_pool_relay_server_halt(UCT_CUDA_POOL_NEVER);
    uct_cuda_pool_pollers_set(NULL);
    uct_cuda_pool_copier_cleanup(&server.copier);
    ucs_list_for_each_safe(connection, next, &connections, link) {
        close_connection(connection);
    }

    uct_cuda_pool_loop_cleanup(&server.loop);
}
