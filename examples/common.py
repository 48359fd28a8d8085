# SPDX-License-Identifier: BSD-3-Clause
"""What the Python examples share: options, and asking cuda_pool what it did."""

import argparse
import ctypes
import os
from collections import Counter

from allocators import ALLOCATORS

MIB = 1 << 20

_CounterCallback = ctypes.CFUNCTYPE(
    None, ctypes.c_char_p, ctypes.c_uint64, ctypes.c_void_p
)


def positive(text: str) -> int:
    if int(text) <= 0:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def option_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("allocator", choices=ALLOCATORS)
    parser.add_argument(
        "--repeat", type=positive, default=3, help="times to repeat each transfer"
    )
    parser.add_argument(
        "--speed", action="store_true", help="print the best speed; needs a real GPU"
    )
    parser.add_argument(
        "--require-cuda-pool",
        action="store_true",
        help="fail unless cuda_pool carried all the data",
    )
    return parser


def read_counters() -> Counter[str] | None:
    """This process's cuda_pool counters, or None if the module is not loaded."""
    try:
        module = ctypes.CDLL("libuct_cudapool.so.0", os.RTLD_NOLOAD)
    except OSError:
        return None

    counters: Counter[str] = Counter()

    def record(name: bytes, value: int, _: int | None) -> None:
        counters[name.decode()] = value

    module.uct_cuda_pool_counters_visit(_CounterCallback(record), None)
    return counters


def report(counters: Counter[str] | None, moved: int, required: bool) -> bool:
    """Prints how much of `moved` cuda_pool carried; False if too little."""
    if counters is None:
        print(f"cuda_pool is not loaded; UCX carried {moved // MIB} MiB")
        return not required

    carried = sum(n for name, n in counters.items() if name.startswith("bytes."))
    print(f"cuda_pool carried {carried // MIB} of {moved // MIB} MiB")
    for name, value in sorted(counters.items()):
        if value and name.startswith(("bytes.", "fallback.")):
            print(f"  {name} {value}")
    return carried >= moved or not required


def describe_speed(size: int, seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us, {size / seconds / 1e9:.2f} GB/s"


def print_result(what: str, size: int, seconds: float | None) -> None:
    line = f"{what}: {size // MIB} MiB verified"
    if seconds is not None:
        line += f", {describe_speed(size, seconds)}"
    print(line, flush=True)
