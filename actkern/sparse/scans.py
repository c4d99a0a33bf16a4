"""Compiled passes over indices. They are branch-free where they can be, so that LLVM vectorises."""

import numpy as np

from ..targets.cached_jit import cached_njit


@cached_njit
def pointers_ascend(pointers: np.ndarray) -> bool:
    descends = False
    for i in range(len(pointers) - 1):
        descends |= pointers[i] > pointers[i + 1]
    return not descends


@cached_njit
def survey_compressed(pointers: np.ndarray, indices: np.ndarray) -> tuple[int, int, bool]:
    """The least and greatest index, and whether each row's ascend strictly. There is at least one."""
    least = greatest = indices[0]
    descents = 0
    for i in range(len(indices) - 1):
        index = indices[i + 1]
        least, greatest = min(least, index), max(greatest, index)
        descents += index <= indices[i]
    for row in range(len(pointers) - 1):
        start = pointers[row]
        if 0 < start < pointers[row + 1]:
            descents -= indices[np.uint64(start)] <= indices[np.uint64(start - 1)]
    return least, greatest, descents == 0


@cached_njit
def survey_pairs(rows: np.ndarray, columns: np.ndarray) -> tuple[int, int, int, int, bool]:
    """The least and greatest of each, and whether the pairs ascend strictly. There is at least one."""
    top = bottom = rows[0]
    left = right = columns[0]
    descends = False
    for i in range(len(rows) - 1):
        row, column = rows[i + 1], columns[i + 1]
        top, bottom, left, right = (
            min(top, row),
            max(bottom, row),
            min(left, column),
            max(right, column),
        )
        descends |= (row < rows[i]) | ((row == rows[i]) & (column <= columns[i]))
    return top, bottom, left, right, not descends


@cached_njit
def band_of_compressed(
    pointers: np.ndarray,
    indices: np.ndarray,
    low: int,
    high: int,
    kept: np.ndarray,
    new_pointers: np.ndarray,
) -> int:
    """List in `kept` the entries on diagonals `low` to `high`, and count them."""
    count = new_pointers[0] = 0
    for row in range(len(pointers) - 1):
        for i in range(np.uint64(pointers[row]), np.uint64(pointers[row + 1])):
            diagonal = indices[i] - row
            kept[np.uint64(count)] = i
            count += (low <= diagonal) & (diagonal <= high)
        new_pointers[row + 1] = count
    return count


@cached_njit
def band_of_pairs(
    rows: np.ndarray, columns: np.ndarray, low: int, high: int, kept: np.ndarray
) -> int:
    count = 0
    for i in range(len(rows)):
        diagonal = columns[i] - rows[i]
        kept[np.uint64(count)] = i
        count += (low <= diagonal) & (diagonal <= high)
    return count
