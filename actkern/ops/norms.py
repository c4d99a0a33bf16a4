"""layer_norm and rms_norm, with their gradients."""

from __future__ import annotations

from ..annotations import Axis
from ..calls.row_definition import AlongRow, Scalar, Span, Upstream, Whole
from ..calls.row_planning import Rows
from ..kernels.norms import normalise, normalise_bwd
from ..lanes.row import Program
from ..targets.job import Count
from .row_op import gradient_of, row_op


@row_op(saves={"rate": Span.PER_ROW, "mean": Span.PER_ROW})
def layer_norm(
    rows: Rows,
    x: Whole,
    weight: AlongRow | None = None,
    bias: AlongRow | None = None,
    *,
    axis: Axis = -1,
    eps: Scalar = 1e-5,
) -> Program:
    """``(x - mean) / sqrt(variance + eps) * weight + bias``, along `axis`.

    >>> layer_norm(np.float32([70001, 70002, 70006]))
    array([-0.9258191 , -0.46290955,  1.3887286 ], dtype=float32)
    """
    rows.inputs["count"] = Count(rows.axes)
    return Program(normalise, is_centred=True)


@gradient_of(layer_norm, "x", "weight", "bias")
def layer_norm_bwd(
    rows: Rows,
    dy: Upstream,
    x: Whole,
    weight: AlongRow | None = None,
    *,
    axis: Axis = -1,
    eps: Scalar = 1e-5,
) -> Program:
    """The gradients of `layer_norm` for x, the weight and the bias."""
    rows.inputs["count"] = Count(rows.axes)
    return Program(normalise_bwd, is_centred=True)


@row_op(saves={"rate": Span.PER_ROW})
def rms_norm(
    rows: Rows, x: Whole, weight: AlongRow | None = None, *, axis: Axis = -1, eps: Scalar = 1e-6
) -> Program:
    """``x / sqrt(mean(x**2) + eps) * weight``, along `axis`.

    >>> rms_norm(np.float32([3e24, -4e24])).round(4)
    array([ 0.8485, -1.1314], dtype=float32)
    """
    rows.inputs["count"] = Count(rows.axes)
    return Program(normalise, is_centred=False)


@gradient_of(rms_norm, "x", "weight")
def rms_norm_bwd(
    rows: Rows,
    dy: Upstream,
    x: Whole,
    weight: AlongRow | None = None,
    *,
    axis: Axis = -1,
    eps: Scalar = 1e-6,
) -> Program:
    """The gradients of `rms_norm` for x and the weight."""
    rows.inputs["count"] = Count(rows.axes)
    return Program(normalise_bwd, is_centred=False)
