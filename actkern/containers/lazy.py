"""What the matrix ops ask of an array that answers NumPy's functions itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import dtypes
from ..arrays.kinds import is_instance
from ..calls import checks
from ..targets.choice import require


def is_dask(value: Any) -> bool:
    return is_instance(value, "dask.array", "Array")


def checked(op: str, name: str, array: Any, out: Any, target: Any) -> Any:
    """The array, once checked for what would otherwise fail only when computed, if at all."""
    checks.check_number(op, name, array)
    if out is not None:
        raise TypeError(f"{op}: out is not possible with a {type(array).__name__}")
    require(op, target)
    if not is_instance(array, "sparse", "SparseArray"):
        return array
    coo = array.asformat("coo").copy(deep=False)
    coo.coords = coo.coords.astype(np.intp)  # pydata/sparse would add an offset in their own type
    return coo


def sum_to_shape(x: Any, shape: Sequence[int]) -> Any:
    """Undo broadcasting from `shape`, by the array's own library."""
    if x.shape == tuple(shape):
        return x
    padded = (1,) * (x.ndim - len(shape)) + tuple(shape)
    axes = tuple(axis for axis in range(x.ndim) if padded[axis] != x.shape[axis])
    total = x.sum(axes, dtype=dtypes.wide_type(x.dtype))
    return total.astype(dtypes.sum_type(x.dtype)).reshape(shape)
