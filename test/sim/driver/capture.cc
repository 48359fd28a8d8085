/* SPDX-License-Identifier: BSD-3-Clause */

/* Capture of one stream's copies, memsets, kernels and host functions. */

#include "entry.h"

using namespace sim;

namespace {

/* Breaks each capture that `conflicts` picks, and tells whether one was. */
template <typename Predicate> bool invalidate(Predicate conflicts)
{
    bool any = false;

    for (Stream *stream : driver().capturing) {
        if (conflicts(*stream)) {
            stream->capture->invalidated = true;
            any                          = true;
        }
    }

    return any;
}

bool is_own(const Capture &capture)
{
    return pthread_equal(capture.thread, pthread_self()) != 0;
}

/* Graphs and their instances share one table. */
template <typename Handle> Handle add_graph(std::vector<Work> work)
{
    uint64_t key = ++driver().last_handle;

    driver().graphs[key] = std::move(work);
    return reinterpret_cast<Handle>(key);
}

const std::vector<Work> *find_graph(const void *handle)
{
    auto entry = driver().graphs.find(reinterpret_cast<uint64_t>(handle));

    return (entry != driver().graphs.end()) ? &entry->second : nullptr;
}

CUresult destroy_graph(const void *handle)
{
    SIM_REQUIRE(driver().graphs.erase(reinterpret_cast<uint64_t>(handle)) != 0,
                INVALID_VALUE);
    return CUDA_SUCCESS;
}

} // namespace

CUresult sim::capture_check_unsafe_call()
{
    CUstreamCaptureMode mode = this_thread().capture_mode;

    auto forbids = [mode](const Stream &stream) {
        const Capture &capture = *stream.capture;

        if (is_own(capture)) {
            return (mode != CU_STREAM_CAPTURE_MODE_RELAXED) &&
                   (capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED);
        }

        return (mode == CU_STREAM_CAPTURE_MODE_GLOBAL) &&
               (capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
    };

    SIM_REQUIRE(!invalidate(forbids), STREAM_CAPTURE_UNSUPPORTED);
    return CUDA_SUCCESS;
}

CUresult sim::capture_forbid(Stream &stream)
{
    auto is_this    = [&](const Stream &other) { return &other == &stream; };
    auto is_implied = [&](const Stream &other) {
        return (other.context->null_stream.get() == &stream) &&
               ((other.flags & CU_STREAM_NON_BLOCKING) == 0);
    };

    SIM_REQUIRE(!invalidate(is_this), STREAM_CAPTURE_UNSUPPORTED);
    SIM_REQUIRE(!invalidate(is_implied), STREAM_CAPTURE_IMPLICIT);
    return CUDA_SUCCESS;
}

CUresult sim::capture_forbid_in_context(const Context &context)
{
    auto is_inside = [&](const Stream &other) {
        return other.context == &context;
    };

    SIM_REQUIRE(!invalidate(is_inside), STREAM_CAPTURE_UNSUPPORTED);
    return CUDA_SUCCESS;
}

SIM_API cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    SIM_ENTER(ANY_THREAD);
    SIM_REQUIRE((mode != nullptr) && (*mode <= CU_STREAM_CAPTURE_MODE_RELAXED),
                INVALID_VALUE);
    std::swap(*mode, this_thread().capture_mode);
    return CUDA_SUCCESS;
}

SIM_API cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode)
{
    SIM_ENTER(ANY_THREAD);
    std::shared_ptr<Stream> stream;

    SIM_TRY(find_stream(handle, &stream));
    SIM_REQUIRE(stream != stream->context->null_stream,
                STREAM_CAPTURE_UNSUPPORTED);
    SIM_REQUIRE(!stream->capture, ILLEGAL_STATE);
    stream->capture = Capture{mode, pthread_self(), false, {}};
    driver().capturing.insert(stream.get());
    return CUDA_SUCCESS;
}

SIM_API cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status)
{
    SIM_ENTER(ANY_THREAD);
    std::shared_ptr<Stream> stream;

    SIM_REQUIRE(status != nullptr, INVALID_VALUE);
    SIM_TRY(find_stream(handle, &stream));
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (stream->capture) {
        *status = stream->capture->invalidated ?
                          CU_STREAM_CAPTURE_STATUS_INVALIDATED :
                          CU_STREAM_CAPTURE_STATUS_ACTIVE;
    }

    return CUDA_SUCCESS;
}

SIM_API cuStreamEndCapture(CUstream handle, CUgraph *graph)
{
    SIM_ENTER(ANY_THREAD);
    std::shared_ptr<Stream> stream;

    SIM_REQUIRE(graph != nullptr, INVALID_VALUE);
    SIM_TRY(find_stream(handle, &stream));
    SIM_REQUIRE(stream->capture, ILLEGAL_STATE);
    SIM_REQUIRE(is_own(*stream->capture) || (stream->capture->mode ==
                                             CU_STREAM_CAPTURE_MODE_RELAXED),
                STREAM_CAPTURE_WRONG_THREAD);

    Capture capture = std::move(*stream->capture);
    stream->capture.reset();
    driver().capturing.erase(stream.get());
    *graph = nullptr;
    SIM_REQUIRE(!capture.invalidated, STREAM_CAPTURE_INVALIDATED);
    *graph = add_graph<CUgraph>(std::move(capture.work));
    return CUDA_SUCCESS;
}

SIM_API cuGraphInstantiateWithFlags(CUgraphExec *instance, CUgraph graph,
                                    unsigned long long flags)
{
    SIM_ENTER(IN_CONTEXT);
    const std::vector<Work> *work = find_graph(graph);

    SIM_REQUIRE((instance != nullptr) && (work != nullptr), INVALID_VALUE);
    *instance = add_graph<CUgraphExec>(*work);
    return CUDA_SUCCESS;
}

SIM_API cuGraphLaunch(CUgraphExec instance, CUstream handle)
{
    SIM_ENTER(IN_CONTEXT);
    std::shared_ptr<Stream> stream;

    const std::vector<Work> *all = find_graph(instance);

    SIM_REQUIRE(all != nullptr, INVALID_VALUE);
    SIM_TRY(find_stream(handle, &stream));
    for (const Work &work : *all) {
        SIM_TRY(post(*stream, work));
    }

    return CUDA_SUCCESS;
}

SIM_API cuGraphDestroy(CUgraph graph)
{
    SIM_ENTER(ANY_THREAD);
    return destroy_graph(graph);
}

SIM_API cuGraphExecDestroy(CUgraphExec instance)
{
    SIM_ENTER(ANY_THREAD);
    return destroy_graph(instance);
}
