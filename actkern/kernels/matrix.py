"""The programs of the matrix ops. Those that select move bits, so a NaN leaves no trace."""

from functools import reduce
from operator import add

import numpy as np

from ..lanes import Lanes, clamp, where
from ..lanes.control import either
from ..lanes.row import Key, Row
from ..lanes.storage import carrier


def copy(row: Row, source: Key = 0) -> None:
    """Copies one input, by default the first, to the only output."""
    row.each(lambda: row.write_bits(0, row.read_bits(source)))


def select(row: Row) -> None:
    """Gives `x` where `cond` is true, and `y` elsewhere."""

    def element() -> None:
        is_x = row.read("cond") != 0
        row.write_bits("result", where(is_x, row.read_bits("x"), row.read_bits("y")))

    row.each(element)


def select_rows(row: Row) -> None:
    """Selects with one condition for each row. A row that is alone reads only what it chooses."""
    is_x = row.read("cond") != 0
    if is_x.width > 1:
        select(row)
        return
    with either(is_x) as (then, otherwise):
        with then:
            copy(row, "x")
        with otherwise:
            copy(row, "y")


def triangle(row: Row, lower: bool, is_transposed: bool) -> None:
    """Keeps one side of diagonal `k` of `x`. An element is in row `i` and column `j`."""
    rows, columns, reach = row.read("rows"), row.read("columns"), 2**62
    k = clamp(row.read("k"), -reach, reach)
    k = clamp(-k if is_transposed else k, -rows, columns)
    zero = Lanes.constant(k.builder, 0, carrier(row.outputs["result"].dtype))
    if not row.can_limit:

        def element() -> None:
            diagonal = row.read("j") - row.read("i")
            edge = k.astype(diagonal.dtype)
            is_kept = diagonal <= edge if lower else diagonal >= edge
            row.write_bits("result", where(is_kept, row.read_bits_where("x", is_kept), zero))

        row.each(element)
        return
    on_diagonal = row.read("i").astype(k.dtype) + k
    edge = clamp(on_diagonal + 1 if lower else on_diagonal, 0, columns)
    for span, is_kept in (((k.like(0), edge), lower), ((edge, columns), not lower)):
        row.limit(*span)
        if is_kept:
            copy(row, "x")
        else:  # never read
            row.each(lambda: row.write_bits("result", zero))


def total(row: Row, dtype: np.dtype) -> None:
    """Adds up all its inputs along the row, in `dtype`."""
    inputs = range(len(row.inputs))
    row.write(0, row.sum(lambda: reduce(add, (row.read(i).astype(dtype) for i in inputs))))
