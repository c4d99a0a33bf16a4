"""Moves stored values about, in whichever memory they are: sums duplicates, and samples."""

from typing import Any

import numpy as np

from .. import checks, dtypes
from ..containers import tensors
from ..containers.bound import is_scalar
from ..containers.kinds import is_on_gpu, is_sparse
from ..routing import Routine
from ..targets.device_array import as_array, view
from .libraries import Entries, overwrite, put_together, take_apart
from .pattern import Pattern, sort_keys, sorted_with_order


def gather(
    name: str, array: Any, places: tuple[np.ndarray, ...], starts: Any = None, shape: Any = None
) -> Any:
    """``array[places]``, or the sums of its runs between `starts`. First it spreads to `shape`."""

    def run(home: Any, array: Any, out: None) -> Any:
        array = as_array(array)
        if not dtypes.is_number(array.dtype):
            raise TypeError(f"{name}: an array has type {array.dtype}; it takes {dtypes.ACCEPTED}")
        if shape is not None and array.shape != shape:
            if not checks.broadcasts_to(array.shape, shape):
                raise ValueError(
                    f"{name}: shape {array.shape} must broadcast to the sparse array's {shape}"
                )
            array = view(array, lambda a: np.broadcast_to(a, shape))
        return home.gather(array, places, starts)

    # Where the data lives, since this only moves it.
    return Routine(name, run)(array, target="cuda" if is_on_gpu(array) else "cpu")


def canonical(name: str, entries: Entries) -> Entries:
    """Duplicates are added in order and in their own type, as they are in a dense copy."""
    if entries.pattern.is_canonical:
        return entries
    pattern, order, starts = entries.pattern.canonical()
    return Entries(pattern, gather(name, entries.values, (order,), starts), is_borrowed=False)


def sample(name: str, operand: Any, model: Any, pattern: Pattern) -> Any:
    """The values of `operand`, dense or sparse, at each cell of `pattern`, which is `model`'s."""
    shape = tuple(model.shape)
    if is_scalar(operand):
        return operand
    if not is_sparse(operand):
        return gather(name, operand, pattern.coordinates(), shape=shape)
    other, values, _ = take_apart(name, operand)
    if tuple(operand.shape) != shape or other.shape != pattern.shape:
        raise ValueError(
            f"{name}: the sparse arrays have shapes {tuple(operand.shape)} and {shape}"
        )
    if pattern.equals(other):
        return values
    wanted, stored = sort_keys(pattern.shape, pattern.coordinates(), other.coordinates())
    stored, order = sorted_with_order(stored)
    first, last = (np.searchsorted(stored, wanted, side) for side in ("left", "right"))
    starts = np.concatenate([[0], np.cumsum(last - first)])
    places = np.arange(starts[-1]) + np.repeat(first - starts[:-1], last - first)
    return gather(name, values, (order[places],), starts)


def check_out(name: str, out: Any, array: Any) -> None:
    if out is not None and out is not array:
        raise TypeError(f"{name}: with a sparse array, out must be that array itself, or None")


def finish(name: str, array: Any, entries: Entries, values: Any, out: Any) -> Any:
    """The result with these `values`. With `out`, borrowed ones have been written in place."""
    if out is not None and entries.is_borrowed:
        tensors.note_written(out)
        return out
    result = put_together(name, array, entries.pattern.owned(), values)
    if out is None:
        return result
    overwrite(out, result)
    return out
