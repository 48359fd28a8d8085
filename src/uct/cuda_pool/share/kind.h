/* SPDX-License-Identifier: BSD-3-Clause */

/* What differs between the kinds of memory. Each has one file. */

#ifndef UCT_CUDA_POOL_KIND_H
#define UCT_CUDA_POOL_KIND_H

#include "cache.h"

#include <cuda_pool/copy/context.h>

/* From `import`: it needs the pool's own handle, which it was not given. */
#define UCT_CUDA_POOL_NEEDS_POOL CUDA_ERROR_NOT_READY

typedef struct {
    CUmemAllocationHandleType type;
    bool with_pool;
    uct_cuda_pool_handles_t *handles;
    int fd; /* the result, if any; not yet tracked */
} uct_cuda_pool_export_args_t;

typedef struct {
    uct_cuda_pool_cache_t *cache;
    const uct_cuda_pool_key_t *key;
    const uct_cuda_pool_context_t *context; /* which is current */
    int owner;                              /* its device here; -1 if hidden */
    const uct_cuda_pool_handles_t *handles;
    int fd; /* -1 for a fabric handle */
    bool with_pool;
} uct_cuda_pool_import_args_t;

typedef struct uct_cuda_pool_kind {
    /* In the owner: why this memory cannot be exported, if it cannot. */
    uct_cuda_pool_cause_t (*check)(const cuda_util_pointer_t *pointer);
    CUresult (*export_extent)(const cuda_util_pointer_t *pointer,
                              uct_cuda_pool_export_args_t *args);

    /* In the importer, under its peer's lock. */
    bool (*is_mapped)(const uct_cuda_pool_segment_t *segment,
                      const uct_cuda_pool_context_t *context);
    CUresult (*import)(uct_cuda_pool_segment_t *segment,
                       const uct_cuda_pool_import_args_t *args);
    /* Gives `context` access to a mapped segment, and its address there. */
    CUresult (*reach)(uct_cuda_pool_segment_t *segment,
                      const uct_cuda_pool_context_t *context,
                      uint64_t *address_p);
    void (*unmap)(uct_cuda_pool_segment_t *segment);
    /* Unmapping waits for running kernels, so the reaper does it, unlocked. */
    bool unmaps_slowly;
} uct_cuda_pool_kind_t;

extern const uct_cuda_pool_kind_t uct_cuda_pool_kind_plain;
extern const uct_cuda_pool_kind_t uct_cuda_pool_kind_pool;
extern const uct_cuda_pool_kind_t uct_cuda_pool_kind_vmm;

/* `kind` is plain, pool or VMM. */
static inline const uct_cuda_pool_kind_t *uct_cuda_pool_kind(unsigned kind)
{
    static const uct_cuda_pool_kind_t *const kinds[] = {
            [CUDA_UTIL_KIND_PLAIN] = &uct_cuda_pool_kind_plain,
            [CUDA_UTIL_KIND_POOL]  = &uct_cuda_pool_kind_pool,
            [CUDA_UTIL_KIND_VMM]   = &uct_cuda_pool_kind_vmm};

    return kinds[kind];
}

/* The `check` that pools and VMM have in common. */
static inline uct_cuda_pool_cause_t
uct_cuda_pool_kind_check_handles(const cuda_util_pointer_t *pointer)
{
    if (pointer->handle_types & CUDA_UTIL_HANDLE_FD) {
        return UCT_CUDA_POOL_CAUSE_NONE;
    }

    if (!(pointer->handle_types & CUDA_UTIL_HANDLE_FABRIC)) {
        return UCT_CUDA_POOL_CAUSE_NO_HANDLE_TYPE;
    }

    return (cuda_util_fabric_probe() == CUDA_SUCCESS) ?
                   UCT_CUDA_POOL_CAUSE_NONE :
                   UCT_CUDA_POOL_CAUSE_NO_FABRIC;
}

/* Where the driver is to write a shareable handle. */
static inline void *
uct_cuda_pool_export_target(uct_cuda_pool_export_args_t *args, void *fabric)
{
    return (args->type == CU_MEM_HANDLE_TYPE_FABRIC) ? fabric : &args->fd;
}

static inline CUmemAllocationHandleType
uct_cuda_pool_import_type(const uct_cuda_pool_import_args_t *args)
{
    return (args->fd < 0) ? CU_MEM_HANDLE_TYPE_FABRIC :
                            CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
}

/* The driver takes a fabric handle by address, and a descriptor by value. */
static inline void *
uct_cuda_pool_import_source(const uct_cuda_pool_import_args_t *args,
                            const void *fabric)
{
    return (args->fd < 0) ? (void *)fabric : (void *)(uintptr_t)args->fd;
}

#endif
