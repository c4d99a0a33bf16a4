"""tril and triu. Each is its own gradient."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache, partial
from math import inf
from typing import Any

import numpy as np

from .. import dtypes
from ..annotations import Array, Integer, Operand, Target
from ..arrays.device_array import broadcast
from ..arrays.kinds import is_lazy
from ..calls import checks, jobs
from ..calls.plans import Settings
from ..calls.steps import Steps
from ..containers import lazy
from ..containers.bound import Arguments, Options
from ..declarations import routine
from ..dispatch import Op, Passes
from ..kernels import matrix
from ..lanes.row import Program
from ..lanes.values import INDEX
from ..sparse import bands
from ..targets.job import Count, Index, Input, Job, Output, Plan, Source, Values

WIDE_ROW = 1024  # bytes; from here on, not reading the zeroed part is worth a step for each row
SMALL_SIDE = 256  # below it on the CPU, a stack of matrices is one long row under a mask


def _is_lower(op: Op, options: Options) -> bool:
    return bool(options.get("lower", op.__name__ != "triu"))


def _of_lazy(op: Op, arguments: Arguments, out: Any, options: Options) -> Any:
    (x, k) = arguments
    name = op.__name__
    lower = _is_lower(op, options)
    target = options.get("target")
    if not is_lazy(x):
        return NotImplemented
    x = _as_matrices(name, lazy.checked(name, "x", x, out, target))
    k = min(max(k, -x.shape[-2]), x.shape[-1])
    if not lazy.is_dask(x):
        return (np.tril if lower else np.triu)(x, k)
    return x.map_blocks(_of_chunk, k, lower, target, dtype=dtypes.native(x.dtype))


def _of_chunk(x: Any, k: int, lower: bool, target: Target, block_info: Any = None) -> Any:
    if block_info:  # and not Dask's trial on an empty chunk, to learn the result's class
        (top, _), (left, _) = block_info[0]["array-location"][-2:]
        k += top - left
    return tril_triu(x, k, lower, target=target)


def _of_sparse(op: Op, arguments: Arguments, out: Any, options: Options) -> Any:
    return bands.triangle(
        op.__name__, arguments[0], arguments[1], out, _is_lower(op, options), options.get("target")
    )


def _passes(op: Op, values: Values, settings: Settings, wanted: tuple[int, ...]) -> Passes:
    """The gradient is the same call, with dy in the place of x."""
    return Passes(op, tuple(range(1, len(values))), op.runner(settings))


_triangle_op = routine(
    containers=_of_lazy, sparse=_of_sparse, accepts=dtypes.is_number, passes=_passes
)


@_triangle_op
def tril(x: Operand, k: Integer = 0, *, out: Array | None = None, target: Target = None) -> Plan:
    """The elements of each matrix on and below diagonal `k`, with zeros above it.

    >>> tril([[1, 2], [3, 4]])
    array([[1, 0],
           [3, 4]])
    """
    return _plan("tril", (x, k, out), True, target)


@_triangle_op
def triu(x: Operand, k: Integer = 0, *, out: Array | None = None, target: Target = None) -> Plan:
    """The elements of each matrix on and above diagonal `k`, with zeros below it.

    >>> triu(np.full((2, 2), -np.inf), 1)
    array([[  0., -inf],
           [  0.,   0.]])
    """
    return _plan("triu", (x, k, out), False, target)


@_triangle_op
def tril_triu(
    x: Operand,
    k: Integer = 0,
    lower: bool = True,
    *,
    out: Array | None = None,
    target: Target = None,
) -> Plan:
    """`tril` if `lower`, else `triu`."""
    return _plan("tril_triu", (x, k, out), bool(lower), target)


def _as_matrices(name: str, x: Any) -> Any:
    if not checks.shape_of(x):
        raise TypeError(f"{name}: x is a scalar; it takes a vector, a matrix or a stack of them")
    return x if x.ndim > 1 else broadcast(x, x.shape * 2)


def _plan(name: str, values: Values, lower: bool, target: Target) -> Plan:
    x_slot, k_slot, out_slot = range(3)
    steps, out = Steps(values), values[out_slot]
    checks.check_number(name, "x", values[x_slot])
    if len(checks.shape_of(values[x_slot])) < 2:
        x_slot = steps.derive(partial(_as_matrices, name), x_slot)
    x = steps.values[x_slot]
    dtype, sides = dtypes.native(x.dtype), x.shape[-2:]
    if out is not None:
        checks.check_output(name, out, x.shape, dtype)
    outputs = {"result": Output(dtype, position=None if out is None else out_slot)}
    is_on_cpu = type(x) is np.ndarray and target != "cuda"

    if is_on_cpu and x.ndim > 2 and max(sides) < SMALL_SIDE and x.flags.c_contiguous:
        mask = steps.derive(_lower_mask if lower else _upper_mask, x_slot, k_slot)
        branches = {
            "cond": Input(mask, jobs.BOOL),
            "x": Input(x_slot, dtype),
            "y": Input(steps.constant(dtype.type(0)), dtype),
        }
        job = Job.named(Program(matrix.select), dtype, branches, outputs)
        return steps.giving(*steps.launch(job))

    model = x if out is None or out.shape != x.shape else out
    is_transposed = abs(model.strides[-2]) < abs(model.strides[-1]) and min(sides) > 1
    down, along = (-1, -2) if is_transposed else (-2, -1)
    # Where x has one row or column, the diagonal is x's and not a wider out's.
    i, j = (
        index if x.shape[index.axis] != 1 else index._replace(axis=None)
        for index in Index.along((down, along), sides)
    )
    inputs: dict[str, Source] = {"x": Input(x_slot, dtype), "k": Input(k_slot, INDEX)}
    inputs |= {"i": i, "j": j, "rows": Count((down,)), "columns": Count((along,))}
    program = Program(matrix.triangle, lower=lower != is_transposed, is_transposed=is_transposed)
    order = "F" if x.flags.fnc else "C"
    job = Job.named(program, dtype, inputs, outputs, target=target, order=order)
    if is_on_cpu and x.shape[along] * dtype.itemsize >= WIDE_ROW:
        job = replace(job, row=(along,), limits=True, weight=0)
    return steps.giving(*steps.launch(job))


def _lower_mask(x: np.ndarray, k: int) -> np.ndarray:
    return band_mask(x.shape[-2:], -inf, k)


def _upper_mask(x: np.ndarray, k: int) -> np.ndarray:
    return band_mask(x.shape[-2:], k, inf)


@lru_cache(maxsize=64)
def band_mask(shape: tuple[int, int], lowest: float, highest: float) -> np.ndarray:
    """Marks the elements of a matrix that lie on these diagonals, or between them."""
    diagonals = np.arange(shape[1]) - np.arange(shape[0])[:, None]
    return (lowest <= diagonals) & (diagonals <= highest)
