"""Memory that arrays share."""

from contextlib import suppress
from typing import Any

import numpy as np

from .device_array import layout


def is_entangled(array: Any, out: Any) -> bool:
    """Might writing one element of `out` change another element of `array`?"""
    if type(array) is not type(out):
        return False
    pair = layout(array), layout(out)
    with suppress(np.exceptions.TooHardError):
        if not np.shares_memory(*pair, max_work=1000):  # type: ignore[arg-type]
            return False
    return not is_same(array, out)


def is_same(first: Any, second: Any) -> bool:
    pair = layout(first), layout(second)
    one, other = ((a.ctypes.data, a.shape, a.strides, a.itemsize) for a in pair)
    return one == other


def overlaps_itself(array: Any) -> bool:
    # Two indices first differ on some axis, and only their difference matters.
    slabs = (layout(array)[(0,) * axis] for axis in range(array.ndim))
    return not array.flags.forc and any(np.shares_memory(slab[:1], slab[1:]) for slab in slabs)
