/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Before 1.19, UCX's CUDA transports keep the first context they see and fail
 * on a thread that has none. The workaround pins one context for them.
 */

#include "cuda_util.h"
#include "driver.h"

#include <stdatomic.h>

static atomic_bool is_on;
static _Atomic(CUcontext) pinned;

bool cuda_util_workaround_set(cuda_util_workaround_t mode, void *libucp)
{
    pinned = NULL;
    is_on  = (cuda_util_device_count() > 0) &&
            ((mode == CUDA_UTIL_WORKAROUND_AUTO) ?
                     !cuda_util_ucx_is_multi_context(libucp) :
                     (mode == CUDA_UTIL_WORKAROUND_ON));
    return is_on;
}

bool cuda_util_workaround_admit(CUcontext context)
{
    CUcontext first = NULL;

    return !is_on || atomic_compare_exchange_strong(&pinned, &first, context) ||
           (first == context);
}

void cuda_util_workaround_apply(void)
{
    CUcontext context = pinned;
    CUcontext current;

    if ((context != NULL) &&
        (cuda_driver.cuCtxGetCurrent(&current) == CUDA_SUCCESS) &&
        (current == NULL)) {
        /* On failure UCX reports the missing context itself. */
        (void)cuda_driver.cuCtxSetCurrent(context);
    }
}
