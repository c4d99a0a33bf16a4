"""The S-shaped curves: logistic, tanh and softsign."""

from ..lanes import Lanes, clamp, fma, maximum, minimum, primitive
from ..lanes.rough import tame_quotient
from .declaring import activation
from .math import exponential
from .math.reduction import growth, with_exp


def _times_bell(dy: Lanes, x: Lanes, rate: int) -> Lanes:
    """For the slope of ``rate * logistic(rate * x)``. y(1 - y) would be 0 once y rounds to 1."""

    def bell(r: Lanes, scale: Lanes) -> Lanes:
        e = growth(r, -rate) * scale
        square = fma(e, e + 2, 1) if rate == 1 else fma(e, fma(e, 0.25, 0.5), 0.25)
        return tame_quotient(e, square)

    return with_exp(bell, abs(x), rate=-rate, powers=(1, 0), factor=dy, may_be_rough=True)


_times_logistic_bell = primitive(lambda dy, x: _times_bell(dy, x, 1))
_times_tanh_bell = primitive(lambda dy, x: _times_bell(dy, x, 2))


@activation
def logistic(x: Lanes) -> Lanes:
    """The logistic sigmoid: ``1 / (1 + e**-x)``.

    >>> logistic([0.0, 2.0]).round(3)
    array([0.5  , 0.881])
    """
    return exponential.logistic(x)


@logistic.gradient
def logistic_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `logistic`: ``logistic(x) * logistic(-x)``."""
    return _times_logistic_bell(dy, x)


@logistic.gradient_from_output()
def logistic_bwd_use_dst(dy: Lanes, y: Lanes) -> Lanes:
    """`logistic_bwd` from the output: the slope is ``y * (1 - y)``."""
    return dy * minimum(y, 1 - y) * maximum(y, 1 - y)  # the smaller first, so as not to overflow


@activation
def tanh(x: Lanes) -> Lanes:
    """Hyperbolic tangent: ``(e**x - e**-x) / (e**x + e**-x)``.

    >>> tanh([-1.0, 30.0]).round(3)
    array([-0.762,  1.   ])
    """
    return exponential.tanh(x)


@tanh.gradient
def tanh_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `tanh`: ``1 / cosh(x)**2``."""
    return _times_tanh_bell(dy, x)


@tanh.gradient_from_output()
def tanh_bwd_use_dst(dy: Lanes, y: Lanes) -> Lanes:
    """`tanh_bwd` from the output: the slope is ``(1 - y) * (1 + y)``."""
    return dy * (1 - abs(y)) * (1 + abs(y))  # the smaller first, so as not to overflow


@activation
def softsign(x: Lanes) -> Lanes:
    """Softsign: ``x / (1 + |x|)``.

    >>> softsign([-1.0, 3.0])
    array([-0.5 ,  0.75])
    """
    x = clamp(x, -1e18, 1e18)  # or an infinite x would give NaN
    return x / (1 + abs(x))


@softsign.gradient
def softsign_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `softsign`: ``1 / (1 + |x|)**2``."""
    root = 1 / (1 + abs(x))  # squaring first would overflow
    return dy * (root * root)
