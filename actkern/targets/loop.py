"""The SIMD loop, written in LLVM IR with the signature of a NumPy inner loop.

The formula is compiled once, into a body that takes whole groups of adjacent elements. The loop
round it brings strided operands, and the ends of an array, into that form.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.compiler import CompileResult

from ..dtypes import FLOAT32, is_bfloat16
from ..lanes import keep_nan
from . import processor
from .kernel import Kernel, Uniform, call_on_cpu
from .operand import ADDRESS, BUFFER_LENGTH, CACHE_LINE, INDEX, Group, Operand, prefetch
from .storage import decode, decode_pairs, encode, encode_pairs

# (context, data, dimensions, strides, auxiliary data) -> status
SIGNATURE = ir.FunctionType(
    cgutils.int32_t,
    [ADDRESS, ADDRESS.as_pointer(), INDEX.as_pointer(), INDEX.as_pointer(), ADDRESS],
)
VECTORS_PER_GROUP = 6  # independent chains, to hide the polynomials' latency
ALIGN_FROM = 2048  # elements; below it, an extra group costs more than split cache lines do


def group_for(kernel: Kernel) -> Group:
    width = processor.vector_bits() // (8 * max(kernel.compute.itemsize, 2))
    return Group(width, VECTORS_PER_GROUP)


def define_loop(module: ir.Module, name: str, kernel: Kernel) -> tuple[ir.Function, Any]:
    """Add the loop to `module`. Returns it, and the library with the formula that it calls."""
    group = group_for(kernel)
    formula = kernel.compile_formula(group.width, group.parts)
    function = ir.Function(module, SIGNATURE, name)
    Loop(function, kernel, formula).emit()
    return function, formula.library


def define_body(
    module: ir.Module, kernel: Kernel, formula: CompileResult, past_cache: bool
) -> ir.Function:
    """``body(length, destination, ..., source, step, source, step, ...)``, with steps in bytes."""
    arguments = [INDEX, *[ADDRESS] * kernel.outputs, *[ADDRESS, INDEX] * len(kernel.inputs)]
    signature = ir.FunctionType(ir.VoidType(), arguments)
    body = ir.Function(module, signature, module.get_unique_name("body"))
    body.linkage = "internal"
    body.attributes.add("noinline")
    # Unaligned, a spilled register now and then straddles two pages, which halves the speed.
    body.attributes.alignstack = CACHE_LINE
    builder, group = ir.IRBuilder(body.append_basic_block()), group_for(kernel)
    length, *rest = body.args
    destinations, rest = rest[: kernel.outputs], rest[kernel.outputs :]
    sources = list(zip(kernel.inputs, rest[::2], rest[1::2], strict=True))
    uniform = {
        i: group.repeat(builder, source, argument.dtype)
        for i, (argument, source, _) in enumerate(sources)
        if isinstance(argument, Uniform)
    }
    streams = {argument.dtype for argument in kernel.inputs if not isinstance(argument, Uniform)}
    in_pairs = all(map(is_bfloat16, {*streams, kernel.result})) and kernel.compute == FLOAT32
    stored = Group(2 * group.width, group.parts // 2) if in_pairs else group
    # LLVM reorders a group's loads, and the processor's own prefetcher then loses the thread.
    ahead = INDEX(6144 if past_cache else 1536)  # bytes
    with cgutils.for_range_slice(builder, INDEX(0), length, group.size) as (index, _):
        inputs = []
        for i, (argument, source, step) in enumerate(sources):
            if i in uniform:
                x = decode(uniform[i], argument.dtype, kernel.compute)
                inputs.append(keep_nan(x, x) if in_pairs else x)  # a NaN that pairs can encode
                continue
            address = builder.gep(source, [builder.mul(index, step)])
            if i not in kernel.ignored:
                size = group.size.constant * argument.dtype.itemsize
                prefetch(builder, builder.gep(address, [ahead]), size, level=1)
            x = stored.load(builder, address, argument.dtype)
            inputs.append(
                decode_pairs(x) if in_pairs else decode(x, argument.dtype, kernel.compute)
            )
        results = kernel.evaluate(call_on_cpu(builder, formula), inputs)
        encoded = [encode_pairs(y) if in_pairs else encode(y, kernel.result) for y in results]
        offset = builder.mul(index, INDEX(kernel.result.itemsize))
        for y, destination in zip(encoded, destinations, strict=True):
            # Only the first output is aligned.
            aligned = destination is destinations[0]
            stored.store(y, builder.gep(destination, [offset]), past_cache and aligned)
    if past_cache:
        builder.fence("seq_cst")
    builder.ret_void()
    return body


class Loop:
    def __init__(self, function: ir.Function, kernel: Kernel, formula: CompileResult) -> None:
        self.builder = builder = ir.IRBuilder(function.append_basic_block())
        self.group = group_for(kernel)
        self.body = self.bulk_body = define_body(function.module, kernel, formula, False)
        if kernel.past_cache:
            self.bulk_body = define_body(function.module, kernel, formula, True)

        _, data, dimensions, strides, _ = function.args
        self.total = builder.load(dimensions)
        operands = []
        for i, dtype in enumerate(kernel._replace(disguise=None).array_types):
            start, stride = (builder.load(builder.gep(a, [INDEX(i)])) for a in (data, strides))
            is_uniform = i < len(kernel.inputs) and isinstance(kernel.inputs[i], Uniform)
            operands.append(
                Operand(builder, dtype, start, INDEX(0) if is_uniform else stride, self.group)
            )
        self.inputs, self.outputs = operands[: -kernel.outputs], operands[-kernel.outputs :]

    def emit(self) -> None:
        builder = self.builder
        with builder.if_then(builder.icmp_signed(">", self.total, INDEX(0))):
            for source in self.inputs:
                with builder.if_then(source.broadcast):
                    source.pad(INDEX(0))
            in_reach = [builder.or_(source.contiguous, source.broadcast) for source in self.inputs]
            long_enough = builder.icmp_signed(">=", self.total, self.group.size)
            in_reach += [output.contiguous for output in self.outputs]
            direct = reduce(builder.and_, [*in_reach, long_enough])
            with builder.if_else(direct) as (contiguous, scattered):
                with contiguous:
                    self._run_in_place()
                with scattered:
                    self._run_through_buffers()
        builder.ret(cgutils.int32_t(0))

    def _run_in_place(self) -> None:
        """The bulk, from an aligned address, and a group at each ragged end that overlaps it.

        The ends are computed first and written last, since the output may be an input.
        """
        builder, outputs, size = self.builder, self.outputs, self.group.size
        output = outputs[0]
        gap = builder.and_(
            builder.neg(builder.ptrtoint(output.start, INDEX)), INDEX(CACHE_LINE - 1)
        )
        head = builder.udiv(gap, output.itemsize)
        long = builder.icmp_signed(">=", self.total, INDEX(ALIGN_FROM))
        head = builder.select(
            builder.and_(long, builder.icmp_signed("<=", head, size)), head, INDEX(0)
        )
        tail = builder.urem(builder.sub(self.total, head), size)
        ends = [(head, INDEX(0), INDEX(0)), (tail, builder.sub(self.total, size), size)]

        def run(
            body: ir.Function, first: ir.Value, length: ir.Value, destinations: list[ir.Value]
        ) -> None:
            places = [builder.select(s.broadcast, s.buffer, s.at(first)) for s in self.inputs]
            self._call(body, length, destinations, places)

        for ragged, first, slot in ends:
            with builder.if_then(cgutils.is_true(builder, ragged)):
                run(self.body, first, size, [each.slot(slot) for each in outputs])
        length, bulk = builder.sub(builder.sub(self.total, head), tail), output.at(head)
        misaligned = builder.and_(builder.ptrtoint(bulk, INDEX), INDEX(CACHE_LINE - 1))
        run(
            builder.select(cgutils.is_true(builder, misaligned), self.body, self.bulk_body),
            head,
            length,
            [bulk, *(other.at(head) for other in outputs[1:])],
        )
        for ragged, first, slot in ends:
            with builder.if_then(cgutils.is_true(builder, ragged)):
                for each in outputs:
                    computed = self.group.load(builder, each.slot(slot), each.dtype)
                    self.group.store(computed, each.at(first))

    def _run_through_buffers(self) -> None:
        builder, most = self.builder, INDEX(BUFFER_LENGTH)
        with cgutils.for_range_slice(builder, INDEX(0), self.total, most) as (first, _):
            left = builder.sub(self.total, first)
            length = builder.select(builder.icmp_signed("<", left, most), left, most)
            tail = builder.urem(length, self.group.size)
            ragged = cgutils.is_true(builder, tail)

            def place(operand: Operand) -> tuple[ir.Value, ir.Value]:
                buffered = builder.or_(ragged, builder.not_(operand.contiguous))
                return builder.select(buffered, operand.buffer, operand.at(first)), buffered

            places = []
            for source in self.inputs:
                address, buffered = place(source)
                places.append(address)
                with builder.if_then(builder.and_(buffered, builder.not_(source.broadcast))):
                    with builder.if_then(ragged):
                        source.pad(builder.sub(length, tail))
                    source.gather(first, length)
            destinations = [place(output) for output in self.outputs]
            self._call(self.body, length, [address for address, _ in destinations], places)
            for output, (_, buffered) in zip(self.outputs, destinations, strict=True):
                with builder.if_then(buffered):
                    output.scatter(first, length)

    def _call(
        self,
        body: ir.Value,
        length: ir.Value,
        destinations: Sequence[ir.Value],
        places: Sequence[ir.Value],
    ) -> None:
        arguments = [length, *destinations]
        for source, place in zip(self.inputs, places, strict=True):
            arguments += [place, self.builder.select(source.broadcast, INDEX(0), source.itemsize)]
        self.builder.call(body, arguments)
