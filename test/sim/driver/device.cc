/* SPDX-License-Identifier: BSD-3-Clause */

/* Devices and what they report. Each looks like an H100. */

#include "entry.h"

#include <cstdio>
#include <cstring>

using namespace sim;

namespace {

int attribute_value(CUdevice_attribute attribute, int device)
{
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return 9;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return 132;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
        return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
        return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
        return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
        return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        return Machine::pci_bus(physical_index(device));
    case CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES:
        return CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR |
               CU_MEM_HANDLE_TYPE_FABRIC;
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    /* With or without an IMEX channel. */
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:
        return 1;
    default:
        return 0;
    }
}

CUresult check_query(const void *answer, int device)
{
    SIM_REQUIRE(answer != nullptr, INVALID_VALUE);
    SIM_REQUIRE(is_device(device), INVALID_DEVICE);
    return CUDA_SUCCESS;
}

CUresult get_uuid(CUuuid *uuid, int device)
{
    SIM_TRY(check_query(uuid, device));
    memcpy(uuid, driver().machine.uuid(physical_index(device)).data(),
           sizeof(*uuid));
    return CUDA_SUCCESS;
}

} // namespace

bool sim::is_device(int device)
{
    return size_t(device) < driver().machine.visible.size();
}

CUresult sim::check_location(const CUmemLocation *location)
{
    SIM_REQUIRE((location != nullptr) &&
                        (location->type == CU_MEM_LOCATION_TYPE_DEVICE),
                INVALID_VALUE);
    SIM_REQUIRE(is_device(location->id), INVALID_DEVICE);
    return CUDA_SUCCESS;
}

int sim::physical_index(int device)
{
    return driver().machine.visible[device];
}

int sim::ordinal_of(const Label &label)
{
    for (int device = 0; is_device(device); ++device) {
        if ((physical_index(device) == label.device) &&
            (driver().machine.name == label.machine)) {
            return device;
        }
    }

    return UNSEEN;
}

bool sim::can_reach(int device, const Label &label)
{
    const Machine &machine = driver().machine;

    /* Memory of another machine came over NVLink, which every GPU is on. */
    return (machine.name != label.machine) ||
           (physical_index(device) == label.device) ||
           machine.are_peers(physical_index(device), label.device);
}

SIM_API cuDeviceGetCount(int *count)
{
    SIM_ENTER(ANY_THREAD);
    SIM_REQUIRE(count != nullptr, INVALID_VALUE);
    *count = int(driver().machine.visible.size());
    return CUDA_SUCCESS;
}

SIM_API cuDeviceGet(CUdevice *device, int ordinal)
{
    SIM_ENTER(ANY_THREAD);
    SIM_TRY(check_query(device, ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

SIM_API cuDeviceGetName(char *name, int length, CUdevice device)
{
    SIM_ENTER(ANY_THREAD);
    SIM_TRY(check_query(name, device));
    SIM_REQUIRE(length > 0, INVALID_VALUE);
    snprintf(name, length, "Simulated GPU");
    return CUDA_SUCCESS;
}

SIM_API cuDeviceGetPCIBusId(char *text, int length, CUdevice device)
{
    SIM_ENTER(ANY_THREAD);
    SIM_TRY(check_query(text, device));
    SIM_REQUIRE(length > 0, INVALID_VALUE);
    snprintf(text, length, "0000:%02X:00.0",
             Machine::pci_bus(physical_index(device)));
    return CUDA_SUCCESS;
}

SIM_SYMBOL(cuDeviceGetUuid, CUuuid *uuid, CUdevice device)
{
    SIM_ENTER(ANY_THREAD);
    return get_uuid(uuid, device);
}

SIM_SYMBOL(cuDeviceGetUuid_v2, CUuuid *uuid, CUdevice device)
{
    SIM_ENTER(ANY_THREAD);
    return get_uuid(uuid, device);
}

SIM_API cuDeviceTotalMem(size_t *size, CUdevice device)
{
    SIM_ENTER(ANY_THREAD);
    SIM_TRY(check_query(size, device));
    *size = driver().machine.memory;
    return CUDA_SUCCESS;
}

SIM_API cuDeviceGetAttribute(int *value, CUdevice_attribute attribute,
                             CUdevice device)
{
    SIM_ENTER(ANY_THREAD);
    SIM_TRY(check_query(value, device));
    *value = attribute_value(attribute, device);
    return CUDA_SUCCESS;
}

SIM_API cuDeviceCanAccessPeer(int *can_access, CUdevice device, CUdevice peer)
{
    SIM_ENTER(ANY_THREAD);
    SIM_TRY(check_query(can_access, device));
    SIM_REQUIRE(is_device(peer), INVALID_DEVICE);
    *can_access = driver().machine.are_peers(physical_index(device),
                                             physical_index(peer));
    return CUDA_SUCCESS;
}

SIM_API cuMemGetInfo(size_t *available, size_t *total)
{
    SIM_ENTER(IN_CONTEXT);
    const Machine &machine = driver().machine;
    uint64_t held = store_sweep(machine, physical_index(call.context->device));

    if (available != nullptr) {
        *available = machine.memory - std::min(held, machine.memory);
    }
    if (total != nullptr) {
        *total = machine.memory;
    }

    return CUDA_SUCCESS;
}
