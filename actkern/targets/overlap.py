"""Memory that arrays share."""

import numpy as np


def is_entangled(array: np.ndarray, out: np.ndarray) -> bool:
    """Might writing one element of `out` change another element of `array`?"""
    if array is out or not np.may_share_memory(array, out):
        return False
    layouts = [(a.ctypes.data, a.shape, a.strides, a.itemsize) for a in (array, out)]
    return layouts[0] != layouts[1]


def overlaps_itself(array: np.ndarray) -> bool:
    # Two indices first differ on some axis, and only their difference matters.
    slabs = (np.asarray(array)[(0,) * axis] for axis in range(array.ndim))
    return any(np.shares_memory(slab[:1], slab[1:]) for slab in slabs)
