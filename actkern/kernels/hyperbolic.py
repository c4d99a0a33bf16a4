"""sinh and cosh, and the inverses of those and of tanh."""

from math import nan

from ..lanes import Lanes, between, copysign, fma, maximum, primitive, rarely, square_root, where
from ..lanes.rough import quotient, root
from .declaring import activation
from .math.exact import LN2
from .math.exponential import half_exp_plus
from .math.logarithm import log, log1p, ordinary_log1p
from .math.root import half_over_root
from .slopes import HUGE, over_quadratic


@activation
def sinh(x: Lanes) -> Lanes:
    """Hyperbolic sine: ``(e**x - e**-x) / 2``."""
    return copysign(half_exp_plus(abs(x), -1), x)


@sinh.gradient
def sinh_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `sinh`: ``cosh(x)``."""
    return half_exp_plus(abs(x), 1, dy)


@activation
def cosh(x: Lanes) -> Lanes:
    """Hyperbolic cosine: ``(e**x + e**-x) / 2``."""
    return half_exp_plus(abs(x), 1)


@cosh.gradient
def cosh_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `cosh`: ``sinh(x)``."""
    return half_exp_plus(abs(x), -1, dy * copysign(1, x))


@primitive
def _area(a: Lanes, excess: Lanes) -> Lanes:
    """``ln(1 + excess)``, which for a huge `a` is ``ln(2 a)``. A negative `excess` gives NaN."""

    def unusual() -> Lanes:
        return where(a > 1, log(a) + float(LN2), nan)

    return rarely(~between(excess, 0, HUGE), unusual, ordinary_log1p(excess))


@primitive
def _over_leg(dy: Lanes, square: Lanes, x: Lanes) -> Lanes:
    """``dy / sqrt(square)``, where `square` is within 1 of x^2 and may have overflowed."""

    def unusual() -> Lanes:
        return dy / where(abs(x) > HUGE, abs(x), square_root(square))

    return rarely(~between(square, 1 / HUGE, HUGE**2), unusual, dy * half_over_root(0.25 * square))


@activation
def asinh(x: Lanes) -> Lanes:
    """Inverse hyperbolic sine: ``ln(x + sqrt(x**2 + 1))``."""
    a = abs(x)
    return copysign(_area(a, fma(a, quotient(a, 1 + root(fma(a, a, 1))), a)), x)


@asinh.gradient
def asinh_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `asinh`: ``1 / sqrt(x**2 + 1)``."""
    return _over_leg(dy, fma(x, x, 1), x)


@activation
def acosh(x: Lanes) -> Lanes:
    """Inverse hyperbolic cosine: ``ln(x + sqrt(x**2 - 1))``."""
    return _area(x, (x - 1) + root(fma(x, abs(x), -1)))


@acosh.gradient
def acosh_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `acosh`: ``1 / sqrt(x**2 - 1)``."""
    return _over_leg(dy, fma(x, x, -1), x)


@activation
def atanh(x: Lanes) -> Lanes:
    """Inverse hyperbolic tangent: ``ln((1 + x) / (1 - x)) / 2``."""
    a = abs(x)
    return copysign(0.5 * log1p(quotient(a + a, maximum(1 - a, -1))), x)


@atanh.gradient
def atanh_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `atanh`: ``1 / (1 - x**2)``."""
    return over_quadratic(dy, fma(-x, x, 1), x)
