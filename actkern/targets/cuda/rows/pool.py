"""Combines values from each thread of a team: within a warp by shuffles, then in shared memory.

All of a kernel's reductions share one table, whose two halves are used by turns. A thread writes to
a half, waits for its block, and reads that half. Before it can write there again it has passed the
barrier of the other half, which no thread reaches until it has done reading. So one barrier a turn
is enough. The turn is kept in a variable, which makes that hold in loops and branches too.

A team may be a *cluster* of blocks. Each warp then writes to the tables of them all.
"""

from collections.abc import Sequence
from functools import partial

from llvmlite import ir

from ....lanes import Lanes, where
from ....lanes.control import WORD, Variable, counting, repeating, when
from ....lanes.row import Merge, Reduction
from ..thread import SHARED, WARP, Thread

HALF_BYTES = 8192
ENTRY_BYTES = 8


class Pool:
    """A team has so many `threads`, `spacing` apart, and every one of them must take part.

    With `most_warps`, its `blocks` have just ``threads * spacing`` threads, in whole warps.
    Without, a team is a power of two of neighbours within a warp.
    """

    def __init__(
        self, thread: Thread, threads: Lanes, spacing: int, most_warps: int, blocks: int = 1
    ) -> None:
        self.thread, self.spacing, self.most_warps = thread, spacing, most_warps
        self.blocks, self.rank = blocks, thread.rank
        if blocks > 1:
            assert spacing == 1
            thread.join_cluster(blocks)
            self.rank += thread.block % blocks * (threads // blocks)
        self._rank, self._threads = self.rank.astype("u4"), threads.astype("u4")
        self._members = everyone = self._rank.like(2**WARP - 1)
        if most_warps:
            self._half = Variable(self._rank.like(0))  # its offset in bytes
        else:
            first = self._rank & (WARP - self._threads)
            self._members = everyone >> (WARP - self._threads) << first

    def combined(self, values: Sequence[Lanes], reductions: Sequence[Reduction]) -> list[Lanes]:
        """Gives every thread each reduction over its team."""
        at_once = HALF_BYTES // self._value_bytes if self.most_warps else len(values)
        results = []
        for first in range(0, len(values), at_once):
            some, kinds = values[first : first + at_once], reductions[first : first + at_once]
            results += self.merged(some, partial(combine_each, kinds), start_each(kinds, some))
        return results

    def merged(
        self, values: Sequence[Lanes], merge: Merge, neutral: Sequence[Lanes]
    ) -> list[Lanes]:
        """Gives every thread the same summary of its team's, as `merge` is symmetric."""
        if not self.most_warps:
            return self._within_team(values, merge)
        values = self._between_warps(self._within_lanes(values, merge, WARP), merge, neutral)
        return self._within_lanes(values, merge, self._readers)

    @property
    def _readers(self) -> int:
        """How many lanes of a warp read the table between them. Any others repeat them."""
        return min(self.most_warps * self.spacing, WARP)

    @property
    def _value_bytes(self) -> int:
        """A value takes an entry for each team in each warp."""
        return self.most_warps * self.spacing * ENTRY_BYTES

    def _exchanged(self, values: Sequence[Lanes], merge: Merge, distance: Lanes) -> list[Lanes]:
        return merge(values, [self.thread.from_partner(x, distance, self._members) for x in values])

    def _within_team(self, values: Sequence[Lanes], merge: Merge) -> list[Lanes]:
        summary, distance = Summary(values), Variable(self._rank.like(1))
        with repeating(self.thread.builder, lambda: distance.get() < self._threads):
            summary.set(self._exchanged(summary.get(), merge, distance.add(distance.get())))
        return summary.get()

    def _within_lanes(self, values: Sequence[Lanes], merge: Merge, lanes: int) -> list[Lanes]:
        distance = self.spacing
        while distance < lanes:
            values = self._exchanged(values, merge, self._rank.like(distance))
            distance *= 2
        return [*values]

    def _between_warps(
        self, values: Sequence[Lanes], merge: Merge, neutral: Sequence[Lanes]
    ) -> list[Lanes]:
        """Takes one turn at the table. A team's threads in each warp share out its entries."""
        assert len(values) * self._value_bytes <= HALF_BYTES
        builder, rank, half = self.thread.builder, self._rank, self._half.get()
        self._half.set(half ^ HALF_BYTES)
        table, lane = _table(builder.module), rank % WARP

        def entry(number: int, index: Lanes) -> ir.Value:
            start = builder.gep(table, [WORD(0), (half + number * self._value_bytes).value])
            entries = builder.bitcast(start, values[number].value.type.as_pointer(SHARED))
            return builder.gep(entries, [index.value])

        def read(index: Lanes) -> list[Lanes]:
            return [
                Lanes.of(builder, builder.load(entry(number, index)), value.dtype)
                for number, value in enumerate(values)
            ]

        if self.blocks == 1:
            with when(lane < self.spacing):
                for number, value in enumerate(values):
                    builder.store(value.value, entry(number, rank // WARP * self.spacing + lane))
            self.thread.wait_for_block()
        else:
            with when(lane < self.blocks):
                for number, value in enumerate(values):
                    self.thread.send(value, entry(number, rank // WARP), block=lane)
            self.thread.wait_for_cluster()
        entries = self._threads * self.spacing // WARP * self.spacing
        own = lane % self._readers
        exists = own < entries
        firsts = zip(read(where(exists, own, 0)), neutral, strict=True)
        summary = Summary([where(exists, first, nothing) for first, nothing in firsts])
        if self.most_warps * self.spacing > WARP:
            with counting(lane + WARP, entries, WARP) as index:
                summary.set(merge(summary.get(), read(index)))
        return summary.get()


class Summary:
    """Several values that a loop or a branch updates together."""

    def __init__(self, initial: Sequence[Lanes]) -> None:
        self._variables = [Variable(value) for value in initial]

    def get(self) -> list[Lanes]:
        return [variable.get() for variable in self._variables]

    def set(self, values: Sequence[Lanes]) -> None:
        for variable, value in zip(self._variables, values, strict=True):
            variable.set(value)


def combine_each(
    reductions: Sequence[Reduction], first: Sequence[Lanes], second: Sequence[Lanes]
) -> list[Lanes]:
    return [kind.combine(a, b) for kind, a, b in zip(reductions, first, second, strict=True)]


def start_each(reductions: Sequence[Reduction], models: Sequence[Lanes]) -> list[Lanes]:
    return [kind.start(model) for kind, model in zip(reductions, models, strict=True)]


def _table(module: ir.Module) -> ir.GlobalVariable:
    if "pool" not in module.globals:
        kind = ir.ArrayType(ir.IntType(8), 2 * HALF_BYTES)
        table = ir.GlobalVariable(module, kind, "pool", SHARED)
        table.linkage, table.initializer, table.align = "internal", kind(ir.Undefined), ENTRY_BYTES
    return module.globals["pool"]
