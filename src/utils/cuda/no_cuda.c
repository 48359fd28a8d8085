/* SPDX-License-Identifier: BSD-3-Clause */

/* The library as built --without-cuda: a machine with no devices. */

#include "cuda_util.h"

#include <stddef.h>

enum {
    RESULT_SUCCESS   = 0,
    RESULT_NO_DEVICE = 100
};

const char *cuda_util_unavailable_reason(void)
{
    return "built without CUDA";
}

const char *cuda_util_error_name(int result)
{
    return (result == RESULT_SUCCESS) ? "CUDA_SUCCESS" :
                                        cuda_util_unavailable_reason();
}

int cuda_util_device_count(void)
{
    return 0;
}

const cuda_util_device_t *cuda_util_device_get(int device)
{
    return NULL;
}

int cuda_util_device_find(const uint8_t uuid[CUDA_UTIL_UUID_SIZE])
{
    return -1;
}

bool cuda_util_device_can_access(int device, int owner)
{
    return false;
}

int cuda_util_fabric_probe(void)
{
    return RESULT_NO_DEVICE;
}

const cuda_util_links_t *cuda_util_links_get(void)
{
    static const cuda_util_links_t none;

    return &none;
}

int cuda_util_pointer_classify(uint64_t address, cuda_util_pointer_t *pointer)
{
    *pointer = (cuda_util_pointer_t){.kind = CUDA_UTIL_KIND_HOST, .device = -1};
    return RESULT_SUCCESS;
}

int cuda_util_context_of_device(int device, struct CUctx_st **context_p)
{
    return RESULT_NO_DEVICE;
}

int cuda_util_context_of_pointer(const cuda_util_pointer_t *pointer,
                                 struct CUctx_st **context_p)
{
    return RESULT_NO_DEVICE;
}

int cuda_util_scope_enter(struct CUctx_st *context, cuda_util_scope_t *scope)
{
    return RESULT_NO_DEVICE;
}

void cuda_util_scope_leave(const cuda_util_scope_t *scope)
{
}

int cuda_util_access_grant(cuda_util_access_t *access, int device)
{
    return RESULT_NO_DEVICE;
}

int cuda_util_access_revoke(cuda_util_access_t *access)
{
    return RESULT_SUCCESS;
}

bool cuda_util_workaround_set(cuda_util_workaround_t mode, void *libucp)
{
    return false;
}

bool cuda_util_workaround_admit(struct CUctx_st *context)
{
    return true;
}

void cuda_util_workaround_apply(void)
{
}
