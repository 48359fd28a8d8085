/* SPDX-License-Identifier: BSD-3-Clause */

#include "cuda_util.h"

const char *cuda_util_kind_name(cuda_util_kind_t kind)
{
    static const char *const names[] = {[CUDA_UTIL_KIND_HOST]    = "host",
                                        [CUDA_UTIL_KIND_PLAIN]   = "plain",
                                        [CUDA_UTIL_KIND_POOL]    = "pool",
                                        [CUDA_UTIL_KIND_VMM]     = "vmm",
                                        [CUDA_UTIL_KIND_MANAGED] = "managed"};

    return ((unsigned)kind <= CUDA_UTIL_KIND_MANAGED) ? names[kind] : "unknown";
}
