"""The circular functions, in radians, and their inverses."""

from ..lanes import Lanes, copysign, fma
from .declaring import activation
from .math import angles
from .math.root import over_root
from .slopes import over_quadratic


@activation
def sin(x: Lanes) -> Lanes:
    """The sine: ``sin(x)``, accurate however large x is.

    >>> sin([2.0**30]).round(6)
    array([-0.617326])
    """
    return angles.sin(x)


@sin.gradient
def sin_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `sin`: ``cos(x)``."""
    return dy * angles.cos(x)


@activation
def cos(x: Lanes) -> Lanes:
    """The cosine: ``cos(x)``."""
    return angles.cos(x)


@cos.gradient
def cos_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `cos`: ``-sin(x)``."""
    return dy * -sin(x)


@activation
def tan(x: Lanes) -> Lanes:
    """The tangent: ``sin(x) / cos(x)``."""
    return angles.tangent(x)


@tan.gradient
def tan_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `tan`: ``1 / cos(x)**2``."""
    cosine = cos(x)
    return dy / (cosine * cosine)


@activation
def asin(x: Lanes) -> Lanes:
    """The inverse sine, from -pi/2 to pi/2."""
    return angles.asin(x)


@asin.gradient
def asin_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `asin`: ``1 / sqrt(1 - x**2)``."""
    return over_root(dy, fma(-x, x, 1))


@activation
def acos(x: Lanes) -> Lanes:
    """The inverse cosine, from 0 to pi."""
    return angles.acos(x)


@acos.gradient
def acos_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `acos`: ``-1 / sqrt(1 - x**2)``."""
    return asin_bwd(-dy, x)


@activation
def atan(x: Lanes) -> Lanes:
    """The inverse tangent, from -pi/2 to pi/2."""
    return copysign(angles.arc_of_ratio(abs(x), 1), x)


@atan.gradient
def atan_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `atan`: ``1 / (1 + x**2)``."""
    return over_quadratic(dy, fma(x, x, 1), x)
