"""What a launch asks of a GPU, from a sample of its blocks."""

import ctypes
from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from typing import NamedTuple

import numpy as np

from .ptx import Function

SECTOR = 32  # bytes, as in counting.c
STRATA = (0, 7 / 8, 31 / 32, 1)  # a grid's end is sampled closely, since work runs out there
FEWEST_BLOCKS = 4  # of each stratum
GOLDEN_RATIO = (5**0.5 - 1) / 2


class Traffic(NamedTuple):
    """Of one allocation. A sector counts once for each access of a warp that touches it."""

    size: int
    bytes_read: float
    sectors_read: float
    bytes_written: float
    sectors_written: float


@dataclass(frozen=True)
class Counts:
    """They are scaled to the whole grid."""

    traffic: dict[int, Traffic]  # by the address of each allocation that was touched
    issues: dict[int, float]  # by line of PTX: how often a warp came to it


def stretches(kernel: Function) -> list[list[int]]:
    """Gives the lines of each run of instructions that no jump enters or leaves in its middle."""
    found: list[list[int]] = [[]]
    for step in kernel.body:
        if not isinstance(step, str):
            found[-1].append(step.line)
        if isinstance(step, str) or step.name in ("bra", "ret", "exit"):
            found.append([])
    return [lines for lines in found if lines]


def sample(blocks: int, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Gives some blocks, in step with no period of the work, and how many each stands for."""
    chosen, weights = [], []
    for start, stop in pairwise(round(blocks * edge) for edge in STRATA):
        size = stop - start
        count = min(max(ceil(size * share), FEWEST_BLOCKS), size)
        for part in range(count):
            first, last = (start + size * edge // count for edge in (part, part + 1))
            chosen.append(first + int((part + 1) * GOLDEN_RATIO % 1 * (last - first)))
            weights.append(last - first)
    return np.array(chosen, np.uint64), np.array(weights, np.float64)


class Counter:
    """The tables that counting.c fills in during one launch."""

    def __init__(
        self, lines: list[list[int]], blocks: int, threads: int, share: float, memory: np.ndarray
    ) -> None:
        self._lines, self._memory = lines, memory
        self._blocks, self._weights = sample(blocks, share)
        self._visits = np.zeros((threads, len(lines)), np.uint32)
        self._issues = np.zeros(len(lines))
        self._traffic = np.zeros((len(memory), 4))

    def as_struct(self) -> ctypes.Array:
        tables = (table.ctypes.data for table in (self._visits, self._issues, self._traffic))
        chosen = self._blocks.ctypes.data, self._weights.ctypes.data
        sizes = len(self._blocks), len(self._lines)
        return (ctypes.c_uint64 * 7)(*chosen, *sizes, *tables)

    def counts(self) -> Counts:
        allocations = zip(self._memory.tolist(), self._traffic.tolist(), strict=True)
        issues = zip(self._lines, self._issues.tolist(), strict=True)
        return Counts(
            {start: Traffic(size, *row) for (start, size), row in allocations if any(row)},
            {line: count for lines, count in issues for line in lines},
        )
