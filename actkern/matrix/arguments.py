"""What the matrix ops ask of their arguments."""

import operator
from typing import Any

import numpy as np

from .. import dtypes
from ..targets.device_array import as_array

ACCEPTED = "bool, integers, float16, bfloat16, float32, float64, complex64 and complex128"


def as_numbers(op: str, name: str, value: Any) -> Any:
    array = as_array(value)
    if not dtypes.is_number(array.dtype):
        raise TypeError(f"{op}: {name} has type {array.dtype}; it takes {ACCEPTED}")
    return array


def as_integer(op: str, name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{op}: {name} must be an integer, not {value!r}") from None


def as_shape(op: str, name: str, value: Any) -> tuple[int, ...]:
    return tuple(
        as_integer(op, name, extent) for extent in (value if np.iterable(value) else [value])
    )


def within(offset: int, rows: int, columns: int) -> int:
    """A diagonal's number, brought close enough for machine integers. It selects the same."""
    return min(max(offset, -rows), columns)


def is_lazy(value: Any) -> bool:
    """Does it answer NumPy's functions itself, as a Dask array does?"""
    default = np.ndarray.__array_function__
    return getattr(type(value), "__array_function__", default) is not default
