"""Runs a walk on a GPU. A repeated call only allocates, fills in its addresses and launches."""

import ctypes
import struct
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...arrays.device_array import DeviceArray
from ...dtypes import FLOAT32
from ...lanes.values import INDEX
from ..job import Job, Plan, Values, spread_out
from ..walk import Walk
from . import elementwise, rows
from .device import Device
from .grid import Geometry, Grid
from .owners import visitor
from .runtime import check, driver
from .thread import VECTOR_BYTES

MOST_WORDS = 512  # the driver's limit
MOST_GRIDS = 64  # of one plan
BYTE = np.dtype("u1")


def walk(job: Job, values: Values) -> Walk:
    return Walk(job, values, most_pieces=1024, cuts_rows=False)


def plan(walk: Walk) -> Plan:
    sources = {place.source for place in walk.places if isinstance(place.source, int)}
    given = sorted(source for source in sources if source < len(walk.values))
    if any(_is_on_host(walk.values[source]) for source in given) or not any(
        type(walk.values[source]) is DeviceArray for source in given
    ):
        job = replace(walk.job, order=tuple(walk.order))  # the copies may lie otherwise
        return lambda values: _visit(job, given, values)
    arrays = [source for source in given if type(walk.values[source]) is DeviceArray]
    return Launcher(walk.forgetful(), arrays)


class Launcher:
    def __init__(self, walk: Walk, arrays: Sequence[int]) -> None:
        self.walk, self.arrays = walk, arrays
        self.grids: dict[Any, tuple[Grid, int]] = {}  # with the kernel's handle on that GPU

    def __call__(self, values: Values) -> Any:
        return self.run((flat := spread_out(values))[self.arrays[0]].device, flat)

    def run(self, device: Device, values: Values) -> Any:
        grid, handle = self.prepared(device, values)
        values = (*values, *[device.empty(*layout) for layout in grid.new])
        for new, array in zip(self.walk.new, values[len(values) - len(grid.new) :], strict=True):
            if new.is_zeroed:
                device.clear(array)
        if grid.blocks:
            addresses = {source: values[source].address for _, source in grid.addresses}
            words = filled(grid, [addresses.get(i, value) for i, value in enumerate(values)])
            if grid.scratch is not None:
                scratch = device.empty((grid.scratch,), (1,), BYTE)
                for phase in (*range(grid.kernel.phases - 1), -1):
                    start(handle, grid, [*words, scratch.address, phase], device.stream)
            else:
                start(handle, grid, words, device.stream)
        results = [values[source] for source in self.walk.results]
        return tuple(results) if len(results) > 1 else results[0]

    def prepared(self, device: Device, values: Values) -> tuple[Grid, int]:
        arrays = [values[i] for i in self.arrays]
        layouts = [(a.ghost.shape, a.ghost.strides, a.address % VECTOR_BYTES) for a in arrays]
        if known := self.grids.get(key := (device.gpu, *layouts)):
            return known
        geometry = Geometry(self.walk, values)
        grid = (elementwise if self.walk.job.row is None else rows).grid_for(geometry)
        if len(grid.words) + 2 > MOST_WORDS:
            raise ValueError("a GPU kernel cannot take so many arrays of so many dimensions")
        if len(self.grids) >= MOST_GRIDS:
            self.grids.clear()
        return self.grids.setdefault(key, (grid, grid.kernel.handle()))


def filled(grid: Grid, values: Sequence[Any]) -> list[int]:
    """The kernel's arguments, from the call's numbers and its arrays' addresses."""
    words = grid.words.copy()
    for word, source in grid.addresses:
        words[word] = values[source]
    for word, source, dtype in grid.numbers:
        bits = _words_of(values[source], dtype)
        words[word : word + len(bits)] = bits
    return words


class _Arguments(threading.local):
    def __init__(self) -> None:
        self.words = (ctypes.c_int64 * MOST_WORDS)()
        first = ctypes.addressof(self.words)
        self.pointers = (ctypes.c_void_p * MOST_WORDS)(*range(first, first + 8 * MOST_WORDS, 8))
        self.address = ctypes.addressof(self.pointers)


_arguments = _Arguments()


def start(handle: int, grid: Grid, words: list[int], stream: int) -> None:
    """Launch, and do not wait."""
    struct.pack_into(f"{len(words)}q", _arguments.words, 0, *words)
    sizes = grid.blocks, 1, 1, grid.kernel.block, 1, 1
    check(driver().cuLaunchKernel(handle, *sizes, 0, stream, _arguments.address, 0))


def _words_of(number: Any, dtype: np.dtype) -> Sequence[int]:
    # The usual cases first, at a tenth of the cost.
    if isinstance(number, float) and dtype == FLOAT32:
        return struct.unpack("I", ctypes.c_float(number))
    if type(number) is int and dtype == INDEX:
        return (number,)
    with np.errstate(all="ignore"):
        data = np.asarray(number).astype(dtype).tobytes()
    return struct.unpack("2q" if len(data) > 8 else "q", data.ljust(8, b"\0"))


def _is_on_host(value: Any) -> bool:
    """A single number stays there, and travels with the launch."""
    return type(value) is np.ndarray and value.size != 1


def _visit(job: Job, given: Sequence[int], values: Values) -> Any:
    """NumPy arrays go to the GPU for this kernel. Unless others live there, results come back."""
    flat = [*spread_out(values)]
    resident = [flat[source].device for source in given if type(flat[source]) is DeviceArray]
    device = resident[0] if resident else visitor()
    written = {each.position for each in job.outputs}
    uploaded: dict[int, DeviceArray] = {}  # a program may read back what it writes
    for source in given:
        if _is_on_host(flat[source]) or (source in written and type(flat[source]) is np.ndarray):
            key = id(flat[source])
            flat[source] = uploaded[key] = uploaded.get(key) or device.upload(flat[source])
    mirrors = (*flat, ())
    arrays = [source for source in given if type(flat[source]) is DeviceArray]
    results = Launcher(walk(job, mirrors), arrays).run(device, tuple(flat))
    if resident:
        return results
    fetched = [*map(device.download, results if type(results) is tuple else (results,))]
    for i, output in enumerate(job.outputs):
        if output.position is not None:
            out = spread_out(values)[output.position]
            np.copyto(out, fetched[i], "equiv")
            fetched[i] = out
        elif job.gives_scalars and not fetched[i].ndim:
            fetched[i] = fetched[i][()]
    return tuple(fetched) if len(fetched) > 1 else fetched[0]
