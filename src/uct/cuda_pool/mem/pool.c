/* SPDX-License-Identifier: BSD-3-Clause */

/* Pool memory: the pool is imported once, and then each allocation from it. */

#include "kind.h"

#include <cuda_pool/base/counters.h>

#include <ucs/datastruct/khash.h>

#include <pthread.h>
#include <string.h>
#include <unistd.h>

/* The largest size known to import; near 5 GiB the driver crashes. */
#define MAX_IMPORT_SIZE (4 * UCS_GBYTE)

KHASH_MAP_INIT_INT64(imports, unsigned)

/* An import racing the last free has crashed inside the driver. */
static pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;

/* The driver's references to each imported pool, under that lock. */
static khash_t(imports) imports;

/* Every message from the default pool asks, so the last answer is kept. */
static bool is_in_default_pool(const cuda_util_pointer_t *pointer)
{
    static _Atomic(CUmemoryPool) known;
    CUmemoryPool pool = known;

    if ((pool != pointer->pool) &&
        (cuda_driver.cuDeviceGetDefaultMemPool(&pool, pointer->device) ==
         CUDA_SUCCESS) &&
        (pool == pointer->pool)) {
        known = pool;
    }

    return pool == pointer->pool;
}

static uct_cuda_pool_cause_t pool_check(const cuda_util_pointer_t *pointer)
{
    uct_cuda_pool_cause_t cause = uct_cuda_pool_kind_check_handles(pointer);

    /* First, since a handle type would not help. */
    if (pointer->size > MAX_IMPORT_SIZE) {
        return UCT_CUDA_POOL_CAUSE_POOL_TOO_LARGE;
    }

    return ((cause == UCT_CUDA_POOL_CAUSE_NO_HANDLE_TYPE) &&
            is_in_default_pool(pointer)) ?
                   UCT_CUDA_POOL_CAUSE_DEFAULT_POOL :
                   cause;
}

static CUresult export_pointer(const cuda_util_pointer_t *pointer,
                               uct_cuda_pool_export_args_t *args)
{
    return cuda_driver.cuMemPoolExportPointer(
            (CUmemPoolPtrExportData *)args->handles->memory, pointer->base);
}

static CUresult pool_export(const cuda_util_pointer_t *pointer,
                            uct_cuda_pool_export_args_t *args)
{
    CUresult result;

    /* This fails until the pool itself has been exported once. */
    if (!args->with_pool && (export_pointer(pointer, args) == CUDA_SUCCESS)) {
        return CUDA_SUCCESS;
    }

    result = cuda_driver.cuMemPoolExportToShareableHandle(
            uct_cuda_pool_export_target(args, args->handles->pool),
            pointer->pool, args->type, 0);
    if (result != CUDA_SUCCESS) {
        return result;
    }

    result = export_pointer(pointer, args);
    if ((args->fd >= 0) && ((result != CUDA_SUCCESS) || !args->with_pool)) {
        close(args->fd);
        args->fd = -1;
    }

    return result;
}

static void destroy_pool(uct_cuda_pool_parent_t *pool)
{
    khiter_t entry;

    pthread_mutex_lock(&driver_lock);
    uct_cuda_pool_log_result(UCS_LOG_LEVEL_WARN, "revoking a pool's access",
                             cuda_util_access_revoke(&pool->access));
    entry = kh_get(imports, &imports, (uintptr_t)pool->access.pool);
    while (kh_value(&imports, entry)-- > 0) {
        UCT_CUDA_POOL_CALL(DIAG, cuMemPoolDestroy, pool->access.pool);
    }

    kh_del(imports, &imports, entry);
    pthread_mutex_unlock(&driver_lock);
}

/* With the lock. CUDA_ERROR_ALREADY_MAPPED if it had been imported before. */
static CUresult count_import(CUmemoryPool pool)
{
    int outcome;
    khiter_t entry = kh_put(imports, &imports, (uintptr_t)pool, &outcome);

    if (outcome == UCS_KH_PUT_FAILED) {
        UCT_CUDA_POOL_CALL(DIAG, cuMemPoolDestroy, pool);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }

    if (outcome == UCS_KH_PUT_KEY_PRESENT) {
        ++kh_value(&imports, entry);
        return CUDA_ERROR_ALREADY_MAPPED;
    }

    kh_value(&imports, entry) = 1;
    return CUDA_SUCCESS;
}

/*
 * Only among this peer's. An owner that reopens UCX is a new peer, and if it
 * shared a pool with the old one, the first to unmap a buffer would end both.
 */
static uct_cuda_pool_parent_t *find_import(ucs_list_link_t *parents,
                                           CUmemoryPool handle)
{
    uct_cuda_pool_parent_t *parent;

    ucs_list_for_each(parent, parents, link) {
        if (parent->access.pool == handle) {
            return parent;
        }
    }

    return NULL;
}

/* `known` is the pool that has the key's id here, which may be another. */
static CUresult import_pool(const uct_cuda_pool_import_args_t *args,
                            uct_cuda_pool_parent_t *known,
                            uct_cuda_pool_parent_t **pool_p)
{
    uct_cuda_pool_parent_t pool = {
            .id      = {args->key->pool_id, 0},
            .destroy = destroy_pool,
            .lingers = true,
            .access  = {.kind = CUDA_UTIL_KIND_POOL, .owner = args->owner}};
    CUresult result;

    pthread_mutex_lock(&driver_lock);
    result = cuda_driver.cuMemPoolImportFromShareableHandle(
            &pool.access.pool,
            uct_cuda_pool_import_source(args, args->handles->pool),
            uct_cuda_pool_import_type(args), 0);
    if (result == CUDA_SUCCESS) {
        result = count_import(pool.access.pool);
    }
    pthread_mutex_unlock(&driver_lock);

    if (result == CUDA_ERROR_ALREADY_MAPPED) {
        *pool_p = find_import(args->parents, pool.access.pool);
        return (*pool_p == NULL) ? result : CUDA_SUCCESS;
    }

    if (result != CUDA_SUCCESS) {
        return result;
    }

    /* The owner destroyed that pool, and the driver reused its handle. */
    if (known != NULL) {
        known->id[0] = 0;
    }

    uct_cuda_pool_count(&uct_cuda_pool_counters.pool_imports, 1);
    *pool_p = uct_cuda_pool_parent_add(args->parents, &pool);
    return (*pool_p == NULL) ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

static CUresult import_pointer(uct_cuda_pool_mapping_t *mapping,
                               const uct_cuda_pool_import_args_t *args,
                               uct_cuda_pool_parent_t *pool)
{
    cuda_util_pointer_t imported;
    bool is_on_host;
    CUmemPoolPtrExportData data;
    CUdeviceptr address;
    CUresult result;

    /* With the owner hidden, there is no device to map it for until then. */
    result = cuda_util_access_grant(&pool->access, args->context->device);
    if (result != CUDA_SUCCESS) {
        return result;
    }

    memcpy(&data, args->handles->memory, sizeof(data));
    pthread_mutex_lock(&driver_lock);
    result = cuda_driver.cuMemPoolImportPointer(&address, pool->access.pool,
                                                &data);
    if (result == CUDA_SUCCESS) {
        result = cuda_util_pointer_describe(address, &imported, &is_on_host);
        if (result != CUDA_SUCCESS) {
            UCT_CUDA_POOL_CALL(DIAG, cuMemFree, address);
        }
    }
    pthread_mutex_unlock(&driver_lock);
    if (result != CUDA_SUCCESS) {
        return result;
    }

    /*
     * The call also succeeds with another import's range, if that overlaps, and
     * now and then with an address that the driver does not know.
     */
    if ((imported.kind == CUDA_UTIL_KIND_HOST) ||
        !uct_cuda_pool_range_holds(imported.base, imported.size, address,
                                   mapping->extent.size)) {
        return CUDA_ERROR_ALREADY_MAPPED;
    }

    mapping->address = address;
    uct_cuda_pool_parent_adopt(pool, mapping);
    return CUDA_SUCCESS;
}

static CUresult pool_import(uct_cuda_pool_mapping_t *mapping,
                            const uct_cuda_pool_import_args_t *args)
{
    uct_cuda_pool_parent_t *pool =
            uct_cuda_pool_parent_find(args->parents, args->key->pool_id, 0);
    CUresult result;

    /* The driver refuses a pointer of any other pool. */
    if ((pool != NULL) &&
        (import_pointer(mapping, args, pool) == CUDA_SUCCESS)) {
        return CUDA_SUCCESS;
    }

    if (!args->with_pool) {
        return UCT_CUDA_POOL_NEEDS_POOL;
    }

    result = import_pool(args, pool, &pool);
    return (result == CUDA_SUCCESS) ? import_pointer(mapping, args, pool) :
                                      result;
}

static bool pool_is_mapped(const uct_cuda_pool_mapping_t *mapping,
                           const uct_cuda_pool_context_t *context)
{
    return mapping->parent != NULL;
}

static CUresult pool_reach(uct_cuda_pool_mapping_t *mapping,
                           const uct_cuda_pool_import_args_t *args,
                           uint64_t *address_p)
{
    *address_p = mapping->address;
    return cuda_util_access_grant(&mapping->parent->access,
                                  args->context->device);
}

/* With no context left in the process this fails, and exit frees it. */
static void pool_unmap(uct_cuda_pool_mapping_t *mapping)
{
    pthread_mutex_lock(&driver_lock);
    UCT_CUDA_POOL_CALL(DIAG, cuMemFree, mapping->address);
    pthread_mutex_unlock(&driver_lock);
}

const uct_cuda_pool_kind_t uct_cuda_pool_kind_pool = {
        .check         = pool_check,
        .export_extent = pool_export,
        .is_mapped     = pool_is_mapped,
        .import        = pool_import,
        .reach         = pool_reach,
        .unmap         = pool_unmap};
