"""A pandas Series or DataFrame as one NumPy array, for work that crosses rows or columns."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import dtypes


def is_table(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame)


def column_types(table: Any) -> list[Any]:
    return [table.dtype] if table.ndim == 1 else [*table.dtypes]


def element_type(column_type: Any) -> np.dtype:
    """What a NumPy, nullable or Arrow column holds."""
    kind = getattr(column_type, "numpy_dtype", column_type)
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
        if isinstance(column.dtype, np.dtype):
            values[place] = column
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
    if isinstance(kind, np.dtype) and not missing.any():
        return numbers
    # There is no nullable type of 16 bits.
    numbers = numbers.astype(dtypes.compute_type(dtype), copy=False)
    return pandas.arrays.FloatingArray(numbers, missing.copy())
