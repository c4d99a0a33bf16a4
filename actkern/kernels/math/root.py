"""Roots by Newton's method. A square root and a division would queue for one unit."""

from math import inf

import numpy as np

from ...lanes import (
    Lanes,
    between,
    copysign,
    fma,
    polynomial,
    primitive,
    rarely,
    square_root,
    where,
)
from .reduction import LIFT, exponent_bias


def half_over_root(x: Lanes) -> Lanes:
    """``1 / (2 * sqrt(x))``, for a positive normal x."""
    # A float's bits are nearly its logarithm, so halving and negating them is within 3.5%.
    mirror = int((1.5 * exponent_bias(x) - 1.0674) * 2 ** np.finfo(x.dtype).nmant)
    y = (mirror - (x.bits >> 1)).view(x.dtype)
    for _ in range(x.precision // 32):  # each triples the digits, and the last step doubles them
        miss = fma(-(x * y), y, 0.25)
        y = fma(y * miss, fma(miss, 6, 2), y)
    return fma(y + y, fma(-(x * y), y, 0.25), y)


@primitive
def over_twice_root(dy: Lanes, x: Lanes) -> Lanes:
    """``dy / (2 * sqrt(x))``."""
    limits = np.finfo(x.dtype)
    tiny, least = float(limits.smallest_normal), float(limits.smallest_subnormal)

    def unusual() -> Lanes:
        # Zero and infinity give each other, and differ in just infinity's bits. All ones is a NaN.
        edge = where(x >= 0, x.bits ^ x.like(inf).bits, x.bits.like(-1)).view(x.dtype)
        return rarely(between(x, least, tiny), lambda: 0.5 / square_root(x), edge)

    return dy * rarely(~between(x, tiny, float(limits.max)), unusual, half_over_root(x))


@primitive
def over_root(dy: Lanes, x: Lanes) -> Lanes:
    """``dy / sqrt(x)``, for an x that is not subnormal when quartered."""
    return over_twice_root(dy, 0.25 * x)


def cube_root(x: Lanes) -> Lanes:
    """Exact for a perfect cube."""
    a, limits = abs(x), np.finfo(x.dtype)

    def unusual() -> Lanes:
        return where((a > 0) & (a < 1), _ordinary_cube_root(a * 2.0**120) * 2.0**-40, a)

    is_ordinary = between(a, float(limits.smallest_normal) * LIFT, float(limits.max))
    return copysign(rarely(~is_ordinary, unusual, _ordinary_cube_root(a)), x)


def _ordinary_cube_root(a: Lanes) -> Lanes:
    """By way of ``y = a^(-1/3)``, which needs no division."""
    half = a.precision // 2
    third = (a.view(f"u{a.dtype.itemsize}") >> half) * (2**half // 3)
    mirror = int((4 / 3 * exponent_bias(a) - 0.0662) * 2 ** np.finfo(a.dtype).nmant)
    y = (mirror - third).view(a.dtype)
    for _ in range(a.precision // 32):  # each quadruples the digits, and the last step doubles them
        miss = fma(-(a * y), y * y, 1)
        y = fma(y * miss, polynomial(miss, (1 / 3, 2 / 9, 14 / 81)), y)
    square = y * y
    root = a * square
    return fma(fma(-(root * root), root, a), square * (1 / 3), root)
