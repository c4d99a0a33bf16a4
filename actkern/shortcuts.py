"""Repeats a call without checking it again: a small call then costs about what a ufunc's does."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from . import dense
from .containers.bound import is_scalar
from .definition import Definition
from .targets.cpu import simd_ufunc
from .targets.host import is_exact
from .targets.kernel import Constant, Kernel

MOST = 256


class Shortcut(NamedTuple):
    """For calls with arrays of the same types and the very same scalar objects."""

    kernel: Kernel
    ufunc: np.ufunc
    result: np.dtype
    pick: Callable[[Any], tuple[Any, ...]]  # the ufunc's operands, of (*arguments, *rounded, out)
    rounded: tuple[ndarray, ...]
    scalars: list[Any]  # held so that their ids, which are in the key, are not reused


def key_of(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(a.dtype if type(a) is ndarray and a.ndim else id(a) for a in arguments)


def shortcut_for(op: Definition, arguments: tuple[Any, ...], call: dense.Call) -> Shortcut | None:
    """None if the call needs a cast, or a check of an array's values."""
    positions, rounded, inputs = [], [], iter(call.inputs)
    for i, (kind, value) in enumerate(zip(call.kernel.arguments, arguments, strict=False)):
        if isinstance(kind, Constant):
            continue
        passed = next(inputs)
        if is_scalar(value) and is_exact(passed, kind.dtype):
            positions.append(len(arguments) + len(rounded))
            rounded.append(passed)
        elif passed is value and is_exact(value, kind.dtype):
            positions.append(i)
        else:
            return None
    scalars = [value for value in arguments if not (type(value) is ndarray and value.ndim)]
    checked = op.forbid and not is_scalar(arguments[op.arguments.index(op.forbid.parameter)])
    if checked or op.outputs > 1 or not all(map(is_scalar, scalars)):
        return None
    pick = itemgetter(*positions, -1)
    return Shortcut(
        call.kernel, simd_ufunc(call.kernel), call.kernel.result, pick, tuple(rounded), scalars
    )
