"""x^p as e^(p ln x), with the logarithm and the product in two parts, and C99's special values."""

from collections.abc import Callable
from functools import partial, reduce
from math import inf, nan
from operator import and_, or_

import numpy as np

from ...lanes import Lanes, Mask, between, fma, if_any, primitive, rarely, rint, square_root, where
from ...lanes.control import choose
from .exact import NO_LOW_PART, exact_product
from .exponential import product_with_exp, times_exp
from .logarithm import at_ends, decompose, decompose_any, extended_log, is_unusual, split_log

MODERATE = 4  # the largest exponent for which the shorter logarithm will do


def root(x: Lanes) -> Lanes:
    """x^(1/2), which unlike the square root is +0 at -0 and +inf at -inf."""
    return where(x == -inf, inf, abs(square_root(x)))


def times_cube(factor: Lanes, x: Lanes) -> Lanes:
    square, low = exact_product(factor * x, x)
    return fma(square, x, where(abs(low * x) < inf, low * x, NO_LOW_PART))


# Ten times as fast as the general way, and exact wherever the result can be.
COMMON_POWERS: dict[float, Callable[[Lanes, Lanes], Lanes]] = {
    1: lambda factor, x: factor * x,
    2: lambda factor, x: factor * x * x,
    3: times_cube,
    -1: lambda factor, x: factor / x,
    0.5: lambda factor, x: factor * root(x),
    -0.5: lambda factor, x: factor / root(x),
}


@primitive
def is_odd(p: Lanes) -> Mask:
    return (rint(p) == p) & (rint(p * 0.5) != p * 0.5) & (p != 0)


@primitive
def times_power(factor: Lanes, x: Lanes, p: Lanes, p_low: Lanes, odd: Mask) -> Lanes:
    """``factor * x^(p + p_low)``. The caller says if the power is `odd`, as p may be rounded."""
    common = reduce(or_, (p == power for power in COMMON_POWERS)) & (p_low == 0) & (factor != 0)
    moderate = (abs(p) <= MODERATE) & (p != 0)
    y = factor
    for needed, way in ((moderate & ~common, moderate_power), (~moderate, any_power)):
        y = rarely(needed, partial(way, factor, x, p, p_low, odd), y)

    def with_common_powers() -> Lanes:
        result = y
        for power, formula in COMMON_POWERS.items():
            result = rarely(common & (p == power), partial(formula, factor, x), result)
        return result

    return if_any(common, with_common_powers, y)


def signed(factor: Lanes, x: Lanes, p: Lanes, p_low: Lanes, odd: Mask) -> Lanes:
    """`factor` with the sign of the power, or NaN where the power is not real."""
    limits = np.finfo(x.dtype)
    fractional = (rint(p) != p) | ((rint(p_low) != p_low) & (abs(p) < inf))
    flipped = (factor.bits ^ (x.bits & where(odd, -0.0, 0.0).bits)).view(x.dtype)
    negative = between(x, -float(limits.smallest_subnormal), -float(limits.max))
    return where(negative & fractional, nan, flipped)


def moderate_power(factor: Lanes, x: Lanes, p: Lanes, p_low: Lanes, odd: Mask) -> Lanes:
    def power(factor: Lanes, log: Lanes, log_low: Lanes) -> Lanes:
        rest = p * log_low
        t = fma(p, log, rest)
        low = fma(p, log, -t) + rest
        low = if_any(p_low != 0, lambda: fma(p_low, log + log_low, low), low)
        return times_exp(factor, t, low)

    def careful() -> Lanes:
        log, log_low = split_log(*decompose_any(abs(x)))
        return power(signed(factor, x, p, p_low, odd), at_ends(abs(x), log), log_low)

    return choose(is_unusual(x), careful, lambda: power(factor, *split_log(*decompose(x))), False)


def any_power(factor: Lanes, x: Lanes, p: Lanes, p_low: Lanes, odd: Mask) -> Lanes:
    return times_exp(signed(factor, x, p, p_low, odd), *power_exponent(x, p, p_low))


@primitive
def mend_overflow(
    y: Lanes,
    slope: Lanes,
    dy: Lanes,
    alpha: Lanes,
    p: Lanes,
    x: Lanes,
    q: Lanes,
    q_low: Lanes,
    odd: Mask,
) -> Lanes:
    """`y`, or ``dy * alpha * p * x^(q + q_low)`` where the `slope`, which lacks dy, overflowed."""

    def mended() -> Lanes:
        is_finite = reduce(and_, (abs(each) < inf for each in (dy, alpha, p, x)))
        factors = signed(dy, x, q, q_low, odd), alpha, p
        exact = partial(product_with_exp, factors)
        is_mendable = overflows & is_finite & ((x != 0) | (q >= 0))
        return rarely(is_mendable, lambda: exact(*power_exponent(x, q, q_low)), y)

    overflows = (abs(slope) == inf) | (abs(alpha * p) == inf)
    return if_any(overflows, mended, y)


def power_exponent(x: Lanes, p: Lanes, p_low: Lanes) -> tuple[Lanes, Lanes]:
    """``(p + p_low) ln |x|`` in two parts."""
    log, log_low = extended_log(abs(x))
    t, low = exact_product(p, log)
    low = fma(p, log_low, fma(p_low, log, low))
    is_one = (p == 0) | (abs(x) == 1)
    low = where(~is_one & (abs(t) < 2000), low, 0)
    return where(is_one, 0, t), low
