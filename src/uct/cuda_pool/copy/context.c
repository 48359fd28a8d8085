/* SPDX-License-Identifier: BSD-3-Clause */

#include "context.h"

#include <cuda_pool/base/config.h>
#include <cuda_pool/base/fallback.h>
#include <cuda_pool/base/log.h>
#include <utils/cuda/context.h>

#include <pthread.h>
#include <stdlib.h>

static _Alignas(8) const unsigned char kernel_image[] = {
#include "kernel_image.inc"
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static UCS_LIST_HEAD(contexts);

static void load_kernel(uct_cuda_pool_context_t *context)
{
    CUmodule module;
    CUresult result = cuda_driver.cuModuleLoadData(&module, kernel_image);

    if (result == CUDA_SUCCESS) {
        result = cuda_driver.cuModuleGetFunction(&context->kernel, module,
                                                 UCT_CUDA_POOL_KERNEL_NAME);
    }

    if (result != CUDA_SUCCESS) {
        context->kernel = NULL;
        uct_cuda_pool_fallback(UCT_CUDA_POOL_CAUSE_NO_KERNEL,
                               cuda_util_driver_error(result));
    }
}

static uct_cuda_pool_context_t *add(CUcontext handle, unsigned long long id)
{
    uct_cuda_pool_context_t *context;
    cuda_util_scope_t scope;

    context = uct_cuda_pool_calloc(sizeof(*context), "a context");
    if ((context == NULL) ||
        (uct_cuda_pool_log_result(UCS_LOG_LEVEL_DIAG, "entering a context",
                                  cuda_util_scope_enter(handle, &scope)) !=
         CUDA_SUCCESS)) {
        free(context);
        return NULL;
    }

    context->handle = handle;
    context->id     = id;
    if (UCT_CUDA_POOL_CALL(DIAG, cuCtxGetDevice, &context->device) !=
        CUDA_SUCCESS) {
        free(context);
        context = NULL;
    } else {
        context->access = (cuda_util_access_t){.kind    = CUDA_UTIL_KIND_PLAIN,
                                               .owner   = context->device,
                                               .context = handle};
        if (uct_cuda_pool_config.kernel) {
            load_kernel(context);
        }

        ucs_list_add_tail(&contexts, &context->link);
    }

    cuda_util_scope_leave(&scope);
    return context;
}

uct_cuda_pool_context_t *uct_cuda_pool_context_get(CUcontext handle)
{
    uct_cuda_pool_context_t *context;
    unsigned long long id;

    if (UCT_CUDA_POOL_CALL(DIAG, cuCtxGetId, handle, &id) != CUDA_SUCCESS) {
        return NULL;
    }

    pthread_mutex_lock(&lock);
    ucs_list_for_each(context, &contexts, link) {
        if (context->id == id) {
            goto out_unlock;
        }
    }

    context = add(handle, id);
out_unlock:
    pthread_mutex_unlock(&lock);
    return context;
}

/* A live context that has been used before, on `device` unless that is -1. */
static uct_cuda_pool_context_t *find_known(int device)
{
    uct_cuda_pool_context_t *context;

    pthread_mutex_lock(&lock);
    ucs_list_for_each(context, &contexts, link) {
        if (((device < 0) || (context->device == device)) &&
            uct_cuda_pool_context_is_alive(context)) {
            goto out_unlock;
        }
    }

    context = NULL;
out_unlock:
    pthread_mutex_unlock(&lock);
    return context;
}

static bool is_in_use(int device)
{
    return (cuda_util_context_current_device() == device) ||
           cuda_util_context_primary_is_active(device);
}

static uct_cuda_pool_context_t *of_device(int device)
{
    /* Prefer one made by cuCtxCreate on another thread to a new primary. */
    uct_cuda_pool_context_t *known =
            is_in_use(device) ? NULL : find_known(device);
    CUcontext handle;

    if ((known != NULL) ||
        (uct_cuda_pool_log_result(UCS_LOG_LEVEL_DIAG, "finding a context",
                                  cuda_util_context_of_device(
                                          device, &handle)) != CUDA_SUCCESS)) {
        return known;
    }

    return uct_cuda_pool_context_get(handle);
}

static uct_cuda_pool_context_t *of_address(uct_cuda_pool_context_t *known,
                                           uint64_t address,
                                           cuda_util_pointer_t *pointer)
{
    uct_cuda_pool_log_result(UCS_LOG_LEVEL_DIAG, "cuPointerGetAttributes",
                             cuda_util_pointer_classify(address, pointer));
    if (pointer->kind == CUDA_UTIL_KIND_HOST) {
        return NULL;
    }

    if (pointer->context != NULL) {
        return uct_cuda_pool_context_get(pointer->context);
    }

    return ((known != NULL) && (known->device == pointer->device) &&
            uct_cuda_pool_context_is_alive(known)) ?
                   known :
                   of_device(pointer->device);
}

uct_cuda_pool_context_t *
uct_cuda_pool_context_of_address(uint64_t address, cuda_util_pointer_t *pointer)
{
    return of_address(NULL, address, pointer);
}

uct_cuda_pool_context_t *
uct_cuda_pool_context_confirm(uct_cuda_pool_context_t *known, uint64_t address)
{
    cuda_util_pointer_t pointer;

    return of_address(known, address, &pointer);
}

int uct_cuda_pool_device_of_hint(ucs_sys_device_t hint)
{
    const cuda_util_device_t *gpu;
    ucs_sys_bus_id_t bus_id;

    if ((hint == UCS_SYS_DEVICE_ID_UNKNOWN) ||
        (ucx.ucs_topo_get_device_bus_id(hint, &bus_id) != UCS_OK)) {
        return -1;
    }

    for (int device = 0; device < cuda_util_device_count(); ++device) {
        gpu = cuda_util_device_get(device);
        if ((bus_id.domain == gpu->pci_domain) &&
            (bus_id.bus == gpu->pci_bus) && (bus_id.slot == gpu->pci_slot)) {
            return device;
        }
    }

    return -1;
}

uct_cuda_pool_context_t *uct_cuda_pool_context_guess(ucs_sys_device_t hint)
{
    int device = uct_cuda_pool_device_of_hint(hint);
    uct_cuda_pool_context_t *context;

    if (device < 0) {
        device = cuda_util_context_current_device();
    }

    context = find_known(device);
    for (int i = 0; (context == NULL) && (i < cuda_util_device_count()); ++i) {
        if (((device < 0) || (device == i)) && is_in_use(i)) {
            context = of_device(i);
        }
    }

    return context;
}

static CUresult check(const uct_cuda_pool_context_t *context)
{
    unsigned long long id;
    CUresult result = cuda_driver.cuCtxGetId(context->handle, &id);

    return ((result == CUDA_SUCCESS) && (id != context->id)) ?
                   CUDA_ERROR_CONTEXT_IS_DESTROYED :
                   result;
}

bool uct_cuda_pool_context_is_alive(const uct_cuda_pool_context_t *context)
{
    return check(context) == CUDA_SUCCESS;
}

CUresult uct_cuda_pool_context_enter(const uct_cuda_pool_context_t *context,
                                     cuda_util_scope_t *scope)
{
    CUresult result = check(context);

    return (result == CUDA_SUCCESS) ?
                   (CUresult)cuda_util_scope_enter(context->handle, scope) :
                   result;
}

CUresult uct_cuda_pool_context_launch(const uct_cuda_pool_context_t *context,
                                      uct_cuda_pool_kernel_args_t *args,
                                      unsigned blocks, CUstream stream)
{
    void *parameters[] = {args};

    return UCT_CUDA_POOL_CALL(DIAG, cuLaunchKernel, context->kernel, blocks, 1,
                              1, UCT_CUDA_POOL_KERNEL_THREADS, 1, 1, 0, stream,
                              parameters, NULL);
}

bool uct_cuda_pool_context_enter_any(const uct_cuda_pool_context_t *context,
                                     cuda_util_scope_t *scope)
{
    if (!uct_cuda_pool_context_is_alive(context)) {
        context = uct_cuda_pool_context_guess(UCS_SYS_DEVICE_ID_UNKNOWN);
    }

    return cuda_util_scope_enter(context ? context->handle : NULL, scope) ==
           CUDA_SUCCESS;
}
