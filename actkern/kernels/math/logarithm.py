"""ln x. With x = 2^k m and s = (m - 1) / (m + 1), it is k ln 2 + 2 atanh(s), an odd series."""

from collections.abc import Callable
from fractions import Fraction
from math import inf, nan, sqrt

import numpy as np

from ...lanes import Lanes, between, copysign, fma, if_any, polynomial, primitive, rarely, where
from ...lanes.rough import quotient
from .coefficients import LOG, LOG1P, LOG_EXTENDED
from .exact import LN2, exact_product, exact_sum, in_parts
from .exponential import LIFT, LIFT_BITS, exponent_bias


def decompose(x: Lanes) -> tuple[Lanes, Lanes]:
    """k and m, with m between sqrt(1/2) and sqrt(2), for a positive normal x."""
    places = np.finfo(x.dtype).nmant
    start = int(x.dtype.type(sqrt(0.5)).view(x.bits.dtype))
    shifted = x.bits + ((exponent_bias(x) << places) - start)
    m = ((shifted & (2**places - 1)) + start).view(x.dtype)
    # Writes k into the mantissa of a known float: AVX2 cannot convert 64-bit integers.
    biased = shifted.view(f"u{x.dtype.itemsize}") >> places
    holder = x.like(2.0**places).view(biased.dtype)
    return (biased | holder).view(x.dtype) - (2.0**places + exponent_bias(x)), m


def at_edges(x: Lanes, usual: Lanes, subnormal: Callable[[], Lanes]) -> Lanes:
    """`usual` for a positive normal x, else `subnormal()` or C99's value of ln x."""
    limits = np.finfo(x.dtype)
    tiny, least = float(limits.smallest_normal), float(limits.smallest_subnormal)

    def unusual() -> Lanes:
        return rarely(between(x, least, tiny), subnormal, where(x < 0, nan, (x - 1) * inf))

    return rarely(~between(x, tiny, float(limits.max)), unusual, usual)


def _series(f: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """f, s and b with ``ln(1 + f) = f - s b``. f is exact, so the rounding of s hardly matters."""
    s = quotient(f, f + 2)
    z = s * s
    return f, s, fma(-z, polynomial(z, LOG[f.precision]), f)


def _from_parts(k: Lanes, f: Lanes) -> Lanes:
    f, s, bend = _series(f)
    return fma(k, float(LN2), fma(-s, bend, f))


@primitive
def log(x: Lanes) -> Lanes:
    def of_normal(x: Lanes, lift_bits: int) -> Lanes:
        k, m = decompose(x)
        return _from_parts(k - lift_bits, m - 1)

    return at_edges(x, of_normal(x, 0), lambda: of_normal(x * LIFT, LIFT_BITS))


def log_to_base(x: Lanes, ln_base: Fraction) -> Lanes:
    """Whole octaves are added last and exactly, so a power of the base gives an integer."""
    octave, octave_low = _short(LN2 / ln_base, x)

    def of_normal(x: Lanes, lift_bits: int) -> Lanes:
        k, m = decompose(x)
        k, (f, s, bend) = k - lift_bits, _series(m - 1)
        ln_m, scale = fma(-s, bend, f), float(1 / ln_base)
        if ln_base == LN2:
            return fma(ln_m, scale, k)
        return fma(k, octave, fma(ln_m, scale, k * octave_low))

    return at_edges(x, of_normal(x, 0), lambda: of_normal(x * LIFT, LIFT_BITS))


def ordinary_log1p(x: Lanes) -> Lanes:
    """For x above -1 and up to `LIFT`. The rounded ``1 + x`` gives only the power of two."""
    k, m = decompose(1 + x)
    shrink = (m.bits - (1 + x).bits + x.like(1).bits).view(x.dtype)
    return _from_parts(k, fma(x, shrink, shrink - 1))


@primitive
def log1p(x: Lanes) -> Lanes:
    is_unusual = ~between(1 + x, 1 / LIFT, LIFT)
    return copysign(rarely(is_unusual, lambda: log(1 + x), ordinary_log1p(x)), x)


@primitive
def lifted_log1p(lifted: Lanes) -> Lanes:
    """``ln(1 + x) * LIFT`` from ``x * LIFT``, for x from 0 to 1."""
    s = quotient(lifted, lifted + 2 * LIFT)
    z = s * s
    series = polynomial(z, [term * LIFT for term in LOG1P[z.precision]])
    return fma(-s, fma(-z, series, lifted), lifted)


def split_log(x: Lanes) -> tuple[Lanes, Lanes]:
    """ln x in two parts, for x from +0 up, with 3 bits to spare. The low part is below 0.07."""
    limits = np.finfo(x.dtype)
    tiny = float(limits.smallest_normal)
    unusual = ~between(x, tiny, float(limits.max))
    k, m = decompose(if_any(unusual, lambda: where(x < tiny, x * LIFT, x), x))
    k = if_any(unusual, lambda: where(x < tiny, k - LIFT_BITS, k), k)
    f, s, bend = _series(m - 1)
    ln2_high, ln2_low = _short(LN2, x)
    high = fma(k, ln2_high, f)
    low = fma(-s, bend, fma(k, ln2_low, fma(k, ln2_high, -high) + f))
    return if_any(unusual, lambda: where((x > 0) & (x < inf), high, (x - 1) * inf), high), low


def _short(constant: Fraction, like: Lanes) -> tuple[float, float]:
    """In two parts. The first has so few bits that any exponent times it is exact."""
    unit = 2 ** (like.precision // 2 - 1)
    high = Fraction(round(constant * unit), unit)
    return float(high), float(constant - high)


def extended_log(x: Lanes) -> tuple[Lanes, Lanes]:
    """ln x in two parts, with 11 bits to spare: a power multiplies its error by up to 745."""
    tiny = x < float(np.finfo(x.dtype).smallest_normal)
    k, m = decompose(rarely(tiny, lambda: x * LIFT, x))
    k = rarely(tiny, lambda: k - LIFT_BITS, k)

    f, reciprocal = m - 1, 1 / (m + 1)
    s = f * reciprocal
    s_low = fma(-s, f, f - (s + s)) * reciprocal
    z, z_low = exact_product(s, s)
    cube, cube_low = exact_product(z, s)
    two_thirds, two_thirds_low = in_parts(Fraction(2, 3), x)
    rest = fma(z, polynomial(z, LOG_EXTENDED[x.precision]), two_thirds_low)
    low = fma(cube, rest, fma(fma(z_low, s, cube_low), two_thirds, fma(z, s_low, s_low) * 2))

    ln2_high, ln2_low = _short(LN2, x)
    linear, linear_low = exact_sum(k * ln2_high, s + s)
    cubic = fma(cube, two_thirds, linear)
    cubic_low = fma(cube, two_thirds, linear - cubic)
    high, low = exact_sum(cubic, fma(k, ln2_low, low + (linear_low + cubic_low)))
    return where((x > 0) & (x < inf), high, (x - 1) * inf), low
