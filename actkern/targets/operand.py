"""One array as the SIMD loop sees it, with a buffer on the stack for elements that lie apart."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from ..lanes import Lanes
from ..lanes.values import call_named, llvm_type
from .storage import carrier

INDEX, ADDRESS = cgutils.intp_t, cgutils.voidptr_t
BUFFER_LENGTH = 384  # at least two groups, and a whole number of them, at every width
CACHE_LINE = 64
GATHERED = 8  # elements that are loaded one by one and stored together


@dataclass(frozen=True)
class Group:
    """What a formula is given at once: `parts` vectors of `width` lanes."""

    width: int
    parts: int

    @property
    def size(self) -> ir.Constant:
        return INDEX(self.width * self.parts)

    def load(self, builder: ir.IRBuilder, address: ir.Value, dtype: np.dtype) -> Lanes:
        parts = (builder.load(place, align=1) for place in self._places(builder, address, dtype))
        return Lanes(builder, tuple(parts), carrier(dtype), self.width)

    def repeat(self, builder: ir.IRBuilder, address: ir.Value, dtype: np.dtype) -> Lanes:
        number = Group(1, 1).load(builder, address, dtype)
        return number.repeat(self.width, self.parts)

    def store(self, lanes: Lanes, address: ir.Value, past_cache: bool = False) -> None:
        builder, alignment = lanes.builder, self.width * lanes.dtype.itemsize if past_cache else 1
        for part, place in zip(
            lanes.parts, self._places(builder, address, lanes.dtype), strict=True
        ):
            store = builder.store(part, place, align=min(alignment, CACHE_LINE))
            if past_cache:
                store.set_metadata("nontemporal", builder.module.add_metadata([cgutils.int32_t(1)]))

    def _places(self, builder: ir.IRBuilder, address: ir.Value, dtype: np.dtype) -> list[ir.Value]:
        first = builder.bitcast(address, llvm_type(carrier(dtype), self.width).as_pointer())
        return [builder.gep(first, [INDEX(part)]) for part in range(self.parts)]


def prefetch(builder: ir.IRBuilder, address: ir.Value, size: int, level: int = 2) -> None:
    """Start to bring `size` bytes into that `level` of cache. Any address is harmless."""
    to_read, locality, is_data = map(cgutils.int32_t, (0, 4 - level, 1))
    for offset in range(0, size, CACHE_LINE):
        line = builder.gep(address, [INDEX(offset)])
        call_named(builder, "llvm.prefetch.p0", ir.VoidType(), line, to_read, locality, is_data)


class Operand:
    def __init__(
        self,
        builder: ir.IRBuilder,
        dtype: np.dtype,
        start: ir.Value,
        stride: ir.Value,
        group: Group,
        capacity: int = BUFFER_LENGTH,
    ) -> None:
        self.builder, self.dtype, self.group = builder, dtype, group
        self.start, self.stride, self.itemsize = start, stride, INDEX(dtype.itemsize)
        self.contiguous = builder.icmp_signed("==", stride, self.itemsize)
        self.broadcast = builder.icmp_signed("==", stride, INDEX(0))
        self.buffer = cgutils.alloca_once(builder, cgutils.int8_t, capacity * dtype.itemsize)
        self.buffer.align = CACHE_LINE

    def at(self, index: ir.Value) -> ir.Value:
        return self.builder.gep(self.start, [self.builder.mul(index, self.stride)])

    def slot(self, index: ir.Value) -> ir.Value:
        return self.builder.gep(self.buffer, [self.builder.mul(index, self.itemsize)])

    def pad(self, slot: ir.Value) -> None:
        """Fill a group with the first element, so that spare lanes take no slower path than it."""
        self.group.store(self.group.repeat(self.builder, self.start, self.dtype), self.slot(slot))

    def gather(self, first: ir.Value, length: ir.Value) -> None:
        builder = self.builder

        def move(index: ir.Value, count: int) -> None:
            lanes = llvm_type(carrier(self.dtype), count)(None)
            for lane in range(count):
                source = self.at(builder.add(first, builder.add(index, INDEX(lane))))
                number = Group(1, 1).load(builder, source, self.dtype).value
                lanes = builder.insert_element(lanes, number, INDEX(lane)) if count > 1 else number
            Group(count, 1).store(
                Lanes(builder, (lanes,), carrier(self.dtype), count), self.slot(index)
            )

        self._in_steps(length, move)

    def scatter(self, first: ir.Value, length: ir.Value) -> None:
        builder, one = self.builder, Group(1, 1)

        def move(index: ir.Value, count: int) -> None:
            for lane in range(count):
                slot = builder.add(index, INDEX(lane))
                number = one.load(builder, self.slot(slot), self.dtype)
                one.store(number, self.at(builder.add(first, slot)))

        self._in_steps(length, move)

    def _in_steps(self, length: ir.Value, move: Callable[[ir.Value, int], None]) -> None:
        whole = self.builder.and_(length, INDEX(-GATHERED))
        for start, stop, step in ((INDEX(0), whole, GATHERED), (whole, length, 1)):
            with cgutils.for_range_slice(self.builder, start, stop, INDEX(step)) as (index, _):
                move(index, step)
