"""Plans a job on the target where it belongs, with whatever must be done before and after it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from math import inf
from typing import Any

import numpy as np

from .. import dtypes
from ..arrays.device_array import DeviceArray, broadcast, is_array, unrepeated, view
from ..arrays.overlap import is_entangled, is_same
from ..kernels import matrix
from ..lanes.row import Program
from ..targets.cpu import runtime
from ..targets.cpu.objects import MOST_VALUES
from ..targets.job import Axes, Input, Job, Output, Plan, Stride, Values, spread_out
from ..targets.walk import Walk, type_of
from . import plans

BOOL = np.dtype(bool)


def run(job: Job, values: Values) -> Any:
    return plans.planned(plan, job, values)(values)


def plan(job: Job, values: Values) -> Plan:
    flat = spread_out(values)
    if len(flat) + len(job.outputs) + 2 * len(job.sums) > MOST_VALUES:
        raise ValueError(f"a kernel takes at most {MOST_VALUES} arrays, its results included")
    if any(map(is_huge, flat)):  # there is no fingerprint for it, so this plan serves one call
        types = {each.position: each.dtype for each in job.inputs if isinstance(each, Input)}
        values = tuple(narrowed(v, types[i]) if is_huge(v) else v for i, v in enumerate(values))
        return lambda _: run(job, values)
    target: Any = runtime
    if job.target == "cuda" or DeviceArray in map(type, flat):
        from ..targets.cuda import launcher  # here, so that the CPU never pays for it

        target = launcher
    walk = target.walk(job, values)
    given = [each for each in job.outputs if each.position is not None]
    inputs = [each for each in (*job.inputs, job.mask) if isinstance(each, Input)]

    def is_unreachable(operand: Input | Output) -> bool:
        is_castable = _kernel_casts(type_of(flat[operand.position or 0]), operand.dtype)
        return operand.position in walk.scattered or not is_castable

    def is_overwritten(source: Input) -> bool:
        array = flat[source.position]
        outputs = [(flat[each.position or 0], each.axes) for each in given if is_array(array)]
        is_read_once = source is not job.mask or len(job.outputs) == 1
        return any(
            is_entangled(array, out)
            or (is_same(array, out) and not (is_read_once and _agree(axes, source.axes, out.shape)))
            for out, axes in outputs
        )

    if copied := [each for each in inputs if is_unreachable(each) or is_overwritten(each)]:
        indexed = {each.position for each in job.inputs if isinstance(each, Stride)}
        if whole := indexed & {each.position for each in copied}:
            return _with_whole_copies(job, whole)
        return _with_copies(job, copied, walk)
    if any(map(is_unreachable, given)):
        return _through_temporaries(job)
    launch = target.plan(walk)
    return _with_totals(job, launch, len(walk.axes)) if job.sums else launch


def _agree(a: Axes | None, b: Axes | None, shape: tuple[int, ...]) -> bool:
    """Do they lay an array's dimensions along the same axes?"""
    laid = (range(-len(shape), 0) if each is None else each for each in (a, b))
    return all(i == j or extent == 1 for i, j, extent in zip(*laid, shape, strict=True))


def cast(array: Any, dtype: np.dtype, target: str | None = None) -> Any:
    """A new array of `dtype`, in the same memory and order."""
    if _kernel_casts(type_of(array), dtype):
        return run(_copying(dtype, target), (array, None))
    if type(array) is not DeviceArray:
        with np.errstate(all="ignore"):
            return np.asarray(array).astype(dtype)
    result = array.device.empty_like(array, dtype)
    copy(array, result)
    return result


def copy(source: Any, out: Any, mask: Any = True, target: str | None = None) -> None:
    """``np.copyto(out, source, "unsafe", mask)``, in either memory."""
    have, want = type_of(source), type_of(out)
    if _kernel_casts(have, want):
        run(_copying(dtypes.native(want), target, True, mask is not True), (source, mask, out))
    elif type(out) is not DeviceArray:
        with np.errstate(all="ignore"):
            np.copyto(out, source, "unsafe", mask)
    elif want.kind == "c":
        copy(view(source, np.real), view(out, np.real), mask)
        copy(view(source, np.imag) if have.kind == "c" else 0, view(out, np.imag), mask)
    else:
        parts = [view(source, np.real), True, view(source, np.imag), mask, out]
        if want == BOOL:
            run(_either_part(mask is not True), tuple(parts))
        else:
            copy(parts[0], out, mask)


def _kernel_casts(have: np.dtype, want: np.dtype) -> bool:
    if have == want and have.isnative:
        return dtypes.is_number(have)
    return dtypes.is_real(have) and dtypes.is_real(want)


def as_complex(parts: Iterable[Any], dtype: np.dtype) -> Any:
    real, imaginary = parts
    result = (
        real.device.empty_like(real, dtype)
        if type(real) is DeviceArray
        else np.empty_like(real, dtype)
    )
    copy(real, view(result, np.real))
    copy(imaginary, view(result, np.imag))
    return as_result(result)


@lru_cache(maxsize=256)
def _copying(
    dtype: np.dtype,
    target: str | None,
    has_out: bool = False,
    is_masked: bool = False,
    order: str = "K",
) -> Job:
    output = Output(dtype, position=2 if has_out else None)
    mask = Input(1, BOOL) if is_masked else None
    inputs = (Input(0, dtype),)
    return Job(
        Program(matrix.copy),
        dtype,
        inputs,
        (output,),
        target,
        mask=mask,
        order=order,
        gives_scalars=False,
    )


@cache
def _either_part(is_masked: bool) -> Job:
    inputs, mask = tuple(Input(i, BOOL) for i in range(3)), Input(3, BOOL) if is_masked else None
    return Job(Program(matrix.select), BOOL, inputs, (Output(BOOL, position=4),), mask=mask)


def _with_whole_copies(job: Job, positions: set[int]) -> Plan:
    """Of arrays that the program indexes, so each takes its original's place, strides and all."""

    def copied(array: Any) -> Any:
        return run(_copying(dtypes.native(array.dtype), job.target, order="C"), (array, None))

    return lambda values: run(
        job, tuple(copied(v) if i in positions else v for i, v in enumerate(values))
    )


def _with_copies(job: Job, sources: Sequence[Input], walk: Walk) -> Plan:
    """Each copy is a value of its own, put first, since its array may also be read otherwise."""
    copies = [_copy_of(source, walk) for source in sources]
    replacements = {
        id(source): source._replace(position=i, axes=axes)
        for i, (source, (_, axes)) in enumerate(zip(sources, copies, strict=True))
    }

    def moved(operand: Any) -> Any:
        if getattr(operand, "position", None) is None:
            return operand
        return replacements.get(id(operand)) or operand._replace(
            position=operand.position + len(copies)
        )

    inputs, outputs = (tuple(map(moved, operands)) for operands in (job.inputs, job.outputs))
    inner = replace(job, inputs=inputs, outputs=outputs, mask=moved(job.mask))
    return lambda values: run(inner, (*[make(values) for make, _ in copies], *values))


def _copy_of(source: Input, walk: Walk) -> tuple[Plan, Axes | None]:
    """What makes it from a call's values, and its axes."""
    position, target = source.position, walk.job.target
    stored = dtypes.native(type_of(walk.values[position]))
    if not _kernel_casts(type_of(walk.values[position]), source.dtype):
        return lambda values: cast(values[position], source.dtype), source.axes
    if position not in walk.scattered:
        job = _copying(stored, target)

        def apart(values: Values) -> Any:
            array = values[position]
            return broadcast(run(job, (unrepeated(array), None)), array.shape)

        return apart, source.axes
    # It is written out along every loop that it has a part in. The other inputs only give sizes.
    own = walk.places[[*walk.job.inputs, walk.job.mask].index(source)].dimensions
    axes = tuple(sorted(axis for loop in walk.loops if own.keys() & loop for axis in loop))
    inputs = [source._replace(dtype=stored)]
    for axis in set(axes) - own.keys():
        other, dimension = walk.measured[axis]
        model = walk.values[other]
        along = tuple(axis if d == dimension else None for d in range(model.ndim))
        inputs.append(Input(other, type_of(model), along))
    program, order = Program(matrix.copy), tuple(walk.order)
    job = Job(program, stored, tuple(inputs), (Output(stored, axes),), target, order=order)
    return lambda values: run(job, values), axes


def _through_temporaries(job: Job) -> Plan:
    outputs = tuple(each._replace(position=None) for each in job.outputs)
    inner = replace(job, outputs=outputs, mask=None, gives_scalars=False)

    def launch(values: Values) -> Any:
        flat, results = spread_out(values), [*as_tuple(run(inner, values))]
        mask = True if job.mask is None else cast(flat[job.mask.position], BOOL)
        for i, output in enumerate(job.outputs):
            if output.position is not None:
                copy(results[i], flat[output.position], mask, job.target)
                results[i] = flat[output.position]
        return tuple(results) if len(results) > 1 else results[0]

    return launch


def _with_totals(job: Job, launch: Plan, rank: int) -> Plan:
    """Each piece of the work leaves partial sums, which a second kernel adds up."""

    def adder(output: Output) -> Job:
        wide = dtypes.wide_type(output.dtype)
        ndim = rank if output.axes is None else len(output.axes)
        inputs = Input(0, output.dtype), Input(1, output.dtype)
        result = Output(output.rounded_to or output.dtype, tuple(range(-ndim, 0)))
        program = Program(matrix.total, dtype=wide)
        options: dict[str, Any] = {"row": (-ndim - 1,), "gives_scalars": job.gives_scalars}
        return Job(program, wide, inputs, (result,), job.target, **options)

    count = len(job.outputs)
    adders = [(count + 2 * i, adder(output)) for i, output in enumerate(job.sums)]

    def add_up(values: Values) -> Any:
        parts = launch(values)
        totals = [run(each, (parts[i], parts[i + 1], None)) for i, each in adders]
        return (*parts[:count], *totals) if count + len(totals) > 1 else totals[0]

    return add_up


def is_huge(value: Any) -> bool:
    return type(value) is int and not -(2**63) <= value < 2**63


def narrowed(value: int, dtype: np.dtype) -> Any:
    if dtype.kind in "iu":
        return dtype.type(min(max(value, np.iinfo(dtype).min), np.iinfo(dtype).max))
    return float(value) if value.bit_length() < 1024 else inf if value > 0 else -inf


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if type(results) is tuple else (results,)


def as_result(array: Any) -> Any:
    """NumPy's functions give a scalar in place of a 0-d array."""
    return array[()] if type(array) is np.ndarray and not array.ndim else array
