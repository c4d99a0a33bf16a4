"""Truth values, comparisons, and work on a number's bits."""

import operator
from collections.abc import Callable
from math import inf
from typing import Any, TypeAlias

from ...lanes import Lanes, Mask, copysign, minimum, where

Operand: TypeAlias = Lanes | Mask
Rule: TypeAlias = Callable[..., Any]


def with_bools(on_numbers: Rule, on_bools: Rule = lambda x: x) -> Rule:
    return lambda x, *rest: (on_bools if isinstance(x, Mask) else on_numbers)(x, *rest)


def truth(x: Operand) -> Mask:
    return x if isinstance(x, Mask) else x != 0


def logical(operation: Rule) -> Rule:
    return lambda *operands: operation(*map(truth, operands))


def comparison(relation: Callable[[Any, Any], Mask]) -> Rule:
    def compare(x: Operand, y: Operand) -> Mask:
        x, y = (each.astype("u1") if isinstance(each, Mask) else each for each in (x, y))
        if x.dtype.kind == y.dtype.kind:
            return relation(x, y)
        # An int64 and a uint64, which no type holds both of. A negative one settles it.
        is_negative = (x if x.dtype.kind == "i" else y) < 0
        as_unsigned = relation(x.view("u8"), y.view("u8"))
        holds_if_negative = relation(-1, 0) if x.dtype.kind == "i" else relation(0, -1)
        return as_unsigned | is_negative if holds_if_negative else as_unsigned & ~is_negative

    return compare


def _never(x: Operand) -> Mask:
    return truth(x) & ~truth(x)


def _is_float(x: Operand) -> bool:
    return isinstance(x, Lanes) and x.dtype.kind == "f"


def isnan(x: Any) -> Mask:
    return x != x if _is_float(x) else _never(x)


def isinf(x: Any) -> Mask:
    return abs(x) == inf if _is_float(x) else _never(x)


def isfinite(x: Any) -> Mask:
    return abs(x) < inf if _is_float(x) else ~_never(x)


def signbit(x: Lanes) -> Mask:
    return x.bits < 0


def sign(x: Lanes) -> Lanes:
    if _is_float(x):
        return where(abs(x) > 0, copysign(1, x), abs(x))
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def nextafter(x: Lanes, goal: Lanes) -> Lanes:
    neighbour = where((x < goal) ^ (x < 0), x.bits + 1, x.bits - 1).view(x.dtype)
    least = copysign(x.bits.like(1).view(x.dtype), goal)
    moved = where(x == goal, goal, where(x == 0, least, neighbour))
    return where(isnan(x) | isnan(goal), x + goal, moved)


def unsigned(x: Lanes) -> Lanes:
    return x.view(f"u{x.dtype.itemsize}")


def _shifted(shift: Rule, x: Lanes, places: Lanes) -> Lanes:
    """LLVM leaves a shift past the width undefined. A negative count is a huge one, as in NumPy."""
    return where(unsigned(places) < x.precision, shift(x, places & (x.precision - 1)), 0)


def left_shift(x: Lanes, places: Lanes) -> Lanes:
    return _shifted(operator.lshift, x, places)


def right_shift(x: Lanes, places: Lanes) -> Lanes:
    if x.dtype.kind == "u":
        return _shifted(operator.rshift, x, places)
    return x >> minimum(unsigned(places), x.precision - 1).view(x.dtype)


def extreme(beats: Callable[[Lanes, Lanes], Mask], skips_nan: bool = False) -> Rule:
    """The operand that `beats` the other. Of two zeros it is the second, as on x86."""
    return lambda x, y: where(isnan(y if skips_nan else x), x, where(beats(x, y), x, y))


def extreme_slope(beats: Callable[[Lanes, Lanes], Mask], skips_nan: bool = False) -> Rule:
    """It is along the first operand. A tie shares `dy`, and a NaN that is chosen gives NaN."""

    def slope(dy: Lanes, x: Lanes, other: Lanes) -> Lanes:
        loses_to_nan = isnan(x) & ~isnan(other) if skips_nan else isnan(other) & ~isnan(x)
        share = where(isnan(x), x, where(x == other, 0.5 * dy, dy))
        return where(beats(other, x) | loses_to_nan, 0, share)

    return slope
