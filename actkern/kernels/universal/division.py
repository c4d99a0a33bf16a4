"""Whole quotients and their remainders, all exact. No divisor traps."""

from math import inf, nan

import numpy as np

from ...lanes import Lanes, Mask, copysign, fma, maximum, rarely, rint, where
from ...lanes.control import Variable, repeating
from ...lanes.operations import floor, literal
from ...lanes.values import aligned
from ..math.exact import unit_scale
from ..math.reduction import LIFT
from .logic import unsigned


def fmod(x: Lanes, y: Lanes) -> Lanes:
    """The remainder with the sign of `x`."""
    if x.dtype.kind != "f":
        return where(y == 0, 0, x - _truncated_quotient(x, y) * y)
    a, b = abs(x), abs(y)
    return copysign(rarely(_is_hard(a / b, b), lambda: _long_division(a, b), _rest(a, b)), x)


def remainder(x: Lanes, y: Lanes) -> Lanes:
    """The remainder with the sign of `y`."""
    rest = fmod(x, y)
    rest = where(_opposes(rest, y), rest + y, rest)
    return copysign(rest, y) if x.dtype.kind == "f" else rest


def floor_divide(x: Lanes, y: Lanes) -> Lanes:
    if x.dtype.kind != "f":
        whole = _truncated_quotient(x, y)
        return where(y == 0, 0, _lowered(whole, x - whole * y, y))
    ratio = x / y

    def from_remainder() -> Lanes:
        """The quotient may not be a float, so this rounds where NumPy does."""
        rest = fmod(x, y)
        near = _lowered((x - rest) / y, rest, y)
        whole = where(near - floor(near) > 0.5, floor(near) + 1, floor(near))
        return where(y == 0, ratio, copysign(whole, ratio))

    whole = floor(ratio)
    usual = _lowered(whole, fma(-whole, y, x), y)
    return rarely(_is_hard(abs(ratio), abs(y)), from_remainder, usual)


def reciprocal(x: Lanes) -> Lanes:
    return 1 / x if x.dtype.kind == "f" else where(abs(x) == 1, x, 0)


def fmod_for_divisor(dy: Lanes, x: Lanes, y: Lanes) -> Lanes:
    return -dy * rint((x - fmod(x, y)) / y)


def _opposes(rest: Lanes, y: Lanes) -> Mask:
    return (rest != 0) & ((rest < 0) ^ (y < 0))


def _lowered(whole: Lanes, rest: Lanes, y: Lanes) -> Lanes:
    """The floor of a quotient, from a whole number that is at most 1 too high."""
    return where(_opposes(rest, y), whole - 1, whole)


def _is_hard(ratio: Lanes, b: Lanes) -> Mask:
    """Is one division not enough to tell the whole quotient?"""
    return ~(ratio < 2.0 ** (np.finfo(b.dtype).nmant - 2)) | (b == inf)


def _rest(a: Lanes, b: Lanes) -> Lanes:
    """Of positive floats whose whole quotient is a float too. Rounding may make it 1 too high."""
    rest = fma(-floor(a / b), b, a)
    return where(rest < 0, rest + b, rest)


def _long_division(a: Lanes, b: Lanes) -> Lanes:
    """Each step divides by `b` times a power of two, and takes off a mantissa's worth of bits."""
    normal = where(b < 1, b * LIFT, b)
    mantissa = normal * unit_scale(normal)
    lowered = where(mantissa < 2, mantissa, mantissa / 2) * 2.0 ** (1 - np.finfo(a.dtype).nmant)
    rest = Variable(aligned(where((a < inf) & (b > 0), a, nan), b)[0])
    with repeating(a.builder, lambda: rest.get() >= b):
        left = rest.get()
        binade = (left.bits & left.like(inf).bits).view(a.dtype)
        rest.set(where(left >= b, _rest(left, maximum(lowered * binade, b)), left))
    return rest.get()


def _truncated_quotient(x: Lanes, y: Lanes) -> Lanes:
    """Of integers, wrapping round. It means nothing where `y` is 0."""
    a, b = unsigned(abs(x)), maximum(unsigned(abs(y)), 1)
    is_direct = x.is_on_gpu or literal(y) is not None  # a constant becomes a multiplication
    size = (a // b if is_direct else _by_way_of_floats(a, b)).view(x.dtype)
    return where((x < 0) ^ (y < 0), -size, size)


def _by_way_of_floats(a: Lanes, b: Lanes) -> Lanes:
    """``a // b``. Processors divide vectors of floats, but integers one at a time."""
    if a.precision < 32:
        return (a.astype("f4") / b.astype("f4")).astype("i4").astype(a.dtype)
    if a.precision == 32:
        return (a.astype("f8") / b.astype("f8")).astype(a.dtype)
    exact = 2**52 - 1
    usual = ((a & exact).astype("f8") / b.astype("f8")).astype("i8").view(a.dtype)
    return rarely(a > exact, lambda: a // b, usual)
