"""Takes other libraries' arrays apart for an op on the pairs along an axis.

The *main* operand holds the pairs. Along that axis every other has one element for each pair.
"""

import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..arrays.kinds import is_instance, is_scalar
from ..calls import rows
from . import tables
from .bound import Arguments, Options
from .lazy import is_dask


@dataclass(frozen=True)
class PairCall:
    """It pickles, for Dask to call on its chunks."""

    op: Any
    options: Options

    def __call__(self, *arguments: Any) -> Any:
        return self.op.apply(arguments, None, self.options)

    @property
    def name(self) -> str:
        return self.op.__name__

    def main(self, arguments: Arguments) -> Any:
        return arguments[self.op.rules.arguments.index(self.op.rules.paired[0])]

    def axis(self, ndim: int) -> int:
        """Counts it from the end."""
        return rows.row_axes(self.name, self.options.get("axis", -1), ndim)[0]

    def along(self, axis: int) -> "PairCall":
        is_chosen = "axis" in self.options
        return replace(self, options={**self.options, "axis": axis}) if is_chosen else self

    def kept(self, length: int) -> slice:
        """Gives the part of the axis whose labels the result has. Of halves, it is not the gate."""
        if "out" in self.op.rules.paired:
            return slice(length)
        is_first = self.options.get("gate") == "second"
        return slice(length // 2) if is_first else slice(length // 2, length)


def by_whole_pairs(op: Any, arguments: Arguments, out: Any, options: Options) -> Any:
    """Gives the result, in the main operand's class."""
    call = PairCall(op, options)
    for library, kind, handle in (
        ("xarray", "DataArray", _on_data_arrays),
        ("pandas", "DataFrame", _on_tables),
        ("pandas", "Series", _on_tables),
        ("polars", "Series", _on_polars),
        ("dask.array", "Array", _on_dask),
    ):
        if any(is_instance(array, library, kind) for array in arguments):
            if out is not None:
                raise TypeError(f"{call.name}: with a {kind}, out must be None")
            return handle(call, arguments)
    for array in arguments:
        is_lazy_table = is_instance(array, "dask.dataframe", "DataFrame", "Series")
        if is_lazy_table or is_instance(array, "xarray", "Dataset"):
            raise TypeError(f"{call.name}: it takes no Dask table or Dataset; pass an array")
    if any(is_instance(array, "numpy.ma", "MaskedArray") for array in (*arguments, out)):
        return _on_masked(call, arguments, out)
    return NotImplemented


def _on_masked(call: PairCall, arguments: Arguments, out: Any) -> Any:
    """A result is masked if it depends on a masked element, which a trial with NaNs shows."""

    def data(array: Any) -> Any:
        return array.data if np.ma.isMaskedArray(array) else array

    mask = np.isnan(call(*[np.where(np.ma.getmaskarray(x), np.nan, 1) for x in arguments]))
    result = call.op.apply(tuple(map(data, arguments)), data(out), call.options)
    if np.ma.isMaskedArray(out):
        out.mask = mask
    return np.ma.MaskedArray(result, mask) if out is None else out


def _on_dask(call: PairCall, arguments: Arguments) -> Any:
    dask = sys.modules["dask.array"]
    arrays = [value if is_scalar(value) else dask.asarray(value) for value in arguments]
    if any(is_dask(array) and np.isnan(array.size) for array in arrays):
        raise ValueError(f"{call.name}: a Dask array's size is unknown; call compute_chunk_sizes()")
    axis = call.axis(np.ndim(call.main(tuple(arrays))))

    def one_row(array: Any) -> Any:
        shape = [n if i == axis else 1 for i, n in enumerate(array.shape, -array.ndim)]
        return np.zeros_like(array._meta, shape=shape)

    def whole(number: int, array: Any) -> tuple[Any, Any]:
        """Gives it with its indices, once each chunk spans the axis."""
        index = tuple(range(-array.ndim, 0))
        if axis in index and array.numblocks[axis] > 1:
            # The other axes shrink, so that a chunk still fits.
            array = array.rechunk(tuple(-1 if i == axis else "auto" for i in index))
        # The arrays differ in length there, so each has an index of its own.
        return array, tuple(number if i == axis else i for i in index)

    sample = call(*[one_row(array) if is_dask(array) else array for array in arrays])
    operands = [
        part for i, x in enumerate(arrays) for part in (whole(i, x) if is_dask(x) else (x, None))
    ]
    return dask.blockwise(
        call,
        tuple(range(-sample.ndim, 0)),
        *operands,
        new_axes={axis: sample.shape[axis]},
        concatenate=True,
        meta=sample,
        token=f"actkern_{call.name}",
    )


def _on_data_arrays(call: PairCall, arguments: Arguments) -> Any:
    """The others are matched to the main one by their labels, except along the axis."""
    xarray, main = sys.modules["xarray"], call.main(arguments)
    if not isinstance(main, xarray.DataArray):
        return call(*[x.data if isinstance(x, xarray.DataArray) else x for x in arguments])
    if call.options.get("axis") in main.dims:
        call = call.along(main.dims.index(call.options["axis"]))
    along = main.dims[call.axis(main.ndim)]

    def matched(array: Any) -> Any:
        if array is main or not isinstance(array, xarray.DataArray):
            return main.data if array is main else array
        others = [dim for dim in array.dims if dim not in main.dims]
        if len(others) > (0 if along in array.dims else 1):
            raise ValueError(f"{call.name}: the dimensions {array.dims} do not fit {main.dims}")
        array = array.drop_vars(others, errors="ignore").rename(dict.fromkeys(others, along))
        model, array = xarray.align(main, array, exclude=[along], copy=False)
        if model.shape != main.shape:
            raise ValueError(f"{call.name}: an operand lacks some labels; align them first")
        return array.variable.set_dims(main.dims).data

    model = main.isel({along: call.kept(main.sizes[along])})
    return model.copy(data=call(*map(matched, arguments)))


def _on_tables(call: PairCall, arguments: Arguments) -> Any:
    """The others are matched to the main one by their labels, except along the axis."""
    main = call.main(arguments)
    if not tables.is_table(main):
        return call(*[tables.as_array(x) if tables.is_table(x) else x for x in arguments])
    axis = main.ndim + call.axis(main.ndim)

    def matched(table: Any) -> Any:
        if not tables.is_table(table):
            return table
        labels = [table.axes[i - main.ndim] if i == axis else x for i, x in enumerate(main.axes)]
        return tables.as_array(tables.aligned(call.name, table, labels))

    result = call(*map(matched, arguments))
    model = main.take(np.arange(main.shape[axis])[call.kept(main.shape[axis])], axis=axis)
    if result.shape != model.shape:
        raise ValueError(f"{call.name}: the result has shape {result.shape}, unlike the table")
    return tables.like(model, result, [result.dtype] * len(tables.column_types(model)))


def _on_polars(call: PairCall, arguments: Arguments) -> Any:
    main, series = call.main(arguments), sys.modules["polars"].Series
    result = call(*[tables.polars_masked(x) if isinstance(x, series) else x for x in arguments])
    is_series = isinstance(main, series) and result.ndim == 1
    return tables.masked_as_polars(main, result) if is_series else result
