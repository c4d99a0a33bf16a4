"""What only AVX-512 does in one instruction: look up a small table, and scale by 2^n."""

from dataclasses import replace
from hashlib import sha256

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import NDArray

from .values import Lanes, call_named, joined, llvm_type

ROWS = 32
CURRENT_ROUNDING = cgutils.int32_t(4)


def look_up(column: NDArray[np.float32], row: Lanes) -> Lanes:
    """The entries that the low five bits of `row` name. It takes up to 16 lanes."""
    builder, width = row.builder, row.width
    if width == 1:
        name = "column_" + sha256(column.tobytes()).hexdigest()[:16]
        entries = ir.ArrayType(ir.FloatType(), ROWS)(column.tolist())
        table = builder.module.globals.get(name) or cgutils.global_constant(builder, name, entries)
        start = cgutils.int32_t(0)
        found = (row & (ROWS - 1)).map(lambda i: builder.load(builder.gep(table, [start, i])))
        return replace(found, dtype=column.dtype)
    if width < 16:
        whole = [
            look_up(column, x.shuffled([i % width for i in range(16)], 16)) for x in row.split()
        ]
        return joined([x.shuffled(range(width), width) for x in whole])
    first, second = (llvm_type(column.dtype, 16)(half.tolist()) for half in np.split(column, 2))
    found = row.map(lambda part: _call(builder, "vpermi2var.ps", first, part, second))
    return replace(found, dtype=column.dtype)


def scale_512(x: Lanes, n: Lanes) -> Lanes:
    """``x * 2^n``, rounded once."""
    name, every_lane = f"mask.scalef.p{'s' if x.precision == 32 else 'd'}", ir.IntType(x.width)(-1)
    return x.map(lambda a, b: _call(x.builder, name, a, b, a, every_lane, CURRENT_ROUNDING), n)


def after(earlier: Lanes, x: Lanes) -> Lanes:
    """`x`, at no cost, but LLVM now believes that it depends on `earlier`.

    Left alone, it schedules every look-up first, and spills their results to the stack.
    """
    if x.width < 16:
        return x

    def tie(part: ir.Value, other: ir.Value) -> ir.Value:
        signature = ir.FunctionType(part.type, [part.type, other.type])
        return x.builder.asm(signature, "", "=v,0,v", [part, other], False)

    return x.map(tie, earlier)


def _call(builder: ir.IRBuilder, name: str, *operands: ir.Value) -> ir.Value:
    return call_named(builder, f"llvm.x86.avx512.{name}.512", operands[0].type, *operands)
