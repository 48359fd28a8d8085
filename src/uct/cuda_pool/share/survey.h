/* SPDX-License-Identifier: BSD-3-Clause */

/* What lies under a range of this process's addresses right now. */

#ifndef UCT_CUDA_POOL_SURVEY_H
#define UCT_CUDA_POOL_SURVEY_H

#include <cuda_pool/key/cause.h>
#include <cuda_pool/key/key.h>
#include <utils/cuda/cuda_util.h>

typedef struct {
    cuda_util_pointer_t first;
    uint64_t fingerprint;
    uint32_t extent_count;
    bool is_on_one_gpu;          /* all of it is device memory of one GPU */
    uct_cuda_pool_cause_t cause; /* why its shape rules out an import */
} uct_cuda_pool_survey_t;

/* One driver query for each extent. */
void uct_cuda_pool_survey(uint64_t address, uint64_t length,
                          uct_cuda_pool_survey_t *survey);

/* False if the address is not device memory. */
bool uct_cuda_pool_survey_pointer(uint64_t address,
                                  cuda_util_pointer_t *pointer);

/* Lists up to `max` extents of [address, end), stopping at a hole. */
uint32_t uct_cuda_pool_survey_list(uint64_t address, uint64_t end, uint32_t max,
                                   uct_cuda_pool_extent_t *extents);

/* Whether the extent has not been freed since. Fills `pointer` if so. */
bool uct_cuda_pool_survey_finds(const uct_cuda_pool_extent_t *extent,
                                cuda_util_pointer_t *pointer);

#endif
