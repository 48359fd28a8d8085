# SPDX-License-Identifier: BSD-3-Clause
"""Reads and writes scattered KV-cache blocks between two NIXL agents.

As in disaggregated inference, each process registers one region per layer. The
decoder reads half of the prefiller's blocks into blocks of its own, and then
writes others back. Both agents run their progress thread. See docs/stacks.md.
"""

import argparse
import multiprocessing
import sys
import time
from multiprocessing.connection import Connection

import common
import numpy as np
import numpy.typing as npt
from allocators import Bytes, open_allocator, pattern, verify
from allocators.driver import current_device

PREFILLER, DECODER = 0, 1
TIMEOUT_SECONDS = 60

Indices = npt.NDArray[np.int32]


class Cache:
    """One process's KV cache, registered with its NIXL agent."""

    def __init__(self, options: argparse.Namespace, rank: int) -> None:
        allocator = open_allocator(options.allocator, rank)
        # Not at the top: NIXL may import PyTorch, which must be set up first.
        from nixl._api import nixl_agent, nixl_agent_config

        self.options = options
        self.block_size: int = options.block_kib * 1024
        layer_size = options.blocks * self.block_size
        self.layers = [allocator.allocate(layer_size) for _ in range(options.layers)]
        self.fill(rank)

        device = current_device()
        self.agent = nixl_agent(
            f"rank{rank}", nixl_agent_config(enable_prog_thread=True, backends=["UCX"])
        )
        self.registration = self.agent.register_memory(
            [(layer.address, layer_size, device, "") for layer in self.layers], "VRAM"
        )
        self.blocks = [
            (layer.address + offset, self.block_size, device)
            for layer in self.layers
            for offset in range(0, layer_size, self.block_size)
        ]

    def contents(self, seed: int) -> Bytes:
        """A whole cache's bytes, with one row for each block."""
        size = self.options.layers * self.options.blocks * self.block_size
        return pattern(size, seed).reshape(-1, self.block_size)

    def fill(self, seed: int) -> None:
        rows = self.contents(seed).reshape(len(self.layers), -1)
        for layer, data in zip(self.layers, rows, strict=True):
            layer.upload(data)

    def verify(self, seed: int, ours: Indices, peer_seed: int, theirs: Indices) -> None:
        """Checks that our blocks hold the peer's, and that no other changed."""
        expected = self.contents(seed)
        expected[ours] = self.contents(peer_seed)[theirs]
        rows = expected.reshape(len(self.layers), -1)
        for number, (layer, data) in enumerate(zip(self.layers, rows, strict=True)):
            verify(layer, data, f"layer {number}")

    def close(self) -> None:
        self.agent.deregister_memory(self.registration)
        for layer in self.layers:
            layer.free()


def choose_blocks(options: argparse.Namespace, rank: int) -> Indices:
    """A request's blocks: the same scattered half of each layer."""
    shuffled = np.random.default_rng(rank).permutation(options.blocks)
    layer_starts = np.arange(options.layers)[:, np.newaxis] * options.blocks
    return np.asarray(layer_starts + shuffled[: options.blocks // 2], np.int32).ravel()


def prefiller(options: argparse.Namespace, decoder: Connection) -> None:
    """Serves its cache, and calls NIXL no more while the decoder works."""
    cache = Cache(options, PREFILLER)
    decoder.send((cache.agent.get_agent_metadata(), cache.blocks))
    written_seed = decoder.recv()
    cache.verify(
        PREFILLER,
        choose_blocks(options, PREFILLER),
        written_seed,
        choose_blocks(options, DECODER),
    )
    decoder.send("verified")
    cache.close()


def best_time(cache: Cache, request: object) -> float:
    times = []
    for _ in range(cache.options.repeat):
        start = time.perf_counter()
        state = cache.agent.transfer(request)
        while state == "PROC" and time.perf_counter() - start < TIMEOUT_SECONDS:
            state = cache.agent.check_xfer_state(request)
        if state != "DONE":
            raise RuntimeError(f"the transfer ended in state {state}")
        times.append(time.perf_counter() - start)
    return min(times)


def decoder(options: argparse.Namespace, prefiller: Connection) -> bool:
    cache = Cache(options, DECODER)
    agent = cache.agent
    metadata, peer_blocks = prefiller.recv()
    peer = agent.add_remote_agent(metadata)
    local = agent.prep_xfer_dlist("NIXL_INIT_AGENT", cache.blocks, "VRAM")
    remote = agent.prep_xfer_dlist(peer, peer_blocks, "VRAM")
    ours, theirs = choose_blocks(options, DECODER), choose_blocks(options, PREFILLER)
    size = len(ours) * cache.block_size

    def transfer(operation: str) -> float | None:
        request = agent.make_prepped_xfer(operation, local, ours, remote, theirs)
        seconds = best_time(cache, request)
        agent.release_xfer_handle(request)
        return seconds if options.speed else None

    read_time = transfer("READ")
    cache.verify(DECODER, ours, PREFILLER, theirs)
    written_seed = 2
    cache.fill(written_seed)
    write_time = transfer("WRITE")
    counters = common.read_counters()

    agent.release_dlist_handle(local)
    agent.release_dlist_handle(remote)
    agent.remove_remote_agent(peer)
    prefiller.send(written_seed)
    prefiller.recv()
    cache.close()

    blocks = f"{len(ours)} blocks of {options.block_kib} KiB"
    common.print_result(f"{options.allocator} read, {blocks}", size, read_time)
    common.print_result(f"{options.allocator} write, {blocks}", size, write_time)
    return common.report(counters, 2 * size * options.repeat, options.require_cuda_pool)


def main() -> int:
    parser = common.option_parser(__doc__)
    parser.add_argument(
        "--layers", type=common.positive, default=8, help="regions in the cache"
    )
    parser.add_argument(
        "--blocks", type=common.positive, default=1024, help="blocks in each layer"
    )
    parser.add_argument(
        "--block-kib", type=common.positive, default=16, help="size of a block"
    )
    options = parser.parse_args()
    if options.blocks < 2:
        parser.error("a layer needs at least 2 blocks")

    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=prefiller, args=(options, theirs), daemon=True
    )
    process.start()
    theirs.close()
    passed = decoder(options, ours)
    process.join()
    return 0 if passed and process.exitcode == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
