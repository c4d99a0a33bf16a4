"""Division by a square root. Both would queue for one unit, so float32 uses Newton's method."""

import numpy as np

from ...lanes import Lanes, between, fma, primitive, rarely, square_root, where

# Halving a float's bits and negating them about this point gives 1 / (2 sqrt(x)) within 3.5%.
MIRROR, EXPONENT_BITS = 0x5EB76000, 0x7F800000


@primitive
def over_twice_root(dy: Lanes, x: Lanes) -> Lanes:
    """``dy / (2 * sqrt(x))``."""
    if x.precision != 32:
        return dy / (2 * square_root(x))
    y = (MIRROR - (x.bits >> 1)).view(x.dtype)
    miss = fma(-(x * y), y, 0.25)
    y = fma(y * miss, fma(miss, 6, 2), y)
    y = fma(y + y, fma(-(x * y), y, 0.25), y)

    limits = np.finfo(x.dtype)
    tiny, least = float(limits.smallest_normal), float(limits.smallest_subnormal)

    def unusual() -> Lanes:
        # Zero and infinity give each other, and differ in just these bits. All ones is a NaN.
        edge = where(x >= 0, x.bits ^ EXPONENT_BITS, x.bits.like(-1)).view(x.dtype)
        return rarely(between(x, least, tiny), lambda: 0.5 / square_root(x), edge)

    return dy * rarely(~between(x, tiny, float(limits.max)), unusual, y)
