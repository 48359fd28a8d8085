# SPDX-License-Identifier: BSD-3-Clause
"""Reads the JSON of ucx_cuda_pool_bench."""

from __future__ import annotations

import argparse
import json
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SIDES = ("ours", "stock", "limit")


@dataclass(frozen=True)
class Figure:
    unit: str
    median: float
    spread: float | None  # (max - min) / median; None for one sample
    estimated: bool


@dataclass(frozen=True)
class Result:
    status: str
    path: str
    figures: dict[str, Figure]


@dataclass(frozen=True)
class Cell:
    group: str
    title: str
    kind: str
    size: int
    sides: dict[str, Result]

    def figure(self, side: str, name: str) -> Figure | None:
        return self.sides[side].figures.get(name)

    def figure_names(self) -> list[str]:
        return list(self.sides["ours"].figures or self.sides["stock"].figures)


@dataclass(frozen=True)
class Run:
    machine: str
    command: str
    cells: list[Cell]


def read_figure(data: dict[str, Any]) -> Figure:
    median = float(data["median"])
    spread = (data["max"] - data["min"]) / median if data["repeats"] > 1 else None
    return Figure(data["unit"] or "", median, spread, data["estimated"])


def read_result(data: dict[str, Any] | None) -> Result:
    if data is None:
        return Result("", "", {})
    figures = {name: read_figure(item) for name, item in data["figures"].items()}
    return Result(data["status"], data["path"] or "", figures)


def read_cell(data: dict[str, Any]) -> Cell:
    sides = {side: read_result(data[side]) for side in SIDES}
    return Cell(data["group"], data["title"], data["kind"], int(data["size"]), sides)


def describe_machine(data: dict[str, Any]) -> str:
    gpus = "one GPU" if len(set(data["devices"])) == 1 else "two GPUs"
    parts = [f"{data['card']} (processes on {gpus})"]
    if data["driver"]:
        parts.append(f"driver {data['driver']}")
    parts += [f"CUDA {data['cuda']}", f"UCX {data['ucx']}"]
    if data["stock_ucx"] != data["ucx"]:
        parts.append(f"stock UCX {data['stock_ucx']}")
    return ", ".join(parts)


def read_run(text: str) -> Run:
    try:
        data = json.loads(text)
        if data["simulated"] or not data["timed"]:
            raise ValueError("this run has no speeds: it only verified data")
        program, *arguments = (word or "" for word in data["command"])
        command = shlex.join([Path(program).name, *arguments])
        cells = [read_cell(cell) for cell in data["cells"]]
        return Run(describe_machine(data), command, cells)
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"not the JSON of ucx_cuda_pool_bench: {error!r}") from error


def main(description: str | None, render: Callable[[Run], str]) -> None:
    """Prints `render` of the run that the command line names."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("json", type=Path, help="from ucx_cuda_pool_bench --json")
    path = parser.parse_args().json
    try:
        print(render(read_run(path.read_text(encoding="utf-8"))))
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {path}: {error}")
