"""NumPy's elementwise functions on nodes, with NumPy's rules for their types."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import dtypes, lanes
from ..calls.jobs import BOOL, is_huge, narrowed
from ..kernels.universal import SLOPES, UFUNCS
from ..kernels.universal.exponents import is_cheap
from .graph import (
    CHEAP,
    COSTLY,
    DIVISION,
    Function,
    Kind,
    Node,
    ancestry,
    as_node,
    broadcast,
    common_shape,
    node,
)

COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
CHOICES = {"maximum", "minimum", "fmax", "fmin"}
COSTS = dict.fromkeys(("divide", "reciprocal", "sqrt"), DIVISION) | dict.fromkeys(
    (
        *COMPARISONS,
        *CHOICES,
        *("add", "subtract", "multiply", "negative", "positive", "conjugate", "square"),
        *("absolute", "fabs", "sign", "signbit", "copysign", "isfinite", "isinf", "isnan"),
        *("ceil", "floor", "trunc", "rint", "deg2rad", "radians", "rad2deg", "degrees"),
        *(name for name in UFUNCS if name.startswith(("logical_", "bitwise_"))),
        *("invert", "left_shift", "right_shift"),
    ),
    CHEAP,
)
WHERE = Function("where", lanes.where)


def apply(ufunc: np.ufunc, *values: Any, is_operator: bool = False, rounds: bool = False) -> Node:
    """If it `rounds`, a Python number loses the precision that a 16-bit operand lacks."""
    name, operands = ufunc.__name__, [*map(as_node, values)]
    stays_weak = is_operator and all(x.is_weak for x in operands)
    if name in ("add", "subtract", "multiply", "negative") and all(
        x.dtype == BOOL for x in operands
    ):
        operands = _counted(operands, name, stays_weak)
    if name == "power" and is_operator and _literal(operands[1]) == "2":
        return apply(np.square, operands[0], is_operator=True)
    if name in COMPARISONS:
        operands = _comparable(*operands)
    *types, dtype = _loop(ufunc, operands)
    rounds = rounds or name in COMPARISONS or name in CHOICES
    pairs = zip(operands, types, strict=True)
    operands = [cast(x, want, rounds and x.is_weak) for x, want in pairs]
    cost = COSTS.get(name, COSTLY)
    if name == "power" and operands[1].kind is Kind.NUMBER:
        exponent = operands[1].detail.value
        if exponent < 0 and dtype.kind in "iu":
            raise ValueError("integers to negative integer powers are not allowed")
        cost = DIVISION if is_cheap(exponent) else cost
    if name == "nextafter" and dtypes.is_16_bit_float(dtype):
        raise TypeError(f"nextafter cannot be fused in {dtype}, which is computed in float32")
    function = Function(name, UFUNCS[name], cost, SLOPES.get(name, (None,) * len(operands)))
    return node(Kind.APPLY, function, operands, dtype, common_shape(operands), stays_weak)


def call(function: Function, operands: Sequence[Node], dtype: np.dtype) -> Node:
    return node(Kind.APPLY, function, operands, dtype, common_shape(operands))


def cast(x: Node, dtype: np.dtype, rounds: bool = False) -> Node:
    """Only if it `rounds` does a value lose the precision that a 16-bit float lacks."""
    if x.is_weak and x.dtype.kind == "i" and dtype.kind in "iu" and not _fits(x, dtype):
        raise OverflowError(f"a Python integer is out of bounds for {dtype}")
    rounds = rounds and dtypes.is_16_bit_float(dtype)
    if x.kind is Kind.NUMBER and x.is_weak and is_huge(x.detail.value):
        x = as_node(narrowed(x.detail.value, dtypes.FLOAT64 if dtype == BOOL else dtype))
    if x.dtype == dtype and not rounds:
        return x
    if x.kind is Kind.NUMBER and x.is_weak and not rounds and (dtype.kind == "f" or not x.is_float):
        return node(
            Kind.NUMBER, x.detail, [], dtype, (), is_weak=True
        )  # so that it stays a literal
    return node(Kind.CAST, rounds, [x], dtype, x.shape, x.is_weak)


def astype(x: Node, dtype: Any) -> Node:
    dtype = dtypes.native(dtypes.named(dtype))
    if not dtypes.is_real(dtype):
        raise TypeError(f"{dtype} is not possible; it takes {dtypes.ACCEPTED}")
    return cast(x, dtype, rounds=True).as_array()


def common_type(operands: Sequence[Node]) -> np.dtype:
    return dtypes.promote([kind() if type(kind) is type else kind for kind in _kinds(operands)])


def where(condition: Any, x: Any, y: Any) -> Node:
    branches = as_node(x), as_node(y)
    dtype = common_type(branches)
    mask = cast(as_node(condition), BOOL)
    if dtype == BOOL:  # lanes choose between numbers only
        chosen = apply(np.logical_and, mask, branches[0])
        other = apply(np.logical_and, apply(np.logical_not, mask), branches[1])
        return apply(np.logical_or, chosen, other)
    return call(WHERE, [mask, *(cast(branch, dtype) for branch in branches)], dtype)


def select(*operands: Node) -> Node:
    """The operands are the conditions, a choice for each, and the default."""
    count = len(operands) // 2
    conditions, choices, default = operands[:count], operands[count:-1], operands[-1]
    if any(condition.dtype != BOOL for condition in conditions):
        raise TypeError("the conditions of select must be bool")
    dtype = common_type([*choices, default])
    if dtype.kind == "u" and any(x.is_weak and x.dtype.kind == "i" for x in operands[count:]):
        raise TypeError(f"select cannot cast a Python integer to {dtype}")
    refuse_bfloat16("select", *choices, default)
    y = cast(default, dtype).as_array()
    for condition, choice in zip(reversed(conditions), reversed(choices), strict=True):
        y = where(condition, cast(choice, dtype).as_array(), y)
    return y


def isclose(x: Node, y: Node, rtol: Node, atol: Node, *, equal_nan: bool) -> Node:
    """It takes NumPy's steps and rounds after each, since the last bit may decide."""

    def step(ufunc: np.ufunc, *operands: Node) -> Node:
        result = apply(ufunc, *operands, is_operator=True, rounds=True)
        return cast(result, result.dtype, rounds=True)

    refuse_bfloat16("isclose", x, y, rtol, atol)
    if not y.is_float:
        y = cast(y, dtypes.FLOAT64)
    distance = step(np.absolute, step(np.subtract, x, y))
    tolerance = step(np.add, atol, step(np.multiply, rtol, step(np.absolute, y)))
    is_near = step(np.logical_and, step(np.less_equal, distance, tolerance), step(np.isfinite, y))
    is_close = apply(np.logical_or, is_near, step(np.equal, x, y))
    if not equal_nan:
        return is_close
    are_nan = apply(np.logical_and, apply(np.isnan, x), apply(np.isnan, y))
    return apply(np.logical_or, is_close, are_nan)


def refuse_bfloat16(name: str, *operands: Node) -> None:
    """Those of NumPy's functions that are written in Python do not take it for a float."""
    if any(dtypes.is_bfloat16(x.dtype) for x in operands):
        raise TypeError(f"np.{name} cannot be fused in bfloat16")


def clip(x: Node, low: Node | None, high: Node | None) -> Node:
    bounds = {np.maximum: low, np.minimum: high}
    given = {limit: bound for limit, bound in bounds.items() if bound is not None}
    dtype = common_type([x, *given.values()])
    y = cast(x, dtype).as_array()
    for limit, bound in given.items():
        is_beyond = dtype.kind in "iu" and bound.is_weak and not _fits(bound, dtype)
        if not (is_beyond and (_sample(bound) < 0) == (limit is np.maximum)):
            y = apply(limit, y, bound)
    return y


def around(x: Node, decimals: int = 0) -> Node:
    if not x.is_float and (decimals >= 0 or x.dtype == BOOL):
        return apply(np.rint if x.dtype == BOOL else np.positive, x)
    if not decimals:
        return apply(np.rint, x)
    there, back = (np.multiply, np.divide) if decimals > 0 else (np.divide, np.multiply)
    factor = 10.0 ** abs(decimals)
    scaled = apply(there, x, factor, rounds=True)
    whole = apply(np.rint, cast(scaled, scaled.dtype, rounds=True))
    return cast(apply(back, whole, factor, rounds=True), x.dtype)


def full_like(x: Node, value: Any, dtype: Any = None) -> Node:
    return broadcast(astype(as_node(value), x.dtype if dtype is None else dtype), x.shape)


def _kinds(operands: Sequence[Node]) -> list[Any]:
    """Gives a dtype for each, or Python's type if it takes its precision from the others."""

    def kind(x: Node) -> Any:
        if x.dtype == BOOL or not x.is_weak:
            return x.dtype
        return float if x.is_float else int

    return [*map(kind, operands)]


def _loop(ufunc: np.ufunc, operands: Sequence[Node]) -> list[np.dtype]:
    """Gives the operands' types and the result's. NumPy is told that bfloat16 is float16."""
    kinds = _kinds(operands)
    halves = [kind for kind in kinds if type(kind) is not type and dtypes.is_16_bit_float(kind)]
    half = dtypes.promote(halves) if halves else dtypes.FLOAT16
    known = [dtypes.FLOAT16 if any(kind is h for h in halves) else kind for kind in kinds]
    if all(kind is int for kind in known):
        known = [x.dtype for x in operands]
    try:
        loop = ufunc.resolve_dtypes((*known, None))
    except TypeError:
        names = " and ".join(str(x.dtype) for x in operands)
        raise TypeError(f"np.{ufunc.__name__} does not take {names}") from None
    return [half if dtype == dtypes.FLOAT16 else dtypes.native(dtype) for dtype in loop]


def _counted(truths: Sequence[Node], name: str, are_pythons: bool) -> list[Node]:
    """Python counts its bools. NumPy will not subtract its own, so they join the floats."""
    if are_pythons:
        return [cast(truth, np.dtype(np.int64)) for truth in truths]
    if name in ("add", "multiply"):
        return [*truths]
    floats = [x for x in ancestry(truths) if x.kind is Kind.ARGUMENT and x.is_float]
    dtype = common_type(floats) if floats else dtypes.FLOAT32
    return [cast(truth, dtype) for truth in truths]


def _comparable(a: Node, b: Node) -> list[Node]:
    """A Python int beyond the range of the integers beside it is compared by its sign alone."""
    for number, array in ((a, b), (b, a)):
        are_integers = number.dtype.kind == "i" and array.dtype.kind in "iu"
        if are_integers and number.is_weak and not (array.is_weak or _fits(number, array.dtype)):
            sign, zeros = as_node(1 if _sample(number) > 0 else -1), full_like(array, 0, np.int8)
            return [sign, zeros] if number is a else [zeros, sign]
    return [a, b]


def _sample(x: Node) -> int:
    if x.kind is Kind.ARGUMENT:
        return x.detail.integer
    return x.detail.value if x.kind is Kind.NUMBER else 0


def _fits(x: Node, dtype: np.dtype) -> bool:
    return bool(np.iinfo(dtype).min <= _sample(x) <= np.iinfo(dtype).max)


def _literal(x: Node) -> str | None:
    return x.detail.text if x.kind is Kind.NUMBER and x.is_weak else None
