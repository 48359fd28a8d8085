/* SPDX-License-Identifier: BSD-3-Clause */

#include "descriptor.h"

#include <ucs/datastruct/khash.h>

#include <errno.h>
#include <pthread.h>
#include <unistd.h>

KHASH_SET_INIT_INT(descriptors)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static khash_t(descriptors) tracked;

void uct_cuda_pool_fd_lock(void)
{
    pthread_mutex_lock(&lock);
}

void uct_cuda_pool_fd_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

int uct_cuda_pool_fd_track(int fd)
{
    int outcome;

    if (fd < 0) {
        return -1;
    }

    kh_put(descriptors, &tracked, fd, &outcome);
    if (outcome == UCS_KH_PUT_FAILED) {
        close(fd);
        errno = ENOMEM;
        return -1;
    }

    return fd;
}

void uct_cuda_pool_fd_close(int *fd_p)
{
    khiter_t entry;

    if (*fd_p < 0) {
        return;
    }

    uct_cuda_pool_fd_lock();
    entry = kh_get(descriptors, &tracked, *fd_p);
    if (entry != kh_end(&tracked)) {
        kh_del(descriptors, &tracked, entry);
        close(*fd_p);
    }
    uct_cuda_pool_fd_unlock();
    *fd_p = -1;
}

void uct_cuda_pool_fd_close_inherited(void)
{
    khint32_t fd;

    kh_foreach_key(&tracked, fd, close((int)fd));
    kh_clear(descriptors, &tracked);
    uct_cuda_pool_fd_unlock();
}
