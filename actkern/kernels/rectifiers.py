"""Straight for positive x, bent or flat below: relu and soft_relu."""

from typing import Unpack

from ..annotations import Array, Operand, Options
from ..definition import Forbid, Omitted
from ..dispatch import op
from ..lanes import Lanes, fma, keep_nan, maximum, primitive, scalar, where
from .math.exact import scaled_exponent
from .math.exponential import LIFT, lifted_exp, logistic, vanishing_point
from .math.logarithm import lifted_log1p
from .math.piecewise import folded, tabulated
from .math.tables import SOFT_RELU

ZERO = Omitted(0.0)
NEGATIVE_ALPHA = Forbid(
    "alpha", lambda alpha: alpha < 0, "must not be negative: y cannot tell the branch"
)
ZERO_ALPHA = Forbid("alpha", lambda alpha: alpha == 0, "must not be 0: the formula divides by it")


@scalar
def _relu(x: Lanes, alpha: Lanes) -> Lanes:
    return where(x <= 0, where(alpha == 0, 0, alpha * x), x)


@scalar
def _relu_bwd(dy: Lanes, x: Lanes, alpha: Lanes) -> Lanes:
    return keep_nan(x, where(x <= 0, where(alpha == 0, 0, alpha * dy), dy))


@primitive
@tabulated(SOFT_RELU, scale=LIFT)
def _lifted_excess(t: Lanes, low: Lanes) -> Lanes:
    """``ln(1 + e^-|t|) * LIFT``."""
    down, down_low = folded(t, low)
    return lifted_log1p(lifted_exp(1, maximum(down, vanishing_point(t)), down_low))


@scalar
def _soft_relu(x: Lanes, alpha: Lanes) -> Lanes:
    # ln(1 + e^t) = max(t, 0) + ln(1 + e^-|t|), which cannot overflow.
    t, low = scaled_exponent(x, alpha)
    # The lift comes off after a division that enlarges, and before one that shrinks.
    early = where(abs(alpha) < 1, LIFT, 1)
    return fma(_lifted_excess(t, low) / (alpha * early), early / LIFT, where(t > 0, x, 0))


@scalar
def _soft_relu_bwd(dy: Lanes, x: Lanes, alpha: Lanes) -> Lanes:
    t, low = scaled_exponent(x, alpha)
    return dy * logistic(t, low)


@op(_relu, integers=True)
def relu(
    x: Operand, out: Array | None = None, *, alpha: Operand = ZERO, **options: Unpack[Options]
) -> Array:
    """Rectified linear unit: ``x`` if ``x > 0``, else ``alpha * x``.

    Integers keep their type when `alpha` is omitted.

    >>> relu([-1.0, 2.0], alpha=0.1)
    array([-0.1,  2. ])
    """
    return relu.apply((x, alpha), out, options)


@op(_relu_bwd)
def relu_bwd(
    dy: Operand,
    x: Operand,
    out: Array | None = None,
    *,
    alpha: Operand = 0.0,
    **options: Unpack[Options],
) -> Array:
    """`dy` times the slope of `relu`: 1 if ``x > 0``, else `alpha`."""
    return relu_bwd.apply((dy, x, alpha), out, options)


@op(_relu_bwd, forbid=NEGATIVE_ALPHA)
def relu_bwd_use_dst(
    dy: Operand,
    y: Operand,
    out: Array | None = None,
    *,
    alpha: Operand = 0.0,
    **options: Unpack[Options],
) -> Array:
    """`relu_bwd` from the output: the slope is 1 if ``y > 0``, else `alpha`."""
    return relu_bwd_use_dst.apply((dy, y, alpha), out, options)


@op(_soft_relu, forbid=ZERO_ALPHA)
def soft_relu(
    x: Operand, out: Array | None = None, *, alpha: Operand = 1.0, **options: Unpack[Options]
) -> Array:
    """Softplus: ``ln(1 + e**(alpha * x)) / alpha``.

    >>> soft_relu([0.0, 1000.0]).round(3).tolist()
    [0.693, 1000.0]
    """
    return soft_relu.apply((x, alpha), out, options)


@op(_soft_relu_bwd, forbid=ZERO_ALPHA)
def soft_relu_bwd(
    dy: Operand,
    x: Operand,
    out: Array | None = None,
    *,
    alpha: Operand = 1.0,
    **options: Unpack[Options],
) -> Array:
    """`dy` times the slope of `soft_relu`: ``logistic(alpha * x)``."""
    return soft_relu_bwd.apply((dy, x, alpha), out, options)
