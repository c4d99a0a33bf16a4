"""Work on a sparse array's indices, as formulas of a `Row` with one element for each `place`.

A `table` is read at any index up to its `last`. Every index is clamped first, so neither a spare
lane nor a malformed array can read out of bounds.
"""

from collections.abc import Callable
from functools import reduce
from operator import or_

from ..lanes import Lanes, maximum, minimum, where
from ..lanes.control import Variable, repeating
from ..lanes.row import Row

Formula = Callable[..., Lanes]
# A verdict adds this for each fault, and 1 for each entry that is out of order.
FAULT = 2.0**60


def item(row: Row, table: str, index: Lanes) -> Lanes:
    index = maximum(minimum(index, row.read(f"last_of_{table}")), 0)
    return row.read(table, index * row.inputs[table].stored.itemsize)


def count_up_to(row: Row, table: str, limit: Lanes) -> Lanes:
    """Counts the items of an ascending table that are at most `limit`, by bisection."""
    length = row.read(f"last_of_{table}") + 1
    model = item(row, table, limit)  # it has every lane, which a single limit has not
    count, step = Variable(model.like(0).spread(model.width, len(model.parts))), Variable(length)
    with repeating(row.builder, lambda: step.get() > 0):
        half = (step.get() + 1) >> 1
        further = count.get() + half
        holds = item(row, table, further - 1) <= limit
        count.set(where(holds, further, count.get()))
        step.set(step.get() - half)
    return count.get()


def write(row: Row, formula: Formula) -> None:
    row.store(lambda: formula(row), "out")


def add_up(row: Row, formula: Formula, copied: tuple[str, ...]) -> None:
    """Adds a formula's values to the `total`, and copies some inputs while it has them."""

    def copy() -> None:
        for name in copied:
            row.write(f"copy_of_{name}", row.read(name))

    row.add("total", row.sum(lambda: formula(row).astype("f8")))
    if copied:
        row.each(copy)


def verdict_on_entries(row: Row, rank: int) -> Lanes:
    """Each axis has its `index`, the same as a `table`, and its `extent`."""
    place, strays = row.read("place"), []
    descends = place > 0
    for axis in reversed(range(rank)):
        index, before = row.read(f"index{axis}"), item(row, f"table{axis}", place - 1)
        strays.append((index < 0) | (index >= row.read(f"extent{axis}")))
        descends = (index < before) | ((index == before) & descends)
    return where(reduce(or_, strays), FAULT, descends.astype("f8"))


def verdict_on_pointers(row: Row) -> Lanes:
    """Completes the `earlier` verdict, since a row may start lower than the last one ended."""
    place, start, count = row.read("place"), row.read("start"), row.read("last_of_minor") + 1
    is_first, is_last = place == 0, place == row.read("last_of_pointers")
    stop = item(row, "pointers", place + 1)
    is_fault = (start > stop) | (is_first & (start != 0)) | (is_last & (start != count))
    descends = item(row, "minor", start) <= item(row, "minor", start - 1)
    excused = ((start > 0) & (start < stop) & descends).astype("f8")
    return where(is_fault, FAULT, -excused) + where(is_first, row.read("earlier"), 0)


def differences(row: Row) -> Lanes:
    """Counts where two vectors differ, on top of an `earlier` count."""
    differs = (row.read("first") != row.read("second")).astype("f8")
    return differs + where(row.read("place") == 0, row.read("earlier"), 0)


def nonzeros(row: Row) -> Lanes:
    return (row.read("value") != 0).astype("f8")


def taken(row: Row) -> Lanes:
    return item(row, "table", row.read("index"))


def multiple(row: Row) -> Lanes:
    return minimum(row.read("place") * row.read("step"), row.read("most"))


def weighted_sum(row: Row, rank: int) -> Lanes:
    terms = [row.read(f"index{axis}") * row.read(f"weight{axis}") for axis in range(rank)]
    return reduce(Lanes.__add__, terms)


def count_below(row: Row) -> Lanes:
    """Counts the items of the `table` below each `limit`, or else below each place."""
    return count_up_to(row, "table", row.read("limit" if row.has("limit") else "place") - 1)


def count_not_above(row: Row) -> Lanes:
    return count_up_to(row, "table", row.read("limit"))


def major_index(row: Row) -> Lanes:
    return count_up_to(row, "pointers", row.read("place")) - 1


def digit(row: Row) -> Lanes:
    return row.read("number") // row.read("weight") % row.read("base")


def joined_pointer(row: Row) -> Lanes:
    """Runs together the `pointers` of matrices with so many `rows` and `entries` each.

    A matrix whose own do not span its entries gets -1, which no verdict lets pass.
    """
    place, rows, entries = row.read("place"), row.read("rows"), row.read("entries")
    matrix = maximum(place - 1, 0) // rows
    first = matrix * (rows + 1)
    spans = (item(row, "pointers", first) == 0) & (item(row, "pointers", first + rows) == entries)
    return where(spans, item(row, "pointers", place + matrix) + matrix * entries, -1)


def parted_pointer(row: Row) -> Lanes:
    """Undoes `joined_pointer`."""
    matrix = row.read("place") // (row.read("rows") + 1)
    return item(row, "pointers", row.read("place") - matrix) - matrix * row.read("entries")


def starts_a_run(row: Row) -> Lanes:
    """Tells where the sorted `keys` change. The place after their last one counts too."""
    place = row.read("place")
    is_end = (place == 0) | (place > row.read("last_of_keys"))
    return (is_end | (item(row, "keys", place) != item(row, "keys", place - 1))).astype(place.dtype)


def is_in_band(row: Row) -> Lanes:
    diagonal = row.read("column") - row.read("row")
    return ((row.read("low") <= diagonal) & (diagonal <= row.read("high"))).astype(diagonal.dtype)


def first_piece(row: Row, longest: int) -> Lanes:
    """Numbers the rows' pieces of `longest` entries without a scan. A row's last may be empty."""
    return row.read("place") + row.read("start") // longest


def of_piece(row: Row, longest: int, wanted: str) -> Lanes:
    """Describes a piece, from its `owner` and each row's first piece."""
    owner = row.read("owner")
    first, stop = item(row, "firsts", owner), item(row, "pointers", owner + 1)
    piece = row.read("place") - first
    start = minimum(item(row, "pointers", owner) + piece * longest, stop)
    return {
        "start": start,
        "stop": minimum(start + longest, stop),
        "piece": piece,
        "pieces": item(row, "firsts", owner + 1) - first,
    }[wanted]
