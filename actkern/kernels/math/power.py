"""x^p as e^(p ln x), with the logarithm and the product in two parts, and C99's special values."""

from math import inf, nan

from ...lanes import Lanes, Mask, copysign, fma, primitive, rint, where
from .exact import exact_product
from .exponential import times_exp
from .logarithm import extended_log


@primitive
def is_odd(p: Lanes) -> Mask:
    return (rint(p) == p) & (rint(p * 0.5) != p * 0.5) & (p != 0)


@primitive
def times_power(factor: Lanes, x: Lanes, p: Lanes, p_low: Lanes, odd: Mask) -> Lanes:
    """``factor * x^(p + p_low)``. The caller says if that is an `odd` power, as p may be rounded."""
    log, log_low = extended_log(abs(x))
    t, low = exact_product(p, log)
    low = fma(p, log_low, fma(p_low, log, low))
    is_one = (p == 0) | (abs(x) == 1)
    low = where(~is_one & (abs(t) < 2000), low, 0)
    signed = where(odd, factor * copysign(x.like(1), x), factor)
    y = times_exp(signed, where(is_one, 0, t), low, precise=True)
    fractional = (rint(p) != p) | ((rint(p_low) != p_low) & (abs(p) < inf))
    return where(fractional & (x < 0) & (x > -inf), nan, y)
