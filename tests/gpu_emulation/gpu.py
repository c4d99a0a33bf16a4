"""The emulated machine: its memory, streams and kernels, and a record of what was asked of it."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from math import prod

import numpy as np

from .counting import Counts
from .kernel import Size
from .memory import Allocation, Memory

DEFAULT_STREAMS = (0, 1, 2)  # the null stream, and the names for its two meanings


@dataclass(frozen=True)
class Launch:
    name: str
    ptx: str = field(repr=False)
    grid: Size
    block: Size
    stream: int
    device: int
    arguments: tuple[int, ...]  # the bits of each, unsigned

    @property
    def threads(self) -> int:
        return prod(self.grid + self.block)


@dataclass(frozen=True)
class Copy:
    direction: str  # "to_device", "to_host" or "on_device"
    size: int
    stream: int | None  # None when it is not asynchronous


@dataclass(frozen=True)
class Clearing:
    size: int


@dataclass(frozen=True)
class Synchronization:
    """The host waits for the device."""

    scope: str  # "stream", "event" or "device"
    handle: int


@dataclass(frozen=True)
class StreamWait:
    """One stream waits for what another had been given. The host does not."""

    stream: int
    waits_for: int | None


Event = Launch | Counts | Copy | Clearing | Allocation | Synchronization | StreamWait


class Record(list[Event]):
    """Everything that happened, in order."""

    def _only(self, kind: type) -> list:
        return [event for event in self if isinstance(event, kind)]

    launches = property(lambda self: self._only(Launch))
    counts = property(lambda self: self._only(Counts))
    clearings = property(lambda self: self._only(Clearing))
    copies = property(lambda self: self._only(Copy))
    allocations = property(lambda self: self._only(Allocation))
    synchronizations = property(lambda self: self._only(Synchronization))
    stream_waits = property(lambda self: self._only(StreamWait))


@dataclass
class Graph:
    """The work that was captured. As on a real GPU, it holds addresses and not what is there."""

    streams: set[int]  # the first, and any that were made to wait for it
    work: list[Callable[[], None]] = field(default_factory=list)
    pool: list[np.ndarray] = field(default_factory=list)  # PyTorch keeps a graph's memory for it

    def replay(self) -> None:
        for work in self.work:
            work()


class GPU:
    def __init__(self, capabilities: tuple[tuple[int, int], ...], multiprocessors: int) -> None:
        self.capabilities, self.multiprocessors = capabilities, multiprocessors
        self.memory = Memory()
        self.ptx_of_cubin: dict[bytes, str] = {}
        self.stream_devices: dict[int, int] = {}
        self.rewrite: Callable[[str], str] = str
        self.runs_backwards = False
        self.counted_share: float | None = None
        self.graph: Graph | None = None
        self._records: dict[int, Record] = {}
        self._handles = count(0x10000, 0x100)

    @contextmanager
    def recording(self) -> Iterator[Record]:
        """Collect what every thread does meanwhile."""
        record = Record()
        self._records[id(record)] = record
        try:
            yield record
        finally:
            del self._records[id(record)]

    @contextmanager
    def rewriting(self, rewrite: Callable[[str], str]) -> Iterator[None]:
        """Meanwhile, launches run ``rewrite(ptx)``, even those of kernels that have run before."""
        previous, self.rewrite = self.rewrite, rewrite
        try:
            yield
        finally:
            self.rewrite = previous

    @contextmanager
    def backwards(self) -> Iterator[None]:
        """Meanwhile, the last block and thread go first. A result that changes shows a race."""
        previous, self.runs_backwards = self.runs_backwards, True
        try:
            yield
        finally:
            self.runs_backwards = previous

    @contextmanager
    def counting(self, share: float = 1) -> Iterator[Record]:
        """Meanwhile, a launch runs that share of its blocks, and its `Counts` are recorded.

        With a share of 0 nothing is run or counted, and no new memory is touched.
        """
        previous = self.counted_share, self.memory.poisons
        self.counted_share, self.memory.poisons = share, share > 0
        try:
            with self.recording() as record:
                yield record
        finally:
            self.counted_share, self.memory.poisons = previous

    @contextmanager
    def capturing(self, stream: int) -> Iterator[Graph]:
        """Meanwhile, the stream's work is not done but put in a graph."""
        self.graph = Graph({stream})
        try:
            yield self.graph
        finally:
            self.graph = None

    def is_capturing(self, stream: int | None) -> bool:
        return self.graph is not None and stream in self.graph.streams

    def submit(self, stream: int | None, work: Callable[[], None]) -> None:
        if self.is_capturing(stream):
            self.graph.work.append(work)
        else:
            work()

    def note(self, event: Event) -> None:
        for record in self._records.copy().values():
            record.append(event)

    def new_handle(self) -> int:
        return next(self._handles)

    def new_stream(self, device: int = 0) -> int:
        handle = self.new_handle()
        self.stream_devices[handle] = device
        return handle

    def allocate(
        self, size: int, device: int = 0, owner: str = "driver", stream: int | None = None
    ) -> Allocation:
        allocation = self.memory.allocate(size, device, owner, stream)
        self.note(allocation)
        return allocation

    def buffer(self, size: int, device: int, owner: str, stream: int) -> np.ndarray:
        """Device bytes that are freed when the last view of them goes."""
        allocation = self.allocate(size, device, owner, stream)
        # Through a memoryview, or NumPy would make views refer to the array underneath this one.
        contents = np.frombuffer(memoryview(self.memory.contents(allocation)), np.uint8)
        weakref.finalize(contents, self.memory.free, allocation.address)
        if owner == "torch" and self.is_capturing(stream):
            self.graph.pool.append(contents)
        return contents
