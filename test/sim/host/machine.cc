/* SPDX-License-Identifier: BSD-3-Clause */

#include "machine.h"

#include "../sim.h"

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

namespace sim {

namespace {

constexpr uint64_t MAX_MEMORY = 1ULL << 40;

__attribute__((format(printf, 1, 0))) void print_line(const char *format,
                                                      va_list arguments)
{
    char line[512];

    vsnprintf(line, sizeof(line), format, arguments);
    fprintf(stderr, "cuda-sim: %s\n", line);
}

bool is_number(const std::string &text)
{
    return !text.empty() && (text.size() < 19) &&
           (text.find_first_not_of("0123456789") == std::string::npos);
}

uint64_t read_number(const char *variable, const char *fallback, uint64_t limit)
{
    return parse_number(variable, environment(variable, fallback), limit);
}

std::string read_name(const char *variable, const char *fallback)
{
    std::string name = environment(variable, fallback);
    auto is_allowed  = [](unsigned char letter) {
        return (isalnum(letter) != 0) || (letter == '-') || (letter == '_');
    };

    if ((name.size() > MAX_NAME) ||
        !std::all_of(name.begin(), name.end(), is_allowed)) {
        die("%s=%s: use at most %zu letters, digits, '-' and '_'", variable,
            name.c_str(), MAX_NAME);
    }

    return name;
}

uint64_t read_memory()
{
    std::string text = environment(CUDA_SIM_ENV_MEMORY, "32G");
    size_t unit      = std::string("KMG").find(text.back());
    size_t shift     = 0;

    if (unit != std::string::npos) {
        shift = 10 * (unit + 1);
        text.pop_back();
    }

    return parse_number(CUDA_SIM_ENV_MEMORY, text, MAX_MEMORY >> shift)
           << shift;
}

bool read_nvlink()
{
    std::string link = environment(CUDA_SIM_ENV_LINK, "nvlink");

    if ((link != "nvlink") && (link != "pcie")) {
        die("%s=%s: use nvlink or pcie", CUDA_SIM_ENV_LINK, link.c_str());
    }

    return link == "nvlink";
}

void read_peers(Machine &machine)
{
    std::string peers = environment(CUDA_SIM_ENV_PEERS, "all");

    if ((peers == "all") || (peers == "none")) {
        machine.peer_masks.fill((peers == "all") ? UINT32_MAX : 0);
        return;
    }

    for (const std::string &pair : split(peers, ',')) {
        std::vector<std::string> ends = split(pair, '-');
        if (ends.size() != 2) {
            die("%s=%s: use all, none, or pairs like 0-1,2-3",
                CUDA_SIM_ENV_PEERS, peers.c_str());
        }

        auto first = parse_number(CUDA_SIM_ENV_PEERS, ends[0], MAX_DEVICES - 1);
        auto last  = parse_number(CUDA_SIM_ENV_PEERS, ends[1], MAX_DEVICES - 1);
        machine.peer_masks[first] |= 1U << last;
        machine.peer_masks[last] |= 1U << first;
    }
}

/* The one device that an entry of CUDA_VISIBLE_DEVICES names, or -1. */
int find_device(const Machine &machine, const std::string &entry)
{
    int found = -1;

    for (int device = 0; device < machine.device_count; ++device) {
        bool by_uuid = (entry.rfind("GPU-", 0) == 0) &&
                       (machine.uuid_text(device).rfind(entry, 0) == 0);
        if (by_uuid || (entry == std::to_string(device))) {
            if (found >= 0) {
                return -1;
            }
            found = device;
        }
    }

    return found;
}

/* The list ends at its first bad entry, and a repeated one voids it. */
std::vector<int> read_visible(const Machine &machine)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    std::vector<int> visible;

    if (list == nullptr) {
        for (int device = 0; device < machine.device_count; ++device) {
            visible.push_back(device);
        }
        return visible;
    }

    for (const std::string &entry : split(list, ',')) {
        int device = find_device(machine, entry);
        if (device < 0) {
            break;
        }
        if (std::count(visible.begin(), visible.end(), device) != 0) {
            return {};
        }
        visible.push_back(device);
    }

    return visible;
}

} // namespace

Machine Machine::from_environment()
{
    Machine machine;

    machine.directory = environment(CUDA_SIM_ENV_DIR, "/dev/shm");
    machine.world     = read_name(CUDA_SIM_ENV_WORLD, "default");
    machine.name      = read_name(CUDA_SIM_ENV_MACHINE, "node0");
    machine.memory    = read_memory();
    machine.nvlink    = read_nvlink();
    machine.cluster   = read_number(CUDA_SIM_ENV_CLUSTER, "0", UINT32_MAX);
    machine.clique    = read_number(CUDA_SIM_ENV_CLIQUE, "0", UINT32_MAX);
    machine.delay_us  = read_number(CUDA_SIM_ENV_DELAY_US, "50", UINT32_MAX);
    machine.device_count =
            int(read_number(CUDA_SIM_ENV_DEVICES, "1", MAX_DEVICES));
    if (!environment(CUDA_SIM_ENV_IMEX_CHANNEL, "").empty()) {
        machine.imex_channel =
                int(read_number(CUDA_SIM_ENV_IMEX_CHANNEL, "", INT32_MAX));
    }

    read_peers(machine);
    machine.visible = read_visible(machine);
    return machine;
}

bool Machine::are_peers(int first, int second) const
{
    return (first != second) && (((peer_masks[first] >> second) & 1) != 0);
}

Uuid Machine::uuid(int device) const
{
    Uuid bytes;

    for (size_t index = 0; index < bytes.size(); ++index) {
        bytes[index] =
                std::hash<std::string>()(name + "/" + std::to_string(device) +
                                         "/" + std::to_string(index));
    }

    return bytes;
}

std::string Machine::uuid_text(int device) const
{
    std::string text = "GPU";
    Uuid bytes       = uuid(device);
    char digits[3];

    for (size_t index = 0; index < bytes.size(); ++index) {
        if ((index % 2 == 0) && (index != 2) && (index <= 10)) {
            text += '-';
        }
        snprintf(digits, sizeof(digits), "%02x", bytes[index]);
        text += digits;
    }

    return text;
}

int Machine::pci_bus(int device)
{
    return 0xe0 + device;
}

std::string environment(const char *name, const char *fallback)
{
    const char *value = getenv(name);

    return ((value != nullptr) && (value[0] != '\0')) ? value : fallback;
}

std::vector<std::string> split(const std::string &text, char separator)
{
    std::vector<std::string> parts;

    for (size_t start = 0; start < text.size();) {
        size_t end = std::min(text.find(separator, start), text.size());
        parts.push_back(text.substr(start, end - start));
        start = end + 1;
    }

    return parts;
}

uint64_t parse_number(const char *variable, const std::string &text,
                      uint64_t limit)
{
    if (!is_number(text) || (std::stoull(text) > limit)) {
        die("%s: \"%s\" is not a number from 0 to %lu", variable, text.c_str(),
            limit);
    }

    return std::stoull(text);
}

// NOLINTNEXTLINE(cert-dcl50-cpp): the compiler checks printf formats
void say(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
}

// NOLINTNEXTLINE(cert-dcl50-cpp): the compiler checks printf formats
void die(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
    abort();
}

} // namespace sim
