/* SPDX-License-Identifier: BSD-3-Clause */

#include "log.h"

#include <stdlib.h>

CUresult uct_cuda_pool_log_result(ucs_log_level_t level, const char *what,
                                  CUresult result)
{
    /* Cleaning up after the driver has shut down is no one's mistake. */
    if (result != CUDA_SUCCESS) {
        uct_cuda_pool_log(
                (result == CUDA_ERROR_DEINITIALIZED) ? UCS_LOG_LEVEL_DEBUG :
                                                       level,
                "%s failed: %s", what, cuda_util_driver_error(result));
    }

    return result;
}

void *uct_cuda_pool_calloc(size_t size, const char *what)
{
    void *memory = calloc(1, size);

    if (memory == NULL) {
        uct_cuda_pool_error("out of host memory for %s (%zu bytes)", what,
                            size);
    }

    return memory;
}
