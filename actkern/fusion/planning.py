"""Plans a graph on dense arrays: its stages in turn, and the ufunc keywords round them."""

from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np

from ..calls import checks, jobs, plans
from ..targets.job import Index, Input, Job, Plan, Values
from ..targets.walk import type_of
from .graph import Kind, Node
from .lowering import lower
from .stages import Placed, Product, Stage, own_axes, schedule


class Pool:
    """The values that the stages share: the call's, the sizes that are read, and what is stored."""

    def __init__(self, values: Values, stages: Sequence[Stage]) -> None:
        self.values = values
        sizes = (x for stage in stages for x, _ in stage.sources if x.kind is Kind.EXTENT)
        self.keys: list[Any] = [*[None] * len(values), *dict.fromkeys(sizes)]
        self.sizes = [self._dimension(x.detail) for x in self.keys[len(values) :]]

    def input(self, placed: Placed) -> Input | Index:
        x, axes = placed
        if x.kind is Kind.INDEX:
            return Index(axes[0], x.dtype)
        if x.kind is Kind.ARGUMENT:
            return Input(x.detail.position, x.dtype, axes)
        return Input(self.keys.index(x), x.held, axes)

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
    stage = Stage(frame, None, [])
    for each in schedule(results, may_hoist=False):
        stage.products += each.products
        stage.below |= each.below
    stage.products.sort(key=lambda each: each.key)  # type: ignore[arg-type, return-value]
    pool = Pool(arguments, [stage])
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
    mask, out = values[-2:]
    outs, stages = checks.as_outputs("", out, len(results)), schedule(results)
    pool, count = Pool(values[:-1], stages), len(values) - 1
    launches, copied = [], []
    for stage in stages:
        job, products = lower(stage, stage.frame, pool.input, pool.measures(stage.frame))
        keys = [each.key for each in products]
        is_final = job.row is None and all(type(key) is int for key in keys)
        if is_final:
            outputs = tuple(each._replace(axes=None) for each in job.outputs)
            where = None if mask is True else Input(count - 1, jobs.BOOL)
            job = replace(job, outputs=outputs, mask=where, order=fields["order"])
        # Only the last stage writes to `out`, which may be an argument that the others read.
        written = _written(job, products, results, outs) if stage is stages[-1] else []
        copied += [key for key in keys if outs and type(key) is int and key not in written]
        launches.append(_Launch(replace(job, target=fields["target"]), keys, written))
        pool.keys += keys
    places = [pool.keys.index(i, count) for i in range(len(results))]
    if len(stages) == 1 and not (pool.sizes or copied):
        direct = launches[0].direct(values, places)
        if direct and gives_tuple == (len(results) > 1):
            return direct
    sizes, pick, target = pool.sizes, itemgetter(*places), fields["target"]
    wraps = gives_tuple and len(results) == 1

    def run(values: Values) -> Any:
        outs = jobs.as_tuple(values[-1])
        held = [*values[:-1], *[values[i].shape[d] for i, d in sizes]]
        for launch in launches:
            held += launch(held, outs)
        for i in copied:
            jobs.copy(held[places[i]], outs[i], values[-2], target)
            held[places[i]] = outs[i]
        return (pick(held),) if wraps else pick(held)

    return run


def _written(
    job: Job, products: Sequence[Product], results: Sequence[Node], outs: Sequence[Any]
) -> list[Any]:
    """The results that the job can write straight to `out`."""
    keys: list[Any] = [each.key for each in products[: len(job.outputs)]]
    fit = outs and all(type(key) is int for key in keys)
    fit = fit and (job.row is not None or len({outs[key].shape for key in keys}) == 1)
    is_exact = fit and all(outs[key].shape == results[key].shape for key in keys)
    return keys if is_exact or (fit and job.row is None) else []


class _Launch:
    """A stage's job, on just the values that it needs."""

    def __init__(self, job: Job, keys: Sequence[Any], written: Sequence[int]) -> None:
        self._whole, self._written, self._is_one = job, written, len(keys) == 1
        operands = [each for each in (*job.inputs, job.mask) if type(each) is Input]
        self._needed = [*dict.fromkeys(each.position for each in operands)]

        def moved(each: Any) -> Any:
            is_value = type(each) is Input
            return each._replace(position=self._needed.index(each.position)) if is_value else each

        job = replace(job, inputs=tuple(map(moved, job.inputs)), mask=moved(job.mask))
        first = len(self._needed)
        self._run = plans.runner(jobs.plan, into(job, range(first, first + len(written))))

    def __call__(self, held: Sequence[Any], outs: Sequence[Any]) -> Sequence[Any]:
        out = tuple([outs[i] for i in self._written]) if self._written else None
        made = self._run((*[held[i] for i in self._needed], out))
        return (made,) if self._is_one else made

    def direct(self, values: Values, places: Sequence[int]) -> Plan | None:
        """On the call's own values, with no Python in between."""
        if [*places] != sorted(places):
            return None
        positions = [len(values) - 1 + i for i in self._written]
        return jobs.plan(into(self._whole, positions), values)


def into(job: Job, positions: Sequence[int]) -> Job:
    """Writing to the values at these positions, if there are any."""
    pairs = zip(job.outputs, positions, strict=False)
    outputs = tuple(each._replace(position=position) for each, position in pairs)
    return replace(job, outputs=outputs or job.outputs)
