/* SPDX-License-Identifier: BSD-3-Clause */

#include "list.h"

#include "peer.h"

#include <stdlib.h>

void tool_list_create(size_t capacity, tool_list_t *list)
{
    *list = (tool_list_t){.buffers = tool_alloc(capacity, sizeof(void *)),
                          .lengths = tool_alloc(capacity, sizeof(size_t)),
                          .memhs   = tool_alloc(capacity, sizeof(ucp_mem_h)),
                          .remote_addresses =
                                  tool_alloc(capacity, sizeof(uint64_t)),
                          .rkeys = tool_alloc(capacity, sizeof(ucp_rkey_h))};
}

void tool_list_destroy(tool_list_t *list)
{
    free(list->rkeys);
    free(list->remote_addresses);
    free(list->memhs);
    free(list->lengths);
    free(list->buffers);
}

void tool_list_add(tool_list_t *list, const tool_region_t *local,
                   size_t local_offset, const tool_region_t *remote,
                   size_t remote_offset, size_t size)
{
    size_t index = list->count++;

    list->buffers[index] = (void *)(local->buffer.address + local_offset);
    list->lengths[index] = size;
    list->memhs[index]   = local->memh;
    list->remote_addresses[index] = remote->remote.address + remote_offset;
    list->rkeys[index]            = remote->remote.rkey;
}

#ifdef ucp_dt_make_sgl

/* UCX 1.22 has the call, but no GPU transport serves it. */
#define FIRST_MINOR 23

const char *tool_list_obstacle(void)
{
    return (tool_peer.board->setup.ucx.minor < FIRST_MINOR) ?
                   "scatter-gather needs UCX 1.23" :
                   NULL;
}

void tool_list_put(const tool_list_t *list, size_t count, ucp_ep_h ep)
{
    const ucp_dt_local_sgl_t local   = {.field_mask =
                                                UCP_DT_LOCAL_SGL_FIELD_BUFFERS |
                                                UCP_DT_LOCAL_SGL_FIELD_LENGTHS |
                                                UCP_DT_LOCAL_SGL_FIELD_MEMHS,
                                        .buffers = list->buffers,
                                        .lengths = list->lengths,
                                        .memhs   = list->memhs};
    const ucp_dt_remote_sgl_t remote = {
            .field_mask = UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS |
                          UCP_DT_REMOTE_SGL_FIELD_LENGTHS |
                          UCP_DT_REMOTE_SGL_FIELD_RKEYS,
            .remote_addrs = list->remote_addresses,
            .lengths      = list->lengths,
            .rkeys        = list->rkeys};
    ucp_request_param_t param = {.op_attr_mask =
                                         UCP_OP_ATTR_FIELD_DATATYPE |
                                         UCP_OP_ATTR_FIELD_REMOTE_DATATYPE |
                                         UCP_OP_ATTR_FIELD_REMOTE,
                                 .datatype        = ucp_dt_make_sgl(),
                                 .remote_datatype = ucp_dt_make_sgl(),
                                 .remote          = &remote};

    tool_link_notify(&param);
    tool_peer.result->moved += count * list->lengths[0];
    tool_link_track("ucp_put_nbx",
                    tool_ucp.ucp_put_nbx(ep, &local, count,
                                         UCP_REMOTE_ADDR_INVALID,
                                         UCP_RKEY_INVALID, &param));
}

#else

const char *tool_list_obstacle(void)
{
    return "scatter-gather needs tools built with the headers of UCX 1.22";
}

void tool_list_put(const tool_list_t *list, size_t count, ucp_ep_h ep)
{
    tool_peer_fail("%s", tool_list_obstacle());
}

#endif
