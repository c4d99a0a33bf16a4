"""A GPU's approximate instructions, which are off by a unit or two of float32.

Lanes are *rough* where the result will be rounded to 16 bits, which such errors leave within 0.51
ULP. On a CPU and in float64, the quotients and the root here are correctly rounded.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .jit import primitive
from .operations import fma, square_root
from .values import Lanes

_is_allowed = ContextVar("actkern_rough", default=False)


@contextmanager
def allowing(is_allowed: bool) -> Iterator[None]:
    token = _is_allowed.set(is_allowed)
    try:
        yield
    finally:
        _is_allowed.reset(token)


def has_instructions(x: Lanes) -> bool:
    return x.is_on_gpu and x.precision == 32


def is_rough(x: Lanes) -> bool:
    return _is_allowed.get() and has_instructions(x)


def reciprocal(x: Lanes) -> Lanes:
    """Only where x `has_instructions`. A subnormal number counts as 0, going in and coming out."""
    return x.ptx("rcp.approx.ftz.f32", x.dtype)


@primitive
def quotient(a: Lanes | float, b: Lanes) -> Lanes:
    """``a / b``, for a b that is 0, infinite, or normal with a normal reciprocal."""
    return a * reciprocal(b) if is_rough(b) else a / b


@primitive
def tame_quotient(a: Lanes | float, b: Lanes) -> Lanes:
    """``a / b``, far from overflow, for a positive b that is normal with a normal reciprocal.

    One step of Newton's method all but rounds it correctly, in half the instructions and with no
    branch.
    """
    if is_rough(b) or not has_instructions(b):
        return quotient(a, b)
    rate = reciprocal(b)
    guess = a * rate
    excess = fma(guess, b, -a)  # this way round, a zero keeps its sign
    return fma(-excess, rate, guess)


@primitive
def root(x: Lanes) -> Lanes:
    """The square root of an x that is not subnormal."""
    return x.ptx("sqrt.approx.ftz.f32", x.dtype) if is_rough(x) else square_root(x)


def power_of_two(x: Lanes) -> Lanes:
    """Only where x `has_instructions`. It is exact at 0, and 0 below -126."""
    return x.ptx("ex2.approx.ftz.f32", x.dtype)
