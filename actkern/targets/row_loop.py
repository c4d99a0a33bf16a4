"""A row program on the CPU, as the inner loop of a generalised ufunc."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from ..lanes import Lanes, where
from ..lanes.values import llvm_type
from . import processor
from .loop import SIGNATURE
from .operand import ADDRESS, CACHE_LINE, INDEX, Group, Operand
from .row import Combine, Row, RowKernel, Value, Variable
from .storage import decode, encode

VECTORS_PER_GROUP = 4
LARGEST_STASH = 1 << 20  # bytes; a longer row is computed again in each pass


def group_for(compute: np.dtype) -> Group:
    return Group(
        processor.vector_bits() // (8 * min(max(compute.itemsize, 2), 8)), VECTORS_PER_GROUP
    )


def core_signature(kernel: RowKernel) -> str:
    return "(n)," * len(kernel.inputs) + "(),(),()->" + ("()" if kernel.reduces else "(n)")


def define_row_loop(module: ir.Module, name: str, kernel: RowKernel) -> None:
    function = ir.Function(module, SIGNATURE, name)
    function.attributes.alignstack = CACHE_LINE
    VectorRow(function, kernel).emit()


class Matrix(NamedTuple):
    """One argument of the loop: a stack of rows."""

    dtype: np.dtype
    start: ir.Value
    row_stride: ir.Value
    element_stride: ir.Value


class VectorRow(Row):
    """The lanes lie along one row, or, if the kernel says `across`, over as many rows."""

    def __init__(self, function: ir.Function, kernel: RowKernel) -> None:
        self.kernel, self.group = kernel, group_for(kernel.compute)
        self.builder = builder = ir.IRBuilder(function.append_basic_block())
        _, data, dimensions, strides, _ = function.args

        def item(table: ir.Value, index: int) -> ir.Value:
            return builder.load(builder.gep(table, [INDEX(index)]))

        self.rows, self.length = item(dimensions, 0), item(dimensions, 1)
        dtypes = (
            *kernel.inputs,
            np.dtype(np.intp),
            np.dtype(np.intp),
            kernel.compute,
            kernel.result,
        )
        with_rows = [*range(len(kernel.inputs)), *[len(dtypes) - 1] * (not kernel.reduces)]
        along = {i: item(strides, len(dtypes) + k) for k, i in enumerate(with_rows)}
        *self.inputs, self.starts, self.stops, scales, self.output = (
            Matrix(dtype, item(data, i), item(strides, i), along.get(i, INDEX(0)))
            for i, dtype in enumerate(dtypes)
        )
        self.scale = self.group.repeat(builder, scales.start, kernel.compute)

    def emit(self) -> None:
        builder, kernel, size = self.builder, self.kernel, self.group.size
        self.advance = INDEX(1) if kernel.across else size
        self.slot_bytes = INDEX(kernel.compute.itemsize * (size.constant if kernel.across else 1))
        needed = builder.mul(builder.add(self.length, self.advance), self.slot_bytes)
        memory = self._libc(
            "malloc",
            ADDRESS,
            builder.add(self._min(needed, INDEX(LARGEST_STASH)), INDEX(CACHE_LINE)),
        )
        gap = builder.and_(builder.neg(builder.ptrtoint(memory, INDEX)), INDEX(CACHE_LINE - 1))
        self.stash = builder.gep(memory, [gap])
        self.room = builder.select(cgutils.is_null(builder, memory), INDEX(0), INDEX(LARGEST_STASH))

        rows_at_once = size if kernel.across else INDEX(1)
        with cgutils.for_range_slice(builder, INDEX(0), self.rows, rows_at_once) as (self.row, _):
            if kernel.across:
                self.start, self.stop = INDEX(0), self.length
                self.count = self._min(builder.sub(self.rows, self.row), size)
            else:
                self.start, self.stop = (
                    builder.load(builder.bitcast(self._at(m, INDEX(0)), INDEX.as_pointer()))
                    for m in (self.starts, self.stops)
                )
            span = builder.add(builder.sub(self.stop, self.start), self.advance)
            self.fits = builder.icmp_signed("<=", builder.mul(span, self.slot_bytes), self.room)
            kernel.program(self)
            if kernel.filler is not None and not kernel.across:
                filler = self.scale.like(kernel.filler)
                for self.start, self.stop in ((INDEX(0), self.start), (self.stop, self.length)):
                    self.store(lambda: filler)
        self._libc("free", ir.VoidType(), memory)
        builder.ret(cgutils.int32_t(0))

    @contextmanager
    def steps(self) -> Iterator[None]:
        builder = self.builder
        with cgutils.for_range_slice(builder, self.start, self.stop, self.advance) as (
            self.index,
            _,
        ):
            if not self.kernel.across:
                self.count = self._min(builder.sub(self.stop, self.index), self.group.size)
            yield

    def read(self, position: int) -> Lanes:
        builder, source = self.builder, self._lanes_of(self.inputs[position], self.index)
        buffered = self._needs_buffer(source)
        with builder.if_then(buffered, likely=False):
            source.pad(INDEX(0))
            with builder.if_then(builder.not_(source.broadcast)):
                source.gather(INDEX(0), self.count)
        address = builder.select(buffered, source.buffer, source.start)
        return decode(
            self.group.load(builder, address, source.dtype), source.dtype, self.kernel.compute
        )

    def write(self, y: Lanes) -> None:
        builder, kernel = self.builder, self.kernel
        if kernel.reduces and not kernel.across:
            self.count = INDEX(1)
        output = self._lanes_of(self.output, INDEX(0) if kernel.reduces else self.index)
        buffered = self._needs_buffer(output)
        self.group.store(
            encode(y, kernel.result), builder.select(buffered, output.buffer, output.start)
        )
        with builder.if_then(buffered, likely=False):
            output.scatter(INDEX(0), self.count)

    def narrow(self, x: Lanes, combine: Combine) -> Lanes:
        while len(x.parts) > 1 and not self.kernel.across:
            x = combine(replace(x, parts=x.parts[::2]), replace(x, parts=x.parts[1::2]))
        return x

    def pool(self, x: Lanes, combine: Combine) -> Lanes:
        if self.kernel.across:
            return x
        order = ir.VectorType(cgutils.int32_t, x.width)

        def with_partners(x: Lanes, distance: int) -> Lanes:
            partners = order([lane ^ distance for lane in range(x.width)])
            return combine(x, x.map(lambda part: self.builder.shuffle_vector(part, part, partners)))

        x = reduce(with_partners, (1 << bit for bit in range(x.width.bit_length() - 1)), x)
        return replace(x, parts=x.parts * self.group.parts)

    def padded(self, x: Lanes, filler: float) -> Lanes:
        if self.kernel.across:
            return x
        builder, width, result = self.builder, x.width, Variable(x)
        with builder.if_then(builder.icmp_signed("<", self.count, self.group.size), likely=False):
            numbers = np.dtype(f"i{x.dtype.itemsize}")
            count = Lanes.of(builder, self.count, np.dtype(np.intp)).astype(numbers)
            vector = llvm_type(numbers, width)
            parts = (vector(list(range(i * width, (i + 1) * width))) for i in range(len(x.parts)))
            lane = Lanes(builder, tuple(parts), numbers, width)
            result.set(where(lane < count.repeat(width, len(x.parts)), x, filler))
        return result.get()

    def keep(self, value: Value) -> Value:
        builder, saved = self.builder, False

        def kept() -> Lanes:
            nonlocal saved
            offset = builder.mul(builder.sub(self.index, self.start), self.slot_bytes)
            slot, result = builder.gep(self.stash, [offset]), Variable(self.scale)
            if saved:
                with builder.if_else(self.fits, likely=True) as (stashed, too_long):
                    with stashed:
                        result.set(self.group.load(builder, slot, self.kernel.compute))
                    with too_long:
                        result.set(value())
            else:
                result.set(value())
                with builder.if_then(self.fits, likely=True):
                    self.group.store(result.get(), slot)
            saved = True
            return result.get()

        return kept

    def _at(self, matrix: Matrix, index: ir.Value) -> ir.Value:
        builder = self.builder
        offsets = (
            builder.mul(self.row, matrix.row_stride),
            builder.mul(index, matrix.element_stride),
        )
        return builder.gep(matrix.start, [builder.add(*offsets)])

    def _lanes_of(self, matrix: Matrix, index: ir.Value) -> Operand:
        stride = matrix.row_stride if self.kernel.across else matrix.element_stride
        start = self._at(matrix, index)
        return Operand(
            self.builder, matrix.dtype, start, stride, self.group, self.group.size.constant
        )

    def _needs_buffer(self, operand: Operand) -> ir.Value:
        ragged = self.builder.icmp_signed("<", self.count, self.group.size)
        return self.builder.or_(ragged, self.builder.not_(operand.contiguous))

    def _min(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.select(self.builder.icmp_signed("<", a, b), a, b)

    def _libc(self, name: str, result: ir.Type, argument: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [argument.type])
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, signature, name), [argument]
        )
