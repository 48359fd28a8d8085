# SPDX-License-Identifier: BSD-3-Clause
"""PyTorch tensors, from each of its three allocators."""

import os

from . import Bytes


class Tensor:
    def __init__(self, size: int) -> None:
        import torch

        self.array = torch.empty(size, dtype=torch.uint8, device="cuda")
        self.address: int = self.array.data_ptr()

    def upload(self, data: Bytes) -> None:
        import torch

        self.array.copy_(torch.from_numpy(data))
        torch.cuda.synchronize()

    def download(self) -> Bytes:
        data: Bytes = self.array.cpu().numpy()
        return data

    def free(self) -> None:
        import torch

        del self.array
        torch.cuda.synchronize()
        torch.cuda.empty_cache()


class Caching:
    """The default: blocks cut from cudaMalloc memory."""

    setting = "backend:native"

    def __init__(self, rank: int) -> None:
        # PyTorch reads this when it is imported, hence the late imports.
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = self.setting
        import torch

        torch.cuda.set_device(rank % torch.cuda.device_count())
        torch.cuda.synchronize()

    def allocate(self, size: int) -> Tensor:
        return Tensor(size)


class ExpandableSegments(Caching):
    """VMM memory in chunks of 20 MiB."""

    setting = "expandable_segments:True"


class MallocAsync(Caching):
    """The device's current memory pool."""

    setting = "backend:cudaMallocAsync"
