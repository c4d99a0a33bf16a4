"""Plans a graph on dense arrays: its stages in turn, and the ufunc keywords round them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..calls import checks, jobs
from ..calls.steps import Steps
from ..targets.job import Index, Input, Job, Plan, Values
from ..targets.walk import type_of
from .graph import Kind, Node
from .lowering import lower
from .stages import Placed, Product, Stage, own_axes, schedule


class Pool:
    """The slots of what the stages share: the call's values, their sizes, and what is stored."""

    def __init__(self, values: Values) -> None:
        self.values = values
        self.slots: dict[Any, int] = {}  # by a node, or by the number of a result

    def input(self, placed: Placed) -> Input | Index:
        x, axes = placed
        if x.kind is Kind.INDEX:
            return Index(axes[0], x.dtype)
        if x.kind is Kind.ARGUMENT:
            return Input(x.detail.position, x.dtype, axes)
        return Input(self.slots[x], x.held, axes)

    def take_sizes(self, stage: Stage, steps: Steps) -> None:
        for x, _ in stage.sources:
            if x.kind is Kind.EXTENT and x not in self.slots:
                self.slots[x] = steps.size(*self._dimension(x.detail))

    def measures(self, frame: tuple[int, ...]) -> list[Input]:
        """For each axis, an input that has its size."""
        found = []
        for axis in filter(None, own_axes(frame)):
            position, dimension = self._dimension(frame[axis])
            model = self.values[position]
            axes = tuple(axis if d == dimension else None for d in range(model.ndim))
            found.append(Input(position, type_of(model), axes))
        return found

    def _dimension(self, extent: int) -> tuple[int, int]:
        """A plan serves the calls in which the same sizes are equal, so any that has it will do."""
        shapes = enumerate(map(checks.shape_of, self.values))
        return next((i, shape.index(extent)) for i, shape in shapes if extent in shape)


def one_job(results: Sequence[Node], arguments: Values) -> Job:
    """Of an elementwise formula, for arguments of any shapes."""
    frame = np.broadcast_shapes(*(y.shape for y in results))
    stage = Stage(frame, (), [])
    for each in schedule(results, may_hoist=False):
        stage.products += each.products
        stage.below |= each.below
    stage.products.sort(key=lambda each: each.key)  # type: ignore[arg-type, return-value]
    pool = Pool(arguments)
    job = lower(stage, frame, pool.input)[0]
    read = {each.position for each in job.inputs if type(each) is Input}
    unread = [
        Input(i, type_of(v)) for i, v in enumerate(arguments) if v is not None and i not in read
    ]
    inputs: Any = (*job.inputs, *unread)
    inputs = [each._replace(axes=None) for each in inputs]
    outputs = tuple(each._replace(axes=None) for each in job.outputs)
    return replace(job, inputs=tuple(inputs), outputs=outputs, shape=())


def plan(results: Sequence[Node], values: Values, gives_tuple: bool, **fields: Any) -> Plan:
    """The `values` are the arguments, `where` and `out`. `fields` are for the jobs of results."""
    mask_slot, first_out = len(values) - 2, len(values) - 1
    mask = None if values[mask_slot] is True else mask_slot
    outs, stages = checks.as_outputs("", values[-1], len(results)), schedule(results)
    steps, pool, target = Steps(values), Pool(values[:-1]), fields["target"]
    for stage in stages:
        pool.take_sizes(stage, steps)
        job, products = lower(stage, stage.frame, pool.input, pool.measures(stage.frame))
        keys = [product.key for product in products]
        if job.row is None and all(type(key) is int for key in keys):
            outputs = tuple(output._replace(axes=None) for output in job.outputs)
            where = None if mask is None else Input(mask, jobs.BOOL)
            job = replace(job, outputs=outputs, mask=where, order=fields["order"])
        # Only the last stage writes to `out`, which may be an argument that the others read.
        if stage is stages[-1]:
            job = into(job, [first_out + key for key in _written(job, products, results, outs)])
        pool.slots.update(zip(keys, steps.launch(replace(job, target=target)), strict=True))
    slots = [pool.slots[number] for number in range(len(results))]
    for number in range(len(outs)):
        if slots[number] != first_out + number:
            steps.copy(slots[number], first_out + number, mask, target)
            slots[number] = first_out + number
    return steps.giving(slots if gives_tuple or len(slots) > 1 else slots[0])


def _written(
    job: Job, products: Sequence[Product], results: Sequence[Node], outs: Sequence[Any]
) -> list[Any]:
    """The results that the job can write straight to `out`."""
    keys: list[Any] = [each.key for each in products[: len(job.outputs)]]
    fit = outs and all(type(key) is int for key in keys)
    fit = fit and (job.row is not None or len({outs[key].shape for key in keys}) == 1)
    is_exact = fit and all(outs[key].shape == results[key].shape for key in keys)
    return keys if is_exact or (fit and job.row is None) else []


def into(job: Job, positions: Sequence[int]) -> Job:
    """Writing to the values at these positions, if there are any."""
    pairs = zip(job.outputs, positions, strict=False)
    outputs = tuple(each._replace(position=position) for each, position in pairs)
    return replace(job, outputs=outputs or job.outputs)
