"""Pieces that the gradients of several families share."""

from ..lanes import Lanes, fma, primitive


@primitive
def gated_slope(large: Lanes, small: Lanes, rise: Lanes) -> Lanes:
    """The slope of ``x * logistic(t)``, from the `exp_factors` of t and ``rise = 1 + x t'``."""
    e = large * small
    return large * ((e + rise) / fma(e, e + 2, 1)) * small
