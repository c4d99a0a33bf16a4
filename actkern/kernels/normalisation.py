"""Sums, softmax and their gradients, as programs over a row. Inputs after the operands are masks."""

from functools import reduce
from math import inf, nan
from operator import and_

from ..lanes import Lanes, Mask, copysign, fma, maximum, rarely, where
from ..targets.row import Row, Value
from .math.exponential import LIFT, exp, lifted_exp, vanishing_point
from .math.logarithm import log1p


def total(row: Row) -> None:
    row.write(row.sum(lambda: row.read(0)))


def softmax(row: Row) -> None:
    x, peak = _scores(row)

    def weight() -> Lanes:
        t = (x() - peak) * abs(row.scale)
        # A NaN here is -inf times a scale of 0, or a row with nothing in it.
        return lifted_exp(1, where(t > vanishing_point(t), t, vanishing_point(t)))

    e = row.keep(weight)
    share = where(peak == -inf, 0, 1 / row.sum(e))
    row.store(lambda: _or_undefined(row, peak, e() * share, 0))


def log_softmax(row: Row) -> None:
    x, peak = _scores(row)
    scale = abs(row.scale)

    def below_peak() -> tuple[Lanes, Lanes]:
        # In two parts: the largest element's result is as accurate as the others' weights.
        score = x()
        gap = score - peak
        taken = gap - score
        gap_low = (score - (gap - taken)) - (peak + taken)
        t = gap * scale
        return where(score == -inf, -inf, t), fma(gap_low, scale, fma(gap, scale, -t))

    def other_weight() -> Lanes:
        t, low = below_peak()
        counts = (t > vanishing_point(t)) & (t != 0)
        return lifted_exp(1, where(counts, t, vanishing_point(t)), where(counts, low, 0))

    # The peak's own weight of 1 is left out of the sum, or it would swamp a tiny remainder.
    ties = row.sum(lambda: where(below_peak()[0] == 0, 1, 0))
    excess = log1p(fma(row.sum(other_weight), 1 / LIFT, maximum(ties - 1, 0)))
    row.store(lambda: _or_undefined(row, peak, below_peak()[0] - excess, -inf))


def softmax_bwd(row: Row) -> None:
    def times_y(dy: Lanes) -> Lanes:
        y = row.read(1)
        return where(y == 0, 0, y * dy)

    mean = row.sum(lambda: times_y(row.read(0)))
    row.store(lambda: times_y(row.read(0) - mean) * row.scale)


def log_softmax_bwd(row: Row) -> None:
    def unless_masked(value: Lanes) -> Lanes:
        return where(row.read(1) == -inf, 0, value)

    pull = row.sum(lambda: unless_masked(row.read(0)))
    row.store(lambda: unless_masked(fma(-exp(row.read(1)), pull, row.read(0))) * row.scale)


def _scores(row: Row) -> tuple[Value, Lanes]:
    """The elements, negated if the scale is negative and -inf where masked, and the largest."""

    def score() -> Lanes:
        x = row.read(0) * copysign(1, row.scale)
        return where(_admitted(row), x, -inf) if len(row.kernel.inputs) > 1 else x

    x = row.keep(score)
    return x, where(row.scale == row.scale, row.maximum(x), nan)


def _admitted(row: Row) -> Mask:
    return reduce(and_, (row.read(i) != 0 for i in range(1, len(row.kernel.inputs))))


def _or_undefined(row: Row, peak: Lanes, y: Lanes, masked: float) -> Lanes:
    """`y`, but NaN in a row that holds NaN or +inf. Masked elements keep their value even there."""

    def undefined() -> Lanes:
        return where(_admitted(row), nan, masked) if len(row.kernel.inputs) > 1 else y.like(nan)

    return rarely(~(peak < inf), undefined, y)
