"""The `@vectorize` ufunc: the formula on one lane."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import float32, float64, from_dtype, vectorize
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from ..definition import Definition
from ..lanes import LanesType


@intrinsic
def as_lane(typing: Any, number: Any) -> Any:
    return LanesType(as_dtype(number))(number), lambda context, builder, sig, args: args[0]


@intrinsic
def as_number(typing: Any, lane: Any) -> Any:
    return from_dtype(lane.element)(lane), lambda context, builder, sig, args: args[0]


def define(name: str, arguments: Sequence[str], result: str, **names: Any) -> Callable[..., Any]:
    """A function from its source. Numba needs named arguments where we would write ``*args``."""
    namespace = {"__name__": __name__, **names}
    exec(f"def {name}({', '.join(arguments)}): return {result}", namespace)
    return namespace[name]


def make_ufunc(op: Definition) -> np.ufunc:
    lanes = ", ".join(f"as_lane({name})" for name in op.arguments)
    names = {"formula": op.formula, "as_lane": as_lane, "as_number": as_number}
    on_numbers = define(op.name, op.arguments, f"as_number(formula({lanes}))", **names)
    signatures = [kind(*[kind] * len(op.arguments)) for kind in (float32, float64)]
    compiled = vectorize(signatures)(on_numbers)
    ufunc = compiled.ufunc
    ufunc.keeps_alive = compiled
    ufunc.__module__, ufunc.__qualname__ = "actkern", f"{op.name}.ufunc"  # so that it pickles
    return ufunc
