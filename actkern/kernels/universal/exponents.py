"""Powers and logarithms. An exponent that is a small literal becomes a few multiplications."""

from collections.abc import Callable
from math import inf
from operator import mul
from typing import TypeVar

from ...lanes import Lanes, copysign, fma, rough, square_root, where
from ...lanes.control import Variable, repeating
from ...lanes.operations import literal
from ...lanes.values import aligned
from .. import arithmetic, powers
from ..math.exact import LN2, NO_LOW_PART, exact_product
from ..math.exponential import times_exp
from ..math.power import root
from ..rectifiers import soft_relu
from ..sigmoids import logistic

T = TypeVar("T")
Pair = tuple[Lanes, Lanes]

PLAIN = range(-2, 6)  # powers whose products are within 4 ULP as they stand
MULTIPLIED = range(-16, 17)  # the others keep their rounding errors
WITH_A_ROOT: dict[float, Callable[[Lanes], Lanes]] = {
    0.5: square_root,  # as NumPy does, though C's pow differs at -0 and -inf
    -0.5: lambda x: 1 / root(x),
    1.5: lambda x: abs(x) * root(x),
    -1.5: lambda x: 1 / root(x) / abs(x),
}


def power(x: Lanes, exponent: Lanes) -> Lanes:
    if x.dtype.kind != "f":
        return _integer_power(x, exponent)
    p = literal(exponent)
    if p is not None and is_cheap(p):
        return _cheap_power(x, p)
    return powers.pow(x, exponent, x.like(1))


def power_for_base(dy: Lanes, x: Lanes, exponent: Lanes) -> Lanes:
    p = literal(exponent)
    if p == 2:
        return arithmetic.square_bwd(dy, x)
    if p == 0.5:
        return arithmetic.sqrt_bwd(dy, x)
    if p and is_cheap(p) and is_cheap(p - 1):
        return dy * p * _cheap_power(x, p - 1)
    return powers.pow_bwd(dy, x, exponent, x.like(1))


def power_for_exponent(dy: Lanes, x: Lanes, exponent: Lanes) -> Lanes:
    return powers.pow.definition.parameter_gradients["exponent"](dy, x, exponent, x.like(1))


def is_cheap(p: float) -> bool:
    return p in MULTIPLIED or p in WITH_A_ROOT


def _cheap_power(x: Lanes, p: float) -> Lanes:
    if p in WITH_A_ROOT:
        return WITH_A_ROOT[p](x)
    if p == 0:
        return x.like(1)
    base, count = x if p > 0 else 1 / x, int(abs(p))
    if p in PLAIN:
        return _repeated(mul, base, count)
    base_low = x.like(NO_LOW_PART) if p > 0 else fma(-base, x, 1) * base
    high, low = _repeated(_pair_product, (base, base_low), count)
    return copysign(where(abs(low) < inf, high + low, high), high)


def _repeated(times: Callable[[T, T], T], base: T, count: int) -> T:
    """The product of `count` copies, by squaring."""
    if count == 1:
        return base
    half = _repeated(times, base, count // 2)
    return times(times(half, half), base) if count % 2 else times(half, half)


def _pair_product(first: Pair, second: Pair) -> Pair:
    (a, a_low), (b, b_low) = first, second
    high, low = exact_product(a, b)
    return high, fma(a, b_low, fma(a_low, b, low))


def _integer_power(x: Lanes, exponent: Lanes) -> Lanes:
    """It wraps round. NumPy refuses a negative exponent, which here gives the truncated value."""
    if (p := literal(exponent)) is not None and p > 0:
        return _repeated(mul, x, int(p))
    steps = where(exponent < 0, exponent & 1, exponent)
    result, square, left = map(Variable, aligned(x.like(1), x, steps))
    with repeating(x.builder, lambda: left.get() != 0):
        result.set(where(left.get() & 1 != 0, result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
        left.set(left.get() >> 1)
    return where((exponent < 0) & (abs(x) != 1), 0, result.get())


def times_exp2(factor: Lanes, x: Lanes) -> Lanes:
    return times_exp(factor, x, rate=LN2)


def _lead(x: Lanes, y: Lanes) -> Lanes:
    """``x - y``, which is 0 for equal infinities too."""
    return where(x == y, 0, x - y)


def logaddexp(x: Lanes, y: Lanes) -> Lanes:
    with rough.allowing(False):  # the two terms may cancel
        return where(x > y, x, y) + soft_relu(-abs(_lead(x, y)), x.like(1))


def logaddexp_slope(dy: Lanes, x: Lanes, other: Lanes) -> Lanes:
    return dy * logistic(_lead(x, other))


def xlogy(x: Lanes, y: Lanes) -> Lanes:
    return where((x == 0) & (y == y), 0, x * _log_unless_unused(x, y))


def xlogy_for_x(dy: Lanes, x: Lanes, y: Lanes) -> Lanes:
    return dy * _log_unless_unused(x, y)


def xlogy_for_y(dy: Lanes, x: Lanes, y: Lanes) -> Lanes:
    return where((x == 0) & (y == y), 0, dy * (x / y))


def _log_unless_unused(x: Lanes, y: Lanes) -> Lanes:
    """0 for the ``0 ln 0`` of an entropy, which so stays out of the logarithm's slow branch."""
    return powers.log(where((x == 0) & (y <= 0), 1, y))
