"""Checks on the types and axes of a call that works along rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .. import dtypes
from ..targets.job import Axes
from . import checks


def float_type(op: str, operands: Mapping[str, Any], dtype: Any = None) -> np.dtype:
    """Gives the type of the result."""
    for name, value in operands.items():
        checks.check_real(op, name, value)
    if dtype is not None:
        return checks.as_float_type(op, dtype)
    return dtypes.as_float(dtypes.promote([*map(dtypes.kind_of, operands.values())]))


def row_axes(op: str, axis: Any, ndim: int) -> tuple[int, ...]:
    """Gives a row's axes, counted from the end and in order. A scalar is a row of one element."""
    rank = ndim or 1
    if axis is None:
        return tuple(range(-rank, 0))
    given = axis if type(axis) is tuple else [axis]
    numbers = [checks.as_integer(op, "axis", number) for number in given]
    axes = sorted(normalize_axis_index(number, rank, op) - rank for number in numbers)
    if len({*axes}) < len(axes):
        raise ValueError(f"{op}: axis={axis} names an axis twice")
    return tuple(axes)


def other_axes(ndim: int, row: tuple[int, ...], keepdims: bool = False) -> Axes:
    """Gives the axes of an array that has a value for each row."""
    axes = range(-ndim, 0)
    return tuple(None if axis in row else axis for axis in axes if keepdims or axis not in row)


def extents(shape: tuple[int, ...], axes: Axes) -> tuple[int, ...]:
    return tuple(1 if axis is None else shape[axis] for axis in axes)


def check_scalar(op: str, name: str, value: Any) -> None:
    checks.check_real(op, name, value)
    if shape := checks.shape_of(value):
        raise TypeError(f"{op}: {name} must be a scalar, not an array of shape {shape}")


def check_mask(op: str, where: Any) -> None:
    dtype = where.dtype if hasattr(where, "dtype") else np.asarray(where).dtype
    if dtype.kind not in "biu":
        additive = "; add an additive mask, of 0 and -inf, to x" if dtypes.is_real(dtype) else ""
        raise TypeError(f"{op}: where has type {dtype}; it takes bool or integers{additive}")


def causal_alignment(op: str, causal: Any, shape: tuple[int, ...]) -> str | None:
    """Tells which corner of the last two axes the diagonal runs from, if there is a causal mask."""
    if isinstance(causal, str):
        checks.check_choice(op, "causal", causal, ("lower_right", "upper_left"))
    elif not isinstance(causal, bool | np.bool_):
        raise TypeError(
            f"{op}: causal must be True or False, 'lower_right' or 'upper_left', "
            f"not {type(causal).__name__}; pass any other mask as where="
        )
    if causal and len(shape) < 2:
        raise ValueError(f"{op}: causal takes at least 2 dimensions, but the shape is {shape}")
    if isinstance(causal, str) or not causal:
        return causal or None
    if shape[-2] != shape[-1]:
        raise ValueError(
            f"{op}: causal=True needs as many queries as keys, not {shape[-2]} and {shape[-1]}; "
            "pass causal='lower_right' if the queries are the last positions, as with a key cache, "
            "or causal='upper_left' for what tril keeps"
        )
    return "upper_left"
