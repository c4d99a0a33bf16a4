"""One instruction each: linear, square, sqrt, abs and round."""

import builtins

from ..lanes import Lanes, beyond, copysign, fma, primitive, rarely, rint, square_root, where
from .declaring import Parameter, activation, activation_with
from .math.exact import tamed
from .math.reduction import LIFT
from .math.root import over_twice_root


@activation
def linear(x: Lanes, *, alpha: Parameter = 1.0, beta: Parameter = 0.0) -> Lanes:
    """A straight line: ``alpha * x + beta``, rounded once.

    >>> linear([1.0, 2.0], alpha=3, beta=1)
    array([4., 7.])
    """
    return fma(alpha, tamed(x, alpha), beta)


@linear.gradient
def linear_bwd(dy: Lanes, x: Lanes, *, alpha: Parameter, beta: Parameter) -> Lanes:
    """`dy` times the slope of `linear`: `alpha`."""
    return dy * alpha


linear_bwd.definition.unread = "x"
linear.gradient_for("alpha")(lambda dy, x, alpha, beta: dy * x)
linear.gradient_for("beta")(lambda dy, x, alpha, beta: dy)


@activation_with(keeps_integers=True)
def square(x: Lanes) -> Lanes:
    """The square: ``x * x``. Integers keep their type.

    >>> square([-3, 2])
    array([9, 4])
    """
    return x * x


@primitive
def _twice_the_product(dy: Lanes, x: Lanes) -> Lanes:
    """The smaller is doubled, which overflows only if the result does."""
    return rarely(beyond(builtins.abs(x), LIFT), lambda: (dy + dy) * x, dy * (x + x))


@square.gradient
def square_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `square`: ``2 * x``."""
    return _twice_the_product(dy, x)


@activation
def sqrt(x: Lanes) -> Lanes:
    """The square root: ``x**0.5``, correctly rounded.

    >>> sqrt([4.0, -1.0])
    array([ 2., nan])
    """
    return square_root(x)


@sqrt.gradient
def sqrt_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `sqrt`: ``1 / (2 * sqrt(x))``."""
    return over_twice_root(dy, x)


@sqrt.gradient_from_output()
def sqrt_bwd_use_dst(dy: Lanes, y: Lanes) -> Lanes:
    """`sqrt_bwd` from the output: the slope is ``1 / (2 * y)``."""
    # Doubling a large y would overflow, and halving dy is then harmless.
    large = builtins.abs(y) > 1
    return where(large, 0.5 * dy, dy) / where(large, y, 2 * y)


@activation_with(keeps_integers=True)
def abs(x: Lanes) -> Lanes:
    """The absolute value: ``|x|``. Integers keep their type.

    >>> abs([-1.5, 2.0])
    array([1.5, 2. ])
    """
    return builtins.abs(x)


@abs.gradient
def abs_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `abs`: ``sign(x)``, which is 0 at 0."""
    return dy * where(builtins.abs(x) > 0, copysign(1, x), x)


@activation_with(keeps_integers=True)
def round(x: Lanes) -> Lanes:
    """The nearest integer, ties to even. Integers keep their type.

    >>> round([0.5, 1.5, 2.6])
    array([0., 2., 3.])
    """
    return rint(x)
