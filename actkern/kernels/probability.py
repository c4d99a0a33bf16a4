"""The error functions, and the inverse of the logistic."""

from ..lanes import Lanes, between, copysign, fma, minimum, primitive, rarely, small_product
from ..lanes.rough import quotient
from .declaring import activation
from .math import normal
from .math.logarithm import log, ordinary_log1p
from .slopes import HUGE, over_quadratic


@activation
def erf(x: Lanes) -> Lanes:
    """The error function: ``2 * Phi(x * sqrt(2)) - 1``.

    >>> erf([0.5, -3.0]).round(5)
    array([ 0.5205 , -0.99998])
    """
    return normal.erf(x)


@erf.gradient
def erf_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `erf`: ``2 / sqrt(pi) * e**-(x**2)``."""
    return small_product(dy, normal.erf_slope(x))


@activation
def erfc(x: Lanes) -> Lanes:
    """The complementary error function, with its whole tail: ``1 - erf(x)``."""
    return normal.erfc(x)


@erfc.gradient
def erfc_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `erfc`: ``-2 / sqrt(pi) * e**-(x**2)``."""
    return erf_bwd(-dy, x)


@primitive
def _log_odds(x: Lanes) -> Lanes:
    """Both the lead and the lesser probability are exact near 1/2, where the result vanishes."""
    lead, lesser = fma(x, 2, -1), minimum(x, 1 - x)
    usual = ordinary_log1p(quotient(abs(lead), lesser))
    is_extreme = ~between(lesser, 1 / HUGE, 0.5)
    return copysign(rarely(is_extreme, lambda: log(lesser), usual), lead)


@activation
def logit(x: Lanes) -> Lanes:
    """The inverse of `logistic`: ``ln(x / (1 - x))``.

    >>> logit([0.0, 0.5, 0.75]).round(3)
    array([ -inf, 0.   , 1.099])
    """
    return _log_odds(x)


@logit.gradient
def logit_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `logit`: ``1 / (x * (1 - x))``."""
    return over_quadratic(dy, fma(-x, x, x), x)
