/* SPDX-License-Identifier: BSD-3-Clause */

#include "query.h"

#include <ucs/sys/math.h>

#include <string.h>

bool uct_cuda_pool_mem_query(uint64_t address, uct_cuda_pool_mem_t *mem)
{
    const cuda_util_pointer_t *pointer = &mem->pointer;

    uct_cuda_pool_log_result(UCS_LOG_LEVEL_DIAG, "cuPointerGetAttributes",
                             cuda_util_pointer_describe(address, &mem->pointer,
                                                        &mem->is_on_host));
    return (pointer->kind != CUDA_UTIL_KIND_HOST) &&
           (pointer->kind != CUDA_UTIL_KIND_MANAGED) &&
           uct_cuda_pool_range_holds(pointer->base, pointer->size, address, 1);
}

uint32_t uct_cuda_pool_mem_list(uint64_t address, uint64_t end, uint32_t max,
                                uct_cuda_pool_extent_t *extents)
{
    uint32_t count = 0;
    uct_cuda_pool_mem_t mem;

    while ((count < max) && (address < end) &&
           uct_cuda_pool_mem_query(address, &mem)) {
        extents[count++] = uct_cuda_pool_mem_extent(&mem);
        address          = mem.pointer.base + mem.pointer.size;
    }

    return count;
}

/* Only chunks of one reservation keep their distances in another process. */
static bool continues(const cuda_util_pointer_t *first,
                      const cuda_util_pointer_t *next)
{
    return (first->kind == CUDA_UTIL_KIND_VMM) && (next->kind == first->kind) &&
           (next->range_base == first->range_base) &&
           (next->handle_types == first->handle_types);
}

void uct_cuda_pool_range_query(uint64_t address, uint64_t length,
                               uct_cuda_pool_range_t *range)
{
    const uct_cuda_pool_mem_t *first = &range->first;
    uct_cuda_pool_mem_t mem;

    explicit_bzero(range, sizeof(*range));
    range->cause = UCT_CUDA_POOL_CAUSE_UNMAPPED;
    if (!uct_cuda_pool_range_is_valid(address, length)) {
        return;
    }

    range->cause = UCT_CUDA_POOL_CAUSE_NONE;
    for (uint64_t at = address; at < address + length;
         at          = mem.pointer.base + mem.pointer.size) {
        if (!uct_cuda_pool_mem_query(at, &mem)) {
            range->cause = (mem.pointer.kind == CUDA_UTIL_KIND_MANAGED) ?
                                   UCT_CUDA_POOL_CAUSE_MANAGED :
                                   UCT_CUDA_POOL_CAUSE_UNMAPPED;
            return;
        }

        if (at == address) {
            range->first = mem;
        } else if ((mem.pointer.device != first->pointer.device) ||
                   (mem.is_on_host != first->is_on_host)) {
            range->cause = UCT_CUDA_POOL_CAUSE_MIXED;
            return;
        } else if (!continues(&first->pointer, &mem.pointer)) {
            range->cause = UCT_CUDA_POOL_CAUSE_MIXED;
        }

        if (++range->extent_count > UCT_CUDA_POOL_MAX_CHUNKS) {
            range->cause = UCT_CUDA_POOL_CAUSE_TOO_MANY_CHUNKS;
            return;
        }

        range->fingerprint = uct_cuda_pool_fingerprint_add(
                range->fingerprint, mem.pointer.buffer_id);
        range->last_buffer_id =
                ucs_max(range->last_buffer_id, mem.pointer.buffer_id);
    }

    range->is_in_one_place = true;
}

uct_cuda_pool_context_t *
uct_cuda_pool_mem_context(const uct_cuda_pool_mem_t *mem,
                          uct_cuda_pool_context_t *known)
{
    if (mem->pointer.kind == CUDA_UTIL_KIND_HOST) {
        return NULL;
    }

    if (mem->pointer.context != NULL) {
        return uct_cuda_pool_context_get(mem->pointer.context, NULL);
    }

    if ((known != NULL) &&
        (mem->is_on_host || (known->device == mem->pointer.device)) &&
        uct_cuda_pool_context_is_alive(known)) {
        return known;
    }

    return mem->is_on_host ?
                   uct_cuda_pool_context_guess(UCS_SYS_DEVICE_ID_UNKNOWN) :
                   uct_cuda_pool_context_of_device(mem->pointer.device);
}

uct_cuda_pool_context_t *
uct_cuda_pool_mem_copy_context(const uct_cuda_pool_mem_t *mem,
                               uct_cuda_pool_context_t *known)
{
    uct_cuda_pool_context_t *context = uct_cuda_pool_mem_context(mem, known);
    CUcontext handle;

    if ((context != NULL) || (mem->pointer.kind == CUDA_UTIL_KIND_HOST)) {
        return context;
    }

    context = uct_cuda_pool_context_guess(UCS_SYS_DEVICE_ID_UNKNOWN);
    if ((context == NULL) &&
        (uct_cuda_pool_log_result(
                 UCS_LOG_LEVEL_DIAG, "creating a context",
                 cuda_util_context_of_pointer(&mem->pointer, &handle)) ==
         CUDA_SUCCESS)) {
        context = uct_cuda_pool_context_get(handle, NULL);
    }

    return context;
}

bool uct_cuda_pool_mem_suits_kernel(const uct_cuda_pool_mem_t *mem,
                                    const uct_cuda_pool_context_t *context)
{
    const cuda_util_pointer_t *pointer = &mem->pointer;

    return !mem->is_on_host && (pointer->kind != CUDA_UTIL_KIND_MANAGED) &&
           (pointer->device == context->device) &&
           ((pointer->context == NULL) ||
            (pointer->context == context->handle));
}
