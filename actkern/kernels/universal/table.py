"""Each ufunc's formula, and for each operand `dy` times the slope along it, or None for 0."""

from collections.abc import Callable
from fractions import Fraction
from operator import add, and_, eq, ge, gt, invert, le, lt, mul, ne, neg, or_, sub, truediv, xor
from typing import Any

from ...lanes import Lanes, Mask, copysign, rint
from ...lanes.operations import ceil, floor, trunc
from ..declaring import DEFINITIONS
from ..math.exact import LN2, LN10, PI
from ..math.logarithm import log_to_base
from ..math.normal import normal_cdf, normal_density
from ..math.root import cube_root
from . import division, exponents, logic, polar
from .logic import Rule, comparison, logical, with_bools

UFUNCS: dict[str, Callable[..., Lanes | Mask]] = {}
SLOPES: dict[str, tuple[Callable[..., Lanes] | None, ...]] = {}


def _declare(name: str, formula: Rule, *slopes: Rule | None) -> None:
    UFUNCS[name] = formula
    if slopes:
        SLOPES[name] = slopes


def _declare_op(name: str, op: str) -> None:
    definition: Any = DEFINITIONS[op]
    _declare(name, with_bools(definition.formula), definition.gradient.formula)


def _declare_symmetric(name: str, formula: Rule, slope: Rule) -> None:
    _declare(name, formula, slope, lambda dy, x, y: slope(dy, y, x))


def _declare_extreme(name: str, beats: Rule, on_bools: Rule, skips_nan: bool = False) -> None:
    formula = with_bools(logic.extreme(beats, skips_nan), on_bools)
    _declare_symmetric(name, formula, logic.extreme_slope(beats, skips_nan))


def _declare_scaling(name: str, factor: Fraction) -> None:
    _declare(name, lambda x: x * float(factor), lambda dy, x: dy * float(factor))


def _declare_logarithm(name: str, ln_base: Fraction) -> None:
    _declare(name, lambda x: log_to_base(x, ln_base), lambda dy, x: dy * float(1 / ln_base) / x)


def _passed(dy: Lanes, *operands: Lanes) -> Lanes:
    return dy


def _copysign_slope(dy: Lanes, x: Lanes, sign: Lanes) -> Lanes:
    return dy * (logic.sign(x) * copysign(1, sign))


def _cube_root_slope(dy: Lanes, x: Lanes) -> Lanes:
    root = cube_root(x)
    return dy / (3 * root * root)


for _name in ("square", "sqrt", "exp", "expm1", "log", "log1p", "logit", "erf", "erfc"):
    _declare_op(_name, _name)
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _declare_op(_name, _name)
    _declare_op(f"arc{_name}", f"a{_name}")
_declare_op("absolute", "abs")
_declare_op("fabs", "abs")
_declare_op("expit", "logistic")

# The gradients of these five are rules of the graph.
_declare("add", with_bools(add, or_))
_declare("subtract", sub)
_declare("multiply", with_bools(mul, and_))
_declare("divide", truediv)
_declare("negative", neg)
_declare("reciprocal", division.reciprocal, lambda dy, x: -dy * (1 / x) * (1 / x))
_declare("positive", lambda x: x, _passed)
_declare("conjugate", lambda x: x, _passed)
for _name in ("deg2rad", "radians"):
    _declare_scaling(_name, PI / 180)
for _name in ("rad2deg", "degrees"):
    _declare_scaling(_name, 180 / PI)

for _rounding in (rint, floor, ceil, trunc):
    _declare(_rounding.__name__, with_bools(_rounding))
_declare("floor_divide", division.floor_divide)
_declare(
    "remainder", division.remainder, _passed, lambda dy, x, y: -dy * division.floor_divide(x, y)
)
_declare("fmod", division.fmod, _passed, division.fmod_for_divisor)

_declare("power", exponents.power, exponents.power_for_base, exponents.power_for_exponent)
_declare(
    "exp2",
    lambda x: exponents.times_exp2(x.like(1), x),
    lambda dy, x: exponents.times_exp2(dy * float(LN2), x),
)
_declare("cbrt", cube_root, _cube_root_slope)
_declare_logarithm("log2", LN2)
_declare_logarithm("log10", LN10)
_declare_symmetric("logaddexp", exponents.logaddexp, exponents.logaddexp_slope)
_declare("xlogy", exponents.xlogy, exponents.xlogy_for_x, exponents.xlogy_for_y)
_declare("ndtr", normal_cdf, lambda dy, x: dy * normal_density(x))
_declare_symmetric("hypot", polar.hypot, polar.hypot_slope)
_declare("arctan2", polar.arctan2, polar.arctan2_for_y, polar.arctan2_for_x)

_declare_extreme("maximum", gt, or_)
_declare_extreme("minimum", lt, and_)
_declare_extreme("fmax", gt, or_, skips_nan=True)
_declare_extreme("fmin", lt, and_, skips_nan=True)
_declare("copysign", copysign, _copysign_slope, None)
_declare("nextafter", logic.nextafter, _passed, None)

UFUNCS |= {
    "equal": comparison(eq),
    "not_equal": comparison(ne),
    "less": comparison(lt),
    "less_equal": comparison(le),
    "greater": comparison(gt),
    "greater_equal": comparison(ge),
    "logical_and": logical(and_),
    "logical_or": logical(or_),
    "logical_xor": logical(xor),
    "logical_not": logical(invert),
    "bitwise_and": and_,
    "bitwise_or": or_,
    "bitwise_xor": xor,
    "invert": with_bools(lambda x: (x.bits ^ -1).view(x.dtype), invert),
    "left_shift": logic.left_shift,
    "right_shift": logic.right_shift,
    "isnan": logic.isnan,
    "isinf": logic.isinf,
    "isfinite": logic.isfinite,
    "sign": logic.sign,
    "signbit": logic.signbit,
}
