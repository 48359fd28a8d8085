/* SPDX-License-Identifier: BSD-3-Clause */

#include "server.h"
#include "connection.h"
#include "poller.h"

#include <cuda_pool/base/clock.h>
#include <cuda_pool/base/descriptor.h>
#include <cuda_pool/base/identity.h>

#include <sched.h>
#include <unistd.h>

#define MAX_CONNECTIONS 1024

/* After this long with no event, the thread naps between its looks. */
#define COPY_SPIN 1e-3
#define NAP       50e-6

/* Progress calls after which a worker's thread takes over from another's. */
#define STAND_IN_PERIOD 1024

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
    uct_cuda_pool_connections_t common;
} server;

static void move_to(uct_cuda_pool_connection_t *connection,
                    ucs_list_link_t *list)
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
    uct_cuda_pool_connection_t *connection =
            ucs_container_of(handler, uct_cuda_pool_connection_t, handler);

    take_turn();
    connection->is_readable = true;
    move_to(connection, &server.active);
    pthread_mutex_unlock(&turn);
}

static void close_connection(uct_cuda_pool_connection_t *connection)
{
    uct_cuda_pool_connection_cleanup(connection);
    ucs_list_del(&connection->state_link);
    pthread_mutex_lock(&lock);
    ucs_list_del(&connection->link);
    --connection_count;
    pthread_mutex_unlock(&lock);
    uct_cuda_pool_loop_close(&server.loop, &connection->fd);
    free(connection);
}

static void serve_active(double now)
{
    uct_cuda_pool_connection_t *connection, *next;

    ucs_list_for_each(connection, &server.active, state_link) {
        uct_cuda_pool_connection_start(connection, now);
    }

    uct_cuda_pool_copier_launch(&server.common.copier);
    if (uct_cuda_pool_copier_progress(&server.common.copier) > 0) {
        server.common.last_event = now = uct_cuda_pool_now();
    }

    ucs_list_for_each_safe(connection, next, &server.active, state_link) {
        if (uct_cuda_pool_connection_conclude(connection, now)) {
            move_to(connection, &server.idle);
        }
    }
}

/* One connection each time, so that progress costs the same with any number. */
static bool find_mail(void)
{
    uct_cuda_pool_connection_t *connection;
    bool is_asked;

    if (ucs_list_is_empty(&server.idle)) {
        return false;
    }

    connection =
            ucs_list_head(&server.idle, uct_cuda_pool_connection_t, state_link);
    is_asked = (connection->mailbox != NULL) &&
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
    uct_cuda_pool_connection_t *connection, *next;

    serve_active(now);

    /* A stand-in must not: the thread may have an event for the connection. */
    ucs_list_for_each_safe(connection, next, &server.active, state_link) {
        if (connection->is_closing && !connection->is_copying) {
            close_connection(connection);
        }
    }

    return !ucs_list_is_empty(&server.active) ||
           (server.common.copier.batch_count > 0);
}

static double next_turn(double now)
{
    double pause;

    if (now - server.common.last_event < COPY_SPIN) {
        return now;
    }

    /* An initiator that is stopped may be waited for a long time. */
    pause = (server.common.copier.batch_count > 0) ?
                    NAP :
                    uct_cuda_pool_backoff(now - server.common.last_event);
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
    uct_cuda_pool_connection_t *connection;

    if (connection_count == MAX_CONNECTIONS) {
        uct_cuda_pool_warn("refused to copy for a peer: the limit is %d "
                           "connections",
                           MAX_CONNECTIONS);
        return false;
    }

    if (!server.loop.thread.is_started) {
        server.common.has_spare_cpu = has_several_cpus();
        ucs_list_head_init(&server.active);
        ucs_list_head_init(&server.idle);
        ucs_list_head_init(&server.common.copier.queues);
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

    uct_cuda_pool_connection_init(connection, &server.common, fd, mailbox_fd);
    connection->handler.on_ready = on_readable;
    ucs_list_head_init(&connection->state_link);
    if (uct_cuda_pool_loop_watch(&server.loop, fd, &connection->handler) !=
        UCS_OK) {
        uct_cuda_pool_connection_cleanup(connection);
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
    uct_cuda_pool_connection_t *connection, *next;

    if (!server.loop.thread.is_started) {
        return;
    }

    uct_cuda_pool_relay_server_halt(UCT_CUDA_POOL_NEVER);
    uct_cuda_pool_pollers_set(NULL);
    uct_cuda_pool_copier_cleanup(&server.common.copier);
    ucs_list_for_each_safe(connection, next, &connections, link) {
        close_connection(connection);
    }

    uct_cuda_pool_loop_cleanup(&server.loop);
}
