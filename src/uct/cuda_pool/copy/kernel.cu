/* SPDX-License-Identifier: BSD-3-Clause */

/* Copies many spans in one launch, a piece per block. */

#include "kernel_copy.h"

static __device__ uct_cuda_pool_span_t piece_of(uct_cuda_pool_span_t span,
                                                uint64_t index)
{
    const uint64_t offset = index * UCT_CUDA_POOL_PIECE_SIZE;

    return {span.destination + offset, span.source + offset,
            min(span.length - offset, UCT_CUDA_POOL_PIECE_SIZE)};
}

extern "C" __global__ void __launch_bounds__(UCT_CUDA_POOL_KERNEL_THREADS)
        uct_cuda_pool_copy_kernel(uct_cuda_pool_kernel_args_t args)
{
    __shared__ uint64_t listed[3];
    uct_cuda_pool_span_t span;

    if (args.list == nullptr) {
        span = piece_of(args.single, blockIdx.x);
    } else {
        /* The list is in host memory: cross the bus once per block. */
        if (threadIdx.x < 3) {
            listed[threadIdx.x] = reinterpret_cast<const volatile uint64_t *>(
                    args.list + blockIdx.x)[threadIdx.x];
        }

        __syncthreads();
        span = {listed[0], listed[1], listed[2]};
    }

    uct_cuda_pool_copy_share(span, threadIdx.x);

    if (args.done != nullptr) {
        __syncthreads();
        if (threadIdx.x == 0) {
            __threadfence_system();
            *static_cast<volatile uint64_t *>(args.done) = args.ticket;
        }
    }
}
