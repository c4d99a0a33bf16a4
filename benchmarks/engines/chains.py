"""The elementary functions' gradients as passes over one buffer, in NumPy or PyTorch as `m`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any


def _times(function: str, sign: int, m: Any, dy: Any, x: Any, out: Any) -> None:
    getattr(m, function)(x, out=out)
    out *= dy
    if sign < 0:
        m.negative(out, out=out)


def _over_square(
    constant: int, sign: int, is_rooted: bool, m: Any, dy: Any, x: Any, out: Any
) -> None:
    """``dy / (constant + sign * x**2)``, or over its root."""
    m.multiply(x, x, out=out)
    if sign < 0:
        m.subtract(constant, out, out=out)
    else:
        out += constant
    m.divide(dy, m.sqrt(out, out=out) if is_rooted else out, out=out)


def _acos(m: Any, dy: Any, x: Any, out: Any) -> None:
    _over_square(1, -1, True, m, dy, x, out)
    m.negative(out, out=out)


def _tan(m: Any, dy: Any, x: Any, out: Any) -> None:
    m.divide(dy, m.square(m.cos(x, out=out), out=out), out=out)


def _erf(sign: int, m: Any, dy: Any, x: Any, out: Any) -> None:
    m.exp(m.negative(m.square(x, out=out), out=out), out=out)
    out *= sign * 2 / math.sqrt(math.pi)
    out *= dy


def _logit(m: Any, dy: Any, x: Any, out: Any) -> None:
    m.divide(dy, m.subtract(x, m.square(x, out=out), out=out), out=out)


SLOPE_CHAINS: dict[str, Callable[..., None]] = {
    "sin_bwd": partial(_times, "cos", 1),
    "cos_bwd": partial(_times, "sin", -1),
    "tan_bwd": _tan,
    "asin_bwd": partial(_over_square, 1, -1, True),
    "acos_bwd": _acos,
    "atan_bwd": partial(_over_square, 1, 1, False),
    "sinh_bwd": partial(_times, "cosh", 1),
    "cosh_bwd": partial(_times, "sinh", 1),
    "asinh_bwd": partial(_over_square, 1, 1, True),
    "acosh_bwd": partial(_over_square, -1, 1, True),
    "atanh_bwd": partial(_over_square, 1, -1, False),
    "erf_bwd": partial(_erf, 1),
    "erfc_bwd": partial(_erf, -1),
    "logit_bwd": _logit,
}
