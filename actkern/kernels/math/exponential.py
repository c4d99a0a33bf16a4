"""e^x and the curves made of it, in the forms that keep tails and subnormal results accurate."""

from collections.abc import Callable, Sequence

import numpy as np

from ...lanes import (
    Lanes,
    clamp,
    fma,
    maximum,
    polynomial,
    primitive,
    rough,
    small_product,
    where,
)
from ...lanes.avx512 import scale_512
from ...lanes.operations import literal
from .coefficients import EXPM1, TANH
from .exact import LN2, NO_LOW_PART, in_parts, integer_rounder
from .reduction import (
    LIFT,
    LIFT_BITS,
    Low,
    Rate,
    exp_fraction,
    exponent_bias,
    growth,
    power_of_two,
    reach,
    reduce,
    reduce_roughly,
    series,
    times_power_of_two,
    with_exp,
)


@primitive
def exp(x: Lanes, low: Lanes | float = NO_LOW_PART, factor: Lanes | None = None) -> Lanes:
    """``factor * e^x``, which overflows only if that does."""
    if factor is None and literal(low) == 0 and rough.has_instructions(x):
        return _exp_on_gpu(x)
    if factor is not None or x.width * x.precision != 512:
        return with_exp(lambda r, scale: growth(r) * scale, x, low, factor=factor)
    # The same bits: AVX-512 has one instruction that scales by any power of two.
    limit, rounder = float(2 * exponent_bias(x) * LN2), integer_rounder(x)
    r, rounded = reduce(clamp(x, -limit, limit), low, 1, 0)
    return scale_512(growth(r), rounded.view(x.dtype) - rounder)


def _exp_on_gpu(x: Lanes) -> Lanes:
    """Gives e^x as 2^f 2^n, with no branch. Where 2^n would not be normal, f takes the excess."""
    bias, rounder = exponent_bias(x), integer_rounder(x)
    lowest, count = 1 - bias, 2 * bias - 1
    # An instruction can clamp its result to [0, 1] at no cost, so n's range is mapped to that.
    share = x.ptx("fma.rn.sat.f32", x.dtype, float(1 / LN2 / count), -lowest / count)
    biased = fma(share, count, rounder + bias + lowest)
    high, low = in_parts(1 / LN2, x)  # both are positive, so an infinite x gives no NaN
    f = fma(x, low, fma(x, high, (rounder + bias) - biased))
    return rough.power_of_two(f) * power_of_two(biased.bits, x.dtype)


@primitive
def times_exp(factor: Lanes, x: Lanes, low: Lanes | float = NO_LOW_PART, rate: Rate = 1) -> Lanes:
    """As `exp`, with one more term, for a caller that adds errors of its own."""
    return with_exp(lambda r, scale: growth(r, rate, True) * scale, x, low, rate, factor=factor)


def product_with_exp(factors: Sequence[Lanes], x: Lanes, low: Lanes | float = NO_LOW_PART) -> Lanes:
    """The finite `factors` times e^x. With their exponents apart, only the result overflows."""
    bias, places = exponent_bias(x), np.finfo(x.dtype).nmant
    limit = float(8 * bias * LN2)
    r, rounded = reduce(clamp(x, -limit, limit), low, 1, 0)
    y = growth(r, precise=True)
    exponent = rounded - x.like(integer_rounder(x)).bits
    for factor in factors:
        is_small = abs(factor) < 1
        normal = where(is_small, factor * LIFT, factor)
        own = (abs(normal).bits >> places) - bias
        y = y * where(factor == 0, factor, (normal.bits - (own << places)).view(x.dtype))
        exponent = exponent + where(is_small, own - LIFT_BITS, own)
    return times_power_of_two(y, clamp(exponent, -reach(x, 2), reach(x, 2)), 2)


@primitive
def vanishing_point(x: Lanes) -> Lanes:
    """The lowest exponent that the lifted forms take. They give exactly 0 there, at full speed."""
    return x.like(float(-(exponent_bias(x) + LIFT_BITS) * LN2))


@primitive
def exp_factors(
    x: Lanes, low: Low = NO_LOW_PART, rate: Rate = 1, may_be_rough: bool = False
) -> tuple[Lanes, Lanes]:
    """Two normal numbers whose product is e^x, for x from `vanishing_point` to 43.

    Multiply anything else into the first, and the second in last, as a `small_product`. They
    `may_be_rough` if what is multiplied in is far below `LIFT`, so that the product still vanishes.
    """
    if may_be_rough and rough.is_rough(x):
        root = rough.power_of_two(x * float(rate / LN2 / 2))
        return root, root
    r, biased = reduce(x, low, rate, exponent_bias(x) + LIFT_BITS)
    lowered = [term / LIFT for term in series(r, rate, precise=False)]
    return power_of_two(biased, x.dtype), polynomial(r, lowered)


@primitive
def lifted_exp(factor: Lanes | float, x: Lanes, low: Low = NO_LOW_PART, rate: Rate = 1) -> Lanes:
    """``factor * e^x * LIFT`` with a single large rounding, for x from `vanishing_point` to 0."""
    if rough.is_rough(x):
        return factor * rough.power_of_two(fma(x, float(rate / LN2), LIFT_BITS))
    r, biased = reduce(x, low, rate, exponent_bias(x) + LIFT_BITS)
    scale = factor * power_of_two(biased, x.dtype)
    return fma(small_product(scale, r), polynomial(r, series(r, rate, precise=True)[1:]), scale)


def exp_beside(peak: Lanes) -> Callable[[Lanes], Lanes]:
    """For x up to the `peak`, e^x times a factor that brings e^peak near `LIFT`.

    The factor is a power of two. Subtracting the peak instead would round, and so cost a small
    result as many ULP as its exponent is large. That is exact only for a large peak.
    """
    if rough.is_rough(peak):
        return lambda x: rough.power_of_two(fma(x - peak, float(1 / LN2), LIFT_BITS))
    centre, rounder = where(abs(peak) < 2048, 0, peak), integer_rounder(peak)
    halvings = fma(peak - centre, float(1 / LN2), rounder) - rounder
    offset = (exponent_bias(peak) + LIFT_BITS) - halvings
    lowest = offset * -float(LN2)  # where it is exactly 0

    def scaled(x: Lanes) -> Lanes:
        r, biased = reduce(maximum(x - centre, lowest), NO_LOW_PART, 1, offset)
        return growth(r) * power_of_two(biased, x.dtype)

    return scaled


@primitive
def negative_expm1(x: Lanes) -> Lanes:
    """``e^x - 1`` for x up to 0."""
    return _scaled_expm1(*reduce_roughly(maximum(x, -40), 1))


@primitive
def expm1(x: Lanes, low: Lanes | float = NO_LOW_PART, factor: Lanes | None = None) -> Lanes:
    """``factor * (e^x - 1)``, but for the sign of a zero."""
    return with_exp(_scaled_expm1, x, low, powers=(0, 1), factor=factor)


def _scaled_expm1(r: Lanes, scale: Lanes) -> Lanes:
    return fma(fma(r * r, polynomial(r, EXPM1[r.precision]), r), scale, scale - 1)


@primitive
def half_exp_plus(a: Lanes, sign: Lanes | float, factor: Lanes | None = None) -> Lanes:
    """``factor * (e^a + sign * e^-a) / 2`` for a from 0 up, by the addition formula."""

    def formula(r: Lanes, up: Lanes) -> Lanes:
        down = (a.like(0.25).bits + a.like(1).bits - up.bits).view(a.dtype)
        z, terms = r * r, EXPM1[a.precision]
        even, odd = z * polynomial(z, terms[::2]), fma(r * z, polynomial(z, terms[1::2]), r)
        level, slope = fma(down, sign, up), fma(-down, sign, up)
        return fma(slope, odd, fma(level, even, level))

    return with_exp(formula, a, powers=(0, 1), factor=factor, offset=-1)


@primitive
def tanh(x: Lanes) -> Lanes:
    """By the addition formula, from tanh(n ln(2)/2) = (2^n - 1) / (2^n + 1). It is exactly odd."""
    r, scale = reduce_roughly(clamp(x, -20, 20), 2)
    t = r * polynomial(r * r, (1, *TANH[x.precision]))
    # Subtracting 1 - scale keeps the sign of a zero, which adding scale - 1 would not.
    below, above = 1 - scale, 1 + scale
    return rough.tame_quotient(fma(t, above, -below), fma(-t, below, above))


@primitive
def logistic(
    t: Lanes, low: Lanes | float = NO_LOW_PART, factor: Lanes | None = None, rate: Rate = 1
) -> Lanes:
    """``factor / (1 + e^-t)``."""

    def formula(r: Lanes, scale: Lanes) -> Lanes:
        below, above = exp_fraction(r, rate)
        return rough.tame_quotient(below, fma(above, scale, below))

    return with_exp(formula, t, low, -rate, powers=(0, -1), factor=factor, may_be_rough=True)
