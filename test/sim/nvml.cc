/* SPDX-License-Identifier: BSD-3-Clause */

/* The little of NVML that UCX and the transport call. It sees every GPU. */

#include "host/machine.h"

#include <atomic>
#include <cstdio>
#include <cstring>

extern "C" int cuda_sim_intercept(const char *function, const void *caller);

using sim::Machine;

namespace {

enum Result {
    SUCCESS                   = 0,
    UNINITIALIZED             = 1,
    INVALID_ARGUMENT          = 2,
    NOT_SUPPORTED             = 3,
    NOT_FOUND                 = 6,
    ARGUMENT_VERSION_MISMATCH = 25
};

constexpr unsigned LINK_COUNT            = 18;
constexpr unsigned FIELD_LINK_COUNT      = 91;
constexpr int VALUE_TYPE_UNSIGNED        = 1;
constexpr unsigned char FABRIC_COMPLETED = 3;

struct PciInfo {
    char short_bus_id[16];
    unsigned domain;
    unsigned bus;
    unsigned device;
    unsigned device_id;
    unsigned subsystem_id;
    char bus_id[32];
};

struct FieldValue {
    unsigned field;
    unsigned scope;
    long long timestamp;
    long long latency;
    int type;
    int result;
    uint64_t value;
};

struct FabricInfo {
    unsigned char cluster[16];
    int status;
    unsigned clique;
    unsigned char state;
};

struct FabricInfoV2 {
    unsigned version;
    FabricInfo info;
    unsigned health;
};

/* A device's handle is its index plus one. */
using Handle = uintptr_t;

std::atomic<const Machine *> described;
std::atomic<int> users;

const Machine &machine()
{
    return *described;
}

int admit(const char *function, const void *caller, const void *output)
{
    if (int error = cuda_sim_intercept(function, caller)) {
        return error;
    }

    if (users == 0) {
        return UNINITIALIZED;
    }

    return (output != nullptr) ? SUCCESS : INVALID_ARGUMENT;
}

int check_device(Handle device)
{
    return (device - 1 < Handle(machine().device_count)) ? SUCCESS :
                                                           INVALID_ARGUMENT;
}

int check_link(unsigned link)
{
    if (!machine().nvlink) {
        return NOT_SUPPORTED;
    }

    return (link < LINK_COUNT) ? SUCCESS : INVALID_ARGUMENT;
}

int get_handle(unsigned index, Handle *device)
{
    *device = Handle(index) + 1;
    return check_device(*device);
}

int get_pci_info(int bus, PciInfo *pci)
{
    *pci     = {};
    pci->bus = bus;
    snprintf(pci->short_bus_id, sizeof(pci->short_bus_id), "0000:%02X:00.0",
             bus & 0xff);
    snprintf(pci->bus_id, sizeof(pci->bus_id), "00000000:%02X:00.0", bus);
    return SUCCESS;
}

int get_remote_pci_info(unsigned link, PciInfo *pci)
{
    constexpr int SWITCH_BUS = 0xd0;
    int error                = check_link(link);

    return (error != SUCCESS) ? error : get_pci_info(SWITCH_BUS, pci);
}

int get_fabric_info(FabricInfo *info)
{
    *info = {};
    if (machine().cluster != 0) {
        memcpy(info->cluster, &machine().cluster, sizeof(machine().cluster));
        info->clique = machine().clique;
        info->state  = FABRIC_COMPLETED;
    }

    return SUCCESS;
}

} // namespace

#define NVML_EXPORT extern "C" __attribute__((visibility("default")))

#define NVML_TRY(_call) \
    do { \
        if (int _error = (_call)) { \
            return _error; \
        } \
    } while (0)

#define NVML_ENTER(_output) \
    NVML_TRY(admit(__func__, __builtin_return_address(0), (_output)))

#define NVML_ENTER_DEVICE(_device, _output) \
    NVML_ENTER(_output); \
    NVML_TRY(check_device(_device))

NVML_EXPORT int nvmlInit_v2()
{
    NVML_TRY(cuda_sim_intercept(__func__, __builtin_return_address(0)));

    static const Machine *const first =
            new Machine(Machine::from_environment());
    described = first;
    ++users;
    return SUCCESS;
}

NVML_EXPORT int nvmlShutdown()
{
    NVML_ENTER(&users);
    --users;
    return SUCCESS;
}

NVML_EXPORT const char *nvmlErrorString(int result)
{
    switch (result) {
    case SUCCESS:
        return "Success";
    case UNINITIALIZED:
        return "Uninitialized";
    case INVALID_ARGUMENT:
        return "Invalid Argument";
    case NOT_SUPPORTED:
        return "Not Supported";
    case NOT_FOUND:
        return "Not Found";
    default:
        return "Unknown Error";
    }
}

NVML_EXPORT int nvmlDeviceGetCount_v2(unsigned *count)
{
    NVML_ENTER(count);
    *count = machine().device_count;
    return SUCCESS;
}

NVML_EXPORT int nvmlDeviceGetHandleByIndex(unsigned index, Handle *device)
{
    NVML_ENTER(device);
    return get_handle(index, device);
}

NVML_EXPORT int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *device)
{
    NVML_ENTER(device);
    return get_handle(index, device);
}

NVML_EXPORT int nvmlDeviceGetHandleByUUID(const char *uuid, Handle *device)
{
    NVML_ENTER(device);
    for (int index = 0; index < machine().device_count; ++index) {
        if (machine().uuid_text(index) == uuid) {
            return get_handle(index, device);
        }
    }

    return NOT_FOUND;
}

NVML_EXPORT int nvmlDeviceGetUUID(Handle device, char *uuid, unsigned size)
{
    NVML_ENTER_DEVICE(device, uuid);
    snprintf(uuid, size, "%s", machine().uuid_text(int(device - 1)).c_str());
    return SUCCESS;
}

NVML_EXPORT int nvmlDeviceGetPciInfo_v3(Handle device, PciInfo *pci)
{
    NVML_ENTER_DEVICE(device, pci);
    return get_pci_info(Machine::pci_bus(int(device - 1)), pci);
}

NVML_EXPORT int nvmlDeviceGetFieldValues(Handle device, int count,
                                         FieldValue *values)
{
    NVML_ENTER_DEVICE(device, values);
    for (FieldValue *entry = values; entry < values + count; ++entry) {
        entry->type  = VALUE_TYPE_UNSIGNED;
        entry->value = machine().nvlink ? LINK_COUNT : 0;
        entry->result =
                (entry->field == FIELD_LINK_COUNT) ? SUCCESS : NOT_SUPPORTED;
    }

    return SUCCESS;
}

NVML_EXPORT int nvmlDeviceGetNvLinkState(Handle device, unsigned link,
                                         int *active)
{
    NVML_ENTER_DEVICE(device, active);
    NVML_TRY(check_link(link));
    *active = 1;
    return SUCCESS;
}

NVML_EXPORT int nvmlDeviceGetNvLinkRemotePciInfo(Handle device, unsigned link,
                                                 PciInfo *pci)
{
    NVML_ENTER_DEVICE(device, pci);
    return get_remote_pci_info(link, pci);
}

NVML_EXPORT int nvmlDeviceGetNvLinkRemotePciInfo_v2(Handle device,
                                                    unsigned link, PciInfo *pci)
{
    NVML_ENTER_DEVICE(device, pci);
    return get_remote_pci_info(link, pci);
}

NVML_EXPORT int nvmlDeviceGetGpuFabricInfo(Handle device, FabricInfo *info)
{
    NVML_ENTER_DEVICE(device, info);
    return get_fabric_info(info);
}

NVML_EXPORT int nvmlDeviceGetGpuFabricInfoV(Handle device, FabricInfoV2 *info)
{
    NVML_ENTER_DEVICE(device, info);
    if (info->version != (sizeof(*info) | (2U << 24))) {
        return ARGUMENT_VERSION_MISMATCH;
    }

    info->health = 0;
    return get_fabric_info(&info->info);
}
