"""One instruction each: linear, square, sqrt, abs and round."""

import builtins
from typing import Unpack

from ..annotations import Array, Operand, Options
from ..dispatch import op
from ..lanes import Lanes, copysign, fma, rint, scalar, square_root, where
from .math.exact import tamed
from .math.root import over_twice_root


@scalar
def _linear(x: Lanes, alpha: Lanes, beta: Lanes) -> Lanes:
    return fma(alpha, tamed(x, alpha), beta)


@scalar
def _linear_bwd(dy: Lanes, x: Lanes, alpha: Lanes, beta: Lanes) -> Lanes:
    return dy * alpha


@scalar
def _square(x: Lanes) -> Lanes:
    return x * x


@scalar
def _square_bwd(dy: Lanes, x: Lanes) -> Lanes:
    return dy * (2 * x)


@scalar
def _sqrt(x: Lanes) -> Lanes:
    return square_root(x)


@scalar
def _sqrt_bwd(dy: Lanes, x: Lanes) -> Lanes:
    return over_twice_root(dy, x)


@scalar
def _sqrt_bwd_use_dst(dy: Lanes, y: Lanes) -> Lanes:
    # Doubling a large y would overflow, and halving dy is then harmless.
    large = builtins.abs(y) > 1
    return where(large, 0.5 * dy, dy) / where(large, y, 2 * y)


@scalar
def _abs(x: Lanes) -> Lanes:
    return builtins.abs(x)


@scalar
def _abs_bwd(dy: Lanes, x: Lanes) -> Lanes:
    return dy * where(builtins.abs(x) > 0, copysign(1, x), x)


@scalar
def _round(x: Lanes) -> Lanes:
    return rint(x)


@op(_linear)
def linear(
    x: Operand,
    out: Array | None = None,
    *,
    alpha: Operand = 1.0,
    beta: Operand = 0.0,
    **options: Unpack[Options],
) -> Array:
    """A straight line: ``alpha * x + beta``, rounded once.

    >>> linear([1.0, 2.0], alpha=3, beta=1)
    array([4., 7.])
    """
    return linear.apply((x, alpha, beta), out, options)


@op(_linear_bwd)
def linear_bwd(
    dy: Operand,
    x: Operand,
    out: Array | None = None,
    *,
    alpha: Operand = 1.0,
    beta: Operand = 0.0,
    **options: Unpack[Options],
) -> Array:
    """`dy` times the slope of `linear`: `alpha`."""
    return linear_bwd.apply((dy, x, alpha, beta), out, options)


@op(_square, integers=True)
def square(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array:
    """The square: ``x * x``. Integers keep their type.

    >>> square([-3, 2])
    array([9, 4])
    """
    return square.apply((x,), out, options)


@op(_square_bwd)
def square_bwd(
    dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]
) -> Array:
    """`dy` times the slope of `square`: ``2 * x``."""
    return square_bwd.apply((dy, x), out, options)


@op(_sqrt)
def sqrt(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array:
    """The square root: ``x**0.5``, correctly rounded.

    >>> sqrt([4.0, -1.0])
    array([ 2., nan])
    """
    return sqrt.apply((x,), out, options)


@op(_sqrt_bwd)
def sqrt_bwd(
    dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]
) -> Array:
    """`dy` times the slope of `sqrt`: ``1 / (2 * sqrt(x))``."""
    return sqrt_bwd.apply((dy, x), out, options)


@op(_sqrt_bwd_use_dst)
def sqrt_bwd_use_dst(
    dy: Operand, y: Operand, out: Array | None = None, **options: Unpack[Options]
) -> Array:
    """`sqrt_bwd` from the output: the slope is ``1 / (2 * y)``."""
    return sqrt_bwd_use_dst.apply((dy, y), out, options)


@op(_abs, integers=True)
def abs(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array:
    """The absolute value: ``|x|``. Integers keep their type.

    >>> abs([-1.5, 2.0])
    array([1.5, 2. ])
    """
    return abs.apply((x,), out, options)


@op(_abs_bwd)
def abs_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array:
    """`dy` times the slope of `abs`: ``sign(x)``, which is 0 at 0."""
    return abs_bwd.apply((dy, x), out, options)


@op(_round, integers=True)
def round(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array:
    """The nearest integer, ties to even. Integers keep their type.

    >>> round([0.5, 1.5, 2.6])
    array([0., 2., 3.])
    """
    return round.apply((x,), out, options)
