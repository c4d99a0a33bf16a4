"""Other libraries' arrays for an op that needs whole rows, which no NumPy protocol provides."""

import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import dtypes
from ..arrays.kinds import is_scalar
from ..calls import checks, rows
from . import tables
from .bound import Arguments, Options


@dataclass(frozen=True)
class RowCall:
    """An op on its main array, x or y, and on the other: the mask forward, and dy backward."""

    op: Any
    masked: float  # the y of an element that takes no part
    scale: Any
    settings: dict[str, Any]

    @property
    def is_forward(self) -> bool:
        return len(self.op.rules.arguments) == 2

    def __call__(self, main: Any, other: Any, out: Any = None) -> Any:
        if self.is_forward:
            return self.op.apply((main, self.scale), out, self.settings | {"where": other})
        return self.op.apply((other, main, self.scale), out, self.settings)

    def changed(self, **settings: Any) -> "RowCall":
        return replace(self, settings=self.settings | settings)

    def axes(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return rows.row_axes(self.op.__name__, self.settings.get("axis", -1), len(shape))


def by_whole_rows(masked: float, op: Any, arguments: Arguments, out: Any, options: Options) -> Any:
    """A softmax or its gradient, in its arrays' own class."""
    *operands, scale = arguments
    run = RowCall(op, masked, scale, {k: v for k, v in options.items() if k != "where"})
    pair = (*operands, options.get("where", True)) if run.is_forward else operands[::-1]
    for library, kind, handle in LIBRARIES:
        module = sys.modules.get(library)
        if module and any(isinstance(array, getattr(module, kind, ())) for array in pair):
            if out is not None:
                raise TypeError(f"{op.__name__}: with a {kind}, out must be None")
            return handle(module, run, *pair)
    if any(isinstance(array, np.ndarray) and hasattr(array, "mask") for array in (*pair, out)):
        return _masked(run, pair[0], pair[1], out)
    return NotImplemented


def _masked(run: RowCall, main: Any, other: Any, out: Any) -> Any:
    """A masked element takes no part in its row, and stays masked."""
    op = run.op
    masks = map(np.ma.getmaskarray, (main, other))
    named = dict(zip(("x", "where") if run.is_forward else ("y", "dy"), masks, strict=True))
    checks.common_shape(op.__name__, named)
    hidden = np.logical_or(*named.values())
    main, other, plain_out = (a.data if np.ma.isMaskedArray(a) else a for a in (main, other, out))
    if run.is_forward:
        rows.add_mask(op.__name__, [], 0, other)
        other = (np.asarray(other) != 0) & ~hidden
    else:
        main = np.asarray(main)
        main = np.where(hidden, dtypes.as_float(dtypes.native(main.dtype)).type(run.masked), main)
    values = run(main, other, plain_out)
    if np.ma.isMaskedArray(out):
        out.mask = hidden
    return np.ma.MaskedArray(values, hidden) if out is None else out


def _dataset(xarray: Any, run: RowCall, main: Any, other: Any) -> Any:
    def variable(name: Any) -> Any:
        return run(*(a[name] if isinstance(a, xarray.Dataset) else a for a in (main, other)))

    model = main if isinstance(main, xarray.Dataset) else other
    return model.assign({name: variable(name) for name in model.data_vars})


def _data_array(xarray: Any, run: RowCall, main: Any, other: Any) -> Any:
    """The axis is one of the main array's, by its position or its name."""
    model = main if isinstance(main, xarray.DataArray) else other

    def position(axis: Any) -> Any:
        if isinstance(axis, str) and axis not in model.dims:
            raise ValueError(f"{run.op.__name__}: axis={axis!r} is not one of {model.dims}")
        return model.dims.index(axis) if isinstance(axis, str) else axis

    axis = run.settings.get("axis", -1)
    run = run.changed(axis=tuple(map(position, axis)) if type(axis) is tuple else position(axis))
    run = run if axis is None else run.changed(axis=run.axes(model.shape))
    if model is main and isinstance(other, xarray.DataArray):
        main = main.expand_dims({d: n for d, n in other.sizes.items() if d not in main.dims})
    return xarray.apply_ufunc(run, main, other, dask="allowed", join="inner", keep_attrs=True)


def _table(pandas: Any, run: RowCall, main: Any, other: Any) -> Any:
    """A missing value takes no part in its row, and stays missing."""
    name, labelled = run.op.__name__, [*filter(tables.is_table, (main, other))]
    model = labelled[0]
    if len(labelled) == 2:
        if other.ndim != main.ndim:
            raise TypeError(f"{name}: a Series cannot go with a DataFrame; pass it as an array")
        other = _aligned(name, other, main)
    pair = (tables.as_array(a) if tables.is_table(a) else a for a in (main, other))
    values = run(*pair)
    if values.shape != model.shape:
        raise ValueError(
            f"{name}: shape {values.shape} must broadcast to the table's {model.shape}"
        )
    types = [values.dtype] * len(tables.column_types(model))
    if model.ndim == 2 and run.settings.get("dtype") is None and tables.is_table(main):
        operands = [main] if run.is_forward else [main, other]
        by_column = zip(*(_operand_types(a, len(types)) for a in operands), strict=True)
        types = [dtypes.as_float(dtypes.promote(kinds)) for kinds in by_column]
    return tables.like(model, values, types)


def _aligned(name: str, table: Any, model: Any) -> Any:
    for ours, theirs in zip(table.axes, model.axes, strict=True):
        is_reordered = ours.is_unique and len(ours) == len(theirs) and ours.isin(theirs).all()
        if not (ours.equals(theirs) or is_reordered):
            raise ValueError(f"{name}: the tables must have the same labels; align them first")
    return table.reindex_like(model)


def _operand_types(operand: Any, columns: int) -> list[Any]:
    if tables.is_table(operand):
        return [*map(tables.element_type, tables.column_types(operand))]
    return [operand if dtypes.is_weak(operand) else np.asarray(operand).dtype] * columns


def _lazy_table(dask: Any, run: RowCall, main: Any, other: Any) -> Any:
    lazy = [a for a in (main, other) if isinstance(a, dask.Series | dask.DataFrame)]
    if len(lazy) + is_scalar(other) < 2:
        raise TypeError(f"{run.op.__name__}: a Dask table goes only with another, or a scalar")
    trial = run.changed(causal=run.settings.get("causal", False) and "upper_left")
    sample = trial(*(a if is_scalar(a) else a._meta for a in (main, other)))
    # Only a row of a frame lies within one partition, which does not know its place for `causal`.
    if sample.ndim == 1 or run.axes(sample.shape) != (-1,) or run.settings.get("causal"):
        main, other = (a if is_scalar(a) else a.repartition(npartitions=1) for a in (main, other))
    return dask.map_partitions(run, main, other, meta=sample)


def _lazy_array(dask: Any, run: RowCall, *pair: Any) -> Any:
    main, other = (a if is_scalar(a) else dask.asarray(a) for a in pair)
    names = ("x", "where") if run.is_forward else ("y", "dy")
    shape = checks.common_shape(run.op.__name__, dict(zip(names, (main, other), strict=True)))
    empty = (0,) * len(shape)
    sample = run(*(a if is_scalar(a) else np.zeros(empty, a.dtype) for a in (main, other)))
    row = run.axes(shape)
    if alignment := rows.causal_alignment(
        run.op.__name__, run.settings.get("causal", False), shape
    ):
        # A chunk does not know where in the matrix it lies.
        queries, keys = (dask.arange(extent) for extent in shape[-2:])
        ahead = (shape[-1] - shape[-2]) * (alignment == "lower_right")
        other, run = (other != 0) & (keys <= queries[:, None] + ahead), run.changed(causal=False)
    axes = tuple(range(len(shape)))

    def with_axes(array: Any) -> tuple[Any, Any]:
        if is_scalar(array):
            return array, None
        array = dask.broadcast_to(array, shape)
        if shape and any(array.numblocks[axis] > 1 for axis in row):
            # The other axes shrink, so that a chunk still fits.
            array = array.rechunk(dict.fromkeys(axes, "auto") | {axes[axis]: -1 for axis in row})
        return array, axes

    token = f"actkern_{run.op.__name__}"
    return dask.blockwise(run, axes, *with_axes(main), *with_axes(other), meta=sample, token=token)


def _pydata_sparse(sparse: Any, run: RowCall, *pair: Any) -> Any:
    return run.op.rules.sparse(run.op)


LIBRARIES = (
    ("xarray", "Dataset", _dataset),
    ("xarray", "DataArray", _data_array),
    ("dask.dataframe", "DataFrame", _lazy_table),
    ("dask.dataframe", "Series", _lazy_table),
    ("dask.array", "Array", _lazy_array),
    ("pandas", "DataFrame", _table),
    ("pandas", "Series", _table),
    ("sparse", "SparseArray", _pydata_sparse),
)
