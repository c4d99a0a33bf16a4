"""The description of one thing to compile, whatever the target."""

from typing import NamedTuple

import numpy as np

from ..lanes.row import Names, Operands, Program
from .walk import Spacing, Walk


class Operand(NamedTuple):
    dtype: np.dtype  # as the program sees it
    stored: np.dtype
    along: Spacing  # the row
    across: Spacing = Spacing.ANY  # from row to row
    is_virtual: bool = False  # its address is its value
    is_new: bool = False


class Kernel(NamedTuple):
    """Its `repr` names its machine code."""

    program: Program
    operands: tuple[Operand, ...]  # the inputs, the outputs, and those of each sum
    outputs: int
    sums: int = 0
    masked: bool = False
    names: Names = Names()
    arrays_per_sum: int = 2  # the second has its rounding errors

    @classmethod
    def of(cls, walk: Walk) -> "Kernel":
        job = walk.job
        operands = tuple(
            Operand(
                place.dtype,
                place.stored,
                walk.step(place, -1),
                walk.step(place, -2),
                is_virtual=not isinstance(place.source, int),
                is_new=job.mask is not None and walk.is_new(place),
            )
            for place in walk.places
        )
        is_masked = job.mask is not None
        counts, arrays_per_sum = (len(job.outputs), len(job.sums)), 1 if walk.finishes_sums else 2
        return cls(job.program, operands, *counts, is_masked, job.names, arrays_per_sum)

    def sorted(self, items: list) -> tuple[Operands, Operands, Operands]:
        """One item for each operand, as the inputs, the outputs and the sums of a `Row`."""
        size = self.arrays_per_sum
        sums = len(items) - size * self.sums
        outputs = sums - self.outputs
        groups = [tuple(items[first : first + size]) for first in range(sums, len(items), size)]
        return (
            Operands(items[:outputs], self.names.inputs),
            Operands(items[outputs:sums], self.names.outputs),
            Operands(groups, self.names.sums),
        )
