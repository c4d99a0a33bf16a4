"""Straight between two kinks and flat outside them: the clips and the hard functions."""

from math import inf

from ..lanes import (
    Lanes,
    Mask,
    clamp,
    either_is_nan,
    fma,
    keep_nan,
    maximum,
    minimum,
    nan_where,
    primitive,
    scalar,
    where,
)
from ..lanes.control import choose
from ..lanes.values import aligned, joined
from .declaring import Lower, Parameter, Upper, activation, activation_with
from .math.exact import tamed


@scalar
def _reachable(bound: Lanes) -> Lanes:
    """NaN, which no x reaches, for a bound that never clips."""
    return nan_where(bound == -inf, bound)


@scalar
def _unless_flat(flat: Mask, dy: Lanes, x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    return nan_where(either_is_nan(x, abs(low) + abs(high)), where(flat, 0, dy))


@activation_with(keeps_integers=True, chooses=True)
def clip(x: Lanes, low: Lower = None, high: Upper = None) -> Lanes:
    """Limit to a range: ``min(max(x, low), high)``. An absent bound never clips.

    Integers keep their type when the bounds are integers or absent.

    >>> clip([-2.0, 0.5, 2.0], -1, 1)
    array([-1. ,  0.5,  1. ])
    """
    return keep_nan(keep_nan(low, high), clamp(x, low, high))


@clip.gradient
def clip_bwd(dy: Lanes, x: Lanes, low: Lower, high: Upper) -> Lanes:
    """`dy` times the slope of `clip`: 1 if ``low < x <= high``, else 0."""
    return _unless_flat((x <= _reachable(low)) | (x > high), dy, x, low, high)


# What the slope for x does not take goes to the bound that gives the value.
clip.gradient_for("low")(lambda dy, x, low, high: where((x <= low) & (low <= high), dy, 0))
clip.gradient_for("high")(lambda dy, x, low, high: where(maximum(x, low) > high, dy, 0))


@activation_with(keeps_integers=True, chooses=True)
def clip_v2(x: Lanes, low: Lower = None, high: Upper = None) -> Lanes:
    """`clip` with a slope of 0 at both bounds: ``min(max(x, low), high)``.

    >>> clip_v2([-2.0, 3.0, 8.0], 0, 6)
    array([0., 3., 6.])
    """
    return clip(x, low, high)


@clip_v2.gradient
def clip_v2_bwd(dy: Lanes, x: Lanes, low: Lower, high: Upper) -> Lanes:
    """`dy` times the slope of `clip_v2`: 1 if ``low < x < high``, else 0."""
    return _unless_flat((x <= _reachable(low)) | (x >= -_reachable(-high)), dy, x, low, high)


@clip_v2.gradient_from_output()
def clip_v2_bwd_use_dst(dy: Lanes, y: Lanes, low: Lower, high: Upper) -> Lanes:
    """`clip_v2_bwd` from the output: the slope is 1 if ``low < y < high``, else 0."""
    return clip_v2_bwd(dy, y, low, high)


clip_v2.gradient_for("low")(lambda dy, x, low, high: where((x <= low) & (low < high), dy, 0))
clip_v2.gradient_for("high")(lambda dy, x, low, high: where(maximum(x, low) >= high, dy, 0))


@primitive
def _ramp(x: Lanes, alpha: Lanes, beta: Lanes) -> tuple[Lanes, Mask, Mask, Lanes]:
    """``v = alpha * x + beta``; where it is at most 0, and at least 1; and the slope of ``x v``."""
    x = aligned(x, alpha, beta)[0]

    def plain(x: Lanes) -> Lanes:
        v = fma(alpha, x, beta)
        return joined(aligned(v, v, x.like(0), x.like(1), fma(alpha, x, v)))

    def standard() -> Lanes:
        # The defaults mean exactly (x + 3) / 6, and x + 3 rounds to 6 short of the kink.
        return joined(aligned((x + 3) * alpha, x, x.like(-3), x.like(3), (x + x + 3) * alpha))

    def special() -> Lanes:
        is_standard = aligned((alpha == 1 / 6) & (beta == 0.5), x)[0]

        def mixed() -> Lanes:
            return where(is_standard, standard(), plain(tamed(x, alpha)))

        return choose(~is_standard, mixed, standard)

    # The five values travel through the branches as one.
    is_special = (alpha == 1 / 6) | (alpha == 0)
    v, along, start, end, slope = choose(is_special, special, lambda: plain(x)).split(len(x.parts))
    return v, along <= start, along >= end, slope


@scalar
def _on_ramp(term: Lanes, x: Lanes, alpha: Lanes, beta: Lanes) -> Lanes:
    v, closed, opened, _ = _ramp(x, alpha, beta)
    return keep_nan(v, where(closed | opened, 0, term))


@activation
def hardsigmoid(x: Lanes, *, alpha: Parameter = 1 / 6, beta: Parameter = 0.5) -> Lanes:
    """A straight-line sigmoid: ``v = alpha * x + beta``, clamped to [0, 1].

    >>> hardsigmoid([-4.0, 0.0, 4.0])
    array([0. , 0.5, 1. ])
    """
    return clamp(_ramp(x, alpha, beta)[0], 0, 1)


@hardsigmoid.gradient
def hardsigmoid_bwd(dy: Lanes, x: Lanes, *, alpha: Parameter, beta: Parameter) -> Lanes:
    """`dy` times the slope of `hardsigmoid`: `alpha` if ``0 < v < 1``, else 0."""
    return _on_ramp(alpha * dy, x, alpha, beta)


hardsigmoid.gradient_for("alpha")(lambda dy, x, alpha, beta: _on_ramp(dy * x, x, alpha, beta))
hardsigmoid.gradient_for("beta")(lambda dy, x, alpha, beta: _on_ramp(dy, x, alpha, beta))


@activation
def hardswish(x: Lanes, *, alpha: Parameter = 1 / 6, beta: Parameter = 0.5) -> Lanes:
    """A piecewise swish: ``x * hardsigmoid(x)``.

    >>> hardswish([-4.0, 1.5, 4.0])
    array([0.   , 1.125, 4.   ])
    """
    v = _ramp(x, alpha, beta)[0]
    return where(v <= 0, 0, x * minimum(v, 1))


@hardswish.gradient
def hardswish_bwd(dy: Lanes, x: Lanes, *, alpha: Parameter, beta: Parameter) -> Lanes:
    """`dy` times the slope of `hardswish`: 0, then ``2 * alpha * x + beta``, then 1."""
    _, closed, opened, slope = _ramp(x, alpha, beta)
    return where(closed, 0, dy * where(opened, 1, slope))


hardswish.gradient_for("alpha")(lambda dy, x, alpha, beta: _on_ramp(dy * x * x, x, alpha, beta))
hardswish.gradient_for("beta")(lambda dy, x, alpha, beta: _on_ramp(dy * x, x, alpha, beta))
