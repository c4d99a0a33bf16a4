"""Kernels that only move bits, so that one for each element size serves every type."""

from functools import cache

import numpy as np

from ..lanes import Lanes, scalar, where
from ..targets.kernel import Kernel, Stream
from ..targets.row import Row, RowKernel


def bits_of(dtype: np.dtype) -> np.dtype:
    """NumPy has no 128-bit integer. Lanes treat every type but the floats as an integer."""
    return np.dtype(f"u{dtype.itemsize}" if dtype.itemsize <= 8 else "c16")


@scalar
def _where(condition: Lanes, x: Lanes, y: Lanes) -> Lanes:
    return where(condition != 0, x, y)


@cache
def where_kernel(dtype: np.dtype) -> Kernel:
    bits = bits_of(dtype)
    return Kernel(
        _where, bits, (Stream(np.dtype(bool)), Stream(bits), Stream(bits)), bits, disguise=dtype
    )


def _copy(row: Row) -> None:
    row.store(lambda: row.read(0))


def band_kernel(dtype: np.dtype) -> RowKernel:
    """Copies each row from its start to its stop, and zeroes the rest without reading it."""
    bits = bits_of(dtype)
    return RowKernel(_copy, bits, (bits,), bits, filler=0)
