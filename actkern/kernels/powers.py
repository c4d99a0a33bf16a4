"""exp, log, their forms near zero, and pow."""

from math import inf

from ..lanes import Lanes, copysign, full_like, rint, where
from .declaring import Parameter, activation
from .math import exponential, logarithm
from .math.exact import NO_LOW_PART
from .math.power import is_odd, mend_overflow, times_power


@activation
def exp(x: Lanes) -> Lanes:
    """The exponential: ``e**x``.

    >>> exp([0.0, 1.0]).round(3)
    array([1.   , 2.718])
    """
    return exponential.exp(x)


@exp.gradient
def exp_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `exp`: ``e**x``."""
    return exponential.exp(x, NO_LOW_PART, dy)


@exp.gradient_from_output()
def exp_bwd_use_dst(dy: Lanes, y: Lanes) -> Lanes:
    """`exp_bwd` from the output: the slope is `y`."""
    return dy * y


@activation
def log(x: Lanes) -> Lanes:
    """The natural logarithm: ``ln(x)``.

    >>> log([0.0, 1.0, 10.0]).round(3)
    array([ -inf, 0.   , 2.303])
    """
    return logarithm.log(x)


@log.gradient
def log_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `log`: ``1 / x``."""
    return dy / x


@activation
def expm1(x: Lanes) -> Lanes:
    """The exponential less one, accurate near 0: ``e**x - 1``.

    >>> expm1([1e-20])
    array([1.e-20])
    """
    return copysign(exponential.expm1(x), x)


@expm1.gradient
def expm1_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `expm1`: ``e**x``."""
    return exp_bwd(dy, x)


@activation
def log1p(x: Lanes) -> Lanes:
    """The logarithm of one more, accurate near 0: ``ln(1 + x)``.

    >>> log1p([1e-20])
    array([1.e-20])
    """
    return logarithm.log1p(x)


@log1p.gradient
def log1p_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `log1p`: ``1 / (1 + x)``."""
    return dy / (1 + x)


@activation
def pow(x: Lanes, exponent: Parameter, *, alpha: Parameter = 1.0) -> Lanes:
    """A power: ``alpha * x**exponent``, with C99's special values.

    >>> pow([-2.0, 3.0], 3)
    array([-8., 27.])
    """
    return times_power(alpha, x, exponent, full_like(exponent, 0), is_odd(exponent))


@pow.gradient
def pow_bwd(dy: Lanes, x: Lanes, exponent: Parameter, *, alpha: Parameter) -> Lanes:
    """`dy` times the slope of `pow`: ``alpha * exponent * x**(exponent - 1)``, or 0 for x**0."""
    # p - 1 is kept in two parts: the power multiplies its rounding error by ln x.
    p, lower = exponent, exponent - 1
    lower_low = where(abs(p) > 1, (p - lower) - 1, p - (lower + 1))
    odd = (rint(p) == p) & (abs(p) < inf) & ~is_odd(p)
    slope = where(p == 0, 0, times_power(alpha * p, x, lower, lower_low, odd))
    return mend_overflow(dy * slope, slope, dy, alpha, p, x, lower, lower_low, odd)


@pow.gradient_for("exponent")
def _pow_for_exponent(dy: Lanes, x: Lanes, exponent: Lanes, alpha: Lanes) -> Lanes:
    return where((x == 0) & (exponent >= 0), 0, dy * pow(x, exponent, alpha) * log(x))


pow.gradient_for("alpha")(lambda dy, x, exponent, alpha: pow(x, exponent, dy))
