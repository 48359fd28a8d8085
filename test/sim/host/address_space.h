/* SPDX-License-Identifier: BSD-3-Clause */

/* Device addresses: reserved so that they fault when the CPU touches them. */

#ifndef CUDA_SIM_ADDRESS_SPACE_H
#define CUDA_SIM_ADDRESS_SPACE_H

#include <cstdint>
#include <map>
#include <memory>
#include <set>

namespace sim {

constexpr uint64_t align_up(uint64_t value, uint64_t alignment)
{
    return (value + alignment - 1) / alignment * alignment;
}

/* The entry of a map by base address that holds `address`, or end(). */
template <typename Map> auto find_containing(Map &map, uint64_t address)
{
    auto entry = map.upper_bound(address);

    if (entry == map.begin()) {
        return map.end();
    }

    --entry;
    return (address - entry->first < entry->second->size) ? entry : map.end();
}

/* Whether any entry of such a map overlaps the range. */
template <typename Map> bool overlaps(Map &map, uint64_t base, uint64_t size)
{
    auto next = map.lower_bound(base);

    return (find_containing(map, base) != map.end()) ||
           ((next != map.end()) && (next->first - base < size));
}

/* Hands out the smallest free range that fits, so addresses come back soon. */
class RangeAllocator {
public:
    RangeAllocator(uint64_t base, uint64_t size);

    /* Returns 0 when nothing fits. */
    uint64_t take(uint64_t size);
    void give_back(uint64_t base, uint64_t size);

private:
    void insert(uint64_t base, uint64_t size);
    void erase(std::map<uint64_t, uint64_t>::iterator range);

    std::map<uint64_t, uint64_t> m_size_by_base;
    std::set<std::pair<uint64_t, uint64_t>> m_by_size;
};

class Reservation {
public:
    /* Null when the address space is full. `hint` may be 0. */
    static std::unique_ptr<Reservation>
    create(uint64_t size, uint64_t alignment, uint64_t hint);
    static bool any_contains(uint64_t address);

    Reservation(uint64_t start, uint64_t length);
    Reservation(const Reservation &)            = delete;
    Reservation &operator=(const Reservation &) = delete;
    ~Reservation();

    const uint64_t base;
    const uint64_t size;
};

} // namespace sim

#endif
