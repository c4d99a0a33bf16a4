"""From an element's number to its place in each loop, with a product in place of each division."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ....lanes import Lanes
from ....lanes.values import INDEX
from ..thread import Array, Thread


class Position(NamedTuple):
    column: Lanes
    outer: Sequence[Lanes]  # from the innermost

    def of(self, operand: Array) -> Array:
        """Gives the operand with its address moved to this element."""
        row = operand.moved(self.outer)
        return replace(row, address=row.at(self.column))


class Loops:
    """Reads the words that `words_for` gave. A number is a uint32 below 2^31, or else an int64."""

    def __init__(self, thread: Thread, outer: int) -> None:
        self._divisors = [thread.words(3) for _ in range(outer)]

    @staticmethod
    def words_for(extents: Sequence[int]) -> list[int]:
        """Takes the extents from the innermost. The outermost is not needed."""
        words = []
        for extent in extents[:-1]:
            # The reciprocal is rounded up, by too little to change the quotient of 31 bits.
            places = (extent - 1).bit_length()
            words += [extent, 2 ** (31 + places) // max(extent, 1) + 1, places]
        return words

    def position(self, number: Lanes) -> Position:
        indices = []
        for extent, reciprocal, places in self._divisors:
            if number.dtype == INDEX:
                rest = number // extent
            else:
                product = (number << 1).astype("u8") * reciprocal.astype("u4").astype("u8")
                rest = (product >> 32).astype("u4") >> places.astype("u4")
            indices.append(number - rest * extent.astype(number.dtype))
            number = rest
        column, *outer = (index.astype(INDEX) for index in (*indices, number))
        return Position(column, outer)
