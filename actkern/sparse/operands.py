"""An elementwise op on stored values, whose dense operands are read at each cell in its loop."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from ..arrays.device_array import is_array
from ..calls import checks, jobs, plans
from ..containers.bound import Options
from ..lanes import Lanes
from ..lanes.row import Names, Program, Row
from ..lanes.values import INDEX
from ..targets.job import Input, Plan, Source, Stride, Values
from .pattern import Pattern
from .vectors import spans

Gathers = dict[int, list[int]]  # for each dense input, the axes along which it is indexed


class Reading(NamedTuple):
    """The call's values are the op's arguments, any pointers, the indices, and `out`."""

    op: Any
    dense: tuple[int, ...]  # the arguments that broadcast to the sparse array's shape
    indexed: tuple[int, ...]  # the axes that there are indices for
    major: int | None  # the axis that there are pointers for


def can_read(op: Any) -> bool:
    """A forbidden parameter is looked for before the loop, and so needs a copy."""
    definition = op.rules.definition
    return bool(definition and op.rules.takes_sparse and not definition.forbid)


def apply(op: Any, pattern: Pattern, dense: Sequence[int], options: Options, values: Values) -> Any:
    """The `values` are plain: the arguments, and `out`."""
    rank, (*arguments, out) = len(pattern.shape), values
    shapes = [arguments[i].shape for i in dense]
    pattern = pattern.beside(next(filter(is_array, arguments)))
    varying = sorted({axis for own in shapes for axis in range(-len(own), 0) if own[axis] != 1})
    major, indices = None, {}
    # A GPU finds each entry's row instead, or one long row would hold up all the others.
    if pattern.format != "coo" and rank == 2 and type(pattern) is Pattern:
        major, minor = (-2, -1) if pattern.format == "csr" else (-1, -2)
        indices = {minor: pattern.indices[1]} if minor in varying else {}
    elif varying:
        every = pattern.coordinates()
        indices = {axis: every[axis] for axis in varying}
    pointers = spans(pattern.indices[0]) if major in varying else ()
    reading = Reading(op, tuple(dense), tuple(indices), major if pointers else None)
    values = (*arguments, *pointers, *indices.values(), out)
    return plans.planned(_plan, reading, values, tuple(options.items()))(values)


def _plan(reading: Reading, values: Values, *options: Any) -> Plan:
    """Takes the op's own job, for stand-ins that lie like the stored values, and adds inputs."""
    op, dense, indexed, major = reading
    count, out, settings = len(op.rules.arguments), values[-1], dict(options)
    like = [np.zeros(2, a.dtype) if checks.shape_of(a) else a for a in values[:count]]
    job = op.rules.job((*like, True, None), **settings)
    (output,), first_index = job.outputs, len(values) - 1 - len(indexed)
    inputs: dict[str, Source] = {f"input{i}": source for i, source in enumerate(job.inputs)}
    inputs |= {f"index{axis}": Input(first_index + i, INDEX) for i, axis in enumerate(indexed)}
    gathers: Gathers = {}
    for number, source in enumerate(job.inputs):
        if source.position in dense:
            shape = values[source.position].shape
            axes = range(-len(shape), 0)
            lies_along = tuple(-2 if axis == major else None for axis in axes)
            inputs[f"input{number}"] = source._replace(axes=lies_along)
            gathers[number] = [axis for axis in axes if axis in indexed and shape[axis] != 1]
            for axis in gathers[number]:
                inputs[f"stride{number}{axis}"] = Stride(source.position, len(shape) + axis)
    if out is not None:
        checks.check_output(op.__name__, out, out.shape, output.dtype, settings.get("casting"))
    output = output._replace(axes=(-1,), position=None if out is None else len(values) - 1)
    program = Program(_on_entries, program=job.program, gathers=gathers)
    job = replace(job, program=program, outputs=(output,), target=settings.get("target"))
    if major is not None:
        inputs |= {"start": Input(count, INDEX, (-2,)), "stop": Input(count + 1, INDEX, (-2,))}
        job = replace(job, row=(-1,), limits=True, longest=1, tile=32)
    job = replace(job, inputs=tuple(inputs.values()), names=Names(tuple(inputs)))
    return jobs.plan(job, values)


def _on_entries(row: Row, program: Program, gathers: Gathers) -> None:
    if row.has("start"):
        row.limit(row.read("start"), row.read("stop"))
    program(_Gathering(row, gathers))


class _Gathering:
    def __init__(self, row: Row, gathers: Gathers) -> None:
        self._row, self._gathers = row, gathers

    def __getattr__(self, name: str) -> Any:
        return getattr(self._row, name)

    def read(self, number: int) -> Lanes:
        read, axes = self._row.read, self._gathers.get(number, ())
        shifts = [read(f"index{axis}") * read(f"stride{number}{axis}") for axis in axes]
        return read(number, reduce(add, shifts) if shifts else None)
