/* SPDX-License-Identifier: BSD-3-Clause */

#include "address_space.h"

#include <sys/mman.h>

namespace sim {

namespace {

std::map<uint64_t, Reservation *> &reservations()
{
    static auto *all = new std::map<uint64_t, Reservation *>;

    return *all;
}

uint64_t map_inaccessible(uint64_t hint, uint64_t size)
{
    void *start = mmap(reinterpret_cast<void *>(hint), size, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    return (start == MAP_FAILED) ? 0 : reinterpret_cast<uint64_t>(start);
}

void unmap(uint64_t start, uint64_t end)
{
    if (start < end) {
        munmap(reinterpret_cast<void *>(start), end - start);
    }
}

} // namespace

RangeAllocator::RangeAllocator(uint64_t base, uint64_t size)
{
    insert(base, size);
}

uint64_t RangeAllocator::take(uint64_t size)
{
    auto best = m_by_size.lower_bound({size, 0});

    if (best == m_by_size.end()) {
        return 0;
    }

    auto [free_size, base] = *best;
    erase(m_size_by_base.find(base));
    if (free_size > size) {
        insert(base + size, free_size - size);
    }

    return base;
}

void RangeAllocator::give_back(uint64_t base, uint64_t size)
{
    auto next = m_size_by_base.find(base + size);

    if (next != m_size_by_base.end()) {
        size += next->second;
        erase(next);
    }

    auto previous = m_size_by_base.lower_bound(base);
    if (previous != m_size_by_base.begin()) {
        --previous;
        if (previous->first + previous->second == base) {
            base = previous->first;
            size += previous->second;
            erase(previous);
        }
    }

    insert(base, size);
}

void RangeAllocator::insert(uint64_t base, uint64_t size)
{
    m_size_by_base[base] = size;
    m_by_size.insert({size, base});
}

void RangeAllocator::erase(std::map<uint64_t, uint64_t>::iterator range)
{
    m_by_size.erase({range->second, range->first});
    m_size_by_base.erase(range);
}

std::unique_ptr<Reservation>
Reservation::create(uint64_t size, uint64_t alignment, uint64_t hint)
{
    if (size > UINT64_MAX - alignment) {
        return nullptr;
    }

    uint64_t length = size;
    uint64_t start  = map_inaccessible(hint, length);
    if (start % alignment != 0) {
        unmap(start, start + length);
        length = size + alignment;
        start  = map_inaccessible(0, length);
    }

    if (start == 0) {
        return nullptr;
    }

    uint64_t base = align_up(start, alignment);
    unmap(start, base);
    unmap(base + size, start + length);
    return std::make_unique<Reservation>(base, size);
}

bool Reservation::any_contains(uint64_t address)
{
    return find_containing(reservations(), address) != reservations().end();
}

Reservation::Reservation(uint64_t start, uint64_t length)
    : base(start), size(length)
{
    reservations()[base] = this;
}

Reservation::~Reservation()
{
    reservations().erase(base);
    unmap(base, base + size);
}

} // namespace sim
