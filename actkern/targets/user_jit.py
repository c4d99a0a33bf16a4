"""Lets a user's own `@njit` function call an op, on scalars and on arrays."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numba import from_dtype, njit, types
from numba.core import cgutils
from numba.extending import intrinsic, overload
from numba.np.numpy_support import as_dtype

from .. import dtypes
from ..annotations import Options
from ..definition import Definition
from ..lanes import Lanes
from ..lanes.jit import STRICT
from ..selection import absent_bound, choose_types, clamped
from .kernel import Argument, Constant, Kernel, Stream, Uniform, call_on_cpu
from .vectorized import define


def make_jittable(function: Callable[..., Any], op: Definition) -> None:
    # Numba has no keyword-only arguments, so this is the public signature less its "*".
    declared = list(inspect.signature(function).parameters.values())[:-1]
    signature = [p.name if p.default is p.empty else f"{p.name}={p.default!r}" for p in declared]
    # Without the "*", a required keyword follows `out=None` and needs a default too.
    required = [p.name for p in declared if p.kind is p.KEYWORD_ONLY and p.default is p.empty]
    signature = [f"{text}=None" if text in required else text for text in signature]
    # Declared only to be refused in plain words, where Numba would print a typing trace.
    keywords = [keyword for keyword in Options.__annotations__ if keyword not in op.arguments]
    signature += [f"{keyword}=None" for keyword in keywords]

    def implement(out: Any, options: Sequence[Any], approximate: Any, *kinds: Any) -> Any:
        for keyword, kind in zip(keywords, options, strict=True):
            if _is_given(kind):
                known = ", ".join(p.name for p in declared)
                raise TypeError(f"{op.name}: there is no {keyword}= in @njit; it takes {known}")
        form = op.approximated() if _asks_for_approximation(op, approximate) else op
        # None is a real value for a bound. For the rest, a plain value is an omitted argument.
        given = {
            name: types.unliteral(kind)
            for name, kind in zip(op.arguments, kinds, strict=True)
            if _is_given(kind) or (kind == types.none and not op.is_bound(name))
        }
        if missing := [name for name in required if name not in given]:
            raise TypeError(f"{op.name}: it needs {missing[0]}=")
        absent = {
            n: None for n, kind in zip(op.arguments, kinds, strict=True) if kind == types.none
        }
        form = (
            replace(form, parameters={**op.parameters, **absent}) if absent.keys() - given else form
        )
        run, converters = _plan(form, given, out if _is_given(out) else None)
        passed = "".join(f"convert_{name}({name}), " for name in given)
        return define("call", signature, f"run_(({passed}), out)", run_=run, **converters)

    call = f"implement_(out, [{', '.join(keywords)}], approximate, {', '.join(op.arguments)})"
    unset = dict.fromkeys((*op.fixed, "approximate"))
    typer = define("call", signature, call, implement_=implement, **unset)
    overload(function, jit_options=STRICT, prefer_literal=bool(op.approximation))(typer)


def _asks_for_approximation(op: Definition, kind: Any) -> bool:
    if not op.approximation or not _is_given(kind):
        return False
    if not isinstance(kind, types.Literal):
        raise TypeError(f"{op.name}: in @njit, approximate must be a literal, such as 'tanh'")
    return op.asks_for_approximation(kind.literal_value)


def _is_given(kind: Any) -> bool:
    return isinstance(kind, types.Type) and not isinstance(kind, types.Omitted | types.NoneType)


def _plan(op: Definition, given: dict[str, Any], out: Any) -> tuple[Any, dict[str, Any]]:
    """The function that runs the call, and one that converts each given argument for it."""
    elements = {name: _element_type(op, name, kind) for name, kind in given.items()}
    is_array = {name: isinstance(kind, types.Array) for name, kind in given.items()}
    # Numba types the literals 1 and 1.0 as int64 and float64: treat those as Python's weak ones.
    weak: dict[np.dtype, Any] = {np.dtype(int): 1}
    if any(is_array[name] for name in op.operands):
        weak[dtypes.FLOAT64] = 1.0
    operands = [
        elements[n] if is_array[n] else weak.get(elements[n], elements[n]) for n in op.operands
    ]
    samples = {n: elements[n].type(1) if n in given else d for n, d in op.parameters.items()}
    result, _ = choose_types(op, operands, samples, None)

    if op.outputs > 1 and (out is not None or any(is_array.values())):
        raise TypeError(f"{op.name}: in @njit it takes scalars only; call it in a loop")
    if out is not None:
        _check_out(op, out, result)
    # The loop converts an operand array as it reads it. The rest is converted beforehand.
    passed = {n: elements[n] if is_array[n] and n in op.operands else result for n in given}

    def argument(name: str) -> Argument:
        if name in given:
            return (Stream if is_array[name] else Uniform)(passed[name])
        default = op.parameters[name]
        if default is None:
            return Constant(absent_bound(name, result))
        return Constant(float(clamped(int(default), result) if result.kind in "iu" else default))

    stored = result if out is None else as_dtype(out.dtype)
    kernel = Kernel(
        op.formula, result, tuple(map(argument, op.arguments)), stored, outputs=op.outputs
    )
    converters = {
        f"convert_{n}": _converter(op, n, elements[n], passed[n], is_array[n]) for n in given
    }
    if out is None and not any(is_array.values()):
        return _on_scalars(kernel), converters
    from .jit_arrays import on_arrays  # not at import: it loads Numba's array library

    return on_arrays(op.name, kernel, tuple(given.values()), out), converters


def _element_type(op: Definition, name: str, kind: Any) -> np.dtype:
    element = kind.dtype if isinstance(kind, types.Array) else kind
    if not isinstance(element, types.Integer | types.Float | types.Boolean):
        raise TypeError(
            f"{op.name}: {name} has type {kind}; in @njit it takes numbers and arrays of "
            "float32, float64, integers and bool"
        )
    return as_dtype(element)


def _check_out(op: Definition, out: Any, result: np.dtype) -> None:
    if not isinstance(out, types.Array):
        hint = "; did you mean alpha=?" if "alpha" in op.parameters else ""
        raise TypeError(
            f"{op.name}: out must be an array or None, not {types.unliteral(out)}{hint}"
        )
    if not out.mutable:
        raise ValueError(f"{op.name}: out is read-only; pass a writable array, or none")
    if not np.can_cast(result, _element_type(op, "out", out), "same_kind"):
        raise TypeError(f"{op.name}: cannot cast the {result} result to out's {out.dtype}")


def _converter(op: Definition, name: str, have: np.dtype, want: np.dtype, is_array: bool) -> Any:
    convert = _cast(have, want, is_array)
    if not op.forbid or op.forbid.parameter != name:
        return convert
    applies, message = njit(**STRICT)(op.forbid.applies), f"{op.name}: {name} {op.forbid.reason}"

    @njit(**STRICT)
    def checked(value: Any) -> Any:
        value = convert(value)
        if np.any(applies(value)):
            raise ValueError(message)
        return value

    return checked


@cache
def _cast(have: np.dtype, want: np.dtype, is_array: bool) -> Any:
    scalar_type, compile = want.type, njit(**STRICT)
    if have == want:
        return compile(lambda value: value)
    cast = compile((lambda a: a.astype(scalar_type)) if is_array else (lambda x: scalar_type(x)))
    if want.kind == "f" or np.can_cast(have, want):
        return cast
    # An integer bound outside the type's range is clamped, never wrapped.
    low = have.type(max(np.iinfo(have).min, np.iinfo(want).min))
    high = have.type(min(np.iinfo(have).max, np.iinfo(want).max))
    return compile(lambda value: cast(np.minimum(np.maximum(value, low), high)))


@cache
def _on_scalars(kernel: Kernel) -> Any:
    formula = kernel.compile_formula()

    def emit(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
        context.add_linking_libs([formula.library])
        values = cgutils.unpack_tuple(builder, arguments[0])
        lanes = [Lanes.of(builder, value, kernel.compute) for value in values]
        results = [y.value for y in kernel.evaluate(call_on_cpu(builder, formula), lanes)]
        return context.make_tuple(builder, result, results) if kernel.outputs > 1 else results[0]

    number = from_dtype(kernel.result)
    result = types.UniTuple(number, kernel.outputs) if kernel.outputs > 1 else number
    return intrinsic(lambda typing, values, out: (result(values, out), emit))
