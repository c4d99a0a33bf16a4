"""Compiled passes over indices. They are branch-free where they can be, so that LLVM vectorises."""

import numpy as np

from ..targets.cpu.cached_jit import Input, cached_njit

STRETCH = 512  # indices; so few that the next ones are fetched during the second look at these


@cached_njit
def pointers_ascend(pointers: Input) -> bool:
    descends = False
    for i in range(len(pointers) - 1):
        descends |= pointers[i] > pointers[i + 1]
    return not descends


@cached_njit
def survey_compressed(pointers: Input, indices: Input, copy: np.ndarray) -> tuple[int, int, bool]:
    """The least and greatest index, and whether each row's ascend strictly. There is at least one.

    Unless `copy` is empty, it receives the indices: they are then read from memory only once.
    """
    least = greatest = indices[0]
    if len(copy):
        copy[0] = indices[0]
    descents = row = 0
    for start in range(0, len(indices) - 1, STRETCH):
        stop = min(start + STRETCH, len(indices) - 1)
        before, after, copied = indices[start:stop], indices[start + 1 :], copy[start + 1 :]
        found = np.int32(0)
        for i in range(len(before)):
            least, greatest = min(least, after[i]), max(greatest, after[i])
            found = np.int32(found + (after[i] <= before[i]))
            if len(copy):
                copied[i] = after[i]
        descents += int(found)
        # A row may start lower than the last one ended. The last pointer is beyond every `stop`.
        while pointers[np.uint64(row)] <= stop:
            first = pointers[np.uint64(row)]
            row += 1
            if 0 < first < pointers[np.uint64(row)]:
                descents -= indices[np.uint64(first)] <= indices[np.uint64(first - 1)]
    return least, greatest, descents == 0


@cached_njit
def survey_pairs(rows: Input, columns: Input) -> tuple[int, int, int, int, bool]:
    """The least and greatest of each, and whether the pairs, one or more, ascend strictly."""
    top = bottom = rows[0]
    left = right = columns[0]
    descends = False
    for i in range(len(rows) - 1):
        row, column = rows[i + 1], columns[i + 1]
        top, bottom = min(top, row), max(bottom, row)
        left, right = min(left, column), max(right, column)
        descends |= (row < rows[i]) | ((row == rows[i]) & (column <= columns[i]))
    return top, bottom, left, right, not descends


@cached_njit
def band_of_compressed(
    pointers: Input,
    indices: Input,
    cargo: Input,
    low: int,
    high: int,
    new_pointers: np.ndarray,
    new_indices: np.ndarray,
    new_cargo: np.ndarray,
) -> int:
    """Copy the entries on diagonals `low` to `high`, and count them."""
    count = new_pointers[0] = 0
    for row in range(len(pointers) - 1):
        for i in range(np.uint64(pointers[row]), np.uint64(pointers[row + 1])):
            column = indices[i]
            new_indices[np.uint64(count)], new_cargo[np.uint64(count)] = column, cargo[i]
            count += (low <= column - row) & (column - row <= high)
        new_pointers[row + 1] = count
    return count


@cached_njit
def band_of_pairs(
    rows: Input,
    columns: Input,
    cargo: Input,
    low: int,
    high: int,
    new_rows: np.ndarray,
    new_columns: np.ndarray,
    new_cargo: np.ndarray,
) -> int:
    count = 0
    for i in range(len(rows)):
        row, column, place = rows[i], columns[i], np.uint64(count)
        new_rows[place], new_columns[place], new_cargo[place] = row, column, cargo[i]
        count += (low <= column - row) & (column - row <= high)
    return count
