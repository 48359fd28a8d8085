/* SPDX-License-Identifier: BSD-3-Clause */

/* Blocks that go to UCP in one scatter-gather put. */

#ifndef TOOL_LIST_H
#define TOOL_LIST_H

#include "region.h"

typedef struct {
    size_t count;
    void **buffers;
    size_t *lengths;
    ucp_mem_h *memhs;
    uint64_t *remote_addresses;
    ucp_rkey_h *rkeys;
} tool_list_t;

/* Why these tools or the loaded UCX cannot put a list; NULL if they can. */
const char *tool_list_obstacle(void);

void tool_list_create(size_t capacity, tool_list_t *list);

void tool_list_destroy(tool_list_t *list);

void tool_list_add(tool_list_t *list, const tool_region_t *local,
                   size_t local_offset, const tool_region_t *remote,
                   size_t remote_offset, size_t size);

/* Puts its first `count` blocks, which have one size and are for one peer. */
void tool_list_put(const tool_list_t *list, size_t count, ucp_ep_h ep);

#endif
