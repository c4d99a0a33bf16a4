"""Each activation's value and slope, written once over an arithmetic ``m``.

``m.where`` evaluates both branches, and the formulas avoid cancellation except at a true root.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf, nan
from typing import Any

from reference.arithmetic import mp

CORRECTLY_ROUNDED, FORWARD_ULP, BACKWARD_ULP = 0.5, 4.0, 8.0


@dataclass(frozen=True)
class Activation:
    value: Callable[..., Any]
    slope: Callable[..., Any] | None = None
    slope_from_output: Callable[..., Any] | None = None
    defaults: dict[str, float] = field(default_factory=dict)
    value_bound: float = FORWARD_ULP
    slope_bound: float = BACKWARD_ULP
    slope_root: float | None = None
    """Where the slope crosses zero, in ``alpha * x`` if there is an alpha."""
    affine: bool = False
    """Whether it is built on ``alpha * x + beta``, which may cancel."""
    hard: bool = False
    """Whether its defaults stand for exactly ``(x + 3) / 6``. Its formulas take a ``divisor``."""
    absorbs_nan: bool = False
    """Whether the formulas, not the general rule, say what a NaN x gives."""


def times(m, factor, x):
    """``factor * x``, except that a zero factor beats an infinite x, as it does in the limit."""
    return m.where((factor == 0) & (abs(x) == inf), 0, factor * x)


def logistic(m, x):
    small = m.exp(-abs(x))
    return m.where(x > 0, 1, small) / (1 + small)


def logistic_slope(m, x):
    small = m.exp(-abs(x))
    return small / (1 + small) ** 2


def tanh_slope(m, x):
    return 4 * logistic_slope(m, 2 * x)


def softplus(m, x):
    return m.maximum(x, 0) + m.log1p(m.exp(-abs(x)))


def relu_slope(m, x, alpha):
    return m.where(x > 0, 1, alpha)


def mish_slope(m, x):
    soft = softplus(m, x)
    return m.tanh(soft) + times(m, tanh_slope(m, soft) * logistic(m, x), x)


def swish_slope(m, x, alpha):
    scaled = times(m, alpha, x)
    return logistic(m, scaled) + times(m, logistic_slope(m, scaled), scaled)


def gelu_cubic(m, x, weight=1):
    """The argument of the logistic in ``gelu_tanh``; with weight 3, x times its derivative."""
    return 2 * m.sqrt(2 / m.pi) * x * (1 + x * x * (weight * 44715) / 10**6)


def gelu_tanh_slope(m, x):
    cubic = gelu_cubic(m, x)
    return logistic(m, cubic) + times(m, logistic_slope(m, cubic), gelu_cubic(m, x, weight=3))


def gelu_erf_slope(m, x):
    return m.normal_cdf(x) + times(m, m.exp(-x * x / 2) / m.sqrt(2 * m.pi), x)


def erf_slope(m, x):
    return 2 / m.sqrt(m.pi) * m.exp(-x * x)


def logit(m, x):
    return m.where(x < 0.25, m.log(x) - m.log1p(-x), 2 * m.atanh(2 * x - 1))


def selu_constants():
    """The scale, and the scale times alpha, which keep a mean of 0 and a variance of 1."""
    once, twice = (2 * mp.ncdf(-k) * mp.exp(k * k / 2) for k in (1, 2))
    alpha = mp.sqrt(2 / mp.pi) / (1 - once)
    scale = mp.sqrt(2 / (1 + alpha**2 * (1 - 2 * once + twice)))
    return scale, alpha * scale


SELU_SCALE, SELU_DEPTH = selu_constants()


def clip(m, x, low, high):
    return m.where(m.isnan(low) | m.isnan(high), nan, m.minimum(m.maximum(x, low), high))


def clip_slope(m, x, low, high):
    inside = ((low < x) | (low == -inf)) & (x <= high)
    return m.where(m.isnan(low) | m.isnan(high), nan, m.where(inside, 1, 0))


def clip_v2_slope(m, x, low, high):
    return clip_slope(m, x, low, high) * m.where((x < high) | (high == inf), 1, 0)


def pow_slope(m, x, exponent, alpha):
    return m.where(exponent == 0, 0, times(m, alpha, exponent * m.pow(x, exponent - 1)))


def ramp(m, x, alpha, beta, divisor):
    return (times(m, alpha, x) + beta) / divisor


def hardsigmoid(m, x, **line):
    v = ramp(m, x, **line)
    return m.where(v <= 0, 0, m.where(v >= 1, 1, v))


def hardsigmoid_slope(m, x, alpha, beta, divisor):
    v = ramp(m, x, alpha, beta, divisor)
    return m.where(m.isnan(v), nan, m.where((v > 0) & (v < 1), alpha / divisor, 0))


def hardswish_slope(m, x, **line):
    v = ramp(m, x, **line)
    return m.where(v <= 0, 0, m.where(v >= 1, 1, ramp(m, 2 * x, **line)))


EXACT: dict[str, Any] = {"value_bound": CORRECTLY_ROUNDED, "slope_bound": CORRECTLY_ROUNDED}
UNBOUNDED = {"low": -inf, "high": inf}
HARD: dict[str, Any] = {"defaults": {"alpha": 1 / 6, "beta": 0.5}, "affine": True, "hard": True}

ACTIVATIONS = {
    "relu": Activation(
        lambda m, x, alpha: m.where(x > 0, x, times(m, alpha, x)),
        relu_slope,
        relu_slope,
        defaults={"alpha": 0},
        **EXACT,
    ),
    "linear": Activation(
        lambda m, x, alpha, beta: times(m, alpha, x) + beta,
        lambda m, x, alpha, beta: alpha,
        defaults={"alpha": 1, "beta": 0},
        affine=True,
        absorbs_nan=True,
    ),
    "soft_relu": Activation(
        lambda m, x, alpha: softplus(m, alpha * x) / alpha,
        lambda m, x, alpha: logistic(m, alpha * x),
        defaults={"alpha": 1},
    ),
    "logistic": Activation(logistic, logistic_slope, lambda m, y: y * (1 - y)),
    "tanh": Activation(lambda m, x: m.tanh(x), tanh_slope, lambda m, y: (1 - y) * (1 + y)),
    "elu": Activation(
        lambda m, x, alpha: m.where(x > 0, x, alpha * m.expm1(x)),
        lambda m, x, alpha: m.where(x > 0, 1, alpha * m.exp(x)),
        lambda m, y, alpha: m.where(y > 0, 1, y + alpha),
        defaults={"alpha": 1},
    ),
    "selu": Activation(
        lambda m, x: m.where(x > 0, m.number(SELU_SCALE) * x, m.number(SELU_DEPTH) * m.expm1(x)),
        lambda m, x: m.where(x > 0, m.number(SELU_SCALE), m.number(SELU_DEPTH) * m.exp(x)),
    ),
    "celu": Activation(
        lambda m, x, alpha: m.where(x > 0, x, alpha * m.expm1(x / alpha)),
        lambda m, x, alpha: m.where(x > 0, 1, m.exp(x / alpha)),
        defaults={"alpha": 1},
    ),
    "softsign": Activation(
        lambda m, x: m.where(abs(x) == inf, m.where(x > 0, 1, -1), x / (1 + abs(x))),
        lambda m, x: 1 / (1 + abs(x)) ** 2,
    ),
    "expm1": Activation(lambda m, x: m.expm1(x), lambda m, x: m.exp(x)),
    "log1p": Activation(lambda m, x: m.log1p(x), lambda m, x: 1 / (1 + x)),
    "square": Activation(lambda m, x: x * x, lambda m, x: 2 * x, **EXACT),
    "sqrt": Activation(
        lambda m, x: m.sqrt(x),
        lambda m, x: 1 / (2 * m.sqrt(x)),
        lambda m, y: 1 / (2 * y),
        value_bound=CORRECTLY_ROUNDED,
    ),
    "abs": Activation(
        lambda m, x: abs(x), lambda m, x: m.where(x > 0, 1, m.where(x < 0, -1, 0)), **EXACT
    ),
    "exp": Activation(lambda m, x: m.exp(x), lambda m, x: m.exp(x), lambda m, y: y),
    "log": Activation(lambda m, x: m.log(x), lambda m, x: 1 / x),
    "mish": Activation(
        lambda m, x: times(m, m.tanh(softplus(m, x)), x), mish_slope, slope_root=-1.192
    ),
    "gelu_tanh": Activation(
        lambda m, x: times(m, logistic(m, gelu_cubic(m, x)), x), gelu_tanh_slope, slope_root=-0.752
    ),
    "gelu_erf": Activation(
        lambda m, x: times(m, m.normal_cdf(x), x), gelu_erf_slope, slope_root=-0.752
    ),
    "swish": Activation(
        lambda m, x, alpha: times(m, logistic(m, times(m, alpha, x)), x),
        swish_slope,
        defaults={"alpha": 1},
        slope_root=-1.278,
    ),
    "clip": Activation(clip, clip_slope, defaults=UNBOUNDED, **EXACT),
    "clip_v2": Activation(clip, clip_v2_slope, clip_v2_slope, defaults=UNBOUNDED, **EXACT),
    "pow": Activation(
        lambda m, x, exponent, alpha: times(m, alpha, m.pow(x, exponent)),
        pow_slope,
        defaults={"alpha": 1},
        absorbs_nan=True,
    ),
    "round": Activation(lambda m, x: m.rint(x), **EXACT),
    "hardsigmoid": Activation(hardsigmoid, hardsigmoid_slope, **HARD),
    "hardswish": Activation(
        lambda m, x, **line: times(m, hardsigmoid(m, x, **line), x), hardswish_slope, **HARD
    ),
    "sin": Activation(lambda m, x: m.sin(x), lambda m, x: m.cos(x)),
    "cos": Activation(lambda m, x: m.cos(x), lambda m, x: -m.sin(x)),
    "tan": Activation(lambda m, x: m.tan(x), lambda m, x: 1 / m.cos(x) ** 2),
    "asin": Activation(lambda m, x: m.asin(x), lambda m, x: 1 / m.sqrt((1 - x) * (1 + x))),
    "acos": Activation(lambda m, x: m.acos(x), lambda m, x: -1 / m.sqrt((1 - x) * (1 + x))),
    "atan": Activation(lambda m, x: m.atan(x), lambda m, x: 1 / (1 + x * x)),
    "sinh": Activation(lambda m, x: m.sinh(x), lambda m, x: m.cosh(x)),
    "cosh": Activation(lambda m, x: m.cosh(x), lambda m, x: m.sinh(x)),
    "asinh": Activation(lambda m, x: m.asinh(x), lambda m, x: 1 / m.sqrt(x * x + 1)),
    "acosh": Activation(
        lambda m, x: m.acosh(x), lambda m, x: 1 / m.sqrt(abs(x) - 1) / m.sqrt(abs(x) + 1)
    ),
    "atanh": Activation(lambda m, x: m.atanh(x), lambda m, x: 1 / ((1 - x) * (1 + x))),
    "erf": Activation(lambda m, x: m.erf(x), erf_slope),
    "erfc": Activation(lambda m, x: m.erfc(x), lambda m, x: -erf_slope(m, x)),
    "logit": Activation(logit, lambda m, x: 1 / (x * (1 - x))),
}


@dataclass(frozen=True)
class Formula:
    """The reference of one op: an activation's value or one of its slopes."""

    activation: Activation
    function: Callable[..., Any]
    bound: float
    root: float | None = None

    def __call__(self, m, x, **parameters):
        result = self.function(m, x, **parameters)
        return result if self.activation.absorbs_nan else m.where(m.isnan(x), nan, result)


def _formulas():
    for name, entry in ACTIVATIONS.items():
        yield name, Formula(entry, entry.value, entry.value_bound)
        if entry.slope:
            yield f"{name}_bwd", Formula(entry, entry.slope, entry.slope_bound, entry.slope_root)
        if entry.slope_from_output:
            yield f"{name}_bwd_use_dst", Formula(entry, entry.slope_from_output, entry.slope_bound)


FORMULAS: dict[str, Formula] = dict(_formulas())


def bound(name: str) -> float:
    """The largest error, in ULP, that the op may have."""
    return FORMULAS[name].bound
