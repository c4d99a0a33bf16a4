"""The CPU's loops for the commonest layouts, where the general kernels lose time on short rows."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..targets.cached_jit import Input, cached_njit
from ..targets.operand import prefetch

BLOCK = 64  # bytes
VECTOR = ir.VectorType(ir.IntType(64), BLOCK // 8)
SHORT_ROW = 128  # terms; up to here a plain sum is about as accurate as a pairwise one
TINY_ROW = 4
ADDED_TYPES = {np.dtype(code) for code in [*"bhiqBHIQ", "f4", "f8", "c8", "c16"]}


def _block_at(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    address = builder.gep(context.make_array(kind)(context, builder, array).data, [index])
    return builder.bitcast(address, VECTOR.as_pointer())


@intrinsic
def _mask_block(_: Any, x: Any, out: Any, index: Any, mask: Any, phase: Any) -> Any:
    """``out[index:] = x[index:] & mask[phase:]`` for a block. LLVM's loop is scalar in place."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source, result, bits = (
            _block_at(context, builder, signature.args[array], values[array], values[offset])
            for array, offset in ((0, 2), (1, 2), (3, 4))
        )
        masked = builder.and_(builder.load(source, align=1), builder.load(bits, align=1))
        builder.store(masked, result, align=1)

    return types.void(x, out, types.intp, mask, types.intp), emit


@intrinsic
def _pass_blocks(_: Any, x: Any, out: Any, start: Any, stop: Any, keeps: Any) -> Any:
    """Copy the blocks that begin before `stop`, or write zeros in their place."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def block(array: int, index: Any) -> Any:
            return _block_at(context, builder, signature.args[array], values[array], index)

        span = *values[2:4], cgutils.intp_t(BLOCK)
        with builder.if_else(values[4]) as (copying, zeroing):
            with copying, cgutils.for_range_slice(builder, *span) as (index, _):
                builder.store(builder.load(block(0, index), align=1), block(1, index), align=1)
            with zeroing, cgutils.for_range_slice(builder, *span) as (index, _):
                builder.store(VECTOR(None), block(1, index), align=1)

    return types.void(x, out, types.intp, types.intp, types.boolean), emit


@cached_njit
def mask_periodically(x: Input, out: np.ndarray, mask: Input) -> None:
    """``out = x & mask`` on bytes. `mask` holds one period, and then the next block's worth."""
    period, whole = len(mask) - BLOCK, len(x) - len(x) % BLOCK
    phase, step = 0, BLOCK % period
    for index in range(0, whole, BLOCK):
        _mask_block(x, out, index, mask, phase)
        phase += step - period if phase + step >= period else step
    for index in range(whole, len(x)):
        out[index] = x[index] & mask[phase + index - whole]


@cached_njit
def mask_rows(
    x: Input,
    out: np.ndarray,
    rows: int,
    width: int,
    itemsize: int,
    first_edge: int,
    first_row: int,
    mask: Input,
) -> None:
    """Keep one side of an edge that moves on by an element a row, and never read the other.

    A row is at least a block wide. `mask` is the block before an edge and the block after it.
    """
    row, last, keeps_before = first_row % rows, width - BLOCK, mask[0] != 0
    for start in range(0, len(x), width):
        edge = min(max(first_edge + row * itemsize, 0), width)
        crossed = min(edge & -BLOCK, last)
        _pass_blocks(x, out, start, start + crossed, keeps_before)
        _mask_block(x, out, start + crossed, mask, crossed - edge + BLOCK)
        _pass_blocks(x, out, start + crossed + BLOCK, start + last + 1, not keeps_before)
        if width % BLOCK:  # masking some bytes twice does no harm, even in place
            _mask_block(x, out, start + last, mask, min(last - edge + BLOCK, BLOCK))
        row = row + 1 if row + 1 < rows else 0


@intrinsic
def _prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """It never faults, so the element need not exist."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        array = context.make_array(matrix)(context, builder, values[0])
        element = cgutils.get_item_pointer(context, builder, matrix, array, values[1:])
        prefetch(builder, builder.bitcast(element, cgutils.voidptr_t), 1, level=1)

    return types.void(matrix, types.intp, types.intp), emit


@cached_njit
def add_rows(terms: Input, zero: Any, sums: np.ndarray) -> None:
    """Add each row from left to right, in the type of `zero`."""
    rows, columns = terms.shape
    for row in range(rows):
        total = zero
        if columns <= TINY_ROW:  # with a known limit the loop is unrolled
            for column in range(TINY_ROW):
                if column < columns:
                    total += terms[row, column]
        else:
            for column in range(columns):
                _prefetch(terms, row + 1, column)  # the processor loses track at each row's end
                total += terms[row, column]
        sums[row] = total
