"""Labelled operands are matched by label, and the results keep the labels."""

import sys
from typing import Any

import numpy as np

from ... import dtypes
from ...arrays.kinds import is_instance
from ...calls.row_definition import Span
from .. import tables
from .call import RowCall


def on_datasets(call: RowCall) -> Any:
    xarray = sys.modules["xarray"]
    sets = {name: a for name, a in call.operands.items() if isinstance(a, xarray.Dataset)}
    model = next(iter(sets.values()))
    if any({*other.data_vars} != {*model.data_vars} for other in sets.values()):
        raise ValueError(f"{call.name}: the Datasets must have the same variables")
    results = {key: call(**{name: a[key] for name, a in sets.items()}) for key in model.data_vars}

    def finish(variables: Any, span: Span) -> Any:
        return (model if span is Span.WHOLE else xarray.Dataset(attrs=model.attrs)).assign(
            variables
        )

    count = len(call.results)
    if count == 1:
        return call.each_result(finish, results)
    by_result = [{key: result[i] for key, result in results.items()} for i in range(count)]
    return call.each_result(finish, by_result)


def on_data_arrays(call: RowCall) -> Any:
    """An axis is one of the main array's, by its position or its name."""
    xarray = sys.modules["xarray"]
    arrays = {name: a for name, a in call.operands.items() if isinstance(a, xarray.DataArray)}
    if not (whole := [*call.whole(arrays).values()]):
        return call(**{name: array.data for name, array in arrays.items()})
    model, main = whole[0], next(iter(call.whole(arrays)))
    axis = call.setting("axis")
    if axis is not None:
        places = [_position(call, one, model) for one in (axis if type(axis) is tuple else [axis])]
        row = call.changed(axis=tuple(places)).row(model.ndim)
        call = call.changed(axis=row if type(axis) is tuple else row[0])
    added = dict.fromkeys(dim for array in whole for dim in array.dims if dim not in model.dims)
    frame = (*added, *model.dims)

    def dims_of(span: Span) -> tuple[list[Any], list[Any]]:
        """Lists them with those that `keepdims` leaves one element long, and then without."""
        axes = call.axes(span, len(frame))
        own = [frame[axis] for axis in axes if axis is not None]
        return [*frame] if None in axes else own, own

    for name, array in arrays.items():
        dims, own = dims_of(call.span(name))
        if not {*array.dims} <= {*dims}:
            raise ValueError(f"{call.name}: {name} has dimensions {array.dims}, not {(*dims,)}")
        arrays[name] = array.squeeze([dim for dim in array.dims if dim not in own], drop=True)
    arrays = dict(zip(arrays, xarray.align(*arrays.values(), copy=False), strict=True))
    if len(whole) < len(arrays) and arrays[main].shape != xarray.align(*whole, copy=False)[0].shape:
        raise ValueError(f"{call.name}: an operand lacks some labels of {main}; align them first")
    coords = {key: c.variable for a in reversed(arrays.values()) for key, c in a.coords.items()}

    def finish(values: Any, span: Span) -> Any:
        dims, own = dims_of(span)
        kept = {key: c for key, c in coords.items() if {*c.dims} <= {*own}}
        return xarray.DataArray(values, kept, dims, model.name, model.attrs)

    data = {
        name: a.variable.set_dims(dims_of(call.span(name))[0]).data for name, a in arrays.items()
    }
    return call.each_result(finish, call(**data))


def _position(call: RowCall, axis: Any, model: Any) -> Any:
    if isinstance(axis, str) and axis not in model.dims:
        raise ValueError(f"{call.name}: axis={axis!r} is not one of {model.dims}")
    return model.dims.index(axis) if isinstance(axis, str) else axis


def on_tables(call: RowCall) -> Any:
    """A missing value takes no part in its row, and stays missing."""
    pandas = sys.modules["pandas"]
    given = {name: a for name, a in call.operands.items() if tables.is_table(a)}
    if not (whole := [*call.whole(given).values()]):
        return call(**{name: _values(table) for name, table in given.items()})
    model = whole[0]

    def labels(span: Span) -> list[Any]:
        return [[0] if axis is None else model.axes[axis] for axis in call.axes(span, model.ndim)]

    def finish(values: Any, span: Span) -> Any:
        if not (axes := labels(span)):
            return pandas.NA if values is np.ma.masked else values
        if values.shape != (shape := tuple(map(len, axes))):
            raise ValueError(
                f"{call.name}: shape {values.shape} must broadcast to the table's {shape}"
            )
        if span is Span.WHOLE:
            return tables.like(model, values, _column_types(call, model, values.dtype))
        blank = (pandas.Series, pandas.DataFrame)[len(axes) - 1](0.0, *axes)
        return tables.like(blank, values, [values.dtype] * len(tables.column_types(blank)))

    for name, table in given.items():
        given[name] = tables.aligned(call.name, table, labels(call.span(name)))
    call = call.changed(**given)
    return call.each_result(finish, call(**{name: _values(a) for name, a in given.items()}))


def on_polars(call: RowCall) -> Any:
    """They are like pandas' Series, with no labels to match."""
    given = {k: a for k, a in call.operands.items() if is_instance(a, "polars", "Series")}
    model = next(iter(call.whole(given).values()), None)

    def finish(result: Any, _: Span) -> Any:
        if model is None or np.ndim(result) != 1:
            return None if model is not None and result is np.ma.masked else result
        return tables.masked_as_polars(model, result)

    arrays = {name: tables.polars_masked(series) for name, series in given.items()}
    return call.each_result(finish, call(**arrays))


def _values(table: Any) -> np.ndarray:
    values = tables.as_array(table)
    return values if np.ma.is_masked(values) else np.ma.getdata(values)


def _column_types(call: RowCall, model: Any, common: np.dtype) -> list[np.dtype]:
    """Each column of a frame keeps a type of its own."""
    count = len(tables.column_types(model))
    operands = [a for name, a in call.whole(call.operands).items() if name != "where"]
    if model.ndim == 1 or call.setting("dtype") is not None or not tables.is_table(operands[0]):
        return [common] * count

    def types(operand: Any) -> list[Any]:
        if tables.is_table(operand):
            return [*map(tables.element_type, tables.column_types(operand))]
        return [operand if dtypes.is_weak(operand) else np.asarray(operand).dtype] * count

    by_column = zip(*map(types, operands), strict=True)
    return [dtypes.as_float(dtypes.promote(kinds)) for kinds in by_column]
