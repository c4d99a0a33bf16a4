"""softmax and log_softmax, with their gradients."""

from __future__ import annotations

from functools import partial
from math import inf
from typing import Any

import numpy as np

from .. import dtypes
from ..annotations import Array, Axis, Causal, DType, Operand, Target
from ..arrays.device_array import broadcast, is_array
from ..calls import checks, rows
from ..containers.rows.call import Form, Named, RowCall, Span
from ..containers.rows.masked import by_where
from ..dispatch import Op
from ..kernels import softmax as programs
from ..kernels.softmax import Scores
from ..lanes.row import Program
from ..targets.job import Count, Index, Input, Job, Plan, Values
from .row_op import row_op
from .triangles import tril


def _forward_form(_: Named) -> Form:
    return Form({"x": Span.ALL, "where": Span.ALL}, (Span.ALL,), by_where)


def _backward_form(absent: float, _: Named) -> Form:
    """`absent` is the y of an element that takes no part."""
    return Form({"y": Span.ALL, "dy": Span.ALL}, (Span.ALL,), partial(_filled, absent))


def _filled(absent: float, call: RowCall, hidden: Any, out: Any) -> Any:
    y = np.asarray(call.given["y"])
    return call(out, y=np.where(hidden, dtypes.as_float(dtypes.native(y.dtype)).type(absent), y))


@row_op(_forward_form)
def softmax(
    x: Operand,
    axis: Axis = -1,
    *,
    where: Operand = True,
    causal: Causal = False,
    scale: Operand = 1,
    out: Array | None = None,
    dtype: DType = None,
    target: Target = None,
) -> Job | Plan:
    """``e**(scale * x)``, divided by its sum along `axis`.

    Elements outside `where`, and with `causal` the keys that come after their query, take no part
    and give 0, even when they are the whole row.

    >>> softmax([[1.0, 1.0], [1.0, 1.0]], causal=True)
    array([[1. , 0. ],
           [0.5, 0.5]])
    """
    return _forward(softmax, (x, scale, where, out), axis, causal, dtype, target)


@row_op(_forward_form)
def log_softmax(
    x: Operand,
    axis: Axis = -1,
    *,
    where: Operand = True,
    causal: Causal = False,
    scale: Operand = 1,
    out: Array | None = None,
    dtype: DType = None,
    target: Target = None,
) -> Job | Plan:
    """The logarithm of `softmax`. Masked elements give -inf.

    >>> log_softmax([0.0, -50.0])
    array([-1.92874985e-22, -5.00000000e+01])
    """
    return _forward(log_softmax, (x, scale, where, out), axis, causal, dtype, target)


@row_op(partial(_backward_form, 0))
def softmax_bwd(
    dy: Operand,
    y: Operand,
    axis: Axis = -1,
    *,
    scale: Operand = 1,
    out: Array | None = None,
    dtype: DType = None,
    target: Target = None,
) -> Job:
    """The gradient of `softmax`, from its output: ``scale * y * (dy - sum(dy * y))``."""
    return _job("softmax_bwd", {"dy": dy, "y": y}, (dy, y, scale, out), axis, dtype, target)


@row_op(partial(_backward_form, -inf))
def log_softmax_bwd(
    dy: Operand,
    y: Operand,
    axis: Axis = -1,
    *,
    scale: Operand = 1,
    out: Array | None = None,
    dtype: DType = None,
    target: Target = None,
) -> Job:
    """The gradient of `log_softmax`, from its output: ``scale * (dy - e**y * sum(dy))``."""
    return _job("log_softmax_bwd", {"dy": dy, "y": y}, (dy, y, scale, out), axis, dtype, target)


def _forward(
    op: Op, values: Values, axis: Any, causal: Any, dtype: Any, target: Target
) -> Job | Plan:
    x, _, where, _ = values
    job = _job(op.__name__, {"x": x}, values, axis, dtype, target, where, causal)
    if not (causal and job.row and len(job.row) > 1):
        return job

    def with_mask(values: Values) -> Any:
        """Where several axes make one row, a kernel cannot tell an element's place."""
        x, scale, where, out = values
        queries, keys = np.broadcast_shapes(*map(checks.shape_of, (x, where)))[-2:]
        where = where if is_array(where) else np.asarray(where)
        where = broadcast(where, (*where.shape[:-2], queries, keys))
        where = tril.run((where, (keys - queries) * (causal == "lower_right"), None), (target,))
        return op.run((x, scale, where, out), (axis, False, dtype, target))

    return with_mask


def _job(
    name: str,
    operands: dict[str, Any],
    values: Values,
    axis: Any,
    dtype: Any,
    target: Target,
    where: Any = True,
    causal: Any = False,
) -> Job:
    """The `values` are the operands, the scale, any `where`, and `out`."""
    result, count = rows.float_type(name, operands, dtype), len(operands)
    compute, scale = dtypes.compute_type(result), values[count]
    inputs: list[Any] = [Input(i, result) for i in range(count)]
    scores = Scores(mask=rows.add_mask(name, inputs, count + 1, where))
    shape = checks.common_shape(name, {**operands, "where": where})
    row = rows.row_axes(name, axis, len(shape))
    rows.check_scalar(name, "scale", scale)
    if not (type(scale) in (int, float) and scale == 1):
        scores = scores._replace(scale=len(inputs))
        inputs.append(Input(count, compute))
    if alignment := rows.causal_alignment(name, causal, shape):
        scores = scores._replace(causal=len(inputs), is_lower_right=alignment == "lower_right")
        inputs += [*Index.along((-2, -1), shape), Count((-2,)), Count((-1,))]
    output = rows.output(name, values[-1], len(values) - 1, shape, result)
    program = Program(getattr(programs, name), scores=scores)
    limits = bool(alignment) and row == (-1,)
    return Job(program, compute, tuple(inputs), (output,), target, row=row, limits=limits)
