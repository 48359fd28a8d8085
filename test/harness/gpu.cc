/* SPDX-License-Identifier: BSD-3-Clause */

#include "gpu.h"

#include <cstring>
#include <dlfcn.h>
#include <map>
#include <mutex>
#include <ostream>
#include <set>

namespace {

struct MappedChunk {
    CUmemGenericAllocationHandle handle;
    size_t size;
};

std::mutex tables_lock;
std::map<std::pair<CUdevice, Kind>, CUmemoryPool> pools;
std::map<CUdeviceptr, MappedChunk> chunks;

CUmemAllocationHandleType handle_type(Kind kind)
{
    switch (kind) {
    case Kind::POOL:
    case Kind::VMM:
    case Kind::HOST_POOL:
    case Kind::HOST_VMM:
        return CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    case Kind::FABRIC_POOL:
    case Kind::FABRIC_VMM:
        return CU_MEM_HANDLE_TYPE_FABRIC;
    default:
        return CU_MEM_HANDLE_TYPE_NONE;
    }
}

CUmemLocation current_location()
{
    CUmemLocation location = {};

    location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    CU(cuCtxGetDevice, &location.id);
    return location;
}

CUmemLocation location_of(Kind kind)
{
    return is_on_host(kind) ? CUmemLocation{CU_MEM_LOCATION_TYPE_HOST_NUMA, 0} :
                              current_location();
}

void map_new_chunk(Kind kind, CUdeviceptr address, size_t size)
{
    CUmemGenericAllocationHandle handle = 0;
    CUmemAllocationProp properties      = {};
    const CUmemAccessDesc access[]      = {
                 {current_location(), CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
                 {location_of(kind), CU_MEM_ACCESS_FLAGS_PROT_READWRITE}};

    properties.type                 = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = handle_type(kind);
    properties.location             = location_of(kind);
    CU(cuMemCreate, &handle, size, &properties, 0);
    CU(cuMemMap, address, size, 0, handle, 0);
    CU(cuMemSetAccess, address, size, access, is_on_host(kind) ? 2 : 1);

    std::lock_guard<std::mutex> guard(tables_lock);
    chunks[address] = {handle, size};
}

class OnDevice {
public:
    explicit OnDevice(int device)
        : m_pushed((current_context() == nullptr) ||
                   (current_location().id != device))
    {
        CUcontext context = nullptr;

        if (m_pushed) {
            CU(cuDevicePrimaryCtxRetain, &context, device);
            CU(cuCtxPushCurrent, context);
        }
    }

    ~OnDevice()
    {
        CUcontext context = nullptr;

        if (m_pushed) {
            DRIVER(cuCtxPopCurrent)(&context);
        }
    }

private:
    bool m_pushed;
};

/* Tests leave their buffers to the process's end, and those are no leaks. */
void keep_reachable(void *buffer)
{
    static auto *buffers = new std::set<void *>;
    std::lock_guard<std::mutex> guard(tables_lock);

    buffers->insert(buffer);
}

size_t chunk_count(const Memory &memory)
{
    return (memory.size + CHUNK - 1) / CHUNK;
}

} // namespace

void *driver_symbol(const char *name)
{
    static void *library = dlopen("libcuda.so.1", RTLD_NOW);
    void *symbol = (library == nullptr) ? nullptr : dlsym(library, name);

    if (symbol == nullptr) {
        fail(std::string("libcuda.so.1 or its ") + name + " is missing");
    }
    return symbol;
}

void check_driver(CUresult result, const char *function)
{
    if (result != CUDA_SUCCESS) {
        fail(std::string(function) + " gave error " + std::to_string(result));
    }
}

Memory Memory::slice(size_t offset, size_t length) const
{
    CHECK(offset + length <= size);
    return {kind, address + offset, length, device, registration};
}

void *Memory::pointer() const
{
    return reinterpret_cast<void *>(address);
}

std::ostream &operator<<(std::ostream &stream, Kind kind)
{
    static const char *const names[] = {
            "plain",      "pool",         "VMM",          "fabric pool",
            "fabric VMM", "default pool", "private pool", "private VMM",
            "managed",    "host VMM",     "host pool",    "private host VMM",
            "pageable"};

    return stream << names[static_cast<int>(kind)];
}

bool is_vmm(Kind kind)
{
    return (kind == Kind::VMM) || (kind == Kind::FABRIC_VMM) ||
           (kind == Kind::PRIVATE_VMM) || (kind == Kind::HOST_VMM) ||
           (kind == Kind::HOST_PRIVATE_VMM);
}

bool is_on_host(Kind kind)
{
    return (kind == Kind::HOST_VMM) || (kind == Kind::HOST_POOL) ||
           (kind == Kind::HOST_PRIVATE_VMM) || (kind == Kind::PAGEABLE);
}

void use_device(int device)
{
    CUcontext context = nullptr;

    CU(cuInit, 0);
    CU(cuDevicePrimaryCtxRetain, &context, device);
    CU(cuCtxSetCurrent, context);
}

CUcontext current_context()
{
    CUcontext context = nullptr;

    CU(cuCtxGetCurrent, &context);
    return context;
}

CUmemoryPool pool_of(Kind kind)
{
    std::lock_guard<std::mutex> guard(tables_lock);
    CUmemPoolProps properties = {};
    CUmemAccessDesc access    = {current_location(),
                                 CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

    properties.allocType   = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.handleTypes = handle_type(kind);
    properties.location    = location_of(kind);

    CUmemoryPool &pool = pools[{access.location.id, kind}];
    if (kind == Kind::DEFAULT_POOL) {
        CU(cuDeviceGetDefaultMemPool, &pool, properties.location.id);
    } else if (pool == nullptr) {
        CU(cuMemPoolCreate, &pool, &properties);
        if (is_on_host(kind)) {
            CU(cuMemPoolSetAccess, pool, &access, 1);
        }
    }
    return pool;
}

void destroy_pool(Kind kind)
{
    CU(cuMemPoolDestroy, pool_of(kind));

    std::lock_guard<std::mutex> guard(tables_lock);
    pools.erase({current_location().id, kind});
}

void map_chunk(const Memory &memory, size_t index)
{
    map_new_chunk(memory.kind, memory.address + (index * CHUNK), CHUNK);
}

void unmap_chunk(const Memory &memory, size_t index)
{
    std::lock_guard<std::mutex> guard(tables_lock);
    auto chunk = chunks.find(memory.address + (index * CHUNK));

    if (chunk != chunks.end()) {
        CU(cuMemUnmap, chunk->first, chunk->second.size);
        CU(cuMemRelease, chunk->second.handle);
        chunks.erase(chunk);
    }
}

Memory allocate(Kind kind, size_t size, int device)
{
    OnDevice scope(device);
    Memory memory = {kind, 0, size, device, nullptr};

    if (is_vmm(kind)) {
        CU(cuMemAddressReserve, &memory.address, chunk_count(memory) * CHUNK, 0,
           0, 0);
        for (size_t i = 0; i < chunk_count(memory); ++i) {
            map_chunk(memory, i);
        }
    } else if (kind == Kind::PAGEABLE) {
        memory.address = reinterpret_cast<CUdeviceptr>(malloc(size));
        CHECK(memory.address != 0);
        keep_reachable(memory.pointer());
    } else if (kind == Kind::PLAIN) {
        CU(cuMemAlloc, &memory.address, size);
    } else if (kind == Kind::MANAGED) {
        CU(cuMemAllocManaged, &memory.address, size, CU_MEM_ATTACH_GLOBAL);
    } else if (kind == Kind::DEFAULT_POOL) {
        CU(cuMemAllocAsync, &memory.address, size, nullptr);
    } else {
        CU(cuMemAllocFromPoolAsync, &memory.address, size, pool_of(kind),
           nullptr);
    }
    CU(cuStreamSynchronize, nullptr);
    return memory;
}

Memory allocate_whole(Kind kind, size_t size, int device)
{
    if (!is_vmm(kind)) {
        return allocate(kind, size, device);
    }

    OnDevice scope(device);
    Memory memory = {kind, 0, size, device, nullptr};
    size_t mapped = chunk_count(memory) * CHUNK;

    CU(cuMemAddressReserve, &memory.address, mapped, 0, 0, 0);
    map_new_chunk(kind, memory.address, mapped);
    return memory;
}

void deallocate(const Memory &memory)
{
    OnDevice scope(memory.device);

    if (is_vmm(memory.kind)) {
        for (size_t i = 0; i < chunk_count(memory); ++i) {
            unmap_chunk(memory, i);
        }
        CU(cuMemAddressFree, memory.address, chunk_count(memory) * CHUNK);
    } else if (memory.kind == Kind::PAGEABLE) {
        free(memory.pointer());
    } else if ((memory.kind == Kind::PLAIN) || (memory.kind == Kind::MANAGED)) {
        CU(cuMemFree, memory.address);
    } else {
        CU(cuMemFreeAsync, memory.address, nullptr);
        CU(cuStreamSynchronize, nullptr);
    }
}

size_t free_gpu_memory()
{
    size_t available = 0;
    size_t total     = 0;

    CU(cuMemGetInfo, &available, &total);
    return available;
}

bool pool_is_open_to(CUmemoryPool pool, int device)
{
    CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_NONE;
    CUmemLocation location  = {};

    location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    location.id   = device;
    CU(cuMemPoolGetAccess, &flags, pool, &location);
    return flags != CU_MEM_ACCESS_FLAGS_PROT_NONE;
}

CUstream begin_capture()
{
    CUstream stream = nullptr;

    CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    CU(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    return stream;
}

void end_capture(CUstream stream)
{
    CUgraph graph = nullptr;

    CU(cuStreamEndCapture, stream, &graph);
    CU(cuGraphDestroy, graph);
    CU(cuStreamDestroy, stream);
}

std::string pattern(unsigned seed, size_t size)
{
    std::string bytes(size + sizeof(uint64_t), '\0');
    char *data     = bytes.data();
    uint64_t state = (seed + 1UL) * 0x9e3779b97f4a7c15UL;

    for (size_t i = 0; i < size; i += sizeof(state)) {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        memcpy(data + i, &state, sizeof(state));
    }
    bytes.resize(size);
    return bytes;
}

void upload(const Memory &memory, const std::string &bytes)
{
    OnDevice scope(memory.device);

    CHECK(bytes.size() == memory.size);
    if (is_on_host(memory.kind)) {
        bytes.copy(static_cast<char *>(memory.pointer()), memory.size);
        return;
    }

    CU(cuMemcpyHtoD, memory.address, bytes.data(), bytes.size());
    /* From pageable memory the call returns before the bytes have landed. */
    CU(cuStreamSynchronize, nullptr);
}

std::string download(const Memory &memory)
{
    if (is_on_host(memory.kind)) {
        return {static_cast<const char *>(memory.pointer()), memory.size};
    }

    OnDevice scope(memory.device);
    std::string bytes(memory.size, '\0');

    CU(cuMemcpyDtoH, bytes.data(), memory.address, bytes.size());
    return bytes;
}
