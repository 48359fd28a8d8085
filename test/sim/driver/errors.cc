/* SPDX-License-Identifier: BSD-3-Clause */

/* Names of errors. These calls are neither counted nor failed. */

#include "entry.h"

namespace {

struct Error {
    CUresult code;
    const char *name;
    const char *text;
};

#define ERROR(_name, _text) \
    Error \
    { \
        CUDA_ERROR_##_name, "CUDA_ERROR_" #_name, _text \
    }

constexpr Error ERRORS[] = {
        {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
        ERROR(INVALID_VALUE, "invalid argument"),
        ERROR(OUT_OF_MEMORY, "out of memory"),
        ERROR(NOT_INITIALIZED, "initialization error"),
        ERROR(DEINITIALIZED, "driver shutting down"),
        ERROR(NO_DEVICE, "no device"),
        ERROR(INVALID_DEVICE, "invalid device ordinal"),
        ERROR(INVALID_IMAGE, "invalid kernel image"),
        ERROR(INVALID_CONTEXT, "invalid device context"),
        ERROR(MAP_FAILED, "mapping failed"),
        ERROR(ALREADY_MAPPED, "resource already mapped"),
        ERROR(NO_BINARY_FOR_GPU, "no kernel image for this device"),
        ERROR(PEER_ACCESS_UNSUPPORTED, "peer access is not supported"),
        ERROR(INVALID_PTX, "PTX compilation failed"),
        ERROR(OPERATING_SYSTEM, "system call failed"),
        ERROR(INVALID_HANDLE, "invalid resource handle"),
        ERROR(ILLEGAL_STATE, "not possible in this state"),
        ERROR(NOT_FOUND, "symbol not found"),
        ERROR(NOT_READY, "device not ready"),
        ERROR(ILLEGAL_ADDRESS, "illegal memory access"),
        ERROR(LAUNCH_OUT_OF_RESOURCES, "too many resources for a launch"),
        ERROR(PEER_ACCESS_ALREADY_ENABLED, "peer access is already enabled"),
        ERROR(PEER_ACCESS_NOT_ENABLED, "peer access is not enabled"),
        ERROR(CONTEXT_IS_DESTROYED, "context is destroyed"),
        ERROR(TOO_MANY_PEERS, "too many peers"),
        ERROR(HOST_MEMORY_ALREADY_REGISTERED,
              "host memory is already registered"),
        ERROR(HOST_MEMORY_NOT_REGISTERED, "host memory is not registered"),
        ERROR(LAUNCH_FAILED, "launch failed"),
        ERROR(NOT_PERMITTED, "operation not permitted"),
        ERROR(NOT_SUPPORTED, "operation not supported"),
        ERROR(STREAM_CAPTURE_UNSUPPORTED, "not permitted during a capture"),
        ERROR(STREAM_CAPTURE_INVALIDATED, "the capture failed earlier"),
        ERROR(STREAM_CAPTURE_IMPLICIT, "would wait for a capture"),
        ERROR(STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture"),
        ERROR(UNKNOWN, "unknown error"),
};

CUresult describe(CUresult code, const char *Error::*field, const char **text)
{
    SIM_REQUIRE(text != nullptr, INVALID_VALUE);
    *text = nullptr;
    for (const Error &error : ERRORS) {
        if (error.code == code) {
            *text = error.*field;
        }
    }

    return (*text != nullptr) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

} // namespace

SIM_API cuGetErrorName(CUresult code, const char **text)
{
    return describe(code, &Error::name, text);
}

SIM_API cuGetErrorString(CUresult code, const char **text)
{
    return describe(code, &Error::text, text);
}
