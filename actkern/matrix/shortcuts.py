"""Calls on plain arrays that need no cast and one thread, with a new result. None means "not this".

After megabytes have passed through the cache, the general route costs a fifth as much as they did.
"""

from collections.abc import Callable
from functools import cache, lru_cache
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

BOOL = np.dtype(bool)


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
    if not (type(cond) is type(x) is type(y) is ndarray and cond.dtype is BOOL and cond.ndim):
        return None
    if x.dtype is not y.dtype or not cond.shape == x.shape == y.shape:
        return None
    ufunc = default_target.get() != "cuda" and _where_ufunc(x.dtype, x.dtype.char)
    return ufunc(cond, x, y) if ufunc and x.size < shared_from(ufunc) else None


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
