/* SPDX-License-Identifier: BSD-3-Clause */

/* NVLink and the NVLink cluster, as NVML reports them. */

#include "cuda_util.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

/* nvml.h is not part of every toolkit, so what is used is declared here. */
enum {
    NVML_OK              = 0,
    NVML_MAX_LINKS       = 18,
    NVML_FABRIC_COMPLETE = 3
};

typedef struct {
    unsigned version;
    uint8_t cluster[CUDA_UTIL_UUID_SIZE];
    int status;
    unsigned clique;
    unsigned char state;
    unsigned health;
} nvml_fabric_v2_t;

#define NVML_FABRIC_V2 (sizeof(nvml_fabric_v2_t) | (2U << 24))

static cuda_util_links_t links;

static void query_nvlink(void *nvml, void *gpu)
{
    int (*get_state)(void *, unsigned, int *) =
            dlsym(nvml, "nvmlDeviceGetNvLinkState");
    int is_up;

    for (unsigned link = 0;
         (get_state != NULL) && !links.has_nvlink && (link < NVML_MAX_LINKS);
         ++link) {
        links.has_nvlink = (get_state(gpu, link, &is_up) == NVML_OK) && is_up;
    }
}

static void query_cluster(void *nvml, void *gpu)
{
    static const uint8_t none[CUDA_UTIL_UUID_SIZE];
    int (*get_fabric)(void *, nvml_fabric_v2_t *) =
            dlsym(nvml, "nvmlDeviceGetGpuFabricInfoV");
    nvml_fabric_v2_t fabric = {.version = NVML_FABRIC_V2};

    /* A machine whose switches join no other reports a zero cluster. */
    if ((get_fabric != NULL) && (get_fabric(gpu, &fabric) == NVML_OK) &&
        (fabric.state == NVML_FABRIC_COMPLETE) && (fabric.status == NVML_OK) &&
        (memcmp(fabric.cluster, none, sizeof(none)) != 0)) {
        links.in_cluster = true;
        links.clique     = fabric.clique;
        memcpy(links.cluster, fabric.cluster, sizeof(links.cluster));
    }
}

static void query(void)
{
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    int (*get_gpu)(unsigned, void **);
    int (*get_count)(unsigned *);
    int (*init)(void);
    void *gpu;

    if (nvml == NULL) {
        return;
    }

    init      = dlsym(nvml, "nvmlInit_v2");
    get_count = dlsym(nvml, "nvmlDeviceGetCount_v2");
    get_gpu   = dlsym(nvml, "nvmlDeviceGetHandleByIndex_v2");
    if ((init != NULL) && (get_count != NULL) && (get_gpu != NULL) &&
        (init() == NVML_OK) && (get_count(&links.gpu_count) == NVML_OK) &&
        (get_gpu(0, &gpu) == NVML_OK)) {
        query_nvlink(nvml, gpu);
        query_cluster(nvml, gpu);
    }
}

const cuda_util_links_t *cuda_util_links_get(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, query);
    return &links;
}
