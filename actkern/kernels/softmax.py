"""Softmax, its logarithm and their gradients, as programs over a row."""

from collections.abc import Callable
from math import inf, log, nan
from operator import mul
from typing import NamedTuple

import numpy as np

from ..dtypes import epsilon
from ..lanes import Lanes, Mask, copysign, fma, if_any, maximum, minimum, rarely, where
from ..lanes.row import MAXIMUM, SUM, Row, Value, amended, two_sum
from .logsumexp import DOMINANT
from .math.exact import exact_product
from .math.exponential import exp, lifted_exp, negative_expm1, vanishing_point
from .math.logarithm import log1p
from .math.reduction import LIFT

Gradient = Callable[[Lanes, Lanes], Lanes]  # of dy and y


class Scores(NamedTuple):
    """Where a forward program finds its inputs. x is the first."""

    scale: int | None = None
    mask: int | None = None
    causal: int | None = (
        None  # the first of four: the query, the key, and how many there are of each
    )
    is_lower_right: bool = False
    span: int | None = None  # the first of two: where the row starts and stops


class Shifted:
    """A row's scores, -inf where masked, their peak and a rate: ``scale * x = rate * score``.

    The peak is NaN if the row holds +inf, and 0 if the row holds nothing.
    """

    def __init__(self, row: Row, scores: Scores) -> None:
        self.row, self._scores = row, scores
        self._rest: tuple[Lanes, Lanes] | None = None  # the part of the row that is left out
        self._tests: list[Callable[[], Mask]] = []
        if (mask := scores.mask) is not None:
            self._tests.append(lambda: row.read(mask) != 0)
        if scores.span is not None:
            row.limit(row.read(scores.span), row.read(scores.span + 1))
        if scores.causal is not None:
            self._be_causal(scores.causal)
        factor, rate = (None, None) if scores.scale is None else _split(row.read(scores.scale))

        def score() -> Lanes:
            x = row.read(0) if factor is None else row.read(0) * factor
            return self._masked(x, -inf)

        self.score = row.keep(score) if self._tests else score
        peak = row.maximum(self.score)
        self.rate = peak.like(1) if rate is None else rate
        self.peak = where((peak < inf) & (self.rate < inf), where(peak == -inf, 0, peak), nan)

    def weight(self) -> Lanes:
        """``e^(scale * x)``, over its peak and times `LIFT`."""
        t = (self.score() - self.peak) * self.rate
        return lifted_exp(1, maximum(t, vanishing_point(t)))

    def excess(self) -> Lanes:
        """The logarithm of the row's sum, less its peak. It is accurate however small."""

        def terms() -> tuple[Lanes, Lanes]:
            # The exponent is in two parts: the peak's result is only as accurate as these weights.
            score = self.score()
            gap, gap_low = two_sum(score, -self.peak)
            t, low = (gap, gap_low) if self._scores.scale is None else self._scaled(gap, gap_low)
            is_peak = score == self.peak
            weight = where((t < vanishing_point(t)) | is_peak, 0, lifted_exp(1, t, low))
            return weight, is_peak.astype(t.dtype)

        # The peak's own weight of 1 is left out of the sum, or it would swamp a tiny remainder.
        others, ties = self.row.reduce(terms, SUM, SUM)
        return log1p(fma(others, 1 / LIFT, maximum(ties - 1, 0)))

    def store(self, value: Value, summary: Lanes, masked: float) -> None:
        """Write `value`, and `masked` for what takes no part, even if a NaN `summary` spoils it."""

        def restored() -> Lanes:
            y = value()
            return (
                if_any(summary != summary, lambda: self._masked(y, masked), y) if self._tests else y
            )

        self.row.store(restored)
        if self._rest:
            self.row.limit(*self._rest)
            self.row.store(lambda: summary.like(masked))

    def _scaled(self, gap: Lanes, gap_low: Lanes) -> tuple[Lanes, Lanes]:
        t, low = exact_product(gap, self.rate)
        return t, fma(gap_low, self.rate, low)

    def _masked(self, x: Lanes, filler: float) -> Lanes:
        for test in self._tests:
            x = where(test(), x, filler)
        return x

    def _be_causal(self, first: int) -> None:
        row = self.row
        queries, keys = row.read(first + 2), row.read(first + 3)
        ahead = keys - queries if self._scores.is_lower_right else keys.like(0)

        def seen() -> Lanes:
            return minimum(maximum(row.read(first).astype(keys.dtype) + ahead + 1, 0), keys)

        if row.can_limit:
            self._rest = seen(), keys
            row.limit(keys.like(0), seen())
        else:
            self._tests.append(lambda: row.read(first + 1) < seen().astype(row.inputs[first].dtype))


def _split(scale: Lanes) -> tuple[Lanes, Lanes]:
    """A factor for x, and a rate.

    Halved, no two scores have a difference that overflows when its product with the scale would
    not. A scale of 0 becomes two factors so small that they are 0 to all but an infinity.
    """
    size, tiny = abs(scale), float(np.finfo(scale.dtype).smallest_normal)
    factor = where(size == 0, tiny, copysign(where(size < 1, 0.5, 1), scale))
    return factor, where(size == 0, tiny, size / abs(factor))


def softmax(row: Row, scores: Scores) -> None:
    shifted = Shifted(row, scores)
    weight = row.keep(shifted.weight)
    whole = row.sum(weight)
    share = where(whole == 0, 0, 1 / whole)
    shifted.store(lambda: weight() * share, whole, 0)


def log_softmax(row: Row, scores: Scores) -> None:
    shifted = Shifted(row, scores)
    excess = shifted.excess()
    shifted.store(lambda: fma(shifted.score() - shifted.peak, shifted.rate, -excess), excess, -inf)


def softmax_bwd(row: Row, scores: Scores) -> None:
    """Its inputs are dy and y."""

    def term(dy: Lanes, y: Lanes) -> Lanes:
        return where(y == 0, 0, y * dy)

    def careful(shrink: Lanes, largest: Lanes) -> Gradient:
        """With the others' share and their mean apart, the dominant element needs no 1 - y."""

        def terms() -> tuple[Lanes, ...]:
            y = row.read(1)
            product = term(row.read(0) * shrink, y)
            return where(y > DOMINANT, 0, y), where(y > DOMINANT, 0, product), product

        share, part, mean = row.reduce(terms, SUM, SUM, SUM)
        rounding = max(map(epsilon, (row.inputs[1].stored, row.inputs[1].dtype)))
        is_whole = abs(share + largest - 1) <= 4 * rounding
        return lambda dy, y: fma(
            y, where((y > DOMINANT) & is_whole, fma(dy, share, -part), dy - mean), 0
        )

    def usual(dy: Lanes, y: Lanes, mean: Lanes) -> Lanes:
        return fma(y, dy - mean, 0)  # the 0 gives a masked element +0

    _backward(row, scores, 0, DOMINANT, term, usual, careful)


def log_softmax_bwd(row: Row, scores: Scores) -> None:
    """Its inputs are dy and y."""
    near = log(DOMINANT)

    def term(dy: Lanes, y: Lanes) -> Lanes:
        return where(y == -inf, 0, dy)

    def usual(dy: Lanes, y: Lanes, pull: Lanes) -> Lanes:
        return fma(-exp(y), pull, dy)

    def careful(shrink: Lanes, largest: Lanes) -> Gradient:
        """With the others' dy apart, the dominant element needs no 1 - e^y."""

        def terms() -> tuple[Lanes, ...]:
            y = row.read(1)
            dy = term(row.read(0) * shrink, y)
            return where(y > near, 0, dy), where(y > near, dy, 0), dy

        others, own, pull = row.reduce(terms, SUM, SUM, SUM)

        def gradient(dy: Lanes, y: Lanes) -> Lanes:
            def if_dominant() -> Lanes:
                return fma(-dy, negative_expm1(y), -exp(y) * (others + (own - dy)))

            return rarely((y > near) & (y <= 0), if_dominant, usual(dy, y, pull))

        return gradient

    _backward(row, scores, -inf, near, term, usual, careful)


def _backward(
    row: Row,
    scores: Scores,
    masked: float,
    dominant: float,
    term: Gradient,
    usual: Callable[[Lanes, Lanes, Lanes], Lanes],
    careful: Callable[[Lanes, Lanes], Gradient],
) -> None:
    """The `usual` gradient takes the sum of the terms. Rows with a `dominant` y or a huge sum get
    the `careful` one, of a dy that is shrunk if need be. For other rows the two are the same."""
    if scores.span is not None:
        row.limit(row.read(scores.span), row.read(scores.span + 1))
    scale = 1 if scores.scale is None else row.read(scores.scale)
    masks_itself = masked == 0  # a product with it is 0, so long as dy is finite
    first = mul if masks_itself else term
    total, largest = row.reduce(lambda: (first(row.read(0), y := row.read(1)), y), SUM, MAXIMUM)
    is_odd = ~(abs(total) < LIFT)

    def store(gradient: Gradient, is_masked: bool) -> None:
        def value() -> Lanes:
            dx = gradient(row.read(0), y := row.read(1))
            return dx if is_masked else where(y == masked, 0, dx)

        row.store(value)

    def finish(is_careful: bool) -> None:
        if not is_careful:
            store(lambda dy, y: usual(dy, y, total) * scale, masks_itself and scores.scale is None)
            return
        (whole,) = amended(
            row, is_odd, lambda: [row.sum(lambda: term(row.read(0), row.read(1)))], [total]
        )
        is_huge = ~(abs(whole) < LIFT)
        shrink, grow = where(is_huge, 1 / LIFT, 1), where(is_huge, LIFT, 1)
        gradient = careful(shrink, largest)
        store(lambda dy, y: gradient(dy * shrink, y) * scale * grow, False)

    row.branch(is_odd | (largest > dominant), finish)
