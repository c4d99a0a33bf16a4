"""e^x, in the forms that keep tails and subnormal results accurate.

All start from x = n ln 2 + r with |r| <= ln(2)/2, so that e^x = 2^n e^r and e^r is a polynomial.
An exponent may come with a `low` part, and with a constant `rate` that multiplies both exactly.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from math import inf

import numpy as np

from ...lanes import (
    Lanes,
    between,
    beyond,
    clamp,
    copysign,
    fma,
    if_any,
    maximum,
    polynomial,
    primitive,
    rarely,
    rough,
    where,
)
from ...lanes.avx512 import scale_512
from ...lanes.control import choose
from .coefficients import EXP, EXPM1, TANH
from .exact import LN2, NO_LOW_PART, in_parts, integer_rounder

Rate = Fraction | int

# Small values are carried 2^64 times too large, so that only the last step can be subnormal.
LIFT_BITS = 64
LIFT = 2.0**LIFT_BITS


def exponent_bias(x: Lanes) -> int:
    return int(np.finfo(x.dtype).maxexp) - 1


def power_of_two(biased: Lanes, dtype: np.dtype) -> Lanes:
    """The float whose exponent field is the low bits of `biased`: 0 for all zeros, inf for ones."""
    return (biased << np.finfo(dtype).nmant).view(dtype)


def reduce(x: Lanes, low: Lanes | float, rate: Rate, offset: Lanes | int) -> tuple[Lanes, Lanes]:
    """Return r / rate, and an integer whose low bits are n + offset."""
    rounder = integer_rounder(x) + offset
    rounded = fma(x, float(rate / LN2), rounder)
    n = rounded - rounder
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


@primitive
def exp(x: Lanes, low: Lanes | float = NO_LOW_PART) -> Lanes:
    def of_normal_result() -> Lanes:
        r, biased = reduce(x, low, 1, exponent_bias(x))
        return polynomial(r, series(r, 1, precise=False)) * power_of_two(biased, x.dtype)

    if x.width * x.precision != 512:
        is_far = beyond(abs(x), float((exponent_bias(x) - 2) * LN2))
        return choose(is_far, lambda: times_exp(x.like(1), x, low), of_normal_result, likely=False)
    # The same bits: AVX-512 has one instruction that scales by any power of two.
    limit, rounder = float(2 * exponent_bias(x) * LN2), integer_rounder(x)
    r, rounded = reduce(clamp(x, -limit, limit), low, 1, 0)
    return scale_512(polynomial(r, series(r, 1, precise=False)), rounded.view(x.dtype) - rounder)


@primitive
def times_exp(
    factor: Lanes, x: Lanes, low: Lanes | float = NO_LOW_PART, rate: Rate = 1, precise: bool = False
) -> Lanes:
    """``factor * e^x`` for any x, even where e^x alone would overflow or be subnormal."""
    reach = 2 * exponent_bias(x)
    limit = abs(float(reach * LN2 / rate))
    r, twice_biased = reduce(clamp(x, -limit, limit), low, rate, reach)
    half = twice_biased >> 1
    first, second = power_of_two(half, x.dtype), power_of_two(twice_biased - half, x.dtype)
    return polynomial(r, series(r, rate, precise)) * first * factor * second


def product_with_exp(factors: Sequence[Lanes], x: Lanes, low: Lanes | float = NO_LOW_PART) -> Lanes:
    """The finite `factors` times e^x. With their exponents apart, only the result overflows."""
    bias, places = exponent_bias(x), np.finfo(x.dtype).nmant
    limit = float(8 * bias * LN2)
    r, rounded = reduce(clamp(x, -limit, limit), low, 1, 0)
    y = polynomial(r, series(r, 1, precise=True))
    exponent = rounded - x.like(integer_rounder(x)).bits
    for factor in factors:
        is_small = abs(factor) < 1
        normal = where(is_small, factor * LIFT, factor)
        own = (abs(normal).bits >> places) - bias
        y = y * where(factor == 0, factor, (normal.bits - (own << places)).view(x.dtype))
        exponent = exponent + where(is_small, own - LIFT_BITS, own)
    for _ in range(2):
        step = clamp(exponent, 1 - bias, bias)
        y, exponent = y * power_of_two(step + bias, x.dtype), exponent - step
    return y


@primitive
def times_steep(
    dy: Lanes, slope: Lanes, x: Lanes, low: Lanes | float = NO_LOW_PART, factor: Lanes | float = 1
) -> Lanes:
    """``dy * slope``, where the slope, ``factor * e^x``, may overflow though the product fits."""

    def rescued() -> Lanes:
        overflows = (abs(slope) == inf) & (abs(dy) < inf) & (x < inf)
        return where(overflows, product_with_exp([dy, x.like(factor)], x, low), dy * slope)

    return if_any(beyond(x, float(exponent_bias(x) * LN2)), rescued, dy * slope)


@primitive
def vanishing_point(x: Lanes) -> Lanes:
    """The lowest exponent that the lifted forms take. They give exactly 0 there, at full speed."""
    return x.like(float(-(exponent_bias(x) + LIFT_BITS) * LN2))


@primitive
def exp_factors(x: Lanes, low: Lanes | float = NO_LOW_PART, rate: Rate = 1) -> tuple[Lanes, Lanes]:
    """Two normal numbers whose product is e^x, for x from `vanishing_point` to 43.

    Multiply anything else into the first, and the second in last.
    """
    r, biased = reduce(x, low, rate, exponent_bias(x) + LIFT_BITS)
    lowered = [term / LIFT for term in series(r, rate, precise=False)]
    return power_of_two(biased, x.dtype), polynomial(r, lowered)


@primitive
def lifted_exp(
    factor: Lanes | float, x: Lanes, low: Lanes | float = NO_LOW_PART, rate: Rate = 1
) -> Lanes:
    """``factor * e^x * LIFT`` with a single large rounding, for x from `vanishing_point` to 0."""
    if rough.is_rough(x):
        return factor * rough.power_of_two(fma(x, float(rate / LN2), LIFT_BITS))
    r, biased = reduce(x, low, rate, exponent_bias(x) + LIFT_BITS)
    scale = factor * power_of_two(biased, x.dtype)
    return fma(scale * r, polynomial(r, series(r, rate, precise=True)[1:]), scale)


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
        return polynomial(r, series(r, 1, precise=False)) * power_of_two(biased, x.dtype)

    return scaled


@primitive
def negative_expm1(x: Lanes) -> Lanes:
    """``e^x - 1`` for x up to 0."""
    return _scaled_expm1(*reduce_roughly(maximum(x, -40), 1))


@primitive
def times_expm1(factor: Lanes | float, x: Lanes, low: Lanes | float = NO_LOW_PART) -> Lanes:
    """``factor * (e^x - 1)`` for any x, even where e^x alone would overflow."""
    r, biased = reduce(maximum(x, -40), low, 1, exponent_bias(x))
    y = factor * copysign(_scaled_expm1(r, power_of_two(biased, x.dtype)), x)
    return rarely(x > 80, lambda: times_exp(x.like(factor), x, low, precise=True), y)


def _scaled_expm1(r: Lanes, scale: Lanes) -> Lanes:
    return fma(fma(r * r, polynomial(r, EXPM1[r.precision]), r), scale, scale - 1)


@primitive
def half_exp_plus(a: Lanes, sign: Lanes | float) -> Lanes:
    """``(e^a + sign * e^-a) / 2`` for a from 0 up, by the addition formula."""
    r, biased = reduce(a, NO_LOW_PART, 1, exponent_bias(a) - 1)
    up = power_of_two(biased, a.dtype)
    down = (a.like(0.25).bits + a.like(1).bits - up.bits).view(a.dtype)
    z, terms = r * r, EXPM1[a.precision]
    even, odd = z * polynomial(z, terms[::2]), fma(r * z, polynomial(z, terms[1::2]), r)
    level, slope = fma(down, sign, up), fma(-down, sign, up)
    y = fma(slope, odd, fma(level, even, level))
    return rarely(a > 80, lambda: times_exp(a.like(0.5), a, precise=True), y)


@primitive
def tanh(x: Lanes) -> Lanes:
    """By the addition formula, from tanh(n ln(2)/2) = (2^n - 1) / (2^n + 1). It is exactly odd."""
    r, scale = reduce_roughly(clamp(x, -20, 20), 2)
    t = r * polynomial(r * r, (1, *TANH[x.precision]))
    # Subtracting 1 - scale keeps the sign of a zero, which adding scale - 1 would not.
    below, above = 1 - scale, 1 + scale
    return fma(t, above, -below) / fma(-t, below, above)


@primitive
def logistic(t: Lanes, low: Lanes | float = NO_LOW_PART) -> Lanes:
    """``1 / (1 + e^-t)``, both sides scaled down so that e^-t overflows only once that is 0."""
    drop = 64
    lowest = float(-(exponent_bias(t) + 1 + drop) * LN2)
    r, biased = reduce(clamp(t, lowest, 40), low, -1, exponent_bias(t) - drop)
    growth = polynomial(r, series(r, -1, precise=True))
    return 2.0**-drop / fma(growth, power_of_two(biased, t.dtype), 2.0**-drop)


@primitive
def decay_plus(
    t: Lanes, addend: Lanes | float, low: Lanes | float = NO_LOW_PART, rate: Rate = 1
) -> Lanes:
    """``e^-t + addend`` for t up to 80. Meaningless where `with_left_tail` takes over."""
    r, biased = reduce(t, low, -rate, exponent_bias(t))
    growth = polynomial(r, series(r, -rate, precise=True))
    return fma(growth, power_of_two(biased, t.dtype), addend)


@primitive
def with_left_tail(
    y: Lanes, x: Lanes, t: Lanes, low: Lanes | float = NO_LOW_PART, rate: Rate = 1
) -> Lanes:
    """`y`, but ``x * e^t`` where t is so negative that e^-t overflows."""
    start = float(-(exponent_bias(t) - 1) * LN2 / rate)

    def far_left() -> Lanes:
        # Saturated inputs, such as an attention mask's, stop short of the second exponential.
        in_tail = between(t, start, 2 * start)
        return rarely(in_tail, lambda: times_exp(x, t, low, rate, True), where(t < start, 0, y))

    return if_any(beyond(t, start), far_left, y)
