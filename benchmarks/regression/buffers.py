"""The benchmarks' inputs."""

from functools import cache

import ml_dtypes
import numpy as np

SMALL, LARGE = 16, 2**15  # LARGE stays in the core's own cache, which no neighbour disturbs
BEYOND_CACHE = 2**23


@cache
def buffer(dtype: str, size: int, role: str) -> np.ndarray:
    """Values that every op takes, at the start of a page so that no allocator's luck counts."""
    values = np.random.default_rng(len(role)).uniform(0.1, 4, size)
    values = values.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    memory = np.empty(values.nbytes + 4096, np.uint8)
    aligned = memory[-memory.ctypes.data % 4096 :][: values.nbytes].view(values.dtype)
    aligned[:] = values
    return aligned
