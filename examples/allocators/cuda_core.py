# SPDX-License-Identifier: BSD-3-Clause
"""cuda.core buffers that the application can also share by itself."""

from cuda.core import (
    Device,
    DeviceMemoryResource,
    DeviceMemoryResourceOptions,
    VirtualMemoryResource,
    VirtualMemoryResourceOptions,
)

from .driver import RawBuffer, use_device


class IpcPool:
    """A pool that cuda.core has exported before UCX sees it."""

    def __init__(self, rank: int) -> None:
        device = Device(use_device(rank))
        device.set_current()
        self._stream = device.create_stream()
        self._resource = DeviceMemoryResource(
            device, DeviceMemoryResourceOptions(ipc_enabled=True)
        )

    def allocate(self, size: int) -> RawBuffer:
        buffer = self._resource.allocate(size, stream=self._stream)
        self._stream.sync()

        def free() -> None:
            buffer.close(self._stream)
            self._stream.sync()

        return RawBuffer(int(buffer.handle), size, free)


class VirtualMemory:
    """VMM memory with POSIX file descriptors as handles."""

    def __init__(self, rank: int) -> None:
        device = Device(use_device(rank))
        device.set_current()
        self._resource = VirtualMemoryResource(
            device, VirtualMemoryResourceOptions(handle_type="posix_fd")
        )

    def allocate(self, size: int) -> RawBuffer:
        buffer = self._resource.allocate(size)
        return RawBuffer(int(buffer.handle), size, buffer.close)
