"""What one GPU thread can do, as LLVM IR. Its lanes are one wide."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from ...dtypes import FLOAT16, FLOAT32, is_bfloat16
from ...lanes import Lanes
from ...lanes.values import call_named, llvm_type
from .. import storage

WORD, I32 = ir.IntType(64), ir.IntType(32)
GLOBAL, SHARED = 1, 3  # address spaces
BLOCK, WARP = 256, 32  # threads
VECTOR_BYTES = 16


class Thread:
    def __init__(
        self,
        context: Any,
        builder: ir.IRBuilder,
        words: Sequence[ir.Value],
        capability: tuple[int, int],
    ) -> None:
        self.context, self.builder, self.capability = context, builder, capability
        self.words = iter(words)  # the kernel's arguments
        self.rank, block = (
            builder.zext(self.intrinsic(f"read.ptx.sreg.{name}.x", I32), WORD)
            for name in ("tid", "ctaid")
        )
        self.number = builder.add(builder.mul(block, WORD(BLOCK)), self.rank)

    def intrinsic(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        return call_named(self.builder, f"llvm.nvvm.{name}", result, *arguments)

    def argument(self, dtype: np.dtype) -> Lanes:
        """The next argument, which is a number that came with the launch."""
        words = [next(self.words) for _ in range(-(-dtype.itemsize // 8))]
        return self._unpack(words, dtype, 1)[0]

    def load(self, address: ir.Value, dtype: np.dtype, count: int = 1) -> list[Lanes]:
        """Adjacent elements in one access, which must be aligned to their whole size."""
        pointer, size = self._pointer(address, dtype, count), dtype.itemsize * count
        value = self.builder.load(pointer, align=size)
        if isinstance(value.type, ir.IntType):
            return self._unpack([value], dtype, count)
        words = [self.builder.extract_element(value, I32(i)) for i in range(value.type.count)]
        return self._unpack(words, dtype, count)

    def store(self, address: ir.Value, elements: Sequence[Lanes]) -> None:
        dtype, count = elements[0].dtype, len(elements)
        pointer = self._pointer(address, dtype, count)
        value = pointer.type.pointee(None)
        bits = [self.builder.bitcast(x.value, ir.IntType(x.precision)) for x in elements]
        if isinstance(value.type, ir.IntType):
            (value,) = self._regroup(bits, value.type.width)
        else:
            for i, word in enumerate(self._regroup(bits, value.type.element.width)):
                value = self.builder.insert_element(value, word, I32(i))
        self.builder.store(value, pointer, align=dtype.itemsize * count)

    def decode(self, stored: Lanes, dtype: np.dtype, compute: np.dtype) -> Lanes:
        if dtype == FLOAT16:
            stored, dtype = stored.ptx("cvt.f32.f16", FLOAT32), FLOAT32
        return storage.decode(stored, dtype, compute)

    def encode(self, y: Lanes, dtype: np.dtype) -> Lanes:
        if dtype == FLOAT16 or (is_bfloat16(dtype) and self.capability >= (8, 0)):
            instruction = "cvt.rn.f16.f32" if dtype == FLOAT16 else "cvt.rn.bf16.f32"
            return storage.to_odd_float32(y).ptx(instruction, storage.carrier(dtype))
        return storage.encode(y, dtype)

    def pool_warp(self, x: Lanes, combine: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
        """Combine the values of a warp's threads in a fixed order. Each gets the outcome."""
        signature = ir.FunctionType(I32, [I32])
        for distance in (1, 2, 4, 8, 16):
            swap = f"shfl.sync.bfly.b32 $0, $1, {distance}, 31, -1;"
            pieces = self._regroup([x.bits.value], 32)
            swapped = [self.builder.asm(signature, swap, "=r,r", [p], True) for p in pieces]
            for call in swapped:
                call.attributes.add("convergent")
            x = combine(x, self._unpack(swapped, x.dtype, 1)[0])
        return x

    def pool_block(self, x: Lanes, combine: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
        builder, kind = self.builder, ir.ArrayType(x.value.type, BLOCK // WARP)
        # Each call has a table of its own, which is written once, so one barrier is enough.
        table = ir.GlobalVariable(
            builder.module, kind, builder.module.get_unique_name("pool"), SHARED
        )
        table.linkage, table.initializer, table.align = "internal", kind(ir.Undefined), 8
        x = self.pool_warp(x, combine)
        with builder.if_then(
            builder.icmp_unsigned("==", builder.urem(self.rank, WORD(WARP)), WORD(0))
        ):
            builder.store(
                x.value, builder.gep(table, [WORD(0), builder.udiv(self.rank, WORD(WARP))])
            )
        self.intrinsic("barrier0", ir.VoidType())
        places = (builder.gep(table, [WORD(0), WORD(i)]) for i in range(kind.count))
        parts = [Lanes.of(builder, builder.load(place), x.dtype) for place in places]
        while len(parts) > 1:
            parts = list(map(combine, parts[::2], parts[1::2]))
        return parts[0]

    def _pointer(self, address: ir.Value, dtype: np.dtype, count: int) -> ir.Value:
        # As words: NVVM would split a vector of eight 16-bit elements into several accesses.
        bits = 8 * dtype.itemsize * count
        word = min(bits, 64 if dtype.itemsize >= 8 else 32)
        kind = ir.IntType(word) if word == bits else ir.VectorType(ir.IntType(word), bits // word)
        return self.builder.inttoptr(address, kind.as_pointer(GLOBAL))

    def _unpack(self, words: Sequence[ir.Value], dtype: np.dtype, count: int) -> list[Lanes]:
        carrier = storage.carrier(dtype)
        elements = self._regroup(words, 8 * dtype.itemsize)[:count]
        kind = llvm_type(carrier)
        return [Lanes.of(self.builder, self.builder.bitcast(x, kind), carrier) for x in elements]

    def _regroup(self, words: Sequence[ir.Value], bits: int) -> list[ir.Value]:
        """The same bits, least significant first, in integers of another size."""
        builder, have, kind = self.builder, words[0].type.width, ir.IntType(bits)
        if bits <= have:
            places = range(0, have, bits)
            return [
                builder.trunc(builder.lshr(w, w.type(at)), kind) for w in words for at in places
            ]
        joined = [kind(0)] * (len(words) * have // bits)
        for i, word in enumerate(words):
            index, at = divmod(i * have, bits)
            joined[index] = builder.or_(
                joined[index], builder.shl(builder.zext(word, kind), kind(at))
            )
        return joined
