"""Arithmetic that keeps its rounding error, as a pair: the rounded result and the low part."""

from fractions import Fraction
from math import inf

import numpy as np

from ...lanes import Lanes, clamp, fma, if_any, primitive, where
from ...lanes.operations import literal

LN2 = Fraction("0.693147180559945309417232121458176568075500134")
LN10 = Fraction("2.302585092994045684017991454684364207601101489")
PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
SQRT_2PI = Fraction("2.506628274631000502415765284811045253006986740")

# Adding -0.0 changes no bit of any number, so the compiler drops the addition. It keeps +0.0.
NO_LOW_PART = -0.0
MOST_LOW = 2.0**-13


def integer_rounder(like: Lanes) -> float:
    """At this magnitude floats are integers, so adding it rounds to one, held in the low bits."""
    return 1.5 * 2.0 ** np.finfo(like.dtype).nmant


def in_parts(constant: Fraction, like: Lanes, count: int = 2) -> list[float]:
    """Numbers of that precision whose sum is the constant, largest first."""
    parts: list[float] = []
    for _ in range(count):
        parts.append(float(like.dtype.type(constant - sum(map(Fraction, parts)))))
    return parts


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
    t = x / alpha
    return t, where((alpha != 1) & (abs(t) < 2000), fma(-t, alpha, x) / alpha, NO_LOW_PART)


@primitive
def tamed(x: Lanes, alpha: Lanes) -> Lanes:
    """`x`, ready to be multiplied by `alpha`: zero times infinity must give zero, not NaN."""

    def finite() -> Lanes:
        return where((alpha == 0) & (abs(x) == inf), 0, x)

    return if_any(alpha == 0, finite, x) if alpha.width == 1 else finite()


@primitive
def scaled_exponent(x: Lanes, alpha: Lanes) -> tuple[Lanes, Lanes]:
    """``alpha * x`` for an exponent, where one rounding would cost 60 ULP in the tails."""
    if literal(alpha) == 1:
        return x, x.like(NO_LOW_PART)
    t, low = exact_product(alpha, tamed(x, alpha))
    # It is larger than this, or NaN, only where the curve has long been flat.
    low = where(low > -MOST_LOW, low, -MOST_LOW)
    return t, where(low < MOST_LOW, low, MOST_LOW)
