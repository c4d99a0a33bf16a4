"""A GPU's approximate instructions, for an op whose result is rounded to 16 bits.

They are off by a unit or two of float32, which keeps that result within 0.51 ULP. Everywhere else
these functions are exact.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .jit import primitive
from .operations import square_root
from .values import Lanes

_is_allowed = ContextVar("actkern_rough", default=False)


@contextmanager
def allowing(is_allowed: bool) -> Iterator[None]:
    token = _is_allowed.set(is_allowed)
    try:
        yield
    finally:
        _is_allowed.reset(token)


def is_rough(x: Lanes) -> bool:
    return _is_allowed.get() and x.is_on_gpu and x.precision == 32


@primitive
def quotient(a: Lanes | float, b: Lanes) -> Lanes:
    """``a / b``, for a b that is 0, infinite, or normal with a normal reciprocal."""
    return a * b.ptx("rcp.approx.ftz.f32", b.dtype) if is_rough(b) else a / b


@primitive
def root(x: Lanes) -> Lanes:
    """The square root of an x that is not subnormal."""
    return x.ptx("sqrt.approx.ftz.f32", x.dtype) if is_rough(x) else square_root(x)


def power_of_two(x: Lanes) -> Lanes:
    """Only where x `is_rough`. It is 0 below -126."""
    return x.ptx("ex2.approx.ftz.f32", x.dtype)
