/* SPDX-License-Identifier: BSD-3-Clause */

#include "driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#define SYMBOL_NAME(_symbol) #_symbol

#define LOAD_FUNCTION(_name) \
    cuda_driver._name = load_function(library, SYMBOL_NAME(_name));

cuda_util_driver_t cuda_driver;

static char failure[256];

static void *load_function(void *library, const char *name)
{
    void *function = dlsym(library, name);

    if (function == NULL) {
        snprintf(failure, sizeof(failure),
                 "the driver lacks %s: CUDA 12.0 or later is needed", name);
    }

    return function;
}

static void open_once(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    CUresult result;

    if (library == NULL) {
        snprintf(failure, sizeof(failure), "%s", dlerror());
        return;
    }

    CUDA_UTIL_DRIVER_FUNCTIONS(LOAD_FUNCTION)
    if (failure[0] != '\0') {
        return;
    }

    result = cuda_driver.cuInit(0);
    if (result != CUDA_SUCCESS) {
        snprintf(failure, sizeof(failure), "cuInit failed: %s",
                 cuda_util_driver_error(result));
    }
}

const char *cuda_util_driver_open(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, open_once);
    return (failure[0] == '\0') ? NULL : failure;
}

const char *cuda_util_driver_error(CUresult result)
{
    const char *name;

    if (cuda_driver.cuGetErrorName(result, &name) != CUDA_SUCCESS) {
        return "an unknown CUDA error";
    }

    return name;
}
