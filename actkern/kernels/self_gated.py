"""x times a logistic-like gate of x: swish and mish."""

from ..lanes import Lanes, fma, maximum, primitive, small_product, where
from ..lanes.rough import quotient, tame_quotient
from .declaring import Parameter, activation
from .math.coefficients import MISH_ROOT, SWISH_ROOT
from .math.crossing import mended_at_root
from .math.exact import bounded, scaled_exponent
from .math.exponential import exp_factors, logistic, vanishing_point
from .math.piecewise import step, tabulated
from .math.reduction import growth, with_exp
from .math.tables import MISH_BWD, SWISH_BWD
from .sigmoids import logistic_bwd
from .slopes import gated_slope


@activation
def swish(x: Lanes, *, alpha: Parameter = 1.0) -> Lanes:
    """Swish, or SiLU: ``x * logistic(alpha * x)``.

    >>> swish([-1.0, 2.0]).round(3)
    array([-0.269,  1.762])
    """
    t, low = scaled_exponent(x, alpha)
    return logistic(t, low, x)


@primitive
@tabulated(SWISH_BWD, step)
def _swish_slope(t: Lanes, low: Lanes) -> Lanes:
    t = maximum(t, vanishing_point(t))
    is_flat = t > 43
    slope = gated_slope(*exp_factors(t, low, may_be_rough=True), (1 + t) + low)
    return where(is_flat, 1, mended_at_root(slope, SWISH_ROOT, t, low))


@swish.gradient
def swish_bwd(dy: Lanes, x: Lanes, *, alpha: Parameter) -> Lanes:
    """`dy` times the slope of `swish`.

    That is ``s + t * s * (1 - s)``, with ``s = logistic(t)`` and ``t = alpha * x``.
    """
    t, low = scaled_exponent(x, alpha)
    return small_product(dy, _swish_slope(t, bounded(low)))


swish.gradient_for("alpha")(lambda dy, x, alpha: logistic_bwd(x, alpha * x) * x * dy)


@primitive
def _times_mish_gate(x: Lanes) -> Lanes:
    def formula(r: Lanes, scale: Lanes) -> Lanes:
        # tanh(ln(1 + e^x)) = 1 / (v + 1/(4v)), with v = e^-x + 1/2.
        v = fma(growth(r, -1, precise=True), scale, 0.5)
        return quotient(x, v + tame_quotient(0.25, v))

    return with_exp(formula, x, rate=-1, powers=(0, -1), may_be_rough=True)


@activation
def mish(x: Lanes) -> Lanes:
    """Mish: ``x * tanh(ln(1 + e**x))``.

    >>> mish([-1.0, 2.0]).round(3)
    array([-0.303,  1.944])
    """
    return _times_mish_gate(x)


@primitive
@tabulated(MISH_BWD)
def _mish_slope(x: Lanes) -> Lanes:
    x = maximum(x, vanishing_point(x))
    large, small = exp_factors(x, may_be_rough=True)
    e = small_product(large, small)
    above = fma(fma(e + 4, e, fma(x, 4, 6)), e, fma(x, 4, 4))
    below = fma(e + 2, e, 2)
    is_flat = x > 21
    slope = small_product(large * tame_quotient(above, below * below), small)
    return where(is_flat, 1, mended_at_root(slope, MISH_ROOT, x))


@mish.gradient
def mish_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `mish`."""
    return small_product(dy, _mish_slope(x))
