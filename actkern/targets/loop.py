"""The SIMD loop, written in LLVM IR with the signature of a NumPy inner loop.

The formula only ever sees whole groups of contiguous elements. Contiguous operands are used where
they lie; strided ones, and the ends of an array, pass through small buffers on the stack.
"""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

from ..lanes import Lanes
from ..lanes.values import llvm_type
from . import processor
from .kernel import Kernel, Stream
from .storage import carrier, decode, encode

INDEX, ADDRESS = cgutils.intp_t, cgutils.voidptr_t
# (context, data, dimensions, strides, auxiliary data) -> status
SIGNATURE = ir.FunctionType(
    cgutils.int32_t,
    [ADDRESS, ADDRESS.as_pointer(), INDEX.as_pointer(), INDEX.as_pointer(), ADDRESS],
)
VECTORS_PER_GROUP = int(
    os.environ.get("UNROLL", 4)
)  # independent chains, to hide the polynomials' latency
BUFFER_LENGTH = 256
CACHE_LINE = 64
ALIGN_FROM = 2048  # elements; below it, a separate head costs more than split cache lines do


def group_size(kernel: Kernel) -> int:
    return VECTORS_PER_GROUP * processor.vector_bits() // (8 * max(kernel.compute.itemsize, 4))


@dataclass
class Operand:
    """One array's elements, as the loop walks along them."""

    builder: ir.IRBuilder
    dtype: np.dtype
    start: ir.Value
    stride: ir.Value
    group: int

    def __post_init__(self) -> None:
        self.element = llvm_type(carrier(self.dtype))
        self.vector = llvm_type(carrier(self.dtype), self.group)
        self.contiguous = self.builder.icmp_signed("==", self.stride, INDEX(self.dtype.itemsize))
        self.buffer = cgutils.alloca_once(self.builder, self.element, BUFFER_LENGTH)
        self.buffer.align = CACHE_LINE

    def at(self, index: ir.Value) -> ir.Value:
        address = self.builder.gep(self.start, [self.builder.mul(index, self.stride)])
        return self.builder.bitcast(address, self.element.as_pointer())

    def load(self, base: ir.Value, index: ir.Value) -> ir.Value:
        return self.builder.load(self._group_at(base, index), align=1)

    def store(self, value: ir.Value, base: ir.Value, index: ir.Value) -> None:
        self.builder.store(value, self._group_at(base, index), align=1)

    def gather(self, first: ir.Value, length: ir.Value) -> None:
        """Fill the buffer. Spare lanes repeat an element, so they take no slower path than it."""
        builder = self.builder
        repeated = Lanes(builder, builder.load(self.at(first), align=1), carrier(self.dtype), 1)
        broadcast = cgutils.is_scalar_zero(builder, self.stride)
        last_group = builder.and_(builder.sub(length, INDEX(1)), INDEX(-self.group))
        start = builder.select(broadcast, INDEX(0), last_group)
        with cgutils.for_range_slice(builder, start, length, INDEX(self.group)) as (i, _):
            self.store(repeated.repeat(self.group).value, self.buffer, i)
        with builder.if_then(builder.not_(broadcast)):
            self._copy(first, length, inward=True)

    def scatter(self, first: ir.Value, length: ir.Value) -> None:
        self._copy(first, length, inward=False)

    def _copy(self, first: ir.Value, length: ir.Value, inward: bool) -> None:
        builder = self.builder

        def move(index: ir.Value) -> None:
            places = self.at(builder.add(first, index)), builder.gep(self.buffer, [index])
            source, destination = places if inward else places[::-1]
            builder.store(builder.load(source, align=1), destination, align=1)

        whole = builder.and_(length, INDEX(-8))
        with cgutils.for_range_slice(builder, INDEX(0), whole, INDEX(8)) as (i, _):
            if inward:
                eight = llvm_type(carrier(self.dtype), 8)(None)
                for lane in range(8):
                    place = self.at(builder.add(first, builder.add(i, INDEX(lane))))
                    eight = builder.insert_element(eight, builder.load(place, align=1), INDEX(lane))
                slot = builder.bitcast(builder.gep(self.buffer, [i]), eight.type.as_pointer())
                builder.store(eight, slot, align=1)
            else:
                for lane in range(8):
                    move(builder.add(i, INDEX(lane)))
        with cgutils.for_range_slice(builder, whole, length, INDEX(1)) as (i, _):
            move(i)

    def _group_at(self, base: ir.Value, index: ir.Value) -> ir.Value:
        return self.builder.bitcast(self.builder.gep(base, [index]), self.vector.as_pointer())


def define_loop(module: ir.Module, name: str, kernel: Kernel) -> tuple[ir.Function, Any]:
    """Add the loop to `module`. Returns it, and the library with the formula that it calls."""
    group = group_size(kernel)
    formula = kernel.compile_formula(group)
    function = ir.Function(module, SIGNATURE, name)
    builder = ir.IRBuilder(function.append_basic_block())
    _, data, dimensions, strides, _ = function.args
    total = builder.load(dimensions)
    with builder.if_then(cgutils.is_scalar_zero(builder, total)):
        builder.ret(cgutils.int32_t(0))

    def operand(position: int, dtype: np.dtype) -> Operand:
        start, stride = (builder.load(builder.gep(a, [INDEX(position)])) for a in (data, strides))
        return Operand(builder, dtype, start, stride, group)

    def lanes(source: Operand, value: ir.Value, count: int) -> Lanes:
        stored = Lanes(builder, value, carrier(source.dtype), count)
        return decode(stored, source.dtype, kernel.compute)

    inputs = [operand(i, argument.dtype) for i, argument in enumerate(kernel.inputs)]
    output = operand(len(inputs), kernel.result)
    uniform = {
        i: lanes(source, builder.load(source.at(INDEX(0)), align=1), 1).repeat(group)
        for i, source in enumerate(inputs)
        if not isinstance(kernel.inputs[i], Stream)
    }
    streams = {i: source for i, source in enumerate(inputs) if i not in uniform}

    def compute(sources: dict[int, ir.Value], destination: ir.Value, length: ir.Value) -> None:
        with cgutils.for_range_slice(builder, INDEX(0), length, INDEX(group)) as (index, _):
            loaded = {i: lanes(s, s.load(sources[i], index), group) for i, s in streams.items()}
            ordered = [(uniform | loaded)[i] for i in range(len(inputs))]
            y = kernel.evaluate(cpu_target.target_context, formula, ordered)
            output.store(encode(y, kernel.result).value, destination, index)

    _walk(builder, total, streams, output, compute)
    builder.ret(cgutils.int32_t(0))
    return function, formula.library


def _walk(
    builder: ir.IRBuilder,
    total: ir.Value,
    streams: dict[int, Operand],
    output: Operand,
    compute: Any,
) -> None:
    """Cut the elements into runs: a head that aligns the output, whole groups, then the tail."""
    group, size = output.group, output.dtype.itemsize

    def smaller(a: ir.Value, b: ir.Value) -> ir.Value:
        return builder.select(builder.icmp_signed("<", a, b), a, b)

    all_contiguous = output.contiguous
    for source in streams.values():
        all_contiguous = builder.and_(all_contiguous, source.contiguous)
    longest = builder.select(all_contiguous, total, INDEX(BUFFER_LENGTH))
    gap = builder.and_(builder.neg(builder.ptrtoint(output.start, INDEX)), INDEX(CACHE_LINE - 1))
    head = builder.udiv(gap, INDEX(size))
    head = builder.select(builder.icmp_signed("<", total, INDEX(ALIGN_FROM)), INDEX(0), head)

    done = cgutils.alloca_once_value(builder, INDEX(0))
    run, finished = builder.append_basic_block("run"), builder.append_basic_block("finished")
    builder.branch(run)
    builder.position_at_end(run)
    first = builder.load(done)
    end = builder.select(builder.icmp_signed("<", first, head), head, total)
    available = smaller(builder.sub(end, first), longest)
    whole = builder.icmp_signed(">=", available, INDEX(group))
    length = builder.select(whole, builder.and_(available, INDEX(-group)), available)

    def place(operand: Operand) -> tuple[ir.Value, ir.Value]:
        direct = builder.and_(whole, operand.contiguous)
        return builder.select(direct, operand.at(first), operand.buffer), builder.not_(direct)

    sources = {}
    for i, source in streams.items():
        sources[i], buffered = place(source)
        # A broadcast value is still there from the last run, if that one filled the buffer.
        filled = builder.icmp_signed(">=", first, INDEX(BUFFER_LENGTH + CACHE_LINE))
        filled = builder.and_(filled, cgutils.is_scalar_zero(builder, source.stride))
        with builder.if_then(builder.and_(buffered, builder.not_(filled))):
            source.gather(first, length)
    destination, buffered = place(output)
    compute(sources, destination, length)
    with builder.if_then(buffered):
        output.scatter(first, length)

    reached = builder.add(first, length)
    builder.store(reached, done)
    builder.cbranch(builder.icmp_signed("<", reached, total), run, finished)
    builder.position_at_end(finished)
