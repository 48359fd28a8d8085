/* SPDX-License-Identifier: BSD-3-Clause */

#include "frag.h"

#include <cuda_pool/export/pack.h>
#include <cuda_pool/import/rkey.h>

#include <ucs/sys/math.h>

#include <string.h>

/* With more at a time through the host, the two sides overlap less. */
#define MAX_HOST_FRAGS 16
#define MAX_FRAGS      256

void uct_cuda_pool_frags_init(uct_cuda_pool_frags_t *frags,
                              uct_cuda_pool_copier_t *copier)
{
    *frags = (uct_cuda_pool_frags_t){.copier = copier};
    ucs_list_head_init(&frags->reqs.all);
    ucs_list_head_init(&frags->reqs.uncut);
    ucs_list_head_init(&frags->ready);
    ucs_list_head_init(&frags->sent);
    ucs_list_head_init(&frags->landed);
    ucs_list_head_init(&frags->copying);
}

static void end(uct_cuda_pool_frag_t *frag, ucs_status_t status,
                bool is_abandoned)
{
    uct_cuda_pool_relay_req_t *req = frag->req;
    uct_cuda_pool_frags_t *frags   = frag->frags;

    uct_cuda_pool_local_unstage(&frag->local, false);
    uct_cuda_pool_bounce_give(&frag->bounce, is_abandoned);
    --frags->counts[frag->path];
    ucs_list_del(&frag->link);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it came by container_of */
    free(frag);

    if (status != UCS_OK) {
        uct_cuda_pool_relay_req_fail(req, status);
    }

    if ((--req->frag_count == 0) && req->is_refused &&
        (req->group.status == UCS_OK)) {
        uct_cuda_pool_relay_req_rewind(&frags->reqs, req);
    }
}

void uct_cuda_pool_frags_end(ucs_list_link_t *list, ucs_status_t status,
                             bool is_abandoned)
{
    uct_cuda_pool_frag_t *frag, *next;

    ucs_list_for_each_safe(frag, next, list, link) {
        end(frag, status, is_abandoned);
    }
}

/* Packs the local buffer's key, if the owner can import that. */
static bool pack_local(const uct_cuda_pool_relay_req_t *req,
                       uct_cuda_pool_key_t *key)
{
    uint64_t start = UINT64_MAX, last = 0;
    const uct_cuda_pool_item_t *item;

    ucs_carray_for_each(item, req->items, req->group.op_count)
    {
        start = ucs_min(start, item->move.initiator_address);
        last  = ucs_max(last, item->move.initiator_address + item->move.length);
    }

    uct_cuda_pool_pack(req->op.region, start, last - start, key);
    return key->flags & UCT_CUDA_POOL_KEY_IMPORTABLE;
}

/* UCT_CUDA_POOL_PATH_LAST means not now. */
static uct_cuda_pool_path_t take_path(const uct_cuda_pool_frags_t *frags,
                                      uct_cuda_pool_relay_req_t *req,
                                      uct_cuda_pool_key_t *key,
                                      uct_cuda_pool_bounce_t *bounce)
{
    const uct_cuda_pool_rkey_t *rkey = uct_cuda_pool_rkey_of(req->op.target);
    uct_cuda_pool_facts_t facts =
            uct_cuda_pool_rkey_facts(rkey, req->view->link, false);
    uct_cuda_pool_path_t path;

    if (req->best_path == UCT_CUDA_POOL_PATH_RELAY) {
        if (frags->counts[UCT_CUDA_POOL_PATH_RELAY] == MAX_FRAGS) {
            return UCT_CUDA_POOL_PATH_LAST;
        }

        if (!rkey->is_local_new && pack_local(req, key)) {
            facts.local = uct_cuda_pool_memory_of(key->kind);
        } else {
            req->best_path = UCT_CUDA_POOL_PATH_RELAY_BOUNCE;
        }
    }

    facts.size       = frags->reqs.bytes;
    facts.count      = frags->reqs.op_count;
    facts.is_away    = req->op.is_away;
    facts.has_bounce = (req->best_path <= UCT_CUDA_POOL_PATH_RELAY_BOUNCE);
    path             = uct_cuda_pool_select(&uct_cuda_pool_config, &facts);
    if (path == UCT_CUDA_POOL_PATH_RELAY_BOUNCE) {
        if (uct_cuda_pool_bounce_take(req->op.context->device, req->uncut_bytes,
                                      bounce)) {
            *key = *bounce->key;
            return path;
        }

        /* Wait only for our own: another worker's may never be progressed. */
        if (frags->counts[path] > 0) {
            return UCT_CUDA_POOL_PATH_LAST;
        }

        req->view->pair->has_lacked_bounce = true;

        facts.has_bounce = false;
        path             = uct_cuda_pool_select(&uct_cuda_pool_config, &facts);
    }

    return ((path == UCT_CUDA_POOL_PATH_RELAY_HOST) &&
            (frags->counts[path] == MAX_HOST_FRAGS)) ?
                   UCT_CUDA_POOL_PATH_LAST :
                   path;
}

static void add_move(uct_cuda_pool_frag_t *frag, uint64_t owner, uint64_t local,
                     uint64_t length)
{
    uint32_t count             = frag->message.header.count;
    uct_cuda_pool_move_t *last = &frag->moves[(count > 0) ? (count - 1) : 0];

    if ((count > 0) && (last->owner_address + last->length == owner) &&
        (frag->addresses[count - 1] + last->length == local)) {
        last->length += length;
    } else {
        frag->addresses[count] = local;
        frag->moves[count]     = (uct_cuda_pool_move_t){
                    owner,
                frag->bounce.slab ? (frag->bounce.address + frag->bytes) :
                                        local,
                    length};
        ++frag->message.header.count;
    }

    frag->bytes += length;
}

static void fill(uct_cuda_pool_frag_t *frag, uint64_t room)
{
    uct_cuda_pool_relay_req_t *req = frag->req;
    const uct_cuda_pool_move_t *move;
    uint64_t length;

    while ((req->next_item < req->group.op_count) && (frag->bytes < room)) {
        move   = &req->items[req->next_item].move;
        length = ucs_min(move->length - req->next_offset, room - frag->bytes);
        add_move(frag, move->owner_address + req->next_offset,
                 move->initiator_address + req->next_offset, length);
        req->next_offset += length;
        if (req->next_offset == move->length) {
            req->next_offset = 0;
            ++req->next_item;
        }
    }

    req->uncut_bytes -= frag->bytes;
    if (req->uncut_bytes == 0) {
        uct_cuda_pool_relay_req_stop(req);
    }
}

static void move_to(uct_cuda_pool_frag_t *frag, ucs_list_link_t *list)
{
    ucs_list_del(&frag->link);
    ucs_list_add_tail(list, &frag->link);
}

/* The local half is done: a put can be sent, and a get is over. */
static void on_local_copy(uct_completion_t *comp)
{
    uct_cuda_pool_frag_t *frag =
            ucs_container_of(comp, uct_cuda_pool_frag_t, comp);

    if ((comp->status == UCS_OK) && !frag->req->op.is_get) {
        uct_cuda_pool_local_unstage(&frag->local, true);
        move_to(frag, &frag->frags->ready);
    } else {
        end(frag, comp->status, false);
    }
}

static uct_cuda_pool_method_t local_method(const uct_cuda_pool_frag_t *frag)
{
    const uct_cuda_pool_op_t *op = &frag->req->op;
    bool is_inline = (frag->path == UCT_CUDA_POOL_PATH_RELAY_HOST);

    /* No kernel to the host: then only one side needs the GPU's turn. */
    if (op->is_for_driver || (is_inline && !op->is_get)) {
        return UCT_CUDA_POOL_METHOD_DRIVER;
    }

    /*
     * The sender of a message uses the GPU too; the owner of a get mostly not.
     */
    return (is_inline && frag->frags->takes_turns &&
            (uct_cuda_pool_rkey_of(op->target)->use ==
             UCT_CUDA_POOL_USE_PEER_MESSAGE)) ?
                   UCT_CUDA_POOL_METHOD_UPLOAD :
                   UCT_CUDA_POOL_METHOD_ANY;
}

void uct_cuda_pool_frag_copy_local(uct_cuda_pool_frag_t *frag)
{
    const uct_cuda_pool_relay_req_t *req = frag->req;
    uct_cuda_pool_link_t link            = req->view->link;
    uint64_t other                       = frag->bounce.address;
    bool is_get                          = req->op.is_get;
    uct_cuda_pool_method_t method        = local_method(frag);
    ucs_status_t status                  = UCS_OK;
    uint64_t length;

    if (frag->path == UCT_CUDA_POOL_PATH_RELAY_HOST) {
        link  = UCT_CUDA_POOL_LINK_HOST;
        other = uct_cuda_pool_local_stage(&frag->local, frag->message.payload,
                                          frag->bytes, is_get);
    }

    move_to(frag, &frag->frags->copying);
    frag->comp = (uct_completion_t){on_local_copy, 1, UCS_OK};
    for (uint32_t i = 0; (status == UCS_OK) && (i < frag->message.header.count);
         ++i) {
        length = frag->moves[i].length;
        status = uct_cuda_pool_local_copy(
                &frag->local, link,
                &(uct_cuda_pool_span_t){is_get ? frag->addresses[i] : other,
                                        is_get ? other : frag->addresses[i],
                                        length},
                method, &frag->comp);
        other += length;
    }

    /* This may free the fragment. */
    uct_cuda_pool_complete(&frag->comp, status);
}

static uct_cuda_pool_frag_t *create(uct_cuda_pool_frags_t *frags,
                                    uct_cuda_pool_relay_req_t *req,
                                    uct_cuda_pool_path_t path, uint64_t room)
{
    const uct_cuda_pool_rkey_t *rkey = uct_cuda_pool_rkey_of(req->op.target);
    bool is_message                  = uct_cuda_pool_use_is_message(rkey->use);
    bool is_inline                   = (path == UCT_CUDA_POOL_PATH_RELAY_HOST);
    size_t capacity                  = req->group.op_count - req->next_item;
    /* Not calloc(), which would also clear the payload. */
    uct_cuda_pool_frag_t *frag =
            malloc(sizeof(*frag) +
                   (capacity * (sizeof(*frag->moves) + sizeof(uint64_t))) +
                   (is_inline ? room : 0));

    if (frag == NULL) {
        uct_cuda_pool_error("out of host memory for a request to an owner");
        return NULL;
    }

    memset(frag, 0, sizeof(*frag));
    frag->frags     = frags;
    frag->req       = req;
    frag->path      = path;
    frag->addresses = (uint64_t *)(frag->moves + capacity);
    frag->message   = (uct_cuda_pool_message_t){
              .header  = {.type  = UCT_CUDA_POOL_MSG_COPY,
                          .flags = (req->op.is_get ? UCT_CUDA_POOL_COPY_GET : 0) |
                                   (is_inline ? UCT_CUDA_POOL_COPY_INLINE : 0) |
                                   (is_message ? UCT_CUDA_POOL_COPY_MESSAGE : 0),
                          .ticket = rkey->key.ticket},
              .key     = &frag->key,
              .moves   = frag->moves,
              .payload = (uint8_t *)(frag->addresses + capacity)};
    uct_cuda_pool_local_init(&frag->local, frags->copier, &frags->poster,
                             req->op.context);
    ucs_list_add_tail(&frags->ready, &frag->link);
    ++frags->counts[path];
    ++req->frag_count;
    req->is_started = true;
    req->path       = ucs_max(req->path, path);
    return frag;
}

bool uct_cuda_pool_frag_cut(uct_cuda_pool_frags_t *frags,
                            uct_cuda_pool_relay_req_t *req)
{
    uct_cuda_pool_bounce_t bounce = {0};
    uct_cuda_pool_key_t key       = {0};
    uct_cuda_pool_path_t path     = take_path(frags, req, &key, &bounce);
    uint64_t room                 = req->uncut_bytes;
    uct_cuda_pool_frag_t *frag;

    if (path == UCT_CUDA_POOL_PATH_LAST) {
        return false;
    }

    uct_cuda_pool_assert(path < UCT_CUDA_POOL_PATH_LAST);
    if (path != UCT_CUDA_POOL_PATH_RELAY) {
        room = ucs_min(room,
                       bounce.slab ? bounce.size : UCT_CUDA_POOL_MAX_PAYLOAD);
    }

    frag = create(frags, req, path, room);
    if (frag == NULL) {
        uct_cuda_pool_bounce_give(&bounce, false);
        uct_cuda_pool_relay_req_fail(req, UCS_ERR_NO_MEMORY);
        return true;
    }

    frags->takes_turns =
            uct_cuda_pool_select_policy(&uct_cuda_pool_config, req->view->link)
                    .takes_turns;
    frag->key    = key;
    frag->bounce = bounce;
    fill(frag, room);
    if (!req->op.is_get && (path != UCT_CUDA_POOL_PATH_RELAY)) {
        frag->message.payload_size = bounce.slab ? 0 : frag->bytes;
        uct_cuda_pool_frag_copy_local(frag);
    }

    return true;
}

static void on_refusal(const uct_cuda_pool_frag_t *frag, uint64_t cause)
{
    uct_cuda_pool_relay_req_t *req = frag->req;
    uct_cuda_pool_pair_t *pair     = req->view->pair;

    if (frag->path == UCT_CUDA_POOL_PATH_RELAY_BOUNCE) {
        uct_cuda_pool_fallback(UCT_CUDA_POOL_CAUSE_NO_BOUNCE,
                               "the owner could not import it");
        pair->has_lacked_bounce = true;
        /* We reach its GPU and it does not reach ours: refuse its next keys. */
        if ((pair->remote_device != pair->device) &&
            ((cause == UCT_CUDA_POOL_CAUSE_HIDDEN_OWNER) ||
             (cause == UCT_CUDA_POOL_CAUSE_NO_PEER_ACCESS))) {
            pair->relay_refusal = cause;
        }
    } else {
        /*
         * Mapping the owner's buffers after all beats the paths that are left.
         */
        req->op.region->memory = UCT_CUDA_POOL_MEMORY_PRIVATE;
    }

    req->best_path  = frag->path + 1;
    req->is_refused = true;
    uct_cuda_pool_relay_req_stop(req);
}

void uct_cuda_pool_frag_on_reply(uct_cuda_pool_frag_t *frag,
                                 const uct_cuda_pool_message_t *reply)
{
    ucs_status_t status = (ucs_status_t)reply->header.status;
    bool is_inline      = (frag->path == UCT_CUDA_POOL_PATH_RELAY_HOST);

    if ((status == UCS_ERR_UNREACHABLE) && !is_inline) {
        on_refusal(frag, reply->header.argument);
        end(frag, UCS_OK, false);
    } else if ((status != UCS_OK) || !frag->req->op.is_get ||
               (frag->path == UCT_CUDA_POOL_PATH_RELAY)) {
        end(frag, status, false);
    } else if (reply->payload_size == (is_inline ? frag->bytes : 0)) {
        memcpy((void *)frag->message.payload, reply->payload,
               reply->payload_size);
        move_to(frag, &frag->frags->landed);
    } else {
        end(frag, UCS_ERR_MESSAGE_TRUNCATED, false);
    }
}
