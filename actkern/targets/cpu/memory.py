"""How a kernel reaches its arrays, a few vectors at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from ...lanes import Lanes, Mask, clamp, where
from ...lanes.control import (
    CACHE_LINE,
    choose,
    counting,
    either,
    load,
    on_stack,
    pointer,
    store,
    when,
)
from ...lanes.features import features
from ...lanes.operations import literal
from ...lanes.storage import carrier
from ...lanes.values import call_named, joined, llvm_type
from ..walk import Spacing

INT32 = np.dtype("i4")


def numbered(model: Lanes, width: int, parts: int) -> Lanes:
    """0, 1, 2 and so on, in int32."""
    vector = llvm_type(INT32, width)
    rows = np.arange(width * parts).reshape(parts, width).tolist()
    constants = tuple(vector(row if width > 1 else row[0]) for row in rows)
    return Lanes(model.builder, constants, INT32, width)


def first_lanes(count: Lanes, width: int, parts: int = 1) -> Mask:
    return numbered(count, width, parts) < clamp(count, 0, width * parts).astype(INT32)


def prefetch(address: Lanes, size: int, level: int = 2) -> None:
    """Start to bring `size` bytes into that `level` of cache. Any address is harmless."""
    options = [*map(cgutils.int32_t, (0, 4 - level, 1))]  # to read, how near, and that it is data
    for offset in range(0, size, CACHE_LINE):
        line = pointer(address + offset)
        call_named(address.builder, "llvm.prefetch.p0", ir.VoidType(), line, *options)


@dataclass(frozen=True, eq=False)
class Run:
    """Evenly spaced elements, for `parts` vectors of `width` lanes."""

    address: Lanes
    stride: Lanes
    step: Spacing
    stored: np.dtype
    width: int
    parts: int = 1
    count: Lanes | None = None  # how many of them exist, unless all do
    is_mostly_whole: bool = False

    def load(self) -> Lanes:
        if (count := self._known_count) is not None:
            x = load(self.address, self._dtype, count)
            return x.shuffled([min(lane, count - 1) for lane in range(self._size)], self.width)
        if self.count is not None and self.is_mostly_whole:
            whole, ragged = replace(self, count=None), replace(self, is_mostly_whole=False)
            return choose(self.count >= self._size, whole.load, ragged.load, likely=True)
        if self._is_direct:
            return self._vectors(self.address) if self.count is None else self._masked("load")
        if self.count is None and (stride := literal(self.stride)):
            starts = (self.address + part * self.width * int(stride) for part in range(self.parts))
            return joined([self._channel_at(start, int(stride)) for start in starts])
        if self.count is None and self.parts == 1:
            return self._vector_at(self.address)
        buffer = self._buffer()
        if self.count is not None:
            store(buffer, self._padding)
            self._copy_singly(lambda there, here: store(here, load(there, self._dtype)), buffer)
            return self._vectors(buffer)
        is_adjacent = self.stride == self.stored.itemsize  # code for any stride may meet this one
        with when(~is_adjacent):
            self._gather(buffer)
        return self._vectors(where(is_adjacent, self.address, buffer))

    def store(self, bits: Lanes, past_cache: bool = False) -> None:
        bits = bits.spread(self.width, self.parts)
        if (count := self._known_count) is not None:
            whole, rest = divmod(count, self.width)
            store(self.address, bits.shuffled(range(count - rest), self.width))
            if rest:
                tail = bits.shuffled(range(count - rest, count), rest)
                store(self.address + whole * self.width * self.stored.itemsize, tail)
        elif self.count is not None and self.is_mostly_whole:
            with either(self.count >= self._size, likely=True) as (whole, ragged):
                with whole:
                    replace(self, count=None).store(bits)
                with ragged:
                    replace(self, is_mostly_whole=False).store(bits)
        elif self._is_direct and self.count is None:
            store(self.address, bits, past_cache)
        elif self._is_direct:
            self._masked("store", bits)
        elif self.count is not None:
            store(buffer := self._buffer(), bits)
            self._copy_singly(lambda there, here: store(there, load(here, self._dtype)), buffer)
        elif self.parts == 1 or literal(self.stride):
            for lane, number in enumerate(bits.shuffled(range(self._size), 1).split()):
                store(self.address + self.stride * lane, number)
        else:
            buffer, is_adjacent = self._buffer(), self.stride == self.stored.itemsize
            store(where(is_adjacent, self.address, buffer), bits)
            with when(~is_adjacent):
                self._copy_singly(lambda there, here: store(there, load(here, self._dtype)), buffer)

    @property
    def _dtype(self) -> np.dtype:
        return carrier(self.stored)

    @property
    def _known_count(self) -> Any:
        """Of adjacent elements. Narrower vectors can then take the last, which need no masks."""
        return literal(self.count) if self.count and self.step is Spacing.ADJACENT else None

    @property
    def _size(self) -> int:
        return self.width * self.parts

    @property
    def _is_direct(self) -> bool:
        return self.step is Spacing.ADJACENT and (
            self.count is None or features().masks(self.stored)
        )

    @property
    def _padding(self) -> Lanes:
        """For lanes with no element: a value on which no formula takes a slow path."""
        one = Lanes.constant(self.address.builder, self._dtype.kind == "f", self._dtype)
        return one.spread(self.width, self.parts)

    def _vectors(self, address: Lanes) -> Lanes:
        return load(address, self._dtype, self.width, self.parts)

    def _buffer(self) -> Lanes:
        return on_stack(self.address.builder, self._size * self.stored.itemsize)

    def _gather(self, buffer: Lanes) -> None:
        """Each vector is put together in a register, so that it is not read back in pieces."""
        itemsize = self.stored.itemsize
        with either(self.stride == 0) as (repeated, apart):
            with repeated:
                store(buffer, load(self.address, self._dtype).spread(self.width, self.parts))
            with apart, counting(0, buffer.like(self._size), self.width) as first:
                store(
                    buffer + first * itemsize, self._vector_at(self.address + first * self.stride)
                )

    def _vector_at(self, start: Lanes) -> Lanes:
        return packed([load(start + self.stride * i, self._dtype) for i in range(self.width)])

    def _channel_at(self, start: Lanes, stride: int) -> Lanes:
        """Picks a vector out of the whole ones that cover it. The last ends where it does."""
        width, itemsize = self.width, self.stored.itemsize
        places = range(0, width * stride // itemsize, stride // itemsize)
        x = load(start, self._dtype, width)
        order = [place if place < width else 0 for place in places]
        for first in range(width, places[-1] + 1, width):
            first = min(first, places[-1] + 1 - width)
            for lane, place in enumerate(places):
                if first <= place < first + width:
                    order[lane] = width + place - first
            more = load(start + first * itemsize, self._dtype, width)
            x, order = joined([x, more]).shuffled(order, width), [*range(width)]
        return x

    def _copy_singly(self, move: Callable[[Lanes, Lanes], None], buffer: Lanes) -> None:
        itemsize = self.stored.itemsize
        if self.count is not None:
            with counting(0, clamp(self.count, 0, self._size)) as i:
                move(self.address + i * self.stride, buffer + i * itemsize)
            return
        with counting(0, buffer.like(self._size), self.width) as first:
            there, here = self.address + first * self.stride, buffer + first * itemsize
            for lane in range(self.width):
                move(there + self.stride * lane, here + lane * itemsize)

    def _masked(self, action: str, bits: Lanes | None = None) -> Lanes:
        x, builder = self._padding if bits is None else bits, self.address.builder
        name = (
            f"llvm.masked.{action}.v{x.width}{'f' if x.dtype.kind == 'f' else 'i'}{x.precision}.p0"
        )
        offsets = iter(range(0, self._size * x.dtype.itemsize, x.width * x.dtype.itemsize))

        def access(part: ir.Value, mask: ir.Value) -> ir.Value:
            place = pointer(self.address + next(offsets)), cgutils.int32_t(1), mask
            if action == "load":
                return call_named(builder, name, part.type, *place, part)
            return call_named(builder, name, ir.VoidType(), part, *place)

        assert self.count is not None
        return x.map(access, first_lanes(self.count, self.width, self.parts))


def packed(numbers: list[Lanes]) -> Lanes:
    """Single lanes as one vector."""
    first, *_ = numbers
    if len(numbers) == 1:
        return first
    vector = llvm_type(first.dtype, len(numbers))(None)
    for lane, number in enumerate(numbers):
        vector = first.builder.insert_element(vector, number.value, cgutils.int32_t(lane))
    return Lanes(first.builder, (vector,), first.dtype, len(numbers))


def gather(addresses: Lanes, dtype: np.dtype) -> Lanes:
    def singly(part: Lanes) -> Lanes:
        return packed([load(each, dtype) for each in part.shuffled(range(part.width), 1).split()])

    return joined([*map(singly, addresses.split())])
