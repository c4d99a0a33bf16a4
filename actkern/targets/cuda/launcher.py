"""Binds steps to the very layouts of one call on a GPU. All that is left is to call the driver."""

from collections.abc import Sequence
from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np

from ...arrays.device_array import DeviceArray
from ...dtypes import FLOAT32, FLOAT64
from ...lanes.values import INDEX
from ..cpu import runtime
from ..job import Job, Plan, Values
from ..steps import (
    MOST_WORDS,
    Allocate,
    Call,
    Constant,
    Derive,
    Launch,
    Layout,
    Listing,
    Pack,
    Step,
    View,
    samples_of,
)
from ..walk import Walk
from . import elementwise, rows
from .device import BYTE, NO_POOL, Device, clear, refuse_capture
from .grid import Geometry, Grid
from .runtime import check, driver
from .thread import VECTOR_BYTES


class Bound(NamedTuple):
    """Its calls take a call's values, and then the stream and the address of each array.

    They pass the call's own arrays through untouched, and give new ones as their library's.
    """

    calls: Listing
    run: Plan
    layouts: list[Layout | None]  # of each result that is a new array


def walk(job: Job, values: Values) -> Walk:
    return Walk(job, values, most_pieces=None)


def exact_layouts(values: Sequence[Any]) -> tuple[Any, ...]:
    """Gives all that `bind` depends on, beyond a fingerprint."""
    arrays = [value for value in values if type(value) is DeviceArray]
    layouts = [(a.ghost.shape, a.ghost.strides, a.address % VECTOR_BYTES) for a in arrays]
    on_host = [value.shape for value in values if type(value) is np.ndarray]
    return type(arrays[0].device), arrays[0].device.gpu, *layouts, *on_host


def bind(listing: Listing, values: Sequence[Any]) -> Bound:
    binder = _Binder(values)
    for step in listing.steps:
        binder.follow(step)
    return binder.finish(listing)


class _Binder:
    """Writes the calls that the steps come to. They have slots of their own, called places here."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.samples, self.given = [*values], len(values)
        arrays = [slot for slot, value in enumerate(values) if type(value) is DeviceArray]
        self.device: Device = values[arrays[0]].device
        self.stream = self.given
        self.places = {slot: slot for slot in range(self.given)}
        self.addresses = {slot: place for place, slot in enumerate(arrays, self.stream + 1)}
        self.first = self.count = self.stream + 1 + len(arrays)
        self.calls: list[Step] = []
        self.layouts: dict[int, Layout] = {}
        self.allocations = 0

    def follow(self, step: Step) -> None:
        slot, made = len(self.samples), samples_of(step, self.samples)
        if isinstance(step, Launch):
            self.launch(step.walk)
        elif isinstance(step, Allocate):
            self.layouts[slot] = step.layout(self.samples)
            self.places[slot], self.addresses[slot] = self.allocate(self.layouts[slot])
            if step.is_zeroed and made[0].size:
                arguments = self.addresses[slot], self.add(Constant(made[0].nbytes)), self.stream
                self.calls.append(Call(clear, arguments))
        elif isinstance(step, View):
            whole = step.slots[0]
            offset = made[0].ghost.ctypes.data - self.samples[whole].ghost.ctypes.data
            self.addresses[slot] = self.add(Derive(partial(add, offset), (self.addresses[whole],)))
        else:  # a size, too, is now a constant
            self.places[slot] = self.add(Constant(made[0]))
        self.samples += made

    def finish(self, listing: Listing) -> Bound:
        layouts = [self.layouts.get(slot) for slot in listing.results]
        has_temporaries = self.allocations > len(self.layouts.keys() & listing.results)
        if self.allocations and not self.device.can_capture(has_temporaries):
            self.calls.insert(0, Call(partial(refuse_capture, NO_POOL), (self.stream,)))
        results = tuple(self.places[slot] for slot in listing.results)
        calls = Listing(self.first, tuple(self.calls), results, listing.gives_tuple)
        return Bound(calls, runtime.plan(calls), layouts)

    def add(self, step: Constant | Derive | Pack) -> int:
        self.calls.append(step)
        self.count += 1
        return self.count - 1

    def allocate(self, layout: Layout) -> tuple[int, int]:
        """Gives the places of the array and of its address."""
        self.allocations += 1
        array = self.add(Derive(self.device.allocator(layout), ()))
        return array, self.add(Derive(self.device.address_reader(), (array,)))

    def launch(self, walk: Walk) -> None:
        geometry = Geometry(walk, self.samples)
        is_elementwise = walk.job.row is None
        grids = [elementwise.grid_for(geometry)] if is_elementwise else rows.grids_for(geometry)
        grids = [grid for grid in grids if grid.blocks]
        shared = []
        if grids and grids[0].scratch is not None:
            _, scratch = self.allocate(Layout((grids[0].scratch,), (1,), BYTE))
            shared.append((0, scratch, INDEX))
        for grid in grids:
            self.start(grid, shared)

    def start(self, grid: Grid, shared: list[tuple[int, int, np.dtype]]) -> None:
        """Adds one launch. The `shared` fields are those of all the job's launches."""
        if len(grid.words) > MOST_WORDS:
            raise ValueError("a GPU kernel cannot take so many arrays of so many dimensions")
        fields = shared + [(word, self.addresses[slot], INDEX) for word, slot in grid.addresses]
        for word, slot, dtype in grid.numbers:
            fields += self.number(word, slot, dtype)
        sizes = grid.blocks, 1, 1, grid.threads or grid.kernel.block, 1, 1
        start = partial(driver().cuLaunchKernel, grid.kernel.handle(), *sizes, 0)
        no_extra = self.add(Constant(0))
        arguments = self.add(Pack(tuple(grid.words), tuple(fields)))
        outcome = self.add(Derive(start, (self.stream, arguments, no_extra)))
        self.calls.append(Call(check, (outcome,)))

    def number(self, word: int, slot: int, dtype: np.dtype) -> list[tuple[int, int, np.dtype]]:
        """Gives the fields of a number that the kernel takes in this type, from that word on."""
        sample, place = self.samples[slot], self.places[slot]
        if type(sample) is int and dtype == INDEX:
            return [(word, place, INDEX)]
        if isinstance(sample, float) and dtype in (FLOAT32, FLOAT64):
            return [(word, place, dtype)]
        starts = range(0, dtype.itemsize, INDEX.itemsize)
        parts = [self.add(Derive(partial(_bits, dtype, start), (place,))) for start in starts]
        return [(word + i, part, INDEX) for i, part in enumerate(parts)]


def _bits(dtype: np.dtype, start: int, number: Any) -> int:
    """Gives the word that begins at this byte of a number, once that is cast to `dtype`."""
    with np.errstate(all="ignore"):
        data = np.asarray(number).astype(dtype).tobytes()
    return int.from_bytes(data[start : start + 8].ljust(8, b"\0"), "little", signed=True)
