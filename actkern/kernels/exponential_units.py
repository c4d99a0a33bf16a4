"""Straight for positive x, exponential below: elu, selu and celu."""

from ..lanes import Lanes, fma, full_like, maximum, minimum, primitive, small_product, where
from .declaring import Parameter, activation, activation_with
from .math.exact import divided_exponent
from .math.exponential import exp, exp_factors, expm1, negative_expm1, times_exp, vanishing_point
from .rectifiers import NEGATIVE_ALPHA, ZERO_ALPHA

SELU_EXCESS = 0.0507009873554804934193349852946
SELU_SCALE = 1 + SELU_EXCESS
SELU_DEPTH = 1.7580993408473768599402175208123  # the scale times alpha, 1.673263...


@activation
def elu(x: Lanes, *, alpha: Parameter = 1.0) -> Lanes:
    """Exponential linear unit: ``x`` if ``x > 0``, else ``alpha * (e**x - 1)``.

    >>> elu([-1.0, 2.0]).round(3)
    array([-0.632,  2.   ])
    """
    return where(x > 0, x, alpha * negative_expm1(x))


@primitive
def _left_slope(x: Lanes, alpha: Lanes) -> Lanes:
    large, small = exp_factors(maximum(x, vanishing_point(x)))
    # alpha goes into whichever factor it cannot push out of range.
    shrinks = abs(alpha) < 1
    return small_product(large * where(shrinks, alpha, 1), small * where(shrinks, 1, alpha))


@elu.gradient
def elu_bwd(dy: Lanes, x: Lanes, *, alpha: Parameter) -> Lanes:
    """`dy` times the slope of `elu`: 1 if ``x > 0``, else ``alpha * e**x``."""
    return small_product(dy, where(x > 0, 1, _left_slope(x, alpha)))


@elu.gradient_from_output(NEGATIVE_ALPHA)
def elu_bwd_use_dst(dy: Lanes, y: Lanes, *, alpha: Parameter) -> Lanes:
    """`elu_bwd` from the output: the slope is 1 if ``y > 0``, else ``y + alpha``."""
    return dy * where(y > 0, 1, y + alpha)


elu.gradient_for("alpha")(lambda dy, x, alpha: where(x > 0, 0, dy * negative_expm1(x)))


@activation
def selu(x: Lanes) -> Lanes:
    """Scaled ELU: ``1.0507 * elu(x, alpha=1.6733)``, the constants in full precision.

    >>> selu([-1.0, 2.0]).round(3)
    array([-1.111,  2.101])
    """
    # Rounded to float32 the scale is too large, and the product would overflow too soon.
    return where(x > 0, fma(x, SELU_EXCESS, x), SELU_DEPTH * negative_expm1(x))


@selu.gradient
def selu_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `selu`."""
    return small_product(dy, where(x > 0, SELU_SCALE, _left_slope(x, full_like(x, SELU_DEPTH))))


@activation_with(forbid=ZERO_ALPHA)
def celu(x: Lanes, *, alpha: Parameter = 1.0) -> Lanes:
    """ELU with a continuous slope: ``x`` if ``x > 0``, else ``alpha * (e**(x / alpha) - 1)``.

    >>> celu([-1.0, 2.0], alpha=2).round(3)
    array([-0.787,  2.   ])
    """
    t, low = divided_exponent(minimum(x, 0), alpha)
    # Close to 0 the curve is x itself, and t may have underflowed.
    return where((x > 0) | (abs(t) < 1e-20), x, expm1(t, low, alpha))


@celu.gradient
def celu_bwd(dy: Lanes, x: Lanes, *, alpha: Parameter) -> Lanes:
    """`dy` times the slope of `celu`: 1 if ``x > 0``, else ``e**(x / alpha)``."""
    t, low = divided_exponent(x, alpha)
    return where(x > 0, dy, exp(t, low, dy))


@celu.gradient_for("alpha")
def _celu_for_alpha(dy: Lanes, x: Lanes, alpha: Lanes) -> Lanes:
    t = maximum(minimum(x, 0) / alpha, -1000)
    return dy * (expm1(t) - times_exp(t, t))
