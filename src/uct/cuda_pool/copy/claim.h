/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The bookkeeping of operations in flight. It is done once per batch and key,
 * not per operation: a claim stands for all of a batch's operations that share
 * a guard and an account.
 */

#ifndef UCT_CUDA_POOL_CLAIM_H
#define UCT_CUDA_POOL_CLAIM_H

#include <cuda_pool/base/counters.h>

#include <uct/api/uct.h>

/* Remote memory, as the copies see it. Any thread may use it. */
typedef struct uct_cuda_pool_guard {
    atomic_uint references; /* 1 for its holder, and 2 for each claim */
    atomic_int status;      /* once an error, no more copies are launched */
    atomic_uint claim_hint; /* where a batch last put its claim */
    cuda_util_kind_t kind;
    void (*destroy)(struct uct_cuda_pool_guard *guard);
} uct_cuda_pool_guard_t;

/* Whoever posts operations. It belongs to one thread at a time. */
typedef struct uct_cuda_pool_account {
    size_t claims;
    bool is_counted;   /* its operations go into the counters */
    bool is_cancelled; /* what has not been sent to a peer is dropped */
    /* Before the completions. `is_silent`: an operation had none. */
    void (*on_failure)(struct uct_cuda_pool_account *account,
                       ucs_status_t status, bool is_silent);
    /* After the completions of its last claim. */
    void (*on_idle)(struct uct_cuda_pool_account *account);
} uct_cuda_pool_account_t;

typedef struct {
    uct_cuda_pool_guard_t *guard; /* NULL where no remote memory is involved */
    uct_cuda_pool_account_t *account;
    uint64_t bytes;
    unsigned ops;
    ucs_status_t status;
    bool is_silent;
} uct_cuda_pool_claim_t;

static inline bool uct_cuda_pool_guard_is_busy(uct_cuda_pool_guard_t *guard)
{
    return guard->references > 1;
}

/* Keeps the guard alive and busy, as a claim does. */
void uct_cuda_pool_guard_pin(uct_cuda_pool_guard_t *guard);
void uct_cuda_pool_guard_unpin(uct_cuda_pool_guard_t *guard);

/* For its holder. It is destroyed after its last claim. */
void uct_cuda_pool_guard_release(uct_cuda_pool_guard_t *guard);

void uct_cuda_pool_claim_open(uct_cuda_pool_claim_t *claim,
                              uct_cuda_pool_guard_t *guard,
                              uct_cuda_pool_account_t *account);

/* Counts the claim, or reports its failure. Its completions come next. */
void uct_cuda_pool_claim_settle(const uct_cuda_pool_claim_t *claim,
                                uct_cuda_pool_path_t path);

void uct_cuda_pool_claim_close(const uct_cuda_pool_claim_t *claim);

static inline void uct_cuda_pool_complete(uct_completion_t *comp,
                                          ucs_status_t status)
{
    uct_completion_update_status(comp, status);
    if (--comp->count == 0) {
        comp->func(comp);
    }
}

#endif
