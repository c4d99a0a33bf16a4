"""Division by a square root, by Newton's method: the two instructions would queue for one unit."""

from math import inf

import numpy as np

from ...lanes import Lanes, between, fma, primitive, rarely, square_root, where
from .exponential import exponent_bias


@primitive
def over_twice_root(dy: Lanes, x: Lanes) -> Lanes:
    """``dy / (2 * sqrt(x))``."""
    limits = np.finfo(x.dtype)
    # A float's bits are nearly its logarithm, so halving and negating them is within 3.5%.
    mirror = int((1.5 * exponent_bias(x) - 1.0674) * 2**limits.nmant)
    y = (mirror - (x.bits >> 1)).view(x.dtype)
    for _ in range(x.precision // 32):  # each triples the digits, and the last step doubles them
        miss = fma(-(x * y), y, 0.25)
        y = fma(y * miss, fma(miss, 6, 2), y)
    y = fma(y + y, fma(-(x * y), y, 0.25), y)
    tiny, least = float(limits.smallest_normal), float(limits.smallest_subnormal)

    def unusual() -> Lanes:
        # Zero and infinity give each other, and differ in just infinity's bits. All ones is a NaN.
        edge = where(x >= 0, x.bits ^ x.like(inf).bits, x.bits.like(-1)).view(x.dtype)
        return rarely(between(x, least, tiny), lambda: 0.5 / square_root(x), edge)

    return dy * rarely(~between(x, tiny, float(limits.max)), unusual, y)


@primitive
def over_root(dy: Lanes, x: Lanes) -> Lanes:
    """``dy / sqrt(x)``, for an x that is not subnormal when quartered."""
    return over_twice_root(dy, 0.25 * x)
