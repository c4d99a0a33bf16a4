"""The tail of the normal distribution: Phi(-a) is e^(-a^2/2) over a rational function."""

from collections.abc import Sequence
from fractions import Fraction
from math import sqrt

from ...lanes import Lanes, fma, maximum, minimum, polynomial, primitive
from .coefficients import MILLS, NORMAL
from .exact import LN2, SQRT_2PI, exact_product
from .exponential import LIFT, LIFT_BITS, exp_factors, exponent_bias, lifted_exp
from .piecewise import ramp, step, tabulated
from .tables import GELU_ERF, GELU_ERF_BWD

HALF_DOWN = Fraction(-1, 2)


def distance(x: Lanes) -> Lanes:
    """|x|, stopped where the lifted e^(-x^2/2) is exactly 0."""
    return minimum(abs(x), sqrt(2 * (exponent_bias(x) + LIFT_BITS) * LN2))


def ratio(a: Lanes, terms: Sequence[float], scale: float = 1) -> Lanes:
    above, below = terms[: len(terms) // 2], terms[len(terms) // 2 :]
    return polynomial(a, [term * scale for term in above]) / polynomial(a, (*below, 1))


@primitive
@tabulated(GELU_ERF, ramp)
def times_normal_cdf(x: Lanes) -> Lanes:
    """``x Phi(x)``, as ``max(x, 0) - |x| Phi(-|x|)``."""
    a = distance(x)
    # e^(-a^2/2) / Phi(-a) is nearly a straight line, which damps the rounding errors of its bend.
    bend = ratio(a, NORMAL[a.precision], LIFT)
    divisor = fma(a, float(SQRT_2PI) * LIFT, fma(-a, bend, 2 * LIFT))
    return maximum(x, 0) - lifted_exp(a, *exact_product(a, a), HALF_DOWN) / divisor


@primitive
@tabulated(GELU_ERF_BWD, step)
def times_normal_cdf_slope(x: Lanes) -> Lanes:
    """``Phi(x) + x phi(x)``."""
    a = distance(x)
    difference = fma(a, -float(1 / SQRT_2PI), ratio(a, MILLS[a.precision]))
    large, small = exp_factors(*exact_product(a, a), HALF_DOWN)
    return step(x, large * difference * small)
