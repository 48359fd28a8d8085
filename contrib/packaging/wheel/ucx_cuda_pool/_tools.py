# SPDX-License-Identifier: BSD-3-Clause
"""Console scripts that hand over to the programs inside the package."""

import os
import signal
import sys
from typing import NoReturn

from . import PREFIX


def _execute(name: str) -> NoReturn:
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = str(PREFIX / "bin" / name)
    os.execv(program, [program, *sys.argv[1:]])


def bench() -> NoReturn:
    _execute("ucx_cuda_pool_bench")


def info() -> NoReturn:
    _execute("ucx_cuda_pool_info")


def run() -> NoReturn:
    _execute("ucx_cuda_pool_run")
