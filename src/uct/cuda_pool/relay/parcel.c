/* SPDX-License-Identifier: BSD-3-Clause */

#include "parcel.h"

#include <cuda_pool/base/fallback.h>
#include <cuda_pool/base/log.h>
#include <cuda_pool/share/pack.h>

#include <ucs/sys/math.h>

#include <stdlib.h>

/* Up to here the host is quicker: it spares a shared GPU two switches. */
#define SMALL_BYTES (256 * UCS_KBYTE)
#define SMALL_OPS   64

/* With more at a time through the host, the two sides overlap less. */
#define MAX_HOST_PARCELS 16
#define MAX_PARCELS      256

/* Packs the local buffer's key, if the owner can import that. */
static bool pack_local(const uct_cuda_pool_request_t *request,
                       uct_cuda_pool_key_t *key)
{
    uint64_t start = UINT64_MAX, end = 0;
    const uct_cuda_pool_item_t *item;

    ucs_carray_for_each(item, request->items, request->count)
    {
        start = ucs_min(start, item->move.initiator_address);
        end   = ucs_max(end, item->move.initiator_address + item->move.length);
    }

    uct_cuda_pool_pack(request->op.region, start, end - start, key);
    return key->flags & UCT_CUDA_POOL_KEY_IMPORTABLE;
}

static bool is_small(const uct_cuda_pool_channel_t *channel)
{
    return (channel->request_bytes <= SMALL_BYTES) &&
           (channel->request_ops <= SMALL_OPS);
}

/* UCT_CUDA_POOL_PATH_LAST means not now. */
static uct_cuda_pool_path_t choose_path(const uct_cuda_pool_channel_t *channel,
                                        uct_cuda_pool_request_t *request,
                                        uct_cuda_pool_key_t *key,
                                        uct_cuda_pool_bounce_t *bounce)
{
    const unsigned *counts = channel->parcel_counts;
    ucs_status_t status;

    if (request->best_path == UCT_CUDA_POOL_PATH_RELAY) {
        if (counts[UCT_CUDA_POOL_PATH_RELAY] == MAX_PARCELS) {
            return UCT_CUDA_POOL_PATH_LAST;
        }

        if (pack_local(request, key)) {
            return UCT_CUDA_POOL_PATH_RELAY;
        }

        request->best_path = UCT_CUDA_POOL_PATH_RELAY_BOUNCE;
    }

    if ((request->best_path == UCT_CUDA_POOL_PATH_RELAY_BOUNCE) &&
        !is_small(channel)) {
        status = uct_cuda_pool_bounce_take(request->op.context->device,
                                           request->uncut_bytes, bounce);
        if (status == UCS_OK) {
            *key = *bounce->key;
            return UCT_CUDA_POOL_PATH_RELAY_BOUNCE;
        }

        /* Wait only for our own: another worker's may never be progressed. */
        if (counts[UCT_CUDA_POOL_PATH_RELAY_BOUNCE] > 0) {
            return UCT_CUDA_POOL_PATH_LAST;
        }
    }

    return (counts[UCT_CUDA_POOL_PATH_RELAY_HOST] < MAX_HOST_PARCELS) ?
                   UCT_CUDA_POOL_PATH_RELAY_HOST :
                   UCT_CUDA_POOL_PATH_LAST;
}

static void add_move(uct_cuda_pool_parcel_t *parcel, uint64_t owner,
                     uint64_t local, uint64_t length)
{
    uint32_t count             = parcel->message.header.count;
    uct_cuda_pool_move_t *last = &parcel->moves[(count > 0) ? (count - 1) : 0];

    if ((count > 0) && (last->owner_address + last->length == owner) &&
        (parcel->locals[count - 1] + last->length == local)) {
        last->length += length;
    } else {
        parcel->locals[count] = local;
        parcel->moves[count]  = (uct_cuda_pool_move_t){
                 owner,
                parcel->bounce.slab ? (parcel->bounce.address + parcel->bytes) :
                                       local,
                 length};
        ++parcel->message.header.count;
    }

    parcel->bytes += length;
}

static void fill(uct_cuda_pool_parcel_t *parcel, uint64_t room)
{
    uct_cuda_pool_request_t *request = parcel->request;
    const uct_cuda_pool_move_t *move;
    uint64_t length;

    while ((request->next_item < request->count) && (parcel->bytes < room)) {
        move   = &request->items[request->next_item].move;
        length = ucs_min(move->length - request->next_offset,
                         room - parcel->bytes);
        add_move(parcel, move->owner_address + request->next_offset,
                 move->initiator_address + request->next_offset, length);
        request->next_offset += length;
        if (request->next_offset == move->length) {
            request->next_offset = 0;
            ++request->next_item;
        }
    }

    request->uncut_bytes -= parcel->bytes;
    if (request->uncut_bytes == 0) {
        uct_cuda_pool_request_stop(request);
    }
}

static void move_to(uct_cuda_pool_parcel_t *parcel, ucs_list_link_t *parcels)
{
    ucs_list_del(&parcel->link);
    ucs_list_add_tail(parcels, &parcel->link);
}

/* The local half is done: a put can be sent, and a get is over. */
static void on_local_copy(uct_completion_t *comp)
{
    uct_cuda_pool_parcel_t *parcel =
            ucs_container_of(comp, uct_cuda_pool_parcel_t, comp);

    if ((comp->status == UCS_OK) && !parcel->request->op.is_get) {
        move_to(parcel, &parcel->channel->ready);
    } else {
        uct_cuda_pool_parcel_end(parcel, comp->status, false);
    }
}

static void copy_through_bounce(uct_cuda_pool_parcel_t *parcel)
{
    uct_cuda_pool_channel_t *channel = parcel->channel;
    const uct_cuda_pool_op_t *op     = &parcel->request->op;
    uct_cuda_pool_queue_t *queue =
            uct_cuda_pool_copier_queue(channel->copier, op->context,
                                       uct_cuda_pool_gpu_tag(parcel->key.gpu));
    int claim = (queue == NULL) ? -1 : 0;
    uint64_t bounced, length;

    for (uint32_t i = 0; (claim >= 0) && (i < parcel->message.header.count);
         ++i) {
        bounced = parcel->moves[i].initiator_address;
        length  = parcel->moves[i].length;
        claim   = uct_cuda_pool_queue_claim(queue, &channel->bounce_guard,
                                            &channel->bounce_account, length,
                                            op->is_for_driver);
        if (claim >= 0) {
            ++parcel->comp.count;
            uct_cuda_pool_queue_post(
                    queue, claim,
                    (uct_cuda_pool_span_t){
                            op->is_get ? parcel->locals[i] : bounced,
                            op->is_get ? bounced : parcel->locals[i], length},
                    1, &parcel->comp);
        }
    }

    if (queue != NULL) {
        uct_cuda_pool_queue_launch(queue);
    }

    uct_cuda_pool_complete(&parcel->comp,
                           (claim < 0) ? UCS_ERR_NO_MEMORY : UCS_OK);
}

static void copy_through_host(uct_cuda_pool_parcel_t *parcel)
{
    const uct_cuda_pool_op_t *op = &parcel->request->op;
    /* The owner of a put or get mostly leaves the GPU alone. */
    bool is_message = op->rkey->key.flags & UCT_CUDA_POOL_KEY_PEER_MODE;
    const uct_cuda_pool_load_t load = {
            .request       = &parcel->message,
            .context       = op->context,
            .comp          = &parcel->comp,
            .is_for_driver = op->is_for_driver,
            .takes_turns   = is_message && parcel->channel->shares_gpu};

    uct_cuda_pool_loader_add(parcel->channel->loader, &load);
}

void uct_cuda_pool_parcel_copy_local(uct_cuda_pool_parcel_t *parcel)
{
    move_to(parcel, &parcel->channel->copying);
    parcel->comp = (uct_completion_t){on_local_copy, 1, UCS_OK};
    if (parcel->path == UCT_CUDA_POOL_PATH_RELAY_HOST) {
        copy_through_host(parcel);
    } else {
        copy_through_bounce(parcel);
    }
}

static uct_cuda_pool_parcel_t *create(uct_cuda_pool_channel_t *channel,
                                      uct_cuda_pool_request_t *request,
                                      uct_cuda_pool_path_t path, uint64_t room)
{
    bool is_inline                 = (path == UCT_CUDA_POOL_PATH_RELAY_HOST);
    size_t capacity                = request->count - request->next_item;
    uct_cuda_pool_parcel_t *parcel = uct_cuda_pool_calloc(
            sizeof(*parcel) +
                    (capacity * (sizeof(*parcel->moves) + sizeof(uint64_t))) +
                    (is_inline ? room : 0),
            "a request to an owner");

    if (parcel == NULL) {
        return NULL;
    }

    parcel->channel = channel;
    parcel->request = request;
    parcel->path    = path;
    parcel->locals  = (uint64_t *)(parcel->moves + capacity);
    parcel->message = (uct_cuda_pool_message_t){
            .header  = {.type  = UCT_CUDA_POOL_MSG_COPY,
                        .flags = (request->op.is_get ? UCT_CUDA_POOL_COPY_GET :
                                                       0) |
                                 (is_inline ? UCT_CUDA_POOL_COPY_INLINE : 0),
                        .ticket = request->op.rkey->key.ticket},
            .key     = &parcel->key,
            .moves   = parcel->moves,
            .payload = (uint8_t *)(parcel->locals + capacity)};

    ucs_list_add_tail(&channel->ready, &parcel->link);
    ++channel->parcel_counts[path];
    ++request->parcel_count;
    request->is_started = true;
    request->path       = ucs_max(request->path, path);
    return parcel;
}

bool uct_cuda_pool_parcel_cut(uct_cuda_pool_channel_t *channel,
                              uct_cuda_pool_request_t *request)
{
    uct_cuda_pool_bounce_t bounce = {0};
    uct_cuda_pool_key_t key       = {0};
    uct_cuda_pool_path_t path = choose_path(channel, request, &key, &bounce);
    uint64_t room             = request->uncut_bytes;
    uct_cuda_pool_parcel_t *parcel;

    if (path == UCT_CUDA_POOL_PATH_LAST) {
        return false;
    }

    if (path != UCT_CUDA_POOL_PATH_RELAY) {
        room = ucs_min(room,
                       bounce.slab ? bounce.size : UCT_CUDA_POOL_MAX_PAYLOAD);
    }

    parcel = create(channel, request, path, room);
    if (parcel == NULL) {
        uct_cuda_pool_bounce_give(&bounce, false);
        uct_cuda_pool_request_fail(request, UCS_ERR_NO_MEMORY);
        return true;
    }

    channel->shares_gpu =
            (request->op.rkey->owner_device == request->op.context->device);
    parcel->key    = key;
    parcel->bounce = bounce;
    fill(parcel, room);
    if (!request->op.is_get && (path != UCT_CUDA_POOL_PATH_RELAY)) {
        parcel->message.payload_size = bounce.slab ? 0 : parcel->bytes;
        uct_cuda_pool_parcel_copy_local(parcel);
        uct_cuda_pool_loader_run(channel->loader);
    }

    return true;
}

static void on_refusal(const uct_cuda_pool_parcel_t *parcel)
{
    uct_cuda_pool_request_t *request = parcel->request;

    if (parcel->path == UCT_CUDA_POOL_PATH_RELAY_BOUNCE) {
        uct_cuda_pool_fallback(UCT_CUDA_POOL_CAUSE_NO_BOUNCE,
                               "the owner could not import it");
    }

    /* Mapping the owner's buffers after all beats the paths that are left. */
    if (request->op.rkey->is_short_lived && (request->op.region != NULL)) {
        request->op.region->is_lendable = false;
    }

    request->best_path  = parcel->path + 1;
    request->is_refused = true;
    uct_cuda_pool_request_stop(request);
}

void uct_cuda_pool_parcel_on_reply(uct_cuda_pool_parcel_t *parcel,
                                   const uct_cuda_pool_message_t *reply)
{
    ucs_status_t status = (ucs_status_t)reply->header.status;
    bool is_inline      = (parcel->path == UCT_CUDA_POOL_PATH_RELAY_HOST);

    if ((status == UCS_ERR_UNREACHABLE) && !is_inline) {
        on_refusal(parcel);
        uct_cuda_pool_parcel_end(parcel, UCS_OK, false);
    } else if ((status != UCS_OK) || !parcel->request->op.is_get ||
               (parcel->path == UCT_CUDA_POOL_PATH_RELAY)) {
        uct_cuda_pool_parcel_end(parcel, status, false);
    } else if (reply->payload_size == (is_inline ? parcel->bytes : 0)) {
        memcpy((void *)parcel->message.payload, reply->payload,
               reply->payload_size);
        move_to(parcel, &parcel->channel->landed);
    } else {
        uct_cuda_pool_parcel_end(parcel, UCS_ERR_MESSAGE_TRUNCATED, false);
    }
}

void uct_cuda_pool_parcel_end(uct_cuda_pool_parcel_t *parcel,
                              ucs_status_t status, bool is_abandoned)
{
    uct_cuda_pool_request_t *request = parcel->request;
    uct_cuda_pool_channel_t *channel = parcel->channel;

    uct_cuda_pool_bounce_give(&parcel->bounce, is_abandoned);
    --channel->parcel_counts[parcel->path];
    ucs_list_del(&parcel->link);
    free(parcel);

    if (status != UCS_OK) {
        uct_cuda_pool_request_fail(request, status);
    }

    if ((--request->parcel_count == 0) && request->is_refused &&
        (request->claim.status == UCS_OK)) {
        uct_cuda_pool_request_rewind(channel, request);
    }
}
