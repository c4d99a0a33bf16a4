"""Work that needs a whole row at once, such as a softmax or a sum, described for any target.

A program is a plain function of a `Row`. It runs once, while compiling, and each of its calls of
`maximum`, `sum` and `store` emits one pass over the row.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from math import inf
from typing import NamedTuple

import numpy as np
from numba.core import cgutils

from ..lanes import Lanes, maximum, where

Value = Callable[[], Lanes]  # emits the elements at the current step of a pass
Combine = Callable[[Lanes, Lanes], Lanes]
SETTLE_EVERY = 32  # terms


class RowKernel(NamedTuple):
    """Its arguments are the `inputs`, then each row's start, stop and scale, then the output."""

    program: Callable[["Row"], None]
    compute: np.dtype
    inputs: tuple[np.dtype, ...]
    result: np.dtype
    reduces: bool = False  # one result for each row
    filler: float | None = None  # the result outside start and stop; None leaves it unwritten
    across: bool = False  # each lane has a row of its own, which must be whole

    @property
    def identity(self) -> str:
        return repr((self.program.__module__, self.program.__qualname__, *self[1:]))


class Variable:
    """Lanes that a loop updates."""

    def __init__(self, initial: Lanes) -> None:
        self.model, self.builder = initial, initial.builder
        self.places = [cgutils.alloca_once_value(self.builder, part) for part in initial.parts]

    def get(self) -> Lanes:
        places = iter(self.places)
        return self.model.map(lambda _: self.builder.load(next(places)))

    def set(self, lanes: Lanes) -> None:
        for part, place in zip(lanes.parts, self.places, strict=True):
            self.builder.store(part, place)


def two_sum(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """The rounded sum and its error, whichever of the two is larger."""
    rounded = a + b
    taken = rounded - a
    return rounded, (a - (rounded - taken)) + (b - taken)


class Total:
    """A running sum whose rounding errors are summed too, so its error does not grow with it."""

    def __init__(self, model: Lanes) -> None:
        self.rounded, self.error = Variable(model.like(0)), Variable(model.like(0))
        self.count = cgutils.alloca_once_value(model.builder, cgutils.int32_t(0))

    def add(self, term: Lanes) -> None:
        rounded, error = two_sum(self.rounded.get(), term)
        self.rounded.set(rounded)
        self.error.set(self.error.get() + error)
        if term.dtype == np.float32:
            self._settle_now_and_then()

    def _settle_now_and_then(self) -> None:
        """Past a million terms, the errors would grow until their own rounding showed."""
        builder, number = self.rounded.builder, cgutils.int32_t
        count = builder.urem(builder.add(builder.load(self.count), number(1)), number(SETTLE_EVERY))
        builder.store(count, self.count)
        with builder.if_then(cgutils.is_null(builder, count), likely=False):
            error = two_sum(self.rounded.get(), self.error.get())[1]
            self.rounded.set(self.get())
            self.error.set(error)

    def get(self) -> Lanes:
        rounded = self.rounded.get()
        if rounded.dtype.kind != "f":
            return rounded
        return where(abs(rounded) < inf, rounded + self.error.get(), rounded)


class Row(ABC):
    kernel: RowKernel
    scale: Lanes

    @abstractmethod
    def steps(self) -> AbstractContextManager[None]:
        """Emit a loop over the row."""

    @abstractmethod
    def read(self, position: int) -> Lanes:
        """One input's elements at the current step."""

    @abstractmethod
    def write(self, y: Lanes) -> None:
        """The output at the current step, or the row's one result if the kernel reduces."""

    @abstractmethod
    def pool(self, x: Lanes, combine: Combine) -> Lanes:
        """Combine all the lanes that share a row, in a fixed order. Each gets the outcome."""

    def keep(self, value: Value) -> Value:
        """`value`, saved from its first pass if the target can. It replaces the last one kept."""
        return value

    def maximum(self, value: Value) -> Lanes:
        """It means nothing if an element is NaN: a later `sum` is the cheaper way to find out."""
        peak = Variable(self.scale.like(-inf))
        with self.steps():
            peak.set(maximum(peak.get(), value()))
        return self.pool(peak.get(), maximum)

    def sum(self, value: Value) -> Lanes:
        total = Total(self.scale)
        with self.steps():
            total.add(value())
        return self.pool(total.get(), Lanes.__add__)

    def store(self, value: Value) -> None:
        with self.steps():
            self.write(value())
