"""trace, and its gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
from numpy.exceptions import AxisError

from .. import dtypes
from ..annotations import Array, DType, Integer, Operand, Shape, Target
from ..arrays.device_array import DeviceArray, view
from ..arrays.kinds import is_lazy, is_sparse
from ..arrays.tensors import numpy_type
from ..calls import checks, jobs
from ..containers import lazy, memory
from ..containers.bound import Arguments, Options
from ..declarations import routine
from ..dispatch import Op
from ..kernels import matrix
from ..lanes.row import Program
from ..sparse.bands import diagonal_values
from ..targets.job import Input, Job, Output, Plan, Values
from ..targets.walk import type_of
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
    dtype = options.get("dtype")
    return memory.lend(
        "trace", lambda v: _adder(v[0], v[1], _as_dtype(dtype), target)(v), (terms, out), target
    )


@routine(containers=_of_containers, sparse=_of_sparse, accepts=dtypes.is_number)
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
    diagonal = _diagonal(_axes("trace", checks.shape_of(x), {"axis1": axis1, "axis2": axis2}))
    add = _adder(diagonal(x, offset), out, _as_dtype(dtype), target)
    return lambda values: add((diagonal(values[0], values[1]), values[2]))


def _adder(terms: Any, out: Any, dtype: np.dtype | None, target: Target) -> Plan:
    """Of the values ``(terms, out)``, along the last axis."""
    read = dtypes.native(terms.dtype) if dtype is None else dtype
    wanted = dtypes.sum_type(read) if dtype is None else dtype
    if out is not None:
        checks.check_output("trace", out, terms.shape[:-1], wanted, "unsafe", may_be_wider=False)
        checks.check_number("trace", "out", out)
        if dtype is None and dtypes.wide_type(out.dtype) == dtypes.wide_type(wanted):
            wanted = dtypes.sum_type(out.dtype)  # so that the only rounding is to the type of `out`

    if read.kind != "c":
        real = _summing(terms.ndim, read, wanted, None if out is None else 1, target)
        return lambda values: jobs.run(real, values)
    each = _summing(terms.ndim, np.finfo(read).dtype, np.finfo(wanted).dtype, None, target)

    def by_parts(values: Values) -> Any:
        terms, out = values
        terms = terms if terms.dtype == read else jobs.cast(terms, read)
        parts = (jobs.run(each, (view(terms, part), None)) for part in (np.real, np.imag))
        total = jobs.as_complex(parts, wanted)
        if out is not None:
            jobs.copy(total, out)
        return total if out is None else out

    return by_parts


@lru_cache(maxsize=256)
def _summing(ndim: int, read: np.dtype, wanted: np.dtype, out: int | None, target: Target) -> Job:
    wide, result = dtypes.wide_type(read), Output(wanted, tuple(range(-ndim, -1)), out)
    program = Program(matrix.total, dtype=wide)
    return Job(program, wide, (Input(0, read),), (result,), target, row=(-1,))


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
    batch, diagonal = _batch_shape(dy, full, axes), _diagonal(axes, writeable=True)
    source = Input(0, dtype, tuple(range(-len(checks.shape_of(dy)) - 1, -1)))
    job = Job(Program(matrix.copy), dtype, (source,), (Output(dtype, position=1),), target)

    sides, places = (full[axes[0]], full[axes[1]]), range(-len(full), 0)
    # Zeroing tiny matrices first would be a second pass over most of their memory.
    is_tiny = type(dy) is np.ndarray and target != "cuda" and prod(sides) <= TINY
    others = [places[i] for i in range(len(full)) if i not in axes]
    inputs = (
        Input(0, jobs.BOOL, (places[axes[0]], places[axes[1]])),
        Input(1, dtype, tuple(others[len(others) - len(checks.shape_of(dy)) :])),
        Input(2, dtype),
    )
    select = Job(Program(matrix.select), dtype, inputs, (Output(dtype),), shape=full, order="C")

    def gradient(values: Values) -> Any:
        dy, offset, _ = values
        if checks.shape_of(dy) != batch:  # a fingerprint does not hold the very sizes
            _batch_shape(dy, full, axes)
        if is_tiny:
            return jobs.run(select, (band_mask(sides, offset, offset), dy, dtype.type(0), None))
        dx = dy.device.zeros(full, dtype) if type(dy) is DeviceArray else np.zeros(full, dtype)
        jobs.run(job, (dy, diagonal(dx, offset)))
        return dx

    return gradient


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
            x = x[(*[slice(None)] * axes[offset > 0], slice(abs(offset), None))]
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
