/* SPDX-License-Identifier: BSD-3-Clause */

/* Two kernels: one copies as the transport's does, one keeps the GPU busy. */

#ifndef CONTRACT_KERNELS_H
#define CONTRACT_KERNELS_H

#include "gpu.h"

#include <cuda_pool/copy/kernel_args.h>

CUmodule load_kernels();

CUresult launch_copy(CUmodule module, uct_cuda_pool_kernel_args_t arguments,
                     unsigned blocks = 1, CUstream stream = nullptr);

/* Copies with a kernel of the current context, and waits for it. */
CUresult copy_by_kernel(CUdeviceptr to, CUdeviceptr from, size_t size);

/* Keeps a kernel running in a stream of its own. */
class BusyStream {
public:
    explicit BusyStream(unsigned flags = CU_STREAM_NON_BLOCKING);
    BusyStream(const BusyStream &)            = delete;
    BusyStream &operator=(const BusyStream &) = delete;
    ~BusyStream();

    /* Lets the kernel end. */
    void release();

    CUmodule module;
    CUstream stream;

private:
    uint32_t *m_flag;
};

/* Whether `call` waits for a kernel that runs in another stream. */
bool waits_for_kernels(const std::function<CUresult()> &call);

#endif
