"""Keeps the SIMD loop's runs long when an input, such as a slope per channel, is broadcast.

NumPy would copy such an input into a buffer over and over, which can cost more than the op.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

import numpy as np

from .overlap import is_entangled

Shape = tuple[int, ...]
LONG_RUN = 512  # elements; from here on, starting a run costs little
NUMPY_BUFFER = 8192  # elements; NumPy leaves a run of this length where it is
LARGEST_TILE = 1 << 17


def tiled(ufunc: np.ufunc, *arrays: np.ndarray) -> None:
    """``ufunc(*arrays)``, the last being the output."""
    out = arrays[-1]
    if out.flags.fnc:
        arrays = tuple([a.reshape((1,) * (out.ndim - a.ndim) + a.shape).T for a in arrays])
        out = arrays[-1]
    pattern = _repeating_pattern(*[array.shape for array in arrays])
    for array in arrays:
        if is_entangled(array, out) or (array.size == out.size and not array.flags.c_contiguous):
            pattern = ()
    if pattern:
        _run_in_tiles(ufunc, arrays, pattern)
    else:
        with np.errstate():  # it restores the buffer size too
            np.setbufsize(LONG_RUN)
            ufunc(*arrays)


@lru_cache(maxsize=256)
def _repeating_pattern(*shapes: Shape) -> Shape:
    """The last axes, over which the broadcast inputs repeat. Empty if a tile would not pay."""
    full = shapes[-1]
    small = [shape for shape in shapes if 1 < prod(shape) < prod(full)]
    pattern = full[-max(map(_varying_axes, small), default=1) :]
    has_long_runs = all(_run_length(shape, full) >= LONG_RUN for shape in small)
    largest = NUMPY_BUFFER if has_long_runs else LARGEST_TILE
    return pattern if prod(pattern) <= min(largest, prod(full) // 4) else ()


def _varying_axes(shape: Shape) -> int:
    return len(shape) if shape[0] != 1 else _varying_axes(shape[1:])


def _run_length(shape: Shape, full: Shape) -> int:
    """How many of the last elements of `full` an input of `shape` walks with a single stride."""
    length = 1
    for extent, full_extent in zip(reversed(shape), reversed(full), strict=False):
        if (extent == 1) != (shape[-1] == 1):
            break
        length *= full_extent
    return length


def _run_in_tiles(ufunc: np.ufunc, arrays: Sequence[np.ndarray], pattern: Shape) -> None:
    """Write out the `pattern` until it fills a long row, and take the large arrays row by row."""
    size, period = arrays[-1].size, prod(pattern)
    # Each row starts with a wait for memory, so a large array gets longer ones.
    length = min(max(size // 64, NUMPY_BUFFER), LARGEST_TILE // 2)
    repeats = -(-length // period)
    whole = size - size % (repeats * period)
    rows: list[np.ndarray] = []
    rests = []
    for array in arrays:
        if array.size == size:
            flat = array.ravel()
            rows.append(flat[:whole].reshape(-1, repeats * period))
            rests.append(flat[whole:])
            continue
        if array.size == 1:
            tile = array.ravel()
        else:
            once = array if array.size == period else np.full(pattern, array, array.dtype)
            tile = once.reshape(1, period).repeat(repeats, 0).ravel()
        rows.append(tile)
        rests.append(tile[: size - whole])
    ufunc(*rows)
    if whole < size:
        ufunc(*rests)
