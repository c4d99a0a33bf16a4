"""The names that other libraries use. Each runs the machine code of the op that it stands for."""

from typing import Unpack

from ..annotations import Approximate, Array, Operand, Options
from ..dispatch import alias
from .clipped import clip_v2, clip_v2_bwd
from .gelu import gelu_erf, gelu_erf_bwd, gelu_tanh, gelu_tanh_bwd
from .rectifiers import relu, relu_bwd, soft_relu, soft_relu_bwd
from .self_gated import swish, swish_bwd
from .sigmoids import logistic, logistic_bwd


@alias(logistic)
def sigmoid(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array:
    """`logistic`: ``1 / (1 + e**-x)``."""
    return sigmoid.apply((x,), out, options)


@alias(logistic_bwd)
def sigmoid_bwd(
    dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]
) -> Array:
    """`dy` times the slope of `sigmoid`."""
    return sigmoid_bwd.apply((dy, x), out, options)


@alias(swish)
def silu(
    x: Operand, out: Array | None = None, *, alpha: Operand = 1.0, **options: Unpack[Options]
) -> Array:
    """`swish`: ``x * logistic(alpha * x)``."""
    return silu.apply((x, alpha), out, options)


@alias(swish_bwd)
def silu_bwd(
    dy: Operand,
    x: Operand,
    out: Array | None = None,
    *,
    alpha: Operand = 1.0,
    **options: Unpack[Options],
) -> Array:
    """`dy` times the slope of `silu`."""
    return silu_bwd.apply((dy, x, alpha), out, options)


@alias(soft_relu)
def softplus(
    x: Operand, out: Array | None = None, *, alpha: Operand = 1.0, **options: Unpack[Options]
) -> Array:
    """`soft_relu`: ``ln(1 + e**(alpha * x)) / alpha``."""
    return softplus.apply((x, alpha), out, options)


@alias(soft_relu_bwd)
def softplus_bwd(
    dy: Operand,
    x: Operand,
    out: Array | None = None,
    *,
    alpha: Operand = 1.0,
    **options: Unpack[Options],
) -> Array:
    """`dy` times the slope of `softplus`."""
    return softplus_bwd.apply((dy, x, alpha), out, options)


@alias(soft_relu, alpha=-1)
def log_sigmoid(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array:
    """`soft_relu` with ``alpha=-1``: ``ln(logistic(x))``."""
    return log_sigmoid.apply((x, -1), out, options)


@alias(soft_relu_bwd, alpha=-1)
def log_sigmoid_bwd(
    dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]
) -> Array:
    """`dy` times the slope of `log_sigmoid`."""
    return log_sigmoid_bwd.apply((dy, x, -1), out, options)


@alias(gelu_erf, gelu_tanh)
def gelu(
    x: Operand,
    out: Array | None = None,
    *,
    approximate: Approximate = "none",
    **options: Unpack[Options],
) -> Array:
    """`gelu_erf`, or `gelu_tanh` if `approximate` is ``"tanh"`` or True."""
    return gelu.form(approximate).apply((x,), out, options)


@alias(gelu_erf_bwd, gelu_tanh_bwd)
def gelu_bwd(
    dy: Operand,
    x: Operand,
    out: Array | None = None,
    *,
    approximate: Approximate = "none",
    **options: Unpack[Options],
) -> Array:
    """`dy` times the slope of `gelu`."""
    return gelu_bwd.form(approximate).apply((dy, x), out, options)


@alias(relu)
def leaky_relu(
    x: Operand, alpha: Operand = 0.01, out: Array | None = None, **options: Unpack[Options]
) -> Array:
    """`relu` with a small slope below zero: ``x`` if ``x > 0``, else ``alpha * x``."""
    return leaky_relu.apply((x, alpha), out, options)


@alias(relu_bwd)
def leaky_relu_bwd(
    dy: Operand,
    x: Operand,
    alpha: Operand = 0.01,
    out: Array | None = None,
    **options: Unpack[Options],
) -> Array:
    """`dy` times the slope of `leaky_relu`."""
    return leaky_relu_bwd.apply((dy, x, alpha), out, options)


@alias(clip_v2, low=0, high=6)
def relu6(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array:
    """`clip_v2` between 0 and 6: ``min(max(x, 0), 6)``."""
    return relu6.apply((x, 0, 6), out, options)


@alias(clip_v2_bwd, low=0, high=6)
def relu6_bwd(
    dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]
) -> Array:
    """`dy` times the slope of `relu6`."""
    return relu6_bwd.apply((dy, x, 0, 6), out, options)


@alias(clip_v2)
def hardtanh(
    x: Operand,
    low: Operand | None = -1,
    high: Operand | None = 1,
    out: Array | None = None,
    **options: Unpack[Options],
) -> Array:
    """`clip_v2` between -1 and 1 by default: ``min(max(x, low), high)``."""
    return hardtanh.apply((x, low, high), out, options)


@alias(clip_v2_bwd)
def hardtanh_bwd(
    dy: Operand,
    x: Operand,
    low: Operand | None = -1,
    high: Operand | None = 1,
    out: Array | None = None,
    **options: Unpack[Options],
) -> Array:
    """`dy` times the slope of `hardtanh`."""
    return hardtanh_bwd.apply((dy, x, low, high), out, options)


@alias(relu)
def prelu(
    x: Operand, alpha: Operand, out: Array | None = None, **options: Unpack[Options]
) -> Array:
    """`relu` with a learned slope below zero: ``x`` if ``x > 0``, else ``alpha * x``."""
    return prelu.apply((x, alpha), out, options)
