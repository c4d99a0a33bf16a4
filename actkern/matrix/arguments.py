"""What the matrix ops ask of their arguments."""

import operator
import sys
from typing import Any

import numpy as np

from .. import checks, dtypes
from ..targets.choice import require


def as_numbers(op: str, name: str, value: Any) -> Any:
    array = checks.as_rectangular(op, name, value)
    checks.check_numbers(op, name, array.dtype)
    return array


def check_out(op: str, out: Any, shape: tuple[int, ...], dtype: np.dtype) -> None:
    """As for a ufunc, except that there is no `casting` to recommend."""
    checks.check_output(op, out, shape, dtype, "unsafe")
    if out.dtype != dtype and not dtypes.can_cast(dtype, out.dtype, "same_kind"):
        raise TypeError(
            f"{op}: cannot cast the {dtype} result to out's {out.dtype}; "
            f"pass an out of type {dtype}"
        )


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


def within(offset: int, rows: int, columns: int) -> int:
    """A diagonal's number, brought close enough for machine integers. It selects the same."""
    return min(max(offset, -rows), columns)


def is_lazy(value: Any) -> bool:
    """Does it answer NumPy's functions itself, as a Dask array does?"""
    default = np.ndarray.__array_function__
    return getattr(type(value), "__array_function__", default) is not default


def is_dask(value: Any) -> bool:
    dask = sys.modules.get("dask.array")
    return dask is not None and isinstance(value, dask.Array)


def check_lazy(op: str, name: str, array: Any, out: Any, target: Any) -> None:
    """What would otherwise fail only when the result is computed, or not at all."""
    checks.check_numbers(op, name, array.dtype)
    if out is not None:
        raise TypeError(f"{op}: out is not possible with a {type(array).__name__}")
    require(op, target)
