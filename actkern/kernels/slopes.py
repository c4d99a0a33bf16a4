"""Pieces that the gradients of several families share."""

from ..lanes import Lanes, copysign, fma, primitive, rarely, small_product
from ..lanes.rough import tame_quotient

HUGE = 2.0**60  # beside it 1 is lost in any precision, and its square still fits


@primitive
def gated_slope(large: Lanes, small: Lanes, rise: Lanes) -> Lanes:
    """The slope of ``x * logistic(t)``, from the `exp_factors` of t and ``rise = 1 + x t'``."""
    e = small_product(large, small)
    return small_product(large * tame_quotient(e + rise, fma(e, e + 2, 1)), small)


@primitive
def over_quadratic(dy: Lanes, quadratic: Lanes, x: Lanes) -> Lanes:
    """``dy / quadratic``. That leads with x^2 or -x^2, and may have overflowed."""
    return rarely(abs(x) > HUGE, lambda: dy / abs(x) / copysign(x, quadratic), dy / quadratic)
