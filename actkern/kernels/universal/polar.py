"""The length and the angle of a point in the plane, for coordinates of any size."""

from math import inf, pi

import numpy as np

from ...lanes import Lanes, Mask, between, copysign, fma, maximum, rarely, square_root, where
from ..math.angles import arc_of_ratio
from ..math.exact import unit_scale
from .logic import signbit


def hypot(x: Lanes, y: Lanes) -> Lanes:
    def rescaled() -> Lanes:
        scale, square = _scale_and_square(x, y)
        return where((abs(x) == inf) | (abs(y) == inf), inf, square_root(square) / scale)

    square = fma(x, x, y * y)
    return rarely(_is_extreme(square), rescaled, square_root(square))


def hypot_slope(dy: Lanes, x: Lanes, other: Lanes) -> Lanes:
    """It is 0 at the origin, like that of `abs`."""
    scale, square = _scale_and_square(x, other)
    return where(square == 0, 0, dy * (x * scale / square_root(square)))


def arctan2(y: Lanes, x: Lanes) -> Lanes:
    rise, run = abs(y), abs(x)

    def rescaled() -> Lanes:
        scale, is_diagonal = unit_scale(maximum(rise, run)), rise == run
        # Two infinities are a diagonal too, but two zeros lie along the axis.
        up = where(is_diagonal & (rise > 0), 1, rise * scale)
        return arc_of_ratio(up, where(is_diagonal, 1, run * scale))

    arc = rarely(_is_extreme(rise + run), rescaled, arc_of_ratio(rise, run))
    return copysign(where(signbit(x), pi - arc, arc), y)


def arctan2_for_y(dy: Lanes, y: Lanes, x: Lanes) -> Lanes:
    scale, square = _scale_and_square(x, y)
    return where((square == 0) | (square == inf), 0, dy * (x * scale / square * scale))


def arctan2_for_x(dy: Lanes, y: Lanes, x: Lanes) -> Lanes:
    return arctan2_for_y(-dy, x, y)


def _is_extreme(size: Lanes) -> Mask:
    """Has it overflowed, or might a part of it have lost bits as a subnormal number?"""
    limits = np.finfo(size.dtype)
    return ~between(size, float(limits.smallest_normal / limits.eps), float(limits.max))


def _scale_and_square(x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    """A power of two that brings the point near the unit circle, and its squared length there."""
    scale = unit_scale(maximum(abs(x), abs(y)))
    x, y = x * scale, y * scale
    return scale, fma(x, x, y * y)
