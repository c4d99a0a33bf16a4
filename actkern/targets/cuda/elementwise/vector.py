"""The loads and stores of one vector: a run of elements, which may span rows."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ....lanes import Lanes, Mask, where
from ....lanes.control import Variable, choose, when
from ....lanes.storage import carrier
from ....lanes.values import INDEX, joined
from ...walk import Spacing
from ..thread import Array, load, regrouped
from .division import Access
from .loops import Loops

U32 = np.dtype("u4")
Pending = Callable[[], Lanes]  # gives the elements, whose loads have been emitted


class Vector:
    """It has `width` elements from the one with this `number`, in at most so many `rows`."""

    def __init__(self, loops: Loops, length: Lanes, number: Lanes, width: int, rows: int) -> None:
        self.length, self.number, self.width, self.rows = length, number, width, rows
        self.first = loops.position(number)
        # Two rows are known from the two ends. More take the position of every element.
        later = range(width - rows + 1, width)
        self.later = [loops.position(number + i) for i in later]
        self._pending: dict[Array, Pending] = {}

    def begin_load(self, operand: Array, access: Access) -> None:
        self._pending[operand] = self._fetch(operand, access)

    def load(self, operand: Array, access: Access) -> Lanes:
        finish = self._pending.get(operand) or self._fetch(operand, access)
        return finish()

    def fetch_if(self, is_needed: Mask, operand: Array, access: Access) -> Pending:
        """Reads nothing, and gives zeros, unless one of the elements is needed."""
        dtype = carrier(operand.stored)
        # What leaves the branch is still packed, so that the branch need not wait for it.
        word = np.dtype(f"u{min(self.width * dtype.itemsize, U32.itemsize)}")
        zero = Lanes.constant(is_needed.builder, 0, word)
        words = Variable(zero.spread(1, self.width * dtype.itemsize // word.itemsize))
        with when(is_needed):
            words.set(regrouped(self._fetch(operand, access)(), word))
        return lambda: regrouped(words.get(), dtype)

    def gather(self, operand: Array, shift: Lanes) -> Lanes:
        return replace(operand, address=self._addresses(operand)).gather(shift)

    def store(self, operand: Array, access: Access, bits: Lanes) -> None:
        """An output is aligned, unless the vector is one element."""
        self._start(operand, access).store(0, bits)

    def _fetch(self, operand: Array, access: Access) -> Pending:
        if access is Access.COVERED and self.width > 1:
            return self._covered(operand)
        if access in (Access.DENSE, Access.ALIGNED):
            elements = self._start(operand, access).load(0, self.width).spread(1, self.width)
        else:
            elements = self._singly(operand)
        return lambda: elements

    def _start(self, operand: Array, access: Access) -> Array:
        if access is Access.DENSE:
            return replace(operand, address=operand.at(self.number.astype(INDEX)))
        return self.first.of(operand)

    def _in_first_row(self, i: int) -> Mask:
        return self.length - self.first.column.astype(self.length.dtype) > i

    def _addresses(self, operand: Array) -> Lanes:
        first = self.first.of(operand)
        if self.rows == 1:
            return joined([first.at(i) for i in range(self.width)])
        if self.rows == self.width:
            return joined([first.address, *(place.of(operand).address for place in self.later)])
        # The elements of the second row are counted from where its part of the vector would start.
        second = self.later[0].of(operand).at(1 - self.width)
        starts = [where(self._in_first_row(i), first.address, second) for i in range(self.width)]
        return joined([replace(operand, address=start).at(i) for i, start in enumerate(starts)])

    def _singly(self, operand: Array) -> Lanes:
        if self.rows == 2 and operand.along is Spacing.NONE:
            first, second = (place.of(operand).load(0) for place in (self.first, *self.later))
            return joined([where(self._in_first_row(i), first, second) for i in range(self.width)])
        return self.gather(operand, Lanes.constant(self.number.builder, 0))

    def _covered(self, operand: Array) -> Pending:
        """Nothing outside the row is read: near either end of it the elements come singly."""
        dtype, address = carrier(operand.stored), self.first.of(operand).address
        size = self.width * dtype.itemsize
        skew = address & (size - 1)
        start = (self.first.column - skew // dtype.itemsize).astype(self.length.dtype)
        is_inside = (start >= 0) & (start <= self.length - 2 * self.width)

        def cover() -> Lanes:
            halves = [address - skew, address - skew + size]
            return joined([load(half, U32, size // U32.itemsize) for half in halves])

        def singly() -> Lanes:
            return joined([regrouped(self._singly(operand), U32)] * 2)

        words = choose(is_inside, cover, singly, likely=True)
        unwanted = where(is_inside, skew.astype(U32), 0)
        return lambda: regrouped(_shifted_down(words, unwanted, dtype.itemsize), dtype)


def _shifted_down(words: Lanes, skew: Lanes, itemsize: int) -> Lanes:
    """Gives half as many words, from the byte `skew` on. That is a multiple of the `itemsize`."""
    parts = words.split()
    count = len(parts) // 2
    for step in (2, 1):  # in words
        if itemsize <= 4 * step and step < count:
            moves = (skew & (4 * step)) != 0
            parts = [where(moves, parts[i + step], parts[i]) for i in range(len(parts) - step)]
    if itemsize < 4:
        parts = [low.ptx("shf.r.wrap.b32", U32, high, skew * 8) for low, high in pairwise(parts)]
    return joined(parts[:count])
