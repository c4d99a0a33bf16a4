"""The logarithm of a row's sum of exponentials, and its gradient, as programs over a row.

A forward program can save each row's `peak` and `rest`, and each element's `weights`. A backward
one starts from whichever of these it is given.
"""

from math import inf

import numpy as np

from ..lanes import Lanes, fma, maximum, where
from ..lanes.row import SUM, Row, Value, amended
from .masks import only
from .math.exponential import exp_beside
from .math.logarithm import log1p
from .online import peak_and_sum

DOMINANT = 0.75  # a probability that one element at most can have


def scores(row: Row, name: str) -> Value:
    """Gives the elements of that input, with -inf for those outside `where`."""
    return lambda: only(row, row.read(name), -inf)


class LogSum:
    """It is the `peak` plus the `excess`, ``log(1 + rest)``, which is accurate however small."""

    def __init__(self, row: Row, score: Value, is_backward: bool = False) -> None:
        self.row, self._score = row, score
        is_saved = is_backward and row.has("peak")
        self._has_weights = is_backward and row.has("weights")
        self._exponential: Value = lambda: self._scaled_exp(score())
        if is_saved:
            peak, self.rest = row.read("peak"), row.read("rest")
        else:
            if is_backward or row.has("weights"):  # a later pass needs them again
                self._exponential = row.keep(self._exponential)
            peak, self.rest = peak_and_sum(row, self._summarise, peak_weight=1)
        self._measure_from(peak)
        self.excess, self._share = log1p(self.rest), 1 / fma(self._unit, self.rest, self._unit)

    def _measure_from(self, peak: Lanes) -> None:
        origin = where(peak == -inf, 0, peak)
        self.peak, self._scaled_exp = peak, exp_beside(origin)
        self._unit = self._scaled_exp(origin)

    def _summarise(self) -> tuple[Lanes, Lanes]:
        """The peak's own weight is left out of the rest, or it would swamp a tiny remainder."""

        def terms() -> tuple[Lanes, Lanes]:
            is_peak = self._score() == self.peak
            return where(is_peak, 0, self._exponential()), is_peak.astype(self.peak.dtype)

        self._measure_from(self.row.maximum(self._score))
        others, ties = self.row.reduce(terms, SUM, SUM)
        return self.peak, others / self._unit + maximum(ties - 1, 0)

    def value(self) -> Lanes:
        def infinite_unless_nan() -> list[Lanes]:
            return [self.row.sum(lambda: abs(self._score()))]

        usual = [self.peak + self.excess]
        return amended(self.row, self.peak == inf, infinite_unless_nan, usual)[0]

    def weight(self) -> Lanes:
        """Gives the softmax of the scores. It is 0 in a row that holds nothing but -inf."""
        return self.row.read("weights") if self._has_weights else self._exponential() * self._share

    def save(self) -> None:
        """Writes whichever statistics the call asks for."""
        if self.row.has("peak"):
            self.row.write("peak", self.peak)
            self.row.write("rest", self.rest)
        if self.row.has("weights"):
            self.row.store(self.weight, "weights")


def logsumexp(row: Row) -> None:
    """Writes ``y = log(sum(e**x))``."""
    whole = LogSum(row, scores(row, "x"))
    row.write("y", whole.value())
    whole.save()


def logsumexp_bwd(row: Row) -> None:
    """Writes ``dx = dy * softmax(x)``. That is 0 for -inf, and for what is finite beside +inf."""
    score, dy = scores(row, "x"), row.read("dy")
    whole = LogSum(row, score, is_backward=True)
    largest = float(np.finfo(whole.peak.dtype).max)
    negligible = where(whole.peak == inf, largest, -inf)
    row.store(lambda: where(score() <= negligible, 0, whole.weight() * dy), "dx")
