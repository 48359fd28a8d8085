/* SPDX-License-Identifier: BSD-3-Clause */

#include "poller.h"

#include <cuda_pool/base/identity.h>
#include <cuda_pool/base/log.h>

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static UCS_LIST_HEAD(pollers);
static ucs_callback_t on_progress;

/* Not uct_worker_progress_register_safe(), which takes the worker's lock. */
static void enable(uct_cuda_pool_poller_t *poller)
{
    uct_cuda_pool_assert(on_progress != NULL);
    poller->callback_id = ucx.ucs_callbackq_add_safe(
            &poller->worker->progress_q, on_progress, NULL);
}

void uct_cuda_pool_poller_add(uct_cuda_pool_poller_t *poller,
                              uct_worker_h worker)
{
    poller->worker      = worker;
    poller->callback_id = UCS_CALLBACKQ_ID_NULL;

    pthread_mutex_lock(&lock);
    ucs_list_add_tail(&pollers, &poller->link);
    if (on_progress != NULL) {
        enable(poller);
    }
    pthread_mutex_unlock(&lock);
}

void uct_cuda_pool_poller_remove(uct_cuda_pool_poller_t *poller)
{
    if (poller->worker == NULL) {
        return;
    }

    /* The lock's holder may not have survived the fork. */
    if (!uct_cuda_pool_self.is_forked) {
        pthread_mutex_lock(&lock);
        ucs_list_del(&poller->link);
        pthread_mutex_unlock(&lock);
    }

    if (poller->callback_id != UCS_CALLBACKQ_ID_NULL) {
        ucx.ucs_callbackq_remove_safe(&poller->worker->progress_q,
                                      poller->callback_id);
    }
}

void uct_cuda_pool_pollers_set(ucs_callback_t callback)
{
    uct_cuda_pool_poller_t *poller;

    pthread_mutex_lock(&lock);
    on_progress = callback;
    ucs_list_for_each(poller, &pollers, link) {
        enable(poller);
    }
    pthread_mutex_unlock(&lock);
}
