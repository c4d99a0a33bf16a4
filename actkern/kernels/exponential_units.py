"""Straight for positive x, exponential below: elu, selu and celu."""

from typing import Unpack

from ..annotations import Array, Operand, Options
from ..dispatch import op
from ..lanes import Lanes, fma, full_like, maximum, minimum, scalar, where
from .math.exact import divided_exponent
from .math.exponential import exp_factors, negative_expm1, times_exp, times_expm1, vanishing_point
from .rectifiers import NEGATIVE_ALPHA, ZERO_ALPHA

SELU_EXCESS = 0.0507009873554804934193349852946
SELU_SCALE = 1 + SELU_EXCESS
SELU_DEPTH = 1.7580993408473768599402175208123  # the scale times alpha, 1.673263...


@scalar
def _elu(x: Lanes, alpha: Lanes) -> Lanes:
    return where(x > 0, x, alpha * negative_expm1(x))


@scalar
def _elu_bwd(dy: Lanes, x: Lanes, alpha: Lanes) -> Lanes:
    large, small = exp_factors(maximum(x, vanishing_point(x)))
    # alpha goes into whichever factor it cannot push out of range.
    shrinks = abs(alpha) < 1
    slope = (large * where(shrinks, alpha, 1)) * (small * where(shrinks, 1, alpha))
    return dy * where(x > 0, 1, slope)


@scalar
def _elu_bwd_use_dst(dy: Lanes, y: Lanes, alpha: Lanes) -> Lanes:
    return dy * where(y > 0, 1, y + alpha)


@scalar
def _selu(x: Lanes) -> Lanes:
    # Rounded to float32 the scale is too large, and the product would overflow too soon.
    return where(x > 0, fma(x, SELU_EXCESS, x), SELU_DEPTH * negative_expm1(x))


@scalar
def _selu_bwd(dy: Lanes, x: Lanes) -> Lanes:
    return where(x > 0, SELU_SCALE * dy, _elu_bwd(dy, x, full_like(x, SELU_DEPTH)))


@scalar
def _celu(x: Lanes, alpha: Lanes) -> Lanes:
    t, low = divided_exponent(minimum(x, 0), alpha)
    # Close to 0 the curve is x itself, and t may have underflowed.
    return where((x > 0) | (abs(t) < 1e-20), x, times_expm1(alpha, t, low))


@scalar
def _celu_bwd(dy: Lanes, x: Lanes, alpha: Lanes) -> Lanes:
    t, low = divided_exponent(x, alpha)
    return dy * where(x > 0, 1, times_exp(full_like(x, 1), t, low))


@op(_elu)
def elu(
    x: Operand, out: Array | None = None, *, alpha: Operand = 1.0, **options: Unpack[Options]
) -> Array:
    """Exponential linear unit: ``x`` if ``x > 0``, else ``alpha * (e**x - 1)``.

    >>> elu([-1.0, 2.0]).round(3)
    array([-0.632,  2.   ])
    """
    return elu.apply((x, alpha), out, options)


@op(_elu_bwd)
def elu_bwd(
    dy: Operand,
    x: Operand,
    out: Array | None = None,
    *,
    alpha: Operand = 1.0,
    **options: Unpack[Options],
) -> Array:
    """`dy` times the slope of `elu`: 1 if ``x > 0``, else ``alpha * e**x``."""
    return elu_bwd.apply((dy, x, alpha), out, options)


@op(_elu_bwd_use_dst, forbid=NEGATIVE_ALPHA)
def elu_bwd_use_dst(
    dy: Operand,
    y: Operand,
    out: Array | None = None,
    *,
    alpha: Operand = 1.0,
    **options: Unpack[Options],
) -> Array:
    """`elu_bwd` from the output: the slope is 1 if ``y > 0``, else ``y + alpha``."""
    return elu_bwd_use_dst.apply((dy, y, alpha), out, options)


@op(_selu)
def selu(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array:
    """Scaled ELU: ``1.0507 * elu(x, alpha=1.6733)``, the constants in full precision.

    >>> selu([-1.0, 2.0]).round(3)
    array([-1.111,  2.101])
    """
    return selu.apply((x,), out, options)


@op(_selu_bwd)
def selu_bwd(
    dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]
) -> Array:
    """`dy` times the slope of `selu`."""
    return selu_bwd.apply((dy, x), out, options)


@op(_celu, forbid=ZERO_ALPHA)
def celu(
    x: Operand, out: Array | None = None, *, alpha: Operand = 1.0, **options: Unpack[Options]
) -> Array:
    """ELU with a continuous slope: ``x`` if ``x > 0``, else ``alpha * (e**(x / alpha) - 1)``.

    >>> celu([-1.0, 2.0], alpha=2).round(3)
    array([-0.787,  2.   ])
    """
    return celu.apply((x, alpha), out, options)


@op(_celu_bwd, forbid=ZERO_ALPHA)
def celu_bwd(
    dy: Operand,
    x: Operand,
    out: Array | None = None,
    *,
    alpha: Operand = 1.0,
    **options: Unpack[Options],
) -> Array:
    """`dy` times the slope of `celu`: 1 if ``x > 0``, else ``e**(x / alpha)``."""
    return celu_bwd.apply((dy, x, alpha), out, options)
