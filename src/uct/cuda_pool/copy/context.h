/* SPDX-License-Identifier: BSD-3-Clause */

/* The CUDA contexts that the transport works in, each with its kernel. */

#ifndef UCT_CUDA_POOL_CONTEXT_H
#define UCT_CUDA_POOL_CONTEXT_H

#include "kernel_args.h"

#include <cuda_pool/abi/ucx.h>
#include <cuda_pool/base/log.h>
#include <utils/cuda/cuda_util.h>
#include <utils/cuda/driver.h>

/* Lives as long as the process, also after the context itself has gone. */
typedef struct {
    ucs_list_link_t link;
    CUcontext handle;
    unsigned long long id; /* a reset keeps the handle and changes this */
    int device;
    CUfunction kernel;         /* NULL if it is off or did not load */
    cuda_util_access_t access; /* of other GPUs in this process to its memory */
} uct_cuda_pool_context_t;

/* The first call for a context loads the kernel, which waits for the GPU. */
uct_cuda_pool_context_t *uct_cuda_pool_context_get(CUcontext handle);

/* The context for the memory at `address`; NULL if that is not CUDA memory. */
uct_cuda_pool_context_t *
uct_cuda_pool_context_of_address(uint64_t address,
                                 cuda_util_pointer_t *pointer);

/*
 * The same, but `known`, which may be NULL, if that still serves. Finding a
 * context for pool or VMM memory takes a microsecond.
 */
uct_cuda_pool_context_t *
uct_cuda_pool_context_confirm(uct_cuda_pool_context_t *known, uint64_t address);

/* The ordinal of the GPU that UCP names, or -1. */
int uct_cuda_pool_device_of_hint(ucs_sys_device_t hint);

/*
 * The context that the next transfer will most likely use, given UCP's hint of
 * the device. NULL if the application has none.
 */
uct_cuda_pool_context_t *uct_cuda_pool_context_guess(ucs_sys_device_t hint);

bool uct_cuda_pool_context_is_alive(const uct_cuda_pool_context_t *context);

/* cuda_util_scope_enter(), which also fails if the context has gone. */
CUresult uct_cuda_pool_context_enter(const uct_cuda_pool_context_t *context,
                                     cuda_util_scope_t *scope);

/* The same for a transfer, with a failure logged at `level`. */
static inline CUresult
uct_cuda_pool_context_enter_logged(const uct_cuda_pool_context_t *context,
                                   ucs_log_level_t level,
                                   cuda_util_scope_t *scope)
{
    return uct_cuda_pool_log_result(
            level, "entering a transfer's context",
            uct_cuda_pool_context_enter(context, scope));
}

/* In the context, which has a kernel. A failure is logged as a diagnostic. */
CUresult uct_cuda_pool_context_launch(const uct_cuda_pool_context_t *context,
                                      uct_cuda_pool_kernel_args_t *args,
                                      unsigned blocks, CUstream stream);

/*
 * For freeing pool and VMM memory, which outlives a reset: enters the context,
 * or failing that any other, or none. False once the driver has shut down.
 */
bool uct_cuda_pool_context_enter_any(const uct_cuda_pool_context_t *context,
                                     cuda_util_scope_t *scope);

#endif
