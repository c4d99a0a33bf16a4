"""A softmax over each row's stored values."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .. import dtypes
from ..annotations import Array, Target
from ..containers.kinds import is_sparse
from ..kernels import normalisation
from ..routing import Routine
from ..row_arguments import float_operands, rounded_scale
from ..targets.device_array import view
from ..targets.row import Row, RowKernel
from .entries import canonical, finish, gather, sample
from .libraries import take_apart
from .pattern import Pattern


def softmax(A: Array, *, scale: float = 1, target: Target = None) -> Array:
    """The softmax of ``scale * A`` over each row's stored values. Other cells take no part.

    >>> import scipy.sparse
    >>> softmax(scipy.sparse.csr_array([[2.0, 0.0, 2.0], [0.0, 0.0, 0.0]])).toarray()
    array([[0.5, 0. , 0.5],
           [0. , 0. , 0. ]])
    """
    return _by_rows("sparse.softmax", normalisation.softmax, {"A": A}, scale, target)


def softmax_bwd(dY: Array, Y: Array, *, scale: float = 1, target: Target = None) -> Array:
    """The gradient of `softmax`, from its output and on its pattern. `dY` is dense or sparse."""
    return _by_rows(
        "sparse.softmax_bwd", normalisation.softmax_bwd, {"dY": dY, "Y": Y}, scale, target
    )


def _by_rows(
    name: str, program: Callable[[Row], None], given: dict[str, Any], scale: float, target: Target
) -> Any:
    *others, array = given.values()
    if not is_sparse(array):
        raise TypeError(
            f"{name}: {[*given][-1]} must be a sparse array, not {type(array).__name__}"
        )
    entries = canonical(name, take_apart(name, array))
    pattern = entries.pattern
    if len(pattern.shape) != array.ndim:
        raise TypeError(f"{name}: every axis must be sparse")
    operands = [*(sample(name, other, array, pattern) for other in others), entries.values]
    order, pointers = _rows_of(pattern)
    if order is not None:
        operands = [gather(name, a, (order,)) if np.ndim(a) else a for a in operands]

    def run(home: Any, *arguments: Any) -> Any:
        arrays, storage = float_operands(name, dict(zip(given, arguments, strict=False)))
        compute, count = dtypes.compute_type(storage), int(pointers[-1])
        factor, out = rounded_scale(name, scale, compute), home.empty((count,), storage)
        # Each row is the whole array, with its own start and stop.
        spread = partial(_repeated, shape=(len(pointers) - 1, count))
        inputs = [view(each, spread) for each in arrays.values()]
        kernel = RowKernel(
            program, compute, tuple(dtypes.native(each.dtype) for each in inputs), storage
        )
        if count:
            home.run_rows(kernel, inputs, (pointers[:-1], pointers[1:]), factor, view(out, spread))
        return out

    values = Routine(name, run)(*operands, target=target)
    if order is not None:
        undo = np.empty_like(order)
        undo[order] = np.arange(len(order))
        values = gather(name, values, (undo,))
    return finish(name, array, entries, values, None)


def _repeated(values: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    return as_strided(
        values.view(f"V{values.itemsize}"), shape, (0, *(values.strides or [0]))
    ).view(values.dtype)


def _rows_of(pattern: Pattern) -> tuple[np.ndarray | None, np.ndarray]:
    """The order that brings each row's entries together, unless they are, and where rows start."""
    if pattern.format == "csr":
        return None, pattern.indices[0]
    *leading, last = pattern.coordinates()
    order = np.argsort(leading[0], kind="stable") if pattern.format == "csc" else None
    starts = np.zeros(len(last) + 1, bool)
    starts[[0, -1]] = True
    for axis in leading:
        starts[1:-1] |= np.diff(axis if order is None else axis[order]) != 0
    return order, np.flatnonzero(starts)
