/* SPDX-License-Identifier: BSD-3-Clause */

/* Memory that belongs to a context: plain, managed and pinned. */

#include "entry.h"
#include "pool.h"

#include <algorithm>

#include <sys/mman.h>

/* One file of plain memory. Allocations of up to half a block share one. */
struct sim::PlainBlock {
    PlainBlock(std::shared_ptr<Backing> file, uint64_t start, uint64_t owner_id)
        : backing(std::move(file)), base(start), size(backing->label().size),
          context_id(owner_id), free_ranges(base, size)
    {
        backing->set_owner(process_token(), base);
    }

    PlainBlock(const PlainBlock &)            = delete;
    PlainBlock &operator=(const PlainBlock &) = delete;

    ~PlainBlock()
    {
        backing->set_owner(0, 0);
        driver().arena_free->give_back(base, size);
    }

    std::shared_ptr<Backing> backing;
    uint64_t base;
    uint64_t size;
    uint64_t context_id;
    RangeAllocator free_ranges;
};

using namespace sim;

namespace {

std::shared_ptr<PlainBlock> create_block(const Context &context, uint64_t size)
{
    auto backing = Backing::create(Content::PLAIN,
                                   physical_index(context.device), size, 0);

    if (!backing || !backing->commit(size)) {
        return nullptr;
    }

    uint64_t base = arena_take(size);
    return (base != 0) ?
                   std::make_shared<PlainBlock>(backing, base, context.id) :
                   nullptr;
}

/* Returns the address and its block, or 0. */
uint64_t place(const Context &context, uint64_t size,
               std::shared_ptr<PlainBlock> *block)
{
    auto &shared  = driver().devices[context.device].shared_blocks;
    bool is_small = size <= GRANULARITY / 2;

    if (is_small) {
        shared.erase(std::remove_if(shared.begin(), shared.end(),
                                    [](auto &old) { return old.expired(); }),
                     shared.end());
        for (auto entry = shared.rbegin(); entry != shared.rend(); ++entry) {
            *block = entry->lock();
            if ((*block)->context_id != context.id) {
                continue;
            }
            if (uint64_t base = (*block)->free_ranges.take(size)) {
                return base;
            }
        }
    }

    *block = create_block(context, align_up(size, GRANULARITY));
    if (!*block) {
        return 0;
    }

    if (is_small) {
        shared.push_back(*block);
    }

    return (*block)->free_ranges.take(size);
}

Mapping &add_to_context(Context &context, Memory memory, uint64_t base,
                        uint64_t size, void *bytes)
{
    Mapping &mapping =
            add_mapping(memory, base, size, static_cast<char *>(bytes));

    mapping.context = &context;
    mapping.device  = context.device;
    return mapping;
}

template <typename Address>
CUresult allocate_on_host(Context &context, Memory memory, size_t size,
                          Address *address)
{
    SIM_REQUIRE((address != nullptr) && (size > 0), INVALID_VALUE);

    void *start = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    SIM_REQUIRE(start != MAP_FAILED, OUT_OF_MEMORY);

    auto base = reinterpret_cast<uint64_t>(start);
    if (overlaps(driver().mappings, base, size)) {
        die("host memory at %p was unmapped while it was registered", start);
    }

    add_to_context(context, memory, base, size, start)
            .host_memory.reset(start, [size](void *memory_start) {
                munmap(memory_start, size);
            });
    *address = reinterpret_cast<Address>(start);
    return CUDA_SUCCESS;
}

CUresult free_when_idle(const Mapping &found)
{
    std::shared_ptr<Mapping> mapping = driver().mappings.at(found.base);

    SIM_TRY(wait_for_context(*mapping->context));
    SIM_REQUIRE(!mapping->removed, INVALID_VALUE);
    release_context_memory(*mapping);
    return CUDA_SUCCESS;
}

} // namespace

uint64_t sim::arena_take(uint64_t size)
{
    Driver &all = driver();

    if (!all.arena) {
        /* Room for every device's memory, and as much again of imports. */
        all.arena = Reservation::create(
                align_up(2 * all.machine.memory * all.machine.device_count,
                         GRANULARITY),
                GRANULARITY, 0);
        if (!all.arena) {
            return 0;
        }
        all.arena_free.emplace(all.arena->base, all.arena->size);
    }

    return all.arena_free->take(size);
}

void sim::release_context_memory(Mapping &mapping)
{
    if (mapping.memory == Memory::LEGACY_IMPORT) {
        release_legacy_import(mapping);
        return;
    }

    if (mapping.block) {
        mapping.block->free_ranges.give_back(mapping.base,
                                             align_up(mapping.size, ALIGNMENT));
    }

    remove_mapping(mapping);
}

SIM_HOOKABLE(cuMemAlloc_v2, CUdeviceptr *address, size_t size)
{
    SIM_ENTER(IN_CONTEXT | UNSAFE);
    std::shared_ptr<PlainBlock> block;

    SIM_REQUIRE((address != nullptr) && (size > 0), INVALID_VALUE);
    SIM_REQUIRE(size <= driver().machine.memory, OUT_OF_MEMORY);

    uint64_t base = place(*call.context, align_up(size, ALIGNMENT), &block);
    SIM_REQUIRE(base != 0, OUT_OF_MEMORY);

    Mapping &mapping =
            add_to_context(*call.context, Memory::PLAIN, base, size,
                           block->backing->bytes() + (base - block->base));
    mapping.backing = block->backing;
    mapping.block   = block;
    *address        = base;
    return CUDA_SUCCESS;
}

SIM_HOOKABLE(cuMemAllocManaged, CUdeviceptr *address, size_t size,
             unsigned flags)
{
    SIM_ENTER(IN_CONTEXT | UNSAFE);
    SIM_REQUIRE((flags == CU_MEM_ATTACH_GLOBAL) ||
                        (flags == CU_MEM_ATTACH_HOST),
                INVALID_VALUE);
    return allocate_on_host(*call.context, Memory::MANAGED, size, address);
}

/* Waits for the context's work, except for pool memory. */
SIM_HOOKABLE(cuMemFree_v2, CUdeviceptr address)
{
    SIM_ENTER(UNSAFE);
    if (address == 0) {
        return CUDA_SUCCESS;
    }

    Mapping *mapping = find_base(address);
    SIM_REQUIRE(mapping != nullptr, INVALID_VALUE);
    if (mapping->memory == Memory::POOL) {
        pool_free(*mapping);
        return CUDA_SUCCESS;
    }

    SIM_REQUIRE((mapping->memory == Memory::PLAIN) ||
                        (mapping->memory == Memory::MANAGED),
                INVALID_VALUE);
    return free_when_idle(*mapping);
}

SIM_API cuMemHostAlloc(void **address, size_t size, unsigned flags)
{
    SIM_ENTER(IN_CONTEXT | UNSAFE);
    return allocate_on_host(*call.context, Memory::HOST_ALLOCATED, size,
                            address);
}

SIM_API cuMemAllocHost(void **address, size_t size)
{
    SIM_ENTER(IN_CONTEXT | UNSAFE);
    return allocate_on_host(*call.context, Memory::HOST_ALLOCATED, size,
                            address);
}

SIM_HOOKABLE(cuMemFreeHost, void *address)
{
    SIM_ENTER(UNSAFE);
    if (address == nullptr) {
        return CUDA_SUCCESS;
    }

    const Mapping *mapping = find_base(reinterpret_cast<uint64_t>(address));
    SIM_REQUIRE((mapping != nullptr) &&
                        (mapping->memory == Memory::HOST_ALLOCATED),
                INVALID_VALUE);
    return free_when_idle(*mapping);
}

SIM_API cuMemHostRegister(void *address, size_t size, unsigned flags)
{
    auto base = reinterpret_cast<uint64_t>(address);

    SIM_ENTER(IN_CONTEXT | UNSAFE);
    SIM_REQUIRE((base != 0) && (size > 0) && !Reservation::any_contains(base),
                INVALID_VALUE);
    SIM_REQUIRE(!overlaps(driver().mappings, base, size),
                HOST_MEMORY_ALREADY_REGISTERED);
    add_to_context(*call.context, Memory::HOST_REGISTERED, base, size, address);
    return CUDA_SUCCESS;
}

SIM_API cuMemHostUnregister(void *address)
{
    SIM_ENTER(UNSAFE);
    Mapping *mapping = find_base(reinterpret_cast<uint64_t>(address));

    SIM_REQUIRE((mapping != nullptr) &&
                        (mapping->memory == Memory::HOST_REGISTERED),
                HOST_MEMORY_NOT_REGISTERED);
    remove_mapping(*mapping);
    return CUDA_SUCCESS;
}

SIM_API cuMemHostGetDevicePointer(CUdeviceptr *on_device, void *on_host,
                                  unsigned flags)
{
    SIM_ENTER(IN_CONTEXT);
    const Mapping *mapping = find_mapping(reinterpret_cast<uint64_t>(on_host));

    SIM_REQUIRE((on_device != nullptr) && (mapping != nullptr) &&
                        mapping->is_host(),
                INVALID_VALUE);
    *on_device = reinterpret_cast<uint64_t>(on_host);
    return CUDA_SUCCESS;
}
