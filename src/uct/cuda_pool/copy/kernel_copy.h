/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * One thread's share of a span. Threads exchange nothing, so the host can run
 * this too, one thread after another.
 */

#ifndef UCT_CUDA_POOL_KERNEL_COPY_H
#define UCT_CUDA_POOL_KERNEL_COPY_H

#include "kernel_args.h"

#ifdef __CUDACC__
#define UCT_CUDA_POOL_DEVICE static __device__ __forceinline__
#else
#define UCT_CUDA_POOL_DEVICE static inline
#endif

/* The widest load and store. */
typedef struct __attribute__((aligned(16))) {
    uint64_t low;
    uint64_t high;
} uct_cuda_pool_word_t;

#define UCT_CUDA_POOL_WORD_SIZE 16U

/* Loads that a thread has in flight before it stores the first. */
#define UCT_CUDA_POOL_UNROLL 4U

/* The 8 bytes that start `bits` into `low` and go on in `high`. */
UCT_CUDA_POOL_DEVICE uint64_t uct_cuda_pool_funnel(uint64_t low, uint64_t high,
                                                   unsigned bits)
{
    return (bits == 0) ? low : ((low >> bits) | (high << (64 - bits)));
}

/* The word that starts `skew` bytes into `aligned`, from two aligned loads. */
UCT_CUDA_POOL_DEVICE uct_cuda_pool_word_t
uct_cuda_pool_load_skewed(const uct_cuda_pool_word_t *aligned, unsigned skew)
{
    const uct_cuda_pool_word_t first  = aligned[0];
    const uct_cuda_pool_word_t second = aligned[1];
    const uint64_t head               = (skew < 8) ? first.low : first.high;
    const uint64_t middle             = (skew < 8) ? first.high : second.low;
    const uint64_t tail               = (skew < 8) ? second.low : second.high;
    uct_cuda_pool_word_t word;

    word.low  = uct_cuda_pool_funnel(head, middle, (skew % 8) * 8);
    word.high = uct_cuda_pool_funnel(middle, tail, (skew % 8) * 8);
    return word;
}

UCT_CUDA_POOL_DEVICE void
uct_cuda_pool_copy_words(uct_cuda_pool_word_t *destination,
                         const uct_cuda_pool_word_t *source, unsigned skew,
                         unsigned count, unsigned thread)
{
    const unsigned stride = UCT_CUDA_POOL_KERNEL_THREADS;

    for (unsigned i = thread; i < count; i += stride * UCT_CUDA_POOL_UNROLL) {
        uct_cuda_pool_word_t words[UCT_CUDA_POOL_UNROLL] = {{0, 0}};

        for (unsigned j = 0; j < UCT_CUDA_POOL_UNROLL; ++j) {
            const unsigned at = i + (j * stride);

            if (at < count) {
                words[j] = (skew == 0) ?
                                   source[at] :
                                   uct_cuda_pool_load_skewed(source + at, skew);
            }
        }

        for (unsigned j = 0; j < UCT_CUDA_POOL_UNROLL; ++j) {
            const unsigned at = i + (j * stride);

            if (at < count) {
                destination[at] = words[j];
            }
        }
    }
}

/* `span` is at most a piece. No byte outside it is read or written. */
UCT_CUDA_POOL_DEVICE void uct_cuda_pool_copy_share(uct_cuda_pool_span_t span,
                                                   unsigned thread)
{
    uint8_t *destination  = (uint8_t *)span.destination;
    const uint8_t *source = (const uint8_t *)span.source;
    const unsigned length = (unsigned)span.length;
    const unsigned skew =
            (span.source - span.destination) % UCT_CUDA_POOL_WORD_SIZE;
    /* Skewed loads reach up to a word past each end of the body. */
    const unsigned margin = (skew == 0) ? 0 : UCT_CUDA_POOL_WORD_SIZE;
    const unsigned head =
            (-span.destination % UCT_CUDA_POOL_WORD_SIZE) + margin;
    const unsigned words =
            (length > head + margin) ?
                    ((length - head - margin) / UCT_CUDA_POOL_WORD_SIZE) :
                    0;
    /* Head and tail have fewer bytes together than the block has threads. */
    const unsigned edge = (thread < head) ?
                                  thread :
                                  (thread + (words * UCT_CUDA_POOL_WORD_SIZE));

    if (edge < length) {
        destination[edge] = source[edge];
    }

    /* Two calls, so that the aligned one compiles without the shifts. */
    if (skew == 0) {
        uct_cuda_pool_copy_words((uct_cuda_pool_word_t *)(destination + head),
                                 (const uct_cuda_pool_word_t *)(source + head),
                                 0, words, thread);
    } else {
        uct_cuda_pool_copy_words(
                (uct_cuda_pool_word_t *)(destination + head),
                (const uct_cuda_pool_word_t *)(source + head - skew), skew,
                words, thread);
    }
}

#endif
