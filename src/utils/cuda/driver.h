/* SPDX-License-Identifier: BSD-3-Clause */

/* The CUDA driver, opened at run time. */

#ifndef CUDA_UTIL_DRIVER_H
#define CUDA_UTIL_DRIVER_H

#include <cuda.h>

#ifdef __cplusplus
extern "C" {
#endif

/* cuda.h maps some of these names to a versioned symbol; the table follows. */
#define CUDA_UTIL_DRIVER_FUNCTIONS(_) \
    _(cuInit) \
    _(cuDriverGetVersion) \
    _(cuGetErrorName) \
    _(cuDeviceGetCount) \
    _(cuDeviceGetName) \
    _(cuDeviceGetUuid_v2) \
    _(cuDeviceGetAttribute) \
    _(cuDeviceCanAccessPeer) \
    _(cuDeviceGetDefaultMemPool) \
    _(cuDeviceGetMemPool) \
    _(cuDeviceSetMemPool) \
    _(cuDevicePrimaryCtxGetState) \
    _(cuDevicePrimaryCtxRetain) \
    _(cuDevicePrimaryCtxRelease) \
    _(cuCtxGetCurrent) \
    _(cuCtxSetCurrent) \
    _(cuCtxPushCurrent) \
    _(cuCtxPopCurrent) \
    _(cuCtxGetDevice) \
    _(cuCtxGetId) \
    _(cuCtxSynchronize) \
    _(cuCtxEnablePeerAccess) \
    _(cuThreadExchangeStreamCaptureMode) \
    _(cuPointerGetAttributes) \
    _(cuMemGetInfo) \
    _(cuMemAlloc) \
    _(cuMemAllocManaged) \
    _(cuMemFree) \
    _(cuMemHostAlloc) \
    _(cuMemFreeHost) \
    _(cuIpcGetMemHandle) \
    _(cuIpcOpenMemHandle) \
    _(cuIpcCloseMemHandle) \
    _(cuMemPoolCreate) \
    _(cuMemPoolDestroy) \
    _(cuMemPoolGetAttribute) \
    _(cuMemPoolSetAttribute) \
    _(cuMemPoolGetAccess) \
    _(cuMemPoolSetAccess) \
    _(cuMemPoolExportToShareableHandle) \
    _(cuMemPoolImportFromShareableHandle) \
    _(cuMemPoolExportPointer) \
    _(cuMemPoolImportPointer) \
    _(cuMemAllocAsync) \
    _(cuMemAllocFromPoolAsync) \
    _(cuMemFreeAsync) \
    _(cuMemGetAllocationGranularity) \
    _(cuMemAddressReserve) \
    _(cuMemAddressFree) \
    _(cuMemCreate) \
    _(cuMemRelease) \
    _(cuMemMap) \
    _(cuMemUnmap) \
    _(cuMemSetAccess) \
    _(cuMemRetainAllocationHandle) \
    _(cuMemExportToShareableHandle) \
    _(cuMemImportFromShareableHandle) \
    _(cuMemcpyAsync) \
    _(cuMemcpy2DAsync) \
    _(cuMemcpyDtoDAsync) \
    _(cuMemcpyDtoHAsync) \
    _(cuMemcpyHtoDAsync) \
    _(cuMemsetD8Async) \
    _(cuStreamCreate) \
    _(cuStreamCreateWithPriority) \
    _(cuStreamDestroy) \
    _(cuStreamIsCapturing) \
    _(cuStreamQuery) \
    _(cuStreamSynchronize) \
    _(cuStreamWriteValue64) \
    _(cuEventCreate) \
    _(cuEventDestroy) \
    _(cuEventRecord) \
    _(cuEventQuery) \
    _(cuEventSynchronize) \
    _(cuLaunchHostFunc) \
    _(cuLaunchKernel) \
    _(cuModuleLoadData) \
    _(cuModuleGetFunction)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a member's name */
#define CUDA_UTIL_DRIVER_MEMBER(_name) __typeof__(&_name) _name;

typedef struct {
    CUDA_UTIL_DRIVER_FUNCTIONS(CUDA_UTIL_DRIVER_MEMBER)
} cuda_util_driver_t;

/* Usable once cuda_util_driver_open() has succeeded. */
extern cuda_util_driver_t cuda_driver;

/*
 * Loads and initializes the driver, once per process.
 * Returns NULL on success, and otherwise the reason.
 */
const char *cuda_util_driver_open(void);

/* The name of a driver error, such as "CUDA_ERROR_OUT_OF_MEMORY". */
const char *cuda_util_driver_error(CUresult result);

#ifdef __cplusplus
}
#endif

#endif
