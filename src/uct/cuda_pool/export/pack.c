/* SPDX-License-Identifier: BSD-3-Clause */

#include "pack.h"

#include <cuda_pool/base/identity.h>
#include <cuda_pool/mem/directory.h>

#include <string.h>

static void describe(const uct_cuda_pool_range_t *range,
                     uct_cuda_pool_key_t *key)
{
    const cuda_util_pointer_t *first = &range->first.pointer;

    key->kind               = first->kind;
    key->extent_count       = range->extent_count;
    key->ticket.fingerprint = range->fingerprint;
    key->first_address      = first->base;
    key->first_size         = first->size;
    key->pool_id            = (uintptr_t)first->pool;
    memcpy(key->gpu,
           cuda_util_device_get(range->first.is_on_host ? 0 : first->device)
                   ->uuid,
           sizeof(key->gpu));
    if (first->kind == CUDA_UTIL_KIND_VMM) {
        key->handles.vmm.reservation      = first->range_base;
        key->handles.vmm.reservation_size = first->range_size;
    }
}

static uint8_t flags_of(const uct_cuda_pool_key_t *key, bool is_on_host)
{
    bool is_importable = (key->cause == UCT_CUDA_POOL_CAUSE_NONE);

    /* UCX's other transports copy host memory better than its owner would. */
    if (is_on_host) {
        return is_importable ? UCT_CUDA_POOL_KEY_ON_HOST : 0;
    }

    return (is_importable ? UCT_CUDA_POOL_KEY_IMPORTABLE : 0) |
           (uct_cuda_pool_config.relay ? UCT_CUDA_POOL_KEY_RELAYABLE : 0);
}

void uct_cuda_pool_pack(uct_cuda_pool_region_t *region, uint64_t address,
                        uint64_t length, uct_cuda_pool_key_t *key)
{
    uct_cuda_pool_range_t range;

    /* Each message pays for this, and an initializer's `rep stos` is slow. */
    explicit_bzero(key, sizeof(*key));
    key->version = UCT_CUDA_POOL_KEY_VERSION;
    key->owner   = uct_cuda_pool_self.id;
    key->machine = uct_cuda_pool_self.machine;
    key->epoch   = uct_cuda_pool_region_epoch;
    if (region == NULL) {
        key->cause = UCT_CUDA_POOL_CAUSE_EXPORT_FAILED;
        return;
    }

    if (region->is_shut_out) {
        key->cause = UCT_CUDA_POOL_CAUSE_OTHER_CONTEXT;
        return;
    }

    /* A cached registration can outlive or outgrow the memory it was for. */
    uct_cuda_pool_range_query(address, length, &range);
    key->cause = range.cause;
    if (!range.is_in_one_place) {
        return;
    }

    if (!uct_cuda_pool_region_holds(region, address, length) &&
        !uct_cuda_pool_region_grow(region, address, length, &range)) {
        key->cause = UCT_CUDA_POOL_CAUSE_MIXED;
        return;
    }

    if (range.last_buffer_id > region->last_packed_id) {
        region->last_packed_id = range.last_buffer_id;
    }

    key->ticket = (uct_cuda_pool_ticket_t){
            .registration = region->id,
            .secret       = {region->secret[0], region->secret[1]},
            .address      = address,
            .length       = length};
    describe(&range, key);
    if (key->cause == UCT_CUDA_POOL_CAUSE_NONE) {
        key->cause = uct_cuda_pool_kind(key->kind)->check(&range.first.pointer);
    }

    key->flags = flags_of(key, range.first.is_on_host) |
                 UCT_CUDA_POOL_KEY_EXTENDED_AGENT;
}

static CUresult add_one_extent(uct_cuda_pool_region_t *region,
                               const cuda_util_pointer_t *pointer,
                               uct_cuda_pool_key_t *key)
{
    uct_cuda_pool_export_args_t args = {.type      = CU_MEM_HANDLE_TYPE_FABRIC,
                                        .with_pool = true,
                                        .handles   = &key->handles,
                                        .fd        = -1};
    CUresult result;

    if (region->handles_buffer_id == pointer->buffer_id) {
        key->handles = region->handles;
        return CUDA_SUCCESS;
    }

    result = uct_cuda_pool_kind(key->kind)->export_extent(pointer, &args);
    if (result == CUDA_SUCCESS) {
        region->handles           = key->handles;
        region->handles_buffer_id = pointer->buffer_id;
    }

    return result;
}

/*
 * Listing exports every chunk, which is wasted on peers that have a socket. A
 * key may be packed before any peer is known, and then nothing tells.
 */
static bool is_worth_listing(void)
{
    return uct_cuda_pool_self.has_far_peers ||
           !uct_cuda_pool_self.has_near_peers ||
           (uct_cuda_pool_config.multi_node == UCS_YES);
}

void uct_cuda_pool_pack_handles(uct_cuda_pool_region_t *region,
                                uct_cuda_pool_key_t *key)
{
    const uct_cuda_pool_context_t *context = NULL;
    uct_cuda_pool_mem_t mem;
    cuda_util_scope_t scope;
    CUresult result;

    /* Without fabric support we are unreachable wherever the socket is. */
    if ((cuda_util_fabric_probe() != CUDA_SUCCESS) ||
        !(key->flags &
          (UCT_CUDA_POOL_KEY_IMPORTABLE | UCT_CUDA_POOL_KEY_ON_HOST)) ||
        !uct_cuda_pool_mem_query(key->ticket.address, &mem) ||
        !(mem.pointer.handle_types &
          (CUDA_UTIL_HANDLE_LEGACY | CUDA_UTIL_HANDLE_FABRIC))) {
        return;
    }

    if ((key->extent_count > 1) &&
        (!is_worth_listing() || ((context = uct_cuda_pool_mem_copy_context(
                                          &mem, region->context)) == NULL))) {
        return;
    }

    result = cuda_util_scope_enter(context ? context->handle : NULL, &scope);
    if (result == CUDA_SUCCESS) {
        pthread_mutex_lock(&region->handles_lock);
        result = (key->extent_count == 1) ?
                         add_one_extent(region, &mem.pointer, key) :
                         uct_cuda_pool_directory_publish(&region->listings,
                                                         context, key);
        pthread_mutex_unlock(&region->handles_lock);
        cuda_util_scope_leave(&scope);
    }

    if (uct_cuda_pool_log_result(UCS_LOG_LEVEL_DIAG,
                                 "exporting a key's handles",
                                 result) == CUDA_SUCCESS) {
        key->flags |= UCT_CUDA_POOL_KEY_HAS_HANDLES;
    }
}
