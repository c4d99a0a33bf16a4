"""exp, log, their forms near zero, and pow."""

from math import inf
from typing import Unpack

from ..annotations import Array, Operand, Options
from ..dispatch import op
from ..lanes import Lanes, full_like, rint, scalar, where
from .math import exponential, logarithm
from .math.power import is_odd, times_power


@scalar
def _exp(x: Lanes) -> Lanes:
    return exponential.exp(x)


@scalar
def _exp_bwd(dy: Lanes, x: Lanes) -> Lanes:
    return dy * exponential.exp(x)


@scalar
def _exp_bwd_use_dst(dy: Lanes, y: Lanes) -> Lanes:
    return dy * y


@scalar
def _log(x: Lanes) -> Lanes:
    return logarithm.log(x)


@scalar
def _log_bwd(dy: Lanes, x: Lanes) -> Lanes:
    return dy / x


@scalar
def _expm1(x: Lanes) -> Lanes:
    return exponential.times_expm1(1, x)


@scalar
def _log1p(x: Lanes) -> Lanes:
    return logarithm.log1p(x)


@scalar
def _log1p_bwd(dy: Lanes, x: Lanes) -> Lanes:
    return dy / (1 + x)


@scalar
def _pow(x: Lanes, p: Lanes, alpha: Lanes) -> Lanes:
    return times_power(alpha, x, p, full_like(p, 0), is_odd(p))


@scalar
def _pow_bwd(dy: Lanes, x: Lanes, p: Lanes, alpha: Lanes) -> Lanes:
    # p - 1 is kept in two parts: the power multiplies its rounding error by ln x.
    lower = p - 1
    lower_low = where(abs(p) > 1, (p - lower) - 1, p - (lower + 1))
    odd = (rint(p) == p) & (abs(p) < inf) & ~is_odd(p)
    return dy * where(p == 0, 0, times_power(alpha * p, x, lower, lower_low, odd))


@op(_exp)
def exp(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array:
    """The exponential: ``e**x``.

    >>> exp([0.0, 1.0]).round(3)
    array([1.   , 2.718])
    """
    return exp.apply((x,), out, options)


@op(_exp_bwd)
def exp_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array:
    """`dy` times the slope of `exp`: ``e**x``."""
    return exp_bwd.apply((dy, x), out, options)


@op(_exp_bwd_use_dst)
def exp_bwd_use_dst(
    dy: Operand, y: Operand, out: Array | None = None, **options: Unpack[Options]
) -> Array:
    """`exp_bwd` from the output: the slope is `y`."""
    return exp_bwd_use_dst.apply((dy, y), out, options)


@op(_log)
def log(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array:
    """The natural logarithm: ``ln(x)``.

    >>> log([0.0, 1.0, 10.0]).round(3)
    array([ -inf, 0.   , 2.303])
    """
    return log.apply((x,), out, options)


@op(_log_bwd)
def log_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array:
    """`dy` times the slope of `log`: ``1 / x``."""
    return log_bwd.apply((dy, x), out, options)


@op(_expm1)
def expm1(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array:
    """The exponential less one, accurate near 0: ``e**x - 1``.

    >>> expm1([1e-20])
    array([1.e-20])
    """
    return expm1.apply((x,), out, options)


@op(_exp_bwd)
def expm1_bwd(
    dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]
) -> Array:
    """`dy` times the slope of `expm1`: ``e**x``."""
    return expm1_bwd.apply((dy, x), out, options)


@op(_log1p)
def log1p(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array:
    """The logarithm of one more, accurate near 0: ``ln(1 + x)``.

    >>> log1p([1e-20])
    array([1.e-20])
    """
    return log1p.apply((x,), out, options)


@op(_log1p_bwd)
def log1p_bwd(
    dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]
) -> Array:
    """`dy` times the slope of `log1p`: ``1 / (1 + x)``."""
    return log1p_bwd.apply((dy, x), out, options)


@op(_pow)
def pow(
    x: Operand,
    exponent: Operand,
    out: Array | None = None,
    *,
    alpha: Operand = 1.0,
    **options: Unpack[Options],
) -> Array:
    """A power: ``alpha * x**exponent``, with C99's special values.

    >>> pow([-2.0, 3.0], 3)
    array([-8., 27.])
    """
    return pow.apply((x, exponent, alpha), out, options)


@op(_pow_bwd)
def pow_bwd(
    dy: Operand,
    x: Operand,
    exponent: Operand,
    out: Array | None = None,
    *,
    alpha: Operand = 1.0,
    **options: Unpack[Options],
) -> Array:
    """`dy` times the slope of `pow`: ``alpha * exponent * x**(exponent - 1)``, or 0 for x**0."""
    return pow_bwd.apply((dy, x, exponent, alpha), out, options)
