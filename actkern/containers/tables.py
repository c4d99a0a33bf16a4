"""A pandas Series or DataFrame as one NumPy array, for work that crosses rows or columns."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import dtypes
from ..arrays.kinds import is_instance


def is_table(value: Any) -> bool:
    return is_instance(value, "pandas", "Series", "DataFrame")


def column_types(table: Any) -> list[Any]:
    return [table.dtype] if table.ndim == 1 else [*table.dtypes]


def element_type(column_type: Any) -> np.dtype:
    """What a NumPy, nullable, Arrow or sparse column holds."""
    kind = column_type.subtype if _is_sparse(column_type) else column_type
    kind = getattr(kind, "numpy_dtype", kind)
    return kind if isinstance(kind, np.dtype) else np.dtype(object)


def as_array(table: Any) -> np.ndarray:
    """Masked where a value is missing. In a NumPy column a NaN is a value, not a gap."""
    kinds = column_types(table)
    elements = [*map(element_type, kinds)]
    if not all(map(dtypes.is_real, elements)):
        return np.asarray(table, object)
    dtype = dtypes.promote(elements or [dtypes.FLOAT64])
    if all(isinstance(kind, np.dtype) for kind in kinds):
        return table.to_numpy(dtype)
    values, missing = np.empty(table.shape, dtype, "F"), np.zeros(table.shape, bool, "F")
    for place, column in _columns(table):
        if isinstance(column.dtype, np.dtype) or _is_sparse(column.dtype):
            values[place] = column.to_numpy()
        else:
            values[place] = column.to_numpy(dtype, na_value=dtype.type(0))
            missing[place] = column.isna()
    return np.ma.MaskedArray(values, missing)


def like(model: Any, values: np.ndarray, types: Sequence[np.dtype]) -> Any:
    """`values` with the labels of `model`, in columns of its kinds that hold these `types`."""
    kinds, is_masked = column_types(model), np.ma.is_masked(values)
    plain = not is_masked and all(isinstance(kind, np.dtype) for kind in kinds)
    if plain and all(dtype == values.dtype for dtype in types):
        result = model._constructor(np.ma.getdata(values), *model.axes, copy=False)
        return result.__finalize__(model)
    places = (place for place, _ in _columns(model))
    columns = [*map(_column, (values[place] for place in places), kinds, types)]
    if model.ndim == 1:
        return model._constructor(columns[0], model.index, copy=False).__finalize__(model)
    result = model._constructor(dict(enumerate(columns)), model.index, copy=False)
    return result.set_axis(model.columns, axis=1).__finalize__(model)


def aligned(name: str, table: Any, labels: list[Any]) -> Any:
    """Puts a table in the order of these labels, which must be its own, for each axis."""
    if table.ndim != len(labels):
        raise TypeError(f"{name}: a Series cannot go with a DataFrame; pass it as an array")
    for axis, (ours, theirs) in enumerate(zip(table.axes, labels, strict=True)):
        if not ours.equals(theirs):
            if not (ours.is_unique and len(ours) == len(theirs) and ours.isin(theirs).all()):
                raise ValueError(f"{name}: the tables must have the same labels; align them first")
            table = table.reindex(theirs, axis=axis)
    return table


def polars_values(series: Any) -> np.ndarray:
    """A missing value is 1, which no parameter forbids."""
    is_real = (
        series.dtype.is_float()
        or series.dtype.is_integer()
        or series.dtype == sys.modules["polars"].Boolean
    )
    return (
        series.fill_null(strategy="one") if is_real and series.has_nulls() else series
    ).to_numpy()


def polars_masked(series: Any) -> np.ndarray:
    """Gives its values, masked where any is missing."""
    plain = polars_values(series)
    return np.ma.MaskedArray(plain, series.is_null().to_numpy()) if series.has_nulls() else plain


def masked_as_polars(model: Any, values: np.ndarray) -> Any:
    """Gives a Series with the model's name, and missing wherever the values are masked."""
    missing = np.flatnonzero(np.ma.getmaskarray(values))
    return type(model)(model.name, np.ma.getdata(values)).scatter(missing, None)


def like_polars(models: Sequence[Any], values: np.ndarray) -> Any:
    """A Series with the first model's name, and missing wherever any of them is."""
    if values.ndim != 1:
        raise ValueError(f"a result of shape {values.shape} does not fit a Polars Series")
    result = type(models[0])(models[0].name, values)
    for model in models:
        if model.has_nulls():
            missing = np.broadcast_to(model.is_null().to_numpy(), values.shape)
            result = result.scatter(np.flatnonzero(missing), None)
    return result


def _is_sparse(column_type: Any) -> bool:
    return is_instance(column_type, "pandas", "SparseDtype")


def _columns(table: Any) -> list[tuple[Any, Any]]:
    if table.ndim == 1:
        return [(..., table)]
    return [(np.s_[:, j], table.iloc[:, j]) for j in range(table.shape[1])]


def _column(values: np.ndarray, kind: Any, dtype: np.dtype) -> Any:
    pandas, missing = sys.modules["pandas"], np.ma.getmaskarray(values)
    with np.errstate(all="ignore"):
        numbers = np.ma.getdata(values).astype(dtype)
    if isinstance(kind, pandas.ArrowDtype):
        return pandas.arrays.ArrowExtensionArray(
            sys.modules["pyarrow"].array(numbers, mask=missing)
        )
    if _is_sparse(kind) and not missing.any():
        return pandas.arrays.SparseArray(numbers)
    if isinstance(kind, np.dtype) and not missing.any():
        return numbers
    # There is no nullable type of 16 bits.
    numbers = numbers.astype(dtypes.compute_type(dtype), copy=False)
    return pandas.arrays.FloatingArray(numbers, missing.copy())
