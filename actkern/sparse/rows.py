"""A softmax over each row's stored values."""

from collections.abc import Callable
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np

from .. import dtypes
from ..annotations import Array, Target
from ..arrays.device_array import DeviceArray
from ..arrays.kinds import is_on_gpu
from ..arrays.tensors import needs_grad
from ..calls import jobs, rows
from ..containers import memory
from ..kernels import softmax as programs
from ..lanes.row import Program
from ..lanes.values import INDEX
from ..targets.choice import chosen
from ..targets.job import Input, Job, Output, Values
from . import vectors
from .entries import distinct, finish, gather, sample, with_twins
from .libraries import check_sparse, take_apart
from .pattern import Need, Pattern, once


def softmax(A: Array, *, scale: float = 1, target: Target = None) -> Array:
    """The softmax of ``scale * A`` over each row's stored values. Other cells take no part.

    >>> import scipy.sparse
    >>> softmax(scipy.sparse.csr_array([[2.0, 0.0, 2.0], [0.0, 0.0, 0.0]])).toarray()
    array([[0.5, 0. , 0.5],
           [0. , 0. , 0. ]])
    """
    if needs_grad(A):
        from . import autograd  # here, since it imports PyTorch

        return autograd.softmax("sparse.softmax", A, scale, target)
    return _by_rows("sparse.softmax", programs.softmax, {"A": A}, scale, target)


def softmax_bwd(dY: Array, Y: Array, *, scale: float = 1, target: Target = None) -> Array:
    """The gradient of `softmax`, from its output and on its pattern. `dY` is dense or sparse."""
    return _by_rows("sparse.softmax_bwd", programs.softmax_bwd, {"dY": dY, "Y": Y}, scale, target)


def _by_rows(
    name: str, program: Callable[..., None], given: dict[str, Any], scale: Any, target: Any
) -> Any:
    *others, array = given.values()
    check_sparse(name, [*given][-1], array)
    entries, twins = with_twins(
        name, array, others, lambda: distinct(name, array, take_apart(name, array, Need.COPY))
    )
    if entries.values.ndim != 1:
        raise TypeError(f"{name}: every axis must be sparse")
    operands = [twins[id(a)] if id(a) in twins else sample(name, a, entries) for a in others]
    operands.append(entries.values)
    pattern, target = entries.pattern, chosen(name, target)
    runs_on_gpu = target == "cuda" or (target is None and is_on_gpu(entries.values))
    (_, order), (spans, most) = pattern.rows(), _spans(pattern, runs_on_gpu)
    if order is not None:
        operands = [gather(name, a, (order,)) if np.ndim(a) else a for a in operands]

    def run(values: Values) -> Any:
        *arrays, scale, _ = values
        result = rows.float_type(name, dict(zip(given, arrays, strict=True)))
        rows.check_scalar(name, "scale", scale)
        stored = arrays[-1]
        place = stored.device.mirror if type(stored) is DeviceArray else np.asarray
        job = _job(program, result, tuple(spans), 1 << most.bit_length(), target)
        return jobs.run(job, (*arrays, scale, *map(place, spans.values()), None))

    scale = np.asarray(scale) if isinstance(scale, list | tuple) else scale
    values = memory.lend(name, run, (*operands, scale, None), target)
    if order is not None:
        values = gather(name, values, (_back_from_rows(pattern),))
    return finish(name, array, entries, values, None)


@once
def _back_from_rows(pattern: Pattern) -> Any:
    return vectors.inverse(pattern.rows()[1])


@once
def _spans(pattern: Pattern, runs_on_gpu: bool) -> tuple[dict[str, Any], int]:
    """Gives where each row lies, or on a GPU each piece of one, and the longest's length."""
    pointers = pattern.rows()[0]
    is_hidden = type(pointers) is DeviceArray
    most = pattern.count if is_hidden else int(np.diff(pointers).max(initial=1))
    if runs_on_gpu and most > vectors.GPU_PIECE:
        return vectors.pieces(pointers, pattern.count, vectors.GPU_PIECE), vectors.GPU_PIECE
    start, stop = vectors.spans(pointers)
    return {"start": start, "stop": stop}, most


@lru_cache(maxsize=256)
def _job(
    program: Any, dtype: np.dtype, spans: tuple[str, ...], longest: int, target: Target
) -> Job:
    """Each row is the whole array, with its own start and stop."""
    arrays, result = (("x",), "y") if program is programs.softmax else (("dy", "y"), "dx")
    compute, position = dtypes.compute_type(dtype), count()
    inputs = {name: Input(next(position), dtype) for name in arrays}
    inputs["scale"] = Input(next(position), compute)
    inputs |= {name: Input(next(position), INDEX, (-2,)) for name in spans}
    outputs = {result: Output(dtype, (-1,))}
    fields: dict[str, Any] = {"target": target, "row": (-1,), "limits": True, "longest": longest}
    return Job.named(Program(program), compute, inputs, outputs, joins="piece" in spans, **fields)
