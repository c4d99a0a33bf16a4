"""Sine, cosine and their inverses. An angle is n quarter turns and a rest r, with |r| <= pi/4."""

from math import nan, tan

import numpy as np

from ...lanes import Lanes, copysign, fma, polynomial, primitive, rarely, rint, square_root, where
from ...lanes.control import Variable, counting
from ...lanes.row import two_sum
from ...lanes.values import joined
from .coefficients import ASIN, ATAN, COS, SIN, TWO_OVER_PI
from .exact import PI, exact_product, in_parts, integer_rounder

# Up to here, a quarter turn in three parts is enough, by precision.
MODERATE = {32: 2.0**20, 64: 2.0**44}
QUARTER_TURN = float(PI / 2)


@primitive
def sin(x: Lanes) -> Lanes:
    sine, cosine, n = _quadrant(x)
    return _signed(where(n & 1 != 0, cosine, sine), (n << (x.precision - 2)) ^ x.bits)


@primitive
def cos(x: Lanes) -> Lanes:
    sine, cosine, n = _quadrant(x)
    return _signed(where(n & 1 != 0, sine, cosine), (n + 1) << (x.precision - 2))


@primitive
def tangent(x: Lanes) -> Lanes:
    sine, cosine, n = _quadrant(x)
    ratio = where(n & 1 != 0, cosine, sine) / where(n & 1 != 0, sine, cosine)
    return _signed(ratio, (n << (x.precision - 1)) ^ x.bits)


def _signed(y: Lanes, flips: Lanes) -> Lanes:
    """`y`, negated where the top bit of `flips` is set."""
    return (y.bits ^ (flips & np.iinfo(flips.dtype).min)).view(y.dtype)


def _quadrant(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """sin r and cos r for |x|, and an integer whose low bits are n."""
    r = a = abs(x)
    rounded = fma(a, float(2 / PI), integer_rounder(x))
    for part in in_parts(PI / 2, x, 3):
        r = fma(rounded - integer_rounder(x), -part, r)
    both = rarely(a > MODERATE[x.precision], lambda: _reduce_exactly(a), joined([r, rounded]))
    r, rounded = both.split(len(x.parts))
    z = r * r
    sine = _odd_series(r, z, SIN)
    return sine, fma(z, polynomial(z, COS[x.precision]), 1), rounded.bits


def _reduce_exactly(a: Lanes) -> Lanes:
    """Multiplies by all the digits of 2/pi that matter, and drops whole turns on the way."""
    digits, chunks = np.finfo(a.dtype).nmant + 1, TWO_OVER_PI[a.precision]
    # Each product is cut at two fixed places, so that the pieces above them add up exactly.
    rounders = [integer_rounder(a) * 2.0 ** ((7 - digits) * level) for level in (1, 2)]
    shifted, sums = Variable(a), [Variable(a * 0) for _ in range(3)]
    with counting(0, Lanes.constant(a.builder, len(chunks), np.dtype("i4"))) as k:
        chunk = Lanes.constant(a.builder, nan, a.dtype)
        for i, each in enumerate(chunks):
            chunk = where(k == i, each, chunk)
        for product in exact_product(shifted.get(), chunk):
            rest = fma(rint(product * 0.25), -4, product)
            for total, rounder in zip(sums, rounders, strict=False):
                total.add(piece := (rest + rounder) - rounder)
                rest = rest - piece
            sums[-1].add(rest)
        shifted.set(shifted.get() * 2.0**-digits)
    coarse, fine, finest = (total.get() for total in sums)
    n = rint(coarse)
    (t, low), (turn, turn_low) = two_sum(coarse - n, fine), in_parts(PI / 2, a)
    return joined([fma(t, turn, fma(low + finest, turn, t * turn_low)), n + integer_rounder(a)])


def _odd_series(t: Lanes, square: Lanes, terms: dict[int, tuple[float, ...]]) -> Lanes:
    return fma(t * square, polynomial(square, terms[t.precision]), t)


def _small_arc(x: Lanes) -> Lanes:
    """asin |x| up to 1/2, and beyond that half of acos |x|."""
    is_far = abs(x) > 0.5
    z = where(is_far, fma(abs(x), -0.5, 0.5), x * x)
    return _odd_series(where(is_far, square_root(z), abs(x)), z, ASIN)


@primitive
def asin(x: Lanes) -> Lanes:
    arc = _small_arc(x)
    return copysign(where(abs(x) > 0.5, fma(arc, -2, QUARTER_TURN), arc), x)


@primitive
def acos(x: Lanes) -> Lanes:
    arc = copysign(_small_arc(x), x)
    return where(abs(x) > 0.5, fma(arc, 2, where(x < 0, float(PI), 0)), QUARTER_TURN - arc)


@primitive
def arc_of_ratio(y: Lanes, x: Lanes | float) -> Lanes:
    """``atan(y / x)``, where neither is negative and their sum is positive."""
    x, eighth = y.like(x), tan(QUARTER_TURN / 4)
    is_low, is_high = y <= x * eighth, y > x * (1 / eighth)
    above, below = where(is_high, -x, y - x), where(is_high, y, y + x)
    t = where(is_low, y, above) / where(is_low, x, below)
    arc = _odd_series(t, t * t, ATAN)
    return where(is_low, arc, arc + where(is_high, QUARTER_TURN, QUARTER_TURN / 2))
