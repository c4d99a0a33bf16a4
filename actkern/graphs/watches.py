"""Keeps a compiled graph in step with the formulas in it.

A formula is traced outside Dynamo, so Dynamo does not know what it reads. Each call gets a `Watch`,
which Dynamo reads as an attribute of this module, and so reads again before every run of the graph.
The attribute holds the formula's changing numbers, or None if the formula now does something else.
"""

import weakref
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._dynamo.symbolic_convert import InstructionTranslator

from ..containers import autocast
from ..containers.torch import from_numpy
from ..fusion.fused import Fused
from .formulas import Samples, Settled, settle, settle_first

WATCHES: dict[str, "Watch"] = {}
_serial_numbers = count()


class Watch:
    """Watches one call of a formula, which came to `settled` when it was traced."""

    def __init__(self, fused: Fused, samples: Samples, settled: Settled) -> None:
        self.settled, self._fused, self._samples = settled, weakref.ref(fused), samples
        values = samples.values()
        self._is_pure, self._signature = fused.is_pure(values), fused.as_op().__signature__
        # The modes inside the compiled function may not be those in which its guards run.
        self._autocast = next(filter(None, map(autocast.in_force, values)), None)
        self._is_followed = torch.is_grad_enabled()
        self._latest: tuple[int, Any] = -1, None  # the formula's epoch, and the numbers in it

    def numbers(self) -> tuple[Tensor, ...] | None:
        fused = self._fused()
        if fused is None or fused.as_op().__signature__ is not self._signature:
            return None
        epoch, numbers = self._latest
        if epoch == fused.epoch and self._is_pure and fused.surroundings.sees_all:
            return numbers
        now, numbers = self._settled_now(fused), None
        if now is not None and now.agrees_with(self.settled):
            # Each has a dimension, or Dynamo would take it for a float and try to compile it in.
            numbers = tuple(from_numpy(np.array([number])) for number in now.numbers)
        self._latest = fused.epoch, numbers
        return numbers

    def _settled_now(self, fused: Fused) -> Settled | None:
        if self._autocast is None:
            mode = torch._C._DisableAutocast()
        else:
            mode = torch.autocast(self._autocast.device, getattr(torch, self._autocast.narrow))
        with torch.set_grad_enabled(self._is_followed), mode:
            return settle(fused, self._samples)


def start(fused: Fused, samples: Samples) -> str | None:
    """Gives the name of a new watch, or None if this call cannot be part of a graph."""
    settled = settle_first(fused, samples)
    if settled is None or _may_read_a_pending_write(fused):
        return None
    name = f"watch_{next(_serial_numbers)}"
    WATCHES[name] = Watch(fused, samples, settled)
    weakref.finalize(fused, WATCHES.pop, name)
    return name


def traced_object(identity: int) -> Any:
    """Gives the object with this id, if it came into the function that Dynamo is tracing."""
    variable = _side_effects().id_to_variable.get(identity)
    return variable.value if variable is not None and variable.source else None


def _side_effects() -> Any:
    return InstructionTranslator.current_tx().output.side_effects


def _may_read_a_pending_write(fused: Fused) -> bool:
    """Dynamo puts off its writes to Python's objects, so a formula would see the old values."""
    effects = _side_effects()
    codes = fused.surroundings.known
    names = {name for code in codes for name in code.co_names}
    if any(code.co_freevars for code in codes):
        names.add("cell_contents")
    written = effects.store_attr_mutations
    if any(owner.source and not names.isdisjoint(written[owner]) for owner in written):
        return True
    # What is left are lists and dicts.
    others = [value for value in effects.id_to_variable.values() if value not in written]
    is_changed = any(value.source and effects.is_modified(value) for value in others)
    reads_items = any(isinstance(x, dict | list) for x in fused.surroundings.objects())
    return is_changed and (reads_items or fused.takes_self or not fused.surroundings.sees_all)


@torch.compiler.disable
def __getattr__(name: str) -> Any:
    if name not in WATCHES:
        raise AttributeError(name)
    return WATCHES[name].numbers()
