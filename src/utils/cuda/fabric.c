/* SPDX-License-Identifier: BSD-3-Clause */

/* Whether fabric handles really work in this process. */

#include "context.h"
#include "vmm.h"

#include <pthread.h>

static CUresult verdict = CUDA_ERROR_NO_DEVICE;

static void probe(void)
{
    CUmemFabricHandle handle;
    cuda_util_scope_t scope;
    cuda_util_vmm_t chunk;
    int device;

    verdict = cuda_util_scope_enter(NULL, &scope);
    if (verdict != CUDA_SUCCESS) {
        return;
    }

    /* None of these calls creates a context. */
    device  = cuda_util_context_current_device();
    verdict = cuda_util_vmm_alloc((device < 0) ? 0 : device, 1,
                                  CU_MEM_HANDLE_TYPE_FABRIC, &chunk);
    if (verdict == CUDA_SUCCESS) {
        verdict = cuda_util_vmm_export(chunk.address, CU_MEM_HANDLE_TYPE_FABRIC,
                                       &handle);
        (void)cuda_util_vmm_free(&chunk);
    }

    cuda_util_scope_leave(&scope);
}

int cuda_util_fabric_probe(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, probe);
    return verdict;
}
