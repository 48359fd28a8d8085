/* SPDX-License-Identifier: BSD-3-Clause */

#include "claim.h"

enum {
    HOLDER = 1,
    PIN    = 2
};

static void drop(uct_cuda_pool_guard_t *guard, unsigned weight)
{
    if (atomic_fetch_sub(&guard->references, weight) == weight) {
        guard->destroy(guard);
    }
}

void uct_cuda_pool_guard_pin(uct_cuda_pool_guard_t *guard)
{
    atomic_fetch_add(&guard->references, PIN);
}

void uct_cuda_pool_guard_unpin(uct_cuda_pool_guard_t *guard)
{
    drop(guard, PIN);
}

void uct_cuda_pool_guard_release(uct_cuda_pool_guard_t *guard)
{
    drop(guard, HOLDER);
}

void uct_cuda_pool_claim_open(uct_cuda_pool_claim_t *claim,
                              uct_cuda_pool_guard_t *guard,
                              uct_cuda_pool_account_t *account)
{
    *claim = (uct_cuda_pool_claim_t){.guard = guard, .account = account};
    ++account->claims;
    if (guard != NULL) {
        uct_cuda_pool_guard_pin(guard);
    }
}

void uct_cuda_pool_claim_settle(const uct_cuda_pool_claim_t *claim,
                                uct_cuda_pool_path_t path)
{
    uct_cuda_pool_account_t *account = claim->account;

    if (claim->bytes == 0) {
        return;
    }

    if (claim->status == UCS_OK) {
        if (account->is_counted) {
            uct_cuda_pool_count_transfer(claim->guard->kind, path, claim->ops,
                                         claim->bytes);
        }
    } else if (account->on_failure != NULL) {
        account->on_failure(account, claim->status, claim->is_silent);
    }
}

void uct_cuda_pool_claim_close(const uct_cuda_pool_claim_t *claim)
{
    uct_cuda_pool_account_t *account = claim->account;

    if (claim->guard != NULL) {
        uct_cuda_pool_guard_unpin(claim->guard);
    }

    if ((--account->claims == 0) && (account->on_idle != NULL)) {
        account->on_idle(account);
    }
}
