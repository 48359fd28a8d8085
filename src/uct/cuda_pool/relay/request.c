/* SPDX-License-Identifier: BSD-3-Clause */

#include "request.h"

/* How many waiting requests an operation looks at for one to join. */
#define JOIN_DEPTH 256

/* A request completes as a whole, and the CPU's copies are to overlap it. */
#define MAX_STAGED_BYTES (4 * UCS_MBYTE)

void uct_cuda_pool_relay_req_stop(uct_cuda_pool_relay_req_t *req)
{
    if (req->is_uncut) {
        ucs_list_del(&req->uncut_link);
        req->is_uncut = false;
    }
}

void uct_cuda_pool_relay_req_fail(uct_cuda_pool_relay_req_t *req,
                                  ucs_status_t status)
{
    uct_cuda_pool_relay_req_stop(req);
    if (req->group.status == UCS_OK) {
        req->group.status = status;
    }
}

void uct_cuda_pool_relay_req_rewind(uct_cuda_pool_relay_reqs_t *reqs,
                                    uct_cuda_pool_relay_req_t *req)
{
    req->next_item   = 0;
    req->next_offset = 0;
    req->uncut_bytes = req->group.bytes;
    req->is_refused  = false;
    req->is_uncut    = true;
    ucs_list_add_tail(&reqs->uncut, &req->uncut_link);
}

static bool make_room(uct_cuda_pool_relay_req_t *req)
{
    unsigned capacity = (req->capacity == 0) ? 1 : (req->capacity * 8);
    void *items;

    if (req->group.op_count < req->capacity) {
        return true;
    }

    items = realloc(req->items, capacity * sizeof(*req->items));
    if (items == NULL) {
        uct_cuda_pool_error("out of host memory for a request to an owner");
        return false;
    }

    req->items    = items;
    req->capacity = capacity;
    return true;
}

static bool can_join(const uct_cuda_pool_relay_req_t *req,
                     const uct_cuda_pool_op_t *op)
{
    return (req->op.target == op->target) && (req->op.region == op->region) &&
           !req->is_started && !op->is_at_base &&
           (!op->is_staged || (req->group.bytes < MAX_STAGED_BYTES)) &&
           (req->group.op_count < UCT_CUDA_POOL_MAX_MOVES) &&
           (req->op.context == op->context) && (req->op.is_get == op->is_get) &&
           (req->op.is_for_driver == op->is_for_driver);
}

/* A KV cache is posted block by block, each block in every layer's region. */
static uct_cuda_pool_relay_req_t *find_open(uct_cuda_pool_relay_reqs_t *reqs,
                                            const uct_cuda_pool_op_t *op)
{
    ucs_list_link_t *link = reqs->uncut.prev;
    uct_cuda_pool_relay_req_t *req;

    for (int i = 0; (i < JOIN_DEPTH) && (link != &reqs->uncut);
         ++i, link = link->prev) {
        req = ucs_container_of(link, uct_cuda_pool_relay_req_t, uncut_link);
        if (can_join(req, op)) {
            return req;
        }
    }

    return NULL;
}

static void add_item(uct_cuda_pool_relay_reqs_t *reqs,
                     uct_cuda_pool_relay_req_t *req,
                     const uct_cuda_pool_op_t *op)
{
    req->items[req->group.op_count++] = (uct_cuda_pool_item_t){
            {op->remote, op->local, op->length}, op->comp};
    req->uncut_bytes += op->length;
    req->group.bytes += op->length;
    req->group.is_silent |= (op->comp == NULL);
    reqs->bytes += op->length;
    ++reqs->op_count;
}

uct_cuda_pool_relay_req_t *
uct_cuda_pool_relay_req_join(uct_cuda_pool_relay_reqs_t *reqs,
                             const uct_cuda_pool_op_t *op)
{
    uct_cuda_pool_relay_req_t *req = find_open(reqs, op);

    if ((req == NULL) || !make_room(req)) {
        return NULL;
    }

    add_item(reqs, req, op);
    return req;
}

uct_cuda_pool_relay_req_t *uct_cuda_pool_relay_req_add(
        uct_cuda_pool_relay_reqs_t *reqs, uct_cuda_pool_poster_t *poster,
        const uct_cuda_pool_op_t *op, const uct_cuda_pool_view_t *view)
{
    uct_cuda_pool_relay_req_t *req =
            uct_cuda_pool_calloc(sizeof(*req), "a request to an owner");

    if ((req == NULL) || !make_room(req)) {
        free(req);
        return NULL;
    }

    req->op        = *op;
    req->view      = view;
    req->best_path = UCT_CUDA_POOL_PATH_RELAY;
    uct_cuda_pool_group_open(&req->group, op->target, poster);
    uct_cuda_pool_relay_req_rewind(reqs, req);
    ucs_list_add_tail(&reqs->all, &req->link);
    ++reqs->count;
    add_item(reqs, req, op);
    return req;
}

bool uct_cuda_pool_relay_reqs_have_ended(const uct_cuda_pool_relay_reqs_t *reqs)
{
    const uct_cuda_pool_relay_req_t *oldest =
            ucs_list_head(&reqs->all, uct_cuda_pool_relay_req_t, link);

    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): unlinked before free */
    return (reqs->count > 0) && !oldest->is_uncut && (oldest->frag_count == 0);
}

void uct_cuda_pool_relay_reqs_retire(uct_cuda_pool_relay_reqs_t *reqs,
                                     bool completes)
{
    uct_cuda_pool_relay_req_t *req =
            ucs_list_extract_head(&reqs->all, uct_cuda_pool_relay_req_t, link);
    const uct_cuda_pool_item_t *item;

    uct_cuda_pool_assert(!req->is_uncut && (req->frag_count == 0));
    --reqs->count;
    reqs->op_count -= req->group.op_count;
    reqs->bytes -= req->group.bytes;
    uct_cuda_pool_group_end(&req->group, req->path);
    ucs_carray_for_each(item, req->items, completes ? req->group.op_count : 0)
    {
        if (item->comp != NULL) {
            uct_cuda_pool_complete(item->comp, req->group.status);
        }
    }

    uct_cuda_pool_group_close(&req->group);
    free(req->items);
    free(req);
}
