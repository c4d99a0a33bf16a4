"""softmax and log_softmax, with their gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..annotations import Axis, Causal
from ..calls.row_definition import Scalar, Upstream, Where, Whole
from ..calls.row_planning import Rows
from ..calls.rows import causal_alignment
from ..kernels import softmax as programs
from ..lanes.row import Program
from ..targets.job import Count, Index
from .row_op import gradient_of, row_op


@row_op()
def softmax(
    rows: Rows,
    x: Whole,
    axis: Axis = -1,
    *,
    where: Where = True,
    causal: Causal = False,
    scale: Scalar = 1,
) -> Program:
    """``e**(scale * x)``, divided by its sum along `axis`.

    Elements outside `where`, and with `causal` the keys that come after their query, take no part
    and give 0, even when they are the whole row.

    >>> softmax([[1.0, 1.0], [1.0, 1.0]], causal=True)
    array([[1. , 0. ],
           [0.5, 0.5]])
    """
    return _forward(programs.softmax, rows, scale, causal)


@row_op()
def log_softmax(
    rows: Rows,
    x: Whole,
    axis: Axis = -1,
    *,
    where: Where = True,
    causal: Causal = False,
    scale: Scalar = 1,
) -> Program:
    """The logarithm of `softmax`. Masked elements give -inf.

    >>> log_softmax([0.0, -50.0])
    array([-1.92874985e-22, -5.00000000e+01])
    """
    return _forward(programs.log_softmax, rows, scale, causal)


@gradient_of(softmax, "x", also_serves={"scale": ("x",)})
def softmax_bwd(
    rows: Rows, dy: Upstream, y: Whole, axis: Axis = -1, *, scale: Scalar = 1
) -> Program:
    """The gradient of `softmax`, from its output: ``scale * y * (dy - sum(dy * y))``."""
    _leave_out_a_scale_of_one(rows, scale)
    rows.is_light = True
    return Program(programs.softmax_bwd)


@gradient_of(log_softmax, "x", also_serves={"scale": ("x",)})
def log_softmax_bwd(
    rows: Rows, dy: Upstream, y: Whole, axis: Axis = -1, *, scale: Scalar = 1
) -> Program:
    """The gradient of `log_softmax`, from its output: ``scale * (dy - e**y * sum(dy))``."""
    _leave_out_a_scale_of_one(rows, scale)
    return Program(programs.log_softmax_bwd)


def _forward(program: Callable[..., None], rows: Rows, scale: Any, causal: Any) -> Program:
    _leave_out_a_scale_of_one(rows, scale)
    rows.keeps_exponentials = True
    alignment = causal_alignment(rows.name, causal, rows.shape)
    if alignment:
        query, key = Index.along((-2, -1), rows.shape)
        rows.inputs |= {"query": query, "key": key, "queries": Count((-2,)), "keys": Count((-1,))}
        rows.limits = rows.axes == (-1,)
    return Program(program, causal=alignment)


def _leave_out_a_scale_of_one(rows: Rows, scale: Any) -> None:
    if type(scale) in (int, float) and scale == 1:
        del rows.inputs["scale"]
