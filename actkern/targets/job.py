"""A program with the arrays that it runs over, whatever the target.

A call's values are its arguments, and last its `out`: None, an array or a tuple of them. A job
names a value by its position in that list, with the outputs spread out. Axes count back from -1.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..lanes.row import Names, Program

Values = tuple[Any, ...]
Plan = Callable[[Values], Any]
# A dimension whose axis is None has one element, or else the program indexes it.
Axes = tuple[int | None, ...]


class Input(NamedTuple):
    position: int
    dtype: np.dtype  # it is cast to this as it is read
    axes: Axes | None = None  # of its dimensions; by default the last ones, as in broadcasting


class Index(NamedTuple):
    """An input that is each element's place along an axis. It reads no memory."""

    axis: Any  # None gives 0
    dtype: np.dtype

    @classmethod
    def along(cls, axes: tuple[int, ...], shape: tuple[int, ...]) -> list["Index"]:
        """In one type, which is int32 unless their differences might not fit."""
        dtype = np.dtype("i4" if max(shape) < 2**29 else "i8")
        return [cls(axis, dtype) for axis in axes]


class Count(NamedTuple):
    """An input of int64 that is the number of elements along these axes."""

    axes: tuple[int, ...]


class Stride(NamedTuple):
    """An input of int64 that is a value's stride, for a program that indexes that dimension."""

    position: int
    dimension: int


class Output(NamedTuple):
    dtype: np.dtype
    axes: Axes | None = None  # by default all
    position: int | None = None  # of the array to write to; None makes a new one
    rounded_to: np.dtype | None = None  # for a sum, the type of the result, if not `dtype`


Source = Input | Index | Count | Stride
NO_NAMES = Names()


@dataclass(frozen=True, eq=False)
class Job:
    """It gives its `outputs` and then its `sums`: one result, or a tuple of them."""

    program: Program
    compute: np.dtype  # the widest type that it does much arithmetic in
    inputs: tuple[Source, ...]
    outputs: tuple[Output, ...]
    target: str | None = None
    sums: tuple[Output, ...] = ()  # each is added up over the axes that it lacks
    row: tuple[int, ...] | None = None  # the axes of a row; None for an elementwise program
    mask: Input | None = None  # elsewhere a new output is 0, and a given one is left alone
    shape: tuple[int, ...] = ()  # broadcast with the operands' shapes
    order: str | tuple[int, ...] = "K"  # of new outputs: as for a ufunc, or the outermost first
    gives_scalars: bool = True  # in place of new 0-d arrays
    limits: bool = False  # the program calls `Row.limit`
    longest: int | None = None  # if the rows are stretches of one, the most elements that one has
    joins: bool = False  # the program calls `Row.join`, which only a GPU has
    is_separable: bool = False  # all that it makes of a row is sums, so a row may be cut up
    weight: int = 1  # roughly how many activations' worth of code an element takes; 0 for a copy
    is_light: bool = False  # its passes compute so little that the caches set their pace
    keeps_exponentials: bool = False  # from pass to pass, which takes time and registers
    # For a program that indexes its arrays: it takes one row at a time, of this length. If it
    # `limits` them, that is only a usual length.
    tile: int | None = None
    repeats: int = 1  # roughly how often it goes over a row
    names: Names = NO_NAMES

    @classmethod
    def named(
        cls,
        program: Program,
        compute: np.dtype,
        inputs: Mapping[str, Source],
        outputs: Mapping[str, Output],
        sums: Mapping[str, Output] | None = None,
        **fields: Any,
    ) -> "Job":
        """Makes a job whose program calls the operands by these names."""
        sums = sums or {}
        operands = {"inputs": inputs, "outputs": outputs, "sums": sums}
        fields |= {group: tuple(members.values()) for group, members in operands.items()}
        return cls(program, compute, names=Names(*map(tuple, operands.values())), **fields)


def spread_out(values: Values) -> Values:
    return (*values[:-1], *values[-1]) if type(values[-1]) is tuple else values
