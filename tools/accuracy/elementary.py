"""Float64 functions for the float32 screen, from Taylor series so that Numba can vectorise them.

Calls to libm would take most of the sweep's time. These are good to about 2**-44 of the result
where float32 can hold it, which is far inside the screen's margin.
"""

import math

import numba
import numpy as np

from reference.arithmetic import FLOAT64_EXPONENT_BITS
from tools.accuracy.trace import LIBRARY

inline = numba.njit(error_model="numpy", forceinline=True, fastmath={"contract"})

LN2 = math.log(2)
EXPM1_SERIES = tuple(1 / math.factorial(n) for n in range(12, 0, -1))
ATANH_SERIES = tuple(1 / n for n in range(19, 0, -2))
INTEGER_SHIFT = 2.0**52 + 1023  # Adding it leaves a biased exponent in the low bits.


@inline
def _bits(x: float) -> np.uint64:
    return np.float64(x).view(np.uint64)


@inline
def _from_bits(bits: np.uint64) -> float:
    return np.uint64(bits).view(np.float64)


@inline
def _horner(series: tuple[float, ...], x: float) -> float:
    total = series[0]
    for i in range(1, len(series)):
        total = total * x + series[i]
    return total


@inline
def maximum(a: float, b: float) -> float:
    return a if (a >= b) | (a != a) else b


@inline
def minimum(a: float, b: float) -> float:
    return a if (a <= b) | (a != a) else b


@inline
def binade(x: float) -> float:
    return _from_bits(_bits(x) & FLOAT64_EXPONENT_BITS)


@inline
def _exp_parts(x: float) -> tuple[float, float]:
    """``scale`` and ``rest`` with ``exp(x) = scale * (1 + rest)``; past ±709, it saturates."""
    x = -709.0 if x < -709.0 else x
    x = 709.7 if x > 709.7 else x
    n = np.rint(x * (1 / LN2))
    r = x - n * LN2
    return _from_bits(_bits(n + INTEGER_SHIFT) << np.uint64(52)), r * _horner(EXPM1_SERIES, r)


@inline
def exp(x: float) -> float:
    scale, rest = _exp_parts(x)
    return scale * (1 + rest)


@inline
def expm1(x: float) -> float:
    scale, rest = _exp_parts(x)
    return math.inf if scale == math.inf else scale * rest + (scale - 1)


@inline
def tanh(x: float) -> float:
    t = expm1(-2 * abs(x))
    return math.copysign(t / (2 + t), x)


@inline
def _log(x: float, x_minus_one: float) -> float:
    scale = binade(x * math.sqrt(2))
    n = _from_bits(_bits(scale) >> np.uint64(52) | _bits(2.0**52)) - INTEGER_SHIFT
    s = (x_minus_one if scale == 1 else x - scale) / (x + scale)
    result = n * LN2 + 2 * s * _horner(ATANH_SERIES, s * s)
    result = math.inf if x == math.inf else result
    result = -math.inf if x == 0 else result
    return math.nan if x < 0 else result


@inline
def log(x: float) -> float:
    return _log(x, x - 1)


@inline
def log1p(x: float) -> float:
    return _log(1 + x, x)


@inline
def power(x: float, p: float) -> float:
    result = exp(p * log(abs(x)))
    result = math.copysign(result, x) if abs(p - 2 * np.rint(p / 2)) == 1 else result
    result = math.nan if (x < 0) & (x > -math.inf) & (p != np.rint(p)) else result
    return 1.0 if p == 0 else result


@inline
def normal_cdf(x: float) -> float:
    # Nearly half of all float32 are huge, and libm is slow to report an underflow.
    return 0.0 if x < -39 else 0.5 * math.erfc(-x * math.sqrt(0.5))


FUNCTIONS = {
    **{f.__name__: f for f in (maximum, minimum, binade, exp, expm1, tanh, log, log1p, normal_cdf)},
    **{name: getattr(math, name) for name in LIBRARY},
    "pow": power,
    "sqrt": math.sqrt,
    "rint": np.rint,
    "isnan": math.isnan,
}
