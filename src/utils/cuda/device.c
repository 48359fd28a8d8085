/* SPDX-License-Identifier: BSD-3-Clause */

/* The visible devices, and which of them can be peers. */

#include "cuda_util.h"
#include "driver.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

typedef enum {
    PAIR_UNKNOWN,
    PAIR_PEERS,
    PAIR_STRANGERS
} pair_t;

static cuda_util_device_t devices[CUDA_UTIL_MAX_DEVICES];
static atomic_uchar pairs[CUDA_UTIL_MAX_DEVICES][CUDA_UTIL_MAX_DEVICES];
static int device_count;
static char failure[256];

static CUresult describe(CUdevice ordinal, cuda_util_device_t *device)
{
    const struct {
        CUdevice_attribute attribute;
        int *value;
    } bus_id[] = {{CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, &device->pci_domain},
                  {CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, &device->pci_bus},
                  {CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, &device->pci_slot}};
    CUresult result;

    result = cuda_driver.cuDeviceGetUuid_v2((CUuuid *)device->uuid, ordinal);
    if (result == CUDA_SUCCESS) {
        result = cuda_driver.cuDeviceGetName(device->name, sizeof(device->name),
                                             ordinal);
    }

    for (size_t i = 0;
         (result == CUDA_SUCCESS) && (i < sizeof(bus_id) / sizeof(bus_id[0]));
         ++i) {
        result = cuda_driver.cuDeviceGetAttribute(bus_id[i].value,
                                                  bus_id[i].attribute, ordinal);
    }

    return result;
}

static void enumerate(void)
{
    const char *reason = cuda_util_driver_open();
    int count          = 0;
    CUresult result;

    if (reason != NULL) {
        snprintf(failure, sizeof(failure), "%s", reason);
        return;
    }

    result = cuda_driver.cuDeviceGetCount(&count);
    if (count > CUDA_UTIL_MAX_DEVICES) {
        count = CUDA_UTIL_MAX_DEVICES;
    }

    for (int i = 0; (result == CUDA_SUCCESS) && (i < count); ++i) {
        result = describe(i, &devices[i]);
    }

    if (result != CUDA_SUCCESS) {
        snprintf(failure, sizeof(failure), "listing the GPUs failed: %s",
                 cuda_util_driver_error(result));
    } else if (count == 0) {
        snprintf(failure, sizeof(failure), "no GPU is visible");
    } else {
        device_count = count;
    }
}

int cuda_util_device_count(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, enumerate);
    return device_count;
}

const char *cuda_util_unavailable_reason(void)
{
    return (cuda_util_device_count() > 0) ? NULL : failure;
}

const char *cuda_util_error_name(int result)
{
    if (cuda_util_device_count() == 0) {
        return (result == CUDA_SUCCESS) ? "CUDA_SUCCESS" : failure;
    }

    return cuda_util_driver_error((CUresult)result);
}

const cuda_util_device_t *cuda_util_device_get(int device)
{
    return ((device >= 0) && (device < cuda_util_device_count())) ?
                   &devices[device] :
                   NULL;
}

int cuda_util_device_find(const uint8_t uuid[CUDA_UTIL_UUID_SIZE])
{
    int device = cuda_util_device_count() - 1;

    while ((device >= 0) &&
           (memcmp(devices[device].uuid, uuid, CUDA_UTIL_UUID_SIZE) != 0)) {
        --device;
    }

    return device;
}

bool cuda_util_device_can_access(int device, int owner)
{
    int can_access;

    if ((cuda_util_device_get(device) == NULL) ||
        (cuda_util_device_get(owner) == NULL)) {
        return false;
    }

    if (device == owner) {
        return true;
    }

    if ((pairs[device][owner] == PAIR_UNKNOWN) &&
        (cuda_driver.cuDeviceCanAccessPeer(&can_access, device, owner) ==
         CUDA_SUCCESS)) {
        pairs[device][owner] = can_access ? PAIR_PEERS : PAIR_STRANGERS;
    }

    return pairs[device][owner] == PAIR_PEERS;
}
