"""logsumexp, with its gradient."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import dtypes
from ..annotations import Array, Axis, Operand, Target
from ..calls import checks, rows
from ..containers.rows.call import Form, Named, Span
from ..containers.rows.masked import by_where
from ..kernels import logsumexp as programs
from ..lanes.row import Program
from ..targets.job import Axes, Input, Job
from .row_op import row_op


def _form(given: Named) -> Form:
    spans = {"x": Span.ALL, "where": Span.ALL, "dy": Span.OTHERS}
    return Form(spans, (Span.ALL if "dy" in given else Span.OTHERS,), by_where)


@row_op(_form)
def logsumexp(
    x: Operand,
    axis: Axis = None,
    *,
    where: Operand = True,
    keepdims: bool = False,
    out: Array | None = None,
    target: Target = None,
) -> Job:
    """``log(sum(e**x))`` along `axis`, over the elements in `where`. It is -inf for none.

    >>> logsumexp([1000.0, 1000.0]).round(3)
    np.float64(1000.693)
    """
    name, result = "logsumexp", rows.float_type("logsumexp", {"x": x})
    shape = checks.common_shape(name, {"x": x, "where": where})
    row, inputs = rows.row_axes(name, axis, len(shape)), [Input(0, result)]
    program = Program(programs.logsumexp, mask=rows.add_mask(name, inputs, 1, where))
    axes = rows.other_axes(len(shape), row, keepdims)
    output = rows.output(name, out, 2, rows.extents(shape, axes), result, axes)
    return Job(program, dtypes.compute_type(result), tuple(inputs), (output,), target, row=row)


@row_op(_form)
def logsumexp_bwd(
    dy: Operand,
    x: Operand,
    axis: Axis = None,
    *,
    where: Operand = True,
    keepdims: bool = False,
    out: Array | None = None,
    target: Target = None,
) -> Job:
    """The gradient of `logsumexp`: `dy` times the softmax of x."""
    name, result = "logsumexp_bwd", rows.float_type("logsumexp_bwd", {"dy": dy, "x": x})
    shape = checks.common_shape(name, {"x": x, "where": where})
    row = rows.row_axes(name, axis, len(shape))
    inputs = [
        Input(1, result),
        upstream(name, dy, result, shape, rows.other_axes(len(shape), row, keepdims)),
    ]
    program = Program(programs.logsumexp_bwd, mask=rows.add_mask(name, inputs, 2, where))
    output = rows.output(name, out, 3, shape, result)
    return Job(program, dtypes.compute_type(result), tuple(inputs), (output,), target, row=row)


def upstream(name: str, dy: Any, dtype: np.dtype, shape: tuple[int, ...], axes: Axes) -> Input:
    own, wanted = checks.shape_of(dy), rows.extents(shape, axes)
    if not checks.broadcasts_to(own, wanted):
        raise ValueError(f"{name}: dy has shape {own}, but the forward result has shape {wanted}")
    return Input(0, dtype, axes[len(axes) - len(own) :])
