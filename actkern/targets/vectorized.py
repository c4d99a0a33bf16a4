"""The `@vectorize` ufunc: the formula on one lane."""

from collections.abc import Callable, Sequence
from math import inf, nan
from typing import Any

import numpy as np
from numba import float32, float64, from_dtype, vectorize
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from ..definition import Definition
from ..lanes import LanesType, full_like


@intrinsic
def as_lane(typing: Any, number: Any) -> Any:
    return LanesType(as_dtype(number))(number), lambda context, builder, sig, args: args[0]


@intrinsic
def as_number(typing: Any, lane: Any) -> Any:
    return from_dtype(lane.element)(lane), lambda context, builder, sig, args: args[0]


def define(name: str, arguments: Sequence[str], result: str, **names: Any) -> Callable[..., Any]:
    """A function from its source. Numba needs named arguments where we would write ``*args``."""
    namespace = {"__name__": __name__, "inf": inf, "nan": nan, **names}
    exec(f"def {name}({', '.join(arguments)}): return {result}", namespace)
    return namespace[name]


def make_ufunc(op: Definition) -> np.ufunc:
    if op.outputs > 1:
        raise AttributeError(f"{op.name} has no ufunc: @vectorize makes none with two results")
    free = {name: f"a{i}" for i, name in enumerate(op.arguments) if name not in op.fixed}
    lanes = [f"as_lane({argument})" for argument in free.values()]
    lanes += [f"full_like(as_lane(a0), {op.parameters[name]})" for name in op.fixed]
    names = {
        "formula": op.formula,
        "as_lane": as_lane,
        "as_number": as_number,
        "full_like": full_like,
    }
    on_numbers = define("f", [*free.values()], f"as_number(formula({', '.join(lanes)}))", **names)
    on_numbers.__name__ = op.name
    signatures = [kind(*[kind] * len(free)) for kind in (float32, float64)]
    compiled = vectorize(signatures)(on_numbers)
    ufunc = compiled.ufunc
    ufunc.keeps_alive = compiled
    ufunc.__module__ = "actkern.ufuncs"  # so that it pickles
    return ufunc
