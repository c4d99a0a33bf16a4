"""trace, and its gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from math import prod
from operator import methodcaller
from typing import Any

import numpy as np
from numpy.exceptions import AxisError

from .. import dtypes
from ..annotations import Array, DType, Integer, Operand, Shape, Target
from ..arrays.device_array import is_array, view
from ..arrays.kinds import is_lazy, is_sparse
from ..arrays.tensors import needs_grad, numpy_type
from ..calls import checks, jobs, plans
from ..calls.plans import Settings
from ..calls.steps import Steps
from ..containers import lazy, memory
from ..containers.bound import Arguments, Options
from ..declarations import routine
from ..dispatch import Op, Passes
from ..kernels import matrix
from ..lanes.row import Program
from ..sparse.bands import diagonal_values
from ..targets.job import Input, Job, Output, Plan, Values
from ..targets.walk import EXACT_UP_TO, type_of
from .selection import where
from .triangles import band_mask

Pair = tuple[int, int]
TINY = 256  # elements of a matrix


def _of_containers(op: Op, arguments: Arguments, out: Any, options: Options) -> Any:
    x, offset = arguments
    if hasattr(x, "filled"):  # a masked element counts as 0
        return op.apply((x.filled(0), offset), out, options)
    if not is_lazy(x):
        return NotImplemented
    x, axes = (
        lazy.checked("trace", "x", x, out, options.get("target")),
        _axes("trace", x.shape, options),
    )
    terms = np.diagonal(x, _within(offset, x.shape, axes), *axes)
    wanted = (
        dtypes.sum_type(x.dtype) if options.get("dtype") is None else _as_dtype(options["dtype"])
    )
    return terms.astype(wanted).sum(-1, dtype=dtypes.wide_type(wanted)).astype(wanted)


def _of_sparse(op: Op, arguments: Arguments, out: Any, options: Options) -> Any:
    (x, offset), target = arguments, options.get("target")
    if is_sparse(out):
        raise TypeError(f"trace: out must be an array that is dense, not {type(out).__name__}")
    axis1, axis2 = _axes("trace", x.shape, options)
    terms = diagonal_values(x, offset if axis1 < axis2 else -offset, target)
    add = plans.runner(_plan_sum, "trace", (_as_dtype(options.get("dtype")), target))

    def total(terms: Any) -> Any:
        return memory.lend("trace", add, (terms, out), target)

    if needs_grad(terms):
        from ..sparse import autograd  # here, since it imports PyTorch

        return autograd.follow("trace", autograd.Total, terms, total, out=out)
    return total(terms)


def _passes(op: Op, values: Values, settings: Settings, wanted: tuple[int, ...]) -> Passes:
    axis1, axis2, _, target = settings

    def backward(saved: Values) -> Any:
        dy, x, offset = saved
        return trace_bwd(dy, tuple(x.shape), offset, axis1, axis2, target=target)

    return Passes(op, (0, 1), backward)


@routine(containers=_of_containers, sparse=_of_sparse, accepts=dtypes.is_number, passes=_passes)
def trace(
    x: Operand,
    offset: Integer = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DType = None,
    out: Array | None = None,
    *,
    target: Target = None,
) -> Plan:
    """The sum along a diagonal. Floats are added in double precision and rounded once.

    >>> trace(np.full((2, 2), 200, np.uint8))
    np.uint64(400)
    """
    checks.check_number("trace", "x", x)
    axes = _axes("trace", checks.shape_of(x), {"axis1": axis1, "axis2": axis2})
    dtype, diagonal = _as_dtype(dtype), _diagonal(axes)
    x_slot, offset_slot, total = range(3)
    steps = Steps((x, offset, out))
    if offset == 0 and is_array(x) and steps.values[x_slot].flags.forc:
        main = methodcaller("diagonal", 0, *axes)  # with no frame of Python's, for a small call
        terms = steps.view(main if type(x) is np.ndarray else partial(view, rearrange=main), x_slot)
        return _add_up(steps, terms, total, dtype, target)
    wanted = _checked_type(diagonal(x, offset), out, dtype)
    if out is None:
        total = steps.as_scalar(steps.empty_like(x_slot, wanted, without=axes))
    # The fingerprint does not settle any other diagonal's layout, so its sum has plans of its own.
    add = plans.runner(_plan_sum, "trace", (dtype, target))
    steps.check(lambda x, offset, out: add((diagonal(x, offset), out)), x_slot, offset_slot, total)
    return steps.giving(total)


def _checked_type(terms: Any, out: Any, dtype: np.dtype | None) -> np.dtype:
    """Gives the type that the sum of the terms along their last axis is rounded to."""
    wanted = dtypes.sum_type(dtypes.native(terms.dtype)) if dtype is None else dtype
    if out is None:
        return wanted
    checks.check_output("trace", out, terms.shape[:-1], wanted, "unsafe", may_be_wider=False)
    checks.check_number("trace", "out", out)
    if dtype is None and dtypes.wide_type(out.dtype) == dtypes.wide_type(wanted):
        return dtypes.sum_type(out.dtype)  # so that the only rounding is to the type of `out`
    return wanted


def _plan_sum(_: str, values: Values, dtype: np.dtype | None, target: Target) -> Plan:
    """Plans the sum along the last axis, for the values ``(terms, out)``."""
    return _add_up(Steps(values), terms_slot=0, out_slot=1, dtype=dtype, target=target)


def _add_up(
    steps: Steps, terms_slot: int, out_slot: int, dtype: np.dtype | None, target: Target
) -> Plan:
    terms, out = steps.values[terms_slot], steps.values[out_slot]
    wanted = _checked_type(terms, out, dtype)
    read = dtypes.native(terms.dtype) if dtype is None else dtype

    def add_up(source: Input, result: np.dtype, slot: int | None) -> int:
        wide, output = dtypes.wide_type(source.dtype), Output(result, batch, slot)
        program = Program(matrix.total, dtype=wide)
        return steps.launch(Job(program, wide, (source,), (output,), target, row=(-1,)))[0]

    batch = tuple(range(-terms.ndim, -1))
    if read.kind != "c":
        written = None if out is None else out_slot
        return steps.giving(add_up(Input(terms_slot, read), wanted, written))
    if terms.dtype != read:
        terms_slot = steps.cast(terms_slot, read)
    total = steps.empty_like(terms_slot, wanted, without=(terms.ndim - 1,))
    for part, part_total in zip(steps.parts(terms_slot), steps.parts(total), strict=True):
        add_up(Input(part, np.finfo(read).dtype), np.finfo(wanted).dtype, part_total)
    if out is None:
        return steps.giving(steps.as_scalar(total))
    steps.copy(total, out_slot)
    return steps.giving(out_slot)


def _gradient_of_lazy(op: Op, arguments: Arguments, out: None, options: Options) -> Any:
    (dy, offset), target = arguments, options.get("target")
    if not lazy.is_dask(dy):
        return NotImplemented
    lazy.checked("trace_bwd", "dy", dy, out, target)
    shape = checks.as_shape("trace_bwd", "shape", options["shape"])
    axes = _axes("trace_bwd", shape, options)
    rows, columns = (
        np.arange(shape[axis], like=dy)[(..., *[None] * (len(shape) - 1 - axis))] for axis in axes
    )
    spread = np.expand_dims(np.broadcast_to(dy, _batch_shape(dy, shape, axes)), axes)
    return where(
        columns - rows == _within(offset, shape, axes), spread, dy.dtype.type(0), target=target
    )


@routine(containers=_gradient_of_lazy, accepts=dtypes.is_number)
def trace_bwd(
    dy: Operand,
    shape: Shape,
    offset: Integer = 0,
    axis1: int = 0,
    axis2: int = 1,
    *,
    target: Target = None,
) -> Plan:
    """The gradient of `trace` for an input of this `shape`: `dy` along the diagonal, else 0.

    >>> trace_bwd(5.0, (2, 3), 1)
    array([[0., 5., 0.],
           [0., 0., 5.]])
    """
    checks.check_number("trace_bwd", "dy", dy)
    full, dtype = checks.as_shape("trace_bwd", "shape", shape), dtypes.native(type_of(dy))
    axes = _axes("trace_bwd", full, {"axis1": axis1, "axis2": axis2})
    dy_slot, offset_slot = range(2)
    steps, dy_rank = Steps((dy, offset, None)), len(checks.shape_of(dy))
    batch, sides = _batch_shape(dy, full, axes), (full[axes[0]], full[axes[1]])

    def check_shape(dy: Any) -> None:
        if dy.shape != batch:
            _batch_shape(dy, full, axes)

    if max(checks.shape_of(dy), default=0) > EXACT_UP_TO:  # a fingerprint lacks its very sizes
        steps.check(check_shape, dy_slot)

    # Zeroing tiny matrices first would be a second pass over most of their memory.
    if type(dy) is np.ndarray and target != "cuda" and prod(sides) <= TINY:
        places = range(-len(full), 0)
        others = [places[i] for i in range(len(full)) if i not in axes]
        mask = steps.derive(lambda offset: band_mask(sides, offset, offset), offset_slot)
        inputs = {
            "cond": Input(mask, jobs.BOOL, (places[axes[0]], places[axes[1]])),
            "x": Input(dy_slot, dtype, tuple(others[len(others) - dy_rank :])),
            "y": Input(steps.constant(dtype.type(0)), dtype),
        }
        outputs = {"result": Output(dtype)}
        select = Job.named(Program(matrix.select), dtype, inputs, outputs, shape=full, order="C")
        return steps.giving(*steps.launch(select))

    # The diagonal's length changes with the offset, so the copy to it has plans of its own.
    source = Input(0, dtype, tuple(range(-dy_rank - 1, -1)))
    job = Job(Program(matrix.copy), dtype, (source,), (Output(dtype, position=1),), target)
    fill, diagonal = plans.runner(jobs.plan, job), _diagonal(axes, writeable=True)
    dx = steps.zeros(full, dtype)
    steps.check(lambda dy, offset, dx: fill((dy, diagonal(dx, offset))), dy_slot, offset_slot, dx)
    return steps.giving(dx)


def _as_dtype(dtype: Any) -> Any:
    if dtype is None:
        return None
    with suppress(TypeError):
        dtype = dtypes.native(dtypes.named(numpy_type("trace", dtype)))
        if dtypes.is_number(dtype):
            return dtype
    raise TypeError(f"trace: dtype={dtype} is not possible; it takes {dtypes.NUMBERS}")


def _axes(name: str, shape: Sequence[int], options: Options) -> Pair:
    if len(shape) < 2:
        raise ValueError(f"{name}: the shape is {shape}; it takes at least two dimensions")
    axes = []
    for default, label in enumerate(("axis1", "axis2")):
        axis = checks.as_integer(name, label, options.get(label, default))
        if not -len(shape) <= axis < len(shape):
            raise AxisError(axis, len(shape), f"{name}: {label}")
        axes.append(axis % len(shape))
    if axes[0] == axes[1]:
        raise ValueError(f"{name}: axis1 and axis2 cannot be the same")
    return axes[0], axes[1]


def _within(offset: int, shape: Sequence[int], axes: Pair) -> int:
    """A diagonal's number, brought close enough for machine integers. It selects the same."""
    return min(max(offset, -shape[axes[0]]), shape[axes[1]])


def _diagonal(axes: Pair, writeable: bool = False) -> Callable[[Any, Any], Any]:
    def of_array(x: np.ndarray, offset: int) -> np.ndarray:
        if offset:  # by slicing, since `diagonal` takes only a C int
            x = x[(*[slice(None)] * axes[1 if offset > 0 else 0], slice(abs(offset), None))]
        terms = x.diagonal(0, *axes)
        if writeable:
            terms.setflags(write=True)
        return terms

    return lambda x, offset: (
        of_array(x, offset) if type(x) is np.ndarray else view(x, lambda a: of_array(a, offset))
    )


def _batch_shape(dy: Any, shape: tuple[int, ...], axes: Pair) -> tuple[int, ...]:
    batch = tuple(extent for axis, extent in enumerate(shape) if axis not in axes)
    if not checks.broadcasts_to(checks.shape_of(dy), batch):
        raise ValueError(
            f"trace_bwd: dy has shape {dy.shape}; it must broadcast to the trace's, {batch}"
        )
    return batch
