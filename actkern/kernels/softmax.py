"""Softmax, its logarithm and their gradients, as programs over a row.

Each may have a `scale` and a `where`, and for a sparse row its `start` and `stop`, or those of a
`piece` of so many `pieces`. A causal one has an element's `query` and `key`, and the numbers of
`queries` and `keys`.
"""

from collections.abc import Callable
from math import inf, log, nan
from operator import mul
from typing import Any

import numpy as np

from ..dtypes import epsilon
from ..lanes import Lanes, Mask, copysign, fma, if_any, maximum, minimum, rarely, where
from ..lanes.row import MAXIMUM, SUM, Row, Value, amended
from .logsumexp import DOMINANT
from .masks import only
from .math.exponential import exp, lifted_exp, negative_expm1, vanishing_point
from .math.logarithm import log1p
from .math.reduction import LIFT
from .online import exponent, peak_and_sum

Gradient = Callable[[Lanes, Lanes], Lanes]  # of dy and y


class Shifted:
    """A row's scores, -inf where masked, their peak and a rate: ``scale * x = rate * score``.

    The peak is NaN if the row holds +inf, and 0 if the row holds nothing.
    """

    def __init__(self, row: Row, causal: str | None) -> None:
        self.row = row
        self._rest: tuple[Lanes, Lanes] | None = None  # the part of the row that is left out
        self._tests: list[Callable[[], Mask]] = []
        if row.has("where"):
            self._tests.append(lambda: row.read("where") != 0)
        _confine(row)
        if causal:
            self._be_causal(causal)
        factor, rate = _split(row.read("scale")) if row.has("scale") else (None, None)

        def score() -> Lanes:
            x = row.read("x") if factor is None else row.read("x") * factor
            return self._masked(x, -inf)

        self.score = row.keep(score) if self._tests else score
        self._own_rate = rate
        self.rate: Any = 1 if rate is None else rate

    def weight(self) -> Lanes:
        """Gives ``e^(scale * x)``, over its peak and times `LIFT`."""
        t = (self.score() - self.peak) * self.rate
        return lifted_exp(1, maximum(t, vanishing_point(t)))

    def total(self, weight: Value) -> Lanes:
        """Finds the peak, and gives the sum of the weights."""
        return self._from_peak(lambda: self.row.sum(weight), peak_weight=0)

    def excess(self) -> Lanes:
        """Finds the peak, and gives the row's log-sum less that. It is accurate however small."""

        def terms() -> tuple[Lanes, Lanes]:
            # The peak's result is only as accurate as these weights.
            score = self.score()
            t, low = exponent(score, self.peak, self._own_rate)
            is_peak = score == self.peak
            weight = where((t < vanishing_point(t)) | is_peak, 0, lifted_exp(1, t, low))
            return weight, is_peak.astype(t.dtype)

        def rest() -> Lanes:
            # The peak's own weight of 1 is left out of the sum, or it would swamp a tiny remainder.
            others, ties = self.row.reduce(terms, SUM, SUM)
            return fma(others, 1 / LIFT, maximum(ties - 1, 0))

        return log1p(self._from_peak(rest, peak_weight=1))

    def _from_peak(self, total: Value, peak_weight: float) -> Lanes:
        def measure_from(peak: Lanes) -> None:
            is_finite = (peak < inf) & (peak.like(self.rate) < inf)
            self.peak = where(is_finite, where(peak == -inf, 0, peak), nan)

        def summarise() -> tuple[Lanes, Lanes]:
            peak = self.row.maximum(self.score)
            measure_from(peak)
            return peak, total()

        peak, whole = peak_and_sum(self.row, summarise, peak_weight, self._own_rate)
        measure_from(peak)
        return whole

    def store(self, value: Value, summary: Lanes, masked: float) -> None:
        """Write `value`, and `masked` for what takes no part, even if a NaN `summary` spoils it."""

        def restored() -> Lanes:
            y = value()
            return (
                if_any(summary != summary, lambda: self._masked(y, masked), y) if self._tests else y
            )

        self.row.store(restored, "y")
        if self._rest:
            self.row.limit(*self._rest)
            self.row.store(lambda: summary.like(masked), "y")

    def _masked(self, x: Lanes, filler: float) -> Lanes:
        for test in self._tests:
            x = where(test(), x, filler)
        return x

    def _be_causal(self, alignment: str) -> None:
        row = self.row
        queries, keys = row.read("queries"), row.read("keys")
        ahead = keys - queries if alignment == "lower_right" else keys.like(0)

        def seen() -> Lanes:
            return minimum(maximum(row.read("query").astype(keys.dtype) + ahead + 1, 0), keys)

        if row.can_limit:
            self._rest = seen(), keys
            row.limit(keys.like(0), seen())
        else:
            self._tests.append(lambda: row.read("key") < seen().astype(row.inputs["key"].dtype))


def _confine(row: Row) -> None:
    if row.has("start"):
        row.limit(row.read("start"), row.read("stop"))
    if row.has("piece"):
        row.join(row.read("piece"), row.read("pieces"))


def _split(scale: Lanes) -> tuple[Lanes, Lanes]:
    """Splits the scale into a factor for x, and a rate.

    Halved, no two scores have a difference that overflows when its product with the scale would
    not. A scale of 0 becomes two factors so small that they are 0 to all but an infinity.
    """
    size, tiny = abs(scale), float(np.finfo(scale.dtype).smallest_normal)
    factor = where(size == 0, tiny, copysign(where(size < 1, 0.5, 1), scale))
    return factor, where(size == 0, tiny, size / abs(factor))


def softmax(row: Row, causal: str | None = None) -> None:
    shifted = Shifted(row, causal)
    weight = row.keep(shifted.weight)
    whole = shifted.total(weight)
    share = where(whole == 0, 0, 1 / whole)
    shifted.store(lambda: weight() * share, whole, 0)


def log_softmax(row: Row, causal: str | None = None) -> None:
    shifted = Shifted(row, causal)
    excess = shifted.excess()
    shifted.store(lambda: fma(shifted.score() - shifted.peak, shifted.rate, -excess), excess, -inf)


class Backward:
    """What the two gradients share: a pass for the sum of some terms, and one that writes `dx`.

    A row with a dominant y or a huge sum takes the `careful` way, with a dy that is shrunk if need
    be. For any other row, the two ways give the same. With `x` there is also a `dscale`.
    """

    absent: float  # the y of an element that takes no part
    dominant: float  # one y at most exceeds it

    def __init__(self, row: Row) -> None:
        self.row = row

    def term(self, dy: Lanes, y: Lanes) -> Lanes:
        raise NotImplementedError

    def usual(self, dy: Lanes, y: Lanes, total: Lanes) -> Lanes:
        raise NotImplementedError

    def careful_terms(self, dy: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
        """Gives two terms that set the dominant element apart."""
        raise NotImplementedError

    def careful(self, dy: Lanes, y: Lanes, sums: list[Lanes], largest: Lanes) -> Lanes:
        raise NotImplementedError

    def dy(self) -> Lanes:
        return self.row.read("dy")

    def y(self) -> Lanes:
        return only(self.row, self.row.read("y"), self.absent)

    def emit(self) -> None:
        row = self.row
        _confine(row)
        # A product with 0 needs no mask while dy is finite, and if it is not, the row is odd.
        masks_itself = self.absent == 0
        quick_term = mul if masks_itself else self.term

        def terms() -> tuple[Lanes, Lanes]:
            y = self.y()
            return quick_term(self.dy(), y), y

        total, largest = row.reduce(terms, SUM, MAXIMUM)
        is_odd = ~(abs(total) < LIFT)

        def masked_terms() -> tuple[Lanes, Lanes]:
            dy, y = self.dy(), self.y()
            return self.term(dy, y), self.term(dy * (1 / LIFT), y)

        masked, shrunk = amended(
            row, is_odd, lambda: row.reduce(masked_terms, SUM, SUM), (total, total)
        )
        is_huge = ~(abs(masked) < LIFT)
        shrink, grow = where(is_huge, 1 / LIFT, 1), where(is_huge, LIFT, 1)

        def careful_sums() -> list[Lanes]:
            return row.reduce(lambda: self.careful_terms(self.dy() * shrink, self.y()), SUM, SUM)

        needs_care, zero = is_odd | (largest > self.dominant), total.like(0)
        apart = amended(row, needs_care, careful_sums, (zero, zero))
        sums = [*apart, where(is_huge, shrunk, masked)]

        def finish(is_careful: bool) -> None:
            if is_careful:
                self._write(lambda dy, y: self.careful(dy * shrink, y, sums, largest), grow, True)
            else:
                needs_mask = row.has("scale") or not masks_itself
                self._write(lambda dy, y: self.usual(dy, y, total), 1, needs_mask)

        row.branch(needs_care, finish)

    def _write(self, gradient: Gradient, grow: Lanes | float, needs_mask: bool) -> None:
        """The `gradient` is for ``scale * x``, and is still to be multiplied by `grow`."""
        row = self.row
        scale = row.read("scale") if row.has("scale") else 1

        def for_scale() -> Lanes:
            y = self.y()
            return where(y == self.absent, 0, gradient(self.dy(), y) * row.read("x"))

        def for_x() -> Lanes:
            y = self.y()
            dx = gradient(self.dy(), y) * scale * grow
            return where(y == self.absent, 0, dx) if needs_mask else dx

        if row.has("dscale"):
            row.add("dscale", row.sum(for_scale) * grow)
        if row.has("dx"):
            row.store(for_x, "dx")


class SoftmaxBackward(Backward):
    absent, dominant = 0, DOMINANT

    def term(self, dy: Lanes, y: Lanes) -> Lanes:
        return where(y == 0, 0, y * dy)

    def usual(self, dy: Lanes, y: Lanes, total: Lanes) -> Lanes:
        return fma(y, dy - total, 0)  # the 0 gives a masked element +0

    def careful_terms(self, dy: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
        others = where(y > DOMINANT, 0, y)
        return others, self.term(dy, others)

    def careful(self, dy: Lanes, y: Lanes, sums: list[Lanes], largest: Lanes) -> Lanes:
        """With the others' share and their part of the mean, a dominant element needs no 1 - y."""
        (share, part, mean), source = sums, self.row.inputs["y"]
        rounding = max(epsilon(source.stored), epsilon(source.dtype))
        is_whole = abs(share + largest - 1) <= 4 * rounding
        is_apart = y > where(is_whole, share.like(DOMINANT), inf)
        return fma(y, where(is_apart, fma(dy, share, -part), dy - mean), 0)


class LogSoftmaxBackward(Backward):
    absent, dominant = -inf, log(DOMINANT)

    def term(self, dy: Lanes, y: Lanes) -> Lanes:
        return where(y == -inf, 0, dy)

    def usual(self, dy: Lanes, y: Lanes, total: Lanes) -> Lanes:
        return fma(-exp(y), total, dy)

    def careful_terms(self, dy: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
        dy = self.term(dy, y)
        return where(y > self.dominant, 0, dy), where(y > self.dominant, dy, 0)

    def careful(self, dy: Lanes, y: Lanes, sums: list[Lanes], largest: Lanes) -> Lanes:
        """With the others' dy apart, the dominant element needs no 1 - e^y."""
        others, own, total = sums

        def if_dominant() -> Lanes:
            return fma(-dy, negative_expm1(y), -exp(y) * (others + (own - dy)))

        return rarely((y > self.dominant) & (y <= 0), if_dominant, self.usual(dy, y, total))


def softmax_bwd(row: Row) -> None:
    SoftmaxBackward(row).emit()


def log_softmax_bwd(row: Row) -> None:
    LogSoftmaxBackward(row).emit()
