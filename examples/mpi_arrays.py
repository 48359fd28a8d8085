# SPDX-License-Identifier: BSD-3-Clause
"""Moves a GPU array between two MPI ranks with mpi4py, and verifies it.

Each round allocates anew and then empties the allocator's cache, so that the
same addresses come back over other memory. See docs/stacks.md.
"""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Callable
from ctypes import c_size_t, c_uint64

import common
from allocators import Allocator, Buffer, open_allocator, pattern, verify
from allocators.driver import call
from mpi4py import MPI

WORLD = MPI.COMM_WORLD


def best_time(transfer: Callable[[], object], repeat: int) -> float:
    times = []
    for _ in range(repeat):
        WORLD.Barrier()
        start = time.perf_counter()
        transfer()
        times.append(time.perf_counter() - start)
    WORLD.Barrier()
    return min(times)


def message_of(buffer: Buffer) -> list[object]:
    """Made once: PyTorch takes microseconds each time to describe a tensor."""
    return [MPI.buffer(buffer.array), MPI.BYTE]


def send(buffer: Buffer, repeat: int) -> float:
    """Rank 1 sends to rank 0."""
    message = message_of(buffer)
    if WORLD.rank == 0:
        return best_time(lambda: WORLD.Recv(message, source=1), repeat)
    return best_time(lambda: WORLD.Send(message, dest=0), repeat)


def one_sided(access: str, buffer: Buffer, repeat: int) -> float:
    """Rank 0 reads or writes the window of rank 1, which takes no part."""
    window = MPI.Win.Create(buffer.array, comm=WORLD)
    window.Lock_all()
    message = message_of(buffer)

    def transfer() -> None:
        if WORLD.rank == 0:
            getattr(window, access)(message, 1)
            window.Flush(1)

    seconds = best_time(transfer, repeat)
    window.Unlock_all()
    window.Free()
    return seconds


def print_device_copy(allocator: Allocator, size: int, repeat: int) -> None:
    """The limit: the driver copies as much within rank 0."""
    buffers = [allocator.allocate(size) for _ in range(2)]
    ends = [c_uint64(buffer.address) for buffer in buffers]
    call("cuCtxSynchronize")

    def copy() -> None:
        if WORLD.rank == 0:
            call("cuMemcpyDtoDAsync_v2", *ends, c_size_t(size), None)
            call("cuStreamSynchronize", None)

    seconds = best_time(copy, repeat)
    for buffer in buffers:
        buffer.free()
    if WORLD.rank == 0:
        print(f"a device copy: {common.describe_speed(size, seconds)}")


# The function, and the rank that has the data at first.
OPERATIONS: dict[str, tuple[Callable[[Buffer, int], float], int]] = {
    "send": (send, 1),
    "get": (lambda buffer, repeat: one_sided("Get", buffer, repeat), 1),
    "put": (lambda buffer, repeat: one_sided("Put", buffer, repeat), 0),
}


def run(options: argparse.Namespace) -> bool:
    allocator = open_allocator(options.allocator, WORLD.rank)
    size = options.mib * common.MIB
    seed = 0
    passed = True

    for name in options.operations:
        operation, source = OPERATIONS[name]
        before = common.read_counters() or Counter()
        times = []
        for _ in range(options.rounds):
            seed += 1
            expected = pattern(size, seed)
            buffer = allocator.allocate(size)
            buffer.upload(expected if WORLD.rank == source else ~expected)
            times.append(operation(buffer, options.repeat))
            verify(buffer, expected, f"{name} on rank {WORLD.rank}")
            buffer.free()

        # Either rank may be the one that copies.
        after = common.read_counters()
        parts = WORLD.allgather(None if after is None else after - before)
        if WORLD.rank == 0:
            seconds = min(times) if options.speed else None
            common.print_result(f"{options.allocator} {name}", size, seconds)
            loaded = [part for part in parts if part is not None]
            total = sum(loaded, Counter[str]()) if loaded else None
            moved = size * options.rounds * options.repeat
            passed &= common.report(total, moved, options.require_cuda_pool)
    if options.speed:
        print_device_copy(allocator, size, options.rounds * options.repeat)
    return passed


def main() -> int:
    parser = common.option_parser(__doc__)
    parser.add_argument(
        "--operations",
        nargs="+",
        choices=OPERATIONS,
        default=list(OPERATIONS),
        help="what to run",
    )
    parser.add_argument(
        "--mib", type=common.positive, default=256, help="size of the array"
    )
    parser.add_argument(
        "--rounds", type=common.positive, default=3, help="allocations to go through"
    )
    options = parser.parse_args()
    if WORLD.size != 2:
        parser.error(f"needs 2 ranks, not {WORLD.size}")
    return 0 if run(options) else 1


if __name__ == "__main__":
    sys.exit(main())
