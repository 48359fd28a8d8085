/* SPDX-License-Identifier: BSD-3-Clause */

/* Learns which extents a key names, when the cache does not know them. */

#include "import.h"

#include <cuda_pool/base/log.h>

#include <stdlib.h>
#include <string.h>

static ucs_status_t ask_agent(uct_cuda_pool_rkey_t *rkey,
                              uct_cuda_pool_entry_t *entries)
{
    uct_cuda_pool_message_t request = {
            .header = {.type     = UCT_CUDA_POOL_MSG_DESCRIBE,
                       .argument = rkey->key.ticket.address,
                       .ticket   = rkey->key.ticket}};
    uint32_t missing = rkey->key.extent_count;
    uct_cuda_pool_message_t reply;
    ucs_status_t status;

    while (missing > 0) {
        status = uct_cuda_pool_peer_ask(rkey->peer, &request);
        if (status == UCS_OK) {
            status = uct_cuda_pool_peer_await(
                    rkey->peer, UCT_CUDA_POOL_MSG_EXTENTS, &reply, NULL);
        }

        if (status != UCS_OK) {
            return status;
        }

        if ((reply.header.count == 0) || (reply.header.count > missing)) {
            return UCS_ERR_INVALID_ADDR;
        }

        missing -= reply.header.count;
        for (uint32_t i = 0; i < reply.header.count; ++i) {
            (entries++)->extent = reply.extents[i];
            request.header.argument =
                    reply.extents[i].address + reply.extents[i].size;
        }
    }

    return UCS_OK;
}

static ucs_status_t describe(uct_cuda_pool_import_t *import,
                             uct_cuda_pool_entry_t *entries)
{
    uct_cuda_pool_rkey_t *rkey     = import->rkey;
    const uct_cuda_pool_key_t *key = &rkey->key;
    CUresult result                = CUDA_SUCCESS;

    entries->extent = (uct_cuda_pool_extent_t){
            key->first_address, key->first_size, key->ticket.fingerprint};
    memcpy(entries->handle, key->handles.memory, sizeof(entries->handle));

    /* Buffer ids grow. If the cache's is the later one, let the owner say so.
     */
    if (rkey->peer->is_connected) {
        return ((key->extent_count > 1) ||
                (uct_cuda_pool_cache_rival(&rkey->peer->cache,
                                           &entries->extent) >=
                 entries->extent.buffer_id)) ?
                       ask_agent(rkey, entries) :
                       UCS_OK;
    }

    if (key->extent_count > 1) {
        result = uct_cuda_pool_directory_read(key, import->view->context,
                                              entries);
    }

    return (result == CUDA_SUCCESS) ? UCS_OK :
                                      uct_cuda_pool_import_fail(import, result);
}

/* Whether the entries tile the key's range and have its fingerprint. */
static bool are_current(const uct_cuda_pool_rkey_t *rkey,
                        const uct_cuda_pool_entry_t *entries)
{
    const uct_cuda_pool_key_t *key = &rkey->key;
    uint64_t at                    = key->first_address;
    uint64_t fingerprint           = 0;
    const uct_cuda_pool_extent_t *extent;

    for (uint32_t i = 0; i < key->extent_count; ++i) {
        extent = &entries[i].extent;
        if ((extent->address != at) ||
            !uct_cuda_pool_range_is_valid(at, extent->size)) {
            return false;
        }

        /* With no owner to ask, the later buffer id wins. */
        if (!rkey->peer->is_connected &&
            (uct_cuda_pool_cache_rival(&rkey->peer->cache, extent) >
             extent->buffer_id)) {
            return false;
        }

        at += extent->size;
        fingerprint =
                uct_cuda_pool_fingerprint_add(fingerprint, extent->buffer_id);
    }

    return (fingerprint == key->ticket.fingerprint) &&
           (at >= key->ticket.address + key->ticket.length);
}

static ucs_status_t learn(uct_cuda_pool_import_t *import)
{
    uct_cuda_pool_rkey_t *rkey     = import->rkey;
    uct_cuda_pool_entry_t *entries = uct_cuda_pool_calloc(
            rkey->key.extent_count * sizeof(*entries), "a list of chunks");
    ucs_status_t status;

    if (entries == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    status = describe(import, entries);
    if ((status == UCS_OK) && !are_current(rkey, entries)) {
        status = UCS_ERR_INVALID_ADDR;
    }

    for (uint32_t i = 0; (status == UCS_OK) && (i < rkey->key.extent_count);
         ++i) {
        status = uct_cuda_pool_cache_insert(&rkey->peer->cache, &entries[i]);
    }

    free(entries);
    return status;
}

static void count_message(uct_cuda_pool_cache_t *cache,
                          const uct_cuda_pool_key_t *key)
{
    size_t first = uct_cuda_pool_cache_search(cache, key->ticket.address);

    if (++cache->segments[first]->message_count == 2) {
        uct_cuda_pool_churn_note_reuse(&cache->churn);
    }
}

ucs_status_t uct_cuda_pool_import_bind(uct_cuda_pool_import_t *import)
{
    uct_cuda_pool_rkey_t *rkey   = import->rkey;
    uct_cuda_pool_cache_t *cache = &rkey->peer->cache;
    ucs_status_t status;

    if (uct_cuda_pool_cache_matches(cache, &rkey->key)) {
        uct_cuda_pool_count(&uct_cuda_pool_counters.cache_hits, 1);
    } else {
        uct_cuda_pool_count(&uct_cuda_pool_counters.cache_misses, 1);
        status = learn(import);
        if (status != UCS_OK) {
            return status;
        }
    }

    if (rkey->may_go_unmapped) {
        count_message(cache, &rkey->key);
    }

    ucs_list_add_head(&cache->keys, &rkey->link);
    rkey->is_bound = true;
    return UCS_OK;
}
