/* SPDX-License-Identifier: BSD-3-Clause */

/* Why a test took a slower path, and what to do about it. */

#include "info.h"
#include "tools/common/text.h"

#include <fnmatch.h>
#include <string.h>

#define FALLBACK_PREFIX "fallback."

/* On a shared GPU, the socket is the quicker way for this much. */
#define SOCKET_MAX_SIZE (256 * TOOL_KIB)

#define SEE_FINDINGS "See the findings."

/* Those of the module's causes that the tests' own memory can meet. */
static const info_cause_t known_causes[] = {
        {"default_pool", "The default pool cannot be exported.",
         "For zero copy, start the program with ucx_cuda_pool_run "
         "--share-allocations."},
        {"other_context",
         "The pointer workaround has pinned another CUDA context.",
         "Use UCX 1.19 or later with UCX_CUDA_POOL_PTR_WORKAROUND=off."},
        {"no_fabric",
         "Memory has only a fabric handle, and its owner has no IMEX channel.",
         "Give it one under /dev/nvidia-caps-imex-channels, or use POSIX-fd "
         "handles."},
        {"export_failed", "The owner's driver did not export a buffer.",
         "Check the owner's limit on open files."},
        {"version", "The peer uses an unknown format version.",
         "Use one release of cuda_pool on both sides."},
        {"no_socket", "The peer's agent cannot be reached.",
         "Raise `ulimit -n` if it is low; run both as one user, and share a "
         "network namespace, a UCX_CUDA_POOL_SOCKET_DIR, or fabric memory and "
         "an IMEX channel."},
        {"other_machine", "The peer is on another machine.",
         "Within an NVLink clique, use fabric memory, and set "
         "UCX_TLS=^cuda_ipc or UCX_CUDA_POOL_MULTI_NODE=y on both."},
        {"no_peer_access", "Two GPUs have no peer access.",
         "See `nvidia-smi topo -p2p r` for pairs that do."},
        {"hidden_owner",
         "One of the two GPUs is hidden from the other process, and out of its "
         "reach.",
         "Add it to CUDA_VISIBLE_DEVICES or to the container."},
        {"imex_channel",
         "This process has no IMEX channel, or not the owner's.",
         "Give both the same one under /dev/nvidia-caps-imex-channels."},
        {"stale_handle", "A fabric handle is stale.",
         "The owner must keep memory for as long as its key is used."},
        {"import_failed", "The driver did not import a buffer.",
         "Check the limit on open files, and note that cuMemAlloc memory may "
         "not cross PID namespaces."},
        {"no_bounce",
         "No bounce buffer could be had, so data goes through the host.",
         "If the GPU is full, set UCX_CUDA_POOL_BOUNCE_RESERVE=y."},
        {"no_kernel",
         "The copy kernel is not loaded, so small operations are not batched.",
         "Create the CUDA context before the UCX worker, and build with a CUDA "
         "Toolkit that suits this GPU and driver."},
        {"short_lived",
         "A peer frees each buffer after one message, so mapping them does not "
         "pay.",
         "Send from buffers that are kept."},
};

/* These the tool sees for itself. */
static const info_cause_t no_lane = {
        "no_lane", "cuda_pool does not hold the bulk lane.", SEE_FINDINGS};
static const info_cause_t no_get = {
        "no_get", "cuda_pool does not offer get.",
        "Set UCX_CUDA_POOL_ENABLE_GET_ZCOPY=on if the application reads."};
static const info_cause_t over_socket = {
        "over_socket", "Large transfers went through the host and a socket.",
        "Remove the other causes, or leave cuda_pool out of UCX_TLS."};
static const info_cause_t not_chosen = {
        "not_chosen", "UCP chose another protocol.",
        SEE_FINDINGS " UCX_PROTO_INFO=y shows UCP's choices."};

static void add(info_test_t *test, const info_cause_t *cause)
{
    if (test->cause_count < INFO_MAX_CAUSES) {
        test->causes[test->cause_count++] = *cause;
    }
}

static void add_fallback(info_test_t *test, const char *name)
{
    info_cause_t cause = {
            .problem = "The module took a slower path.",
            .fix     = "UCX_LOG_LEVEL=info shows why, and what to change."};

    TOOL_FORMAT(cause.name, "%s", name);
    for (size_t i = 0; i < TOOL_COUNT_OF(known_causes); ++i) {
        if (strcmp(known_causes[i].name, name) == 0) {
            cause = known_causes[i];
        }
    }

    add(test, &cause);
}

static bool is_over_socket(const tool_job_t *job, const tool_result_t *result)
{
    uint64_t bytes = 0;

    for (unsigned i = 0; i < result->counters.count; ++i) {
        if (fnmatch("bytes.*.relay_host", result->counters.items[i].name, 0) ==
            0) {
            bytes += result->counters.items[i].value;
        }
    }

    return bytes > ((result->moved / job->shape.size) * SOCKET_MAX_SIZE);
}

void info_find_causes(const tool_job_t *job, tool_lane_t lane, bool offers_get,
                      info_test_t *test)
{
    const tool_counters_t *counters = &test->result.counters;
    bool carried                    = tool_result_is_carried(&test->result);

    test->over_socket = is_over_socket(job, &test->result);
    test->cause_count = 0;
    if (!carried && (lane != TOOL_LANE_CUDA_POOL)) {
        add(test, &no_lane);
    } else if (!carried && !offers_get && (job->work == TOOL_WORK_GET)) {
        add(test, &no_get);
    }

    for (unsigned i = 0; i < counters->count; ++i) {
        if (tool_text_starts(counters->items[i].name, FALLBACK_PREFIX)) {
            add_fallback(test,
                         counters->items[i].name + strlen(FALLBACK_PREFIX));
        }
    }

    if (test->over_socket) {
        add(test, &over_socket);
    } else if (!carried && (test->cause_count == 0)) {
        add(test, &not_chosen);
    }
}

bool info_has_cause(const info_test_t *test, const char *name)
{
    for (unsigned i = 0; i < test->cause_count; ++i) {
        if (strcmp(test->causes[i].name, name) == 0) {
            return true;
        }
    }

    return false;
}
