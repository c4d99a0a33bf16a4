"""The logarithm of a row's sum of exponentials, and the cross-entropy, which is made from it."""

from math import inf, nan
from typing import NamedTuple

from ..lanes import Lanes, Mask, clamp, fma, maximum, where
from ..lanes.row import SUM, Row, Value, amended
from .math.exponential import exp_beside
from .math.logarithm import log1p

DOMINANT = 0.75  # a probability that one element at most can have


class LogSum:
    """It is the `peak` plus the `excess`, which is accurate however small."""

    def __init__(self, row: Row, score: Value, keeps_weights: bool = False) -> None:
        self.row, self._score = row, score
        self.peak = peak = row.maximum(score)
        relative = exp_beside(where(peak == -inf, 0, peak))

        def terms() -> tuple[Lanes, Lanes]:
            is_peak = score() == peak
            return where(is_peak, 0, self._relative()), is_peak.astype(peak.dtype)

        self._relative = (row.keep if keeps_weights else _same)(lambda: relative(score()))
        # The peak's own weight is left out of the sum, or it would swamp a tiny remainder.
        others, ties = row.reduce(terms, SUM, SUM)
        unit = relative(where(peak == -inf, 0, peak))
        self.rest = others / unit + maximum(ties - 1, 0)
        self.excess, self._share = log1p(self.rest), 1 / fma(unit, self.rest, unit)

    def value(self) -> Lanes:
        def unless_nan() -> list[Lanes]:
            return [self.row.sum(lambda: abs(self._score()))]

        return amended(self.row, self.peak == inf, unless_nan, [self.peak + self.excess])[0]

    def weight(self) -> Lanes:
        """The softmax of the scores. It is 0 in a row that holds nothing but -inf."""
        return self._relative() * self._share


def _same(value: Value) -> Value:
    return value


def _scores(row: Row, mask: int | None) -> Value:
    return lambda: row.read(0) if mask is None else where(row.read(mask) != 0, row.read(0), -inf)


def logsumexp(row: Row, mask: int | None = None, with_weights: bool = False) -> None:
    whole = LogSum(row, _scores(row, mask), with_weights)
    row.write(0, whole.value())
    if with_weights:
        row.store(whole.weight, 1)


def logsumexp_bwd(row: Row, mask: int | None) -> None:
    """Its inputs are x and dy."""
    whole, dy = LogSum(row, score := _scores(row, mask), keeps_weights=True), row.read(1)
    row.store(lambda: where(score() == -inf, 0, whole.weight() * dy))


class Labels(NamedTuple):
    """The inputs of the cross-entropy: the logits, the labels, and those named here."""

    are_classes: bool  # and not probabilities
    is_smoothed: bool
    mask: int | None = None


LABEL, CLASSES, ROWS, SMOOTHING, IGNORED, FIRST, SECOND = range(1, 8)


class Target:
    """The probabilities that a row should have."""

    def __init__(self, row: Row, labels: Labels) -> None:
        self.row, self._labels, self.score = row, labels, _scores(row, labels.mask)
        self.smoothing, classes = row.read(SMOOTHING), row.read(CLASSES)
        count = classes if labels.mask is None else row.sum(lambda: self._only(classes.like(1)))
        self.even = self.smoothing / count.astype(self.smoothing.dtype)
        self.rows = maximum(row.read(ROWS), 1).astype(self.even.dtype)  # that a mean is over
        if labels.are_classes:
            label = row.read(LABEL)
            self.label = clamp(label, 0, classes - 1)
            self.is_ignored: Mask = label == row.read(IGNORED)
            self.is_wild: Mask = label != self.label

    def smoothed(self, p: Lanes) -> Lanes:
        return self._only(fma(p, 1 - self.smoothing, self.even) if self._labels.is_smoothed else p)

    def _only(self, x: Lanes) -> Lanes:
        mask = self._labels.mask
        return x if mask is None else where(self.row.read(mask) != 0, x, 0)


def cross_entropy(row: Row, labels: Labels, is_summed: bool) -> None:
    """With classes, its last inputs are each row's first logit, and the stride to the next."""
    target = Target(row, labels)
    whole = LogSum(row, target.score)

    def surprise(p: Lanes, x: Lanes) -> Lanes:
        """In halves, since the gap between two logits can overflow."""
        return where(p == 0, 0, p * fma(x, -0.5, 0.5 * whole.peak))

    if labels.are_classes:
        chosen = row.read(FIRST, target.label * row.read(SECOND))
        half = surprise(1 - target.smoothing, chosen)
        if labels.is_smoothed:
            half += row.sum(lambda: surprise(target.smoothed(half.like(0)), target.score()))
        loss = where(target.is_wild, nan, fma(half / target.rows, 2, whole.excess / target.rows))
        loss = where(target.is_ignored, 0, loss)
    else:

        def terms() -> tuple[Lanes, Lanes]:
            p = target.smoothed(row.read(LABEL))
            return surprise(p, target.score()), p

        half, mass = row.reduce(terms, SUM, SUM)
        loss = fma(half / target.rows, 2, mass * whole.excess / target.rows)
    (row.add if is_summed else row.write)(0, loss)


def cross_entropy_bwd(row: Row, labels: Labels) -> None:
    """Its last inputs are dy and, with classes, each element's index."""
    target = Target(row, labels)
    whole = LogSum(row, target.score, keeps_weights=True)
    dy, miss = row.read(FIRST) / target.rows, whole.rest / (1 + whole.rest)
    dy = where(whole.peak == -inf, nan, dy)

    def wanted() -> Lanes:
        if not labels.are_classes:
            return target.smoothed(row.read(LABEL))
        index = row.read(SECOND)
        return target.smoothed((index == target.label.astype(index.dtype)).astype(dy.dtype))

    mass = dy.like(1) if labels.are_classes else row.sum(wanted)
    dy = where(target.is_wild, nan, dy) if labels.are_classes else dy

    def gradient() -> Lanes:
        weight, p = whole.weight(), wanted()
        # A dominant weight is taken as 1 less what it misses, which keeps its tiny gradient.
        y = dy * where(weight > DOMINANT, fma(-mass, miss, mass - p), fma(mass, weight, -p))
        return where(target.is_ignored, 0, y) if labels.are_classes else y

    row.store(gradient)


def census(row: Row) -> None:
    """Of the labels, the number of classes and the ignored one: how many count, and are wild."""

    def terms() -> tuple[Lanes, Lanes]:
        label = row.read(0)
        counts = label != row.read(2)
        is_wild = counts & ((label < 0) | (label >= row.read(1)))
        return counts.astype(label.dtype), is_wild.astype(label.dtype)

    for i, total in enumerate(row.reduce(terms, SUM, SUM)):
        row.write(i, total)
