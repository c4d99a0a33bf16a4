"""A pattern that lies on a GPU, and is checked and worked on there."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from operator import itemgetter
from typing import Any

import numpy as np

from ..arrays.device_array import DeviceArray, dense_strides, view
from ..calls import jobs
from ..kernels import indices as formulas
from . import vectors
from .pattern import Need, Pattern, compressed_shape, once
from .questions import Question, any_difference, share_a_stream
from .vectors import Table

Indices = tuple[Any, ...]
FLAG = np.dtype("i4")


class Selection:
    """Some of a vector's places. Their number is asked at once, and awaited only for the list."""

    def __init__(self, flags: DeviceArray) -> None:
        self.flags, self.count = flags, any_difference((flags, 0))

    def places(self) -> Any:
        return self.flags.device.nonzero(self.flags, int(self.count.answer()))


class DevicePattern(Pattern):
    """Its indices are `DeviceArray`s.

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
        if share_a_stream(array, self.indices[0]):
            return self
        return replace(self, indices=tuple(map(array.device.mirror, self.indices)))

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
            return vectors.edges(last, self.count, max(self.count, 1)), None
        keys = _keys(leading, self.shape[:-1])
        order = None if self.format == "coo" else keys.device.sorting_order(keys)
        return _starts_of_runs(keys if order is None else vectors.take(keys, order)), order

    @once
    def canonical(self) -> tuple[Pattern, Any, Any]:
        if self.format == "coo":
            keys = _keys(self.indices, self.shape)
        else:
            cells = self._major(), self.indices[1]
            keys = _keys(cells, compressed_shape(self.format, self.shape))
        order = keys.device.sorting_order(keys)
        starts = _starts_of_runs(vectors.take(keys, order))
        firsts = view(starts, itemgetter(slice(-1)))
        merged: Pattern = replace(
            self._keeping(vectors.take(order, firsts), firsts), is_canonical=True
        )
        merged = merged.kept() if self.is_kept else merged
        return merged, order, None if merged.count == self.count else starts

    def in_band(self, low: int, high: int) -> Selection:
        """Selects the entries on some diagonals. The indices need not have been checked yet."""
        rows, columns = self.coordinates()
        is_kept = vectors.empty(rows, self.count, dtype=FLAG)
        operands = {"row": rows, "column": columns, "low": low, "high": high}
        return Selection(vectors.fill(is_kept, formulas.is_in_band, operands))

    def selected(self, selection: Selection) -> tuple[Pattern, Any]:
        places = selection.places()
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
        if not are_together(self, other):
            return self.on_host().equals(other.on_host())
        return self.comparison(other)()

    def comparison(self, other: Pattern) -> Callable[[], bool]:
        """Starts to compare it with one on the same stream. Neither need have been checked yet."""
        if (self.format, self.shape, self.count) != (other.format, other.shape, other.count):
            return lambda: False
        if self.indices is other.indices:
            return lambda: True
        differences = any_difference(*zip(self.indices, other.indices, strict=True))
        return lambda: not differences.answer()

    def grouped_by(self, shape: tuple[int, ...]) -> tuple[Any, Any]:
        cells, steps = self.coordinates()[-len(shape) :], dense_strides(shape, 1)
        weights = [step if extent > 1 else 0 for step, extent in zip(steps, shape, strict=True)]
        return _grouped(vectors.weighted_sum(cells, weights), prod(shape))

    def natives(self) -> Any:
        """Gives the library's own arrays, which a result may keep. For COO that is one matrix."""
        indices: Indices = self.indices if self.is_kept else self.owned().indices
        natives = [part.native for part in indices[: 1 if self.format == "coo" else 2]]
        return [*map(indices[0].device.duplicate, natives)] if self.is_kept else natives

    def batch_pointers(self) -> Any:
        """Gives the library's vector of each matrix's own pointers in turn."""
        (pointers, minor), matrices = self.indices, prod(self.shape[:-2])
        rows, entries = (pointers.size - 1) // matrices, self.count // matrices
        parted = vectors.empty(minor, matrices * (rows + 1), dtype=minor.dtype)
        operands = {"pointers": Table(pointers), "rows": rows, "entries": entries}
        return vectors.fill(parted, formulas.parted_pointer, operands).native

    @once
    def _every_row(self) -> tuple[Any, Any]:
        """Gives a matrix's pointers by rows, and any order that brings each row together."""
        rows = self.indices[1] if self.format == "csc" else self.indices[0]
        if self.format == "coo" and self.is_canonical:
            return _count_below(rows, vectors.empty(rows, self.shape[0] + 1)), None
        return _grouped(_keys([rows], self.shape[:1]), self.shape[0])

    def _unravelled(self, numbers: Any, shape: Sequence[int]) -> Indices:
        digits = []
        for weight, base in zip(dense_strides(shape, 1), shape, strict=True):
            operands = {"number": numbers, "weight": weight, "base": base}
            digits.append(
                vectors.fill(vectors.empty(numbers, self.count), formulas.digit, operands)
            )
        return tuple(digits)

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

    It gives None for a malformed array, whose fault the host then names, and for one that has spare
    room or 2⁶³ cells. A batch of compressed matrices has its pointers joined into one run.
    """
    from ..targets.cuda.owners import owner_of  # here, so that the CPU never pays for it

    device = owner_of(natives[0])
    indices = tuple(device.borrow(name, native) for native in natives)
    is_usual = all(part.dtype.kind == "i" and part.dtype == indices[0].dtype for part in indices)
    is_usual &= all(owner_of(native).gpu == device.gpu for native in natives)
    shapes, batch = [part.shape for part in indices], shape[:-2]
    if format == "coo":
        is_usual &= shapes == [(count,)] * len(shape)
    else:
        rows, entries = shape[-1 if format == "csc" else -2], count // max(prod(batch), 1)
        is_usual &= shapes == [(*batch, rows + 1), (*batch, entries)] and indices[1].size == count
        is_usual &= not batch or rows * prod(batch) > 0
    if not (is_usual and prod(shape) < 2**63):
        return None

    indices = tuple(map(vectors.flat, indices))
    if format != "coo" and batch:
        pointers, minor = indices
        operands = {"pointers": Table(pointers), "rows": rows, "entries": entries}
        joined = vectors.empty(pointers, prod(batch) * rows + 1)
        indices = vectors.fill(joined, formulas.joined_pointer, operands), minor
    return DevicePattern(format, shape, indices, is_canonical=False)


def checked_on_device(given: DevicePattern, need: Need) -> DevicePattern | None:
    """The host waits once, for one number. It gives None if the indices are malformed."""
    format, shape, indices = given.format, given.shape, given.indices
    extents = shape if format == "coo" else compressed_shape(format, shape)
    kept = _room_for(format, indices, given.count) if need is Need.COPY else None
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
    found = Question(verdict).answer()
    if found > formulas.FAULT / 2:
        return None
    return DevicePattern(format, shape, kept or indices, found == 0, is_borrowed=not kept)


def are_together(first: Pattern, second: Pattern) -> bool:
    """Tells if two patterns are on one GPU, with one stream."""
    if not (isinstance(first, DevicePattern) and isinstance(second, DevicePattern)):
        return False
    return share_a_stream(first.indices[0], second.indices[0])


def find_cells(wanted: Pattern, stored: Pattern) -> tuple[Any, tuple[Any, Any]]:
    """Gives the order that sorts the `stored` entries, and the run of them for each wanted cell."""
    limits, keys = (_keys(pattern.coordinates(), wanted.shape) for pattern in (wanted, stored))
    order = keys.device.sorting_order(keys)
    operands = {"table": Table(vectors.take(keys, order)), "limit": limits}
    starts = vectors.fill(vectors.empty(keys, limits.size), formulas.count_below, operands)
    stops = vectors.fill(vectors.empty(keys, limits.size), formulas.count_not_above, operands)
    return order, (starts, stops)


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


def _grouped(keys: Any, count: int) -> tuple[Any, Any]:
    """Gives where the run of each key below `count` starts, and the order that makes the runs."""
    order = keys.device.sorting_order(keys)
    return _count_below(vectors.take(keys, order), vectors.empty(keys, count + 1)), order


def _starts_of_runs(keys: Any) -> Any:
    """Gives where each run of equal keys starts, and then their number."""
    is_start = vectors.empty(keys, keys.size + 1, dtype=FLAG)
    return Selection(vectors.fill(is_start, formulas.starts_a_run, {"keys": Table(keys)})).places()


def _count_below(table: Any, out: Any, **limit: Any) -> Any:
    return vectors.fill(out, formulas.count_below, {"table": Table(table), **limit})
