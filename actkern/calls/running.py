"""Makes a list of steps into a function. One runner, in machine code, follows every list.

It can do the CPU's steps itself. Those for a GPU depend on the very sizes and strides, so each run
of them is first *bound* to a call's layouts. That gives a list of plain calls, which is cached.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays.device_array import DeviceArray
from ..targets.cpu import runtime
from ..targets.job import Job, Plan, Values, spread_out
from ..targets.steps import Call, Derive, Launch, Listing, Step, View, count_made
from ..targets.walk import Walk
from . import plans

if TYPE_CHECKING:
    from ..targets.cuda.launcher import Bound


def plan_of(listing: Listing, samples: Sequence[Any]) -> Plan:
    """The `samples` are those that the steps were chosen for, one for each slot."""
    if DeviceArray not in map(type, samples):
        plan = runtime.plan(listing, samples)
    elif all(_can_be_bound(step, samples) for step in listing.steps):
        plan = OnGPU(listing).run
    else:
        steps = _with_runs_as_calls(listing)
        plan = runtime.plan(listing._replace(steps=steps), shown=listing)
    for step in listing.steps:
        if isinstance(step, Launch):
            step.walk.forget_values()
    return plan


def _needs_python(step: Step) -> bool:
    return isinstance(step, Call | Derive)


def _can_be_bound(step: Step, samples: Sequence[Any]) -> bool:
    if isinstance(step, View):
        return type(samples[step.slots[0]]) is DeviceArray
    return not _needs_python(step)


def _with_runs_as_calls(listing: Listing) -> tuple[Step, ...]:
    steps: list[Step] = []
    filled = listing.given
    for needs_python, group in groupby(listing.steps, _needs_python):
        run = tuple(group)
        count = sum(map(count_made, run))
        if needs_python:
            steps += run
        else:
            part = OnGPU(Listing(filled, run, tuple(range(filled, filled + count))))
            steps.append(Call(part, tuple(range(filled)), count))
        filled += count
    return tuple(steps)


class OnGPU:
    """Steps that need no Python between them, on arrays that have been borrowed."""

    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self._token = object()  # it stands for these steps in the cache, and keeps nothing alive

    def __call__(self, *values: Any) -> Any:
        return self.run((*values, ()))

    def run(self, values: Values) -> Any:
        flat = spread_out(values)
        arrays = [value for value in flat if type(value) is DeviceArray]
        device, bound = arrays[0].device, self.bound(flat)
        made = bound.run((*flat, (device.stream, *[array.address for array in arrays])))
        if not self.listing.gives_tuple:
            made = (made,)
        results = tuple(
            result if layout is None else device.adopt(result, layout)
            for result, layout in zip(made, bound.layouts, strict=True)
        )
        return results if self.listing.gives_tuple else results[0]

    def bound(self, flat: Sequence[Any]) -> "Bound":
        from ..targets.cuda import launcher  # here, so that the CPU never pays for it

        key = self._token, launcher.exact_layouts(flat)
        return plans.PLANS.get(key) or plans.keep(key, launcher.bind(self.listing, flat))


class Visit:
    """Runs one kernel on a GPU for NumPy arrays, which go there and come back."""

    def __init__(self, walk: Walk, planner: Callable[[Job, Values], Plan]) -> None:
        job = walk.job
        operands = [x for x in (*job.inputs, job.mask, *job.outputs) if _position(x) is not None]
        given = [*dict.fromkeys(map(_position, operands))]
        self.slots = (*given, *walk.results)
        self._count = len(given)

        def moved(operand: Any) -> Any:
            if _position(operand) is None:
                return operand
            return operand._replace(position=given.index(operand.position))

        inputs, outputs = tuple(map(moved, job.inputs)), tuple(map(moved, job.outputs))
        # The copies may lie otherwise than the arrays, so the order of new ones is settled here.
        order = tuple(walk.order)
        job = replace(job, inputs=inputs, outputs=outputs, mask=moved(job.mask), order=order)
        self._run = plans.runner(planner, job)

    def __call__(self, *values: Any) -> None:
        from ..targets.cuda.owners import visitor

        device, given, outs = visitor(), values[: self._count], values[self._count :]
        written = set(map(id, outs))
        mirrors: dict[int, Any] = {}  # by identity, since a program may read back what it writes
        for value in given:
            is_sent = type(value) is np.ndarray and (value.size != 1 or id(value) in written)
            if is_sent and id(value) not in mirrors:
                mirrors[id(value)] = device.upload(value)
        anchor = device.empty((0,), (1,), np.dtype("u1"))  # it names the GPU if no operand does
        results = self._run((*[mirrors.get(id(value), value) for value in given], anchor))
        for result, out in zip(results, outs, strict=True):
            device.fetch(result, out)


def _position(operand: Any) -> Any:
    return getattr(operand, "position", None)
