"""Dask's chunks are joined until each holds whole rows."""

import sys
from operator import eq
from typing import Any

import numpy as np

from ... import dtypes
from ...arrays.kinds import is_instance, is_scalar
from ...calls import checks, rows
from .call import RowCall, Span


def on_arrays(call: RowCall) -> Any:
    dask = sys.modules["dask.array"]
    arrays = {name: dask.asarray(a) for name, a in call.operands.items() if not is_scalar(a)}
    shape = checks.common_shape(call.name, call.whole(call.operands | arrays))
    ndim, row = len(shape), call.row(len(shape))
    samples = call(
        **{name: np.zeros_like(a._meta, shape=[1] * a.ndim) for name, a in arrays.items()}
    )
    if call.form.by_rows:
        return call.form.by_rows(call.changed(**arrays), samples.dtype)
    if alignment := rows.causal_alignment(call.name, call.setting("causal") or False, shape):
        # A chunk does not know where in the matrix it lies.
        queries, keys = (dask.arange(extent) for extent in shape[-2:])
        ahead = (shape[-1] - shape[-2]) * (alignment == "lower_right")
        where = arrays.get("where", call.setting("where"))
        arrays["where"] = (where != 0) & (keys <= queries[:, None] + ahead)
        call = call.changed(causal=False)

    def indices(span: Span) -> tuple[int, ...]:
        """An axis that `keepdims` leaves gets an index of its own."""
        return tuple(i if axis is None else axis for i, axis in enumerate(call.axes(span, ndim)))

    def joined(name: str) -> tuple[Any, Any]:
        array, span = arrays[name], call.form.operands[name]
        wanted = rows.extents(shape, call.axes(span, ndim))
        may_broadcast = name != "labels" and (span is not Span.ROW or not array.ndim)
        if not (checks.broadcasts_to if may_broadcast else eq)(array.shape, wanted):
            raise ValueError(f"{call.name}: {name} has shape {array.shape}, not {wanted}")
        array, index = dask.broadcast_to(array, wanted), indices(span)
        if any(axis in row and n > 1 for axis, n in zip(index, array.numblocks, strict=True)):
            # The other axes shrink, so that a chunk still fits.
            array = array.rechunk(tuple(-1 if axis in row else "auto" for axis in index))
        return array, index

    every, pairs = indices(Span.ALL), [part for name in arrays for part in joined(name)]
    meta = np.empty([0] * ndim)
    kernel, token = call.taking(arrays), f"actkern_{call.name}"

    def blockwise(function: Any, index: Any, *operands: Any, meta: Any) -> Any:
        new_axes = {i: 1 for i in index if i >= 0}
        settings = {"new_axes": new_axes, "concatenate": True, "meta": meta, "token": token}
        return dask.blockwise(function, index, *operands, **settings)

    if len(call.form.results) == 1:
        return blockwise(kernel, indices(*call.form.results), *pairs, meta=np.asanyarray(samples))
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
    dask, spans = sys.modules["dask.dataframe"], call.form.operands
    kinds = ("Series", "DataFrame")
    lazy = {k: a for k, a in call.operands.items() if is_instance(a, "dask.dataframe", *kinds)}
    ndim = max(table.ndim for table in lazy.values())
    is_by_partition = ndim == 2 and call.row(ndim) == (-1,)
    for name, value in call.operands.items():
        if not (name in lazy or is_scalar(value) or (is_by_partition and spans[name] is Span.ROW)):
            raise TypeError(f"{call.name}: a Dask table goes only with another, or a scalar")
    trial = call.changed(causal="upper_left") if call.setting("causal") else call
    samples, kernel = trial(**{name: a._meta for name, a in lazy.items()}), call.taking(lazy)

    # Only a row of a frame lies within one partition, which does not know its place for `causal`.
    is_local = is_by_partition and not (call.setting("causal") or call.form.by_rows)
    crosses_rows = Span.ROW in (*call.form.results, *map(spans.get, lazy))
    if is_local and not crosses_rows:
        return dask.map_partitions(kernel, *lazy.values(), meta=samples)
    whole = [table.repartition(npartitions=1) for table in lazy.values()]
    if call.form.results == (Span.ALL,) and len(call.whole(lazy)) == len(lazy):
        return dask.map_partitions(kernel, *whole, meta=samples)

    def finish(pair: Any, span: Span) -> Any:
        delayed, sample = pair
        if np.ndim(sample):
            return dask.from_delayed([delayed], sample.iloc[:0], verify_meta=False)
        return sys.modules["dask.array"].from_delayed(delayed, (), sample.dtype)

    delayed = sys.modules["dask"].delayed(kernel)(*whole)
    if len(call.form.results) == 1:
        return finish((delayed, samples), Span.ALL)
    return call.each_result(finish, [(delayed[i], each) for i, each in enumerate(samples)])
