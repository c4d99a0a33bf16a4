"""PyTorch's CPU tensors, as NumPy views of the same memory."""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from itertools import compress
from operator import attrgetter
from typing import Any

import numpy as np

from ..arrays import tensors
from ..dtypes import is_bfloat16
from ..targets.cpu import runtime
from ..targets.cpu.views import Lender, define_viewer, describer
from ..targets.job import Plan, Values, spread_out

Viewer = Callable[[Values], Values | None]


@cache
def viewer(*expected: str) -> Viewer:
    """Gives what puts a view in place of each tensor among a call's values, or else gives None.

    Each tensor must have memory on the host, and be all that is `expected`. A "constant" one does
    not require grad, and a "strided" one is dense. A "plain" one has its values in its memory: it
    is not lazily negated, and not complex, since it might then be lazily conjugated.
    """
    torch = sys.modules["torch"]
    tensors.check_version(torch)
    expectations = {
        "plain": (torch.Tensor.is_neg, False),
        "strided": (attrgetter("layout"), torch.strided),
        "constant": (attrgetter("requires_grad"), False),
    }
    dtypes = {
        own: dtype
        for own in [*vars(torch).values()]
        if type(own) is torch.dtype and (dtype := tensors.known_type(own)) is not None
        if dtype.kind != "c" or "plain" not in expected
    }
    chosen = tuple(expectations[name] for name in expected)
    lender = Lender(torch.Tensor, describer(torch.Tensor), attrgetter("dtype"), dtypes, chosen)
    return runtime.method(define_viewer)(lender)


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
    if (views := viewer()((tensor,))) is None:
        raise TypeError(f"{op}: the tensor has no memory of its own")
    return views[0]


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
    return _finisher(out)(result, out)


def _finisher(sample: Any) -> Callable[[Any, Any], Any]:
    """For an `out` like this one, gives ``finish(result, out)``, which ends a call on views."""
    outputs = sample if type(sample) is tuple else (sample,)
    if all(output is None for output in outputs):
        return lambda result, out: from_numpy(result)
    are_tensors = [*map(tensors.is_tensor, outputs)]
    note_written = sys.modules["torch"]._C._increment_version  # so that autograd notices

    def finish(result: Any, out: Any) -> Any:
        outputs = out if type(out) is tuple else (out,)
        note_written(compress(outputs, are_tensors))
        return out if len(outputs) > 1 else outputs[0]

    return finish


def plan_for_ordinary(
    positions: Sequence[int],
    out: Any,
    run: Plan,
    general: Plan,
    following: Callable[[], Plan],
    on_gpu: Callable[[], Plan],
) -> Plan:
    """Plans a call with tensors at these positions and such an `out`, asking the fewest questions.

    On the CPU it does what `on_views` does with `run`. `on_gpu` gives the plan for a GPU,
    `following` gives that for autograd, and `general` takes whatever is unusual.
    """
    torch, is_watched = sys.modules["torch"], tensors.watcher()
    wrap, is_grad_on = torch.from_numpy, torch.is_grad_enabled
    view_any, view_constants = viewer("plain"), viewer("constant", "plain")
    first, finish = positions[0], _finisher(out)

    def without_views(values: Values, otherwise: Callable[[], Plan]) -> Any:
        if is_grad_on():
            flat = spread_out(values)
            for position in positions:
                if flat[position].requires_grad:
                    return following()(values) if values[-1] is None else general(values)
        return general(values) if is_watched() else otherwise()(values)

    def unusual() -> Plan:
        """PyTorch takes 40 microseconds to refuse a sparse tensor, so from now on we ask first."""
        nonlocal view_any, view_constants
        view_any = viewer("strided", "plain")
        view_constants = viewer("constant", "strided", "plain")
        return general

    def plan(values: Values) -> Any:
        nonlocal wrap
        if values[first].is_cuda:
            return without_views(values, on_gpu)
        views = view_constants(values) if is_grad_on() else view_any(values)
        if views is None or is_watched():
            return without_views(values, unusual)
        result = run(views)
        if values[-1] is not None:
            return finish(result, values[-1])
        try:
            return wrap(result)
        except TypeError:  # a tuple, a scalar or bfloat16; this refusal is too slow to repeat
            wrap = from_numpy
        return from_numpy(result)

    return plan
