"""The programs of the matrix ops. Those that select move bits, so a NaN leaves no trace."""

from functools import reduce
from operator import add

import numpy as np

from ..lanes import Lanes, clamp, where
from ..lanes.control import either
from ..lanes.row import Row
from ..lanes.storage import carrier


def copy(row: Row, position: int = 0) -> None:
    row.each(lambda: row.write_bits(0, row.read_bits(position)))


def select(row: Row) -> None:
    """Its inputs are a condition and two branches."""
    row.each(lambda: row.write_bits(0, where(row.read(0) != 0, *map(row.read_bits, (1, 2)))))


def select_rows(row: Row) -> None:
    """`select` with a condition for each row. A row that is alone reads only what it chooses."""
    if (is_first := row.read(0) != 0).width > 1:
        select(row)
        return
    with either(is_first) as branches:
        for position, branch in enumerate(branches, 1):
            with branch:
                copy(row, position)


def triangle(row: Row, lower: bool, is_transposed: bool) -> None:
    """Its inputs are x, k, an element's row and column, and how many there are of each."""
    rows, columns, reach = row.read(4), row.read(5), 2**62
    k = clamp(row.read(1), -reach, reach)
    k = clamp(-k if is_transposed else k, -rows, columns)
    zero = Lanes.constant(k.builder, 0, carrier(row.outputs[0].dtype))
    if not row.can_limit:

        def element() -> None:
            diagonal = row.read(3) - row.read(2)
            edge = k.astype(diagonal.dtype)
            is_kept = diagonal <= edge if lower else diagonal >= edge
            row.write_bits(0, where(is_kept, row.read_bits(0), zero))

        row.each(element)
        return
    edge = clamp(row.read(2).astype(k.dtype) + k + lower, 0, columns)
    for span, is_kept in (((k.like(0), edge), lower), ((edge, columns), not lower)):
        row.limit(*span)
        if is_kept:
            copy(row)
        else:  # never read
            row.each(lambda: row.write_bits(0, zero))


def total(row: Row, dtype: np.dtype) -> None:
    """The sum of its inputs along the row, added in `dtype`."""
    inputs = range(len(row.inputs))
    row.write(0, row.sum(lambda: reduce(add, (row.read(i).astype(dtype) for i in inputs))))
