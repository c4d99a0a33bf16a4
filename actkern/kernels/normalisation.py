"""Sums, softmax and their gradients, as programs over a row. Masks follow the operands."""

from functools import reduce
from math import inf, nan
from operator import and_

import numpy as np

from ..lanes import Lanes, Mask, copysign, fma, if_any, maximum, where
from ..targets.row import Row, Value, two_sum
from .math.exact import exact_product
from .math.exponential import LIFT, exp, lifted_exp, vanishing_point
from .math.logarithm import log1p


def total(row: Row) -> None:
    row.write(row.sum(lambda: row.read(0)))


def softmax(row: Row) -> None:
    x, peak, rate = _scores(row)

    def weight() -> Lanes:
        t = (x() - peak) * rate
        return lifted_exp(1, maximum(t, vanishing_point(t)))

    e = row.keep(weight)
    whole = row.sum(e)
    share = where(whole == 0, 0, 1 / whole)
    row.store(lambda: _masked_again(row, whole, e() * share, 0))


def log_softmax(row: Row) -> None:
    x, peak, rate = _scores(row)

    def other_weight() -> Lanes:
        # The exponent is in two parts: the peak's result is only as accurate as these weights.
        score = x()
        gap, gap_low = two_sum(score, -peak)
        t, low = exact_product(gap, rate)
        left_out = (t < vanishing_point(t)) | (score == peak)
        return where(left_out, 0, lifted_exp(1, t, fma(gap_low, rate, low)))

    # The peak's own weight of 1 is left out of the sum, or it would swamp a tiny remainder.
    others = row.sum(other_weight)
    ties = row.sum(lambda: where(x() == peak, 1, 0))
    excess = log1p(fma(others, 1 / LIFT, maximum(ties - 1, 0)))
    row.store(lambda: _masked_again(row, excess, fma(x() - peak, rate, -excess), -inf))


def softmax_bwd(row: Row) -> None:
    def times_y(dy: Lanes) -> Lanes:
        y = row.read(1)
        return where(y == 0, 0, y * dy)

    mean = row.sum(lambda: times_y(row.read(0)))
    row.store(lambda: times_y((row.read(0) - mean) * row.scale))


def log_softmax_bwd(row: Row) -> None:
    def gradient() -> Lanes:
        y = row.read(1)
        return where(y == -inf, 0, fma(-exp(y), pull, row.read(0)) * row.scale)

    pull = row.sum(lambda: where(row.read(1) == -inf, 0, row.read(0)))
    row.store(gradient)


def _scores(row: Row) -> tuple[Value, Lanes, Lanes]:
    """Scores that are -inf where masked, their peak, and a rate: ``scale * x = rate * score``.

    The peak is NaN if the row holds +inf, and 0 if the row holds nothing.
    """
    # Halved, no two scores have a difference that overflows when its product with the scale would
    # not. A scale of 0 becomes two factors so small that they are 0 to all but an infinity.
    size, tiny = abs(row.scale), float(np.finfo(row.scale.dtype).smallest_normal)
    factor = where(size == 0, tiny, copysign(where(size < 1, 0.5, 1), row.scale))
    rate = where(size == 0, tiny, size / abs(factor))

    def score() -> Lanes:
        x = row.read(0) * factor
        return where(_admitted(row), x, -inf) if len(row.kernel.inputs) > 1 else x

    x = row.keep(score)
    peak = row.maximum(x)
    return x, where((peak < inf) & (size < inf), where(peak == -inf, 0, peak), nan), rate


def _admitted(row: Row) -> Mask:
    return reduce(and_, (row.read(i) != 0 for i in range(1, len(row.kernel.inputs))))


def _masked_again(row: Row, summary: Lanes, y: Lanes, masked: float) -> Lanes:
    """`y`, with the masked elements restored in a row that a NaN `summary` has spoilt."""
    if len(row.kernel.inputs) == 1:
        return y
    return if_any(summary != summary, lambda: where(_admitted(row), y, masked), y)
