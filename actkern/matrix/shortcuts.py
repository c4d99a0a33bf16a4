"""Calls on plain arrays that need no cast and one thread, with a new result. None means "not this".

After megabytes have passed through the cache, the general route costs a fifth as much as they did.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from math import inf
from typing import Any

import numpy as np
from numpy import ndarray

from .. import dtypes
from ..kernels.selection import where_kernel
from ..sums import sum_type, wide_type
from ..targets.choice import default_target
from ..targets.cpu import simd_ufunc
from ..targets.host import is_exact
from ..targets.threads import shared_from
from . import packed
from .arguments import within
from .loops import ADDED_TYPES, SHORT_ROW, add_rows

BOOL, WIDE_FLOATS = np.dtype(bool), (dtypes.FLOAT32, dtypes.FLOAT64)


def triangle(x: Any, k: int, lower: bool) -> ndarray | None:
    if type(x) is not ndarray or not x.flags.c_contiguous or default_target.get() == "cuda":
        return None
    run = _triangle_plan(x.shape, x.dtype, k, lower)
    if run is None or x.nbytes >= shared_from(packed.triangle):
        return None
    out = np.empty(x.shape, x.dtype)
    run(packed.as_bytes(x), packed.as_bytes(out), 0)
    return out


@lru_cache(maxsize=32)
def _triangle_plan(
    shape: tuple[int, ...], dtype: np.dtype, k: int, lower: bool
) -> Callable[..., None] | None:
    if len(shape) < 2 or 0 in shape or not (dtype.isnative and dtypes.is_number(dtype)):
        return None
    rows, columns = shape[-2:]
    plan = packed.plan(rows, columns, dtype.itemsize, within(k, rows, columns), lower)
    return plan and plan.run


def where(cond: Any, x: Any, y: Any) -> ndarray | None:
    if type(cond) is not ndarray or cond.dtype is not BOOL or not cond.ndim:
        return None
    if not (type(x) is type(y) is ndarray and cond.shape == x.shape == y.shape):
        x, y = _as_branch(x, y, cond.shape), _as_branch(y, x, cond.shape)
        if x is None or y is None:
            return None
    if x.dtype is not y.dtype or default_target.get() == "cuda":
        return None
    ufunc = _where_ufunc(x.dtype, x.dtype.char)
    return ufunc(cond, x, y) if ufunc and cond.size < shared_from(ufunc) else None


def _as_branch(value: Any, other: Any, shape: tuple[int, ...]) -> ndarray | None:
    """An array of the full shape, or a Python number that the `other` array's type can take."""
    if type(value) is ndarray:
        return value if value.shape == shape else None
    if not (dtypes.is_weak(value) and type(other) is ndarray and other.dtype in WIDE_FLOATS):
        return None
    size = abs(value)
    return np.array(value, other.dtype) if size in (0, inf) or 1e-37 < size < 2**53 else None


@cache
def _where_ufunc(dtype: np.dtype, _code: str) -> np.ufunc | None:
    """The code tells C's long from long long, which compare equal."""
    is_plain = dtypes.is_number(dtype) and is_exact(np.empty(0, dtype), dtypes.native(dtype))
    return simd_ufunc(where_kernel(dtypes.native(dtype))) if is_plain else None


def trace(x: Any, offset: Any, axis1: Any, axis2: Any) -> ndarray | None:
    """For a stack of small matrices."""
    if type(x) is not ndarray or x.ndim != 3 or default_target.get() == "cuda":
        return None
    if type(offset) is not int or offset <= -(2**31):  # NumPy negates it as a C int
        return None
    try:
        terms = x.diagonal(offset, axis1, axis2)
    except (TypeError, ValueError, OverflowError):
        return None
    types = _sum_types(x.dtype)
    rows, columns = terms.shape
    if not (types and columns <= SHORT_ROW and x.flags.aligned):
        return None
    if rows * columns >= shared_from(add_rows):
        return None
    sums = np.empty(rows, types[0])
    add_rows(terms, types[1], sums)
    return sums


@cache
def _sum_types(dtype: np.dtype) -> tuple[np.dtype, Any] | None:
    return (sum_type(dtype), wide_type(dtype).type(0)) if dtype in ADDED_TYPES else None
