"""The S-shaped curves: logistic, tanh and softsign."""

from operator import mul
from typing import Unpack

from ..annotations import Array, Operand, Options
from ..dispatch import op
from ..lanes import Lanes, clamp, fma, maximum, primitive, scalar
from .math import exponential
from .math.exponential import exp_factors, vanishing_point


@scalar
def _logistic(x: Lanes) -> Lanes:
    return exponential.logistic(x)


@primitive
def _logistic_bell(x: Lanes, rate: int = 1) -> Lanes:
    """The slope of ``rate * logistic(rate * x)``. y(1 - y) would be 0 once y rounds to 1."""
    e = mul(*exp_factors(maximum(-abs(x), vanishing_point(x) / rate), rate=rate))
    return e / (fma(e, e + 2, 1) if rate == 1 else fma(e, fma(e, 0.25, 0.5), 0.25))


@primitive
def _tanh_bell(x: Lanes) -> Lanes:
    return _logistic_bell(x, 2)


@scalar
def _logistic_bwd(dy: Lanes, x: Lanes) -> Lanes:
    return dy * _logistic_bell(x)


@scalar
def _logistic_bwd_use_dst(dy: Lanes, y: Lanes) -> Lanes:
    return dy * (y * (1 - y))


@scalar
def _tanh(x: Lanes) -> Lanes:
    return exponential.tanh(x)


@scalar
def _tanh_bwd(dy: Lanes, x: Lanes) -> Lanes:
    return dy * _tanh_bell(x)


@scalar
def _tanh_bwd_use_dst(dy: Lanes, y: Lanes) -> Lanes:
    return dy * ((1 - y) * (1 + y))


@scalar
def _softsign(x: Lanes) -> Lanes:
    x = clamp(x, -1e18, 1e18)  # or an infinite x would give NaN
    return x / (1 + abs(x))


@scalar
def _softsign_bwd(dy: Lanes, x: Lanes) -> Lanes:
    root = 1 / (1 + abs(x))  # squaring first would overflow
    return dy * (root * root)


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


@op(_softsign)
def softsign(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array:
    """Softsign: ``x / (1 + |x|)``.

    >>> softsign([-1.0, 3.0])
    array([-0.5 ,  0.75])
    """
    return softsign.apply((x,), out, options)


@op(_softsign_bwd)
def softsign_bwd(
    dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]
) -> Array:
    """`dy` times the slope of `softsign`: ``1 / (1 + |x|)**2``."""
    return softsign_bwd.apply((dy, x), out, options)
