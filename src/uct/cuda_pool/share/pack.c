/* SPDX-License-Identifier: BSD-3-Clause */

#include "pack.h"
#include "directory.h"
#include "kind.h"
#include "survey.h"

#include <cuda_pool/base/config.h>
#include <cuda_pool/base/identity.h>
#include <cuda_pool/base/log.h>

#include <string.h>

static void describe(const uct_cuda_pool_survey_t *survey,
                     uct_cuda_pool_key_t *key)
{
    const cuda_util_pointer_t *first = &survey->first;

    key->kind               = first->kind;
    key->extent_count       = survey->extent_count;
    key->ticket.fingerprint = survey->fingerprint;
    key->first_address      = first->base;
    key->first_size         = first->size;
    key->pool_id            = (uintptr_t)first->pool;
    memcpy(key->gpu, cuda_util_device_get(first->device)->uuid,
           sizeof(key->gpu));
    if (first->kind == CUDA_UTIL_KIND_VMM) {
        key->handles.vmm.reservation      = first->range_base;
        key->handles.vmm.reservation_size = first->range_size;
    }
}

void uct_cuda_pool_pack(uct_cuda_pool_region_t *region, uint64_t address,
                        uint64_t length, uct_cuda_pool_key_t *key)
{
    uct_cuda_pool_survey_t survey;

    *key = (uct_cuda_pool_key_t){.version = UCT_CUDA_POOL_KEY_VERSION,
                                 .owner   = uct_cuda_pool_self.id,
                                 .machine = uct_cuda_pool_self.machine,
                                 .epoch   = uct_cuda_pool_region_epoch};
    if (region == NULL) {
        key->cause = UCT_CUDA_POOL_CAUSE_EXPORT_FAILED;
        return;
    }

    if (region->is_shut_out) {
        key->cause = UCT_CUDA_POOL_CAUSE_OTHER_CONTEXT;
        return;
    }

    /* A cached registration can outlive or outgrow the memory it was for. */
    uct_cuda_pool_survey(address, length, &survey);
    key->cause = survey.cause;
    if (!survey.is_on_one_gpu) {
        return;
    }

    if (!uct_cuda_pool_region_holds(region, address, length) &&
        !uct_cuda_pool_region_grow(region, address, length, &survey)) {
        key->cause = UCT_CUDA_POOL_CAUSE_MIXED;
        return;
    }

    key->ticket = (uct_cuda_pool_ticket_t){
            .registration = region->id,
            .secret       = {region->secret[0], region->secret[1]},
            .address      = address,
            .length       = length};
    describe(&survey, key);
    if (key->cause == UCT_CUDA_POOL_CAUSE_NONE) {
        key->cause = uct_cuda_pool_kind(key->kind)->check(&survey.first);
    }

    key->flags =
            (uct_cuda_pool_config.relay ? UCT_CUDA_POOL_KEY_RELAYABLE : 0) |
            ((key->cause == UCT_CUDA_POOL_CAUSE_NONE) ?
                     UCT_CUDA_POOL_KEY_IMPORTABLE :
                     0);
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

/* The flags that the key would get with handles; 0 if they are of no use. */
static uint8_t wanted_handles(uct_cuda_pool_region_t *region,
                              const uct_cuda_pool_key_t *key)
{
    /* Without fabric support we are unreachable wherever the socket is. */
    uint8_t flags = (cuda_util_fabric_probe() == CUDA_SUCCESS) ?
                            UCT_CUDA_POOL_KEY_HAS_HANDLES :
                            0;

    /* It saves new memory a round trip. Later keys mostly hit the cache. */
    if ((key->kind == CUDA_UTIL_KIND_PLAIN) && !region->has_packed) {
        region->has_packed = true;
        flags |= UCT_CUDA_POOL_KEY_HAS_LEGACY_HANDLE;
    }

    return flags;
}

void uct_cuda_pool_pack_handles(uct_cuda_pool_region_t *region,
                                uct_cuda_pool_key_t *key)
{
    const uct_cuda_pool_context_t *context;
    cuda_util_pointer_t pointer;
    cuda_util_scope_t scope;
    CUresult result;
    uint8_t flags;

    if (!(key->flags & UCT_CUDA_POOL_KEY_IMPORTABLE) ||
        ((flags = wanted_handles(region, key)) == 0)) {
        return;
    }

    context = uct_cuda_pool_context_of_address(key->ticket.address, &pointer);
    if ((context == NULL) ||
        !(pointer.handle_types &
          (CUDA_UTIL_HANDLE_LEGACY | CUDA_UTIL_HANDLE_FABRIC))) {
        return;
    }

    result = uct_cuda_pool_context_enter(context, &scope);
    if (result == CUDA_SUCCESS) {
        pthread_mutex_lock(&region->handles_lock);
        result = (key->extent_count == 1) ?
                         add_one_extent(region, &pointer, key) :
                         uct_cuda_pool_directory_publish(&region->listings,
                                                         context, key);
        pthread_mutex_unlock(&region->handles_lock);
        cuda_util_scope_leave(&scope);
    }

    if (uct_cuda_pool_log_result(UCS_LOG_LEVEL_DIAG,
                                 "exporting a key's handles",
                                 result) == CUDA_SUCCESS) {
        key->flags |= flags;
    }
}
