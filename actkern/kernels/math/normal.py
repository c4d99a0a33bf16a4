"""The tail of the normal distribution: Phi(-a) is e^(-a^2/2) over a rational function."""

from fractions import Fraction
from math import sqrt

from ...lanes import Lanes, fma, minimum, polynomial, primitive
from .coefficients import NORMAL
from .exact import LN2, SQRT_2PI, exact_product
from .exponential import (
    LIFT,
    LIFT_BITS,
    exp_factors,
    exponent_bias,
    lifted_exp,
)

HALF_DOWN = Fraction(-1, 2)


def distance(x: Lanes) -> Lanes:
    """|x|, stopped where the lifted e^(-x^2/2) is exactly 0."""
    return minimum(abs(x), sqrt(2 * (exponent_bias(x) + LIFT_BITS) * LN2))


def tail_divisor(a: Lanes, scale: float) -> Lanes:
    """``scale * e^(-a^2/2) / Phi(-a)``. It is nearly a straight line, which damps the fit's error."""
    terms = NORMAL[a.precision]
    above, below = terms[: len(terms) // 2], terms[len(terms) // 2 :]
    bend = polynomial(a, [term * scale for term in above]) / polynomial(a, (*below, 1))
    return fma(a, float(SQRT_2PI) * scale, fma(-a, bend, 2 * scale))


@primitive
def times_normal_tail(x: Lanes) -> Lanes:
    """``|x| Phi(-|x|)``."""
    a = distance(x)
    return lifted_exp(a, *exact_product(a, a), HALF_DOWN) / tail_divisor(a, LIFT)


@primitive
def normal_tail_slope(x: Lanes) -> Lanes:
    """``Phi(-|x|) - |x| phi(x)``, the slope of `times_normal_tail` along |x|."""
    a = distance(x)
    large, small = exp_factors(*exact_product(a, a), HALF_DOWN)
    return large * fma(a, -float(1 / SQRT_2PI), 1 / tail_divisor(a, 1)) * small
