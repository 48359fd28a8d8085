# SPDX-License-Identifier: BSD-3-Clause
"""Memory straight from the CUDA driver, with no framework."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

import numpy as np

from . import Bytes

_driver = ctypes.CDLL("libcuda.so.1")


def call(function: str, *arguments: object) -> None:
    result = getattr(_driver, function)(*arguments)
    if result != 0:
        name = ctypes.c_char_p(b"an unknown error")
        _driver.cuGetErrorName(result, byref(name))
        raise RuntimeError(f"{function} failed with {name.value!r}")


def use_device(rank: int) -> int:
    """Makes the rank's GPU current and returns its number."""
    count, context = c_int(), c_void_p()
    call("cuInit", 0)
    call("cuDeviceGetCount", byref(count))
    device = rank % count.value
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuCtxSetCurrent", context)
    return device


def current_device() -> int:
    device = c_int()
    call("cuCtxGetDevice", byref(device))
    return device.value


class RawBuffer:
    def __init__(self, address: int, size: int, free: Callable[[], None]) -> None:
        self.address = address
        self.size = size
        self.free = free

    @property
    def array(self) -> object:
        return self

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        return {
            "version": 3,
            "data": (self.address, False),
            "shape": (self.size,),
            "typestr": "|u1",
        }

    def upload(self, data: Bytes) -> None:
        host = c_void_p(data.ctypes.data)
        call("cuMemcpyHtoD_v2", c_uint64(self.address), host, c_size_t(self.size))
        call("cuCtxSynchronize")

    def download(self) -> Bytes:
        data = np.empty(self.size, np.uint8)
        host = c_void_p(data.ctypes.data)
        call("cuMemcpyDtoH_v2", host, c_uint64(self.address), c_size_t(self.size))
        return data


class Plain:
    """cuMemAlloc, which is what cudaMalloc calls."""

    def __init__(self, rank: int) -> None:
        use_device(rank)

    def allocate(self, size: int) -> RawBuffer:
        address = c_uint64()
        call("cuMemAlloc_v2", byref(address), c_size_t(size))
        return RawBuffer(address.value, size, lambda: call("cuMemFree_v2", address))


class DefaultPool:
    """cuMemAllocAsync, which is what cudaMallocAsync calls."""

    def __init__(self, rank: int) -> None:
        use_device(rank)

    def allocate(self, size: int) -> RawBuffer:
        address = c_uint64()
        call("cuMemAllocAsync", byref(address), c_size_t(size), None)
        call("cuCtxSynchronize")

        def free() -> None:
            call("cuMemFreeAsync", address, None)
            call("cuCtxSynchronize")

        return RawBuffer(address.value, size, free)
