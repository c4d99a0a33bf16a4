"""Layer norm, RMS norm and their gradients, as programs over a row."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from ..lanes import Lanes, fma, maximum, square_root, where
from ..lanes.row import SUM, Row, Value, amended
from .math.exact import unit_scale
from .math.exponential import LIFT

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
    one whose mean would cancel its variance is read again from that mean.
    """

    def __init__(self, row: Row, norm: Norm) -> None:
        self.row, self._norm, eps = row, norm, row.read(EPS)
        count = row.read(COUNT) if norm.mask is None else row.sum(lambda: self.only(eps.like(1)))
        self.share, tiny = 1 / count.astype(eps.dtype), float(np.finfo(eps.dtype).smallest_normal)
        offset, square = self._moments(lambda: row.read(X))

        def shrunk() -> Sequence[Lanes]:
            size = row.maximum(lambda: self.only(abs(row.read(X))))
            shrink = unit_scale(maximum(size, square_root(eps)))
            return shrink, *self._moments(lambda: row.read(X) * shrink)

        def recentred() -> Sequence[Lanes]:
            nearer = centre + offset
            return nearer, *self._moments(lambda: fma(row.read(X), shrink, -nearer))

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
        self._terms = shrink, -centre, -offset * self.rate

    def value(self) -> Lanes:
        x, (shrink, far, near) = self.row.read(X), self._terms
        if not self._norm.is_centred:
            return x * shrink * self.rate
        return fma(fma(x, shrink, far), self.rate, near)

    def only(self, x: Lanes) -> Lanes:
        """0 where an element takes no part."""
        return x if self._norm.mask is None else where(self.row.read(self._norm.mask) != 0, x, 0)

    def means(self, first: Value, factor: Value) -> tuple[Lanes, Lanes]:
        """Of `first`, which is 0 unless the norm is centred, and of its product with `factor`."""

        def terms() -> Sequence[Lanes]:
            a = first()
            return [self.only(a * factor()), self.only(a)][: 1 + self._norm.is_centred]

        product, *plain = self.row.reduce(terms, *[SUM] * (1 + self._norm.is_centred))
        return plain[0] * self.share if plain else self.share.like(0), product * self.share

    def _moments(self, x: Value) -> tuple[Lanes, Lanes]:
        return self.means(x, x)


def normalise(row: Row, norm: Norm) -> None:
    standard = Standard(row, norm)

    def value() -> Lanes:
        y = _weighted(row, norm, standard.value())
        return y if norm.bias is None else y + row.read(norm.bias)

    row.store(value)


def normalise_bwd(row: Row, norm: Norm, has_sums: bool = True) -> None:
    """Its sums are the gradients of the weight and, if it is centred, of the bias."""
    standard = Standard(row, norm)

    def pulls(shrink: Lanes | float) -> tuple[Lanes, Lanes]:
        return standard.means(lambda: _weighted(row, norm, row.read(DY) * shrink), standard.value)

    mean, pull = pulls(1)
    is_huge = ~(abs(mean) + abs(pull) < LIFT)
    shrink, scale = where(is_huge, 1 / LIFT, 1), where(is_huge, LIFT, 1) * standard.scale
    mean, pull = amended(row, is_huge, lambda: pulls(shrink), (mean, pull))

    def gradient() -> Lanes:
        dy, y = row.read(DY), standard.value()
        for i, term in enumerate([dy * y, dy][: has_sums * (1 + norm.is_centred)]):
            row.add(i, standard.only(term))
        return fma(y, -pull, _weighted(row, norm, dy * shrink) - mean) * standard.rate * scale

    row.store(gradient)


def _weighted(row: Row, norm: Norm, x: Lanes) -> Lanes:
    return x if norm.weight is None else x * row.read(norm.weight)
