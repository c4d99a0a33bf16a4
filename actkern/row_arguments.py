"""The types, the axis and the scale of a softmax, dense or sparse."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from . import dtypes
from .matrix.arguments import as_integer
from .selection import as_numbers, rounded


def float_operands(
    name: str, given: Mapping[str, Any], dtype: DTypeLike | None = None
) -> tuple[dict[str, Any], np.dtype]:
    """The operands as arrays that a row kernel can read, and the type of the result."""
    values = {key: as_numbers(name, key, value) for key, value in given.items()}
    if dtype is None:
        storage = _promoted(*[getattr(value, "dtype", value) for value in values.values()])
    else:
        storage = _float_type(name, dtype)
    converts = storage == dtypes.compute_type(storage)

    def readable(value: Any) -> Any:
        # The kernel converts as it reads, but it neither rounds to 16 bits nor swaps bytes.
        is_native = hasattr(value, "dtype") and value.dtype.isnative
        if is_native and (converts or np.can_cast(value.dtype, storage)):
            return value
        return rounded(value, storage)

    return {key: readable(value) for key, value in values.items()}, storage


@lru_cache(maxsize=256, typed=True)
def _promoted(*kinds: np.dtype | float) -> np.dtype:
    return dtypes.as_float(dtypes.promote(kinds))


def _float_type(name: str, dtype: DTypeLike) -> np.dtype:
    with suppress(TypeError):
        dtype = dtypes.native(dtypes.named(dtype))
        if dtypes.is_float(dtype):
            return dtype
    raise TypeError(
        f"{name}: dtype={dtype} is not possible; it takes float16, bfloat16, float32 and float64"
    )


def row_axis(name: str, axis: Any, shape: tuple[int, ...], causal: Any = False) -> int:
    """`axis`, counted from the end. A scalar is a row of one element."""
    if not isinstance(causal, bool | np.bool_):
        raise TypeError(
            f"{name}: causal must be True or False, not {type(causal).__name__}; "
            "pass any other mask as where="
        )
    if causal and len(shape) < 2:
        raise ValueError(f"{name}: causal takes at least 2 dimensions, but the shape is {shape}")
    rank = len(shape) or 1
    return normalize_axis_index(as_integer(name, "axis", axis), rank, name) - rank


def rounded_scale(name: str, scale: Any, compute: np.dtype) -> np.ndarray:
    if dtypes.is_weak(scale) and 1e-30 < abs(scale) < 1e30:  # no cast of these can warn
        return np.array(scale, compute)
    scale = as_numbers(name, "scale", scale)
    if getattr(scale, "ndim", 0):
        raise TypeError(f"{name}: scale must be a scalar, not an array of shape {scale.shape}")
    return np.asarray(rounded(scale, compute))
