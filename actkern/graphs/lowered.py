"""The two custom ops that a compiler runs for a call: its forward pass and its backward pass.

Each is told the layouts of its results, so it needs no shape function of its own. All that it
computes follows from its arguments, so no cache of compiled graphs can serve a stale one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..calls.jobs import as_tuple
from ..containers import autocast
from ..containers.autograd import refuse_second_derivatives
from . import layouts, stored
from .differentiated import differentiated
from .layouts import Layout
from .stored import Inputs


def lower(text: str, inputs: Inputs) -> list[Tensor]:
    """Traces the call that is stored as `text`."""
    chosen = autocast.chosen_types(*stored.decode(text).filled(inputs, layouts.some_number))
    for option, dtype in chosen.items():
        text = stored.with_option(text, option, dtype)
    call = stored.decode(text).filled(inputs, layouts.some_number)
    is_followed = torch.is_grad_enabled()
    wanted = [i for i, tensor in enumerate(inputs.tensors) if is_followed and tensor.requires_grad]
    if not wanted:
        rest: Any = inputs.integers, text, [], *layouts.pack(layouts.of_results(call, call.op))
        if torch.compiler.is_exporting():
            return decomposed(inputs.tensors, *rest)
        op = forward_with_host if _are_mixed(inputs.tensors) else forward
        return op(_detached(inputs.tensors), *rest)
    outputs = layouts.of_results(call, differentiated(text, tuple(wanted)).forward)
    return [*Followed.apply(text, wanted, outputs, inputs.integers, *inputs.tensors)]


class Followed(torch.autograd.Function):
    """Ties the two ops together."""

    @staticmethod
    def forward(
        context: Any,
        text: str,
        wanted: list[int],
        declared: list[Layout],
        integers: list[Any],
        *tensors: Tensor,
    ) -> tuple[Tensor, ...]:
        context.are_mixed = _are_mixed(tensors)
        op = forward_with_host if context.are_mixed else forward
        outputs = op(_detached(tensors), integers, text, wanted, *layouts.pack(declared))
        results = outputs[: stored.decode(text).op.rules.results]
        context.call, context.count = (integers, text, wanted), len(tensors)
        context.gradients = layouts.pack([Layout.of(tensors[i]) for i in wanted])
        context.save_for_backward(*differentiated(text, tuple(wanted)).saved(tensors, outputs))
        context.set_materialize_grads(False)
        context.mark_non_differentiable(*[y for y in results if not y.is_floating_point()])
        return tuple(results)

    @staticmethod
    def backward(context: Any, *dys: Tensor | None) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        saved, wanted = _detached(context.saved_tensors), context.call[-1]
        given = sum(dy is not None for dy in dys)
        gradients = {}
        if given:
            op = backward_with_host if given > 1 or context.are_mixed else backward
            tensors, outputs = saved[: context.count], saved[context.count :]
            slopes = op(_detached(dys), tensors, outputs, *context.call, *context.gradients)
            gradients = dict(zip(wanted, slopes, strict=True))
        return None, None, None, None, *[gradients.get(i) for i in range(context.count)]


def _forward(
    tensors: Sequence[Tensor],
    integers: Sequence[int],
    text: str,
    wanted: Sequence[int],
    sizes: Sequence[int],
    layout_text: str,
) -> list[Tensor]:
    """Gives the results. If any gradient is `wanted`, the statistics that it needs follow them."""
    call = stored.decode(text).filled(Inputs(tensors, integers)).with_new_out()
    op = differentiated(text, tuple(wanted)).forward if wanted else call.op
    with torch._C._DisableAutocast():  # the text has its effect already
        outputs = op.run(*call.gathered())
    pairs = zip(layouts.unpack(sizes, layout_text), as_tuple(outputs), strict=True)
    return [layout.imposed_on(output) for layout, output in pairs]


def _backward(
    dys: Sequence[Tensor | None],
    tensors: Sequence[Tensor | None],
    outputs: Sequence[Tensor | None],
    integers: Sequence[int],
    text: str,
    wanted: Sequence[int],
    sizes: Sequence[int],
    layout_text: str,
) -> list[Tensor]:
    """Gives the gradients of the `wanted` tensors. What was not saved is None."""
    passes, declared = differentiated(text, tuple(wanted)), layouts.unpack(sizes, layout_text)
    if sum(dy is not None for dy in dys) > 1:
        # A compiled graph gives zeros for a result that is not used, and 0 times NaN is NaN.
        dys = [dy if dy is not None and dy.any() else None for dy in dys]
        if all(dy is None for dy in dys):
            return [layout.empty().zero_() for layout in declared]
    with torch._C._DisableAutocast():
        slopes = passes.backward(dys, Inputs(tensors, integers), outputs)
    return [
        layout.imposed_on(slope.sum_to_size(layout.shape).to(layout.dtype))
        for layout, slope in zip(declared, slopes, strict=True)
    ]


def _as_declared(*arguments: Any) -> list[Tensor]:
    return [layout.empty() for layout in layouts.unpack(*arguments[-2:])]


def _are_mixed(tensors: Sequence[Tensor]) -> bool:
    """Tells whether a call on a GPU reads a number from a tensor on the CPU."""
    return len({tensor.is_cpu for tensor in tensors}) > 1


def _detached(tensors: Sequence[Tensor | None]) -> list[Tensor | None]:
    return [None if tensor is None else tensor.detach() for tensor in tensors]


def _registered(name: str, function: Callable[..., list[Tensor]], *tags: torch.Tag) -> Any:
    """Autograd never meets these ops, so they do without the slow wrapper of `custom_op`."""
    schema = torch.library.infer_schema(function, mutates_args=())
    torch.library.define(f"actkern::{name}", schema, tags=(torch.Tag.needs_exact_strides, *tags))
    torch.library.impl(f"actkern::{name}", "default", function)
    torch.library.register_fake(f"actkern::{name}", _as_declared)
    return getattr(torch.ops.actkern, name).default


forward, backward = _registered("forward", _forward), _registered("backward", _backward)
# A CUDA graph would replay what these read on the host, so they stay out of one.
forward_with_host = _registered("forward_with_host", _forward, torch.Tag.cudagraph_unsafe)
backward_with_host = _registered("backward_with_host", _backward, torch.Tag.cudagraph_unsafe)
# An exported program holds this after `run_decompositions`. It refuses a backward pass.
decomposed = torch.library.custom_op("actkern::decomposed", _forward, mutates_args=())
decomposed.register_fake(_as_declared)
