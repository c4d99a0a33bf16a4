"""A repeated call on PyTorch's or CuPy's GPU arrays goes straight to its launch."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numpy.lib.array_utils import byte_bounds

from ..arrays import tensors
from ..calls.plans import Settings
from ..targets.cuda import launcher
from ..targets.cuda.device import Device
from ..targets.cuda.grid import Grid
from ..targets.cuda.owners import owner_of
from ..targets.job import Plan, Values, spread_out


class Known(NamedTuple):
    device: Device
    grid: Grid
    handle: int
    allocators: list[Callable[[], tuple[Any, int]]]
    results: Sequence[int]
    clashes: list[tuple[int, int, int, int]]  # two arrays, and the distances at which they overlap


class Relaunch:
    """The plan of a call whose arrays are at these `positions`, and all in one library.

    The `general` plan makes every check, the first time that the arrays have each layout.
    """

    def __init__(
        self, op: Any, settings: Settings, positions: Sequence[int], owner: Any, general: Plan
    ) -> None:
        self.op, self.settings, self.positions, self.general = op, settings, positions, general
        self.glance, self.known = owner.glancer(), dict[Any, Known | None]()

    def __call__(self, values: Values) -> Any:
        flat, out, layouts = [*spread_out(values)], values[-1], []
        for i in self.positions:
            layout, flat[i] = self.glance(flat[i])
            layouts.append(layout)
        if out is not None:
            layouts += [flat[i] == flat[j] for i, j in self._pairs(values)]
        if not (known := self.known.get(key := tuple(layouts))):
            result = self.general(values)
            if key not in self.known and None not in layouts:
                if len(self.known) >= launcher.MOST_GRIDS:
                    self.known.clear()
                self.known[key] = self._learn(values)
            return result
        device, grid, handle, allocators, results, clashes = known
        if not device.is_current() or (
            clashes and any(low < flat[i] - flat[j] < high for i, j, low, high in clashes)
        ):
            return self.general(values)
        arrays = [*spread_out(values)]
        for allocate in allocators:
            array, address = allocate()
            arrays.append(array)
            flat.append(address)
        launcher.start(handle, grid, launcher.filled(grid, flat), device.present_stream())
        for i in results if out is not None else ():
            tensors.note_written(arrays[i])
        return arrays[results[0]] if len(results) == 1 else tuple([arrays[i] for i in results])

    def _pairs(self, values: Values) -> list[tuple[int, int]]:
        """Each output, with each array before it."""
        first = len(values) - 1
        return [(i, j) for j in self.positions if j >= first for i in self.positions if i < j]

    def _learn(self, values: Values) -> Known | None:
        """None unless the call is one launch, with nothing else to do."""
        flat = [*spread_out(values)]
        device = owner_of(flat[self.positions[0]])
        for i in self.positions:
            flat[i] = device.borrow(self.op.__name__, flat[i])
        count, is_tuple = len(values) - 1, type(values[-1]) is tuple
        borrowed = (*flat[:count], tuple(flat[count:]) if is_tuple else flat[count])
        clashes = []
        for i, j in self._pairs(values):
            apart = flat[i].address - flat[j].address
            (low, high), (start, stop) = (byte_bounds(flat[k].ghost) for k in (i, j))
            if apart and low < stop and start < high:
                return None
            clashes += [(i, j, start - high + apart, stop - low + apart)] * bool(apart)
        with device.current():
            plan = self.op.planned(borrowed, self.settings)
            if not isinstance(plan, launcher.Launcher) or plan.walk.job.sums:
                return None
            grid, handle = plan.prepared(device, tuple(flat))
        if not grid.blocks or grid.scratch is not None:
            return None
        allocators = [device.allocator(*layout) for layout in grid.new]
        return Known(device, grid, handle, allocators, plan.walk.results, clashes)
