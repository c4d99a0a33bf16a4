"""Combines a value from each thread of a team: within a warp by shuffles, then in shared memory.

All of a kernel's reductions share one table, whose two halves are used by turns. A thread writes to
a half, waits for its block, and reads that half. Before it can write there again it has passed the
barrier of the other half, which no thread reaches until it has done reading. So one barrier a turn
is enough. The turn is kept in a variable, which makes that hold in loops and branches too.
"""

from collections.abc import Sequence

from llvmlite import ir

from ...lanes import Lanes
from ...lanes.control import WORD, Variable, when
from ...lanes.row import Reduction
from .thread import SHARED, WARP, Combine, Thread, in_pairs

BYTES_PER_THREAD = 8  # in each half, so the largest block takes 16 KB in all


class Pool:
    """A team has so many `threads`, `spacing` apart. If it reaches beyond a warp, its block has
    ``threads * spacing`` threads, which must all take the same turns.
    """

    def __init__(self, thread: Thread, threads: int, spacing: int) -> None:
        self.thread, self.spacing, self.span = thread, spacing, threads * spacing
        self._half_size = BYTES_PER_THREAD * self.span
        if self.span > WARP:
            kind = ir.ArrayType(ir.IntType(8), 2 * self._half_size)
            self._table = ir.GlobalVariable(thread.builder.module, kind, "pool", SHARED)
            self._table.linkage, self._table.initializer = "internal", kind(ir.Undefined)
            self._table.align = 8
            self._half = Variable(thread.rank.like(0))  # its offset in bytes

    def combined(self, values: Sequence[Lanes], reductions: Sequence[Reduction]) -> list[Lanes]:
        """Give every thread each reduction over its team. Neighbours are combined first."""
        combines = [reduction.combine for reduction in reductions]
        values = list(map(self._within_warp, values, combines))
        if self.span <= WARP:
            return values
        entries = self.span // WARP * self.spacing  # one for each team in each warp
        size = entries * max(value.dtype.itemsize for value in values)
        at_once = self._half_size // size
        results = []
        for first in range(0, len(values), at_once):
            turn = slice(first, first + at_once)
            results += self._between_warps(values[turn], combines[turn], size)
        return results

    def _within_warp(self, value: Lanes, combine: Combine) -> Lanes:
        width = min(self.span, WARP)
        first_member = (self.thread.rank & (WARP - 1) & -self.span).astype("u4")
        members = first_member.like(2**width - 1) << first_member
        distance = self.spacing
        while distance < width:
            value = combine(value, self.thread.from_partner(value, distance, members))
            distance *= 2
        return value

    def _between_warps(
        self, values: Sequence[Lanes], combines: Sequence[Combine], size: int
    ) -> list[Lanes]:
        """Take one turn at the table, where each value has `size` bytes."""
        builder, rank, half = self.thread.builder, self.thread.rank, self._half.get()
        self._half.set(half ^ self._half_size)

        def entry(number: int, warp: Lanes | int) -> ir.Value:
            start = builder.gep(self._table, [WORD(0), (half + number * size).value])
            entries = builder.bitcast(start, values[number].value.type.as_pointer(SHARED))
            return builder.gep(entries, [(rank % self.spacing + warp * self.spacing).value])

        with when(rank % WARP < self.spacing):
            for number, value in enumerate(values):
                builder.store(value.value, entry(number, rank // WARP))
        self.thread.wait_for_block()
        results = []
        for number, (value, combine) in enumerate(zip(values, combines, strict=True)):
            parts = [builder.load(entry(number, warp)) for warp in range(self.span // WARP)]
            results.append(in_pairs(combine, [Lanes.of(builder, p, value.dtype) for p in parts]))
        return results
