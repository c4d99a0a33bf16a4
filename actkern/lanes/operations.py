"""Operations on lanes that have no operator. Each is a few instructions on any processor."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from llvmlite import ir

from .control import Variable, when
from .jit import primitive
from .values import AMPERE, Lanes, Mask, aligned


@primitive
def where(mask: Mask, chosen: Lanes | float, other: Lanes | float) -> Lanes:
    chosen = (other if isinstance(other, Lanes) else mask).like(chosen)
    return chosen.map(lambda a, m, b: mask.builder.select(m, a, b), mask, chosen.like(other))


@primitive
def fma(a: Lanes, b: Lanes | float, c: Lanes | float) -> Lanes:
    """``a * b + c``, rounded once. Nothing else is ever fused, so every route rounds alike."""
    return a.call("fma", b, c)


@primitive
def small_product(a: Lanes, b: Lanes | float) -> Lanes:
    """``a * b``, where that or a factor may be subnormal.

    After one such product or quotient, Zen 3 runs dozens at half speed. An `fma` is exempt.
    """
    a, b = aligned(a, a.like(b))
    if a.width == 1:
        return a * b
    return fma(a, b, a.like(-0.0).call("arithmetic.fence"))  # or LLVM would make it a product


@primitive
def minimum(x: Lanes, limit: Lanes | float) -> Lanes:
    """The smaller. A NaN `x` stays; a NaN `limit` is ignored."""
    if _has_one_instruction(x, limit):
        return x.ptx("min.NaN.f32", x.dtype, limit)
    return where(x > limit, limit, x)


@primitive
def maximum(x: Lanes, limit: Lanes | float) -> Lanes:
    """The larger. A NaN `x` stays; a NaN `limit` is ignored."""
    if _has_one_instruction(x, limit):
        return x.ptx("max.NaN.f32", x.dtype, limit)
    return where(x < limit, limit, x)


def _has_one_instruction(x: Lanes, limit: Lanes | float) -> bool:
    """Tells if a GPU's own `min` and `max` would agree. They order zeros, and keep a NaN limit."""
    is_available = x.gpu_capability >= AMPERE and x.dtype == np.float32
    number = literal(limit)
    return is_available and isinstance(number, int | float) and abs(number) > 0


@primitive
def clamp(x: Lanes, low: Lanes | float, high: Lanes | float) -> Lanes:
    return minimum(maximum(x, low), high)


@primitive
def either_is_nan(a: Lanes, b: Lanes) -> Mask:
    found = a.map(partial(a.builder.fcmp_unordered, "uno"), b)
    return Mask(a.builder, found.parts, a.dtype, found.width)


@primitive
def nan_where(mask: Mask, y: Lanes) -> Lanes:
    # All ones is a NaN, which makes this an OR and not the slower blend.
    return where(mask, y.bits.like(-1).view(y.dtype), y)


@primitive
def keep_nan(source: Lanes, y: Lanes) -> Lanes:
    """`y`, but NaN where `source` is: a comparison alone would lose it."""
    return nan_where(source != source, y)


@primitive
def full_like(x: Lanes, number: Lanes | float) -> Lanes:
    """A literal as lanes, for passing to another `scalar` function."""
    return x.like(number)


@primitive
def copysign(x: Lanes | float, sign: Lanes) -> Lanes:
    x = sign.like(x)
    sign_bit = np.iinfo(x.bits.dtype).min
    return ((x.bits & ~sign_bit) | (sign.bits & sign_bit)).view(x.dtype)


@primitive
def square_root(x: Lanes) -> Lanes:
    return x.call("sqrt")


@primitive
def rint(x: Lanes) -> Lanes:
    """The nearest integer, ties to even."""
    return _to_integer(x, "rint", "rni")


def floor(x: Lanes) -> Lanes:
    return _to_integer(x, "floor", "rmi")


def ceil(x: Lanes) -> Lanes:
    return _to_integer(x, "ceil", "rpi")


def trunc(x: Lanes) -> Lanes:
    return _to_integer(x, "trunc", "rzi")


def _to_integer(x: Lanes, intrinsic: str, rounding: str) -> Lanes:
    if x.dtype.kind != "f":
        return x
    kind = f"f{x.precision}"
    return x.ptx(f"cvt.{rounding}.{kind}.{kind}", x.dtype) if x.is_on_gpu else x.call(intrinsic)


def literal(x: Lanes | float) -> float | None:
    """The number that `x` is, if it is one, or a constant of one lane."""
    if not isinstance(x, Lanes):
        return x
    part, *others = x.parts
    return part.constant if x.width == 1 and not others and type(part) is ir.Constant else None


def if_any(mask: Mask, compute: Callable[[], Lanes], usual: Lanes) -> Lanes:
    """`compute()` if any lane is true, else `usual`. The other lanes must come out alike."""
    builder, skipping = mask.builder, mask.builder.block
    with when(mask, likely=False):
        mixed = aligned(compute(), usual)[0]
        with builder.goto_block(skipping):  # only now is its shape known
            result = Variable(usual.spread(mixed.width, len(mixed.parts)))
        result.set(mixed)
    return result.get()


def rarely(mask: Mask, compute: Callable[[], Lanes], usual: Lanes) -> Lanes:
    """``where(mask, compute(), usual)``, with no work done when the mask is all false."""
    return if_any(mask, lambda: where(mask, compute(), usual), usual)


def beyond(x: Lanes, limit: float) -> Mask:
    """Further from zero, on its side, and some NaNs. Many vectors fold into one comparison."""
    integer = f"{'u' if limit < 0 else 'i'}{x.dtype.itemsize}"
    return replace(x.view(integer) > x.like(limit).view(integer), dtype=x.dtype)


def between(x: Lanes, near: float, far: float) -> Mask:
    """Is `x` from `near` to `far`, inclusive? They have one sign, and `near` is nearer to zero.

    Floats of one sign are ordered like their bits, so this takes one integer comparison, and it
    leaves the floating-point units to the arithmetic.
    """
    first, last = (int(x.dtype.type(end).view(x.bits.dtype)) for end in (near, far))
    lowest = np.iinfo(x.bits.dtype).min
    # Shifted so that `near` wraps round to the lowest integer: AVX2 has no unsigned comparison.
    shift = (lowest - first - lowest) % (-2 * lowest) + lowest
    return replace(x.bits + shift <= lowest + last - first, dtype=x.dtype)


def polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """Horner's rule; the constant term comes first."""
    *lower, highest = coefficients
    total = x.like(highest)
    for coefficient in reversed(lower):
        total = fma(total, x, coefficient)
    return total
