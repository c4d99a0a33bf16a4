"""The S-shaped curves: logistic and tanh."""

from typing import Unpack

from ..annotations import Array, Operand, Options
from ..dispatch import op
from ..lanes import Lanes, copysign, maximum, minimum, scalar
from .math import exponential
from .math.exponential import exp_factors, expm1, vanishing_point


@scalar
def _logistic(x: Lanes) -> Lanes:
    return exponential.logistic(x)


@scalar
def _logistic_slope(x: Lanes) -> Lanes:
    # y(1 - y) would be 0 once y rounds to 1.
    large, small = exp_factors(maximum(-abs(x), vanishing_point(x)))
    e = large * small
    return e / ((1 + e) * (1 + e))


@scalar
def _logistic_bwd(dy: Lanes, x: Lanes) -> Lanes:
    return dy * _logistic_slope(x)


@scalar
def _logistic_bwd_use_dst(dy: Lanes, y: Lanes) -> Lanes:
    return dy * (y * (1 - y))


@scalar
def _tanh(x: Lanes) -> Lanes:
    growth = expm1(2 * minimum(abs(x), 20))
    return copysign(growth / (growth + 2), x)


@scalar
def _tanh_bwd(dy: Lanes, x: Lanes) -> Lanes:
    return dy * (4 * _logistic_slope(2 * x))


@scalar
def _tanh_bwd_use_dst(dy: Lanes, y: Lanes) -> Lanes:
    return dy * ((1 - y) * (1 + y))


@op(_logistic)
def logistic(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array:
    """The logistic sigmoid: ``1 / (1 + e**-x)``.

    >>> logistic([0.0, 2.0]).round(3)
    array([0.5  , 0.881])
    """
    return logistic.apply((x,), out, options)


@op(_logistic_bwd)
def logistic_bwd(
    dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]
) -> Array:
    """`dy` times the slope of `logistic`: ``logistic(x) * logistic(-x)``."""
    return logistic_bwd.apply((dy, x), out, options)


@op(_logistic_bwd_use_dst)
def logistic_bwd_use_dst(
    dy: Operand, y: Operand, out: Array | None = None, **options: Unpack[Options]
) -> Array:
    """`logistic_bwd` from the output: the slope is ``y * (1 - y)``."""
    return logistic_bwd_use_dst.apply((dy, y), out, options)


@op(_tanh)
def tanh(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array:
    """Hyperbolic tangent: ``(e**x - e**-x) / (e**x + e**-x)``.

    >>> tanh([-1.0, 30.0]).round(3)
    array([-0.762,  1.   ])
    """
    return tanh.apply((x,), out, options)


@op(_tanh_bwd)
def tanh_bwd(
    dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]
) -> Array:
    """`dy` times the slope of `tanh`: ``1 / cosh(x)**2``."""
    return tanh_bwd.apply((dy, x), out, options)


@op(_tanh_bwd_use_dst)
def tanh_bwd_use_dst(
    dy: Operand, y: Operand, out: Array | None = None, **options: Unpack[Options]
) -> Array:
    """`tanh_bwd` from the output: the slope is ``(1 - y) * (1 + y)``."""
    return tanh_bwd_use_dst.apply((dy, y), out, options)
