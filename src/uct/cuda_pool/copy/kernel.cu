/* SPDX-License-Identifier: BSD-3-Clause */

/* Copies many spans in one launch, each block a piece at a time. */

#include "kernel_copy.h"

static __device__ uct_cuda_pool_span_t piece_of(uct_cuda_pool_span_t span,
                                                uint64_t index)
{
    const uint64_t offset = index * UCT_CUDA_POOL_PIECE_SIZE;

    return {span.destination + offset, span.source + offset,
            min(span.length - offset, UCT_CUDA_POOL_PIECE_SIZE)};
}

/* The list is in host memory: cross the bus once per piece, not per thread. */
static __device__ uct_cuda_pool_span_t
read_piece(const uct_cuda_pool_span_t *entry)
{
    __shared__ uint64_t words[3];

    if (threadIdx.x < 3) {
        words[threadIdx.x] =
                reinterpret_cast<const volatile uint64_t *>(entry)[threadIdx.x];
    }

    __syncthreads();
    return {words[0], words[1], words[2]};
}

static __device__ __forceinline__ void
copy_piece(const uct_cuda_pool_kernel_args_t &args, uint64_t piece)
{
    uct_cuda_pool_copy_share((args.list == nullptr) ?
                                     piece_of(args.single, piece) :
                                     read_piece(args.list + piece),
                             threadIdx.x);
}

static __device__ __forceinline__ void
signal_done(const uct_cuda_pool_kernel_args_t &args)
{
    if (args.done != nullptr) {
        __syncthreads();
        if (threadIdx.x == 0) {
            /* __threadfence_system() would order more than this needs. */
            asm volatile("st.release.sys.u64 [%0], %1;" ::"l"(args.done +
                                                              blockIdx.x),
                         "l"(args.ticket)
                         : "memory");
        }
    }
}

extern "C" __global__ void __launch_bounds__(UCT_CUDA_POOL_KERNEL_THREADS)
        uct_cuda_pool_copy_kernel(uct_cuda_pool_kernel_args_t args)
{
    for (uint64_t piece = blockIdx.x; piece < args.piece_count;
         piece += gridDim.x) {
        copy_piece(args, piece);
        /* Every thread has read this piece before the next one replaces it. */
        __syncthreads();
    }

    signal_done(args);
}

/* Apart, since the loop as compiled takes microseconds longer. */
extern "C" __global__ void __launch_bounds__(UCT_CUDA_POOL_KERNEL_THREADS)
        uct_cuda_pool_wide_kernel(uct_cuda_pool_kernel_args_t args)
{
    copy_piece(args, blockIdx.x);
    signal_done(args);
}
