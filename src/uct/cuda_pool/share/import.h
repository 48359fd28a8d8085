/* SPDX-License-Identifier: BSD-3-Clause */

/* Makes a part of a key's range ready for copies. */

#ifndef UCT_CUDA_POOL_IMPORT_H
#define UCT_CUDA_POOL_IMPORT_H

#include "rkey.h"

/*
 * Maps what the range touches and gives the view's context access. Fails with
 *   UCS_ERR_UNREACHABLE   it cannot be imported, for `*cause_p`, which is told
 *   UCS_ERR_INVALID_ADDR  the memory has been freed or replaced
 *   UCS_ERR_REJECTED      its registration has ended
 * or as a request to the peer does.
 */
ucs_status_t uct_cuda_pool_import(uct_cuda_pool_rkey_t *rkey,
                                  uct_cuda_pool_view_t *view, uint64_t address,
                                  uint64_t length,
                                  uct_cuda_pool_cause_t *cause_p);

/* One import in progress, with the peer locked and the context current. */
typedef struct {
    uct_cuda_pool_rkey_t *rkey;
    uct_cuda_pool_view_t *view;
    uct_cuda_pool_cause_t cause;
    unsigned ordered_count; /* of segments that were not mapped yet */
} uct_cuda_pool_import_t;

/* Brings the cache up to date with the key, unless the key is the stale one. */
ucs_status_t uct_cuda_pool_import_bind(uct_cuda_pool_import_t *import);

/* Tells the cause. Returns UCS_ERR_UNREACHABLE. */
ucs_status_t uct_cuda_pool_import_refuse(uct_cuda_pool_import_t *import,
                                         uct_cuda_pool_cause_t cause,
                                         const char *detail);

/* Remembers a refusal with the one buffer, not its kind. Returns `status`. */
ucs_status_t uct_cuda_pool_import_blame(const uct_cuda_pool_import_t *import,
                                        uct_cuda_pool_segment_t *segment,
                                        ucs_status_t status);

/* Tells what a driver error means. Returns UCS_ERR_UNREACHABLE. */
ucs_status_t uct_cuda_pool_import_fail(uct_cuda_pool_import_t *import,
                                       CUresult result);

#endif
