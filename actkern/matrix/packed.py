"""tril and triu of matrices that lie one after another in host memory. They are only bytes here."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..targets import threads
from ..targets.overlap import is_entangled
from .loops import BLOCK, mask_periodically, mask_rows

LARGEST_MASK = 1 << 12  # bytes; it must stay in the first-level cache


class Plan(NamedTuple):
    unit: int  # the bytes of a matrix or of a row: `run` takes any number of them
    run: Callable[[np.ndarray, np.ndarray, int], None]  # source, result, the first unit's number


@lru_cache(maxsize=32)
def plan(rows: int, columns: int, itemsize: int, k: int, lower: bool) -> Plan | None:
    width = columns * itemsize
    if width < BLOCK and rows * width > LARGEST_MASK:
        return None
    edge = (k + lower) * itemsize  # in the first row
    if rows * width > LARGEST_MASK:
        mask = np.repeat([lower, not lower], BLOCK) * np.uint8(255)
        return Plan(
            width,
            lambda x, out, first: mask_rows(x, out, rows, width, itemsize, edge, first, mask),
        )
    is_before = np.arange(width) < edge + itemsize * np.arange(rows)[:, None]
    mask = np.resize((is_before == lower) * np.uint8(255), rows * width + BLOCK)
    return Plan(rows * width, lambda x, out, _: mask_periodically(x, out, mask))


def triangle(x: np.ndarray, out: np.ndarray, k: int, lower: bool) -> bool:
    """Write `out`, which has the shape and type of `x`, if their layouts allow it."""
    if not (x.flags.c_contiguous and out.flags.c_contiguous) or is_entangled(x, out):
        return False
    if not (chosen := plan(*x.shape[-2:], x.itemsize, k, lower)):
        return False
    source, result = as_bytes(x), as_bytes(out)

    def run(piece: slice) -> None:
        span = slice(piece.start * chosen.unit, piece.stop * chosen.unit)
        chosen.run(source[span], result[span], piece.start)

    threads.share_if_large(triangle, x.nbytes, x.nbytes // chosen.unit, run)
    return True


def as_bytes(array: np.ndarray) -> np.ndarray:
    return array.ravel().view(np.uint8)
