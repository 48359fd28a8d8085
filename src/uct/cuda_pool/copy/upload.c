/* SPDX-License-Identifier: BSD-3-Clause */

#include "upload.h"

static CUresult copy_two_rows(uint64_t destination, const char *source,
                              size_t width, CUstream stream)
{
    const CUDA_MEMCPY2D rows = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                                .srcHost       = source,
                                .srcPitch      = width,
                                .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                .dstDevice     = destination,
                                .dstPitch      = width,
                                .WidthInBytes  = width,
                                .Height        = 2};

    return cuda_driver.cuMemcpy2DAsync(&rows, stream);
}

CUresult uct_cuda_pool_upload(ucs_log_level_t level, uint64_t destination,
                              const char *source, size_t length,
                              CUstream stream)
{
    CUresult result = copy_two_rows(destination, source, length / 2, stream);

    /* An odd byte goes with the one before it. */
    if ((result == CUDA_SUCCESS) && (length % 2 != 0)) {
        result = copy_two_rows(destination + length - 2, source + length - 2, 1,
                               stream);
    }

    return uct_cuda_pool_log_result(level, "cuMemcpy2DAsync", result);
}
