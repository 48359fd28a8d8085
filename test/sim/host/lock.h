/* SPDX-License-Identifier: BSD-3-Clause */

/* Scopes for a pthread mutex, which a forked child can start afresh. */

#ifndef CUDA_SIM_LOCK_H
#define CUDA_SIM_LOCK_H

#include <pthread.h>

namespace sim {

template <int (*Enter)(pthread_mutex_t *), int (*Leave)(pthread_mutex_t *)>
class MutexScope {
public:
    explicit MutexScope(pthread_mutex_t &mutex) : m_mutex(mutex)
    {
        Enter(&m_mutex);
    }

    MutexScope(const MutexScope &)            = delete;
    MutexScope &operator=(const MutexScope &) = delete;

    ~MutexScope()
    {
        Leave(&m_mutex);
    }

private:
    pthread_mutex_t &m_mutex;
};

using Locked   = MutexScope<pthread_mutex_lock, pthread_mutex_unlock>;
using Unlocked = MutexScope<pthread_mutex_unlock, pthread_mutex_lock>;

} // namespace sim

#endif
