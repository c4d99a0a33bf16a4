"""What every exponential starts from: x = n ln 2 + r with |r| <= ln(2)/2, so that e^x = 2^n e^r.

An exponent may come with a `low` part, and with a constant `rate` that multiplies both exactly.
"""

from collections.abc import Callable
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
    rarely,
    rough,
    small_product,
    where,
)
from ...lanes.control import choose
from ...lanes.operations import literal
from .coefficients import COTH, EXP, EXPM1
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


def reach(x: Lanes, steps: int) -> int:
    """How many halvings or doublings `times_power_of_two` can make in so many steps."""
    return steps * (exponent_bias(x) - 1) + 1


def times_power_of_two(y: Lanes, exponent: Lanes, steps: int) -> Lanes:
    """At the lower end of its `reach` the result is 0."""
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


def growth(r: Lanes, rate: Rate = 1, precise: bool = False) -> Lanes:
    return polynomial(r, series(r, rate, precise))


def exp_fraction(r: Lanes, rate: Rate = 1) -> tuple[Lanes, Lanes]:
    """Two numbers whose quotient is e^(rate r): quicker, in a formula that divides anyway."""
    terms = enumerate((2, *COTH[r.precision]))
    even = polynomial(r * r, [term * float(Fraction(rate) ** (2 * k - 1)) for k, term in terms])
    return even + r, even - r


def with_exp(
    formula: Callable[[Lanes, Lanes], Lanes],
    x: Lanes,
    low: Lanes | float = NO_LOW_PART,
    rate: Rate = 1,
    *,
    powers: tuple[int, int] = (1, 1),
    factor: Lanes | None = None,
    offset: int = 0,
    may_be_rough: bool = False,
) -> Lanes:
    """``factor * formula(r / rate, 2^(n + offset))`` for any x, with no clamp on the usual path.

    Where e^x is tiny, and where it is huge, the formula must be proportional to these `powers` of
    it. There it is given a scale that it can hold, and the excess is multiplied in afterwards.

    A formula `may_be_rough` if nothing in it cancels, and its `powers` are (1, 0) or (0, -1). For
    rough lanes it is then given an r of 0, and the whole exponential as its scale.
    """
    bias = exponent_bias(x)
    most = bias - 11  # which leaves a formula room for its other terms
    factor = None if factor is None or literal(factor) == 1 else factor

    def times_factor(y: Lanes) -> Lanes:
        return y if factor is None else small_product(factor, y)

    def scaled(r: Lanes, biased: Lanes) -> Lanes:
        return times_factor(formula(r, power_of_two(biased, x.dtype)))

    def far(steps: int) -> Lanes:
        lowest, highest = (float((most + reach(x, steps) * abs(p)) * LN2 / rate) for p in powers)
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

    if may_be_rough and rough.is_rough(x):
        exponent = fma(x, float(rate / LN2), offset)
        return _roughly(lambda e: times_factor(formula(x.like(0), e)), exponent, powers, most)
    return up_to(most, lambda: scaled(*reduce(x, low, rate, bias + offset)), unusual)


def _roughly(
    curve: Callable[[Lanes], Lanes], exponent: Lanes, powers: tuple[int, int], most: int
) -> Lanes:
    """Gives ``curve(2^exponent)``, where that is flat at one end and vanishes at the other."""
    power = powers[0] or powers[1]
    fall = -exponent if power > 0 else exponent  # about how often the curve has been halved

    def far() -> Lanes:
        rest = rough.power_of_two(most - fall)
        y = curve(exponent.like(2.0 ** (-power * most))) * rest
        return where(rest == 0, 0, y) if power < 0 else y  # even for an infinite y

    return rarely(fall > most, far, curve(rough.power_of_two(exponent)))
