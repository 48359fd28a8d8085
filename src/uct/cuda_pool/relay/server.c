/* SPDX-License-Identifier: BSD-3-Clause */

#include "server.h"
#include "job.h"
#include "mailbox.h"

#include <cuda_pool/agent/descriptor.h>
#include <cuda_pool/base/clock.h>
#include <cuda_pool/base/log.h>

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_CONNECTIONS 1024

/* Requests that are waiting together share their kernel launches. */
#define JOBS_PER_ROUND 64

/*
 * Waking up costs more than a small copy, so poll this long before sleeping.
 * Never yield: under mpirun we share a core with a thread that only spins.
 */
#define REQUEST_SPIN 100e-6
#define COPY_SPIN    1e-3
#define NAP_US       50

typedef struct {
    ucs_list_link_t link;
    uct_cuda_pool_thread_t thread;
    int fd;
    uct_cuda_pool_mailbox_t *mailbox; /* may be NULL */
    bool has_mail;                    /* the round's only request came by it */
    uct_cuda_pool_crew_t crew;
    uct_cuda_pool_vouchers_t vouchers;
    uct_cuda_pool_job_t jobs[JOBS_PER_ROUND];
} connection_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static UCS_LIST_HEAD(connections);

static ucs_status_t receive(const connection_t *connection, double deadline,
                            uct_cuda_pool_job_t *job)
{
    ucs_status_t status =
            connection->has_mail ?
                    uct_cuda_pool_mailbox_read(connection->mailbox,
                                               &job->packet, &job->request) :
                    uct_cuda_pool_socket_receive(connection->fd, deadline,
                                                 &job->packet, &job->request,
                                                 NULL);

    return ((status == UCS_OK) &&
            (job->request.header.type != UCT_CUDA_POOL_MSG_COPY)) ?
                   UCS_ERR_UNSUPPORTED :
                   status;
}

static void spin_for_request(connection_t *connection)
{
    uct_cuda_pool_mailbox_t *mailbox = connection->mailbox;
    double spin_end                  = uct_cuda_pool_now() + REQUEST_SPIN;

    if (mailbox != NULL) {
        uct_cuda_pool_mailbox_open(mailbox);
    }

    while (((mailbox == NULL) || !uct_cuda_pool_mailbox_is_asked(mailbox)) &&
           !uct_cuda_pool_socket_is_readable(connection->fd) &&
           (uct_cuda_pool_now() < spin_end)) {
    }

    connection->has_mail =
            (mailbox != NULL) && uct_cuda_pool_mailbox_close(mailbox);
}

/* Returns how many requests have come; 0 ends the connection. */
static unsigned gather(connection_t *connection)
{
    unsigned count = 0;
    ucs_status_t status;

    spin_for_request(connection);
    status = receive(connection, UCT_CUDA_POOL_NEVER, connection->jobs);
    if (connection->has_mail) {
        return status == UCS_OK;
    }

    while ((status == UCS_OK) && (++count < JOBS_PER_ROUND)) {
        status = receive(connection, 0, &connection->jobs[count]);
    }

    return ((status == UCS_OK) || (status == UCS_ERR_TIMED_OUT)) ? count : 0;
}

static void await_copies(connection_t *connection)
{
    double spin_end = uct_cuda_pool_now() + COPY_SPIN;

    uct_cuda_pool_loader_run(&connection->crew.loader);
    while (connection->crew.copier.busy_batches > 0) {
        if ((uct_cuda_pool_copier_progress(&connection->crew.copier) == 0) &&
            (uct_cuda_pool_now() > spin_end)) {
            usleep(NAP_US);
        }
    }
}

/* An initiator that has given up may be using its buffers again. */
static bool is_awaited(const connection_t *connection)
{
    return (connection->has_mail &&
            uct_cuda_pool_mailbox_is_awaited(connection->mailbox)) ||
           !uct_cuda_pool_socket_is_hung_up(connection->fd);
}

static bool reply(const connection_t *connection,
                  const uct_cuda_pool_job_t *job)
{
    return (connection->has_mail &&
            uct_cuda_pool_mailbox_answer(connection->mailbox, &job->reply)) ||
           (uct_cuda_pool_socket_send(connection->fd, &job->reply, NULL,
                                      UCT_CUDA_POOL_NEVER) == UCS_OK);
}

static bool serve_round(connection_t *connection)
{
    unsigned count = gather(connection);
    uct_cuda_pool_job_t *job;
    bool is_wanted;

    ucs_carray_for_each(job, connection->jobs, count)
    {
        uct_cuda_pool_job_prepare(job, &connection->vouchers);
    }

    is_wanted = (count > 0) && is_awaited(connection);
    ucs_carray_for_each(job, connection->jobs, is_wanted ? count : 0)
    {
        uct_cuda_pool_job_start(job, &connection->crew);
    }

    await_copies(connection);
    ucs_carray_for_each(job, connection->jobs, count)
    {
        uct_cuda_pool_job_finish(job);
    }

    /* Nothing is held by now, so a slow reader delays only itself. */
    ucs_carray_for_each(job, connection->jobs, count)
    {
        is_wanted = is_wanted && reply(connection, job);
    }

    return is_wanted;
}

static void serve(void *arg)
{
    connection_t *connection = arg;

    uct_cuda_pool_copier_init(&connection->crew.copier);
    while (serve_round(connection)) {
    }

    /* Freeing the queues can wait for the GPU, and the initiator should not. */
    shutdown(connection->fd, SHUT_RDWR);
    uct_cuda_pool_copier_cleanup(&connection->crew.copier);
    uct_cuda_pool_loader_cleanup(&connection->crew.loader);
    uct_cuda_pool_mailbox_unmap(connection->mailbox);

    pthread_mutex_lock(&lock);
    pthread_detach(pthread_self());
    uct_cuda_pool_fd_close(&connection->fd);
    ucs_list_del(&connection->link);
    free(connection);
    pthread_mutex_unlock(&lock);
}

static bool start(int fd, int mailbox_fd)
{
    connection_t *connection;

    if (ucs_list_length(&connections) == MAX_CONNECTIONS) {
        uct_cuda_pool_warn("refused to copy for a peer: the limit is %d "
                           "connections",
                           MAX_CONNECTIONS);
        return false;
    }

    /* Not zeroed: most pages of its packets are never touched. */
    connection = malloc(sizeof(*connection));
    if (connection == NULL) {
        uct_cuda_pool_error("out of host memory for a connection");
        return false;
    }

    connection->fd   = fd;
    connection->crew = (uct_cuda_pool_crew_t){.loader.is_owner = true};
    connection->mailbox =
            (mailbox_fd >= 0) ? uct_cuda_pool_mailbox_map(mailbox_fd) : NULL;
    memset(&connection->vouchers, 0, sizeof(connection->vouchers));
    if (uct_cuda_pool_thread_start(&connection->thread, "cuda_pool_relay",
                                   serve, connection) != UCS_OK) {
        uct_cuda_pool_mailbox_unmap(connection->mailbox);
        free(connection);
        return false;
    }

    ucs_list_add_tail(&connections, &connection->link);
    return true;
}

void uct_cuda_pool_relay_serve(int fd, int mailbox_fd)
{
    pthread_mutex_lock(&lock);
    if (!start(fd, mailbox_fd)) {
        uct_cuda_pool_fd_close(&fd);
    }
    pthread_mutex_unlock(&lock);
}

void uct_cuda_pool_relay_server_stop(double deadline)
{
    const connection_t *connection;

    pthread_mutex_lock(&lock);
    ucs_list_for_each(connection, &connections, link) {
        shutdown(connection->fd, SHUT_RDWR);
    }

    while (!ucs_list_is_empty(&connections) &&
           (uct_cuda_pool_now() < deadline)) {
        pthread_mutex_unlock(&lock);
        usleep(NAP_US);
        pthread_mutex_lock(&lock);
    }
    pthread_mutex_unlock(&lock);
}
