"""The types and the scale of a softmax, dense or sparse."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import dtypes
from .selection import as_numbers, rounded


def float_operands(
    name: str, given: Mapping[str, Any], dtype: DTypeLike | None = None
) -> tuple[dict[str, Any], np.dtype]:
    """The operands as arrays that a row kernel can read, and the type of the result."""
    values = {key: as_numbers(name, key, value) for key, value in given.items()}
    storage = dtypes.as_float(dtypes.promote([getattr(v, "dtype", v) for v in values.values()]))
    if dtype is not None:
        storage = dtypes.native(np.dtype(dtype))
        if storage not in dtypes.FLOATS:
            raise TypeError(
                f"{name}: dtype={storage} is not possible; it takes the four float types"
            )

    def readable(value: Any) -> Any:
        # The kernel widens as it reads, but it neither narrows nor swaps bytes.
        widens = (
            hasattr(value, "dtype") and value.dtype.isnative and np.can_cast(value.dtype, storage)
        )
        return value if widens else rounded(value, storage)

    return {key: readable(value) for key, value in values.items()}, storage


def rounded_scale(name: str, scale: Any, compute: np.dtype) -> np.ndarray:
    scale = as_numbers(name, "scale", scale)
    if np.ndim(scale):
        raise TypeError(f"{name}: scale must be a scalar, not an array of shape {scale.shape}")
    return np.asarray(rounded(scale, compute))
