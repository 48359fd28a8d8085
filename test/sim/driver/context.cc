/* SPDX-License-Identifier: BSD-3-Clause */

/* Contexts, and each thread's stack of them. */

#include "../host/calls.h"
#include "entry.h"
#include "pool.h"

using namespace sim;

namespace {

/* A handle is its context's id above a serial number. */
constexpr int SERIAL_BITS = 40;

CUcontext handle_of(Context *context)
{
    return reinterpret_cast<CUcontext>(context);
}

Context *top()
{
    const Thread &thread = this_thread();

    return (thread.depth > 0) ? thread.contexts[thread.depth - 1] : nullptr;
}

template <typename Predicate> Context *search(Predicate predicate)
{
    for (int device = 0; is_device(device); ++device) {
        if (predicate(driver().devices[device].primary)) {
            return &driver().devices[device].primary;
        }
    }

    for (Context &context : driver().created_contexts) {
        if (predicate(context)) {
            return &context;
        }
    }

    return nullptr;
}

Context *lookup(CUcontext handle)
{
    return search([&](Context &other) { return handle_of(&other) == handle; });
}

void start(Context &context)
{
    context.id                   = ++driver().last_context_id;
    context.sticky               = CUDA_SUCCESS;
    context.null_stream          = std::make_shared<Stream>();
    context.null_stream->context = &context;
    ++driver().contexts_created[physical_index(context.device)];
}

template <typename Map> void erase_handles(Map &objects, uint64_t context_id)
{
    objects.erase(objects.lower_bound(context_id << SERIAL_BITS),
                  objects.lower_bound((context_id + 1) << SERIAL_BITS));
}

/* Pool and VMM memory belongs to no context, and stays. */
CUresult destroy(Context &context)
{
    Driver &all = driver();

    SIM_TRY(wait_for_context(context));
    for (auto entry = all.mappings.begin(); entry != all.mappings.end();) {
        Mapping &mapping = *(entry++)->second;
        if (mapping.context == &context) {
            release_context_memory(mapping);
        }
    }

    for (auto stream = all.capturing.begin(); stream != all.capturing.end();) {
        stream = ((*stream)->context == &context) ?
                         all.capturing.erase(stream) :
                         std::next(stream);
    }

    erase_handles(all.streams, context.id);
    erase_handles(all.events, context.id);
    erase_handles(all.modules, context.id);
    context.peers.clear();
    context.id = 0;
    return CUDA_SUCCESS;
}

CUresult push(Context *context)
{
    Thread &thread = this_thread();

    /* A destroyed context can be made current; only its use fails. */
    SIM_REQUIRE(context != nullptr, INVALID_CONTEXT);

    if (thread.depth == thread.contexts.size()) {
        die("a thread pushed %zu contexts and popped none", thread.depth);
    }

    thread.contexts[thread.depth++] = context;
    return CUDA_SUCCESS;
}

CUresult create(CUcontext *handle, unsigned flags, int device)
{
    SIM_REQUIRE(handle != nullptr, INVALID_VALUE);
    SIM_REQUIRE(is_device(device), INVALID_DEVICE);

    Context *context = search(
            [](Context &other) { return !other.primary && (other.id == 0); });
    if (context == nullptr) {
        context = &driver().created_contexts.emplace_back();
    }

    context->device = device;
    context->flags  = flags;
    start(*context);
    *handle = handle_of(context);
    return push(context);
}

CUresult find_or_current(CUcontext handle, Context **context)
{
    return (handle == nullptr) ? current_context(context) :
                                 find_context(handle, context);
}

} // namespace

CUresult sim::check_context(const Context *context)
{
    SIM_REQUIRE(context != nullptr, INVALID_CONTEXT);
    SIM_REQUIRE(context->id != 0, CONTEXT_IS_DESTROYED);
    return CUDA_SUCCESS;
}

CUresult sim::current_context(Context **context)
{
    *context = top();
    return check_context(*context);
}

CUresult sim::find_context(CUcontext handle, Context **context)
{
    *context = lookup(handle);
    return check_context(*context);
}

uint64_t sim::new_handle(const Context &context)
{
    return (context.id << SERIAL_BITS) | ++driver().last_handle;
}

void sim::report_dead_handle(uint64_t handle, const char *kind)
{
    uint64_t id      = handle >> SERIAL_BITS;
    std::string user = plain_name(this_thread().function) + ", called by " +
                       this_thread().library + ", was given a " + kind;

    if ((id == 0) || (id > driver().last_context_id) ||
        search([&](Context &other) { return other.id == id; })) {
        die("%s that was destroyed or never made", user.c_str());
    }

    report_fault(user + " whose context is destroyed");
}

SIM_API cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice ordinal)
{
    SIM_ENTER(ANY_THREAD);
    SIM_REQUIRE(handle != nullptr, INVALID_VALUE);
    SIM_REQUIRE(is_device(ordinal), INVALID_DEVICE);

    Device &device = driver().devices[ordinal];
    if (device.primary.id == 0) {
        start(device.primary);
    }

    ++device.primary_references;
    *handle = handle_of(&device.primary);
    return CUDA_SUCCESS;
}

SIM_API cuDevicePrimaryCtxRelease(CUdevice ordinal)
{
    SIM_ENTER(ANY_THREAD);
    SIM_REQUIRE(is_device(ordinal), INVALID_DEVICE);

    Device &device = driver().devices[ordinal];
    SIM_REQUIRE(device.primary_references > 0, INVALID_CONTEXT);
    return (--device.primary_references == 0) ? destroy(device.primary) :
                                                CUDA_SUCCESS;
}

SIM_API cuDevicePrimaryCtxReset(CUdevice ordinal)
{
    SIM_ENTER(ANY_THREAD);
    SIM_REQUIRE(is_device(ordinal), INVALID_DEVICE);
    return destroy(driver().devices[ordinal].primary);
}

SIM_API cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned *flags,
                                   int *active)
{
    SIM_ENTER(ANY_THREAD);
    SIM_REQUIRE(is_device(ordinal), INVALID_DEVICE);
    SIM_REQUIRE((flags != nullptr) && (active != nullptr), INVALID_VALUE);
    *flags  = driver().devices[ordinal].primary.flags;
    *active = driver().devices[ordinal].primary.id != 0;
    return CUDA_SUCCESS;
}

SIM_API cuDevicePrimaryCtxSetFlags(CUdevice ordinal, unsigned flags)
{
    SIM_ENTER(ANY_THREAD);
    SIM_REQUIRE(is_device(ordinal), INVALID_DEVICE);
    driver().devices[ordinal].primary.flags = flags;
    return CUDA_SUCCESS;
}

SIM_SYMBOL(cuCtxCreate_v2, CUcontext *handle, unsigned flags, CUdevice device)
{
    SIM_ENTER(ANY_THREAD);
    return create(handle, flags, device);
}

SIM_SYMBOL(cuCtxCreate_v3, CUcontext *handle, void *affinities, int count,
           unsigned flags, CUdevice device)
{
    SIM_ENTER(ANY_THREAD);
    return create(handle, flags, device);
}

SIM_SYMBOL(cuCtxCreate_v4, CUcontext *handle, void *parameters, unsigned flags,
           CUdevice device)
{
    SIM_ENTER(ANY_THREAD);
    return create(handle, flags, device);
}

SIM_API cuCtxDestroy(CUcontext handle)
{
    Context *context;

    SIM_ENTER(ANY_THREAD);
    SIM_TRY(find_context(handle, &context));
    SIM_REQUIRE(!context->primary, INVALID_CONTEXT);
    if (top() == context) {
        --this_thread().depth;
    }

    return destroy(*context);
}

SIM_API cuCtxGetCurrent(CUcontext *handle)
{
    SIM_ENTER(ANY_THREAD);
    SIM_REQUIRE(handle != nullptr, INVALID_VALUE);
    *handle = handle_of(top());
    return CUDA_SUCCESS;
}

SIM_API cuCtxSetCurrent(CUcontext handle)
{
    SIM_ENTER(ANY_THREAD);
    Thread &thread = this_thread();
    size_t depth   = thread.depth;

    thread.depth    = (depth > 0) ? (depth - 1) : 0;
    CUresult result = (handle != nullptr) ? push(lookup(handle)) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS) {
        thread.depth = depth;
    }

    return result;
}

SIM_API cuCtxPushCurrent(CUcontext handle)
{
    SIM_ENTER(ANY_THREAD);
    SIM_REQUIRE(handle != nullptr, INVALID_VALUE);
    return push(lookup(handle));
}

SIM_API cuCtxPopCurrent(CUcontext *handle)
{
    SIM_ENTER(ANY_THREAD);
    SIM_REQUIRE(top() != nullptr, INVALID_CONTEXT);
    if (handle != nullptr) {
        *handle = handle_of(top());
    }

    --this_thread().depth;
    return CUDA_SUCCESS;
}

SIM_API cuCtxGetDevice(CUdevice *device)
{
    Context *context;

    SIM_ENTER(ANY_THREAD);
    SIM_REQUIRE(device != nullptr, INVALID_VALUE);
    SIM_TRY(current_context(&context));
    *device = context->device;
    return CUDA_SUCCESS;
}

SIM_API cuCtxGetId(CUcontext handle, unsigned long long *id)
{
    Context *context;

    SIM_ENTER(ANY_THREAD);
    SIM_REQUIRE(id != nullptr, INVALID_VALUE);
    SIM_TRY(find_or_current(handle, &context));
    *id = context->id;
    return CUDA_SUCCESS;
}

SIM_API cuCtxGetApiVersion(CUcontext handle, unsigned *version)
{
    Context *context;

    SIM_ENTER(ANY_THREAD);
    SIM_REQUIRE(version != nullptr, INVALID_VALUE);
    SIM_TRY(find_or_current(handle, &context));
    *version = 3020;
    return CUDA_SUCCESS;
}

SIM_API cuCtxGetFlags(unsigned *flags)
{
    SIM_ENTER(IN_CONTEXT);
    SIM_REQUIRE(flags != nullptr, INVALID_VALUE);
    *flags = call.context->flags;
    return CUDA_SUCCESS;
}

SIM_API cuCtxSetFlags(unsigned flags)
{
    SIM_ENTER(IN_CONTEXT);
    call.context->flags = flags;
    return CUDA_SUCCESS;
}

SIM_API cuCtxSynchronize()
{
    SIM_ENTER(IN_CONTEXT);
    SIM_TRY(capture_forbid_in_context(*call.context));
    SIM_TRY(wait_for_context(*call.context));
    pools_release_unused();
    return call.context->sticky;
}

SIM_API cuCtxEnablePeerAccess(CUcontext handle, unsigned flags)
{
    Context *peer;

    SIM_ENTER(IN_CONTEXT);
    SIM_REQUIRE(flags == 0, INVALID_VALUE);
    SIM_TRY(find_context(handle, &peer));
    SIM_REQUIRE(driver().machine.are_peers(physical_index(call.context->device),
                                           physical_index(peer->device)),
                PEER_ACCESS_UNSUPPORTED);
    SIM_REQUIRE(call.context->peers.insert(peer->id).second,
                PEER_ACCESS_ALREADY_ENABLED);
    return CUDA_SUCCESS;
}

SIM_API cuCtxDisablePeerAccess(CUcontext handle)
{
    Context *peer;

    SIM_ENTER(IN_CONTEXT);
    SIM_TRY(find_context(handle, &peer));
    SIM_REQUIRE(call.context->peers.erase(peer->id) != 0,
                PEER_ACCESS_NOT_ENABLED);
    return CUDA_SUCCESS;
}
