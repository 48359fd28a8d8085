/* SPDX-License-Identifier: BSD-3-Clause */

#include "cause.h"
#include "log.h"

#include <stdatomic.h>

#define CAUSE(_id, _name, _why, _remedy) \
    [UCT_CUDA_POOL_CAUSE_##_id] = {_name, _why, _remedy}

static const struct {
    const char *name;
    const char *why;
    const char *remedy;
} causes[UCT_CUDA_POOL_CAUSE_LAST] = {
        CAUSE(NONE, "unknown", "the peer cannot share a buffer",
              "use one release of cuda_pool on both sides to see why"),
        CAUSE(DEFAULT_POOL, "default_pool",
              "the default pool cannot be exported",
              "for zero copy, start the program with ucx_cuda_pool_run "
              "--share-allocations"),
        CAUSE(NO_HANDLE_TYPE, "no_handle_type",
              "a pool or VMM chunk has no handle type, so it cannot be "
              "exported",
              "start the program with ucx_cuda_pool_run --share-allocations, "
              "or create it with CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR"),
        CAUSE(POOL_TOO_LARGE, "pool_too_large",
              "a pool allocation is above 4 GiB, where the driver's import "
              "can crash",
              "split it, or allocate it with cuMemAlloc or cuMemCreate"),
        CAUSE(MANAGED, "managed", "managed memory cannot be shared",
              "allocate communication buffers as device memory"),
        CAUSE(UNMAPPED, "unmapped",
              "part of a registered range is not mapped device memory",
              "register only what is mapped"),
        CAUSE(MIXED, "mixed",
              "a registered range spans several allocations or kinds of memory",
              "register each on its own"),
        CAUSE(TOO_MANY_CHUNKS, "too_many_chunks",
              "a registered range has more than 1,048,576 chunks",
              "register it in parts"),
        CAUSE(OTHER_CONTEXT, "other_context",
              "the pointer workaround has pinned another CUDA context",
              "use UCX 1.19 or later with UCX_CUDA_POOL_PTR_WORKAROUND=off"),
        CAUSE(NO_FABRIC, "no_fabric",
              "memory has only a fabric handle, and its owner has no IMEX "
              "channel",
              "give it one under /dev/nvidia-caps-imex-channels, or use "
              "POSIX-fd handles"),
        CAUSE(EXPORT_FAILED, "export_failed",
              "the owner's driver did not export a buffer",
              "check the owner's limit on open files"),
        CAUSE(VERSION, "version", "the peer uses an unknown format version",
              "use one release of cuda_pool on both sides"),
        CAUSE(BAD_KEY, "bad_key", "a remote key is malformed",
              "check how the application passes keys"),
        CAUSE(NO_SOCKET, "no_socket", "the peer's agent cannot be reached",
              "raise `ulimit -n` if it is low; run both as one user, and share "
              "a network namespace, a "
              "UCX_CUDA_POOL_SOCKET_DIR, or fabric memory and an IMEX channel"),
        CAUSE(OTHER_MACHINE, "other_machine", "the peer is on another machine",
              "within an NVLink clique, use fabric memory, and set "
              "UCX_TLS=^cuda_ipc or UCX_CUDA_POOL_MULTI_NODE=y on both"),
        CAUSE(NO_PEER_ACCESS, "no_peer_access", "two GPUs have no peer access",
              "see `nvidia-smi topo -p2p r` for pairs that do"),
        CAUSE(HIDDEN_OWNER, "hidden_owner",
              "one of the two GPUs is hidden from the other process, and out "
              "of its reach",
              "add it to CUDA_VISIBLE_DEVICES or to the container"),
        CAUSE(IMEX_CHANNEL, "imex_channel",
              "this process has no IMEX channel, or not the owner's",
              "give both the same one under /dev/nvidia-caps-imex-channels"),
        CAUSE(STALE_HANDLE, "stale_handle", "a fabric handle is stale",
              "the owner must keep memory for as long as its key is used"),
        CAUSE(IMPORT_FAILED, "import_failed",
              "the driver did not import a buffer",
              "check the limit on open files, and note that cuMemAlloc memory "
              "may not cross PID namespaces"),
        CAUSE(NO_BOUNCE, "no_bounce",
              "no bounce buffer could be had, so data goes through the host",
              "if the GPU is full, set UCX_CUDA_POOL_BOUNCE_RESERVE=y"),
        CAUSE(NO_KERNEL, "no_kernel",
              "the copy kernel is not loaded, so small operations are not "
              "batched",
              "create the CUDA context before the UCX worker, and build with a "
              "CUDA Toolkit that suits this GPU and driver"),
        CAUSE(SHORT_LIVED, "short_lived",
              "a peer frees each buffer after one message, so mapping them "
              "does not pay",
              "send from buffers that are kept")};

static _Atomic uint64_t counts[UCT_CUDA_POOL_CAUSE_LAST];

uint64_t uct_cuda_pool_cause_count(uct_cuda_pool_cause_t cause)
{
    return counts[cause];
}

const char *uct_cuda_pool_cause_name(uct_cuda_pool_cause_t cause)
{
    return causes[cause].name;
}

void uct_cuda_pool_fallback(uct_cuda_pool_cause_t cause, const char *detail)
{
    /* A later release's key may carry a cause that this one has not met. */
    if (cause >= UCT_CUDA_POOL_CAUSE_LAST) {
        cause = UCT_CUDA_POOL_CAUSE_NONE;
    }

    if (counts[cause]++ == 0) {
        uct_cuda_pool_info("slower path [%s]: %s%s%s%s; %s", causes[cause].name,
                           causes[cause].why, detail ? " (" : "",
                           detail ? detail : "", detail ? ")" : "",
                           causes[cause].remedy);
    }
}
