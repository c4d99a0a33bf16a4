"""The description of one thing to compile, whatever the target."""

from typing import NamedTuple

import numpy as np

from ..lanes.row import Names, Operands, Program
from .walk import Step, Walk


class Operand(NamedTuple):
    dtype: np.dtype  # as the program sees it
    stored: np.dtype
    along: Step  # the row
    across: Step = Step.ANY  # from row to row
    is_virtual: bool = False  # its address is its value
    is_new: bool = False


class Kernel(NamedTuple):
    """Its `repr` names its machine code."""

    program: Program
    operands: tuple[Operand, ...]  # the inputs, the outputs, and two for each sum
    outputs: int
    sums: int = 0
    masked: bool = False
    names: Names = Names()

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
        return cls(job.program, operands, len(job.outputs), len(job.sums), is_masked, job.names)

    def sorted(self, items: list) -> tuple[Operands, Operands, Operands]:
        """One item for each operand, as the inputs, the outputs and the sums of a `Row`."""
        sums = len(items) - 2 * self.sums
        outputs = sums - self.outputs
        pairs = [*zip(items[sums::2], items[sums + 1 :: 2], strict=True)]
        return (
            Operands(items[:outputs], self.names.inputs),
            Operands(items[outputs:sums], self.names.outputs),
            Operands(pairs, self.names.sums),
        )
