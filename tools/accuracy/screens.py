"""Fast upper bounds on ``reference.ulp_error``, which spare it the inputs that cannot be the worst.

A screen is the reference's own formula and error measure, traced and run in a faster arithmetic:
float64 under Numba for float32, MPFR for float64. None of it comes from actkern.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import gmpy2
import numba
import numpy as np
from numpy.typing import NDArray

from reference import FORMULAS
from reference.arithmetic import (
    SATURATED_EXPONENT,
    Float64,
    Multiprecision,
    mp,
)
from reference.error import _error, rounded_parameters
from tools.accuracy.elementary import FUNCTIONS, binade
from tools.accuracy.trace import LIBRARY, Symbol, Tracer, define

MARGIN = 2.0**-12
"""In ULP: 2**-36 of a float32 result, far more than the two arithmetics disagree by.

A formula with no library function needs none, and so its many ties with the worst are cleared.
"""

SHRINK = 1 - 2.0**-36
"""Next to a power of two they may disagree on the binade, so take the smaller ULP."""

CLOSE_ULP = 1000
"""A float64 result this close to the exact value is within ``SHRINK`` of it."""

X, GOT = Symbol("x"), Symbol("got")
jit = numba.njit(error_model="numpy", forceinline=True)


class Screen(NamedTuple):
    """Two stages, which both take inputs and results."""

    suspects: Callable[[NDArray[Any], NDArray[Any], float], NDArray[np.bool_]]
    """Which errors may exceed a limit of 0 or more. It ignores the allowances, which only lower."""
    bounds: Callable[[NDArray[Any], NDArray[Any]], NDArray[np.float64]]
    """A bound on each error, allowances included; NaN or infinity where it cannot tell."""


class ErrorTracer(Tracer):
    def binade(self, x: Any) -> Any:
        return self._call("binade", x * SHRINK if isinstance(x, Symbol) and x.inexact else x)


def trace(name: str, dtype: type, parameters: dict[str, Any]) -> tuple[Any, Symbol]:
    """The op's exact value at ``X``, and the bound on the error of ``GOT``."""
    arithmetic, number = (Multiprecision, mp.mpf) if dtype is np.float64 else (Float64, np.float64)
    m, formula = ErrorTracer(arithmetic), FORMULAS[name]
    with np.errstate(all="ignore"):
        rounded = rounded_parameters(name, np.dtype(dtype), parameters)
        arguments = {key: number(float(value)) for key, value in rounded.items()}
        error = _error(m, formula, np.dtype(dtype), X, GOT, 1, **arguments)
        return formula(m, X, **arguments), error + MARGIN if error.inexact else error


def float32_screen(name: str, parameters: dict[str, Any]) -> Screen:
    value, error = trace(name, np.float32, parameters)
    exact_at = jit(define(value, [X], FUNCTIONS, float, lazy=False))
    bound_at = jit(define(error, [X, GOT], FUNCTIONS, float, lazy=False))
    margin, shrink = (MARGIN, SHRINK) if error.inexact else (0.0, 1.0)

    @jit
    def suspects(x: NDArray[Any], got: NDArray[Any], limit: float) -> NDArray[np.bool_]:
        # Short loops keep more of their iterations in flight than one long loop would.
        values = np.empty(x.size)
        for i in range(x.size):
            values[i] = exact_at(np.float64(x[i]))
        out = np.empty(x.size, np.bool_)
        relative = (limit - margin) * 2.0**-23
        for i in range(x.size):
            exact, result = values[i], np.float64(got[i])
            scale = binade(exact * shrink)
            scale = scale if scale > 2.0**-126 else 2.0**-126
            scale = scale if scale < 2.0**127 else 2.0**127
            close = abs(result - exact) <= relative * scale
            overflows = (abs(result) == math.inf) & (np.float32(exact) == got[i])
            out[i] = not (close | overflows | (math.isnan(result) & math.isnan(exact)))
        return out

    @jit
    def bounds(x: NDArray[Any], got: NDArray[Any]) -> NDArray[np.float64]:
        out = np.empty(x.size)
        for i in range(x.size):
            out[i] = bound_at(np.float64(x[i]), np.float64(got[i]))
        return out

    return Screen(suspects, bounds)


def _mpfr(constant: Any) -> Any:
    constant = mp.mpf(constant)
    if not mp.isnormal(constant):
        return gmpy2.mpfr(float(constant))
    mantissa, exponent = constant.man_exp
    return gmpy2.mul_2exp(gmpy2.mpfr(abs(mantissa)), int(exponent)) * int(mp.sign(constant))


def _normal_cdf(x: Any) -> Any:
    if x * x > SATURATED_EXPONENT:
        return gmpy2.mpfr(int(x > 0))
    return gmpy2.erfc(-x / gmpy2.sqrt(2)) / 2


def _binade(x: Any) -> Any:
    return gmpy2.mul_2exp(_HALF, gmpy2.get_exp(x)) if gmpy2.is_regular(x) else _ZERO


_HALF, _ZERO = gmpy2.mpfr(0.5), gmpy2.mpfr(0)
MPFR = {
    **{name: getattr(gmpy2, name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "tanh")},
    **{name: getattr(gmpy2, name) for name in LIBRARY},
    "rint": gmpy2.rint,
    "pow": pow,
    "normal_cdf": _normal_cdf,
    "isnan": gmpy2.is_nan,
    "maximum": max,
    "minimum": min,
    "binade": _binade,
}


def float64_screen(name: str, parameters: dict[str, Any]) -> Screen:
    context = gmpy2.context(precision=mp.prec, trap_divzero=True)
    with context:
        value, error = trace(name, np.float64, parameters)
        scale = Symbol("scale")
        plain_at = define((GOT - value) * scale, [X, GOT, scale], MPFR, _mpfr, lazy=True)
        bound_at = define(error, [X, GOT], MPFR, _mpfr, lazy=True)
        # Indexed by biased exponent, and in MPFR because the first few overflow float64.
        per_ulp = [gmpy2.mul_2exp(_HALF, 1076 - max(biased, 1)) for biased in range(2048)]
    margin = MARGIN if error.inexact else 0.0

    def evaluate(function: Callable[..., Any], x: NDArray[Any], *columns: Any) -> NDArray[Any]:
        out = []
        with context:
            for point in zip(map(gmpy2.mpfr, x.tolist()), *columns, strict=True):
                try:
                    out.append(float(function(*point)))
                except ZeroDivisionError:
                    out.append(math.inf)
        # At poles and non-finite inputs the reference changes arithmetic, so it must decide.
        return np.where(np.isfinite(x) & (x != 0), out, np.inf)

    def suspects(x: NDArray[Any], got: NDArray[Any], limit: float) -> NDArray[np.bool_]:
        # A little below a close result, the ULP is at most that at the exact value.
        with np.errstate(all="ignore"):
            exponents = np.abs(got * SHRINK).view(np.int64) >> 52
        signed = evaluate(plain_at, x, got.tolist(), [per_ulp[e] for e in exponents.tolist()])
        return ~(np.abs(signed) <= min(limit, CLOSE_ULP) - margin)

    def bounds(x: NDArray[Any], got: NDArray[Any]) -> NDArray[np.float64]:
        return evaluate(bound_at, x, map(gmpy2.mpfr, got.tolist()))

    return Screen(suspects, bounds)


SCREENS = {"float32": float32_screen, "float64": float64_screen}
