"""Rows that follow each other in memory, as one long row, beside operands that repeat for each."""

from collections.abc import Sequence
from dataclasses import replace

from ...lanes import Lanes, where
from ...lanes.control import Variable, counting, on_stack, store
from ..walk import Spacing
from .along import Along
from .memory import Run
from .rows import Array

LONGEST = 1024  # elements of a row


class Cyclic(Along):
    """For an elementwise program. An operand that the rows share is copied to the stack, where it
    runs on for one more step, so that a step may begin anywhere in a row."""

    def emit(self) -> None:
        self._period, self.length = self.length, self.length * self.rows
        self.rows = self.rows.like(1)
        shared = (operand for operand in self.inputs if operand.across is Spacing.NONE)
        self._copies = {
            operand: self._copy(operand) for operand in shared if operand.along is not Spacing.NONE
        }
        super().emit()

    def _copy(self, array: Array) -> Array:
        step, itemsize = self.layout.width * self.layout.vectors, array.stored.itemsize
        memory, column = on_stack(self.builder, (LONGEST + step) * itemsize), Variable(self.zero)
        with counting(0, self._period + step) as i:
            store(memory + i * itemsize, array.one(array.at(self.zero, column.add(1))))
            column.set(where(column.get() == self._period, 0, column.get()))
        return replace(array, along=Spacing.ADJACENT, start=memory, stride=self.zero.like(itemsize))

    def _runs(self, array: Array, rows: Sequence[Lanes] = ()) -> list[Run]:
        if (copy := self._copies.get(array)) is None:
            return super()._runs(array, rows)
        self._fetched.discard(array)
        address = copy.at(self.zero, self.offset % self._period)
        return [
            Run(address, copy.stride, copy.along, copy.stored, self.layout.width, self._vectors)
        ]
