"""Layer norm, RMS norm and their gradients, as programs over a row."""

from collections.abc import Sequence
from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np

from ..lanes import Lanes, fma, maximum, square_root, where
from ..lanes.row import SUM, Row, Value, amended
from .math.exact import unit_scale
from .math.reduction import LIFT

X, EPS, COUNT, DY = range(4)  # the first inputs; only a gradient has dy


class Norm(NamedTuple):
    """With the places of the inputs that it may have."""

    is_centred: bool
    weight: int | None = None
    bias: int | None = None
    mask: int | None = None


class Standard:
    """A row's elements, less their mean if the norm is centred, over their root mean square.

    One pass is enough for most rows. One whose squares leave the range is read again, shrunk, and
    one whose mean would cancel its variance is read again from that mean. The first pass also takes
    the `means` of any `partner`, with x.
    """

    def __init__(self, row: Row, norm: Norm, *partner: Value) -> None:
        self.row, self._norm, eps = row, norm, row.read(EPS)
        count = row.read(COUNT) if norm.mask is None else row.sum(lambda: self.only(eps.like(1)))
        self.share, tiny = 1 / count.astype(eps.dtype), float(np.finfo(eps.dtype).smallest_normal)
        x = partial(row.read, X)
        offset, square, *self.partner_means = self.means([x, *partner], x)

        def moments(x: Value) -> list[Lanes]:
            return self.means([x], x)

        def shrunk() -> Sequence[Lanes]:
            shrink = unit_scale(maximum(row.maximum(lambda: self.only(abs(x()))), square_root(eps)))
            return shrink, *moments(lambda: x() * shrink)

        def recentred() -> Sequence[Lanes]:
            nearer = centre + offset
            return nearer, *moments(lambda: fma(x(), shrink, -nearer))

        is_in_range = (square < inf) & (square + eps > tiny**0.5)
        shrink, offset, square = amended(row, ~is_in_range, shrunk, (eps.like(1), offset, square))
        centre = eps.like(0)
        for _ in range(2 * norm.is_centred):  # the second finds the very value of a constant row
            cancels = 3 * offset * offset > square
            centre, offset, square = amended(row, cancels, recentred, (centre, offset, square))
        spread = fma(-offset, offset, square) + eps * shrink * shrink
        is_flat = spread < tiny  # it is huge and constant, and eps was shrunk to nothing
        self.rate = 1 / square_root(where(is_flat, eps, spread))
        self.scale = where(is_flat, 1, shrink)  # which the rate is to be multiplied by
        self.is_moved = ~is_in_range | (centre != 0)
        self._shrink, self._far, self.near = shrink, -centre, -offset * self.rate

    def value(self, may_be_moved: bool = True) -> Lanes:
        x = self.row.read(X)
        if not self._norm.is_centred:
            return (x * self._shrink if may_be_moved else x) * self.rate
        return fma(fma(x, self._shrink, self._far) if may_be_moved else x, self.rate, self.near)

    def only(self, x: Lanes) -> Lanes:
        """0 where an element takes no part."""
        return x if self._norm.mask is None else where(self.row.read(self._norm.mask) != 0, x, 0)

    def means(self, values: Sequence[Value], factor: Value) -> list[Lanes]:
        """Of each value, or 0 unless the norm is centred, and of its product with `factor`."""

        def terms() -> Sequence[Lanes]:
            pairs = ([a := value(), a * factor()] for value in values)
            return [self.only(term) for pair in pairs for term in pair[-count:]]

        count = 1 + self._norm.is_centred
        means = [each * self.share for each in self.row.reduce(terms, *[SUM] * count * len(values))]
        return means if count == 2 else [each for mean in means for each in (mean.like(0), mean)]


def normalise(row: Row, norm: Norm) -> None:
    standard = Standard(row, norm)

    def value(is_careful: bool) -> Lanes:
        y = _weighted(row, norm, standard.value(is_careful))
        return y if norm.bias is None else y + row.read(norm.bias)

    row.branch(standard.is_moved, lambda is_careful: row.store(partial(value, is_careful)))


def normalise_bwd(row: Row, norm: Norm, has_sums: bool = True) -> None:
    """Its sums are the gradients of the weight and, if it is centred, of the bias."""

    def pulled(shrink: Lanes | float = 1) -> Lanes:
        return _weighted(row, norm, row.read(DY) * shrink)

    standard = Standard(row, norm, pulled)
    mean, product = standard.partner_means
    pull = fma(product, standard.rate, mean * standard.near)
    underflows = (abs(product) < 1 / LIFT) & ((product != 0) | (standard.rate > 2))

    def largest() -> Sequence[Lanes]:
        return [row.maximum(lambda: standard.only(abs(row.read(DY))))]

    (top,) = amended(row, standard.is_moved | underflows, largest, [product.like(0)])
    is_odd = standard.is_moved | (top != 0) | ~(abs(mean) + abs(pull) < LIFT)

    def again() -> Sequence[Lanes]:
        mean, pull = standard.means([pulled], standard.value)
        lift = where((top > 0) & (top < 1 / LIFT), LIFT, 1)
        shrink = where(abs(mean) + abs(pull) < LIFT, lift, 1 / LIFT)
        shrunk = partial(standard.means, [partial(pulled, shrink)], standard.value)
        return shrink, *amended(row, shrink != 1, shrunk, (mean, pull))

    shrink, mean, pull = amended(row, is_odd, again, (mean.like(1), mean, pull))

    def gradient(is_careful: bool) -> Lanes:
        y = standard.value(is_careful)
        for i, term in enumerate(
            [row.read(DY) * y, row.read(DY)][: has_sums * (1 + norm.is_centred)]
        ):
            row.add(i, standard.only(term))
        dx = fma(y, -pull, pulled(shrink if is_careful else 1) - mean) * standard.rate
        return dx * (standard.scale / shrink) if is_careful else dx

    row.branch(is_odd, lambda is_careful: row.store(partial(gradient, is_careful)))


def _weighted(row: Row, norm: Norm, x: Lanes) -> Lanes:
    return x if norm.weight is None else x * row.read(norm.weight)
