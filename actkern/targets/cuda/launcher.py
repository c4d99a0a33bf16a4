"""Binds steps to the very layouts of one call on a GPU. All that is left is to call the driver."""

import ctypes
import struct
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...arrays.device_array import DeviceArray
from ...dtypes import FLOAT32, FLOAT64
from ...lanes.values import INDEX
from ..cpu import runtime
from ..job import Job, Plan, Values
from ..steps import Allocate, Call, Constant, Derive, Launch, Layout, Listing, Step, samples_of
from ..walk import Walk
from . import elementwise, rows
from .device import BYTE, Device, clear, refuse_capture
from .grid import Geometry
from .runtime import check, driver
from .thread import VECTOR_BYTES

MOST_WORDS = 512  # the driver's limit


class Bound(NamedTuple):
    """`run` takes a call's values, and then a tuple of the stream and each array's address."""

    run: Plan  # it passes the call's arrays through, and gives new ones as their library's
    layouts: list[Layout | None]  # of each result that is a new array


def walk(job: Job, values: Values) -> Walk:
    return Walk(job, values, most_pieces=1024, cuts_rows=False)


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
        else:  # a size, too, is now a constant
            self.places[slot] = self.add(Constant(made[0]))
        self.samples += made

    def finish(self, listing: Listing) -> Bound:
        layouts = [self.layouts.get(slot) for slot in listing.results]
        has_temporaries = self.allocations > len(self.layouts.keys() & listing.results)
        if self.allocations and not self.device.can_capture(has_temporaries):
            self.calls.insert(0, Call(partial(refuse_capture, self.device.NO_POOL), (self.stream,)))
        results = tuple(self.places[slot] for slot in listing.results)
        calls = Listing(self.first, tuple(self.calls), results, listing.gives_tuple)
        return Bound(runtime.plan(calls), layouts)

    def add(self, step: Constant | Derive) -> int:
        self.calls.append(step)
        self.count += 1
        return self.count - 1

    def allocate(self, layout: Layout) -> tuple[int, int]:
        """Gives the places of the array and of its address."""
        self.allocations += 1
        array = self.add(Derive(self.device.allocator(layout), ()))
        return array, self.add(Derive(self.device.address_reader(), (array,)))

    def launch(self, walk: Walk) -> None:
        target = elementwise if walk.job.row is None else rows
        grid = target.grid_for(Geometry(walk, self.samples))
        if len(grid.words) + 2 > MOST_WORDS:
            raise ValueError("a GPU kernel cannot take so many arrays of so many dimensions")
        if not grid.blocks:
            return
        # For each word: its code for `struct`, and the place of its value.
        fields = {word: ("q", self.addresses[slot]) for word, slot in grid.addresses}
        for word, slot, dtype in grid.numbers:
            fields[word] = self.number(slot, dtype)
        codes, places, word = "", [], 0
        while word < len(grid.words):
            code, place = fields.get(word) or ("q", self.add(Constant(grid.words[word])))
            codes += code
            places.append(place)
            word += struct.calcsize(code) // 8
        endings: list[tuple[int, ...]] = [()]
        if grid.scratch is not None:
            _, scratch = self.allocate(Layout((grid.scratch,), (1,), BYTE))
            phases = (*range(grid.kernel.phases - 1), -1)
            endings = [(scratch, self.add(Constant(phase))) for phase in phases]
            codes += "qq"
        pack = struct.Struct(codes).pack_into
        launch = partial(start, grid.kernel.handle(), grid.blocks, grid.kernel.block, pack)
        self.calls += [Call(launch, (self.stream, *places, *ending)) for ending in endings]

    def number(self, slot: int, dtype: np.dtype) -> tuple[str, int]:
        """Gives the field of a number that the kernel takes in this type."""
        sample, place = self.samples[slot], self.places[slot]
        if type(sample) is int and dtype == INDEX:
            return "q", place
        if isinstance(sample, float) and dtype == FLOAT64:
            return "d", place
        convert: Callable[[Any], bytes] = partial(_as_bytes, dtype)
        if isinstance(sample, float) and dtype == FLOAT32:
            convert = _as_float32  # at a tenth of the cost
        return f"{max(dtype.itemsize, 8)}s", self.add(Derive(convert, (place,)))


def _as_float32(number: float) -> bytes:
    return bytes(ctypes.c_float(number))


def _as_bytes(dtype: np.dtype, number: Any) -> bytes:
    with np.errstate(all="ignore"):
        return np.asarray(number).astype(dtype).tobytes()


class _Arguments(threading.local):
    def __init__(self) -> None:
        self.words = (ctypes.c_int64 * MOST_WORDS)()
        first = ctypes.addressof(self.words)
        self.pointers = (ctypes.c_void_p * MOST_WORDS)(*range(first, first + 8 * MOST_WORDS, 8))
        self.address = ctypes.addressof(self.pointers)


_arguments = _Arguments()


def start(handle: int, blocks: int, threads: int, pack: Any, stream: int, *words: Any) -> None:
    """Launches a kernel, and does not wait."""
    pack(_arguments.words, 0, *words)
    pointers = _arguments.address
    check(driver().cuLaunchKernel(handle, blocks, 1, 1, threads, 1, 1, 0, stream, pointers, 0))
