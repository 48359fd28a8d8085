/* SPDX-License-Identifier: BSD-3-Clause */

/* A buffer registered with UCP, and rank 0's key to it. */

#ifndef TOOL_REGION_H
#define TOOL_REGION_H

#include "gpu.h"
#include "link.h"

typedef struct {
    unsigned owner;
    tool_buffer_t buffer; /* at the owner */
    ucp_mem_h memh;       /* at the owner */
    void *key;            /* packed; at all peers, once shared */
    tool_remote_t remote; /* at rank 0, once shared */
} tool_region_t;

/* All peers call each of these, and each does its own part. */

void tool_region_create(unsigned owner, size_t size, tool_region_t *region);

bool tool_region_is_mine(const tool_region_t *region);

/* Packs the key and hands it around, without unpacking it. */
void tool_region_share(tool_region_t *region);

void tool_region_unpack(tool_region_t *region);

void tool_region_release_key(tool_region_t *region);

void tool_region_destroy(tool_region_t *region);

#endif
