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
from ..targets.job import Plan, Values, spread_out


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
    """Gives a result, or each of a tuple of them, as a tensor over the same memory."""
    torch = sys.modules["torch"]
    if type(result) is tuple:
        return tuple([from_numpy(part) for part in result])
    if type(result) is not np.ndarray:
        if not isinstance(result, np.generic):
            return result  # another library's
        result = np.asarray(result)
    if result.dtype.kind == "V" and is_bfloat16(result.dtype):
        return torch.from_numpy(result.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(result)


def on_views(op: str, run: Plan, values: Values) -> Any:
    """``run(values)`` with each tensor as an ndarray, and each result as a tensor."""
    *arguments, out = values
    outputs = out if type(out) is tuple else (out,)
    for output in outputs:
        tensors.check_writable(op, output)
    views = {id(value): to_numpy(op, value) for value in (*arguments, *outputs)}
    written = (
        tuple(views[id(output)] for output in outputs) if type(out) is tuple else views[id(out)]
    )
    result = run((*[views[id(value)] for value in arguments], written))
    if all(output is None for output in outputs):
        return from_numpy(result)
    for output in outputs:
        tensors.note_written(output)
    return out if len(outputs) > 1 else outputs[0]


def plan_for_ordinary(
    positions: Sequence[int],
    run: Plan,
    general: Plan,
    following: Callable[[], Plan],
    on_gpu: Callable[[], Plan],
) -> Plan:
    """Plans a call with tensors at these positions, asking the fewest questions.

    On the CPU it does what `on_views` does with `run`. `on_gpu` gives the plan for a GPU,
    `following` gives that for autograd, and `general` takes whatever is unusual.
    """
    torch, view, is_watched = sys.modules["torch"], _viewer(), tensors.watcher()
    capsule, wrap, needs_grad = torch._C._to_dlpack, torch.from_numpy, torch.is_grad_enabled
    known_types, first, ndarray = dict[Any, np.dtype](), positions[0], np.ndarray

    def plan(values: Values) -> Any:
        out = values[-1]
        flat = values if out is None else spread_out(values)
        if needs_grad():
            for position in positions:
                if flat[position].requires_grad:
                    return following()(values) if out is None else general(values)
        if is_watched():
            return general(values)
        if flat[first].is_cuda:
            return on_gpu()(values)
        if out is not None:
            return general(values)
        views = [*values]
        for position in positions:
            tensor = values[position]
            try:
                array = (
                    None if tensor.is_neg() else view(capsule(tensor), known_types[tensor.dtype])
                )
            except KeyError:
                array, dtype = None, tensors.known_type(tensor.dtype)
                if dtype is not None and dtype.kind != "c":
                    known_types[tensor.dtype] = dtype
            except (RuntimeError, BufferError):  # it is sparse, or wrapped by a transform
                array = None
            if array is None:
                return general(values)
            views[position] = array
        result = run(tuple(views))
        # The type is asked first, since an exception from PyTorch would take 40 microseconds.
        if type(result) is ndarray and result.dtype.kind != "V":
            return wrap(result)
        if type(result) is not tuple:
            return from_numpy(result)
        results = []
        for part in result:
            is_usual = type(part) is ndarray and part.dtype.kind != "V"
            results.append(wrap(part) if is_usual else from_numpy(part))
        return tuple(results)

    return plan
