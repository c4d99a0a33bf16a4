"""A repeated call on PyTorch's or CuPy's GPU arrays goes straight to its bound steps.

Before those come steps that make sure that the call is like the one that they were bound for.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import and_
from typing import Any

from numpy.lib.array_utils import byte_bounds

from ..arrays import tensors
from ..arrays.device_array import DeviceArray
from ..arrays.kinds import is_on_gpu, is_sparse
from ..calls import plans
from ..calls.running import OnGPU
from ..targets.cpu import runtime
from ..targets.cuda.device import current_context, primary_context
from ..targets.cuda.owners import owner_of
from ..targets.cuda.thread import VECTOR_BYTES
from ..targets.job import Plan, Values, spread_out
from ..targets.steps import Call, Constant, Derive, Expect, Listing, Step

MOST_ALIKE = 16  # calls that are remembered, of those whose arrays have the same shapes
NEEDS_PYTHON = object()  # a repeat gives this for a call that only the general plan can make


def plan_repeated(
    op: Any, settings: plans.Settings, positions: Sequence[int], general: Plan
) -> Plan:
    """Plans a call whose arrays are at these `positions`, and all in one library.

    The `general` plan makes every check, the first time that the arrays have each layout.
    """
    token = object()  # it stands for this plan in the cache, and keeps nothing alive
    latest: Plan | None = None

    def run(values: Values) -> Any:
        result = latest and latest(values)
        if result is None:
            result = search(values)
        return general(values) if result is NEEDS_PYTHON else result

    def search(values: Values) -> Any:
        nonlocal latest
        flat = spread_out(values)
        try:
            key = token, *[flat[position].shape for position in positions]
        except RuntimeError:  # a nested tensor has none
            return NEEDS_PYTHON
        known = plans.PLANS.get(key, [])
        for repeat in known:
            result = repeat(values)
            if result is not None:
                latest = repeat
                return result
        result = general(values)
        if learned := _learn(op, settings, values, positions):
            plans.keep(key, [learned, *known][:MOST_ALIKE])
        return result

    return run


def _learn(
    op: Any, settings: plans.Settings, values: Values, positions: Sequence[int]
) -> Plan | None:
    """Gives the plan that repeats a call that has just been made, and gives None for any other."""
    flat, first_out = [*spread_out(values)], len(values) - 1
    natives = {position: flat[position] for position in positions}
    if any(is_sparse(native) or not is_on_gpu(native) for native in natives.values()):
        return None
    device = owner_of(flat[positions[0]])
    if not device.is_current():
        return None
    arrays = {slot: device.borrow(op.__name__, native) for slot, native in natives.items()}
    if any(array.native is not flat[slot] or not array.size for slot, array in arrays.items()):
        return None  # it has no memory, or its values are not there, as with a negated view
    for slot, array in arrays.items():
        flat[slot] = array
    out = tuple(flat[first_out:]) if type(values[-1]) is tuple else flat[first_out]
    planned = getattr(op.planned((*flat[:first_out], out), settings), "__self__", None)

    steps: list[Step] = device.guards(natives)
    if type(planned) is not OnGPU:
        steps.append(Constant(NEEDS_PYTHON))
        return runtime.plan(Listing(len(flat), tuple(steps), (len(flat),), gives_tuple=False))
    steps.append(Expect(current_context, (), primary_context(device.gpu)))
    steps.append(Derive(device.stream_reader(), ()))
    steps += [Derive(device.address_reader(), (slot,)) for slot in positions]
    steps += _address_guards(arrays, first_out, len(flat) + 1)
    calls = planned.bound(flat).calls
    steps += calls.steps
    steps += [Call(tensors.note_written, (slot,)) for slot in positions if slot >= first_out]
    return runtime.plan(calls._replace(given=len(flat), steps=tuple(steps)))


def _address_guards(arrays: Mapping[int, DeviceArray], first_out: int, first: int) -> list[Expect]:
    """Expects the same alignments and overlaps, of the addresses in the slots from `first` on."""
    steps = []
    addresses = {slot: place for place, slot in enumerate(arrays, first)}
    for slot, array in arrays.items():
        address, misalignment = (addresses[slot],), partial(and_, VECTOR_BYTES - 1)
        steps.append(Expect(bool, address, True))  # PyTorch can take a tensor's memory away
        steps.append(Expect(misalignment, address, misalignment(array.address)))
        for earlier in arrays:
            if earlier < slot and slot >= first_out:
                overlap = _overlap(arrays[earlier], array)
                expected = overlap(arrays[earlier].address, array.address)
                steps.append(Expect(overlap, (addresses[earlier], *address), expected))
    return steps


def _overlap(one: DeviceArray, other: DeviceArray) -> Callable[[int, int], int | None]:
    """For arrays of these layouts at two addresses, it gives their distance if they may overlap."""
    (low, high), (start, stop) = byte_bounds(one.ghost), byte_bounds(other.ghost)
    apart = one.address - other.address
    least, most = start - high + apart, stop - low + apart
    return lambda first, second: first - second if least < first - second < most else None
