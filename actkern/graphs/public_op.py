"""``actkern::call``: the one op that stands for any call in a traced graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from ..arrays.tensors import watcher
from ..calls.jobs import as_tuple
from ..fusion.formula import Version
from ..fusion.fused import Fused
from . import lowered, stored
from .formulas import Samples, settle_first
from .stored import Call, Inputs

ORDINARY = (Tensor, torch.nn.Parameter)
torch.library.define("actkern::call", "(Tensor[] tensors, SymInt[] integers, str text) -> Tensor[]")


@torch.library.impl("actkern::call", "CompositeImplicitAutograd")
def _call(tensors: Sequence[Tensor], integers: Sequence[Any], text: str) -> list[Tensor]:
    """An exported program that is run, and not compiled, makes the eager call itself."""
    call, inputs = stored.decode(text), Inputs(tensors, integers)
    if watcher()() or any(type(tensor) not in ORDINARY for tensor in tensors):
        return lowered.lower(text, inputs)
    return [*as_tuple(call.op.run(*call.filled(inputs).with_new_out().gathered()))]


def record_formula(fused: Fused, given: Call) -> Any:
    """Adds a call of a formula as it stands. Gives None if that is not one call of a version."""
    samples = Samples.of(given.arguments)
    with _disable_current_modes():  # the samples are no part of the graph
        settled = settle_first(fused, samples)
    return None if settled is None else record(settled.call(given))


def record(call: Call) -> Any:
    """Adds a call to the graph that is being traced."""
    inputs, text = stored.encode(call)
    results = torch.ops.actkern.call.default(inputs.tensors, inputs.integers, text)
    if call.out is not None:
        outs = as_tuple(call.out)
        results = [out.copy_(result) for out, result in zip(outs, results, strict=True)]
    gives_tuple = isinstance(call.op, Version) and call.op.formula.tape.gives_tuple
    return tuple(results) if gives_tuple or len(results) > 1 else results[0]
