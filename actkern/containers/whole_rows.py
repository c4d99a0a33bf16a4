"""Other libraries' arrays for an op that needs whole rows, which no NumPy protocol provides."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np


def by_whole_rows(op: Any, first: Any, second: Any, out: Any, **settings: Any) -> Any:
    """`op(first, second)` in their own class. `second` is the mask, forward; y, backward."""
    run = partial(op, **settings)
    pair = (first, second)
    if any(isinstance(array, np.ndarray) and hasattr(array, "mask") for array in (*pair, out)):
        return _masked(run, op, first, second, out)
    for library, kind, handle in LIBRARIES:
        module = sys.modules.get(library)
        if module and any(isinstance(array, getattr(module, kind)) for array in pair):
            if out is not None:
                raise TypeError(f"{op.__name__}: out is not possible with a {kind}")
            return handle(module, run, first, second)
    return NotImplemented


def _masked(run: Callable[..., Any], op: Any, first: Any, second: Any, out: Any) -> Any:
    """A masked element takes no part in its row, and stays masked."""
    hidden = np.ma.getmaskarray(first) | np.ma.getmaskarray(second)
    if op.forward:
        inputs = np.ma.getdata(first), np.ma.filled(second, False) & ~hidden
    else:
        inputs = np.ma.getdata(first), np.where(hidden, op.masked, np.ma.getdata(second))
    values = run(*inputs, out=None if out is None else np.ma.getdata(out))
    if isinstance(out, np.ma.MaskedArray):
        out.mask = hidden
    return np.ma.MaskedArray(values, hidden) if out is None else out


def _xarray(xarray: Any, run: Callable[..., Any], first: Any, second: Any) -> Any:
    return xarray.apply_ufunc(run, first, second, dask="allowed", keep_attrs=True)


def _pandas(pandas: Any, run: Callable[..., Any], *pair: Any) -> Any:
    labelled = [a for a in pair if isinstance(a, pandas.Series | pandas.DataFrame)]
    model = max(labelled, key=np.ndim)

    def values(array: Any) -> Any:
        if not isinstance(array, pandas.Series | pandas.DataFrame):
            return array
        if array.ndim == model.ndim and not all(map(pandas.Index.equals, array.axes, model.axes)):
            array = array.reindex_like(model)
        kinds = [getattr(d, "numpy_dtype", d) for d in np.atleast_1d(array.dtypes)]
        missing = np.asarray(array.isna()) & any(
            d not in kinds for d in np.atleast_1d(array.dtypes)
        )
        if not missing.any():
            return array.to_numpy(np.result_type(*kinds))
        return np.ma.MaskedArray(array.to_numpy(np.result_type(*kinds), na_value=0), missing)

    result = model._constructor(run(*map(values, pair)), *model.axes)
    return result.__finalize__(model)


def _dask(dask: Any, run: Any, first: Any, second: Any) -> Any:
    settings = dict(run.keywords)
    arrays = [a if np.isscalar(a) else dask.asarray(a) for a in (first, second)]
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    sample = run(*(a if np.isscalar(a) else np.zeros((0,) * len(shape), a.dtype) for a in arrays))
    if settings.get("causal"):
        # A chunk does not know where in the matrix it lies.
        rows, columns = (dask.arange(extent) for extent in shape[-2:])
        arrays[1], settings["causal"] = arrays[1] & (columns <= rows[:, None]), False
    axes, inputs = tuple(range(len(shape))), []
    for array in arrays:
        if np.isscalar(array):
            inputs += [array, None]
        else:
            inputs += [dask.broadcast_to(array, shape).rechunk({settings["axis"]: -1}), axes]
    return dask.blockwise(partial(run.func, **settings), axes, *inputs, meta=sample)


LIBRARIES = (
    ("xarray", "DataArray", _xarray),
    ("xarray", "Dataset", _xarray),
    ("pandas", "DataFrame", _pandas),
    ("pandas", "Series", _pandas),
    ("dask.array", "Array", _dask),
)
