"""Checks on a call's keywords and output, made before anything is written."""

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from . import dtypes
from .definition import Definition
from .targets.device_array import DeviceArray, as_array, layout
from .targets.overlap import overlaps_itself

CHOICES = {
    "casting": ("no", "equiv", "safe", "same_kind", "unsafe"),
    "order": ("K", "A", "C", "F", None),
}
KEYWORDS = ("where", "dtype", *CHOICES, "target")  # `Route.apply` checks the last


def check_options(op: Definition, options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if name not in KEYWORDS:
            known = ", ".join(
                key for key in (*op.parameters, "out", *KEYWORDS) if key not in op.fixed
            )
            raise TypeError(f"{op.name}: there is no keyword {name!r}; it takes {known}")
        if name == "dtype" and isinstance(value, str):
            try:
                dtypes.named(value)
            except TypeError:
                raise TypeError(
                    f"{op.name}: dtype={value!r} is not a type; it takes {dtypes.ACCEPTED}"
                ) from None
        if name == "order" and isinstance(value, str):
            value = value.upper()
        if name in CHOICES and not (isinstance(value, str | None) and value in CHOICES[name]):
            choices = ", ".join(repr(choice) for choice in CHOICES[name] if choice)
            raise ValueError(f"{op.name}: {name}={value!r} is not one of {choices}")


def unwrapped_output(op: Definition, out: Any) -> Any:
    """`out` without the tuple that NumPy allows round a single one."""
    if op.outputs > 1:
        if out is not None and not (isinstance(out, tuple) and len(out) == op.outputs):
            raise TypeError(f"{op.name}: out must be a tuple of {op.outputs} arrays, or None")
        if out is None or all(each is None for each in out):
            return None
        if any(each is None for each in out):
            raise TypeError(f"{op.name}: out must hold an array for each result, or for none")
        return out
    if isinstance(out, tuple) and len(out) == 1:
        out = out[0]
    if isinstance(out, Number | np.generic) and "alpha" in {*op.parameters} - {*op.fixed}:
        raise TypeError(f"{op.name}: out must be an array, not {out}; did you mean alpha={out}?")
    return out


def as_rectangular(op: str, name: str, value: Any) -> Any:
    try:
        return as_array(value)
    except ValueError as error:
        raise ValueError(f"{op}: {name} must be a rectangular array: {error}") from None


def check_numbers(op: str, name: str, dtype: np.dtype) -> None:
    if not dtypes.is_number(dtype):
        raise TypeError(f"{op}: {name} has type {dtype}; it takes {dtypes.NUMBERS}")


def as_mask(name: str, where: Any) -> Any:
    mask = np.asarray(where, bool) if isinstance(where, list | tuple | int) else as_array(where)
    if mask.dtype != bool:
        raise TypeError(f"{name}: where has type {mask.dtype}; it takes bool")
    return mask


def common_shape(name: str, arrays: Mapping[str, Any]) -> tuple[int, ...]:
    shapes = {key: array.shape for key, array in arrays.items() if getattr(array, "ndim", 0)}
    distinct = set(shapes.values())
    if len(distinct) <= 1:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*distinct)
    except ValueError:
        listed = ", ".join(f"{key} {shape}" for key, shape in shapes.items())
        raise ValueError(f"{name}: these shapes must broadcast together: {listed}") from None


def check_output(name: str, out: Any, shape: Sequence[int], dtype: np.dtype, casting: str) -> None:
    if not isinstance(out, np.ndarray | DeviceArray):
        raise TypeError(f"{name}: out must be an array or None, not {type(out).__name__}")
    if not out.flags.writeable:
        raise ValueError(f"{name}: out is read-only; pass a writable array, or none")
    if out.shape != shape and not broadcasts_to(shape, out.shape):
        raise ValueError(f"{name}: out has shape {out.shape}, but the result has shape {shape}")
    if not out.flags.forc and layout(out, overlaps_itself):
        raise ValueError(f"{name}: out overlaps itself; each element needs memory of its own")
    if out.dtype != dtype and not dtypes.can_cast(dtype, out.dtype, casting):
        raise TypeError(
            f"{name}: cannot cast the {dtype} result to out's {out.dtype} with "
            f"casting={casting!r}; pass an out of type {dtype}, or casting='unsafe'"
        )


def check_apart(name: str, first: Any, second: Any) -> None:
    if first.shape != second.shape:
        raise ValueError(f"{name}: the outputs have shapes {first.shape} and {second.shape}")
    if layout(first, lambda a: layout(second, lambda b: np.shares_memory(a, b))):
        raise ValueError(f"{name}: the outputs overlap; each needs memory of its own")


def broadcasts_to(shape: Sequence[int], wider: Sequence[int]) -> bool:
    pairs = zip(reversed(shape), reversed(wider), strict=False)
    return len(shape) <= len(wider) and all(have in (1, want) for have, want in pairs)
