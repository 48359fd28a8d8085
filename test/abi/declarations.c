/* SPDX-License-Identifier: BSD-3-Clause */

/* Built for its DWARF alone, which describes the module's view of UCX. */

#include <cuda_pool/abi/ucx.h>

uct_abi_function_t internal_ops[UCT_ABI_INTERNAL_OPS_MAX];

int main(void)
{
    const uct_abi_version_t *volatile kept = uct_abi_versions;

    return kept == NULL;
}
