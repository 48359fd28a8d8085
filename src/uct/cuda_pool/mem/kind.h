/* SPDX-License-Identifier: BSD-3-Clause */

/* What differs between the kinds of memory. Each has one file. */

#ifndef UCT_CUDA_POOL_KIND_H
#define UCT_CUDA_POOL_KIND_H

#include "query.h"

#include <cuda_pool/select.h>

/* How long, in seconds, something unused is kept in case it is wanted again. */
#define UCT_CUDA_POOL_LINGER 5.0

/* From `import`: it needs the pool's own handle, which it was not given. */
#define UCT_CUDA_POOL_NEEDS_POOL CUDA_ERROR_NOT_READY

/* What extents are mapped in: an imported pool, or a mirrored reservation. */
typedef struct uct_cuda_pool_parent {
    ucs_list_link_t link;
    uint64_t id[2]; /* the owner's pool handle and 0; or the base and size */
    unsigned mapping_count;
    bool lingers;
    double idle_since;
    void (*destroy)(struct uct_cuda_pool_parent *parent);
    CUdeviceptr address;       /* a mirror */
    cuda_util_access_t access; /* a pool */
} uct_cuda_pool_parent_t;

/* An extent of a peer's, as this process has mapped it. */
typedef struct {
    uct_cuda_pool_extent_t extent;
    uct_cuda_pool_parent_t *parent;
    uint64_t address;
    cuda_util_access_t access;
    struct uct_cuda_pool_opening *openings; /* plain: one for each context */
} uct_cuda_pool_mapping_t;

typedef struct {
    CUmemAllocationHandleType type;
    bool with_pool;
    uct_cuda_pool_handles_t *handles;
    int fd; /* the result, if any; not yet tracked */
} uct_cuda_pool_export_args_t;

typedef struct {
    ucs_list_link_t *parents; /* those of the same peer */
    const uct_cuda_pool_key_t *key;
    const uct_cuda_pool_context_t *context; /* which is current */
    int owner;                              /* its device here; -1 if none */
    /* These three are for `import` alone. */
    const uct_cuda_pool_handles_t *handles;
    int fd; /* -1 for a fabric handle */
    bool with_pool;
} uct_cuda_pool_import_args_t;

typedef struct {
    /* In the owner: why this memory cannot be exported, if it cannot. */
    uct_cuda_pool_cause_t (*check)(const cuda_util_pointer_t *pointer);
    CUresult (*export_extent)(const cuda_util_pointer_t *pointer,
                              uct_cuda_pool_export_args_t *args);

    /* In the importer, under its peer's lock. */
    bool (*is_mapped)(const uct_cuda_pool_mapping_t *mapping,
                      const uct_cuda_pool_context_t *context);
    CUresult (*import)(uct_cuda_pool_mapping_t *mapping,
                       const uct_cuda_pool_import_args_t *args);
    /* Gives the context access to a mapped extent, and its address there. */
    CUresult (*reach)(uct_cuda_pool_mapping_t *mapping,
                      const uct_cuda_pool_import_args_t *args,
                      uint64_t *address_p);
    void (*unmap)(uct_cuda_pool_mapping_t *mapping);
    /* Unmapping waits for running kernels, and holds up launches meanwhile. */
    bool unmap_blocks;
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

/* The same for the choice of a path, of memory that can be exported. */
static inline uct_cuda_pool_memory_t uct_cuda_pool_memory_of(unsigned kind)
{
    return UCT_CUDA_POOL_MEMORY_PLAIN + (kind - CUDA_UTIL_KIND_PLAIN);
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

    /* VMM that has a fabric handle needs no proof: it could not be made. */
    return ((pointer->kind == CUDA_UTIL_KIND_VMM) ||
            (cuda_util_fabric_probe_device(pointer->device) == CUDA_SUCCESS)) ?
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

/* plain.c: whether `context`, and no other, has it open. */
bool uct_cuda_pool_plain_is_only_in(const uct_cuda_pool_mapping_t *mapping,
                                    const uct_cuda_pool_context_t *context);

/* parent.c: the life of parents. */

uct_cuda_pool_parent_t *uct_cuda_pool_parent_find(ucs_list_link_t *parents,
                                                  uint64_t id0, uint64_t id1);

/* Adds a copy of `parent`. Without memory, destroys it and returns NULL. */
uct_cuda_pool_parent_t *
uct_cuda_pool_parent_add(ucs_list_link_t *parents,
                         uct_cuda_pool_parent_t *parent);

void uct_cuda_pool_parent_adopt(uct_cuda_pool_parent_t *parent,
                                uct_cuda_pool_mapping_t *mapping);

/* Destroys the parents that have been without mappings since `before`. */
void uct_cuda_pool_parents_prune(ucs_list_link_t *parents, double before);

#endif
