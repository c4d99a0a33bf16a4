"""Straight between two kinks and flat outside them: the clips and the hard functions."""

from math import inf, nan
from typing import Unpack

from ..annotations import Array, Operand, Options
from ..dispatch import op
from ..lanes import Lanes, Mask, clamp, fma, keep_nan, minimum, scalar, where
from .math.exact import tamed


@scalar
def _clip(x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    return keep_nan(keep_nan(low, high), clamp(x, low, high))


@scalar
def _reachable(bound: Lanes) -> Lanes:
    """NaN, which no x reaches, for a bound that never clips."""
    return where(bound == -inf, nan, bound)


@scalar
def _unless_flat(flat: Mask, dy: Lanes, x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    return keep_nan(x, keep_nan(keep_nan(low, high), where(flat, 0, dy)))


@scalar
def _clip_bwd(dy: Lanes, x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    return _unless_flat((x <= _reachable(low)) | (x > high), dy, x, low, high)


@scalar
def _clip_v2_bwd(dy: Lanes, x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    return _unless_flat((x <= _reachable(low)) | (x >= -_reachable(-high)), dy, x, low, high)


@scalar
def _is_standard(alpha: Lanes, beta: Lanes) -> Mask:
    """These parameters mean exactly (x + 3) / 6, though 1/6 has been rounded."""
    return (alpha == 1 / 6) & (beta == 0.5)


@scalar
def _ramp(x: Lanes, alpha: Lanes, beta: Lanes) -> Lanes:
    return where(_is_standard(alpha, beta), (x + 3) * alpha, fma(alpha, tamed(x, alpha), beta))


@scalar
def _ramp_ends(x: Lanes, alpha: Lanes, beta: Lanes) -> tuple[Lanes, Mask, Mask]:
    """The ramp, and where it is at most 0 and at least 1. x + 3 rounds to 6 short of the kink."""
    v, standard = _ramp(x, alpha, beta), _is_standard(alpha, beta)
    along = where(standard, x, v)
    return v, along <= where(standard, -3, 0), along >= where(standard, 3, 1)


@scalar
def _hardsigmoid(x: Lanes, alpha: Lanes, beta: Lanes) -> Lanes:
    return clamp(_ramp(x, alpha, beta), 0, 1)


@scalar
def _hardsigmoid_bwd(dy: Lanes, x: Lanes, alpha: Lanes, beta: Lanes) -> Lanes:
    v, closed, opened = _ramp_ends(x, alpha, beta)
    return keep_nan(v, where(closed | opened, 0, alpha * dy))


@scalar
def _hardswish(x: Lanes, alpha: Lanes, beta: Lanes) -> Lanes:
    v = _ramp(x, alpha, beta)
    return where(v <= 0, 0, x * minimum(v, 1))


@scalar
def _hardswish_bwd(dy: Lanes, x: Lanes, alpha: Lanes, beta: Lanes) -> Lanes:
    _, closed, opened = _ramp_ends(x, alpha, beta)
    return where(closed, 0, dy * where(opened, 1, _ramp(2 * x, alpha, beta)))


@op(_clip, integers=True)
def clip(
    x: Operand,
    low: Operand | None = None,
    high: Operand | None = None,
    out: Array | None = None,
    **options: Unpack[Options],
) -> Array:
    """Limit to a range: ``min(max(x, low), high)``. An absent bound never clips.

    Integers keep their type when the bounds are integers or absent.

    >>> clip([-2.0, 0.5, 2.0], -1, 1)
    array([-1. ,  0.5,  1. ])
    """
    return clip.apply((x, low, high), out, options)


@op(_clip_bwd)
def clip_bwd(
    dy: Operand,
    x: Operand,
    low: Operand | None = None,
    high: Operand | None = None,
    out: Array | None = None,
    **options: Unpack[Options],
) -> Array:
    """`dy` times the slope of `clip`: 1 if ``low < x <= high``, else 0."""
    return clip_bwd.apply((dy, x, low, high), out, options)


@op(_clip, integers=True)
def clip_v2(
    x: Operand,
    low: Operand | None = None,
    high: Operand | None = None,
    out: Array | None = None,
    **options: Unpack[Options],
) -> Array:
    """`clip` with a slope of 0 at both bounds: ``min(max(x, low), high)``.

    >>> clip_v2([-2.0, 3.0, 8.0], 0, 6)
    array([0., 3., 6.])
    """
    return clip_v2.apply((x, low, high), out, options)


@op(_clip_v2_bwd)
def clip_v2_bwd(
    dy: Operand,
    x: Operand,
    low: Operand | None = None,
    high: Operand | None = None,
    out: Array | None = None,
    **options: Unpack[Options],
) -> Array:
    """`dy` times the slope of `clip_v2`: 1 if ``low < x < high``, else 0."""
    return clip_v2_bwd.apply((dy, x, low, high), out, options)


@op(_clip_v2_bwd)
def clip_v2_bwd_use_dst(
    dy: Operand,
    y: Operand,
    low: Operand | None = None,
    high: Operand | None = None,
    out: Array | None = None,
    **options: Unpack[Options],
) -> Array:
    """`clip_v2_bwd` from the output: the slope is 1 if ``low < y < high``, else 0."""
    return clip_v2_bwd_use_dst.apply((dy, y, low, high), out, options)


@op(_hardsigmoid)
def hardsigmoid(
    x: Operand,
    out: Array | None = None,
    *,
    alpha: Operand = 1 / 6,
    beta: Operand = 0.5,
    **options: Unpack[Options],
) -> Array:
    """A straight-line sigmoid: ``v = alpha * x + beta``, clamped to [0, 1].

    >>> hardsigmoid([-4.0, 0.0, 4.0])
    array([0. , 0.5, 1. ])
    """
    return hardsigmoid.apply((x, alpha, beta), out, options)


@op(_hardsigmoid_bwd)
def hardsigmoid_bwd(
    dy: Operand,
    x: Operand,
    out: Array | None = None,
    *,
    alpha: Operand = 1 / 6,
    beta: Operand = 0.5,
    **options: Unpack[Options],
) -> Array:
    """`dy` times the slope of `hardsigmoid`: `alpha` if ``0 < v < 1``, else 0."""
    return hardsigmoid_bwd.apply((dy, x, alpha, beta), out, options)


@op(_hardswish)
def hardswish(
    x: Operand,
    out: Array | None = None,
    *,
    alpha: Operand = 1 / 6,
    beta: Operand = 0.5,
    **options: Unpack[Options],
) -> Array:
    """A piecewise swish: ``x * hardsigmoid(x)``.

    >>> hardswish([-4.0, 1.5, 4.0])
    array([0.   , 1.125, 4.   ])
    """
    return hardswish.apply((x, alpha, beta), out, options)


@op(_hardswish_bwd)
def hardswish_bwd(
    dy: Operand,
    x: Operand,
    out: Array | None = None,
    *,
    alpha: Operand = 1 / 6,
    beta: Operand = 0.5,
    **options: Unpack[Options],
) -> Array:
    """`dy` times the slope of `hardswish`: 0, then ``2 * alpha * x + beta``, then 1."""
    return hardswish_bwd.apply((dy, x, alpha, beta), out, options)
