"""Compiled passes over indices. They are branch-free where they can be, so that LLVM vectorises."""

import numpy as np

from ..targets.cpu.cached_jit import Input, cached_njit

STRETCH = 512  # indices; so few that the next ones are fetched during the second look at these
GOLDEN = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio


# An index is from 0 to `last` unless ``index | (last - index)`` is negative. So the surveys gather
# the signs of those, in the indices' own type, which keeps the vectors full.


@cached_njit
def survey_compressed(
    pointers: Input, indices: Input, extent: int, wants_order: bool, copy: np.ndarray
) -> tuple[bool, bool, bool]:
    """Says if the pointers ascend from 0, the indices are within `extent`, and each row's ascend.

    The last pointer is the number of indices. Unless `copy` is empty, it receives them while their
    order is looked at: they are then read from memory only once.
    """
    descends = pointers[0] != 0
    for i in range(len(pointers) - 1):
        descends |= pointers[i] > pointers[i + 1]
    if descends or not len(indices):
        return not descends, True, True

    narrow = indices.dtype.type
    last = narrow(min(extent - 1, np.iinfo(indices.dtype).max))
    signs = narrow(indices[0] | (last - indices[0]))
    if not wants_order:
        for i in range(len(indices)):
            signs = narrow(signs | indices[i] | (last - indices[i]))
        return True, signs >= 0, False

    if len(copy):
        copy[0] = indices[0]
    descents = row = 0
    for start in range(0, len(indices) - 1, STRETCH):
        stop = min(start + STRETCH, len(indices) - 1)
        before, after, copied = indices[start:stop], indices[start + 1 :], copy[start + 1 :]
        found = np.int32(0)
        for i in range(len(before)):
            signs = narrow(signs | after[i] | (last - after[i]))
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
    return True, signs >= 0, descents == 0


@cached_njit
def survey_pairs(rows: Input, columns: Input, height: int, width: int) -> tuple[bool, bool]:
    """Says if the pairs, one or more, are within those extents, and if they ascend strictly."""
    as_row, as_column = rows.dtype.type, columns.dtype.type
    bottom = as_row(min(height - 1, np.iinfo(rows.dtype).max))
    right = as_column(min(width - 1, np.iinfo(columns.dtype).max))
    row_signs = as_row(rows[0] | (bottom - rows[0]))
    column_signs = as_column(columns[0] | (right - columns[0]))
    descends = np.int32(0)  # a bool would be packed in every step
    for i in range(len(rows) - 1):
        row, column = rows[i + 1], columns[i + 1]
        row_signs = as_row(row_signs | row | (bottom - row))
        column_signs = as_column(column_signs | column | (right - column))
        is_descent = (row < rows[i]) | ((row == rows[i]) & (column <= columns[i]))
        descends = np.int32(descends | is_descent)
    return row_signs >= 0 and column_signs >= 0, not descends


@cached_njit
def repeats_in_a_row(pointers: Input, indices: Input, marks: np.ndarray) -> bool:
    """Each of the zeroed `marks` notes the last entry of a column, counted from 1."""
    found = False
    for row in range(len(pointers) - 1):
        first = pointers[row]
        for i in range(np.uint64(first), np.uint64(pointers[row + 1])):
            column = np.uint64(indices[i])
            found |= marks[column] > first
            marks[column] = i + np.uint64(1)
    return found


@cached_njit
def repeats(keys: Input, table: np.ndarray) -> bool:
    """Finds out by hashing, into a zeroed `table` whose length is a power of two."""
    last = np.uint64(len(table) - 1)
    for key in keys:
        mixed = np.uint64(key) * np.uint64(GOLDEN)
        place = ((mixed ^ (mixed >> np.uint64(32))) * np.uint64(GOLDEN) >> np.uint64(24)) & last
        while table[place]:
            if table[place] == ~key:
                return True
            place = (place + np.uint64(1)) & last
        table[place] = ~key
    return False


@cached_njit
def expand(pointers: Input, rows: np.ndarray) -> None:
    """Writes each entry's row into zeroed `rows` with one to spare."""
    for row in range(len(pointers) - 1):
        rows[np.uint64(pointers[row])] = row
    latest = rows[0]
    for i in range(len(rows)):
        rows[i] = latest = max(latest, rows[i])


@cached_njit
def group(keys: Input, pointers: np.ndarray, order: np.ndarray) -> None:
    """Sorts by counting. The zeroed `pointers` have one to spare."""
    for key in keys:
        pointers[np.uint64(key + 2)] += 1
    for i in range(len(pointers) - 1):
        pointers[i + 1] += pointers[i]
    for i in range(len(keys)):
        place = np.uint64(keys[i] + 1)
        order[np.uint64(pointers[place])] = i
        pointers[place] += 1


@cached_njit
def shares_of_rows(
    pointers: Input, share: int, longest: int, edges: np.ndarray
) -> tuple[int, bool]:
    """Cuts the rows into shares of about so many rows and entries, and counts them.

    It also says if any row has more than the `longest` entries that count.
    """
    count = work = most = edges[0] = 0
    for row in range(len(pointers) - 1):
        length = pointers[row + 1] - pointers[row]
        work, most = work + 1 + min(length, longest), max(most, length)
        if work >= share:
            count, work = count + 1, 0
            edges[count] = row + 1
    edges[count + 1] = len(pointers) - 1
    return count + 1, most > longest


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
