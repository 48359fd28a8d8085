# SPDX-License-Identifier: BSD-3-Clause
"""CuPy arrays from the device's current memory pool."""

import cupy

from . import Bytes


class Array:
    def __init__(self, size: int, pool: cupy.cuda.MemoryAsyncPool) -> None:
        self._pool = pool
        self.array = cupy.empty(size, dtype=cupy.uint8)
        self.address: int = self.array.data.ptr

    def upload(self, data: Bytes) -> None:
        self.array.set(data)
        cupy.cuda.runtime.deviceSynchronize()

    def download(self) -> Bytes:
        data: Bytes = self.array.get()
        return data

    def free(self) -> None:
        del self.array
        self._pool.free_all_blocks()


class AsyncPool:
    def __init__(self, rank: int) -> None:
        cupy.cuda.Device(rank % cupy.cuda.runtime.getDeviceCount()).use()
        cupy.cuda.runtime.deviceSynchronize()
        self._pool = cupy.cuda.MemoryAsyncPool()
        cupy.cuda.set_allocator(self._pool.malloc)

    def allocate(self, size: int) -> Array:
        return Array(size, self._pool)
