"""The Gaussian error linear unit, exact and in its tanh form."""

from fractions import Fraction

from ..lanes import Lanes, fma, maximum, primitive, small_product, where
from .declaring import activation
from .math.coefficients import GELU_TANH_ROOT
from .math.crossing import mended_at_root
from .math.exact import SQRT_2PI, exact_product
from .math.exponential import exp_factors, logistic
from .math.normal import times_normal_cdf, times_normal_cdf_slope
from .math.piecewise import step, tabulated
from .math.tables import GELU_TANH_BWD
from .slopes import gated_slope

# The tanh form's gate is logistic(RATE * x * (x^2 + SHIFT)).
CUBIC = Fraction("0.044715")
RATE, SHIFT = 4 * CUBIC / SQRT_2PI, 1 / CUBIC
SHIFT_HIGH = round(SHIFT * 2**15) / 2**15  # so few bits that subtracting it below is exact
SHIFT_LOW = float(SHIFT - Fraction(SHIFT_HIGH))
# The x at which the lifted exponential of that is exactly 0, by precision.
GATE_CLOSED = {32: -11.683, 64: -21.599}


@activation
def gelu_erf(x: Lanes) -> Lanes:
    """Gaussian error linear unit: ``x * Phi(x)``, Phi being the normal CDF.

    >>> gelu_erf([-1.0, 2.0]).round(4)
    array([-0.1587,  1.9545])
    """
    return times_normal_cdf(x)


@gelu_erf.gradient
def gelu_erf_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `gelu_erf`: ``Phi(x) + x * phi(x)``."""
    return small_product(dy, times_normal_cdf_slope(x))


def _cubic(x: Lanes) -> tuple[Lanes, Lanes]:
    """``x * (x^2 + SHIFT)`` in two parts: rounded once, it costs 190 ULP in the tail."""
    square = fma(x, x, SHIFT_HIGH)
    square_low = fma(x, x, SHIFT_HIGH - square) + SHIFT_LOW
    cubic, low = exact_product(x, square)
    return cubic, fma(x, square_low, low)


@primitive
def _times_gate(x: Lanes) -> Lanes:
    return logistic(*_cubic(x), x, RATE)


@primitive
@tabulated(GELU_TANH_BWD, step)
def _times_gate_slope(x: Lanes) -> Lanes:
    x = maximum(x, GATE_CLOSED[x.precision])
    rise = fma(x, fma(x * x, float(3 * RATE), float(RATE * SHIFT)), 1)
    is_flat = x > 7.5
    slope = gated_slope(*exp_factors(*_cubic(x), RATE, may_be_rough=True), rise)
    return where(is_flat, 1, mended_at_root(slope, GELU_TANH_ROOT, x))


@activation
def gelu_tanh(x: Lanes) -> Lanes:
    """GELU's tanh form: ``x * logistic(2 * sqrt(2 / pi) * (x + 0.044715 * x**3))``.

    >>> gelu_tanh([-1.0, 2.0]).round(4)
    array([-0.1588,  1.9546])
    """
    return _times_gate(x)


@gelu_tanh.gradient
def gelu_tanh_bwd(dy: Lanes, x: Lanes) -> Lanes:
    """`dy` times the slope of `gelu_tanh`."""
    return small_product(dy, _times_gate_slope(x))
