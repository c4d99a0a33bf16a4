"""Straight for positive x, bent or flat below: relu and soft_relu."""

from operator import eq, lt

from ..definition import Forbid
from ..lanes import Lanes, fma, full_like, keep_nan, maximum, primitive, small_product, where
from .declaring import Parameter, activation_with
from .math.exact import bounded, scaled_exponent
from .math.exponential import lifted_exp, logistic, vanishing_point
from .math.logarithm import lifted_log1p
from .math.piecewise import folded, tabulated
from .math.reduction import LIFT
from .math.tables import SOFT_RELU

NEGATIVE_ALPHA = Forbid("alpha", lt, "must not be negative: y cannot tell the branch")
ZERO_ALPHA = Forbid("alpha", eq, "must not be 0: the formula divides by it")


@activation_with(keeps_integers=True, chooses=True)
def relu(x: Lanes, *, alpha: Parameter = 0.0) -> Lanes:
    """Rectified linear unit: ``x`` if ``x > 0``, else ``alpha * x``.

    Integers keep their type when `alpha` is omitted.

    >>> relu([-1.0, 2.0], alpha=0.1)
    array([-0.1,  2. ])
    """
    return where(x <= 0, where(alpha == 0, 0, alpha * x), x)


@relu.gradient
def relu_bwd(dy: Lanes, x: Lanes, *, alpha: Parameter) -> Lanes:
    """`dy` times the slope of `relu`: 1 if ``x > 0``, else `alpha`."""
    return keep_nan(x, where(x <= 0, where(alpha == 0, 0, alpha * dy), dy))


@relu.gradient_from_output(NEGATIVE_ALPHA)
def relu_bwd_use_dst(dy: Lanes, y: Lanes, *, alpha: Parameter) -> Lanes:
    """`relu_bwd` from the output: the slope is 1 if ``y > 0``, else `alpha`."""
    return relu_bwd(dy, y, alpha)


relu.gradient_for("alpha")(lambda dy, x, alpha: where(x > 0, 0, dy * x))


@primitive
@tabulated(SOFT_RELU, scale=LIFT)
def _lifted_excess(t: Lanes, low: Lanes) -> Lanes:
    """``ln(1 + e^-|t|) * LIFT``."""
    down, down_low = folded(t, low)
    return lifted_log1p(lifted_exp(1, maximum(down, vanishing_point(t)), down_low))


@activation_with(forbid=ZERO_ALPHA)
def soft_relu(x: Lanes, *, alpha: Parameter = 1.0) -> Lanes:
    """Softplus: ``ln(1 + e**(alpha * x)) / alpha``.

    >>> soft_relu([0.0, 1000.0]).round(3).tolist()
    [0.693, 1000.0]
    """
    # ln(1 + e^t) = max(t, 0) + ln(1 + e^-|t|), which cannot overflow.
    t, low = scaled_exponent(x, alpha)
    # The lift comes off after a division that enlarges, and before one that shrinks.
    early = where(abs(alpha) < 1, LIFT, 1)
    return fma(_lifted_excess(t, bounded(low)) / (alpha * early), early / LIFT, where(t > 0, x, 0))


@soft_relu.gradient
def soft_relu_bwd(dy: Lanes, x: Lanes, *, alpha: Parameter) -> Lanes:
    """`dy` times the slope of `soft_relu`: ``logistic(alpha * x)``."""
    t, low = scaled_exponent(x, alpha)
    return small_product(dy, logistic(t, low))


@soft_relu.gradient_for("alpha")
def _soft_relu_for_alpha(dy: Lanes, x: Lanes, alpha: Lanes) -> Lanes:
    # The slope is even in t, and on this side nothing cancels.
    t = maximum(-abs(alpha * x), -1000)
    return dy * ((t * logistic(t) - soft_relu(t, full_like(t, 1))) / alpha / alpha)
