"""pandas' Arrow columns. Left to itself, pandas would hand over each missing value as a NaN.

That turns integers into floats, and loses the gap wherever an op does not pass a NaN on.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .bound import BoundOp


def has_arrow(inputs: Sequence[Any]) -> bool:
    pandas = sys.modules.get("pandas")
    return (
        pandas is not None
        and all(isinstance(a, pandas.api.extensions.ExtensionArray | np.ndarray) for a in inputs)
        and any(isinstance(array.dtype, pandas.ArrowDtype) for array in inputs)
    )


def apply(bound: BoundOp, inputs: Sequence[Any]) -> Any:
    pandas, pyarrow = sys.modules["pandas"], sys.modules["pyarrow"]
    values = bound(*map(_filled, inputs))
    result = pandas.array(values, pandas.ArrowDtype(pyarrow.from_numpy_dtype(values.dtype)))
    for array in inputs:
        if not isinstance(array, np.ndarray) and (missing := array.isna()).any():
            result[np.broadcast_to(missing, result.shape)] = pandas.NA
    return result


def _filled(array: Any) -> np.ndarray:
    dtype = getattr(array.dtype, "numpy_dtype", None)
    if dtype is None or dtype.kind not in "biuf":
        return np.asarray(array)
    # 1 is a value that no parameter forbids.
    return array.to_numpy(dtype, na_value=dtype.type(1))
