/* SPDX-License-Identifier: BSD-3-Clause */

#include "survey.h"

#include <cuda_pool/base/log.h>

bool uct_cuda_pool_survey_pointer(uint64_t address,
                                  cuda_util_pointer_t *pointer)
{
    uct_cuda_pool_log_result(UCS_LOG_LEVEL_DIAG, "cuPointerGetAttributes",
                             cuda_util_pointer_classify(address, pointer));
    return (pointer->kind != CUDA_UTIL_KIND_HOST) &&
           (pointer->kind != CUDA_UTIL_KIND_MANAGED) &&
           uct_cuda_pool_range_holds(pointer->base, pointer->size, address, 1);
}

/* Only chunks of one reservation keep their distances in another process. */
static bool continues(const cuda_util_pointer_t *first,
                      const cuda_util_pointer_t *next)
{
    return (first->kind == CUDA_UTIL_KIND_VMM) && (next->kind == first->kind) &&
           (next->range_base == first->range_base) &&
           (next->handle_types == first->handle_types);
}

void uct_cuda_pool_survey(uint64_t address, uint64_t length,
                          uct_cuda_pool_survey_t *survey)
{
    cuda_util_pointer_t pointer;

    *survey = (uct_cuda_pool_survey_t){.cause = UCT_CUDA_POOL_CAUSE_UNMAPPED};
    if (!uct_cuda_pool_range_is_valid(address, length)) {
        return;
    }

    survey->cause = UCT_CUDA_POOL_CAUSE_NONE;
    for (uint64_t at = address; at < address + length;
         at          = pointer.base + pointer.size) {
        if (!uct_cuda_pool_survey_pointer(at, &pointer)) {
            survey->cause = (pointer.kind == CUDA_UTIL_KIND_MANAGED) ?
                                    UCT_CUDA_POOL_CAUSE_MANAGED :
                                    UCT_CUDA_POOL_CAUSE_UNMAPPED;
            return;
        }

        if (at == address) {
            survey->first = pointer;
        } else if (pointer.device != survey->first.device) {
            survey->cause = UCT_CUDA_POOL_CAUSE_MIXED;
            return;
        } else if (!continues(&survey->first, &pointer)) {
            survey->cause = UCT_CUDA_POOL_CAUSE_MIXED;
        }

        if (++survey->extent_count > UCT_CUDA_POOL_MAX_CHUNKS) {
            survey->cause = UCT_CUDA_POOL_CAUSE_TOO_MANY_CHUNKS;
            return;
        }

        survey->fingerprint = uct_cuda_pool_fingerprint_add(survey->fingerprint,
                                                            pointer.buffer_id);
    }

    survey->is_on_one_gpu = true;
}

uint32_t uct_cuda_pool_survey_list(uint64_t address, uint64_t end, uint32_t max,
                                   uct_cuda_pool_extent_t *extents)
{
    uint32_t count = 0;
    cuda_util_pointer_t pointer;

    while ((count < max) && (address < end) &&
           uct_cuda_pool_survey_pointer(address, &pointer)) {
        extents[count++] = (uct_cuda_pool_extent_t){pointer.base, pointer.size,
                                                    pointer.buffer_id};
        address          = pointer.base + pointer.size;
    }

    return count;
}

bool uct_cuda_pool_survey_finds(const uct_cuda_pool_extent_t *extent,
                                cuda_util_pointer_t *pointer)
{
    return uct_cuda_pool_survey_pointer(extent->address, pointer) &&
           (pointer->buffer_id == extent->buffer_id) &&
           (pointer->base == extent->address) &&
           (pointer->size == extent->size);
}
