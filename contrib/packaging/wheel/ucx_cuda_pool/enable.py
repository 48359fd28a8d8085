# SPDX-License-Identifier: BSD-3-Clause
"""Importing this adds cuda_pool to every UCX that the process loads later.

It does for one process what ucx_cuda_pool_run does for a command.
"""

import ctypes
import os
import warnings
from pathlib import Path

from . import MODULE


def _append(variable: str, separator: str, item: str) -> None:
    items = os.environ[variable].split(separator) if os.environ.get(variable) else []
    if item not in items:
        os.environ[variable] = separator.join([*items, item])


def _enable() -> None:
    if b"/libucp" in Path("/proc/self/maps").read_bytes():
        warnings.warn(
            "UCX is already loaded and may not use cuda_pool; import "
            "ucx_cuda_pool.enable first, or run under ucx_cuda_pool_run",
            RuntimeWarning,
            stacklevel=1,
        )

    # In the global scope it comes before UCX's libraries, as a preload does.
    ctypes.CDLL(str(MODULE), os.RTLD_GLOBAL)
    _append("UCX_PLUGIN_PATH", ":", str(MODULE.parent))

    transports = os.environ.get("UCX_TLS", "")
    asks_for_cuda_ipc = {"cuda", "cuda_ipc", "\\cuda_ipc"} & {*transports.split(",")}
    if asks_for_cuda_ipc and not transports.startswith("^"):
        _append("UCX_TLS", ",", "cuda_pool")


_enable()
