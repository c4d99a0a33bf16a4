"""x times a logistic-like gate of x: swish and mish."""

from typing import Unpack

from ..annotations import Array, Operand, Options
from ..dispatch import op
from ..lanes import Lanes, fma, maximum, minimum, primitive, scalar, where
from .math.exact import scaled_exponent
from .math.exponential import decay_plus, exp_factors, vanishing_point, with_left_tail
from .math.piecewise import step, tabulated
from .math.tables import MISH_BWD, SWISH_BWD
from .slopes import gated_slope


@scalar
def _swish(x: Lanes, alpha: Lanes) -> Lanes:
    t, low = scaled_exponent(x, alpha)
    return with_left_tail(x / decay_plus(minimum(t, 40), 1, low), x, t, low)


@primitive
@tabulated(SWISH_BWD, step)
def _swish_slope(t: Lanes, low: Lanes) -> Lanes:
    t = maximum(t, vanishing_point(t))
    return where(t > 43, 1, gated_slope(*exp_factors(t, low), (1 + t) + low))


@scalar
def _swish_bwd(dy: Lanes, x: Lanes, alpha: Lanes) -> Lanes:
    t, low = scaled_exponent(x, alpha)
    return dy * _swish_slope(t, low)


@scalar
def _mish(x: Lanes) -> Lanes:
    # tanh(ln(1 + e^x)) = 1 / (v + 1/(4v)), with v = e^-x + 1/2.
    v = decay_plus(minimum(x, 40), 0.5)
    return with_left_tail(x / (v + 0.25 / v), x, x)


@primitive
@tabulated(MISH_BWD)
def _mish_slope(x: Lanes) -> Lanes:
    x = maximum(x, vanishing_point(x))
    large, small = exp_factors(x)
    e = large * small
    above = fma(fma(e + 4, e, fma(x, 4, 6)), e, fma(x, 4, 4))
    below = fma(e + 2, e, 2)
    return where(x > 21, 1, large * (above / (below * below)) * small)


@scalar
def _mish_bwd(dy: Lanes, x: Lanes) -> Lanes:
    return dy * _mish_slope(x)


@op(_swish)
def swish(
    x: Operand, out: Array | None = None, *, alpha: Operand = 1.0, **options: Unpack[Options]
) -> Array:
    """Swish, or SiLU: ``x * logistic(alpha * x)``.

    >>> swish([-1.0, 2.0]).round(3)
    array([-0.269,  1.762])
    """
    return swish.apply((x, alpha), out, options)


@op(_swish_bwd)
def swish_bwd(
    dy: Operand,
    x: Operand,
    out: Array | None = None,
    *,
    alpha: Operand = 1.0,
    **options: Unpack[Options],
) -> Array:
    """`dy` times the slope of `swish`.

    That is ``s + t * s * (1 - s)``, with ``s = logistic(t)`` and ``t = alpha * x``.
    """
    return swish_bwd.apply((dy, x, alpha), out, options)


@op(_mish)
def mish(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array:
    """Mish: ``x * tanh(ln(1 + e**x))``.

    >>> mish([-1.0, 2.0]).round(3)
    array([-0.303,  1.944])
    """
    return mish.apply((x,), out, options)


@op(_mish_bwd)
def mish_bwd(
    dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]
) -> Array:
    """`dy` times the slope of `mish`."""
    return mish_bwd.apply((dy, x), out, options)
