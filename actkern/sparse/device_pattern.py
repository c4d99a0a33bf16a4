"""A pattern that lies on a GPU, and is checked and worked on there."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from operator import itemgetter
from typing import Any

import numpy as np

from ..arrays.device_array import DeviceArray, dense_strides, view
from ..calls import jobs
from ..kernels import indices as formulas
from . import vectors
from .pattern import Need, Pattern, once
from .vectors import Table

Indices = tuple[Any, ...]


class DevicePattern(Pattern):
    """Its indices are `DeviceArray`s. If it is compressed, it is a single matrix.

    If they are our own, those of COO are the rows of one array, as PyTorch needs them.
    """

    indices: Indices

    def on_host(self) -> Pattern:
        with self.indices[0].device.current():
            indices = tuple(map(np.asarray, self.indices))
        return Pattern(self.format, self.shape, indices, self.is_canonical, is_borrowed=False)

    def beside(self, array: Any) -> Pattern:
        if type(array) is not DeviceArray:
            return self.on_host()
        if _share_a_stream(array, self.indices[0]):
            return self
        return replace(self, indices=tuple(map(array.device.mirror, self.indices)))

    def coordinates(self) -> Indices:
        if self.format == "coo":
            return self.indices
        cells = self._major(), self.indices[1]
        return cells if self.format == "csr" else cells[::-1]

    @once
    def by_rows(self) -> tuple[Pattern, Any]:
        (pointers, order), columns = self._every_row(), self.coordinates()[1]
        columns = columns if order is None else vectors.take(columns, order)
        return DevicePattern("csr", self.shape, (pointers, columns), False), order

    @once
    def rows(self) -> tuple[Any, Any]:
        if self.format == "csr":
            return self.indices[0], None
        if len(self.shape) == 2 and self.shape[0] <= self.count:
            return self._every_row()
        # Only the rows that store something are listed.
        *leading, last = self.coordinates()
        if not leading:
            return vectors.edges(last, self.count, self.count), None
        keys = _keys(leading, self.shape[:-1])
        order = None if self.format == "coo" else keys.device.sorting_order(keys)
        return _starts_of_runs(keys if order is None else vectors.take(keys, order)), order

    @once
    def canonical(self) -> tuple[Pattern, Any, Any]:
        cells = self.indices if self.format == "coo" else (self._major(), self.indices[1])
        keys = _keys(cells, [self.shape[axis] for axis in self._axes])
        order = keys.device.sorting_order(keys)
        starts = _starts_of_runs(vectors.take(keys, order))
        firsts = view(starts, itemgetter(slice(-1)))
        merged: Pattern = replace(
            self._keeping(vectors.take(order, firsts), firsts), is_canonical=True
        )
        merged = merged.kept() if self.is_kept else merged
        return merged, order, None if merged.count == self.count else starts

    def places_in_band(self, low: int, high: int) -> tuple[Pattern, Any]:
        rows, columns = self.coordinates()
        is_kept = vectors.empty(rows, self.count, dtype=np.dtype("i1"))
        operands = {"row": rows, "column": columns, "low": low, "high": high}
        places = rows.device.nonzero(vectors.fill(is_kept, formulas.is_in_band, operands))
        return self._keeping(places, places), places

    def owned(self) -> Pattern:
        if not self.is_borrowed:
            return self
        indices = _room_for(self.format, self.indices, self.count)
        with indices[0].device.current():
            for part, copy in zip(self.indices, indices, strict=True):
                jobs.copy(part, copy)
        return replace(self, indices=indices, is_borrowed=False, is_kept=False)

    def equals(self, other: Pattern) -> bool:
        if (self.format, self.shape, self.count) != (other.format, other.shape, other.count):
            return False
        if self.indices is other.indices:
            return True
        if not are_together(self, other):
            return self.on_host().equals(other.on_host())
        verdict = 0
        for first, second in zip(self.indices, other.indices, strict=True):
            operands = {"first": first, "second": second, "earlier": verdict}
            verdict = vectors.total(formulas.differences, operands)
        return not _fetched(verdict)

    def natives(self) -> Any:
        """Gives the library's own arrays, which a result may keep. For COO that is one matrix."""
        indices: Indices = self.indices if self.is_kept else self.owned().indices
        natives = [part.native for part in indices[: 1 if self.format == "coo" else 2]]
        return [*map(indices[0].device.duplicate, natives)] if self.is_kept else natives

    @once
    def _every_row(self) -> tuple[Any, Any]:
        """Gives a matrix's pointers by rows, and any order that brings each row together."""
        rows = self.indices[1] if self.format == "csc" else self.indices[0]
        order = None
        if not (self.format == "coo" and self.is_canonical):
            keys = _keys([rows], self.shape[:1])  # the library sorts only a whole vector of its own
            order = keys.device.sorting_order(keys)
            rows = vectors.take(rows, order)
        return _count_below(rows, vectors.empty(rows, self.shape[0] + 1)), order

    @once
    def _major(self) -> Any:
        pointers, minor = self.indices
        major = vectors.empty(minor, self.count)
        return vectors.fill(major, formulas.major_index, {"pointers": Table(pointers)})

    def _keeping(self, places: Any, ranks: Any) -> "DevicePattern":
        """Keeps the entries at some `places`. Their ascending `ranks` are within the same rows."""
        indices = _room_for(self.format, self.indices, places.size)
        for axis, (old, new) in enumerate(zip(self.indices, indices, strict=True)):
            if axis == 0 and self.format != "coo":
                _count_below(ranks, new, limit=old)
            else:
                vectors.take(old, places, new)
        is_canonical = self.is_canonical or places.size < 2
        return DevicePattern(self.format, self.shape, indices, is_canonical, is_borrowed=False)


def unchecked(
    name: str, format: str, shape: tuple[int, ...], natives: Sequence[Any], count: int
) -> DevicePattern | None:
    """Borrows a library's vectors of indices, to check or compare them.

    It gives None for a malformed array, whose fault the host then names, and for one that is empty
    or has spare room or 2⁶³ cells.
    """
    from ..targets.cuda.owners import owner_of  # here, so that the CPU never pays for it

    device = owner_of(natives[0])
    indices = tuple(device.borrow(name, native) for native in natives)
    rows = shape[-1] if format == "csc" else shape[0]
    lengths = [count] * len(shape) if format == "coo" else [rows + 1, count]
    is_usual = [part.shape for part in indices] == [(length,) for length in lengths]
    is_usual &= all(part.dtype.kind == "i" and part.dtype == indices[0].dtype for part in indices)
    is_usual &= all(owner_of(native).gpu == device.gpu for native in natives)
    if not (is_usual and count and prod(shape) < 2**63):
        return None
    return DevicePattern(format, shape, indices, is_canonical=False)


def checked_on_device(given: DevicePattern, need: Need) -> DevicePattern | None:
    """The host waits once, for one number. It gives None if the indices are malformed."""
    format, shape, indices, count = given.format, given.shape, given.indices, given.count
    device, extents = indices[0].device, shape[::-1] if format == "csc" else shape
    with device.current():
        indices = tuple(a if a.flags.c_contiguous else jobs.cast(a, a.dtype) for a in indices)
    kept = _room_for(format, indices, count) if need is Need.COPY else None
    operands, copies = dict[str, Any](), {}
    axes = range(len(shape)) if format == "coo" else [1]
    for number, axis in enumerate(axes):
        operands[f"index{number}"] = indices[axis]
        operands |= {f"table{number}": Table(indices[axis]), f"extent{number}": extents[axis]}
        if kept:
            copies[f"index{number}"] = kept[axis]
    verdict = vectors.total(formulas.verdict_on_entries, operands, copies, rank=len(axes))
    if format != "coo":
        pointers, minor = indices
        operands = {"start": pointers, "pointers": Table(pointers), "minor": Table(minor)}
        copies = {"start": kept[0]} if kept else {}
        verdict = vectors.total(
            formulas.verdict_on_pointers, operands | {"earlier": verdict}, copies
        )
    found = _fetched(verdict)
    if found > formulas.FAULT / 2:
        return None
    return DevicePattern(format, shape, kept or indices, found == 0, is_borrowed=not kept)


def are_together(first: Pattern, second: Pattern) -> bool:
    """Tells if two patterns are on one GPU, with one stream."""
    if not (isinstance(first, DevicePattern) and isinstance(second, DevicePattern)):
        return False
    return _share_a_stream(first.indices[0], second.indices[0])


def _share_a_stream(first: DeviceArray, second: DeviceArray) -> bool:
    return (first.device.gpu, first.device.stream) == (second.device.gpu, second.device.stream)


def find_cells(wanted: Pattern, stored: Pattern) -> tuple[Any, tuple[Any, Any]]:
    """Gives the order that sorts the `stored` entries, and the run of them for each wanted cell."""
    limits, keys = (_keys(pattern.coordinates(), wanted.shape) for pattern in (wanted, stored))
    order = keys.device.sorting_order(keys)
    operands = {"table": Table(vectors.take(keys, order)), "limit": limits}
    starts = vectors.fill(vectors.empty(keys, limits.size), formulas.count_below, operands)
    stops = vectors.fill(vectors.empty(keys, limits.size), formulas.count_not_above, operands)
    return order, (starts, stops)


def _fetched(number: Any) -> float:
    with number.device.current():
        return float(np.asarray(number))


def _room_for(format: str, models: Indices, count: int) -> Indices:
    """Allocates the indices of so many entries."""
    if format == "coo":
        matrix = vectors.empty(models[0], len(models), count, dtype=models[0].dtype)
        return tuple(view(matrix, itemgetter(axis)) for axis in range(len(models)))
    pointers, minor = models
    return (
        vectors.empty(pointers, pointers.size, dtype=pointers.dtype),
        vectors.empty(minor, count, dtype=minor.dtype),
    )


def _keys(cells: Sequence[Any], shape: Sequence[int]) -> Any:
    return vectors.weighted_sum(cells, dense_strides(shape, 1))


def _starts_of_runs(keys: Any) -> Any:
    """Gives where each run of equal keys starts, and then their number."""
    is_start = vectors.empty(keys, keys.size + 1, dtype=np.dtype("i1"))
    return keys.device.nonzero(vectors.fill(is_start, formulas.starts_a_run, {"keys": Table(keys)}))


def _count_below(table: Any, out: Any, **limit: Any) -> Any:
    if not table.size:
        return vectors.fill(out, formulas.multiple, {"step": 0, "most": 0})
    return vectors.fill(out, formulas.count_below, {"table": Table(table), **limit})
