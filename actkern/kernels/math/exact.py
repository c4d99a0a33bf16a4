"""Arithmetic that keeps its rounding error, as a pair: the rounded result and the low part."""

from fractions import Fraction
from math import inf

import numpy as np

from ...lanes import Lanes, clamp, fma, primitive, rarely, where
from ...lanes.operations import literal

LN2 = Fraction("0.693147180559945309417232121458176568075500134")
LN10 = Fraction("2.302585092994045684017991454684364207601101489")
PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
SQRT_2PI = Fraction("2.506628274631000502415765284811045253006986740")

# Adding -0.0 changes no bit of any number, so the compiler drops the addition. It keeps +0.0.
NO_LOW_PART = -0.0
MOST_LOW = 2.0**-13


def no_low_part(like: Lanes) -> Lanes:
    """As one lane, which `literal` knows."""
    return Lanes.constant(like.builder, NO_LOW_PART, like.dtype)


def integer_rounder(like: Lanes) -> float:
    """At this magnitude floats are integers, so adding it rounds to one, held in the low bits."""
    return 1.5 * 2.0 ** np.finfo(like.dtype).nmant


def in_parts(constant: Fraction, like: Lanes, count: int = 2) -> list[float]:
    """Numbers of that precision whose sum is the constant, largest first."""
    parts: list[float] = []
    for _ in range(count):
        parts.append(float(like.dtype.type(constant - sum(map(Fraction, parts)))))
    return parts


def short_parts(constant: Fraction, like: Lanes) -> tuple[float, float]:
    """Two, of which the first has so few bits that any exponent times it is exact."""
    unit = 2 ** (like.precision // 2 - 1)
    high = Fraction(round(constant * unit), unit)
    return float(high), float(constant - high)


def unit_scale(size: Lanes) -> Lanes:
    """The power of two that brings a positive number near 1. It and its reciprocal are normal."""
    tiny = float(np.finfo(size.dtype).smallest_normal)
    exponent = clamp(size, tiny, 1 / tiny).bits & size.like(inf).bits
    return (size.like(2 / tiny).bits - exponent).view(size.dtype)


@primitive
def exact_product(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    product = a * b
    return product, fma(a, b, -product)


@primitive
def exact_sum(larger: Lanes, smaller: Lanes) -> tuple[Lanes, Lanes]:
    total = larger + smaller
    return total, (larger - total) + smaller


@primitive
def divided_exponent(x: Lanes, alpha: Lanes) -> tuple[Lanes, Lanes]:
    """``x / alpha`` for an exponent, in two parts."""
    if literal(alpha) == 1:
        return x, no_low_part(x)
    t, largest = x / alpha, float(np.finfo(x.dtype).max)
    return t, fma(-t, alpha, x) * clamp(1 / alpha, -largest, largest)


@primitive
def tamed(x: Lanes, alpha: Lanes) -> Lanes:
    """`x`, ready to be multiplied by `alpha`: zero times infinity must give zero, not NaN."""
    return rarely(alpha == 0, lambda: where(abs(x) == inf, 0, x), x)


@primitive
def scaled_exponent(x: Lanes, alpha: Lanes) -> tuple[Lanes, Lanes]:
    """``alpha * x`` for an exponent, where one rounding would cost 60 ULP in the tails."""
    if literal(alpha) == 1:
        return x, no_low_part(x)
    return exact_product(alpha, tamed(x, alpha))


@primitive
def bounded(low: Lanes) -> Lanes:
    """An exponent's low part, which is large or NaN only where the curve has long been flat."""
    if literal(low) == 0:
        return low
    low = where(low > -MOST_LOW, low, -MOST_LOW)
    return where(low < MOST_LOW, low, MOST_LOW)
