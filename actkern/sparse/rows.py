"""A softmax over each row's stored values."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from .. import dtypes
from ..annotations import Array, Target
from ..arrays.kinds import is_sparse
from ..calls import jobs, rows
from ..containers import memory
from ..kernels import softmax as programs
from ..lanes.row import Program
from ..lanes.values import INDEX
from ..targets.choice import check_target, default_target, require
from ..targets.job import Input, Job, Output, Values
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
    return _by_rows("sparse.softmax", programs.softmax, {"A": A}, scale, target)


def softmax_bwd(dY: Array, Y: Array, *, scale: float = 1, target: Target = None) -> Array:
    """The gradient of `softmax`, from its output and on its pattern. `dY` is dense or sparse."""
    return _by_rows("sparse.softmax_bwd", programs.softmax_bwd, {"dY": dY, "Y": Y}, scale, target)


def _by_rows(
    name: str, program: Callable[..., None], given: dict[str, Any], scale: Any, target: Any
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

    target = target or default_target.get()
    if target is not None:
        check_target(name, target)
    require(name, target)

    def run(values: Values) -> Any:
        *arrays, scale, _ = values
        result = rows.float_type(name, dict(zip(given, arrays, strict=True)))
        rows.check_scalar(name, "scale", scale)
        longest = 1 << int(np.diff(pointers).max(initial=1)).bit_length()
        job = _job(program, len(arrays), result, longest, target)
        return jobs.run(job, (*arrays, scale, pointers[:-1], pointers[1:], None))

    scale = np.asarray(scale) if isinstance(scale, list | tuple) else scale
    values = memory.lend(name, run, (*operands, scale, None), target)
    if order is not None:
        undo = np.empty_like(order)
        undo[order] = np.arange(len(order))
        values = gather(name, values, (undo,))
    return finish(name, array, entries, values, None)


@lru_cache(maxsize=256)
def _job(program: Any, count: int, result: np.dtype, longest: int, target: Target) -> Job:
    """Each row is the whole array, with its own start and stop."""
    compute, scores = dtypes.compute_type(result), programs.Scores(scale=count, span=count + 1)
    inputs = [*(Input(i, result) for i in range(count)), Input(count, compute)]
    inputs += [Input(count + i, INDEX, (-2,)) for i in (1, 2)]
    options: dict[str, Any] = {"row": (-1,), "limits": True, "longest": longest}
    return Job(
        Program(program, scores=scores),
        compute,
        tuple(inputs),
        (Output(result, (-1,)),),
        target,
        **options,
    )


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
