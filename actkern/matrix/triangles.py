"""tril and triu. Each is its own gradient."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .. import checks, dtypes
from ..annotations import Array, Operand, Target
from ..dispatch import register
from ..kernels.selection import band_kernel, bits_of
from ..routing import Routine
from ..sparse.bands import triangle as sparse_triangle
from ..targets.device_array import view
from .arguments import as_integer, as_numbers, is_lazy, within
from .select import select

WIDE_ROW = 1024  # bytes; from here on, not reading the zeroed part is worth a step for each row


def tril(x: Operand, k: int = 0, *, out: Array | None = None, target: Target = None) -> Array:
    """The elements of each matrix on and below diagonal `k`, with zeros above it.

    >>> tril([[1, 2], [3, 4]])
    array([[1, 0],
           [3, 4]])
    """
    return TRIL(x, out=out, k=as_integer("tril", "k", k), lower=True, target=target)


def triu(x: Operand, k: int = 0, *, out: Array | None = None, target: Target = None) -> Array:
    """The elements of each matrix on and above diagonal `k`, with zeros below it.

    >>> triu(np.full((2, 2), -np.inf), 1)
    array([[  0., -inf],
           [  0.,   0.]])
    """
    return TRIU(x, out=out, k=as_integer("triu", "k", k), lower=False, target=target)


def tril_triu(
    x: Operand, k: int = 0, lower: bool = True, *, out: Array | None = None, target: Target = None
) -> Array:
    """`tril` if `lower`, else `triu`."""
    k = as_integer("tril_triu", "k", k)
    return TRIL_TRIU(x, out=out, k=k, lower=bool(lower), target=target)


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


def _triangle(name: str, home: Any, x: Any, out: Any, k: int, lower: bool) -> Any:
    x = as_numbers(name, "x", x)
    if not x.ndim:
        raise TypeError(f"{name}: x is a scalar; it takes a vector, a matrix or a stack of them")
    if x.ndim == 1:
        x = view(x, lambda vector: np.broadcast_to(vector, vector.shape * 2))
    dtype, (rows, columns) = dtypes.native(x.dtype), x.shape[-2:]
    k = within(k, rows, columns)
    if out is None:
        out = home.empty(x.shape, dtype, [x] if x.flags.forc else [])
    checks.check_output(name, out, x.shape, dtype, "same_kind")
    source, result = x, out
    if x.shape == out.shape and abs(out.strides[-2]) < abs(out.strides[-1]):
        source, result = view(x, np.matrix_transpose), view(out, np.matrix_transpose)
        rows, columns, k, lower = columns, rows, -k, not lower

    by_rows = x.shape == out.shape and x.dtype == out.dtype == dtype and dtype.itemsize <= 8
    if by_rows and columns * dtype.itemsize >= WIDE_ROW:
        source, result = (
            view(array, lambda a: a.view(bits_of(dtype))) for array in (source, result)
        )
        home.run_rows(band_kernel(dtype), [source], row_spans(rows, columns, k, lower), 1, result)
    elif out.size:
        mask = triangle_mask(rows, columns, k, lower)
        select(home, name, mask, source, np.zeros((), dtype), dtype, result)
    return out


def _triangle_lazily(name: str, x: Any, out: Any, k: int, lower: bool, target: Target) -> Any:
    if not is_lazy(x):
        return NotImplemented
    if out is not None:
        raise TypeError(f"{name}: out is not possible with a {type(x).__name__}")
    return (np.tril if lower else np.triu)(x, within(k, sum(x.shape), sum(x.shape)))


def _routine(name: str) -> Routine:
    dense, foreign, sparse = (
        partial(f, name) for f in (_triangle, _triangle_lazily, sparse_triangle)
    )
    return register(Routine(name, dense, foreign=foreign, sparse=sparse))


TRIL, TRIU, TRIL_TRIU = map(_routine, ("tril", "triu", "tril_triu"))
