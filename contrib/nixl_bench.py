#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-3-Clause
"""Measures NIXL between two processes on one GPU, with cuda_pool and without.

Every transfer is verified, and its path is named. See docs/tools.md.
"""

from __future__ import annotations

import argparse
import ctypes
import functools
import json
import multiprocessing
import os
import statistics
import struct
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from ctypes import byref, c_size_t, c_uint64, c_void_p
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import numpy as np
import numpy.typing as npt

KIB, MIB = 1 << 10, 1 << 20
MODULE_FILE = "libuct_cudapool.so.0.0.0"
PERIOD = 5147 * 4 * KIB  # of the data: a prime number of pages, above any block
POISON = 0xFF
MEASURE_SECONDS = 0.2
TIMEOUT_SECONDS = 60
HOST_KINDS = ("host", "pinned")

Bytes = npt.NDArray[np.uint8]
Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Sizes:
    chunk: int = 20 * MIB
    chunks: int = 103
    stock_chunks: int = 4  # all of them would take stock a minute
    blocks: int = 4096
    block: int = 16 * KIB
    host: int = 32 * MIB


SIMULATED_SIZES = Sizes(2 * MIB, 3, 1, 64, 16 * KIB, MIB)


@dataclass(frozen=True)
class Blocks:
    """One end of a transfer: blocks of one size, in the region of that name."""

    region: str
    offsets: list[int]
    size: int


@dataclass(frozen=True)
class Region:
    address: int
    size: int
    type: str  # NIXL's


@dataclass
class Result:
    row: str
    side: str
    bytes: int
    seconds: float | None
    path: str
    estimated: bool = False


@functools.cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def cuda(function: str, *arguments: object) -> None:
    if (result := getattr(driver(), function)(*arguments)) != 0:
        raise RuntimeError(f"{function} failed with error {result}")


def allocate_vmm(size: int, chunk: int) -> int:
    pinned, posix_fd, on_device, read_write = 1, 1, 1, 3
    properties = struct.pack("4i16x", pinned, posix_fd, on_device, 0)
    access = struct.pack("3i", on_device, 0, read_write)
    length = c_size_t(-(-size // chunk) * chunk)
    address, handle, zero = c_uint64(), c_uint64(), c_uint64()
    cuda("cuMemAddressReserve", byref(address), length, zero, zero, zero)
    for start in range(address.value, address.value + size, chunk):
        cuda("cuMemCreate", byref(handle), c_size_t(chunk), properties, zero)
        cuda("cuMemMap", c_uint64(start), c_size_t(chunk), zero, handle, zero)
    cuda("cuMemSetAccess", address, length, access, c_size_t(1))
    return address.value


def allocate_pinned(size: int) -> Bytes:
    address = c_void_p()
    cuda("cuMemHostAlloc", byref(address), c_size_t(size), 0)
    pointer = ctypes.cast(address, ctypes.POINTER(ctypes.c_uint8))
    return np.ctypeslib.as_array(pointer, (size,))


def copy(destination: int, source: int, size: int) -> None:
    cuda("cuMemcpy", c_uint64(destination), c_uint64(source), c_size_t(size))
    cuda("cuCtxSynchronize")


class Node:
    """One of the two processes: its memory and its NIXL agent."""

    def __init__(self) -> None:
        context = c_void_p()
        cuda("cuInit", 0)
        cuda("cuDevicePrimaryCtxRetain", byref(context), 0)
        cuda("cuCtxSetCurrent", context)
        from nixl import _api

        self.nixl: Any = _api
        self.agent: Any = None
        self.needs_progress = False
        self.registrations: list[object] = []
        self.regions: dict[str, Region] = {}
        self.peer = ""
        self.peer_regions: dict[str, Region] = {}
        self.host_arrays: list[Bytes] = []
        self.staging = allocate_pinned(PERIOD)
        words = np.arange(1, 1 + PERIOD // 4, dtype=np.uint32) * np.uint32(0x9E3779B1)
        self.pattern: Bytes = np.tile(words.view(np.uint8), 2)

    def is_simulated(self) -> bool:
        return hasattr(driver(), "cuda_sim")

    def counters(self) -> Counter[str] | None:
        """The module's, or None if it is not loaded."""
        try:
            module = ctypes.CDLL("libuct_cudapool.so.0", os.RTLD_NOLOAD)
        except OSError:
            return None
        counters: Counter[str] = Counter()
        visitor = ctypes.CFUNCTYPE(None, ctypes.c_char_p, c_uint64, c_void_p)
        module.uct_cuda_pool_counters_visit(
            visitor(lambda name, value, _: counters.update({name.decode(): value})),
            None,
        )
        return counters

    def allocate(self, sizes: dict[str, int], chunk: int) -> None:
        for name, size in sizes.items():
            if name in HOST_KINDS:
                array = (
                    allocate_pinned(size)
                    if name == "pinned"
                    else np.ones(size, np.uint8)
                )
                self.host_arrays.append(array)
                self.regions[name] = Region(array.ctypes.data, size, "DRAM")
            else:
                self.regions[name] = Region(allocate_vmm(size, chunk), size, "VRAM")

    def open(
        self, /, has_thread: bool, **settings: str
    ) -> tuple[bytes, dict[str, Region]]:
        config = self.nixl.nixl_agent_config(has_thread, backends=[])
        self.agent = self.nixl.nixl_agent(f"{os.getpid()}-{has_thread}", config)
        self.agent.create_backend("UCX", settings)
        self.needs_progress = not has_thread
        self.peer_regions = self.regions
        self.registrations = [
            self.agent.register_memory([(one.address, one.size, 0, "")], one.type)
            for one in self.regions.values()
        ]
        return self.agent.get_agent_metadata(), self.regions

    def add_peer(self, metadata: bytes, regions: dict[str, Region]) -> None:
        self.peer = self.agent.add_remote_agent(metadata)
        self.peer_regions = regions

    def close(self) -> None:
        if self.peer:
            self.agent.remove_remote_agent(self.peer)
        for registration in self.registrations:
            self.agent.deregister_memory(registration)
        self.agent, self.peer, self.needs_progress = None, "", False

    def fill(self, name: str) -> None:
        region = self.regions[name]
        for offset in range(0, region.size, PERIOD):
            length = min(PERIOD, region.size - offset)
            copy(region.address + offset, self.pattern.ctypes.data, length)

    def poison(self, name: str) -> None:
        region = self.regions[name]
        if region.type == "DRAM":
            ctypes.memset(region.address, POISON, region.size)
        else:
            address, size = c_uint64(region.address), c_size_t(region.size)
            cuda("cuMemsetD8_v2", address, POISON, size)
            cuda("cuCtxSynchronize")

    def verify(self, blocks: Blocks, sources: list[int]) -> None:
        """Each block must hold what a filled region has at its source's offset."""
        address = self.regions[blocks.region].address
        for offset, source in zip(blocks.offsets, sources, strict=True):
            for done in range(0, blocks.size, PERIOD):
                length = min(PERIOD, blocks.size - done)
                copy(self.staging.ctypes.data, address + offset + done, length)
                expected = self.pattern[source % PERIOD :][:length].view(np.uint64)
                if not np.array_equal(self.staging[:length].view(np.uint64), expected):
                    raise RuntimeError(f"wrong data in the block at offset {offset}")

    def transfer(
        self, operation: str, local: Blocks, remote: Blocks, count: int, seconds: float
    ) -> list[float]:
        """Repeats one request `count` times, and on for `seconds`."""

        def describe(blocks: Blocks, region: Region) -> object:
            items = [(region.address + at, blocks.size, 0) for at in blocks.offsets]
            return self.agent.get_xfer_descs(items, region.type)

        request = self.agent.initialize_xfer(
            operation,
            describe(local, self.regions[local.region]),
            describe(remote, self.peer_regions[remote.region]),
            self.peer or self.agent.name,
        )
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < count or time.perf_counter() < end:
            start = time.perf_counter()
            state = self.agent.transfer(request)
            while state == "PROC":
                state = self.agent.check_xfer_state(request)
            times.append(time.perf_counter() - start)
            if state != "DONE":
                raise RuntimeError(f"a transfer ended in state {state}")
        self.agent.release_xfer_handle(request)
        return times

    def time_copy(self, destination: str, source: str) -> float:
        to, start = self.regions[destination], self.regions[source]
        times = []
        for _ in range(9):
            before = time.perf_counter()
            copy(to.address, start.address, min(to.size, start.size))
            times.append(time.perf_counter() - before)
        return statistics.median(times)


def serve(connection: Connection) -> None:
    """Runs the methods of Node that the first process sends."""
    # UCX and NIXL log to standard output, which may be carrying JSON.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    node = Node()
    while True:
        while node.needs_progress and not connection.poll():
            node.agent.get_new_notifs()
        if (message := connection.recv()) is None:
            return
        method, arguments, keywords = message
        connection.send(method(node, *arguments, **keywords))


class Process:
    def __init__(self, environment: dict[str, str]) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("spawn").Process(
            target=serve, args=(theirs,), daemon=True
        )
        os.environ.clear()
        os.environ.update(environment)
        self.process.start()
        theirs.close()

    def call(
        self,
        method: Callable[Concatenate[Node, Arguments], Answer],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Answer:
        try:
            self.connection.send((method, arguments, keywords))
            if not self.connection.poll(TIMEOUT_SECONDS):
                raise RuntimeError(f"{method.__name__} hangs")
            return cast(Answer, self.connection.recv())
        except (EOFError, OSError):
            raise RuntimeError(f"a process ended in {method.__name__}") from None

    def stop(self) -> None:
        self.connection.send(None)
        self.process.join(TIMEOUT_SECONDS)
        if self.process.exitcode != 0:
            raise RuntimeError(f"a process exited with {self.process.exitcode}")


class Side:
    """Two processes that both have the module, or both lack it."""

    def __init__(self, name: str, environment: dict[str, str]) -> None:
        self.name = name
        self.initiator, self.target = Process(environment), Process(environment)
        self.processes = self.initiator, self.target

    def connect(self, has_thread: bool) -> None:
        self.initiator.call(Node.open, has_thread)
        self.initiator.call(Node.add_peer, *self.target.call(Node.open, has_thread))

    def call_both(self, method: Callable[[Node], None]) -> None:
        for process in self.processes:
            process.call(method)

    def counters(self) -> Counter[str]:
        total: Counter[str] = Counter()
        for process in self.processes:
            counters = process.call(Node.counters)
            if (counters is None) != (self.name == "stock"):
                state = "not loaded" if counters is None else "loaded"
                raise RuntimeError(f"the module is {state} for {self.name}")
            total.update(counters)
        return total

    def move(
        self,
        row: str,
        operation: str,
        local: Blocks,
        remote: Blocks,
        count: int,
        seconds: float = 0,
    ) -> Result:
        """The median time after the first, or with no `seconds` the last time."""
        ends = [(self.initiator, local), (self.target, remote)]
        (sender, source), (receiver, destination) = (
            ends if operation == "WRITE" else reversed(ends)
        )
        if source.region != "large":
            sender.call(Node.fill, source.region)
        receiver.call(Node.poison, destination.region)
        before = self.counters()
        times = self.initiator.call(
            Node.transfer, operation, local, remote, count, seconds
        )
        size = local.size * len(local.offsets)
        path = name_path(self.counters() - before, size * len(times))
        receiver.call(Node.verify, destination, source.offsets)
        typical = statistics.median(times[1:]) if seconds else times[-1]
        return Result(row, self.name, size, typical, path)


def name_path(counters: Counter[str], moved: int) -> str:
    carried = {name: n for name, n in counters.items() if name.startswith("bytes.")}
    paths = sorted({name.rpartition(".")[2] for name in carried})
    return "+".join(paths + ["ucx"] * (sum(carried.values()) < moved))


def measure_host(side: Side, sizes: Sizes, seconds: float) -> Iterator[Result]:
    gpu = Blocks("small", [0], sizes.host)
    limits = {
        True: side.initiator.call(Node.time_copy, "small", "pinned"),
        False: side.initiator.call(Node.time_copy, "pinned", "small"),
    }
    for kind in HOST_KINDS:
        host = Blocks(kind, [0], sizes.host)
        for local, remote in (host, gpu), (gpu, host):
            for operation in "WRITE", "READ":
                to_gpu = (operation == "WRITE") == (local is host)
                way = f"{kind}-to-gpu" if to_gpu else f"gpu-to-{kind}"
                row = f"{operation.lower()}-{way}"
                yield side.move(row, operation, local, remote, 2, seconds)
                yield Result(row, "limit", sizes.host, limits[to_gpu], "")


def measure_lock(side: Side, sizes: Sizes, seconds: float) -> Iterator[Result]:
    """What the thread costs a request that no peer and no GPU has a part in."""
    node = side.initiator
    offsets = [64 * i for i in range(sizes.blocks)]
    source, destination = (Blocks(kind, offsets, 8) for kind in HOST_KINDS)
    node.call(Node.fill, source.region)
    for row, has_thread in ("self-thread", True), ("self-no-thread", False):
        # UCX's transport to itself, a memcpy, serves no other error mode.
        node.call(Node.open, has_thread, ucx_error_handling_mode="none")
        node.call(Node.poison, destination.region)
        times = node.call(Node.transfer, "WRITE", source, destination, 3, seconds)
        node.call(Node.verify, destination, offsets)
        node.call(Node.close)
        yield Result(row, side.name, 8 * len(offsets), statistics.median(times), "ucx")


def measure(side: Side, simulated: bool) -> Iterator[Result]:
    sizes = SIMULATED_SIZES if simulated else Sizes()
    seconds = 0 if simulated else MEASURE_SECONDS
    chunks = sizes.chunks if side.name == "ours" else sizes.stock_chunks
    regions = {"large": chunks * sizes.chunk, "small": 2 * sizes.blocks * sizes.block}
    regions |= dict.fromkeys(HOST_KINDS, sizes.host)
    for process in side.processes:
        process.call(Node.allocate, regions, sizes.chunk)
    # Before the peer is added, so that the first read is on time.
    side.target.call(Node.fill, "large")

    side.connect(has_thread=True)
    time.sleep(0 if simulated else 1)
    large = Blocks("large", [i * sizes.chunk for i in range(chunks)], sizes.chunk)
    for row, count in ("first-read", 1), ("tenth-read", 9):
        part = side.move(row, "READ", large, large, count)
        whole = (part.seconds or 0) * sizes.chunks / chunks
        size = sizes.chunks * sizes.chunk
        yield Result(row, side.name, size, whole, part.path, chunks < sizes.chunks)

    # NIXL merges neighbours, so every other block is left out.
    rng = np.random.default_rng(0)
    local, remote = (
        Blocks("small", (order * 2 * sizes.block).tolist(), sizes.block)
        for order in (rng.permutation(sizes.blocks), rng.permutation(sizes.blocks))
    )
    yield side.move("scatter-thread", "READ", local, remote, 3, seconds)
    yield from measure_host(side, sizes, seconds)
    side.call_both(Node.close)

    side.connect(has_thread=False)
    yield side.move("scatter-no-thread", "READ", local, remote, 3, seconds)
    side.call_both(Node.close)
    if side.name == "stock":
        yield from measure_lock(side, sizes, seconds)


def make_environments(module: Path) -> dict[str, dict[str, str]]:
    inherited = {"UCX_NET_DEVICES": "lo", "NIXL_LOG_LEVEL": "WARN", **os.environ}
    preloads = inherited.pop("LD_PRELOAD", "").replace(":", " ").split()
    preloads = [file for file in preloads if "libuct_cudapool" not in file]
    inherited.pop("UCX_PLUGIN_PATH", None)
    return {
        "ours": {
            **inherited,
            "UCX_PLUGIN_PATH": str(module),
            "LD_PRELOAD": ":".join([*preloads, str(module / MODULE_FILE)]),
        },
        "stock": {
            "UCX_CUDA_IPC_ENABLE_GET_ZCOPY": "on",
            **{k: v for k, v in inherited.items() if "UCX_CUDA_POOL_" not in k},
            "LD_PRELOAD": ":".join(preloads),
        },
    }


def print_table(results: list[Result]) -> None:
    cells = {(result.row, result.side): result for result in results}

    def figure(result: Result | None) -> str:
        if result is None or result.seconds is None:
            return "ok" if result and result.path else "-"
        if "-to-" in result.row:
            return f"{result.bytes / result.seconds / 1e9:.2f} GB/s"
        return f"{'~' * result.estimated}{result.seconds * 1e3:.3f} ms"

    line = "{:<20} {:>13} {:>13} {:>13} {:>9}  {}".format
    print(line("row", "ours", "stock", "limit", "vs stock", "path"))
    for row in dict.fromkeys(result.row for result in results):
        ours, stock, limit = (cells.get((row, s)) for s in ("ours", "stock", "limit"))
        gain = "-"
        if ours and stock and ours.seconds and stock.seconds:
            gain = f"{stock.seconds / ours.seconds:.2f}x"
        path = ours.path if ours else "-"
        print(line(row, figure(ours), figure(stock), figure(limit), gain, path))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--module",
        type=Path,
        metavar="DIR",
        default=Path(__file__).resolve().parents[1] / "build/plugin",
        help=f"the directory that holds {MODULE_FILE} (default: build/plugin)",
    )
    parser.add_argument("--only", choices=["ours", "stock"], help="run one side")
    parser.add_argument("--json", action="store_true", help="write JSON")
    options = parser.parse_args()
    if options.only != "stock" and not (options.module / MODULE_FILE).exists():
        parser.error(f"no {MODULE_FILE} in {options.module}")

    # All start at once, since that takes longer than most rows.
    sides = [
        Side(name, environment)
        for name, environment in make_environments(options.module.resolve()).items()
        if options.only in (None, name)
    ]
    results: list[Result] = []
    failure = None
    try:
        processes = [process for side in sides for process in side.processes]
        (simulated,) = {process.call(Node.is_simulated) for process in processes}
        for side in sides:
            for result in measure(side, simulated):
                result.seconds = None if simulated else result.seconds
                results.append(result)
            for process in side.processes:
                process.stop()
    except RuntimeError as error:
        failure = str(error)

    for result in results:
        if result.side == "ours" and "-to-" not in result.row and "ucx" in result.path:
            failure = failure or f"cuda_pool did not carry {result.row}"

    if options.json:
        unique = {(result.row, result.side): asdict(result) for result in results}
        print(json.dumps(list(unique.values()), indent=1))
    else:
        print_table(results)
    sys.exit(failure and f"{parser.prog}: {failure}")


if __name__ == "__main__":
    main()
