"""Vectors in which each lane has a row of its own: rows that lie side by side, or are short."""

from collections.abc import Callable, Sequence
from functools import reduce

from ...lanes import Lanes, Mask, minimum
from ...lanes.control import Variable, counting, either, load, on_stack, store, when
from ...lanes.row import BLOCK, SUM, Accumulator, Reduction, Value, carried
from ...lanes.values import INDEX, joined
from ..walk import Spacing
from .memory import Run, first_lanes, numbered, prefetch
from .rows import Array, VectorRow, only, pooled


class Across(VectorRow):
    """A pass is a loop with a step for each element of the row."""

    def begin_rows(self) -> None:
        self.offset, self.count = self.zero, self.rows - self.first

    @property
    def parts(self) -> int:
        return self.layout.vectors

    def each(self, body: Callable[[], object]) -> None:
        with self.passing(), counting(0, self.length) as self.offset:
            body()

    def reduce(self, terms: Callable[[], Sequence[Lanes]], *reductions: Reduction) -> list[Lanes]:
        """Takes in turn the elements that each lane of `Along` would, and keeps its sums apart."""
        width, builder = self.layout.width, self.builder
        lanes, start = minimum(self.length, width), builder.block
        states: list[Table | Accumulator] = []
        with self.passing(), counting(0, self.length, BLOCK * width) as block:
            stop = minimum(block + BLOCK * width, self.length)
            with counting(0, minimum(stop - block, width)) as lane:
                before = builder.block
                with counting(block + lane, stop, width) as self.offset:
                    values = [self.filled(term) for term in terms()]
                    for reduction, value in zip(reductions, values, strict=True):
                        if reduction is SUM:
                            with builder.goto_block(before):
                                states.append(Table(value, lanes, self.layout.is_one_block))
                        else:  # any order will do
                            with builder.goto_block(start):
                                states.append(Accumulator(reduction, value))
                        states[-1].add(value)
                for state in states:
                    if isinstance(state, Table):
                        state.settle(lane, is_first=block == 0)
        return [state.get() for state in states]

    def fetch(self, array: Array) -> Lanes:
        return self._fetch_at(array, self.offset)

    def row_numbers(self) -> Lanes:
        lanes = numbered(self.first, self.layout.width, self.layout.rows // self.layout.width)
        return minimum(lanes.astype(INDEX) + self.first, self.rows - 1)

    def over_rows(self, term: Lanes) -> Lanes:
        term = only(first_lanes(self.count, self.layout.width, self.parts), term)
        return pooled(reduce(SUM.combine, term.split()), SUM.combine)

    def _fetch_at(self, array: Array, offset: Lanes | int) -> Lanes:
        if array.across is Spacing.NONE:
            return array.one(array.at(self.first, offset))
        run = self._run(array, offset)
        if self.passes == 1 and self.is_in_pass and array.across is Spacing.ADJACENT:
            size = self.layout.rows * array.stored.itemsize
            prefetch(run.address + size, size)
        return array.many(run)

    def _store(self, operand: Array, bits: Lanes) -> None:
        self._store_at(operand, self.offset, bits)

    def _store_at(self, array: Array, offset: Lanes | int, bits: Lanes) -> None:
        if array.across is Spacing.NONE:
            store(array.at(self.first, offset), bits)
        else:
            self._run(array, offset).store(bits)

    def _run(self, array: Array, offset: Lanes | int) -> Run:
        width, address = self.layout.width, array.at(self.first, offset)
        shape = array.across, array.stored, width, self.layout.rows // width
        return Run(address, array.row_stride, *shape, self.count, is_mostly_whole=True)


class Table:
    """A sum under way. The stack has a total for each of the lanes that `Along` would have."""

    def __init__(self, model: Lanes, lanes: Lanes, is_one_block: bool) -> None:
        self.model, self.lanes = model, lanes
        self.size = model.width * len(model.parts) * model.dtype.itemsize
        self.block = Variable(SUM.start(model).spread(model.width, len(model.parts)))
        self.values = on_stack(model.builder, model.width * self.size)
        self.errors = None if is_one_block else on_stack(model.builder, model.width * self.size)

    def add(self, term: Lanes) -> None:
        self.block.add(term)

    def settle(self, lane: Lanes, is_first: Mask) -> None:
        """Adds the block of terms that has just ended to that lane's total."""
        block = self.block.get()
        if self.errors is None:
            self._put(self.values, lane, block)
            return
        with either(is_first) as (first, later):
            with first:
                self._put(self.values, lane, block)
                self._put(self.errors, lane, block.like(0))
            with later:
                so_far = self._get(self.values, lane), self._get(self.errors, lane)
                total, error = carried(so_far, block)
                self._put(self.values, lane, total)
                self._put(self.errors, lane, error)

    def get(self) -> Lanes:
        width = self.model.width
        with counting(self.lanes, self.lanes.like(width)) as unused:
            self._put(self.values, unused, self.model.like(0))
        totals = [self._get(self.values, lane) for lane in range(width)]
        while len(totals) > 1:
            totals = [*map(SUM.combine, totals[::2], totals[1::2])]
        return totals[0] + 0

    def _get(self, table: Lanes, lane: Lanes | int) -> Lanes:
        model = self.model
        return load(table + lane * self.size, model.dtype, model.width, len(model.parts))

    def _put(self, table: Lanes, lane: Lanes | int, x: Lanes) -> None:
        store(table + lane * self.size, x.spread(self.model.width, len(self.model.parts)))


class Short(Across):
    """The row's length is compiled in, and each of its elements is a part: a pass has no loop.

    Rows that follow each other in memory are transposed in registers. An elementwise program takes
    them as they lie, and it is the other operands that are shuffled to match.

    Where nothing is to be shuffled, several vectors of rows may go together. Each element then has
    a part for each of these *groups*.
    """

    def emit(self) -> None:
        self._totals: list[tuple[tuple[Array, Array], range, Accumulator]] = []
        super().emit()

    def begin_rows(self) -> None:
        super().begin_rows()
        self._columns = range(1)
        varying = (Spacing.ANY, Spacing.ADJACENT, Spacing.ROW)
        self._loaded = {
            array: self._load_whole(array)
            for array in self.inputs
            if array.along in varying or (self.layout.is_elementwise and array.across in varying)
        }

    @property
    def parts(self) -> int:
        return len(self._columns) * self._groups

    @property
    def _groups(self) -> int:
        return self.layout.rows // self.layout.width

    def each(self, body: Callable[[], object]) -> None:
        length, most = self.layout.length, self.layout.vectors
        size = -(-length // -(-length // most))  # even steps, of few enough parts for the registers
        self._written: dict[Array, list[Lanes]] = {}
        with self.passing():
            for start in range(0, length, size):
                self._columns = range(start, min(start + size, length))
                body()
        self._columns = range(1)
        for array, pieces in self._written.items():
            self._store_whole(array, joined(pieces))

    def reduce(self, terms: Callable[[], Sequence[Lanes]], *reductions: Reduction) -> list[Lanes]:
        steps: list[list[Lanes]] = []
        self.each(lambda: steps.append([self.filled(term) for term in terms()]))
        results, width = [], self.layout.width
        for reduction, pieces in zip(reductions, zip(*steps, strict=True), strict=True):
            elements = joined(pieces).split(self._groups)
            lanes = [
                reduce(reduction.combine, elements[i::width]) for i in range(len(elements))[:width]
            ]
            while len(lanes) > 1:
                odd_one = lanes[len(lanes) & ~1 :]
                lanes = [*map(reduction.combine, lanes[::2], lanes[1::2]), *odd_one]
            results.append(lanes[0] + 0 if reduction is SUM else lanes[0])
        return results

    def keep(self, value: Value) -> Value:
        kept: dict[range, Lanes] = {}
        return lambda: kept.get(self._columns) or kept.setdefault(self._columns, value())

    def fetch(self, array: Array) -> Lanes:
        if not self.is_in_pass or (array in self.inputs and array not in self._loaded):
            return self._fetch_at(array, 0)
        whole = self._loaded.get(array) or self._load_whole(array)
        return joined(whole.split(self._groups)[self._columns.start : self._columns.stop])

    def finish(self) -> None:
        self.first = self.zero
        for pair, columns, accumulator in self._totals:
            for column, part in zip(columns, accumulator.get().split(), strict=True):
                old = (self._fetch_at(array, column) for array in pair)
                for array, new in zip(pair, carried(old, pooled(part, SUM.combine)), strict=True):
                    self._store_at(array, column, new)

    def _add_to(self, pair: tuple[Array, Array], term: Lanes) -> None:
        if pair[0].across is not Spacing.NONE:
            super()._add_to(pair, term)
            return
        exists = first_lanes(self.count, self.layout.width, self._groups)
        columns = self.filled(only(exists, term)).split(self._groups)
        term = joined([reduce(SUM.combine, column.split()) for column in columns])
        with self.builder.goto_block(self._before):
            accumulator = Accumulator(SUM, term)
        accumulator.add(term)
        with when(self.first & ((BLOCK - 1) * self.layout.rows) == 0, likely=False):
            accumulator.settle()
        self._totals.append((pair, self._columns, accumulator))

    def _store(self, operand: Array, bits: Lanes) -> None:
        if self.is_in_pass:
            self._written.setdefault(operand, []).append(self.filled(bits))
        else:
            self._store_at(operand, 0, bits)

    def _load_whole(self, array: Array) -> Lanes:
        if array.across is Spacing.ROW:
            x = self._packed(array).load()
            return x if self.layout.is_elementwise else self._transposed(x)
        columns = range(self.layout.length if array.along is not Spacing.NONE else 1)
        fetched = [self._fetch_at(array, column) for column in columns]
        x = joined([column.spread(column.width, self._groups) for column in fetched])
        x = x.spread(x.width, self.layout.length * self._groups)
        return self._interleaved(x) if self.layout.is_elementwise else x

    def _store_whole(self, array: Array, x: Lanes) -> None:
        if array.across is Spacing.ROW:
            self._packed(array).store(x if self.layout.is_elementwise else self._interleaved(x))
            return
        x = self._transposed(x) if self.layout.is_elementwise else x
        for column, part in enumerate(x.split(self._groups)):
            self._store_at(array, column, part)

    def _packed(self, array: Array) -> Run:
        length = self.layout.length
        shape = Spacing.ADJACENT, array.stored, self.layout.width, length
        return Run(array.at(self.first), array.stride, *shape, self.count * length, True)

    def _transposed(self, x: Lanes) -> Lanes:
        """From the order of memory to a part for each element. It undoes `_interleaved`."""
        lanes = x.width * len(x.parts)
        for _ in range(x.width.bit_length() - 1):
            x = x.shuffled([i // 2 + i % 2 * (lanes // 2) for i in range(lanes)], x.width)
        return x

    def _interleaved(self, x: Lanes) -> Lanes:
        """Unzipping once for each bit of the width takes two sources a shuffle, at any length."""
        x = x.spread(self.layout.width)
        lanes = x.width * len(x.parts)
        for _ in range(x.width.bit_length() - 1):
            x = x.shuffled([*range(0, lanes, 2), *range(1, lanes, 2)], x.width)
        return x
