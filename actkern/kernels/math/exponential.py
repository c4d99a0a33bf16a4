"""e^x, in the forms that keep tails and subnormal results accurate.

All start from x = n ln 2 + r with |r| <= ln(2)/2, so that e^x = 2^n e^r and e^r is a polynomial.
An exponent may come with a `low` part, and with a constant `rate` that multiplies both exactly.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ...lanes import (
    Lanes,
    beyond,
    clamp,
    fma,
    maximum,
    minimum,
    polynomial,
    primitive,
    rough,
    small_product,
    where,
)
from ...lanes.avx512 import scale_512
from ...lanes.control import choose
from ...lanes.operations import literal
from .coefficients import COTH, EXP, EXPM1, TANH
from .exact import LN2, NO_LOW_PART, in_parts, integer_rounder, short_parts


class Square(NamedTuple):
    """In place of a low part: the exponent is the square of this, rounded."""

    root: Lanes


Low = Lanes | float | Square
Rate = Fraction | int

# Small values are carried 2^64 times too large, so that only the last step can be subnormal.
LIFT_BITS = 64
LIFT = 2.0**LIFT_BITS


def exponent_bias(x: Lanes) -> int:
    return int(np.finfo(x.dtype).maxexp) - 1


def power_of_two(biased: Lanes, dtype: np.dtype) -> Lanes:
    """The float whose exponent field is the low bits of `biased`: 0 for all zeros, inf for ones."""
    return (biased << np.finfo(dtype).nmant).view(dtype)


def _reach(x: Lanes, steps: int) -> int:
    return steps * (exponent_bias(x) - 1) + 1


def times_power_of_two(y: Lanes, exponent: Lanes, steps: int) -> Lanes:
    """For an exponent within `_reach`. At its lower end the result is 0."""
    bias = exponent_bias(y)
    for _ in range(steps - 1):
        step = clamp(exponent, 1 - bias, bias)
        y, exponent = small_product(y, power_of_two(step + bias, y.dtype)), exponent - step
    return small_product(y, power_of_two(exponent + bias, y.dtype))


def reduce(x: Lanes, low: Low, rate: Rate, offset: Lanes | int) -> tuple[Lanes, Lanes]:
    """Return r / rate, and an integer whose low bits are n + offset."""
    rounder = integer_rounder(x) + offset
    rounded = fma(x, float(rate / LN2), rounder)
    n = rounded - rounder
    if isinstance(low, Square):
        step, step_low = short_parts(LN2 / rate, x)
        return fma(n, -step_low, fma(low.root, low.root, n * -step)), rounded.bits
    step, step_low = in_parts(LN2 / rate, x)
    return fma(n, -step_low, fma(n, -step, x) + low), rounded.bits


def reduce_roughly(x: Lanes, rate: int) -> tuple[Lanes, Lanes]:
    """r / rate and 2^n, with ln 2 in one part: enough for a curve that flattens as n grows."""
    rounder = integer_rounder(x) + exponent_bias(x)
    rounded = fma(x, float(rate / LN2), rounder)
    return fma(rounded - rounder, -float(LN2 / rate), x), power_of_two(rounded.bits, x.dtype)


def series(r: Lanes, rate: Rate, precise: bool) -> list[float]:
    """e^(rate r), by powers of r. In float32 `precise` cuts the error from 1.5 to 0.1 half-ULP."""
    terms = (1, *EXPM1[32]) if precise and r.precision == 32 else EXP[r.precision]
    return [term * float(rate**power) for power, term in enumerate((1, *terms))]


def with_exp(
    formula: Callable[[Lanes, Lanes], Lanes],
    x: Lanes,
    low: Lanes | float = NO_LOW_PART,
    rate: Rate = 1,
    *,
    powers: tuple[int, int] = (1, 1),
    factor: Lanes | None = None,
    offset: int = 0,
) -> Lanes:
    """``factor * formula(r / rate, 2^(n + offset))`` for any x, with no clamp on the usual path.

    Where e^x is tiny, and where it is huge, the formula must be proportional to these `powers` of
    it. There it is given a scale that it can hold, and the excess is multiplied in afterwards.
    """
    bias = exponent_bias(x)
    most, factor = bias - 11, None if factor is None or literal(factor) == 1 else factor

    def scaled(r: Lanes, biased: Lanes) -> Lanes:
        y = formula(r, power_of_two(biased, x.dtype))
        return y if factor is None else small_product(factor, y)

    def far(steps: int) -> Lanes:
        lowest, highest = (float((most + _reach(x, steps) * abs(p)) * LN2 / rate) for p in powers)
        held = clamp(x, *sorted((-lowest, highest)))
        held_low = low if literal(low) == 0 else where(held == x, low, x.like(0))
        r, biased = reduce(held, held_low, rate, bias + offset)
        origin = x.like(integer_rounder(x) + bias + offset).bits
        near = maximum(biased, origin - most) if powers[0] else biased
        near = minimum(near, origin + most) if powers[1] else near
        y = times_power_of_two(scaled(r, near), (biased - near) * (powers[0] or powers[1]), steps)
        return where(held == highest, 0, y) if powers[1] < 0 else y  # even for an infinite y

    def up_to(halvings: int, inside: Callable[[], Lanes], outside: Callable[[], Lanes]) -> Lanes:
        is_outside = beyond(abs(x), abs(float((halvings - 1) * LN2 / rate)))
        return choose(is_outside, outside, inside, likely=False)

    def unusual() -> Lanes:
        if factor is None or powers[1] <= 0:
            return far(1)
        return up_to(most + bias, lambda: far(1), lambda: far(2))  # the factor may make up for more

    return up_to(most, lambda: scaled(*reduce(x, low, rate, bias + offset)), unusual)


def growth(r: Lanes, rate: Rate = 1, precise: bool = False) -> Lanes:
    return polynomial(r, series(r, rate, precise))


@primitive
def exp(x: Lanes, low: Lanes | float = NO_LOW_PART, factor: Lanes | None = None) -> Lanes:
    """``factor * e^x``, which overflows only if that does."""
    if factor is not None or x.width * x.precision != 512:
        return with_exp(lambda r, scale: growth(r) * scale, x, low, factor=factor)
    # The same bits: AVX-512 has one instruction that scales by any power of two.
    limit, rounder = float(2 * exponent_bias(x) * LN2), integer_rounder(x)
    r, rounded = reduce(clamp(x, -limit, limit), low, 1, 0)
    return scale_512(growth(r), rounded.view(x.dtype) - rounder)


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
    return times_power_of_two(y, clamp(exponent, -_reach(x, 2), _reach(x, 2)), 2)


@primitive
def vanishing_point(x: Lanes) -> Lanes:
    """The lowest exponent that the lifted forms take. They give exactly 0 there, at full speed."""
    return x.like(float(-(exponent_bias(x) + LIFT_BITS) * LN2))


@primitive
def exp_factors(x: Lanes, low: Low = NO_LOW_PART, rate: Rate = 1) -> tuple[Lanes, Lanes]:
    """Two normal numbers whose product is e^x, for x from `vanishing_point` to 43.

    Multiply anything else into the first, and the second in last, as a `small_product`.
    """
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
    return fma(t, above, -below) / fma(-t, below, above)


def exp_fraction(r: Lanes, rate: Rate = 1) -> tuple[Lanes, Lanes]:
    """Two numbers whose quotient is e^(rate r): quicker, in a formula that divides anyway."""
    terms = (2, *COTH[r.precision])
    even = polynomial(
        r * r, [c * float(rate * Fraction(rate) ** (2 * k - 2)) for k, c in enumerate(terms)]
    )
    return even + r, even - r


@primitive
def logistic(
    t: Lanes, low: Lanes | float = NO_LOW_PART, factor: Lanes | None = None, rate: Rate = 1
) -> Lanes:
    """``factor / (1 + e^-t)``."""

    def formula(r: Lanes, scale: Lanes) -> Lanes:
        below, above = exp_fraction(r, rate)
        return rough.quotient(below, fma(above, scale, below))

    return with_exp(formula, t, low, -rate, powers=(0, -1), factor=factor)
