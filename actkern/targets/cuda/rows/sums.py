"""Sums that many teams add to. Each has a copy of its own, and a last kernel adds up the copies.

A team's first visit to a copy overwrites it, so nothing is cleared. If it takes many rows, each
copy has a second beside it for its rounding errors. No order depends on which block runs first.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .... import dtypes
from ....lanes import Lanes, Mask, minimum
from ....lanes.control import Variable, counting, either, when
from ....lanes.row import BLOCK, SUM, Accumulator, carried
from ....lanes.storage import carrier, decode, encode
from .. import compiler
from ..grid import Grid
from ..thread import WARP, Array, Thread, load, store
from .division import divided_up
from .pool import Pool
from .share import Share

PLAIN_ROWS = 64  # rows that are added plainly, before their sum joins a compensated one
THREADS = 512  # of a block that adds up copies
MOST_BATCHES = 6  # of loads, for a thread of that block; each takes about a microsecond
FOLDED = 128  # copies, after folding, which is one batch
ALIGNMENT = 256  # bytes


@dataclass
class Partial:
    """A team's copy of one sum. A program must add to each of its elements once for each row."""

    array: Array
    errors: Lanes  # how many bytes further on they lie, or 0 if it has none
    is_first: Mask
    is_kept: bool  # in registers, from row to row
    kept: dict[int | None, Variable]  # by the step, or None if it has one value for the row

    def keep(self, step: int | None, term: Lanes) -> None:
        if step not in self.kept:
            with term.builder.goto_entry_block():
                self.kept[step] = Variable(term.like(0).spread(1, len(term.parts)))
        self.kept[step].add(term)

    def put(self, share: Share | None, term: Lanes) -> None:
        def read(array: Array) -> Lanes:
            return share.load(array) if share else array.load(0)

        def write(array: Array, value: Lanes) -> None:
            share.store(array, value) if share else array.store(0, value)

        errors = self.array.shifted(self.errors)
        with either(self.is_first) as (first, later):
            with first:
                write(self.array, term)
                with when(self.errors != 0):
                    write(errors, term.like(0))
            with later, either(self.errors == 0) as (plain, compensated):
                with plain:
                    write(self.array, read(self.array) + term)
                with compensated:
                    total, error = carried((read(self.array), read(errors)), term)
                    write(self.array, total)
                    write(errors, error)


class Copies(NamedTuple):
    """Where one sum's copies lie in the scratch memory. Each is laid out as the result."""

    slot: int  # of the result
    dtype: np.dtype
    rounded_to: np.dtype
    size: int  # elements
    offset: int  # bytes
    number: int  # of copies, with those of the errors

    @property
    def end(self) -> int:
        used = self.number * self.size * self.dtype.itemsize
        return self.offset + ALIGNMENT * divided_up(used, ALIGNMENT)

    @property
    def columns(self) -> int:
        """The elements that one block adds up. With fewer, more threads share each."""
        if self.number <= 2 * BLOCK:
            return THREADS
        if self.number <= 16 * THREADS // WARP or self.size >= 4096:
            return WARP
        return 8 if self.size >= 64 else 1

    @property
    def are_too_many(self) -> bool:
        """Tells if a thread would wait for so many loads in turn that a further launch pays."""
        return self.number > MOST_BATCHES * BLOCK * THREADS // self.columns


def totals_grids(sums: Sequence[Copies], scratch: int) -> list[Grid]:
    """Gives the launches that finish all of a job's sums.

    Very many copies of a small sum are first *folded*: taken several side by side, as a few copies
    of a large sum, whose total replaces the first of them.
    """
    folds, remaining = [], []
    for copies in sums:
        if copies.are_too_many:
            side_by_side = divided_up(copies.number, FOLDED)
            wide = copies._replace(
                rounded_to=copies.dtype, size=copies.size * side_by_side, number=FOLDED
            )
            folds.append((wide, copies.number * copies.size))
            copies = copies._replace(number=side_by_side)
        remaining.append((copies, copies.number * copies.size))
    last = _grid(remaining, scratch, is_in_place=False)
    return [_grid(folds, scratch, is_in_place=True), last] if folds else [last]


def _grid(sums: Sequence[tuple[Copies, int]], scratch: int, is_in_place: bool) -> Grid:
    """With each sum comes the number of elements in all its copies. The last copy may be short."""
    words, addresses, blocks = [0], [], 0
    for copies, elements in sums:
        if not is_in_place:
            addresses.append((len(words), copies.slot))
        first_block, blocks = blocks, blocks + divided_up(copies.size, copies.columns)
        words += [0, copies.offset, copies.size, elements, first_block, blocks]
    kinds = tuple((copies.dtype, copies.rounded_to, copies.columns) for copies, _ in sums)
    kernel = compiler.compiled(Totals(kinds, is_in_place), len(words))
    return Grid(kernel, blocks, words, addresses, [], scratch)


class Totals(NamedTuple):
    sums: tuple[tuple[np.dtype, np.dtype, int], ...]  # as `Copies` has the types and the columns
    is_in_place: bool
    block: int = THREADS

    def emit(self, thread: Thread) -> None:
        (scratch,) = thread.words(1)
        for dtype, rounded_to, columns in self.sums:
            result, offset, size, elements, first_block, end_block = thread.words(6)
            if self.is_in_place:
                result = scratch + offset
            lane, threads = thread.rank // columns, THREADS // columns
            with when((thread.block >= first_block) & (thread.block < end_block)):
                column = (thread.block - first_block) * columns + thread.rank % columns
                # A spare thread repeats the last column, so as to reach the barrier.
                first = minimum(column, size - 1) + lane * size
                total = _added(scratch + offset, dtype, range_of=(first, elements, threads * size))
                if threads > 1:
                    pool = Pool(thread, lane.like(threads), columns, THREADS // WARP)
                    (total,) = pool.combined([total], [SUM])
                with when((lane == 0) & (column < size)):
                    store(result + column * rounded_to.itemsize, encode(total, rounded_to))


def _added(address: Lanes, dtype: np.dtype, range_of: tuple[Lanes, Lanes, Lanes]) -> Lanes:
    """Adds the elements in a range, in a wide type. A block of loads is under way at once."""
    (start, stop, step), builder = range_of, address.builder
    wide = dtypes.wide_type(dtype)
    total = Accumulator(SUM, Lanes.constant(builder, 0, wide))
    with counting(start, stop, step * BLOCK) as number:
        terms = []
        for i in range(BLOCK):
            terms.append(Variable(Lanes.constant(builder, 0, carrier(dtype))))
            with when(number + i * step < stop):
                terms[i].set(load(address + (number + i * step) * dtype.itemsize, carrier(dtype)))
        for term in terms:
            total.add(decode(term.get(), dtype).astype(wide))
        total.settle()
    return total.get()
