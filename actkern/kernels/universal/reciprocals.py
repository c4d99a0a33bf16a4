"""A quotient by a divisor that serves many elements, as products with its reciprocal.

The reciprocal is held in two parts, so the quotient is rounded only once, from a value with almost
twice the precision. Both parts have the divisor's sign and neither is 0, so that zeros and
infinities come out as a division gives them, with no test.
"""

import numpy as np

from ...lanes import Lanes, fma, where
from ...lanes.operations import small_product


def scale_for(divisor: Lanes) -> Lanes:
    """Gives the power of two that both operands take, so that the reciprocal is well in range.

    A dividend that this takes out of range has a quotient that is out of range too.
    """
    quarter = np.finfo(divisor.dtype).maxexp // 4  # of the positive exponents
    lift, size = 2.0 ** (2 * quarter), abs(divisor)
    return where(size < 1 / lift, lift, where(size > 2.0 ** (3 * quarter), 1 / lift, 1))


def high_part(divisor: Lanes, scale: Lanes) -> Lanes:
    """Gives the number next to the scaled divisor's reciprocal, on the side of 0."""
    scaled = divisor * scale
    nearest = 1 / scaled
    return where(fma(-nearest, scaled, 1) <= 0, (nearest.bits - 1).view(nearest.dtype), nearest)


def low_part(divisor: Lanes, scale: Lanes, high: Lanes) -> Lanes:
    """Gives what `high` lacks. For a divisor of 0 or infinity, that is `high` again."""
    scaled = divisor * scale
    shortfall = fma(-high, scaled, 1)
    return where(shortfall > 0, shortfall / scaled, high)


def quotient(dividend: Lanes, scale: Lanes, high: Lanes, low: Lanes) -> Lanes:
    scaled = dividend * scale
    return fma(scaled, high, small_product(scaled, low))
