"""Results that are summed over the axes along which their arguments were broadcast."""

from collections.abc import Callable, Sequence
from enum import Enum
from operator import itemgetter
from typing import Any

import numpy as np

from .. import dtypes
from ..lanes import Lanes
from ..lanes.row import SUM, Program, Row
from ..targets.job import Input, Job, Output, Plan, Values
from . import jobs

Shape = tuple[int, ...]


class Summed(Enum):
    NOT = 0
    ACROSS_ROWS = 1
    ALONG_ROWS = 2  # and perhaps across them too


def plan(
    terms: Callable[[Row], Sequence[Lanes]],
    inputs: Sequence[Input],
    results: Sequence[tuple[Shape, np.dtype]],
    shape: Shape,
    compute: np.dtype,
    values: Values,
    target: str | None,
) -> Plan:
    """Adds each of the `terms` up to the shape of its result, in double precision."""
    row = max((axis for axis in range(-len(shape), 0) if shape[axis] != 1), default=-1)
    kinds, outputs, sums = [], [], []
    for own, dtype in results:
        axes = tuple(axis if own[axis] == shape[axis] else None for axis in range(-len(own), 0))
        if all(shape[axis] == 1 for axis in range(-len(shape), 0) if axis not in axes):
            kinds.append(Summed.NOT)
            outputs.append(Output(dtype, axes))
        else:
            kinds.append(Summed.ACROSS_ROWS if row in axes else Summed.ALONG_ROWS)
            sums.append(Output(dtypes.wide_type(dtype), axes, rounded_to=dtype))
    program = Program(_add_up, terms=terms, kinds=tuple(kinds))
    options: dict[str, Any] = (
        {"sums": tuple(sums), "row": (row,), "is_separable": True} if sums else {}
    )
    order = np.argsort(np.argsort([kind is not Summed.NOT for kind in kinds], stable=True)).tolist()
    job = Job(program, compute, tuple(inputs), tuple(outputs), target, shape=shape, **options)
    launch = jobs.plan(job, values)
    return launch if order == sorted(order) else lambda values: itemgetter(*order)(launch(values))


def _add_up(row: Row, terms: Callable[[Row], Sequence[Lanes]], kinds: Sequence[Summed]) -> None:
    summed = [kind for kind in kinds if kind is not Summed.NOT]
    along = [i for i, kind in enumerate(summed) if kind is Summed.ALONG_ROWS]

    def step() -> list[Lanes]:
        pairs = [*zip(kinds, terms(row), strict=True)]
        for i, term in enumerate(term for kind, term in pairs if kind is Summed.NOT):
            row.write(i, term)
        wide = [term for kind, term in pairs if kind is not Summed.NOT]
        wide = [term.astype(pair[0].dtype) for term, pair in zip(wide, row.sums, strict=True)]
        for i in set(range(len(wide))) - set(along):
            row.add(i, wide[i])
        return [wide[i] for i in along]

    if not along:
        row.each(step)
        return
    for i, total in zip(along, row.reduce(step, *[SUM] * len(along)), strict=True):
        row.add(i, total)
