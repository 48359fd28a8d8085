/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The data that is moved: an endless sequence of bytes, none of them zero or
 * poison, which every peer knows. Each buffer starts at its own position in it.
 */

#ifndef TOOL_PATTERN_H
#define TOOL_PATTERN_H

#include "gpu.h"

void tool_pattern_init(void);

/* A well-mixed number; equal in all peers for one job and `index`. */
uint64_t tool_pattern_random(uint64_t index);

/* Where the job's `index`-th buffer starts. */
uint64_t tool_pattern_origin(uint64_t index);

void tool_pattern_fill(const tool_buffer_t *buffer, uint64_t position);

void tool_pattern_poison(const tool_buffer_t *buffer);

/* Fails the job unless block i at `address` starts at positions[i]. */
void tool_pattern_check_blocks(CUdeviceptr address, size_t block_size,
                               size_t blocks, const uint64_t *positions);

void tool_pattern_check(CUdeviceptr address, size_t size, uint64_t position);

#endif
