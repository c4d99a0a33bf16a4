"""Pieces that the gradients of several families share."""

from ..lanes import Lanes, fma, primitive, where


@primitive
def keep_nan(source: Lanes, y: Lanes) -> Lanes:
    """`y`, but NaN where `source` is: a comparison alone would lose it."""
    # All ones is a NaN, which makes this an OR and not the slower blend.
    return where(source != source, source.bits.like(-1).view(y.dtype), y)


@primitive
def gated_slope(large: Lanes, small: Lanes, rise: Lanes) -> Lanes:
    """The slope of ``x * logistic(t)``, from the `exp_factors` of t and ``rise = 1 + x t'``."""
    e = large * small
    return large * ((e + rise) / fma(e, e + 2, 1)) * small
