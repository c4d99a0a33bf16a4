"""The description of one thing to compile, whatever the target."""

from typing import NamedTuple

import numpy as np

from ..lanes.row import Program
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
        return cls(job.program, operands, len(job.outputs), len(job.sums), job.mask is not None)

    def sorted(self, items: list) -> tuple[list, list, list[tuple]]:
        """One item for each operand, as the inputs, the outputs and the sums of a `Row`."""
        sums = len(items) - 2 * self.sums
        outputs = sums - self.outputs
        pairs = [*zip(items[sums::2], items[sums + 1 :: 2], strict=True)]
        return items[:outputs], items[outputs:sums], pairs
