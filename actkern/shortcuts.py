"""Repeats a call without checking it again: a small call then costs about what a ufunc's does."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy import ndarray

from . import dense
from .containers.bound import is_scalar
from .definition import Definition
from .targets import host
from .targets.cpu import simd_ufunc
from .targets.kernel import Constant, Kernel
from .targets.threads import shared_from

# Takes the arguments and `out`. It gives None unless the arrays have the types that it was made
# for and the scalars are the very same objects, and also when the checks should say what is wrong.
Shortcut = Callable[[tuple[Any, ...], Any], Any]

MOST = 256
MODEST = host.PAST_CACHE // 8  # elements of any type

# Spelled out for each pattern of arguments, since a loop over them would double the cost.
TEMPLATE = """
def make(ufunc, result, run_large, {known}):
    def shortcut(arguments, out):
        {arguments}, = arguments
        if {matches} and (
            out is None or (type(out) is ndarray and out.dtype is result and out.flags.forc)
        ):
            try:
                if MODEST > {sizes} < shared_from(ufunc):
                    return ufunc({inputs}, out)
                return run_large(({inputs},), out)
            except (TypeError, ValueError):
                pass
    return shortcut
"""


def no_shortcut(arguments: tuple[Any, ...], out: Any) -> None:
    return None


def key_of(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The shortcut under this key holds the scalars, so their ids are not reused."""
    return tuple([a.dtype if type(a) is ndarray and a.ndim else id(a) for a in arguments])


def shortcut_for(op: Definition, arguments: tuple[Any, ...], call: dense.Call) -> Shortcut | None:
    """None if the call needs a cast, or a check of an array's values."""
    checked = op.forbid and not is_scalar(arguments[op.arguments.index(op.forbid.parameter)])
    if checked or op.outputs > 1:
        return None
    known, inputs, passed = {}, [], iter(call.inputs)
    kinds = (*call.kernel.arguments, Constant(1))  # a kernel has no argument for a scale of 1
    for i, (kind, value) in enumerate(zip(kinds, arguments, strict=False)):
        if is_scalar(value):
            known[f"scalar{i}"] = value
        if isinstance(kind, Constant):
            if not is_scalar(value):
                return None
            continue
        converted = next(passed)
        if not host.is_exact(converted, kind.dtype):
            return None
        if is_scalar(value):
            known[f"rounded{i}"] = converted
            inputs.append(f"rounded{i}")
        elif converted is value and type(value) is ndarray and value.ndim:
            known[f"type{i}"] = value.dtype
            inputs.append(f"a{i}")
        else:
            return None
    ufunc = simd_ufunc(call.kernel)
    make = _maker(len(arguments), tuple(known), tuple(inputs))
    return make(ufunc, call.kernel.result, partial(_run_large, call.kernel, ufunc), **known)


@cache
def _maker(count: int, known: tuple[str, ...], inputs: tuple[str, ...]) -> Callable[..., Shortcut]:
    names = [f"a{i}" for i in range(count)]
    matches = (
        f"type({a}) is ndarray and {a}.dtype == type{i} and {a}.ndim"
        if a in inputs
        else f"{a} is scalar{i}"
        for i, a in enumerate(names)
    )
    source = TEMPLATE.format(
        known=", ".join(known),
        arguments=", ".join(names),
        matches=" and ".join(matches),
        sizes=" == ".join(f"{a}.size" for a in names if a in inputs) or "1",
        inputs=", ".join(inputs),
    )
    namespace: dict[str, Any] = {"ndarray": ndarray, "MODEST": MODEST, "shared_from": shared_from}
    exec(source, namespace)
    return namespace["make"]


def _run_large(kernel: Kernel, ufunc: np.ufunc, inputs: Sequence[ndarray], out: Any) -> Any:
    shape, fresh = np.broadcast(*inputs, out).shape, out is None
    if fresh:
        out = host.empty(shape, kernel.result, inputs)
    elif out.shape != shape:
        return None
    host.run_exact(kernel, ufunc, (*inputs, out), fresh)
    return out
