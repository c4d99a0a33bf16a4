"""How the CPU's row loop reaches its arguments, a few lanes at a time."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from ..lanes import Lanes, Mask
from ..lanes.values import call_named, llvm_type
from .operand import ADDRESS, CACHE_LINE, INDEX, Group, Operand
from .row import RowKernel, Variable
from .storage import carrier

INT32 = cgutils.int32_t
LARGEST_STASH = 1 << 20  # bytes; a longer row is computed again in each pass


class Matrix(NamedTuple):
    """One argument of the loop: a stack of rows."""

    dtype: np.dtype
    start: ir.Value
    row_stride: ir.Value
    element_stride: ir.Value

    def at(self, builder: ir.IRBuilder, row: ir.Value, index: ir.Value) -> ir.Value:
        offsets = builder.mul(row, self.row_stride), builder.mul(index, self.element_stride)
        return builder.gep(self.start, [builder.add(*offsets)])


class Frame:
    """The arguments of a generalised ufunc's inner loop, and a stash for what a program keeps."""

    def __init__(self, function: ir.Function, kernel: RowKernel, group: Group) -> None:
        self.kernel, self.group = kernel, group
        self.builder = builder = ir.IRBuilder(function.append_basic_block())
        _, data, dimensions, strides, _ = function.args

        def item(table: ir.Value, index: int) -> ir.Value:
            return builder.load(builder.gep(table, [INDEX(index)]))

        self.rows, self.length = item(dimensions, 0), item(dimensions, 1)
        index = np.dtype(np.intp)
        dtypes = (*kernel.inputs, index, index, kernel.compute, kernel.result)
        with_rows = [*range(len(kernel.inputs)), *[len(dtypes) - 1] * (not kernel.reduces)]
        along = {i: item(strides, len(dtypes) + k) for k, i in enumerate(with_rows)}
        *self.inputs, self.starts, self.stops, scales, self.output = (
            Matrix(dtype, item(data, i), item(strides, i), along.get(i, INDEX(0)))
            for i, dtype in enumerate(dtypes)
        )
        self.scale = group.repeat(builder, scales.start, kernel.compute)

    def span(self, row: ir.Value) -> tuple[ir.Value, ir.Value]:
        start, stop = (
            Group(1, 1).load(self.builder, ends.at(self.builder, row, INDEX(0)), ends.dtype).value
            for ends in (self.starts, self.stops)
        )
        return start, stop

    def allocate_stash(self, rows: int) -> None:
        """Its `room`, in bytes, is negative if there is no memory, which then only costs time."""
        builder, itemsize = self.builder, self.kernel.compute.itemsize
        wanted = builder.mul(self.length, INDEX(rows * itemsize))
        size = least(builder, wanted, INDEX(LARGEST_STASH))
        spare = CACHE_LINE + self.group.size.constant * itemsize  # to align, and for ragged ends
        self._memory = call_named(builder, "malloc", ADDRESS, builder.add(size, INDEX(spare)))
        gap = builder.neg(builder.ptrtoint(self._memory, INDEX))
        self.stash = builder.gep(self._memory, [builder.and_(gap, INDEX(CACHE_LINE - 1))])
        self.room = builder.select(cgutils.is_null(builder, self._memory), INDEX(-1), size)

    def free_stash(self) -> None:
        call_named(self.builder, "free", ir.VoidType(), self._memory)

    def has_room(self, elements: ir.Value) -> ir.Value:
        needed = self.builder.mul(elements, INDEX(self.kernel.compute.itemsize))
        return self.builder.icmp_signed("<=", needed, self.room)


def load_adjacent(
    builder: ir.IRBuilder, group: Group, address: ir.Value, dtype: np.dtype, count: ir.Value | None
) -> Lanes:
    """A whole group, or its first `count` lanes and then zeros."""
    if count is None:
        return group.load(builder, address, dtype)
    blank = _blank(builder, group, dtype)
    return replace(blank, parts=_masked("load", blank, address, count))


def store_adjacent(group: Group, lanes: Lanes, address: ir.Value, count: ir.Value | None) -> None:
    if count is None:
        group.store(lanes, address)
    else:
        _masked("store", lanes, address, count)


def load_strided(source: Operand, count: ir.Value | None) -> Lanes:
    builder, group = source.builder, source.group
    result = Variable(_blank(builder, group, source.dtype))
    with builder.if_else(source.contiguous) as (adjacent, apart):
        with adjacent:
            result.set(load_adjacent(builder, group, source.start, source.dtype, count))
        with apart:
            source.pad(INDEX(0))
            with builder.if_then(builder.not_(source.broadcast)):
                source.gather(INDEX(0), count or group.size)
            result.set(group.load(builder, source.buffer, source.dtype))
    return result.get()


def store_strided(lanes: Lanes, output: Operand, count: ir.Value | None) -> None:
    with output.builder.if_else(output.contiguous) as (adjacent, apart):
        with adjacent:
            store_adjacent(output.group, lanes, output.start, count)
        with apart:
            output.group.store(lanes, output.buffer)
            output.scatter(INDEX(0), count or output.group.size)


def first_lanes(model: Lanes, count: ir.Value) -> Mask:
    """The `count` may be negative, or more than there are."""
    builder, width, parts, numbers = model.builder, model.width, len(model.parts), np.dtype("i4")
    vector = llvm_type(numbers, width)
    order = tuple(vector([*range(i * width, (i + 1) * width)]) for i in range(parts))
    limit = Lanes.of(builder, builder.trunc(count, INT32), numbers).repeat(width, parts)
    return replace(Lanes(builder, order, numbers, width) < limit, dtype=model.dtype)


def least(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


def greatest(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.icmp_signed(">", a, b), a, b)


def _blank(builder: ir.IRBuilder, group: Group, dtype: np.dtype) -> Lanes:
    zeros = llvm_type(carrier(dtype), group.width)(None)
    return Lanes(builder, (zeros,) * group.parts, carrier(dtype), group.width)


def _masked(action: str, x: Lanes, address: ir.Value, count: ir.Value) -> tuple[ir.Value, ...]:
    name = f"llvm.masked.{action}.v{x.width}{'f' if x.dtype.kind == 'f' else 'i'}{x.precision}.p0"

    def access(i: int, part: ir.Value, mask: ir.Value) -> ir.Value:
        place = x.builder.gep(address, [INDEX(i * x.width * x.dtype.itemsize)]), INT32(1), mask
        if action == "load":
            return call_named(x.builder, name, part.type, *place, part)
        return call_named(x.builder, name, ir.VoidType(), part, *place)

    return tuple(map(access, range(len(x.parts)), x.parts, first_lanes(x, count).parts))
