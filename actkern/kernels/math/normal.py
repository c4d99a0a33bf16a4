"""The tail of the normal distribution: Phi(-a) is e^(-a^2/2) over a rational function."""

from collections.abc import Sequence
from fractions import Fraction
from math import pi, sqrt
from operator import truediv

from ...lanes import Lanes, copysign, fma, maximum, minimum, polynomial, primitive, where
from ...lanes.rough import quotient
from .coefficients import ERF, MILLS, NORMAL
from .exact import LN2, SQRT_2PI, exact_product
from .exponential import (
    LIFT,
    LIFT_BITS,
    Rate,
    exp_factors,
    exponent_bias,
    lifted_exp,
    negative_expm1,
)
from .piecewise import ramp, step, tabulated
from .tables import GELU_ERF, GELU_ERF_BWD

HALF_DOWN = Fraction(-1, 2)
FLAT = {32: 4, 64: 6}  # erf rounds to 1 here


def distance(x: Lanes, rate: Rate = HALF_DOWN) -> Lanes:
    """|x|, stopped where the lifted e^(rate x^2) is exactly 0."""
    return minimum(abs(x), sqrt((exponent_bias(x) + LIFT_BITS) * LN2 / -rate))


def fraction(a: Lanes, terms: Sequence[float], scale: float = 1) -> tuple[Lanes, Lanes]:
    above, below = terms[: len(terms) // 2], terms[len(terms) // 2 :]
    return polynomial(a, [term * scale for term in above]), polynomial(a, (*below, 1))


def lifted_divisor(a: Lanes, stretch: float = 1) -> Lanes:
    """``e^(-t^2/2) / Phi(-t) * LIFT``, at ``t = stretch * a``."""
    # It is nearly a straight line, which damps the rounding errors of its bend.
    bend = quotient(*fraction(t := a * stretch, NORMAL[a.precision], LIFT))
    return fma(a, float(SQRT_2PI) * stretch * LIFT, fma(-t, bend, 2 * LIFT))


@primitive
def normal_cdf(x: Lanes) -> Lanes:
    a = distance(x)
    return step(x, lifted_exp(1, *exact_product(a, a), HALF_DOWN) / lifted_divisor(a))


@primitive
def erfc(x: Lanes) -> Lanes:
    a = distance(x, -1)
    tail = quotient(lifted_exp(2, *exact_product(a, a), -1), lifted_divisor(a, sqrt(2)))
    return where(x < 0, 2 - tail, tail)


@primitive
def erf(x: Lanes) -> Lanes:
    """As ``1 - e^-t``, which is one formula from the smallest x to where the curve is flat."""
    a = minimum(abs(x), FLAT[x.precision])
    return copysign(negative_expm1(-fma(a, polynomial(a, ERF[x.precision]), a)), x)


def _bell(x: Lanes, rate: Rate, height: float) -> Lanes:
    """``height * e^(rate x^2)``."""
    a = distance(x, rate)
    large, small = exp_factors(*exact_product(a, a), rate)
    return large * height * small


def normal_density(x: Lanes) -> Lanes:
    return _bell(x, HALF_DOWN, float(1 / SQRT_2PI))


@primitive
def erf_slope(x: Lanes) -> Lanes:
    return _bell(x, -1, 2 / sqrt(pi))


@primitive
@tabulated(GELU_ERF, ramp)
def times_normal_cdf(x: Lanes) -> Lanes:
    """``x Phi(x)``, as ``max(x, 0) - |x| Phi(-|x|)``."""
    a = distance(x)
    return maximum(x, 0) - quotient(
        lifted_exp(a, *exact_product(a, a), HALF_DOWN), lifted_divisor(a)
    )


@primitive
@tabulated(GELU_ERF_BWD, step)
def times_normal_cdf_slope(x: Lanes) -> Lanes:
    """``Phi(x) + x phi(x)``."""
    a = distance(x)
    difference = fma(a, -float(1 / SQRT_2PI), truediv(*fraction(a, MILLS[a.precision])))
    large, small = exp_factors(*exact_product(a, a), HALF_DOWN)
    return step(x, large * difference * small)
