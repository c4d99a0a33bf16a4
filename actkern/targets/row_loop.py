"""A row program on the CPU, as the inner loop of a generalised ufunc.

The program is emitted once for any strides, and again, free of checks, for adjacent elements.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from . import processor
from .loop import SIGNATURE
from .operand import CACHE_LINE, INDEX, Group
from .row import RowKernel
from .row_layouts import Abreast, Across, Along, counting
from .row_memory import Frame, least

VECTORS_PER_GROUP = 4
LONGEST_ABREAST = 512  # elements; longer rows are quicker one at a time
LONGEST_GATHERED = 14  # elements; up to here it pays to load each one singly into its row's lane
FEWEST_ACROSS = 16  # rows


def group_for(compute: np.dtype) -> Group:
    width = processor.vector_bits() // (8 * min(max(compute.itemsize, 2), 8))
    return Group(width, VECTORS_PER_GROUP)


def suits_across(x: np.ndarray) -> bool:
    """Are there enough rows to fill the lanes, and are they very short or side by side?"""
    length = x.shape[-1]
    if length <= LONGEST_GATHERED:
        return x.size >= FEWEST_ACROSS * length
    others = zip(x.shape[:-1], x.strides, strict=False)
    return x.strides[-1] != x.itemsize and any(
        extent >= FEWEST_ACROSS and stride == x.itemsize for extent, stride in others
    )


def core_signature(kernel: RowKernel) -> str:
    return "(n)," * len(kernel.inputs) + "(),(),()->" + ("()" if kernel.reduces else "(n)")


def define_row_loop(module: ir.Module, name: str, kernel: RowKernel) -> None:
    function = ir.Function(module, SIGNATURE, name)
    function.attributes.alignstack = CACHE_LINE
    frame = Frame(function, kernel, group_for(kernel.compute))
    frame.allocate_stash(frame.group.size.constant if kernel.across else frame.group.parts)
    (_emit_across if kernel.across else _emit_along)(frame)
    frame.free_stash()
    frame.builder.ret(cgutils.int32_t(0))


def _emit_across(frame: Frame) -> None:
    builder, size = frame.builder, frame.group.size
    strides = [(matrix.row_stride, matrix.dtype) for matrix in (*frame.inputs, frame.output)]
    direct = builder.and_(
        _are_adjacent(builder, strides), frame.has_room(builder.mul(frame.length, size))
    )
    done = builder.select(direct, builder.and_(frame.rows, INDEX(-size.constant)), INDEX(0))
    for first, stop, is_direct in ((INDEX(0), done, True), (done, frame.rows, False)):
        with counting(builder, first, stop, size.constant) as row:
            frame.kernel.program(Across(frame, row, is_direct))


def _emit_along(frame: Frame) -> None:
    builder, kernel, parts = frame.builder, frame.kernel, frame.group.parts
    with_rows = frame.inputs if kernel.reduces else (*frame.inputs, frame.output)
    adjacent = _are_adjacent(builder, [(each.element_stride, each.dtype) for each in with_rows])

    def one_by_one(first: ir.Value, stop: ir.Value) -> None:
        with counting(builder, first, stop) as row:
            start, end = frame.span(row)
            direct = builder.and_(adjacent, frame.has_room(builder.sub(end, start)))
            with builder.if_else(direct) as branches:
                for branch, is_direct in zip(branches, (True, False), strict=True):
                    with branch:
                        kernel.program(Along(frame, row, is_direct))

    with counting(builder, INDEX(0), frame.rows, parts) as first:
        stop = least(builder, builder.add(first, INDEX(parts)), frame.rows)
        if kernel.reduces:
            one_by_one(first, stop)
            return
        # Spare vectors repeat the last row.
        last = builder.sub(stop, INDEX(1))
        rows = [least(builder, builder.add(first, INDEX(i)), last) for i in range(parts)]
        abreast = Abreast(frame, rows)
        conditions = (
            adjacent,
            builder.icmp_signed("<=", abreast.longest, INDEX(LONGEST_ABREAST)),
            frame.has_room(builder.mul(abreast.longest, INDEX(parts))),
        )
        with builder.if_else(reduce(builder.and_, conditions)) as (together, apart):
            with together:
                kernel.program(abreast)
            with apart:
                one_by_one(first, stop)
        if kernel.filler is not None:
            _fill(frame, first, stop, kernel.filler)


def _fill(frame: Frame, first: ir.Value, stop: ir.Value, filler: float) -> None:
    """Write the parts of these rows that lie outside their spans."""
    builder = frame.builder
    with counting(builder, first, stop) as row:
        start, end = frame.span(row)
        for span in ((INDEX(0), start), (end, frame.length)):
            with builder.if_then(builder.icmp_signed("<", *span)):
                Along(frame, row, False, span).store(lambda: frame.scale.like(filler))


def _are_adjacent(builder: ir.IRBuilder, strides: Sequence[tuple[ir.Value, np.dtype]]) -> ir.Value:
    each = (builder.icmp_signed("==", stride, INDEX(dtype.itemsize)) for stride, dtype in strides)
    return reduce(builder.and_, each)
