/* SPDX-License-Identifier: BSD-3-Clause */

/* Copies and memsets. As on a GPU, few of them are done when they return. */

#include "entry.h"
#include "transfer.h"

#include <csignal>
#include <cstring>

using namespace sim;

namespace {

/*
 * Pageable memory up to this size is copied aside, so the call need not wait.
 */
constexpr uint64_t STAGING_SIZE = MIB;

enum class Ends {
    /* Either may be pageable host memory. */
    ANY,
    DEVICE,
    PEERS
};

enum class Order {
    ASYNC,
    /* On the null stream, and waits if the host's memory is involved. */
    SYNC
};

uint64_t address_of(const void *pointer)
{
    return reinterpret_cast<uint64_t>(pointer);
}

void *pointer_to(uint64_t address)
{
    return reinterpret_cast<void *>(address);
}

bool is_pageable(uint64_t address, uint64_t length)
{
    const Mapping *mapping = find_mapping(address);

    if (mapping == nullptr) {
        return (address != 0) && !Reservation::any_contains(address);
    }

    return (mapping->memory == Memory::HOST_REGISTERED) &&
           (length > mapping->base + mapping->size - address);
}

bool is_on_device(uint64_t address)
{
    const Mapping *mapping = find_mapping(address);

    return Reservation::any_contains(address) &&
           ((mapping == nullptr) || !mapping->is_host_numa());
}

/* A real driver dies of this read, so the process does here too. */
void crash_on_closed_host_chunks(uint64_t from, uint64_t length)
{
    const Mapping *first = find_mapping(from);

    if ((first != nullptr) && first->chunk && first->is_host_numa() &&
        (first->access.get(CPU) == CU_MEM_ACCESS_FLAGS_PROT_NONE) &&
        (length > first->base + first->size - from)) {
        say("cuMemcpyDtoHAsync crashes across host chunks that the CPU has no "
            "access to");
        raise(SIGSEGV);
        abort();
    }
}

CUresult post_device_work(Stream &stream, std::function<void()> run, bool waits)
{
    Work work;

    work.kind = Work::DEVICE;
    work.run  = std::move(run);
    if (waits) {
        SIM_TRY(capture_forbid(stream));
    }

    SIM_TRY(post(stream, std::move(work)));
    if (waits) {
        SIM_TRY(wait_for(end_of(stream)));
    }

    return stream.context->sticky;
}

CUresult copy_from_pageable(Stream &stream, const Transfer &transfer,
                            uint64_t to, const char *from, uint64_t length,
                            Order order)
{
    if ((length > STAGING_SIZE) || !is_on_device(to)) {
        return post_device_work(
                stream, [=] { transfer.write(to, from, length); }, true);
    }

    if (order == Order::SYNC) {
        SIM_TRY(wait_for(end_of(stream)));
    }

    auto staged = std::make_shared<std::string>(from, length);
    return post_device_work(
            stream, [=] { transfer.write(to, staged->data(), length); }, false);
}

CUresult copy(uint64_t to, uint64_t from, uint64_t length, Ends ends,
              Order order, CUstream handle = nullptr)
{
    std::shared_ptr<Stream> stream;

    SIM_TRY(find_stream(handle, &stream));
    if (length == 0) {
        return CUDA_SUCCESS;
    }

    bool on_device     = is_on_device(to) && is_on_device(from);
    bool to_pageable   = (ends == Ends::ANY) && is_pageable(to, length);
    bool from_pageable = (ends == Ends::ANY) && is_pageable(from, length);
    Transfer transfer(*stream->context, (on_device && (ends != Ends::PEERS)) ?
                                                Route::DEVICE_COPY :
                                                Route::STAGED_COPY);

    SIM_REQUIRE(
            (to_pageable || transfer.can_touch(to, length, true)) &&
                    (from_pageable || transfer.can_touch(from, length, false)),
            INVALID_VALUE);

    if (to_pageable && from_pageable) {
        return post_device_work(
                *stream,
                [=] { memmove(pointer_to(to), pointer_to(from), length); },
                true);
    }

    if (to_pageable) {
        return post_device_work(
                *stream, [=] { transfer.read(pointer_to(to), from, length); },
                true);
    }

    if (from_pageable) {
        return copy_from_pageable(*stream, transfer, to,
                                  static_cast<char *>(pointer_to(from)), length,
                                  order);
    }

    return post_device_work(
            *stream, [=] { transfer.copy(to, from, length); },
            (order == Order::SYNC) && !on_device);
}

CUresult copy_peer(uint64_t to, CUcontext to_context, uint64_t from,
                   CUcontext from_context, uint64_t length, Order order,
                   CUstream stream)
{
    Context *context;

    SIM_TRY(find_context(to_context, &context));
    SIM_TRY(find_context(from_context, &context));
    return copy(to, from, length, Ends::PEERS, order, stream);
}

CUresult copy_batch(const CUdeviceptr *to, const CUdeviceptr *from,
                    const size_t *lengths, size_t count, CUstream stream)
{
    SIM_REQUIRE((stream != nullptr) && (count > 0), INVALID_VALUE);
    for (size_t index = 0; index < count; ++index) {
        SIM_TRY(copy(to[index], from[index], lengths[index], Ends::ANY,
                     Order::ASYNC, stream));
    }

    return CUDA_SUCCESS;
}

uint64_t first_row(CUmemorytype type, const void *host, CUdeviceptr device,
                   size_t x, size_t y, size_t pitch)
{
    return ((type == CU_MEMORYTYPE_HOST) ? address_of(host) : device) + x +
           (y * pitch);
}

CUresult copy_rows(const CUDA_MEMCPY2D &rows, CUstream stream)
{
    uint64_t to   = first_row(rows.dstMemoryType, rows.dstHost, rows.dstDevice,
                              rows.dstXInBytes, rows.dstY, rows.dstPitch);
    uint64_t from = first_row(rows.srcMemoryType, rows.srcHost, rows.srcDevice,
                              rows.srcXInBytes, rows.srcY, rows.srcPitch);

    SIM_REQUIRE((rows.dstMemoryType != CU_MEMORYTYPE_ARRAY) &&
                        (rows.srcMemoryType != CU_MEMORYTYPE_ARRAY),
                NOT_SUPPORTED);
    SIM_REQUIRE((rows.Height <= 1) || (rows.WidthInBytes <=
                                       std::min(rows.dstPitch, rows.srcPitch)),
                INVALID_VALUE);
    for (size_t row = 0; row < rows.Height; ++row) {
        SIM_TRY(copy(to + (row * rows.dstPitch), from + (row * rows.srcPitch),
                     rows.WidthInBytes, Ends::ANY, Order::ASYNC, stream));
    }

    return CUDA_SUCCESS;
}

template <typename Value>
CUresult fill(uint64_t to, Value value, size_t count, Order order,
              CUstream handle = nullptr)
{
    uint64_t length = count * sizeof(value);
    std::shared_ptr<Stream> stream;

    SIM_TRY(find_stream(handle, &stream));

    Transfer transfer(*stream->context, Route::STAGED_COPY);
    SIM_REQUIRE((to % sizeof(value) == 0) &&
                        (count <= SIZE_MAX / sizeof(value)) &&
                        transfer.can_touch(to, length, true),
                INVALID_VALUE);
    return post_device_work(
            *stream, [=] { transfer.fill(to, value, sizeof(value), length); },
            (order == Order::SYNC) && !is_on_device(to));
}

} // namespace

SIM_API cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t length)
{
    SIM_ENTER(ANY_THREAD);
    return copy(to, from, length, Ends::ANY, Order::SYNC);
}

SIM_API cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t length)
{
    SIM_ENTER(ANY_THREAD);
    SIM_REQUIRE((length == 0) || !is_pageable(to, length), INVALID_VALUE);
    return copy(to, address_of(from), length, Ends::ANY, Order::SYNC);
}

SIM_API cuMemcpyDtoH(void *to, CUdeviceptr from, size_t length)
{
    SIM_ENTER(ANY_THREAD);
    SIM_REQUIRE((length == 0) || !is_pageable(from, length), INVALID_VALUE);
    return copy(address_of(to), from, length, Ends::ANY, Order::SYNC);
}

SIM_API cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t length)
{
    SIM_ENTER(ANY_THREAD);
    return copy(to, from, length, Ends::DEVICE, Order::SYNC);
}

SIM_API cuMemcpyPeer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                     CUcontext from_context, size_t length)
{
    SIM_ENTER(ANY_THREAD);
    return copy_peer(to, to_context, from, from_context, length, Order::SYNC,
                     nullptr);
}

SIM_API cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t length,
                      CUstream stream)
{
    SIM_ENTER(ANY_THREAD);
    return copy(to, from, length, Ends::ANY, Order::ASYNC, stream);
}

SIM_API cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t length,
                          CUstream stream)
{
    SIM_ENTER(ANY_THREAD);
    SIM_REQUIRE((length == 0) || !is_pageable(to, length), INVALID_VALUE);
    return copy(to, address_of(from), length, Ends::ANY, Order::ASYNC, stream);
}

SIM_API cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t length,
                          CUstream stream)
{
    SIM_ENTER(ANY_THREAD);
    SIM_REQUIRE((length == 0) || !is_pageable(from, length), INVALID_VALUE);
    crash_on_closed_host_chunks(from, length);
    return copy(address_of(to), from, length, Ends::ANY, Order::ASYNC, stream);
}

SIM_API cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t length,
                          CUstream stream)
{
    SIM_ENTER(ANY_THREAD);
    return copy(to, from, length, Ends::DEVICE, Order::ASYNC, stream);
}

SIM_API cuMemcpy2DAsync(const CUDA_MEMCPY2D *rows, CUstream stream)
{
    SIM_ENTER(ANY_THREAD);
    return copy_rows(*rows, stream);
}

SIM_API cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context,
                          CUdeviceptr from, CUcontext from_context,
                          size_t length, CUstream stream)
{
    SIM_ENTER(ANY_THREAD);
    return copy_peer(to, to_context, from, from_context, length, Order::ASYNC,
                     stream);
}

SIM_SYMBOL(cuMemcpyBatchAsync, CUdeviceptr *to, CUdeviceptr *from,
           size_t *lengths, size_t count, void *attributes, size_t *indices,
           size_t attribute_count, size_t *failed_index, CUstream stream)
{
    SIM_ENTER(ANY_THREAD);
    return copy_batch(to, from, lengths, count, stream);
}

SIM_SYMBOL(cuMemcpyBatchAsync_v2, CUdeviceptr *to, CUdeviceptr *from,
           size_t *lengths, size_t count, void *attributes, size_t *indices,
           size_t attribute_count, CUstream stream)
{
    SIM_ENTER(ANY_THREAD);
    return copy_batch(to, from, lengths, count, stream);
}

/* Only to pinned memory. */
SIM_API cuStreamWriteValue64(CUstream handle, CUdeviceptr to, cuuint64_t value,
                             unsigned flags)
{
    std::shared_ptr<Stream> stream;

    SIM_ENTER(ANY_THREAD);
    SIM_TRY(find_stream(handle, &stream));

    Transfer transfer(*stream->context, Route::STAGED_COPY);
    SIM_REQUIRE((flags == 0) && (to % sizeof(value) == 0) &&
                        !is_on_device(to) &&
                        transfer.can_touch(to, sizeof(value), true),
                INVALID_VALUE);
    return post_device_work(
            *stream,
            [=] {
                if (void *word = transfer.pinned(to, sizeof(value))) {
                    __atomic_store_n(static_cast<cuuint64_t *>(word), value,
                                     __ATOMIC_RELEASE);
                }
            },
            false);
}

#define DEFINE_MEMSETS(_bits, _type) \
    SIM_API cuMemsetD##_bits(CUdeviceptr to, _type value, size_t count) \
    { \
        SIM_ENTER(ANY_THREAD); \
        return fill(to, value, count, Order::SYNC); \
    } \
\
    SIM_API cuMemsetD##_bits##Async(CUdeviceptr to, _type value, size_t count, \
                                    CUstream stream) \
    { \
        SIM_ENTER(ANY_THREAD); \
        return fill(to, value, count, Order::ASYNC, stream); \
    }

DEFINE_MEMSETS(8, unsigned char)
DEFINE_MEMSETS(16, unsigned short)
DEFINE_MEMSETS(32, unsigned)
