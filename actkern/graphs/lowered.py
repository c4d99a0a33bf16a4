"""The two custom ops that a compiler runs for a call: its forward pass and its backward pass.

Each is told the layouts of its results, so it needs no shape function of its own. All that it
computes follows from its arguments, so no cache of compiled graphs can serve a stale one.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..calls.jobs import as_tuple
from ..containers import autocast
from . import layouts, stored
from .differentiated import differentiated
from .layouts import Layout
from .stored import Inputs


def lower(text: str, inputs: Inputs) -> list[Tensor]:
    """Traces the call that is stored as `text`."""
    dtype = autocast.chosen_type(*stored.decode(text).filled(inputs, layouts.some_number))
    if dtype is not None:
        text = stored.with_option(text, "dtype", dtype)
    call = stored.decode(text).filled(inputs, layouts.some_number)
    is_followed = torch.is_grad_enabled()
    wanted = [i for i, tensor in enumerate(inputs.tensors) if is_followed and tensor.requires_grad]
    if not wanted:
        results = layouts.of_results(call, call.op)
        return forward(inputs.tensors, inputs.integers, text, [], *layouts.pack(results))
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
        outputs = forward(tensors, integers, text, wanted, *layouts.pack(declared))
        results = outputs[: stored.decode(text).op.rules.results]
        context.call, context.count = (integers, text, wanted), len(tensors)
        context.gradients = layouts.pack([Layout.of(tensors[i]) for i in wanted])
        context.save_for_backward(*differentiated(text, tuple(wanted)).saved(tensors, outputs))
        context.set_materialize_grads(False)
        context.mark_non_differentiable(*[y for y in results if not y.is_floating_point()])
        return tuple(results)

    @staticmethod
    def backward(context: Any, *dys: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("actkern has no second derivatives; do not pass create_graph=True")
        saved, wanted = context.saved_tensors, context.call[-1]
        given = sum(dy is not None for dy in dys)
        gradients = {}
        if given:
            op = backward if given == 1 else backward_of_several
            tensors, outputs = saved[: context.count], saved[context.count :]
            slopes = op(dys, tensors, outputs, *context.call, *context.gradients)
            gradients = dict(zip(wanted, slopes, strict=True))
        return None, None, None, None, *[gradients.get(i) for i in range(context.count)]


@torch.library.custom_op("actkern::forward", mutates_args=())
def forward(
    tensors: Sequence[Tensor],
    integers: Sequence[int],
    text: str,
    wanted: Sequence[int],
    sizes: Sequence[int],
    layout_text: str,
) -> list[Tensor]:
    """Gives the results. If any gradient is `wanted`, the statistics that it needs follow them."""
    call = stored.decode(text).filled(Inputs(_detached(tensors), [*integers])).with_new_out()
    op = differentiated(text, tuple(wanted)).forward if wanted else call.op
    with torch._C._DisableAutocast():  # the text has its effect already
        outputs = op.run(*call.gathered())
    pairs = zip(layouts.unpack(sizes, layout_text), as_tuple(outputs), strict=True)
    return [layout.imposed_on(output) for layout, output in pairs]


@torch.library.custom_op("actkern::backward", mutates_args=())
def backward(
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
    passes = differentiated(text, tuple(wanted))
    with torch._C._DisableAutocast():
        inputs = Inputs(_detached(tensors), [*integers])
        slopes = passes.backward(_detached(dys), inputs, _detached(outputs))
    return [
        layout.imposed_on(slope.sum_to_size(layout.shape).to(layout.dtype))
        for layout, slope in zip(layouts.unpack(sizes, layout_text), slopes, strict=True)
    ]


@torch.library.custom_op(
    "actkern::backward_of_several", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,)
)
def backward_of_several(
    dys: Sequence[Tensor | None],
    tensors: Sequence[Tensor | None],
    outputs: Sequence[Tensor | None],
    integers: Sequence[int],
    text: str,
    wanted: Sequence[int],
    sizes: Sequence[int],
    layout_text: str,
) -> list[Tensor]:
    """Leaves out each `dy` that is all 0, which is how a compiled graph marks an unused result."""
    used = [dy if dy is not None and dy.any() else None for dy in dys]
    if all(dy is None for dy in used):
        return [layout.empty().zero_() for layout in layouts.unpack(sizes, layout_text)]
    return backward(used, tensors, outputs, integers, text, wanted, sizes, layout_text)


def _as_declared(*arguments: Any) -> list[Tensor]:
    return [layout.empty() for layout in layouts.unpack(*arguments[-2:])]


def _detached(tensors: Sequence[Tensor | None]) -> list[Tensor | None]:
    return [None if tensor is None else tensor.detach() for tensor in tensors]


for _op in (forward, backward, backward_of_several):
    _op.register_fake(_as_declared)
