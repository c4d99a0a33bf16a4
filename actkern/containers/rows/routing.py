"""Picks the library that has the last word on a call along rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...arrays.kinds import is_instance
from ..bound import Arguments, Options
from . import labelled, lazy, masked
from .call import RowCall

LIBRARIES: tuple[tuple[str, str, Callable[[RowCall], Any]], ...] = (
    ("xarray", "Dataset", labelled.on_datasets),
    ("xarray", "DataArray", labelled.on_data_arrays),
    ("dask.dataframe", "DataFrame", lazy.on_tables),
    ("dask.dataframe", "Series", lazy.on_tables),
    ("dask.array", "Array", lazy.on_arrays),
    ("pandas", "DataFrame", labelled.on_tables),
    ("pandas", "Series", labelled.on_tables),
    ("polars", "Series", labelled.on_polars),
    ("sparse", "SparseArray", lambda call: call.op.rules.sparse(call.op)),
)


def by_whole_rows(op: Any, arguments: Arguments, out: Any, options: Options) -> Any:
    """Gives the result, in its arrays' own class."""
    given = dict(zip(op.rules.arguments, arguments, strict=True)) | dict(options)
    data = given.keys() & {*op.rules.arguments, "where"}
    given |= {name: np.asarray(given[name]) for name in data if type(given[name]) in (list, tuple)}
    call = RowCall.of(op, given)
    operands = call.operands.values()
    for library, kind, handle in LIBRARIES:
        if any(is_instance(array, library, kind) for array in operands):
            if out is not None:
                raise TypeError(f"{op.__name__}: with a {kind}, out must be None")
            return handle(call)
    if any(is_instance(array, "numpy.ma", "MaskedArray") for array in (*operands, out)):
        return masked.on_masked(call, out)
    return NotImplemented
