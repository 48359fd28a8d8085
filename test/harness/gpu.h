/* SPDX-License-Identifier: BSD-3-Clause */

/* An application's use of CUDA. All of this runs inside a peer. */

#ifndef TEST_GPU_H
#define TEST_GPU_H

#include "check.h"

#include <cuda.h>

/* Two levels, so that cuda.h first maps the name to its versioned symbol. */
#define SYMBOL_TEXT(_name) #_name
#define DRIVER(_name) \
    reinterpret_cast<decltype(&(_name))>(driver_symbol(SYMBOL_TEXT(_name)))

/* Calls the driver and requires success. */
#define CU(_name, ...) check_driver(DRIVER(_name)(__VA_ARGS__), #_name)

void *driver_symbol(const char *name);
void check_driver(CUresult result, const char *function);

enum class Kind {
    PLAIN,
    POOL,
    VMM,
    FABRIC_POOL,
    FABRIC_VMM,
    DEFAULT_POOL,
    PRIVATE_POOL, /* no handle type */
    PRIVATE_VMM,  /* no handle type */
    MANAGED,
    /* Located on the host, and open to both the CPU and the device. */
    HOST_VMM,
    HOST_POOL,
    HOST_PRIVATE_VMM, /* no handle type */
    PAGEABLE          /* from malloc() */
};

/* The size of the VMM chunks that allocate() maps. */
constexpr size_t CHUNK = 2 * MiB;

struct Memory {
    Kind kind;
    CUdeviceptr address;
    size_t size;
    int device;
    void *registration;

    Memory slice(size_t offset, size_t length) const;
    void *pointer() const;
};

std::ostream &operator<<(std::ostream &stream, Kind kind);
bool is_vmm(Kind kind);
bool is_on_host(Kind kind);

/* Makes the device's primary context current. */
void use_device(int device);
CUcontext current_context();

/* These use the current context if it is on the device, else the primary. */
Memory allocate(Kind kind, size_t size, int device = 0);
/* VMM as one chunk, whatever its size. Other kinds as allocate() does. */
Memory allocate_whole(Kind kind, size_t size, int device = 0);
void deallocate(const Memory &memory);

/* The pool that allocate() draws this kind from on the current device. */
CUmemoryPool pool_of(Kind kind);
/* Destroys that pool, so that the next allocation makes another. */
void destroy_pool(Kind kind);

void map_chunk(const Memory &memory, size_t index);
void unmap_chunk(const Memory &memory, size_t index);

size_t free_gpu_memory();
bool pool_is_open_to(CUmemoryPool pool, int device);

/* In the global mode, one unsafe call on any thread spoils the capture. */
CUstream begin_capture();
/* Fails if the capture was spoiled. */
void end_capture(CUstream stream);

/* Bytes that depend on the seed and on their position. */
std::string pattern(unsigned seed, size_t size);
void upload(const Memory &memory, const std::string &bytes);
std::string download(const Memory &memory);

#endif
