"""The curves that AVX-512 reads from tables, on a processor without it.

The entries are fetched one by one. That is slow, but the arithmetic is the same, and so the bits.
"""

import os

import numpy as np
from numpy.typing import NDArray

from actkern.kernels.math import piecewise
from actkern.lanes import Lanes, avx512
from actkern.lanes.features import features
from actkern.lanes.values import joined
from actkern.targets.cpu.memory import packed


def use_tables(cache: str) -> None:
    """Before anything is compiled. It needs a `cache` of its own, or users would get this code."""
    os.environ["ACTKERN_CACHE_DIR"] = cache
    claimed = features()._replace(has_avx512=True)
    vars(piecewise).update(features=lambda: claimed, look_up=_singly)


def _singly(column: NDArray[np.float32], row: Lanes) -> Lanes:
    lanes = (part.shuffled(range(part.width), 1) for part in row.split())
    return joined([packed(avx512.look_up(column, each).split()) for each in lanes])
