"""The tail of the normal distribution: Phi(-a) is e^(-a^2/2) over a rational function."""

from collections.abc import Sequence
from fractions import Fraction
from math import pi, sqrt

import numpy as np

from ...lanes import (
    Lanes,
    copysign,
    fma,
    maximum,
    minimum,
    polynomial,
    primitive,
    small_product,
    where,
)
from ...lanes.rough import is_rough, reciprocal, tame_quotient
from .coefficients import ERF, GELU_ERF_ROOT, MILLS, NORMAL
from .crossing import mended_at_root
from .exact import LN2, SQRT_2PI
from .exponential import exp_factors, lifted_exp, negative_expm1
from .piecewise import ramp, step, tabulated
from .reduction import LIFT, Rate, Square, exponent_bias
from .tables import GELU_ERF, GELU_ERF_BWD

HALF_DOWN = Fraction(-1, 2)
FLAT = {32: 4, 64: 6}  # erf rounds to 1 here


def distance(x: Lanes, rate: Rate = HALF_DOWN) -> Lanes:
    """|x|, stopped where every curve here rounds to 0, but the lifted ones are still normal."""
    halvings = exponent_bias(x) + np.finfo(x.dtype).nmant + 5
    return minimum(abs(x), sqrt(halvings * LN2 / -rate))


def fraction(a: Lanes, terms: Sequence[float]) -> tuple[Lanes, Lanes]:
    above, below = terms[: len(terms) // 2], terms[len(terms) // 2 :]
    return polynomial(a, above), polynomial(a, (*below, 1))


def lifted_tail(factor: Lanes | float, a: Lanes, rate: Rate = HALF_DOWN) -> Lanes:
    """``factor * Phi(-t) * LIFT``, where ``-t^2 / 2 = rate * a^2``."""
    # The divisor is nearly a straight line, which damps the rounding errors of its bend.
    stretch = sqrt(-2 * rate)
    t = a * stretch
    above, below = fraction(t, NORMAL[a.precision])
    if is_rough(a):  # in one instruction fewer
        divisor = fma(t, fma(-above, reciprocal(below), float(SQRT_2PI)), 2)
    else:
        divisor = fma(a, float(SQRT_2PI) * stretch, fma(-t, tame_quotient(above, below), 2))
    return tame_quotient(lifted_exp(factor, a * a, Square(a), rate), divisor)


@primitive
def normal_cdf(x: Lanes) -> Lanes:
    return step(x, small_product(lifted_tail(1, distance(x)), 1 / LIFT))


@primitive
def erfc(x: Lanes) -> Lanes:
    tail = small_product(lifted_tail(2, distance(x, -1), -1), 1 / LIFT)
    return where(x < 0, 2 - tail, tail)


@primitive
def erf(x: Lanes) -> Lanes:
    """As ``1 - e^-t``, which is one formula from the smallest x to where the curve is flat."""
    a = minimum(abs(x), FLAT[x.precision])
    return copysign(negative_expm1(-fma(a, polynomial(a, ERF[x.precision]), a)), x)


def _bell(x: Lanes, rate: Rate, height: float) -> Lanes:
    """``height * e^(rate x^2)``."""
    a = distance(x, rate)
    large, small = exp_factors(a * a, Square(a), rate)
    return small_product(large * height, small)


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
    return fma(lifted_tail(a, a), -1 / LIFT, maximum(x, 0))


@primitive
@tabulated(GELU_ERF_BWD, step)
def times_normal_cdf_slope(x: Lanes) -> Lanes:
    """``Phi(x) + x phi(x)``."""
    a = distance(x)
    difference = fma(a, -float(1 / SQRT_2PI), tame_quotient(*fraction(a, MILLS[a.precision])))
    large, small = exp_factors(a * a, Square(a), HALF_DOWN, may_be_rough=True)
    left = small_product(large * difference, small)
    return step(x, mended_at_root(left, GELU_ERF_ROOT, -a))
