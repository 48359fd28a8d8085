/* SPDX-License-Identifier: BSD-3-Clause */

/* Questions about contexts that create none. They need an open driver. */

#ifndef CUDA_UTIL_CONTEXT_H
#define CUDA_UTIL_CONTEXT_H

#include "cuda_util.h"
#include "driver.h"

/* The device of the thread's context, or -1. */
int cuda_util_context_current_device(void);

bool cuda_util_context_primary_is_active(int device);

#endif
