"""Checks on a call's arguments, made before anything is written. `op` names the caller."""

import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np

from .. import dtypes
from ..arrays.device_array import is_array, layout
from ..arrays.overlap import overlaps_itself

FLOATS = "float16, bfloat16, float32 and float64"


def check_choice(op: str, name: str, value: Any, choices: Sequence[Any]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{op}: {name}={value!r} is not one of {', '.join(map(repr, choices))}")


def as_rectangular(op: str, name: str, value: Any, dtype: Any = None) -> np.ndarray:
    try:
        return np.asarray(value, dtype)
    except ValueError as error:
        raise ValueError(f"{op}: {name} must be a rectangular array: {error}") from None


def as_integer(op: str, name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{op}: {name} must be an integer, not {value!r}") from None


def as_shape(op: str, name: str, value: Any) -> tuple[int, ...]:
    extents = value if np.iterable(value) else [value]
    shape = tuple(as_integer(op, f"each extent of {name}", extent) for extent in extents)
    if min(shape, default=0) < 0:
        raise ValueError(f"{op}: {name} is {shape}; it takes no negative extent")
    return shape


def as_float_type(op: str, dtype: Any) -> np.dtype:
    with suppress(TypeError):
        dtype = dtypes.native(dtypes.named(dtype))
        if dtypes.is_float(dtype):
            return dtype
    raise TypeError(f"{op}: dtype={dtype} is not possible; it takes {FLOATS}")


def check_real(op: str, name: str, value: Any) -> None:
    if not (dtypes.is_weak(value) or dtypes.is_real(_dtype(value))):
        raise TypeError(f"{op}: {name} has type {_found(value)}; it takes {dtypes.ACCEPTED}")


def check_number(op: str, name: str, value: Any) -> None:
    if not (dtypes.is_weak(value) or dtypes.is_number(_dtype(value))):
        raise TypeError(f"{op}: {name} has type {_dtype(value)}; it takes {dtypes.NUMBERS}")


def _dtype(value: Any) -> np.dtype:
    return value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype


def _found(value: Any) -> Any:
    is_one_object = _dtype(value).hasobject and not np.ndim(value)
    return type(np.asarray(value).item()).__name__ if is_one_object else _dtype(value)


def shape_of(value: Any) -> tuple[int, ...]:
    return getattr(value, "shape", ())


def common_shape(op: str, arrays: Mapping[str, Any]) -> tuple[int, ...]:
    shapes = {key: shape for key, array in arrays.items() if (shape := shape_of(array))}
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{key} {shape}" for key, shape in shapes.items())
        raise ValueError(f"{op}: these shapes must broadcast together: {listed}") from None


def broadcasts_to(shape: Sequence[int], wider: Sequence[int]) -> bool:
    pairs = zip(reversed(shape), reversed(wider), strict=False)
    return len(shape) <= len(wider) and all(have in (1, want) for have, want in pairs)


def as_outputs(op: str, out: Any, count: int = 1) -> tuple[Any, ...]:
    """An array for each result, or none at all."""
    if count > 1 and out is not None and not (type(out) is tuple and len(out) == count):
        raise TypeError(f"{op}: out must be a tuple of {count} arrays, or None")
    outputs = out if type(out) is tuple and len(out) == count else (out,)
    if all(each is None for each in outputs):
        return ()
    if any(each is None for each in outputs):
        raise TypeError(f"{op}: out must hold an array for each result, or for none")
    return outputs


def check_output(
    op: str,
    out: Any,
    shape: tuple[int, ...],
    dtype: np.dtype,
    casting: str | None = None,
    may_be_wider: bool = True,
) -> None:
    """An op with no `casting` of its own casts within a kind."""
    if not is_array(out):
        raise TypeError(f"{op}: out must be an array or None, not {type(out).__name__}")
    if not out.flags.writeable:
        raise ValueError(f"{op}: out is read-only; pass a writable array, or none")
    if out.shape != shape and not (may_be_wider and broadcasts_to(shape, out.shape)):
        raise ValueError(f"{op}: out has shape {out.shape}, but the result has shape {shape}")
    if overlaps_itself(out):
        raise ValueError(f"{op}: out overlaps itself; each element needs memory of its own")
    if out.dtype != dtype and not dtypes.can_cast(dtype, out.dtype, casting or "same_kind"):
        rule, way = (f" with casting={casting!r}", ", or casting='unsafe'") if casting else ("", "")
        raise TypeError(
            f"{op}: cannot cast the {dtype} result to out's {out.dtype}{rule}; "
            f"pass an out of type {dtype}{way}"
        )


def check_apart(op: str, outputs: Sequence[Any]) -> None:
    if any(np.shares_memory(*map(layout, pair)) for pair in combinations(outputs, 2)):
        raise ValueError(f"{op}: the outputs overlap; each needs memory of its own")
