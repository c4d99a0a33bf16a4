"""Elementwise ops on the tables and columns that their own libraries would get wrong, or slowly."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays.kinds import is_instance
from . import tables
from .bound import BoundOp


def apply(bound: BoundOp, inputs: Sequence[Any]) -> Any:
    """NotImplemented leaves the call to the ufunc protocol."""
    others = [array for array in inputs if type(array) is not np.ndarray]
    if not others:
        return NotImplemented
    if all(is_instance(array, "pandas", "Series") for array in others):
        return _of_series(bound, inputs, others)
    if all(is_instance(array, "pandas", "DataFrame") for array in others):
        return _of_frames(bound, inputs, others)
    if all(is_instance(array, "polars", "Series") for array in others):
        return _of_polars(bound, inputs, others)
    are_columns = all(is_instance(a, "pandas.api.extensions", "ExtensionArray") for a in others)
    if are_columns and any(is_instance(array.dtype, "pandas", "ArrowDtype") for array in others):
        return _of_arrow(bound, inputs)
    return NotImplemented


def _of_series(bound: BoundOp, inputs: Sequence[Any], series: Sequence[Any]) -> Any:
    model = series[0]
    for each in series:
        is_alike = each is model or (each.index.equals(model.index) and each.name == model.name)
        if not (is_alike and isinstance(each.dtype, np.dtype)):
            return NotImplemented
    values = bound(*[a if type(a) is np.ndarray else a.values for a in inputs])
    if values.ndim != 1:
        return NotImplemented
    return model._constructor(values, model.index, name=model.name, copy=False).__finalize__(model)


def _of_frames(bound: BoundOp, inputs: Sequence[Any], frames: Sequence[Any]) -> Any:
    """By blocks of columns with the same types. pandas would merge them all into one type."""
    if len(inputs) == 1:
        return NotImplemented  # then it goes by blocks itself
    model, *others = frames

    def is_aligned(frame: Any) -> bool:
        return frame.index.equals(model.index) and frame.columns.equals(model.columns)

    for frame in others:
        model = model if is_aligned(frame) else model.align(frame)[0]
    try:
        inputs = [
            np.broadcast_to(a, model.shape)
            if type(a) is np.ndarray
            else (a if is_aligned(a) else a.align(model, join="right")[0])
            for a in inputs
        ]
    except ValueError:
        shapes = ", ".join(str(array.shape) for array in inputs)
        raise ValueError(
            f"{bound.op.__name__}: shapes {shapes} must broadcast to the frame's {model.shape}"
        ) from None

    def block(columns: Any) -> Any:
        pieces = (a[:, columns] if type(a) is np.ndarray else a.iloc[:, columns] for a in inputs)
        if isinstance(columns, int):  # of an extension type
            return bound(*pieces)
        return model._constructor(bound(*map(np.asarray, pieces)), model.index, copy=False)

    kinds = [a._mgr.get_dtypes().tolist() for a in inputs if type(a) is not np.ndarray]
    if all(
        not each or (isinstance(each[0], np.dtype) and each == each[:1] * len(each))
        for each in kinds
    ):
        values = bound(*[a if type(a) is np.ndarray else a.values for a in inputs])
        return model._constructor(values, model.index, model.columns, copy=False).__finalize__(
            model
        )
    groups, singles = defaultdict[Any, list[int]](list), list[int]()
    for j, types in enumerate(zip(*kinds, strict=True)):
        (groups[types] if all(isinstance(each, np.dtype) for each in types) else singles).append(j)
    blocks = [*map(block, (*groups.values(), *singles))]
    order = np.argsort([*(j for group in groups.values() for j in group), *singles])
    result = sys.modules["pandas"].concat(blocks, axis=1).iloc[:, order]
    return result.set_axis(model.columns, axis=1).__finalize__(model)


def _of_arrow(bound: BoundOp, inputs: Sequence[Any]) -> Any:
    """pandas would hand over each missing value as a NaN. That turns integers into floats, and
    loses the gap wherever an op does not pass a NaN on."""

    def filled(array: Any) -> np.ndarray:
        dtype = getattr(array.dtype, "numpy_dtype", None)
        if dtype is None or dtype.kind not in "biuf":
            return np.asarray(array)
        return array.to_numpy(dtype, na_value=dtype.type(1))  # a value that no parameter forbids

    pandas = sys.modules["pandas"]
    pyarrow = sys.modules["pyarrow"]
    values = bound(*map(filled, inputs))
    result = pandas.array(values, pandas.ArrowDtype(pyarrow.from_numpy_dtype(values.dtype)))
    for array in inputs:
        if not isinstance(array, np.ndarray) and (missing := array.isna()).any():
            result[np.broadcast_to(missing, result.shape)] = pandas.NA
    return result


def _of_polars(bound: BoundOp, inputs: Sequence[Any], series: Sequence[Any]) -> Any:
    """Polars would choose the type by its own rule, and take a date for the integer behind it."""
    values = bound(*(a if type(a) is np.ndarray else tables.polars_values(a) for a in inputs))
    return tables.like_polars(series, values)


def write_masked(out: Any, result: Any, where: Any) -> Any:
    """pandas takes no ``where=`` beside a table as `out`."""
    if not tables.is_table(where):
        where = np.broadcast_to(where, out.shape)
    out.mask(
        where.reindex_like(out).fillna(False) if tables.is_table(where) else where,
        result,
        inplace=True,
    )
    return out
