"""What the ways of laying vectors over rows share.

A kernel takes the address of a frame: the number of rows, their length, and for each operand its
address and its strides across and along the rows. It gives 1 if it ran out of memory, else 0.

Every layout adds a row's elements in the same order, so the choice changes no bit. Only a separable
job may have shorter blocks, and its layout follows from its sizes alone:

1. The row is cut into vectors, and each `BLOCK` of them is added up, lane by lane.
2. The blocks' sums are added with their rounding errors carried.
3. The lanes are added in pairs: neighbours first, then neighbouring pairs, and so on.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import nan
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from ...lanes import Lanes, Mask, minimum, where
from ...lanes.control import (
    CACHE_LINE,
    Variable,
    Words,
    call,
    counting,
    define,
    leave,
    load,
    store,
    when,
)
from ...lanes.row import Merge, Operands, Row, Value, carried
from ...lanes.storage import carrier
from ...lanes.values import aligned
from ..kernel import Kernel
from ..walk import Spacing
from .memory import Run, gather, numbered

PART = 8192  # elements of a long row, which stay in a near cache from one pass to the next


class Layout(NamedTuple):
    kind: type["VectorRow"]
    width: int  # lanes
    rows: int  # at once
    vectors: int  # at each step of a pass, for one row or for one lane's worth of rows
    length: int = 0  # of a row, where the code is made for one length
    slots: int = 0  # how many values `keep` has room for
    longest: int | None = None  # as a job has it
    is_elementwise: bool = False
    is_separable: bool = False  # as a job has it
    can_limit: bool = False
    has_parts: bool = False
    is_one_block: bool = False  # a row is so short that its sums carry no errors
    drafts_sums: bool = False  # many rows share them, and go into a plain sum a block at a time
    stages: bool = False  # strided inputs are packed, a few steps at a time
    channels: int = 0  # every strided operand's elements lie so many apart, which is compiled in
    looks_ahead: bool = True  # it prefetches
    past_cache: bool = False  # write straight to memory: for results that no cache would hold


@dataclass(frozen=True, eq=False)
class Array:
    """An `Operand`, with its place in this call."""

    dtype: np.dtype
    stored: np.dtype
    along: Spacing
    across: Spacing
    is_virtual: bool
    is_new: bool
    start: Lanes
    row_stride: Lanes
    stride: Lanes

    def at(self, row: Lanes, index: Lanes | int = 0) -> Lanes:
        return self.start + self.row_stride * row + self.stride * index

    def shifted(self, shift: Lanes) -> "Array":
        return replace(self, start=self.start + shift)

    def one(self, address: Lanes) -> Lanes:
        return (
            address.astype(self.stored) if self.is_virtual else load(address, carrier(self.stored))
        )

    def many(self, run: Run) -> Lanes:
        if not self.is_virtual:
            return run.load()
        first, stride = (x.astype(self.stored) for x in (run.address, run.stride))
        return first + numbered(first, run.width, run.parts).astype(self.stored) * stride


def define_kernel(kernel: Kernel, layout: Layout, module: ir.Module, name: str) -> None:
    (frame,) = define(module, name, 1)
    # Unaligned, a spilled register now and then straddles two pages, which halves the speed.
    frame.builder.function.attributes.add("nounwind")  # alone, llvmlite would not write the next
    frame.builder.function.attributes.alignstack = CACHE_LINE
    layout.kind(kernel, layout, Words(frame)).emit()


class VectorRow(Row):
    first: Lanes  # of the rows being worked on
    offset: Lanes  # of the step being emitted, along the row

    def __init__(self, kernel: Kernel, layout: Layout, frame: Words) -> None:
        self.kernel, self.layout, self.masked = kernel, layout, kernel.masked
        self.builder, self.rows, self.length = frame.address.builder, frame[0], frame[1]
        self.length = self.length.like(layout.length or self.length)
        self.zero, self.can_limit = self.rows.like(0), layout.can_limit
        self.has_parts, self.is_in_part = layout.has_parts, False

        def stride(step: Spacing, itemsize: int, index: int, channels: int = 0) -> Lanes:
            known = {Spacing.NONE: 0, Spacing.ADJACENT: itemsize}
            if channels:
                known[Spacing.ANY] = channels * itemsize
            return self.zero.like(known[step]) if step in known else frame[index]

        arrays = [
            Array(
                *operand,
                frame[3 * i + 2],
                stride(operand.across, operand.stored.itemsize, 3 * i + 3),
                stride(operand.along, operand.stored.itemsize, 3 * i + 4, layout.channels),
            )
            for i, operand in enumerate(kernel.operands)
        ]
        self.inputs, self.outputs, self.sums = kernel.sorted(arrays)
        # Read before any store, or LLVM could not take the work on them out of the loops.
        self._uniform = {
            a: a.one(a.start) for a in self.inputs if a.along is a.across is Spacing.NONE
        }
        self.passes, self.is_in_pass = 0, False
        self.usual_passes: float = 0  # which are not counted in a branch that is seldom taken
        self._kept = 0  # bytes for each element of a row
        longest = minimum(self.length, layout.longest) if layout.longest else self.length
        self._room = (longest + CACHE_LINE) & -CACHE_LINE  # elements

    def emit(self) -> None:
        builder = self.builder
        self._before, begin = builder.block, builder.append_basic_block()
        builder.position_at_end(begin)
        self._stash = builder.phi(self.zero.value.type)
        with counting(0, self.rows, self.layout.rows) as self.first:
            self.begin_rows()
            self.kernel.program(self)
            self.end_rows()
        self.finish()
        end = builder.block

        builder.position_at_end(self._before)  # only now is it known how much to allocate
        memory = self.zero
        if self._kept:
            memory = call("malloc", self._room * self._kept + CACHE_LINE)
            with when(memory == 0, likely=False):
                leave(memory.like(1))
        self._stash.add_incoming(((memory + (CACHE_LINE - 1)) & -CACHE_LINE).value, builder.block)
        builder.branch(begin)
        builder.position_at_end(end)
        if self.layout.past_cache:
            builder.fence("seq_cst")
        if self._kept:
            call("free", memory)
        leave(self.zero)

    def begin_rows(self) -> None:
        """Prepare for the rows from `first` on."""

    def end_rows(self) -> None:
        """After each few rows."""

    def finish(self) -> None:
        """After the last rows."""

    @contextmanager
    def passing(self) -> Iterator[None]:
        self.passes, self.is_in_pass = self.passes + 1, True
        self.usual_passes += 1
        yield
        self.is_in_pass, self.offset = False, self.zero

    @contextmanager
    def seldom(self, mask: Mask) -> Iterator[None]:
        before, self.usual_passes = self.usual_passes, nan
        with super().seldom(mask):
            yield
        self.usual_passes = before

    def once(self, body: Callable[[], object]) -> None:
        here = self.builder.block
        self.builder.position_at_end(self._before)
        body()
        self._before = self.builder.block
        self.builder.position_at_end(here)

    def in_parts(self, summarise: Callable[[], Sequence[Lanes]], merge: Merge) -> list[Lanes]:
        before = self.builder.block
        with counting(0, self.length, PART) as start:
            with self.confined(start):
                summary = aligned(*summarise())
            with self.builder.goto_block(before):
                totals = [Variable(x.like(0).spread(x.width, len(x.parts))) for x in summary]
            merged = merge([total.get() for total in totals], summary)
            for total, alone, together in zip(totals, summary, merged, strict=True):
                total.set(where(start == 0, alone, together))
        return [total.get() for total in totals]

    @contextmanager
    def confined(self, start: Lanes) -> Iterator[None]:
        """Within it, the row is the part that begins at `start`."""
        inputs, length = self.inputs, self.length
        moved = [a if a.along is Spacing.NONE else a.shifted(a.stride * start) for a in inputs]
        self.inputs, self.length = Operands(moved, inputs.names), minimum(length - start, PART)
        self.is_in_part = True
        yield
        self.inputs, self.length, self.is_in_part = inputs, length, False

    def keep(self, value: Value) -> Value:
        if not self.layout.slots:
            return value
        self.layout = self.layout._replace(slots=self.layout.slots - 1)
        first_pass, dtype, slot = 0, self.zero.dtype, lambda: self.zero

        def kept() -> Lanes:
            nonlocal first_pass, dtype, slot
            is_first = first_pass in (0, self.passes)
            x = self.filled(value()) if is_first else None
            if x is not None and not first_pass:
                first_pass, dtype = self.passes, x.dtype
                slot = self.stashed(self.layout.rows * dtype.itemsize)
            address = slot()
            if x is None:
                return load(address, dtype, self.layout.width, self.parts)
            store(address, x)
            return x

        return kept

    def stashed(self, size: int) -> Callable[[], Lanes]:
        """Room for so many bytes at each place in a row. It gives their address for a step."""
        start, self._kept = self._kept, self._kept + size
        return lambda: Lanes.of(self.builder, self._stash) + self._room * start + self.offset * size

    def filled(self, x: Lanes) -> Lanes:
        """`x` in every lane of the current step."""
        return x.spread(self.layout.width, self.parts)

    @property
    @abstractmethod
    def parts(self) -> int:
        """How many vectors the current step has."""

    @abstractmethod
    def fetch(self, array: Array) -> Lanes:
        """At the current step, or between passes for the rows. It may come narrower than they."""

    @abstractmethod
    def row_numbers(self) -> Lanes:
        """Of the rows being worked on. Spare lanes have the last."""

    @abstractmethod
    def over_rows(self, term: Lanes) -> Lanes:
        """The sum over the rows being worked on, in the shape of an array that they share."""

    def _load(self, operand: Array) -> Lanes:
        return self._uniform.get(operand) or self.fetch(operand)

    def _load_shifted(self, operand: Array, shift: Lanes) -> Lanes:
        return gather(operand.at(self.row_numbers()) + shift, carrier(operand.stored))

    def _add_to(self, pair: tuple[Array, Array], term: Lanes) -> None:
        if pair[0].across is Spacing.NONE:
            term = self.over_rows(term)
        for array, value in zip(pair, carried(map(self.fetch, pair), term), strict=True):
            self._store(array, value)


def pooled(x: Lanes, combine: Callable[[Lanes, Lanes], Lanes], count: int = 1) -> Lanes:
    """Combine neighbouring lanes until `count` are left."""
    while (lanes := x.width * len(x.parts)) > count:
        width = min(x.width, lanes // 2)
        x = combine(*(x.shuffled(range(first, lanes, 2), width) for first in range(2)))
    return x


def only(exists: Mask, term: Lanes) -> Lanes:
    """Gives 0 for the terms that do not exist. A job's sums start from +0, so no bit changes."""
    return where(exists, term, 0)
