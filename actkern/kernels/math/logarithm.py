"""ln x. With x = 2^k m and s = (m - 1) / (m + 1), it is k ln 2 + 2 atanh(s), an odd series."""

from collections.abc import Callable
from fractions import Fraction
from math import inf, nan, sqrt

import numpy as np

from ...lanes import (
    Lanes,
    Mask,
    between,
    copysign,
    fma,
    polynomial,
    primitive,
    rarely,
    small_product,
    where,
)
from ...lanes.control import choose
from ...lanes.rough import tame_quotient
from .coefficients import LOG, LOG1P, LOG_EXTENDED
from .exact import LN2, exact_product, exact_sum, in_parts, short_parts
from .reduction import LIFT, LIFT_BITS, exponent_bias


def decompose(x: Lanes) -> tuple[Lanes, Lanes]:
    """k and m, with m between sqrt(1/2) and sqrt(2), for a positive normal x."""
    places = np.finfo(x.dtype).nmant
    start = int(x.dtype.type(sqrt(0.5)).view(x.bits.dtype))
    shifted = x.bits - start if x.precision == 32 else x.bits + (x.like(1).bits - start)
    m = ((shifted & (2**places - 1)) + start).view(x.dtype)
    if x.precision == 32:
        return (shifted >> places).astype(x.dtype), m
    # Writes k into the mantissa of a known float: AVX2 cannot convert 64-bit integers.
    biased = (shifted.view("u8") >> places) | x.like(2.0**places).view("u8")
    return biased.view(x.dtype) - (2.0**places + exponent_bias(x)), m


def decompose_any(x: Lanes) -> tuple[Lanes, Lanes]:
    """The same for a subnormal x too."""
    is_tiny = x < float(np.finfo(x.dtype).smallest_normal)
    k, m = decompose(where(is_tiny, small_product(x, LIFT), x))
    return where(is_tiny, k - LIFT_BITS, k), m


def is_unusual(x: Lanes) -> Mask:
    limits = np.finfo(x.dtype)
    return ~between(x, float(limits.smallest_normal), float(limits.max))


def at_ends(x: Lanes, log: Lanes) -> Lanes:
    """`log`, but C99's value at 0, at infinity and for a NaN."""
    return where((x > 0) & (x < inf), log, (x - 1) * inf)


def _of_any(x: Lanes, formula: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
    """A logarithm, from its `formula` of k and m."""

    def careful() -> Lanes:
        return where(x < 0, nan, at_ends(x, formula(*decompose_any(x))))

    return choose(is_unusual(x), careful, lambda: formula(*decompose(x)), likely=False)


def _series(f: Lanes, f_plus_2: Lanes) -> tuple[Lanes, Lanes]:
    """s and b with ``ln(1 + f) = f - s b``. f is exact, so the rounding of s hardly matters."""
    s = tame_quotient(f, f_plus_2)
    z = s * s
    return s, fma(-z, polynomial(z, LOG[f.precision]), f)


def _log_near_one(f: Lanes, f_plus_2: Lanes) -> Lanes:
    s, bend = _series(f, f_plus_2)
    return fma(-s, bend, f)


@primitive
def log(x: Lanes) -> Lanes:
    return _of_any(x, lambda k, m: fma(k, float(LN2), _log_near_one(m - 1, m + 1)))


def log_to_base(x: Lanes, ln_base: Fraction) -> Lanes:
    """Whole octaves are added last and exactly, so a power of the base gives an integer."""
    octave, octave_low = short_parts(LN2 / ln_base, x)

    def formula(k: Lanes, m: Lanes) -> Lanes:
        ln_m, scale = _log_near_one(m - 1, m + 1), float(1 / ln_base)
        if ln_base == LN2:
            return fma(ln_m, scale, k)
        return fma(k, octave, fma(ln_m, scale, k * octave_low))

    return _of_any(x, formula)


def ordinary_log1p(x: Lanes) -> Lanes:
    """For x above -1 and up to `LIFT`. The rounded ``1 + x`` gives only the power of two."""
    k, m = decompose(1 + x)
    shrink = (m.bits - (1 + x).bits + x.like(1).bits).view(x.dtype)
    f = fma(x, shrink, shrink - 1)
    return fma(k, float(LN2), _log_near_one(f, f + 2))


@primitive
def log1p(x: Lanes) -> Lanes:
    is_far = ~between(1 + x, 1 / LIFT, LIFT)
    return copysign(rarely(is_far, lambda: log(1 + x), ordinary_log1p(x)), x)


@primitive
def lifted_log1p(lifted: Lanes) -> Lanes:
    """``ln(1 + x) * LIFT`` from ``x * LIFT``, for x from 0 to 1."""
    least = 4 * LIFT * float(np.finfo(lifted.dtype).smallest_normal)  # keeps s normal
    s = tame_quotient(lifted + least, lifted + 2 * LIFT)
    z = small_product(s, s)
    series = polynomial(z, [term * LIFT for term in LOG1P[z.precision]])
    return fma(-s, fma(-z, series, lifted), lifted)


def split_log(k: Lanes, m: Lanes) -> tuple[Lanes, Lanes]:
    """``ln(2^k m)`` in two parts, with 3 bits to spare. The low part is below 0.07."""
    s, bend = _series(f := m - 1, m + 1)
    ln2_high, ln2_low = short_parts(LN2, m)
    high = fma(k, ln2_high, f)
    return high, fma(-s, bend, fma(k, ln2_low, fma(k, ln2_high, -high) + f))


def extended_log(x: Lanes) -> tuple[Lanes, Lanes]:
    """ln x in two parts, with 11 bits to spare: a power multiplies its error by up to 745."""
    k, m = decompose_any(x)
    f, reciprocal = m - 1, 1 / (m + 1)
    s = f * reciprocal
    s_low = fma(-s, f, f - (s + s)) * reciprocal
    z, z_low = exact_product(s, s)
    cube, cube_low = exact_product(z, s)
    two_thirds, two_thirds_low = in_parts(Fraction(2, 3), x)
    rest = fma(z, polynomial(z, LOG_EXTENDED[x.precision]), two_thirds_low)
    low = fma(cube, rest, fma(fma(z_low, s, cube_low), two_thirds, fma(z, s_low, s_low) * 2))

    ln2_high, ln2_low = short_parts(LN2, x)
    linear, linear_low = exact_sum(k * ln2_high, s + s)
    cubic = fma(cube, two_thirds, linear)
    cubic_low = fma(cube, two_thirds, linear - cubic)
    high, low = exact_sum(cubic, fma(k, ln2_low, low + (linear_low + cubic_low)))
    return at_ends(x, high), low
