"""What `torch.compile` sees of a call: one custom op, with the rest of the call as its text."""

import pickle
from base64 import b64decode, b64encode
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch._dynamo.eval_frame import set_code_exec_strategy
from torch._dynamo.types import FrameAction, FrameExecStrategy

from ..arrays.tensors import numpy_type, torch_type
from ..calls.entry import CALLABLES
from ..calls.jobs import as_tuple
from . import autograd
from .autograd import Call

CONSTANTS = (bool, int, float, str, tuple, type(None), torch.dtype)
_gives_tuple: dict[str, bool] = {}


def traced(token: str, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Dynamo follows this in place of the function that has the `token`."""
    values = [*arguments, *keywords.values()]
    is_known = all(isinstance(each, (Tensor, *CONSTANTS)) for each in values)
    tensors = [each for each in values if isinstance(each, Tensor)]
    if is_known and tensors and all(each.layout == torch.strided for each in tensors):
        return _in_graph(token, *arguments, **keywords)
    _leave_alone(token)
    torch._dynamo.graph_break()  # after which Python makes the call itself
    return CALLABLES[token](*arguments, **keywords)


@torch.compiler.assume_constant_result
def _leave_alone(token: str) -> None:
    """Or Dynamo would try to compile the frames of that call."""
    subject = CALLABLES[token]
    entry = getattr(subject, "func", type(subject).__call__)
    set_code_exec_strategy(entry.__code__, FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP))


@torch.compiler.allow_in_graph
def _in_graph(token: str, /, *arguments: Any, **keywords: Any) -> Any:
    op = CALLABLES[token].as_op()
    given = {
        k: _constant(v) for k, v in op.__signature__.bind(*arguments, **keywords).arguments.items()
    }
    out, declared = given.pop("out", None), op.__signature__.parameters
    values = tuple(given.pop(name, declared[name].default) for name in op.rules.arguments)
    call, tensors = Call.of(token, values, given)
    if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
        op.check_differentiable(given)
    results = forward(tensors, text := b64encode(pickle.dumps(call)).decode())
    if out is None:
        return tuple(results) if _gives_tuple[text] else results[0]
    for array, y in zip(as_tuple(out), results, strict=True):
        is_masked = "where" in given and op.rules.definition
        array.copy_(torch.where(given["where"], y, array) if is_masked else y)
    return out


def _constant(value: Any) -> Any:
    if type(value) in (tuple, torch.Size):
        return tuple(map(_constant, value))
    kind = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}.get(type(value))
    return kind(value) if kind else value


@lru_cache(maxsize=1024)
def _decoded(text: str) -> Call:
    return pickle.loads(b64decode(text))


def _call(text: str) -> Call:
    """With the function as it is now, so that a formula is never stale."""
    call = _decoded(text)
    return call._replace(op=CALLABLES[call.op].as_op())


@torch.library.custom_op("actkern::forward", mutates_args=())
def forward(tensors: Sequence[Tensor], text: str) -> list[Tensor]:
    y = _call(text).forward([each.detach() for each in tensors])
    _gives_tuple[text] = type(y) is tuple
    return [each.contiguous() for each in as_tuple(y)]


@forward.register_fake
def _forward_shapes(tensors: Sequence[Tensor], text: str) -> list[Tensor]:
    """From a call on tiny arrays, in which the same sizes are equal."""
    sizes: list[Any] = [0, 1]

    def small(size: Any) -> int:
        sizes.extend([size] * (size not in sizes))
        return sizes.index(size)

    call = _call(text)
    arrays = [
        np.full([*map(small, x.shape)], x.is_floating_point(), numpy_type("compile", x.dtype))
        for x in tensors
    ]
    y = call._replace(options={**call.options, "target": "cpu"}).forward(arrays)
    _gives_tuple[text], device = type(y) is tuple, max(tensors, key=Tensor.dim).device
    return [
        torch.empty([sizes[n] for n in each.shape], dtype=torch_type(each.dtype), device=device)
        for each in as_tuple(y)
    ]


@torch.library.custom_op("actkern::backward", mutates_args=())
def backward(
    dys: Sequence[Tensor],
    tensors: Sequence[Tensor],
    ys: Sequence[Tensor],
    wanted: Sequence[int],
    text: str,
) -> list[Tensor]:
    plain = [[each.detach() for each in group] for group in (dys, tensors, ys)]
    pairs = zip(_call(text).backward(*plain, wanted), (tensors[i] for i in wanted), strict=True)  # type: ignore[call-arg]
    return [slope.sum_to_size(x.shape).to(x.dtype).contiguous() for slope, x in pairs]


@backward.register_fake
def _backward_shapes(dys: Any, tensors: Any, ys: Any, wanted: Any, text: str) -> list[Tensor]:
    return [tensors[i].new_empty(tensors[i].shape) for i in wanted]


class Opaque(NamedTuple):
    text: str

    def backward(self, *groups: Any) -> list[Tensor]:
        return backward(*map(list, groups), self.text)


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    tensors, text = inputs
    ctx.needs = [each.requires_grad for each in tensors]
    autograd.save(ctx, Opaque(text), tensors, output, _call(text).op.is_differentiated_from_result)


forward.register_autograd(
    lambda ctx, dys: (autograd.gradients(ctx, dys, ctx.needs), None), setup_context=_save
)
