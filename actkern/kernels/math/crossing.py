"""A slope that crosses zero. There its terms cancel, which rough lanes cannot afford."""

from collections.abc import Sequence
from fractions import Fraction

from ...lanes import Lanes, fma, polynomial, rough, where
from .coefficients import ROOT_RADIUS
from .exact import NO_LOW_PART, in_parts


def mended_at_root(
    slope: Lanes, fit: Sequence[float], x: Lanes, low: Lanes | float = NO_LOW_PART
) -> Lanes:
    """Gives the `slope` at x, which near its root is a multiple of the distance from that."""
    if not rough.is_rough(x):
        return slope
    root, *terms = fit
    root_high, root_low = in_parts(Fraction(root), x)
    distance = (x - root_high) + low
    near = fma(distance, polynomial(distance, terms), -root_low * terms[0])
    return where(abs(distance) < ROOT_RADIUS, near, slope)
