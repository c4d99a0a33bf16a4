"""tril and triu. Each is its own gradient."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .. import dtypes
from ..annotations import Array, Operand, Target
from ..dispatch import register
from ..kernels.selection import band_kernel, bits_of, where_kernel
from ..routing import Routine
from ..sparse.bands import triangle as sparse_triangle
from ..targets import host
from ..targets.device_array import view
from . import packed, shortcuts
from .arguments import as_integer, as_numbers, check_lazy, check_out, is_dask, is_lazy, within

WIDE_ROW = 1024  # bytes; from here on, not reading the zeroed part is worth a step for each row


def tril(x: Operand, k: int = 0, *, out: Array | None = None, target: Target = None) -> Array:
    """The elements of each matrix on and below diagonal `k`, with zeros above it.

    >>> tril([[1, 2], [3, 4]])
    array([[1, 0],
           [3, 4]])
    """
    return _call(TRIL, x, k, True, out, target)


def triu(x: Operand, k: int = 0, *, out: Array | None = None, target: Target = None) -> Array:
    """The elements of each matrix on and above diagonal `k`, with zeros below it.

    >>> triu(np.full((2, 2), -np.inf), 1)
    array([[  0., -inf],
           [  0.,   0.]])
    """
    return _call(TRIU, x, k, False, out, target)


def tril_triu(
    x: Operand, k: int = 0, lower: bool = True, *, out: Array | None = None, target: Target = None
) -> Array:
    """`tril` if `lower`, else `triu`."""
    return _call(TRIL_TRIU, x, k, bool(lower), out, target)


def _call(routine: Routine, x: Any, k: Any, lower: bool, out: Any, target: Target) -> Any:
    k = as_integer(routine.__name__, "k", k)
    if out is target is None and (result := shortcuts.triangle(x, k, lower)) is not None:
        return result
    return routine(x, out=out, k=k, lower=lower, target=target)


@lru_cache(maxsize=32)
def triangle_mask(rows: int, columns: int, k: int, lower: bool) -> np.ndarray:
    """Each row is the one above it shifted, so they can all share one line of memory."""
    diagonals = np.arange(-rows, columns)
    line = diagonals <= k if lower else diagonals >= k
    return sliding_window_view(line, columns)[:0:-1]


@lru_cache(maxsize=32)
def row_spans(rows: int, columns: int, k: int, lower: bool) -> tuple[Any, Any]:
    edge = np.arange(k + lower, k + lower + rows).clip(0, columns)
    return (0, edge) if lower else (edge, columns)


def _as_matrices(name: str, x: Any) -> Any:
    if not x.ndim:
        raise TypeError(f"{name}: x is a scalar; it takes a vector, a matrix or a stack of them")
    return x if x.ndim > 1 else view(x, lambda vector: np.broadcast_to(vector, vector.shape * 2))


def _triangle(name: str, home: Any, x: Any, out: Any, k: int, lower: bool) -> Any:
    x = _as_matrices(name, as_numbers(name, "x", x))
    dtype, (rows, columns) = dtypes.native(x.dtype), x.shape[-2:]
    k = within(k, rows, columns)
    if out is None:
        out = home.empty(x.shape, dtype, [x] if x.flags.fnc else [])
    else:
        check_out(name, out, x.shape, dtype)
    if not out.size:
        return out
    source, result = x, out
    if x.shape == out.shape and rows > 1 and abs(out.strides[-2]) < abs(out.strides[-1]):
        source, result = view(x, np.matrix_transpose), view(out, np.matrix_transpose)
        rows, columns, k, lower = columns, rows, -k, not lower

    is_copy = x.shape == out.shape and x.dtype == out.dtype == dtype
    if is_copy and home is host and packed.triangle(source, result, k, lower):
        return out
    if is_copy and dtype.itemsize <= 8 and columns * dtype.itemsize >= WIDE_ROW:
        source, result = (
            view(array, lambda a: a.view(bits_of(dtype))) for array in (source, result)
        )
        home.run_rows(band_kernel(dtype), [source], row_spans(rows, columns, k, lower), 1, result)
    else:
        mask = triangle_mask(rows, columns, k, lower)
        home.run(where_kernel(dtype), (mask, source, np.zeros((), dtype)), (result,), fresh=False)
    return out


def _triangle_lazily(name: str, x: Any, out: Any, k: int, lower: bool, target: Target) -> Any:
    if not is_lazy(x):
        return NotImplemented
    check_lazy(name, "x", x, out, target)
    x = _as_matrices(name, x)
    k = within(k, *x.shape[-2:])
    if not is_dask(x):
        return (np.tril if lower else np.triu)(x, k)
    return x.map_blocks(_triangle_of_chunk, k, lower, target, dtype=dtypes.native(x.dtype))


def _triangle_of_chunk(x: Any, k: int, lower: bool, target: Target, block_info: Any = None) -> Any:
    if not block_info:  # Dask's trial on an empty chunk, to learn the result's class
        return tril_triu(x, k, lower, target=target)
    (top, _), (left, _) = block_info[0]["array-location"][-2:]
    return tril_triu(x, k + top - left, lower, target=target)


def _routine(name: str) -> Routine:
    dense, foreign, sparse = (
        partial(f, name) for f in (_triangle, _triangle_lazily, sparse_triangle)
    )
    return register(Routine(name, dense, foreign=foreign, sparse=sparse))


TRIL, TRIU, TRIL_TRIU = map(_routine, ("tril", "triu", "tril_triu"))
