"""Two arithmetics with the same operations: float64 arrays, and mpmath scalars."""

import mpmath
import numpy as np
from scipy import special

mp = mpmath.mp.clone()
mp.prec = 128  # Holds a product of two float64 exactly, with room for cancellation near a root.

# Past this, e**x is thousands of binades outside float64, and mpmath only gets slower.
SATURATED_EXPONENT = 20_000
FLOAT64_EXPONENT_BITS = np.uint64(0x7FF << 52)


class Float64:
    """Vectorised, with 29 bits to spare when it judges float32."""

    number = float
    pi = np.pi
    exp = np.exp
    expm1 = np.expm1
    log = np.log
    log1p = np.log1p
    sqrt = np.sqrt
    tanh = np.tanh
    sin, cos, tan, asin, acos, atan = np.sin, np.cos, np.tan, np.asin, np.acos, np.atan
    sinh, cosh, asinh, acosh, atanh = np.sinh, np.cosh, np.asinh, np.acosh, np.atanh
    erf, erfc = special.erf, special.erfc
    rint = np.rint
    isnan = np.isnan
    maximum = np.maximum
    minimum = np.minimum
    normal_cdf = special.ndtr
    pow = np.float_power  # np.power turns a scalar exponent of 0.5 into sqrt, which is not C99.
    where = staticmethod(np.where)

    @staticmethod
    def binade(x):
        """The power of two at or below ``|x|``."""
        return (np.asarray(x, np.float64).view(np.uint64) & FLOAT64_EXPONENT_BITS).view(np.float64)


def _within(function, low, high):
    """NaN outside the real domain, where mpmath would go on in complex numbers."""
    return staticmethod(lambda x: function(x) if low <= x <= high else mp.nan)


def _saturating(function):
    return staticmethod(lambda x: function(min(max(x, -SATURATED_EXPONENT), SATURATED_EXPONENT)))


class Multiprecision:
    """One finite number at a time. It has no signed zero, so a pole is a ZeroDivisionError."""

    number = mp.mpf
    pi = mp.pi
    rint = mp.nint
    isnan = mp.isnan
    maximum = max
    minimum = min
    sin, cos, tan, atan, asinh = map(staticmethod, (mp.sin, mp.cos, mp.tan, mp.atan, mp.asinh))
    asin, acos, atanh = (_within(function, -1, 1) for function in (mp.asin, mp.acos, mp.atanh))
    acosh = _within(mp.acosh, 1, mp.inf)
    sinh, cosh, erf, erfc = map(_saturating, (mp.sinh, mp.cosh, mp.erf, mp.erfc))

    @staticmethod
    def where(condition, if_true, if_false):
        return mp.mpf(if_true if condition else if_false)

    @staticmethod
    def exp(x):
        if abs(x) > SATURATED_EXPONENT:
            return mp.inf if x > 0 else mp.zero
        return mp.exp(x)

    @staticmethod
    def expm1(x):
        return mp.expm1(x) if abs(x) < 1 else Multiprecision.exp(x) - 1

    @staticmethod
    def tanh(x):
        return mp.sign(x) if abs(x) > SATURATED_EXPONENT else mp.tanh(x)

    @staticmethod
    def log(x):
        return mp.nan if x < 0 else mp.log(x)

    @staticmethod
    def log1p(x):
        return mp.nan if x < -1 else mp.log1p(x)

    @staticmethod
    def sqrt(x):
        return mp.nan if x < 0 else mp.sqrt(x)

    @staticmethod
    def normal_cdf(x):
        return mp.mpf(x > 0) if x * x > SATURATED_EXPONENT else mp.ncdf(x)

    @staticmethod
    def pow(x, exponent):
        if x == 0 and exponent < 0:
            raise ZeroDivisionError
        return mp.nan if x < 0 and not mp.isint(exponent) else mp.power(x, exponent)

    @staticmethod
    def binade(x):
        """The power of two at or below ``|x|``."""
        return mp.ldexp(0.5, mp.frexp(x)[1]) if mp.isnormal(x) else mp.zero
