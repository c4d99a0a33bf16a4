"""where, and its gradient."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .. import dtypes
from ..annotations import Array, Operand, Shape, Target
from ..arrays.device_array import broadcast, is_array, view
from ..arrays.kinds import is_lazy
from ..calls import checks, jobs, plans
from ..calls.steps import Steps
from ..containers import lazy, protocols
from ..containers.bound import Arguments, Options
from ..declarations import routine
from ..dispatch import Op
from ..kernels import matrix
from ..lanes.row import Program
from ..targets.job import Input, Job, Output, Plan, Values
from ..targets.walk import LONG, type_of
from .activations import through_graph


def _of_containers(op: Op, arguments: Arguments, out: Any, options: Options) -> Any:
    if any(map(protocols.overrides, arguments)):
        return protocols.delegate(op, arguments, out, options)
    return NotImplemented


@routine(containers=_of_containers, accepts=dtypes.is_number, passes=through_graph)
def where(
    cond: Operand, x: Operand, y: Operand, *, out: Array | None = None, target: Target = None
) -> Plan:
    """`x` where `cond` is true, else `y`. It copies bits, so what is not chosen leaves no trace.

    >>> where([True, False], [1.0, np.nan], 0)
    array([1., 0.])
    """
    branches: dict[str, Any] = {"x": x, "y": y}
    for name, value in branches.items():
        checks.check_number("where", name, value)
    dtype = dtypes.promote([*map(dtypes.kind_of, branches.values())])
    _check_integers(dtype, x, y)
    shape = checks.common_shape("where", {"cond": cond, **branches})
    if out is not None:
        checks.check_output("where", out, shape, dtype)
    cond_slot, x_slot, y_slot, out_slot = range(4)
    steps = Steps((cond, x, y, out))
    if dtype == dtypes.FLOAT16 and any(type(v) is int and abs(v) >= 2**15 for v in (x, y)):
        # float16's range ends between two powers of two, where a fingerprint cannot tell.
        steps.check(partial(_check_integers, dtype), x_slot, y_slot)
    inputs = {
        "cond": Input(cond_slot, jobs.BOOL),
        "x": Input(x_slot, dtype),
        "y": Input(y_slot, dtype),
    }
    outputs = {"result": Output(dtype, position=None if out is None else out_slot)}
    program = Program(matrix.select)
    job = Job.named(program, dtype, inputs, outputs, target=target, gives_scalars=False)
    is_by_row = (
        checks.shape_of(cond)[-1:] == (1,) and shape[-1] >= LONG and type(cond) is np.ndarray
    )
    if is_by_row and target != "cuda":
        job = replace(job, program=Program(matrix.select_rows), row=(-1,), weight=0)
    return steps.giving(*steps.launch(job))


def _check_integers(dtype: np.dtype, *branches: Any) -> None:
    for name, value in zip("xy", branches, strict=True):
        if type(value) is not int:
            continue
        with np.errstate(all="ignore"):
            try:
                if np.isfinite(np.asarray(value if dtype.kind in "iuc" else float(value), dtype)):
                    continue
            except OverflowError:
                pass
        raise OverflowError(
            f"where: {name}={value} does not fit {dtype}; give an operand a wider type"
        )


def _gradient_of_lazy(op: Op, arguments: Arguments, out: None, options: Options) -> Any:
    if not any(map(is_lazy, arguments)):
        return NotImplemented
    dy, cond = (array if is_lazy(array) else np.asarray(array) for array in arguments)
    target, shapes = options.get("target"), _shapes(options["x_shape"], options["y_shape"])
    lazy.checked("where_bwd", "dy", dy, out, target)
    full, zero = _full_shape(dy, cond, shapes), dy.dtype.type(0)
    gradients = (where(cond, dy, zero, target=target), where(cond, zero, dy, target=target))
    return tuple(map(lazy.sum_to_shape, (np.broadcast_to(g, full) for g in gradients), shapes))


@routine("tuple[Array, Array]", containers=_gradient_of_lazy, accepts=dtypes.is_number)
def where_bwd(
    dy: Operand, cond: Operand, x_shape: Shape, y_shape: Shape, *, target: Target = None
) -> Plan:
    """The gradients of `where` for x and y, each summed over the axes that it was broadcast along.

    >>> where_bwd([1.0, 2.0, 4.0], [True, False, False], (3,), ())
    (array([1., 0., 0.]), np.float64(6.0))
    """
    checks.check_number("where_bwd", "dy", dy)
    return plans.by_shape(partial(_plan_gradient, _shapes(x_shape, y_shape), target))


def _plan_gradient(shapes: Sequence[tuple[int, ...]], target: Target, values: Values) -> Plan:
    dy, cond, _ = values
    full, dtype = _full_shape(dy, cond, shapes), dtypes.native(type_of(dy))
    if dtype.kind == "c":
        return partial(_by_parts, (*shapes, target))
    from ..fusion.summed_gradients import plan_where  # here, to keep our import quick

    return plan_where(values, shapes, full, target)


def _by_parts(settings: tuple[Any, ...], values: Values) -> tuple[Any, ...]:
    dy, cond, _ = values
    dy, dtype = dy if is_array(dy) else np.asarray(dy), dtypes.native(type_of(dy))
    parts = (where_bwd.run((view(dy, part), cond, None), settings) for part in (np.real, np.imag))
    return tuple(jobs.as_complex(pair, dtype) for pair in zip(*parts, strict=True))


def _shapes(x_shape: Any, y_shape: Any) -> list[tuple[int, ...]]:
    given = {"x_shape": x_shape, "y_shape": y_shape}
    return [checks.as_shape("where_bwd", name, shape) for name, shape in given.items()]


def _full_shape(dy: Any, cond: Any, shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    x, y = (broadcast(np.asarray(False), shape) for shape in shapes)
    full = checks.common_shape("where_bwd", {"cond": cond, "x_shape": x, "y_shape": y})
    if not checks.broadcasts_to(checks.shape_of(dy), full):
        raise ValueError(
            f"where_bwd: dy has shape {dy.shape}; it must broadcast to the result of where, {full}"
        )
    return full
