"""Runs a row op's program within a formula's, where its operands are values and not arrays."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..lanes import Lanes, Mask
from ..lanes.control import when
from ..lanes.row import Key, Names, Operands, Program, Reduction, Row, Value
from ..lanes.storage import BYTE


class Typed(NamedTuple):
    """It stands for an input, of which a program can ask the type."""

    dtype: np.dtype
    stored: np.dtype


@dataclass(frozen=True)
class Inlined:
    """A program with its operands' names and types. Equal ones are run once."""

    text: str
    names: Names
    dtypes: tuple[np.dtype, ...]
    program: Program = field(compare=False, repr=False)

    def on_one(self, result: int, *operands: Any) -> Lanes:
        """Gives one of its results for a row of one element."""
        return Inner(self, RowOfOne(), operands.__getitem__).result(result)


class RowOfOne:
    """A pass over it is a single step."""

    has_parts = False

    def reduce(self, terms: Callable[[], Sequence[Lanes]], *reductions: Reduction) -> list[Lanes]:
        return [*terms()]

    def keep(self, value: Value) -> Value:
        return value

    def seldom(self, mask: Mask) -> AbstractContextManager[None]:
        return when(mask)


class Inner:
    """The row that the program sees. Its reductions run at once, as passes of the `outer` row.

    A pass that writes is put off, and its body runs wherever the formula needs those elements.
    """

    can_limit = False
    has, store, sum, maximum = Row.has, Row.store, Row.sum, Row.maximum

    def __init__(self, inlined: Inlined, outer: Any, operand: Callable[[int], Any]) -> None:
        names, self._operand = inlined.names, operand
        self.inputs = Operands([Typed(dtype, dtype) for dtype in inlined.dtypes], names.inputs)
        self.outputs, self.sums = Operands([], names.outputs), Operands([], names.sums)
        self.reduce, self.keep, self.seldom = outer.reduce, outer.keep, outer.seldom
        self.has_parts = outer.has_parts
        self.in_parts = outer.in_parts if outer.has_parts else None
        self._bodies: list[Callable[[], object]] = []
        self._written: dict[Key, Lanes] = {}
        inlined.program(self)
        self._for_rows = dict(self._written)

    def result(self, number: int) -> Lanes:
        """Gives an output, or the term of a sum: for the row, or else at this step of a pass."""
        name = (*self.outputs.names, *self.sums.names)[number]
        if name in self._for_rows:
            return self._for_rows[name]
        for body in self._bodies:
            body()
        return self._written[name]

    def read(self, name: str) -> Lanes:
        x = self._operand(self.inputs.names.index(name))
        return x.astype(BYTE) if isinstance(x, Mask) else x

    def each(self, body: Callable[[], object]) -> None:
        self._bodies.append(body)

    def branch(self, mask: Mask, body: Callable[[bool], object]) -> None:
        """Its results are needed after the branch, so the careful form serves every row."""
        body(True)

    def write(self, name: str, y: Lanes) -> None:
        self._written[name] = y

    add = write
