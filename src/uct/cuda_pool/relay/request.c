/* SPDX-License-Identifier: BSD-3-Clause */

#include "channel.h"

#include <cuda_pool/base/log.h>

#include <stdlib.h>

/* How many waiting requests an operation looks at for one to join. */
#define JOIN_DEPTH 256

void uct_cuda_pool_request_stop(uct_cuda_pool_request_t *request)
{
    if (request->is_uncut) {
        ucs_list_del(&request->uncut_link);
        request->is_uncut = false;
    }
}

void uct_cuda_pool_request_fail(uct_cuda_pool_request_t *request,
                                ucs_status_t status)
{
    uct_cuda_pool_request_stop(request);
    if (request->claim.status == UCS_OK) {
        request->claim.status = status;
    }
}

void uct_cuda_pool_request_rewind(uct_cuda_pool_channel_t *channel,
                                  uct_cuda_pool_request_t *request)
{
    request->next_item   = 0;
    request->next_offset = 0;
    request->uncut_bytes = request->claim.bytes;
    request->is_refused  = false;
    request->is_uncut    = true;
    ucs_list_add_tail(&channel->uncut, &request->uncut_link);
}

static bool make_room(uct_cuda_pool_request_t *request)
{
    unsigned capacity = (request->capacity == 0) ? 1 : (request->capacity * 8);
    void *items;

    if (request->count < request->capacity) {
        return true;
    }

    items = realloc(request->items, capacity * sizeof(*request->items));
    if (items == NULL) {
        uct_cuda_pool_error("out of host memory for a request to an owner");
        return false;
    }

    request->items    = items;
    request->capacity = capacity;
    return true;
}

static uct_cuda_pool_request_t *add_request(uct_cuda_pool_channel_t *channel,
                                            uct_cuda_pool_account_t *account,
                                            const uct_cuda_pool_op_t *op)
{
    uct_cuda_pool_request_t *request =
            uct_cuda_pool_calloc(sizeof(*request), "a request to an owner");

    if ((request == NULL) || !make_room(request)) {
        free(request);
        return NULL;
    }

    request->op        = *op;
    request->best_path = UCT_CUDA_POOL_PATH_RELAY;
    uct_cuda_pool_claim_open(&request->claim,
                             op->rkey ? &op->rkey->guard : NULL, account);
    ucs_list_add_tail(&channel->requests, &request->link);
    return request;
}

static bool can_join(const uct_cuda_pool_request_t *request,
                     const uct_cuda_pool_account_t *account,
                     const uct_cuda_pool_op_t *op)
{
    return (request->op.rkey == op->rkey) &&
           (request->op.region == op->region) && !request->is_started &&
           (request->count < UCT_CUDA_POOL_MAX_MOVES) &&
           (request->claim.account == account) &&
           (request->op.context == op->context) &&
           (request->op.is_get == op->is_get);
}

/* A KV cache is posted block by block, each block in every layer's region. */
static uct_cuda_pool_request_t *
find_open(uct_cuda_pool_channel_t *channel,
          const uct_cuda_pool_account_t *account, const uct_cuda_pool_op_t *op)
{
    ucs_list_link_t *link = channel->uncut.prev;
    uct_cuda_pool_request_t *request;

    for (int i = 0; (i < JOIN_DEPTH) && (link != &channel->uncut);
         ++i, link = link->prev) {
        request = ucs_container_of(link, uct_cuda_pool_request_t, uncut_link);
        if (can_join(request, account, op)) {
            return request;
        }
    }

    return NULL;
}

uct_cuda_pool_request_t *
uct_cuda_pool_request_add_op(uct_cuda_pool_channel_t *channel,
                             uct_cuda_pool_account_t *account,
                             const uct_cuda_pool_op_t *op)
{
    uct_cuda_pool_request_t *request = find_open(channel, account, op);

    if ((request == NULL) || !make_room(request)) {
        request = add_request(channel, account, op);
        if (request == NULL) {
            return NULL;
        }

        uct_cuda_pool_request_rewind(channel, request);
    }

    request->items[request->count++] = (uct_cuda_pool_item_t){
            {op->remote, op->local, op->length}, op->comp};
    request->uncut_bytes += op->length;
    request->claim.bytes += op->length;
    channel->request_bytes += op->length;
    request->claim.ops += 1;
    channel->request_ops += 1;
    request->claim.is_silent |= (op->comp == NULL);
    return request;
}

bool uct_cuda_pool_request_add_flush(uct_cuda_pool_channel_t *channel,
                                     uct_cuda_pool_account_t *account,
                                     uct_completion_t *comp)
{
    const uct_cuda_pool_op_t nothing = {0};
    uct_cuda_pool_request_t *request = add_request(channel, account, &nothing);

    if (request != NULL) {
        request->items[request->count++] = (uct_cuda_pool_item_t){.comp = comp};
    }

    return request != NULL;
}

void uct_cuda_pool_request_free(uct_cuda_pool_request_t *request)
{
    uct_cuda_pool_claim_close(&request->claim);
    free(request->items);
    free(request);
}

void uct_cuda_pool_request_retire(uct_cuda_pool_channel_t *channel,
                                  uct_cuda_pool_request_t *request)
{
    const uct_cuda_pool_item_t *item;

    channel->request_ops -= request->claim.ops;
    channel->request_bytes -= request->claim.bytes;
    uct_cuda_pool_claim_settle(&request->claim, request->path);
    ucs_carray_for_each(item, request->items, request->count)
    {
        if (item->comp != NULL) {
            uct_cuda_pool_complete(item->comp, request->claim.status);
        }
    }

    uct_cuda_pool_request_free(request);
}
