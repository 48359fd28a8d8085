/* SPDX-License-Identifier: BSD-3-Clause */

/* Each kind of memory has its own way to let another device in. */

#include "cuda_util.h"
#include "driver.h"

static CUmemAccessDesc describe(int device, CUmemAccess_flags flags)
{
    return (CUmemAccessDesc){
            .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
            .flags    = flags};
}

static CUresult grant(const cuda_util_access_t *access, int device)
{
    CUmemAccessDesc desc = describe(device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    CUresult result;

    /* A new VMM mapping is closed even to its owner. */
    if (access->kind == CUDA_UTIL_KIND_VMM) {
        return cuda_driver.cuMemSetAccess(access->address, access->size, &desc,
                                          1);
    }

    if (device == access->owner) {
        return CUDA_SUCCESS;
    }

    if (access->kind == CUDA_UTIL_KIND_POOL) {
        return cuda_driver.cuMemPoolSetAccess(access->pool, &desc, 1);
    }

    result = cuda_driver.cuCtxEnablePeerAccess(access->context, 0);
    return (result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) ? CUDA_SUCCESS :
                                                                result;
}

int cuda_util_access_grant(cuda_util_access_t *access, int device)
{
    CUresult result;

    if (cuda_util_device_get(device) == NULL) {
        return CUDA_ERROR_INVALID_DEVICE;
    }

    if (access->granted & (UINT64_C(1) << device)) {
        return CUDA_SUCCESS;
    }

    /* A bad grant on an empty pool succeeds and breaks the next allocation. */
    if ((access->owner >= 0) &&
        !cuda_util_device_can_access(device, access->owner)) {
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    }

    result = grant(access, device);
    if (result == CUDA_SUCCESS) {
        access->granted |= UINT64_C(1) << device;
    }

    return result;
}

int cuda_util_access_revoke(cuda_util_access_t *access)
{
    CUresult first_failure = CUDA_SUCCESS;
    CUmemAccessDesc desc;
    CUresult result;

    if (access->kind != CUDA_UTIL_KIND_POOL) {
        return CUDA_SUCCESS;
    }

    /* One device per call: a call that names the owner is rejected whole. */
    for (int device = 0; device < cuda_util_device_count(); ++device) {
        if ((device == access->owner) ||
            !(access->granted & (UINT64_C(1) << device))) {
            continue;
        }

        desc   = describe(device, CU_MEM_ACCESS_FLAGS_PROT_NONE);
        result = cuda_driver.cuMemPoolSetAccess(access->pool, &desc, 1);
        if (result == CUDA_SUCCESS) {
            access->granted &= ~(UINT64_C(1) << device);
        } else if (first_failure == CUDA_SUCCESS) {
            first_failure = result;
        }
    }

    return first_failure;
}
