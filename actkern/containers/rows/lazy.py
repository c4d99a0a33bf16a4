"""Dask's chunks are joined until each holds whole rows."""

import sys
from operator import eq
from typing import Any

import numpy as np

from ... import dtypes
from ...arrays.kinds import is_instance, is_scalar
from ...calls import checks, rows
from ...calls.row_definition import Span
from ...lanes.values import INDEX
from .. import tables
from ..lazy import is_dask
from .call import RowCall


def on_arrays(call: RowCall) -> Any:
    dask = sys.modules["dask.array"]
    if any(map(tables.is_table, call.operands.values())):
        raise TypeError(f"{call.name}: a table cannot go with a Dask array; pass it as an array")
    # A class is checked against the number of them, which the trial call below does not have.
    arrays = {
        name: dask.asarray(value)
        for name, value in call.operands.items()
        if call.roles[name].dtype == INDEX or not is_scalar(value)
    }
    if any(np.isnan(array.size) for array in arrays.values()):
        raise ValueError(f"{call.name}: a Dask array's size is unknown; call compute_chunk_sizes()")
    shape = checks.common_shape(call.name, call.whole(call.operands | arrays))
    ndim, row = len(shape), call.row(len(shape))
    samples = call(
        **{name: np.zeros_like(a._meta, shape=[1] * a.ndim) for name, a in arrays.items()}
    )
    if call.is_totalled and call.definition.total_by_rows:
        return call.definition.total_by_rows(call.changed(**arrays), samples.dtype)
    alignment = rows.causal_alignment(call.name, call.setting("causal") or False, shape)
    if alignment:
        # A chunk does not know where in the matrix it lies.
        queries, keys = (dask.arange(extent) for extent in shape[-2:])
        ahead = shape[-1] - shape[-2] if alignment == "lower_right" else 0
        where = arrays.get("where", call.setting("where"))
        arrays["where"] = (where != 0) & (keys <= queries[:, None] + ahead)
        call = RowCall.of(call.op, call.given | {"causal": False, "where": True})

    def indices(span: Span) -> tuple[int, ...]:
        """An axis that `keepdims` leaves gets an index of its own."""
        return tuple(i if axis is None else axis for i, axis in enumerate(call.axes(span, ndim)))

    def joined(name: str) -> tuple[Any, Any]:
        array, span = arrays[name], call.span(name)
        wanted = rows.extents(shape, call.axes(span, ndim))
        may_broadcast = call.roles[name].broadcasts or (span is Span.ALONG_ROW and not array.ndim)
        if not (checks.broadcasts_to if may_broadcast else eq)(array.shape, wanted):
            raise ValueError(f"{call.name}: {name} has shape {array.shape}, not {wanted}")
        array, index = dask.broadcast_to(array, wanted), indices(span)
        if any(axis in row and n > 1 for axis, n in zip(index, array.numblocks, strict=True)):
            # The other axes shrink, so that a chunk still fits.
            array = array.rechunk(tuple(-1 if axis in row else "auto" for axis in index))
        return array, index

    every, pairs = indices(Span.WHOLE), [part for name in arrays for part in joined(name)]
    meta = np.empty([0] * ndim)
    kernel, token = call.taking(arrays), f"actkern_{call.name}"

    def blockwise(function: Any, index: Any, *operands: Any, meta: Any) -> Any:
        new_axes = {i: 1 for i in index if i >= 0}
        settings = {"new_axes": new_axes, "concatenate": True, "meta": meta, "token": token}
        return dask.blockwise(function, index, *operands, **settings)

    if len(call.results) == 1:
        return blockwise(kernel, indices(*call.results), *pairs, meta=np.asanyarray(samples))
    # A gradient, and then the sums over each chunk's rows.
    together = blockwise(kernel, every, *pairs, meta=meta)
    others = tuple(axis for axis in every if axis not in row)
    chunks = [n if a in row else (1,) * len(n) for a, n in zip(every, together.chunks, strict=True)]

    def result(i: int) -> Any:
        dtype = samples[i].dtype
        if not i:
            return together.map_blocks(_part, i, (), meta=samples[i])
        parts = together.map_blocks(_part, i, others, chunks=chunks, meta=meta.astype(dtype))
        return parts.sum(others, dtype=dtypes.wide_type(dtype)).astype(dtype)

    return tuple(map(result, range(len(samples))))


def _part(results: Any, i: int, new_axes: tuple[int, ...]) -> Any:
    return np.expand_dims(results[i], new_axes)


def on_tables(call: RowCall) -> Any:
    dask = sys.modules["dask.dataframe"]
    lazy = {k: a for k, a in call.operands.items() if _is_table(a) or (is_dask(a) and not a.ndim)}
    model = max(lazy.values(), key=np.ndim)

    def is_by_column(span: Span) -> bool:
        return model.ndim == 2 and call.axes(span, 2) == (-1,)

    def sample(name: str, value: Any) -> Any:
        if is_dask(value):
            return value.dtype.type(0)
        meta = value._meta
        return meta.reindex(model.columns, fill_value=0) if is_by_column(call.span(name)) else meta

    for name, value in call.operands.items():
        if not (name in lazy or is_scalar(value) or is_by_column(call.span(name))):
            raise TypeError(f"{call.name}: a Dask table goes only with another, or a scalar")
    trial = call.changed(causal="upper_left") if call.setting("causal") else call
    samples, kernel = trial(**{k: sample(k, a) for k, a in lazy.items()}), call.taking(lazy)

    # Only a row of a frame lies within one partition, which does not know its place for `causal`.
    is_local = is_by_column(Span.ALONG_ROW) and not (call.setting("causal") or call.is_totalled)
    crosses_rows = Span.ALONG_ROW in (*call.results, *map(call.span, lazy))
    are_aligned = all(_is_table(a) and a.divisions == model.divisions for a in lazy.values())
    if is_local and are_aligned and not crosses_rows:
        return dask.map_partitions(kernel, *lazy.values(), meta=samples)

    def finish(pair: Any, span: Span) -> Any:
        delayed, meta = pair
        if not np.ndim(meta):
            return sys.modules["dask.array"].from_delayed(delayed, (), meta.dtype)
        has_rows = model.known_divisions and call.axes(span, model.ndim)[0] == -model.ndim
        ends = (model.divisions[0], model.divisions[-1]) if has_rows else None
        return dask.from_delayed([delayed], meta.iloc[:0], ends, verify_meta=False)

    delayed = sys.modules["dask"].delayed(kernel, pure=True)(*lazy.values())
    if len(call.results) == 1:
        return call.each_result(finish, (delayed, samples))
    return call.each_result(finish, [(delayed[i], meta) for i, meta in enumerate(samples)])


def _is_table(value: Any) -> bool:
    return is_instance(value, "dask.dataframe", "Series", "DataFrame")
