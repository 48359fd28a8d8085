/* SPDX-License-Identifier: BSD-3-Clause */

#include "identity.h"
#include "log.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

uct_cuda_pool_identity_t uct_cuda_pool_self;

ucs_status_t uct_cuda_pool_random(void *buffer, size_t size)
{
    if (getrandom(buffer, size, 0) != (ssize_t)size) {
        uct_cuda_pool_warn("getrandom failed: %s", strerror(errno));
        return UCS_ERR_IO_ERROR;
    }

    return UCS_OK;
}

ucs_status_t uct_cuda_pool_identity_renew(void)
{
    uct_cuda_pool_self.machine = ucx.ucs_get_system_id();
    return uct_cuda_pool_random(&uct_cuda_pool_self.id,
                                sizeof(uct_cuda_pool_self.id));
}
