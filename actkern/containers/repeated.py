"""A repeated call on PyTorch's or CuPy's GPU arrays goes straight to its bound steps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.lib.array_utils import byte_bounds

from ..arrays import tensors
from ..calls import plans
from ..calls.running import OnGPU
from ..targets.cuda.device import Device
from ..targets.cuda.owners import owner_of
from ..targets.job import Plan, Values, spread_out

Pair = tuple[int, int]  # the numbers of two of a call's arrays, the second of which is an output


class Known(NamedTuple):
    """What a call with these very layouts comes to."""

    device: Device
    run: Plan
    clashes: list[tuple[int, int, int, int]]  # a pair, and the distances at which they overlap


def plan_repeated(
    op: Any, settings: plans.Settings, positions: Sequence[int], owner: Any, general: Plan
) -> Plan:
    """Plans a call whose arrays are at these `positions`, and all in the `owner`'s library.

    The `general` plan makes every check, the first time that the arrays have each layout.
    """
    glance, token = owner.glancer(), object()

    def run(values: Values) -> Any:
        flat, layouts, addresses = spread_out(values), [token], []
        for position in positions:
            layout, address = glance(flat[position])
            if layout is None:
                return general(values)
            layouts.append(layout)
            addresses.append(address)
        pairs = [] if values[-1] is None else _pairs(positions, len(values) - 1)
        layouts += [addresses[i] == addresses[j] for i, j in pairs]
        key = tuple(layouts)
        known = plans.PLANS.get(key)
        if known is None:
            result = general(values)
            if key not in plans.PLANS:
                plans.keep(key, _learn(op, settings, values, positions, pairs))
            return result
        device, bound, clashes = known
        if not device.is_current():
            return general(values)
        for i, j, low, high in clashes:
            if low < addresses[i] - addresses[j] < high:
                return general(values)
        result = bound((*flat, (device.present_stream(), *addresses)))
        if values[-1] is not None:
            for out in flat[len(values) - 1 :]:
                tensors.note_written(out)
        return result

    return run


def _pairs(positions: Sequence[int], first_out: int) -> list[Pair]:
    """Pairs each output with each array before it."""
    return [(i, j) for j, slot in enumerate(positions) if slot >= first_out for i in range(j)]


def _learn(
    op: Any, settings: plans.Settings, values: Values, positions: Sequence[int], pairs: list[Pair]
) -> Known | None:
    """Gives None if the call needs Python between its steps, or its arrays partly overlap."""
    flat = [*spread_out(values)]
    device = owner_of(flat[positions[0]])
    arrays = [device.borrow(op.__name__, flat[position]) for position in positions]
    clashes = []
    for i, j in pairs:
        if apart := arrays[i].address - arrays[j].address:
            (low, high), (start, stop) = byte_bounds(arrays[i].ghost), byte_bounds(arrays[j].ghost)
            if low < stop and start < high:
                return None
            clashes.append((i, j, start - high + apart, stop - low + apart))
    for position, array in zip(positions, arrays, strict=True):
        flat[position] = array
    count = len(values) - 1
    out = tuple(flat[count:]) if type(values[-1]) is tuple else flat[count]
    with device.current():
        steps = getattr(op.planned((*flat[:count], out), settings), "__self__", None)
        return Known(device, steps.bound(flat).run, clashes) if type(steps) is OnGPU else None
