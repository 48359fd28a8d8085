/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The usual calls of the CUDA runtime, on the driver's. The two share their
 * handles and the numbers of these errors, so the driver's types serve.
 */

#include <cuda.h>

#include <atomic>

namespace {

constexpr int MAX_DEVICES = 16;

std::atomic<CUcontext> primaries[MAX_DEVICES];
thread_local CUresult last_error;

CUresult remember(CUresult result)
{
    if ((result != CUDA_SUCCESS) && (result != CUDA_ERROR_NOT_READY)) {
        last_error = result;
    }

    return result;
}

/* Holds one reference to the primary context, and restarts it after a reset. */
CUresult use_device(int device)
{
    CUcontext context;
    CUresult result = cuInit(0);

    if (result == CUDA_SUCCESS) {
        result = cuDevicePrimaryCtxRetain(&context, device);
    }
    if (result != CUDA_SUCCESS) {
        return result;
    }

    if (primaries[device].exchange(context) != nullptr) {
        cuDevicePrimaryCtxRelease(device);
    }

    return cuCtxSetCurrent(context);
}

CUresult ensure_context()
{
    CUcontext context = nullptr;
    CUdevice device;

    if (cuCtxGetDevice(&device) == CUDA_SUCCESS) {
        return CUDA_SUCCESS;
    }

    cuCtxGetCurrent(&context);
    for (device = MAX_DEVICES - 1; device > 0; --device) {
        if ((context != nullptr) && (primaries[device] == context)) {
            break;
        }
    }

    return use_device(device);
}

CUdevice current_device()
{
    CUdevice device = 0;

    cuCtxGetDevice(&device);
    return device;
}

CUresult count_devices(int *count)
{
    CUresult result = cuInit(0);

    *count = 0;
    return (result == CUDA_SUCCESS) ? cuDeviceGetCount(count) : result;
}

CUresult enable_peer(int device, unsigned flags)
{
    CUcontext own;
    CUresult result;

    cuCtxGetCurrent(&own);
    result = use_device(device);
    cuCtxSetCurrent(own);
    return (result == CUDA_SUCCESS) ?
                   cuCtxEnablePeerAccess(primaries[device], flags) :
                   result;
}

} // namespace

#define RUNTIME_EXPORT extern "C" __attribute__((visibility("default")))

/* Defines a function that makes one call with a context current. */
#define FORWARD(_name, _parameters, _call) \
    RUNTIME_EXPORT CUresult _name _parameters \
    { \
        CUresult result = ensure_context(); \
\
        return remember((result == CUDA_SUCCESS) ? (_call) : result); \
    }

RUNTIME_EXPORT CUresult cudaGetDeviceCount(int *count)
{
    return remember(count_devices(count));
}

RUNTIME_EXPORT CUresult cudaSetDevice(int device)
{
    return remember(use_device(device));
}

RUNTIME_EXPORT CUresult cudaGetDevice(int *device)
{
    *device = current_device();
    return CUDA_SUCCESS;
}

RUNTIME_EXPORT CUresult cudaDriverGetVersion(int *version)
{
    return cuDriverGetVersion(version);
}

RUNTIME_EXPORT CUresult cudaPeekAtLastError()
{
    return last_error;
}

RUNTIME_EXPORT CUresult cudaGetLastError()
{
    CUresult error = last_error;

    last_error = CUDA_SUCCESS;
    return error;
}

RUNTIME_EXPORT const char *cudaGetErrorString(CUresult error)
{
    const char *text;

    return (cuGetErrorString(error, &text) == CUDA_SUCCESS) ? text :
                                                              "unknown error";
}

RUNTIME_EXPORT const char *cudaGetErrorName(CUresult error)
{
    const char *name;

    return (cuGetErrorName(error, &name) == CUDA_SUCCESS) ? name : "unknown";
}

// clang-format off
FORWARD(cudaDeviceSynchronize, (), cuCtxSynchronize())
FORWARD(cudaDeviceReset, (), cuDevicePrimaryCtxReset(current_device()))
FORWARD(cudaDeviceGetAttribute, (int *value, CUdevice_attribute attribute, int device),
        cuDeviceGetAttribute(value, attribute, device))
FORWARD(cudaDeviceCanAccessPeer, (int *can, int device, int peer),
        cuDeviceCanAccessPeer(can, device, peer))
FORWARD(cudaDeviceEnablePeerAccess, (int peer, unsigned flags),
        enable_peer(peer, flags))
FORWARD(cudaMemGetInfo, (size_t *available, size_t *total),
        cuMemGetInfo(available, total))

FORWARD(cudaMalloc, (CUdeviceptr *address, size_t size),
        (size > 0) ? cuMemAlloc(address, size) : cuMemFree(*address = 0))
FORWARD(cudaMallocManaged, (CUdeviceptr *address, size_t size, unsigned flags),
        cuMemAllocManaged(address, size, flags))
FORWARD(cudaFree, (CUdeviceptr address), cuMemFree(address))
FORWARD(cudaMallocHost, (void **address, size_t size),
        cuMemAllocHost(address, size))
FORWARD(cudaHostAlloc, (void **address, size_t size, unsigned flags),
        cuMemHostAlloc(address, size, flags))
FORWARD(cudaFreeHost, (void *address), cuMemFreeHost(address))
FORWARD(cudaHostRegister, (void *address, size_t size, unsigned flags),
        cuMemHostRegister(address, size, flags))
FORWARD(cudaHostUnregister, (void *address), cuMemHostUnregister(address))
FORWARD(cudaHostGetDevicePointer,
        (CUdeviceptr *on_device, void *on_host, unsigned flags),
        cuMemHostGetDevicePointer(on_device, on_host, flags))

FORWARD(cudaMallocAsync, (CUdeviceptr *address, size_t size, CUstream stream),
        cuMemAllocAsync(address, size, stream))
FORWARD(cudaMallocFromPoolAsync,
        (CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream),
        cuMemAllocFromPoolAsync(address, size, pool, stream))
FORWARD(cudaFreeAsync, (CUdeviceptr address, CUstream stream),
        cuMemFreeAsync(address, stream))
FORWARD(cudaMemPoolCreate,
        (CUmemoryPool *pool, const CUmemPoolProps *properties),
        cuMemPoolCreate(pool, properties))
FORWARD(cudaMemPoolDestroy, (CUmemoryPool pool), cuMemPoolDestroy(pool))
FORWARD(cudaMemPoolTrimTo, (CUmemoryPool pool, size_t keep),
        cuMemPoolTrimTo(pool, keep))
FORWARD(cudaMemPoolGetAttribute,
        (CUmemoryPool pool, CUmemPool_attribute attribute, void *value),
        cuMemPoolGetAttribute(pool, attribute, value))
FORWARD(cudaMemPoolSetAttribute,
        (CUmemoryPool pool, CUmemPool_attribute attribute, void *value),
        cuMemPoolSetAttribute(pool, attribute, value))
FORWARD(cudaDeviceGetDefaultMemPool, (CUmemoryPool *pool, int device),
        cuDeviceGetDefaultMemPool(pool, device))
FORWARD(cudaDeviceGetMemPool, (CUmemoryPool *pool, int device),
        cuDeviceGetMemPool(pool, device))
FORWARD(cudaDeviceSetMemPool, (int device, CUmemoryPool pool),
        cuDeviceSetMemPool(device, pool))

FORWARD(cudaMemcpy, (CUdeviceptr to, CUdeviceptr from, size_t size, int kind),
        cuMemcpy(to, from, size))
FORWARD(cudaMemcpyAsync,
        (CUdeviceptr to, CUdeviceptr from, size_t size, int kind,
         CUstream stream),
        cuMemcpyAsync(to, from, size, stream))
FORWARD(cudaMemset, (CUdeviceptr to, int value, size_t size),
        cuMemsetD8(to, value, size))
FORWARD(cudaMemsetAsync,
        (CUdeviceptr to, int value, size_t size, CUstream stream),
        cuMemsetD8Async(to, value, size, stream))

FORWARD(cudaStreamCreate, (CUstream *stream), cuStreamCreate(stream, 0))
FORWARD(cudaStreamCreateWithFlags, (CUstream *stream, unsigned flags),
        cuStreamCreate(stream, flags))
FORWARD(cudaStreamDestroy, (CUstream stream), cuStreamDestroy(stream))
FORWARD(cudaStreamQuery, (CUstream stream), cuStreamQuery(stream))
FORWARD(cudaStreamSynchronize, (CUstream stream), cuStreamSynchronize(stream))
FORWARD(cudaStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags),
        cuStreamWaitEvent(stream, event, flags))
FORWARD(cudaLaunchHostFunc, (CUstream stream, CUhostFn function, void *data),
        cuLaunchHostFunc(stream, function, data))
FORWARD(cudaEventCreate, (CUevent *event), cuEventCreate(event, 0))
FORWARD(cudaEventCreateWithFlags, (CUevent *event, unsigned flags),
        cuEventCreate(event, flags))
FORWARD(cudaEventDestroy, (CUevent event), cuEventDestroy(event))
FORWARD(cudaEventRecord, (CUevent event, CUstream stream),
        cuEventRecord(event, stream))
FORWARD(cudaEventQuery, (CUevent event), cuEventQuery(event))
FORWARD(cudaEventSynchronize, (CUevent event), cuEventSynchronize(event))
FORWARD(cudaEventElapsedTime, (float *milliseconds, CUevent start, CUevent end),
        cuEventElapsedTime(milliseconds, start, end))

/* Programs with device code load, and are told so when they try to use it. */
FORWARD(cudaGetSymbolSize, (), CUDA_ERROR_NOT_SUPPORTED)
FORWARD(cudaLaunchKernel, (), CUDA_ERROR_NOT_SUPPORTED)
FORWARD(__cudaLaunchKernel, (), CUDA_ERROR_NOT_SUPPORTED)
FORWARD(__cudaGetKernel, (), CUDA_ERROR_NOT_SUPPORTED)
FORWARD(__cudaPushCallConfiguration, (), CUDA_ERROR_NOT_SUPPORTED)
FORWARD(__cudaPopCallConfiguration, (), CUDA_ERROR_NOT_SUPPORTED)

RUNTIME_EXPORT void *__cudaRegisterFatBinary(void *image) { return image; }
RUNTIME_EXPORT void __cudaRegisterFatBinaryEnd() {}
RUNTIME_EXPORT void __cudaUnregisterFatBinary() {}
RUNTIME_EXPORT void __cudaRegisterFunction() {}
RUNTIME_EXPORT void __cudaRegisterVar() {}
// clang-format on
