"""Sums in double precision, rounded once."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from . import dtypes
from .kernels.normalisation import total
from .targets.device_array import view
from .targets.row import RowKernel

SHORT_ROW = 32


@cache
def sum_type(dtype: np.dtype) -> np.dtype:
    """The type of NumPy's sum: small integers widen."""
    return np.dtype({"b": "i8", "i": "i8", "u": "u8"}.get(dtype.kind, dtypes.native(dtype)))


@cache
def wide_type(dtype: np.dtype) -> np.dtype:
    return np.dtype({"b": "i8", "i": "i8", "u": "u8", "c": "c16"}.get(dtype.kind, "f8"))


def sum_rows(home: Any, x: Any, dtype: np.dtype) -> Any:
    """Sum along the last axis, into a new array of `dtype`, which has the kind of `sum_type`."""
    if not x.dtype.isnative:
        x = x.astype(dtypes.native(x.dtype))
    out = home.empty(x.shape[:-1], dtype)
    parts = [(x, out)]
    if dtype.kind == "c":
        parts = [(view(x, part), view(out, part)) for part in (np.real, np.imag)]
    for terms, sums in parts:
        compute = wide_type(terms.dtype)
        is_columns = x.ndim > 1 and x.shape[-2] >= SHORT_ROW and x.strides[-2] == x.dtype.itemsize
        across = is_columns or x.shape[-1] < SHORT_ROW
        inputs = (dtypes.native(terms.dtype),)
        kernel = RowKernel(total, compute, inputs, sums.dtype, reduces=True, across=across)
        home.run_rows(kernel, [terms], (0, x.shape[-1]), 1, sums)
    return out


def sum_to_shape(home: Any, x: Any, shape: Sequence[int], dtype: np.dtype | None = None) -> Any:
    """Undo broadcasting from `shape`, for a gradient. `x` is a new array, and may be returned."""
    if x.shape == tuple(shape) and (dtype is None or dtype == x.dtype):
        return x
    dtype = sum_type(x.dtype) if dtype is None else dtype
    summed = _broadcast_axes(x, shape)
    for axis in reversed(summed):
        rows = view(x, partial(np.moveaxis, source=axis, destination=-1))
        x = sum_rows(home, rows, dtype if axis == summed[0] else wide_type(dtype))
    result = home.empty(tuple(shape), dtype)
    home.copy(x, view(result, lambda array: array.reshape(x.shape)))
    return result


def sum_lazily(x: Any, shape: Sequence[int]) -> Any:
    """`sum_to_shape` by the array's own library."""
    if x.shape == tuple(shape):
        return x
    axes = _broadcast_axes(x, shape)
    return x.sum(axes, dtype=wide_type(x.dtype)).astype(sum_type(x.dtype)).reshape(shape)


def _broadcast_axes(x: Any, shape: Sequence[int]) -> tuple[int, ...]:
    padded = (1,) * (x.ndim - len(shape)) + tuple(shape)
    return tuple(axis for axis in range(x.ndim) if padded[axis] != x.shape[axis])
