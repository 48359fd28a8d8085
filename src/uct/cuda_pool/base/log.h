/* SPDX-License-Identifier: BSD-3-Clause */

/* UCX's log, through the bound library. */

#ifndef UCT_CUDA_POOL_LOG_H
#define UCT_CUDA_POOL_LOG_H

#include <cuda_pool/abi/ucx.h>
#include <utils/cuda/driver.h>

#define uct_cuda_pool_log(_level, _format, ...) \
    do { \
        ucs_log_component_config_t *_config = \
                &ucx.ucs_global_opts->log_component; \
        if (ucs_unlikely((_level) <= _config->log_level)) { \
            ucx.ucs_log_dispatch(__FILE__, __LINE__, __func__, (_level), \
                                 _config, "cuda_pool: " _format, \
                                 ##__VA_ARGS__); \
        } \
    } while (0)

#define uct_cuda_pool_error(...) \
    uct_cuda_pool_log(UCS_LOG_LEVEL_ERROR, __VA_ARGS__)
#define uct_cuda_pool_warn(...) \
    uct_cuda_pool_log(UCS_LOG_LEVEL_WARN, __VA_ARGS__)
#define uct_cuda_pool_diag(...) \
    uct_cuda_pool_log(UCS_LOG_LEVEL_DIAG, __VA_ARGS__)
#define uct_cuda_pool_info(...) \
    uct_cuda_pool_log(UCS_LOG_LEVEL_INFO, __VA_ARGS__)
#define uct_cuda_pool_debug(...) \
    uct_cuda_pool_log(UCS_LOG_LEVEL_DEBUG, __VA_ARGS__)

/* Calls the driver, and logs a failure at `_level`. Yields the CUresult. */
#define UCT_CUDA_POOL_CALL(_level, _function, ...) \
    uct_cuda_pool_log_result(UCS_LOG_LEVEL_##_level, #_function, \
                             cuda_driver._function(__VA_ARGS__))

/* Logs that `what` failed, if it did. Returns `result`. */
CUresult uct_cuda_pool_log_result(ucs_log_level_t level, const char *what,
                                  CUresult result);

/* Zeroed memory, or NULL with an error logged. */
void *uct_cuda_pool_calloc(size_t size, const char *what);

#endif
