"""PyTorch's CPU tensors, as NumPy views of the same memory."""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ..arrays import tensors
from ..dtypes import is_bfloat16
from ..targets.cpu import runtime
from ..targets.cpu.capsules import define_viewer
from ..targets.job import Plan, Values


@cache
def _viewer() -> Callable[[Any, np.dtype], np.ndarray | None]:
    return runtime.method(define_viewer)(None)


def to_numpy(op: str, value: Any) -> Any:
    """Not by `Tensor.numpy`, after which the tensor could never be resized."""
    if not tensors.is_tensor(value):
        return value
    tensor, torch = tensors.resolved(op, value), sys.modules["torch"]
    if not tensor.is_cpu or tensor.layout != torch.strided:
        raise TypeError(f"{op}: it takes dense CPU tensors, not {value.layout} on {value.device}")
    dtype = tensors.numpy_type(op, tensor.dtype)
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    if (array := _viewer()(torch._C._to_dlpack(tensor), dtype)) is None:
        raise TypeError(f"{op}: the tensor has no memory of its own")
    return array


def from_numpy(result: Any) -> Any:
    torch = sys.modules["torch"]
    if type(result) is tuple:
        return tuple(map(from_numpy, result))
    if type(result) is not np.ndarray and not isinstance(result, np.generic):
        return result  # another library's
    array = np.asarray(result)
    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def on_views(op: str, run: Plan, values: Values) -> Any:
    """``run(values)`` with each tensor as an ndarray, and each result as a tensor."""
    *arguments, out = values
    outputs = out if type(out) is tuple else (out,)
    for each in outputs:
        tensors.check_writable(op, each)
    views = {id(value): to_numpy(op, value) for value in (*arguments, *outputs)}
    written = tuple(views[id(each)] for each in outputs) if type(out) is tuple else views[id(out)]
    result = run((*[views[id(value)] for value in arguments], written))
    if all(each is None for each in outputs):
        return from_numpy(result)
    for each in outputs:
        tensors.note_written(each)
    return out if len(outputs) > 1 else outputs[0]


def plan_for_ordinary(positions: Sequence[int], run: Plan, general: Plan, followed: Plan) -> Plan:
    """For tensors at these positions and no `out`: `on_views`, with the fewest questions."""
    torch, view = sys.modules["torch"], _viewer()
    capsule, wrap, needs_grad = torch._C._to_dlpack, torch.from_numpy, torch.is_grad_enabled
    is_watched, known, ndarray = tensors.watcher(), dict[Any, np.dtype](), np.ndarray

    def plan(values: Values) -> Any:
        views = [*values]
        for position in positions:
            tensor = values[position]
            if tensor.requires_grad and needs_grad():
                return followed(values)
            if tensor.is_cuda or tensor.is_neg():
                return general(values)
            try:
                views[position] = array = view(capsule(tensor), known[tensor.dtype])
            except KeyError:
                if (dtype := tensors.known_type(tensor.dtype)) is not None and dtype.kind != "c":
                    known[tensor.dtype] = dtype
                array = None
            except (RuntimeError, BufferError):  # it is sparse, or wrapped by a transform
                array = None
            if array is None:
                return general(values)
        if is_watched():
            return general(values)
        result = run(tuple(views))
        # Asked first, since an exception from PyTorch would take 40 microseconds.
        is_usual = type(result) is ndarray and result.dtype.kind != "V"
        return wrap(result) if is_usual else from_numpy(result)

    return plan
