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
    return view_of(op, tensor)


def view_of(op: str, tensor: Any) -> np.ndarray:
    """Does `to_numpy` for a dense CPU tensor that is known to be readable."""
    dtype = tensors.numpy_type(op, tensor.dtype)
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    if (array := _viewer()(sys.modules["torch"]._C._to_dlpack(tensor), dtype)) is None:
        raise TypeError(f"{op}: the tensor has no memory of its own")
    return array


def from_numpy(result: Any) -> Any:
    """Gives a result, or each of a tuple of them, as a tensor over the same memory."""
    if type(result) is tuple:
        return tuple(map(from_numpy, result))
    torch = sys.modules["torch"]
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
    has_met_others = False  # PyTorch takes 40 microseconds to refuse one, so from then on we ask

    def with_grad(values: Values) -> Any:
        return following()(values) if values[-1] is None else general(values)

    def elsewhere(values: Values) -> Any:
        if needs_grad():
            flat = spread_out(values)
            for position in positions:
                if flat[position].requires_grad:
                    return with_grad(values)
        return general(values) if is_watched() else on_gpu()(values)

    def plan(values: Values) -> Any:
        nonlocal has_met_others
        if values[first].is_cuda:
            return elsewhere(values)
        out, views = values[-1], [*values]
        if type(out) is tuple:
            return general(values)
        for position in positions:
            tensor = values[position]
            if tensor.requires_grad and needs_grad():
                return with_grad(values)
            if tensor.is_neg() or (has_met_others and tensor.layout is not torch.strided):
                return general(values)
            try:
                views[position] = array = view(capsule(tensor), known_types[tensor.dtype])
            except KeyError:
                array, dtype = None, tensors.known_type(tensor.dtype)
                if dtype is not None and dtype.kind != "c":
                    known_types[tensor.dtype] = dtype
            except (RuntimeError, BufferError):  # it is sparse, or wrapped by a transform
                array, has_met_others = None, True
            if array is None:
                return general(values)
        if is_watched():
            return general(values)
        result = run(tuple(views))
        if out is not None:
            tensors.note_written(out)
            return out
        # The type is asked first, since an exception from PyTorch would take 40 microseconds.
        is_usual = type(result) is ndarray and result.dtype.kind != "V"
        return wrap(result) if is_usual else from_numpy(result)

    return plan
