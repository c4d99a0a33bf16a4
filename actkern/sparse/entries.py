"""Moves stored values about, in whichever memory they are: sums duplicates, and samples."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from .. import dtypes
from ..arrays import tensors
from ..arrays.device_array import DeviceArray, broadcast, view
from ..arrays.kinds import is_scalar, is_scipys
from ..calls import checks, jobs
from ..containers import memory
from ..lanes import where
from ..lanes.control import Variable, counting
from ..lanes.row import Program, Row
from ..lanes.storage import cast
from ..lanes.values import INDEX
from ..targets.job import Input, Job, Output, Values
from . import vectors
from .device_pattern import DevicePattern, are_together, find_cells
from .libraries import flag_order, glance, is_stored_sparsely, overwrite, put_together, take_apart
from .pattern import Entries, Need, sort_keys, sorted_with_order

Places = tuple[Any, ...]
Runs = tuple[Any, Any] | None  # where each starts, and where it stops


def gather(name: str, array: Any, places: Places, runs: Runs = None, shape: Any = None) -> Any:
    """Gives ``array[places]``, or some `runs` of that, each added in order and in its type.

    First it spreads to `shape`. The work is done where the data lives, since it only moves it.
    """

    def run(values: Values) -> Any:
        array = values[0]
        if not dtypes.is_number(array.dtype):
            raise TypeError(f"{name}: an array has type {array.dtype}; it takes {dtypes.ACCEPTED}")
        return gather_plain(array if shape is None else broadcast(array, shape), places, runs)

    # These are lent too, so that their GPU is checked and their stream is waited for.
    owners = [index.native for index in places if type(index) is DeviceArray]
    return memory.lend(name, run, (array, *owners, None), None)


def gather_plain(array: Any, places: Places, runs: Runs = None) -> Any:
    return (_on_gpu if type(array) is DeviceArray else _on_host)(array, places, runs)


def _on_host(array: np.ndarray, places: Places, runs: Runs) -> np.ndarray:
    is_simple = len(places) == 1 and array.flags.c_contiguous
    taken = array.take(places[0], 0) if is_simple else array[places]
    if runs is None:
        return taken
    starts, stops = runs
    sums = np.zeros((len(starts), *taken.shape[1:]), taken.dtype)
    owners = np.repeat(np.arange(len(sums)), stops - starts)
    skipped = stops - np.cumsum(stops - starts)  # by the gaps up to each run
    with np.errstate(all="ignore"):
        np.add.at(sums, owners, taken[np.arange(len(owners)) + skipped[owners]])
    return sums


def _on_gpu(array: Any, places: Places, runs: Runs) -> Any:
    if array.dtype.kind == "c":
        parts = (_on_gpu(view(array, part), places, runs) for part in (np.real, np.imag))
        return jobs.as_complex(parts, array.dtype)
    device = array.device
    starts, stops = map(device.mirror, runs or vectors.spans(vectors.edges(array, places[0].size)))
    shifts = vectors.weighted_sum([*map(device.mirror, places)], array.strides[: len(places)])
    job = _adding_runs(array.dtype, len(places), array.ndim)
    return jobs.run(job, (array, shifts, starts, stops, None))


@lru_cache(maxsize=256)
def _adding_runs(dtype: np.dtype, indexed: int, ndim: int) -> Job:
    inner = tuple(range(indexed - ndim, 0))
    for_each_run = (-len(inner) - 1,)
    inputs = {
        "array": Input(0, dtype, (*[None] * indexed, *inner)),
        "shifts": Input(1, INDEX, (None,)),
        "start": Input(2, INDEX, for_each_run),
        "stop": Input(3, INDEX, for_each_run),
    }
    return Job.named(Program(_add_runs), dtype, inputs, {"total": Output(dtype)}, row=inner[-1:])


def _add_runs(row: Row) -> None:
    def total() -> Any:
        start, dtype, before = row.read("start"), row.inputs["array"].dtype, row.builder.block
        with counting(start, row.read("stop")) as i:
            term = row.read("array", row.read("shifts", i * INDEX.itemsize))
            with row.builder.goto_block(before):
                result = Variable(term.like(0).spread(term.width, len(term.parts)))
            result.set(where(i == start, term, cast(result.get() + term, dtype)))
        return result.get()

    row.store(total, "total")


def canonical(name: str, entries: Entries) -> Entries:
    """Duplicates are added in order and in their own type, as they are in a dense copy."""
    if entries.pattern.is_canonical:
        return entries
    pattern, order, starts = entries.pattern.canonical()
    runs = None if starts is None else vectors.spans(starts)
    return Entries(pattern, gather(name, entries.values, (order,), runs), is_borrowed=False)


def distinct(name: str, array: Any, entries: Entries) -> Entries:
    """Gives entries with no cell stored twice. Only SciPy's arrays may stay out of order."""
    pattern = entries.pattern
    is_tidy = pattern.is_canonical or (is_scipys(array) and not pattern.has_duplicates())
    return entries if is_tidy else canonical(name, entries)


def with_twins(
    name: str, array: Any, others: Iterable[Any], take: Callable[[], Entries]
) -> tuple[Entries, dict[int, Any]]:
    """Gives the entries that `take` finds, and by `id` the values of any `others` on those cells.

    On a GPU their indices are compared during the array's own check, and need no other.
    """
    glanced = {id(other): glance(name, other) for other in others if other is not array}
    own: Any = any(glanced.values()) and glance(name, array)
    comparisons = {
        key: (theirs.values, own.pattern.comparison(theirs.pattern))
        for key, theirs in glanced.items()
        if own
        and theirs
        and theirs.shape == own.shape
        and are_together(own.pattern, theirs.pattern)
    }
    entries = take()
    if not (entries.is_borrowed and isinstance(entries.pattern, DevicePattern)):  # they have moved
        return entries, {}
    return entries, {key: values for key, (values, is_same) in comparisons.items() if is_same()}


def as_dense(name: str, label: str, value: Any) -> Any:
    """Gives an array that a kernel can be lent."""
    if is_stored_sparsely(value) or np.ma.is_masked(value):
        raise TypeError(f"{name}: {label} must be a plain array, not a {type(value).__name__}")
    return value if memory.is_lent((value,)) else checks.as_rectangular(name, label, value)


def lined_up(name: str, operand: Any, entries: Entries) -> Any:
    """Gives a dense operand as an array, which must broadcast to the sparse array's shape."""
    array = as_dense(name, "an operand", operand)
    shape = tuple(array.shape)
    if not checks.broadcasts_to(shape, entries.shape):
        raise ValueError(
            f"{name}: shape {shape} must broadcast to the sparse array's {entries.shape}"
        )
    return array


def sample(name: str, operand: Any, entries: Entries) -> Any:
    """Gives the values of `operand`, dense or sparse, at the cells, which are `distinct`."""
    pattern, shape = entries.pattern, entries.shape
    if is_scalar(operand):
        return operand
    if not is_stored_sparsely(operand):
        return gather(name, lined_up(name, operand, entries), pattern.coordinates(), shape=shape)
    other, values, _ = theirs = take_apart(name, operand, Need.RANGE)
    if theirs.shape != shape:
        raise ValueError(f"{name}: the sparse arrays have shapes {theirs.shape} and {shape}")
    if other.shape != pattern.shape:
        raise ValueError(f"{name}: the sparse arrays must have equally many dense axes")
    if pattern.equals(other):
        return values
    if are_together(pattern, other):
        order, runs = find_cells(pattern, other)
    else:
        cells = pattern.on_host().coordinates(), other.on_host().coordinates()
        wanted, stored = sort_keys(pattern.shape, *cells)
        stored, order = sorted_with_order(stored)
        runs = np.searchsorted(stored, wanted, "left"), np.searchsorted(stored, wanted, "right")
    return gather(name, values, (order,), runs)


def check_out(name: str, out: Any, array: Any) -> None:
    if out is not None and out is not array:
        raise TypeError(f"{name}: with a sparse array, out must be that array itself, or None")


def finish(name: str, array: Any, entries: Entries, values: Any, out: Any = None) -> Any:
    """Gives the result with these `values`. With `out`, borrowed ones are already in place."""
    if out is not None and entries.is_borrowed:
        tensors.note_written(out)
        flag_order(out, entries.pattern)
        return out
    result = put_together(name, array, entries.pattern, values)
    if out is None:
        return result
    overwrite(out, result)
    return out
