/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What a stack that embeds UCX does with the CUDA util library.
 *
 *   cc example.c $(pkg-config --cflags --libs ucx-cuda-util)
 */

#include <cuda_util.h>

#include <stdio.h>

/* Before ucp_mem_map(): whether UCX can be given this buffer. */
static bool admit(const void *buffer)
{
    cuda_util_pointer_t pointer;
    struct CUctx_st *context;
    int result;

    result = cuda_util_pointer_classify((uintptr_t)buffer, &pointer);
    if ((result == 0) && (pointer.kind != CUDA_UTIL_KIND_HOST)) {
        result = cuda_util_context_of_pointer(&pointer, &context);
        if ((result == 0) && !cuda_util_workaround_admit(context)) {
            fprintf(stderr, "this UCX serves one CUDA context only\n");
            return false;
        }
    }

    if (result != 0) {
        fprintf(stderr, "%s\n", cuda_util_error_name(result));
        return false;
    }

    printf("%p is %s memory\n", buffer, cuda_util_kind_name(pointer.kind));
    return true;
}

int main(void)
{
    static char buffer[64];
    bool is_pinning;

    if (cuda_util_device_count() == 0) {
        printf("no devices: %s\n", cuda_util_unavailable_reason());
    }

    for (int device = 0; device < cuda_util_device_count(); ++device) {
        printf("GPU %d: %s\n", device, cuda_util_device_get(device)->name);
    }

    is_pinning = cuda_util_workaround_set(CUDA_UTIL_WORKAROUND_AUTO, NULL);
    printf("pointer workaround: %s\n", is_pinning ? "on" : "off");
    if (!admit(buffer)) {
        return 1;
    }

    /* On the progress thread, before ucp_worker_progress(). */
    cuda_util_workaround_apply();
    return 0;
}
