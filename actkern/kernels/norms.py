"""Layer norm, RMS norm and their gradients, as programs over a row.

Their inputs are `x`, `eps` and the row's `count`, and perhaps `weight`, `bias` and `where`. The
forward program can save each row's `rate` and `mean`, and the backward one can start from them.
"""

from collections.abc import Sequence
from functools import partial
from math import inf, nan
from typing import NamedTuple

import numpy as np

from ..lanes import Lanes, fma, maximum, square_root, where
from ..lanes.row import SUM, Row, Value, amended
from .masks import only
from .math.exact import unit_scale
from .math.reduction import LIFT


class Means(NamedTuple):
    """The row's mean of some value, or 0 unless the norm is centred, and that of its product."""

    plain: Lanes
    product: Lanes


class Standard:
    """A row's standardised elements: ``(x * shrink - centre - mean) * rate``.

    For most rows `shrink` is 1 and `centre` is 0, and one pass finds the rest. The others are
    *moved*: one whose squares leave the range is read again, shrunk, and one whose mean would
    cancel its variance is read again from that mean.
    """

    def __init__(self, row: Row, is_centred: bool) -> None:
        self.row, self.is_centred, self.eps = row, is_centred, row.read("eps")
        self.x = partial(row.read, "x")
        self.zero, self.one = self.eps.like(0), self.eps.like(1)
        count = row.sum(lambda: only(row, self.one)) if row.has("where") else row.read("count")
        self.share = 1 / count.astype(self.eps.dtype)

    def measure(self, *partners: Value) -> list[Means]:
        """Finds the statistics. The same pass gives the means of the `partners`, with x."""
        row, x, eps = self.row, self.x, self.eps
        tiny = float(np.finfo(eps.dtype).smallest_normal)
        (mean, square), *partner_means = self.means([x, *partners], x)

        def shrunk() -> Sequence[Lanes]:
            largest = row.maximum(lambda: only(row, abs(x())))
            shrink = unit_scale(maximum(largest, square_root(eps)))
            return shrink, *self._moments(lambda: x() * shrink)

        def recentred() -> Sequence[Lanes]:
            nearer = centre + mean
            return nearer, *self._moments(lambda: fma(x(), shrink, -nearer))

        is_in_range = (square < inf) & (square + eps > tiny**0.5)
        shrink, mean, square = amended(row, ~is_in_range, shrunk, (self.one, mean, square))
        centre = self.zero
        if self.is_centred:
            for _ in range(2):  # the second round finds the very value of a constant row
                cancels = 3 * mean * mean > square
                centre, mean, square = amended(row, cancels, recentred, (centre, mean, square))
        spread = fma(-mean, mean, square) + eps * shrink * shrink
        is_flat = spread < tiny  # it is huge and constant, and eps was shrunk to nothing
        self.rate = 1 / square_root(where(is_flat, eps, spread))
        self.mean, self.shrink, self.centre = mean, shrink, centre
        self.scale = where(is_flat, 1, shrink)  # the true rate is `rate` times this
        self.is_moved = ~is_in_range | (centre != 0)
        return partner_means

    def save(self) -> None:
        """A moved row has more statistics than are saved, so a rate of NaN marks it."""
        self.row.write("rate", where(self.is_moved, nan, self.rate))
        if self.is_centred:
            self.row.write("mean", self.mean)

    def restore(self) -> None:
        """Takes the statistics that were saved, and measures a moved row again."""

        def measured() -> Sequence[Lanes]:
            self.measure()
            return self.rate, self.mean, self.shrink, self.centre, self.scale

        rate = self.row.read("rate")
        mean = self.row.read("mean") if self.is_centred else self.zero
        is_moved, usual = rate != rate, (rate, mean, self.one, self.zero, self.one)
        found = amended(self.row, is_moved, measured, usual)
        self.rate, self.mean, self.shrink, self.centre, self.scale = found
        self.is_moved = is_moved

    def value(self, may_be_moved: bool = True) -> Lanes:
        x = self.x()
        if not self.is_centred:
            return (x * self.shrink if may_be_moved else x) * self.rate
        if may_be_moved:
            x = fma(x, self.shrink, -self.centre)
        return fma(x, self.rate, -self.mean * self.rate)

    def means(self, values: Sequence[Value], factor: Value) -> list[Means]:
        """Takes, in one pass, the mean of each value and of its product with `factor`."""

        def terms() -> Sequence[Lanes]:
            elements, multiplier = [value() for value in values], factor()
            products = [element * multiplier for element in elements]
            summed = products + elements if self.is_centred else products
            return [only(self.row, term) for term in summed]

        count = len(values)
        sums = self.row.reduce(terms, *[SUM] * (2 * count if self.is_centred else count))
        means = [total * self.share for total in sums]
        plain = means[count:] if self.is_centred else [mean.like(0) for mean in means]
        return [*map(Means, plain, means)]

    def _moments(self, value: Value) -> Means:
        return self.means([value], value)[0]


def normalise(row: Row, is_centred: bool) -> None:
    """Writes ``y = standard * weight + bias``."""
    standard = Standard(row, is_centred)
    standard.measure()
    if row.has("rate"):
        standard.save()

    def value(is_careful: bool) -> Lanes:
        y = _weighted(row, standard.value(is_careful))
        return y + row.read("bias") if row.has("bias") else y

    row.branch(standard.is_moved, lambda is_careful: row.store(partial(value, is_careful), "y"))


def normalise_bwd(row: Row, is_centred: bool) -> None:
    """With ``g = dy * weight``, writes ``dx = (g - mean(g) - y * mean(g * y)) * rate``.

    Here y is the standardised x. `dweight` sums ``dy * y`` over the rows, and `dbias` sums dy.
    """

    def g() -> Lanes:
        return _weighted(row, row.read("dy"))

    standard = Standard(row, is_centred)
    if row.has("rate"):
        standard.restore()
        (with_x,) = standard.means([g], standard.x)
    else:
        (with_x,) = standard.measure(g)
    mean_g = with_x.plain
    mean_gy = fma(with_x.product, standard.rate, mean_g * (-standard.mean * standard.rate))

    # Those means are useless if the row was moved, or if g times x left the range.
    may_underflow = (with_x.product != 0) | (standard.rate > 2)
    underflows = may_underflow & (abs(with_x.product) < 1 / LIFT)

    def largest() -> Sequence[Lanes]:
        return [row.maximum(lambda: only(row, abs(row.read("dy"))))]

    (largest_dy,) = amended(row, standard.is_moved | underflows, largest, [standard.zero])
    is_odd = standard.is_moved | (largest_dy != 0) | ~(abs(mean_g) + abs(mean_gy) < LIFT)

    def rescaled_g(factor: Lanes) -> Lanes:
        return _weighted(row, row.read("dy") * factor)

    def careful_means() -> Sequence[Lanes]:
        """Takes them from y itself, with a factor that brings a tiny or a huge dy into range."""
        (means,) = standard.means([g], standard.value)
        is_tiny = (largest_dy > 0) & (largest_dy < 1 / LIFT)
        is_huge = ~(abs(means.plain) + abs(means.product) < LIFT)
        factor = where(is_huge, 1 / LIFT, where(is_tiny, LIFT, 1))

        def rescaled_means() -> Means:
            return standard.means([partial(rescaled_g, factor)], standard.value)[0]

        return factor, *amended(row, factor != 1, rescaled_means, means)

    factor, mean_g, mean_gy = amended(row, is_odd, careful_means, (standard.one, mean_g, mean_gy))

    def step(is_careful: bool) -> None:
        y, dy = standard.value(is_careful), row.read("dy")
        if row.has("dweight"):
            row.add("dweight", only(row, dy * y))
        if row.has("dbias"):
            row.add("dbias", only(row, dy))
        if row.has("dx"):
            own = _weighted(row, dy * factor if is_careful else dy)
            dx = fma(y, -mean_gy, own - mean_g) * standard.rate
            row.write("dx", dx * (standard.scale / factor) if is_careful else dx)

    row.branch(is_odd, lambda is_careful: row.each(partial(step, is_careful)))


def _weighted(row: Row, x: Lanes) -> Lanes:
    return x * row.read("weight") if row.has("weight") else x
