"""Vectors that lie along the rows: several of one long row, or one each of a few short rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import reduce
from itertools import cycle, repeat

from ...dtypes import is_bfloat16
from ...lanes import Lanes, clamp, keep_nan, maximum, minimum, where
from ...lanes.control import CACHE_LINE, Variable, counting, load, on_stack, repeating, store, when
from ...lanes.row import BLOCK, SUM, Accumulator, Key, Reduction, carried
from ...lanes.storage import carrier, decode_pairs, encode_pairs
from ...lanes.values import INDEX, joined
from ..walk import Spacing
from .memory import Run, first_lanes, packed, prefetch
from .rows import PART, Array, VectorRow, only, pooled

STAGED = 8  # steps
LEAST_AHEAD = 6144  # bytes; the very next short rows would come from memory too late
ALIGN_FROM = 1024  # elements; below it, an extra vector costs more than split cache lines do


class Along(VectorRow):
    """Between passes, a value has one lane for each of the rows. Spare ones repeat the last.

    In a pass, its parts are the first vector of each row, then the second of each, and so on.
    """

    def begin_rows(self) -> None:
        last, count = self.rows - 1, self.layout.rows
        self._members = [minimum(self.first + i, last) if i else self.first for i in range(count)]
        self._starts, self._lengths = [self.zero] * count, [self.length] * count
        self._counts: Sequence[Lanes | None] = [None] * count  # of lanes at this step, unless all
        self._vectors, self._fetched = self.layout.vectors, set[Array]()
        self._staged: dict[Array, Lanes] = {}
        self._drafts: dict[tuple[Array, Array], Callable[[], Lanes]] = {}

    def end_rows(self) -> None:
        def settle() -> None:
            for pair, slot in self._drafts.items():
                draft = load(slot(), pair[0].dtype, self.layout.width, self._vectors)
                for array, value in zip(pair, carried(map(self.fetch, pair), draft), strict=True):
                    self._store(array, value)

        if self._drafts:
            following = self.first + self.layout.rows
            with when(
                (following % (BLOCK * self.layout.rows) == 0) | (following >= self.rows),
                likely=False,
            ):
                self.each(settle)

    @property
    def parts(self) -> int:
        return self.layout.rows * self._vectors

    def limit(self, start: Lanes, stop: Lanes) -> None:
        start, stop = start.astype(INDEX), stop.astype(INDEX)
        self._starts, self._lengths = self._singly(start), self._singly(stop - start)

    @contextmanager
    def confined(self, start: Lanes) -> Iterator[None]:
        lengths = self._lengths
        self._lengths = [clamp(length - start, 0, PART) for length in lengths]
        with super().confined(start):
            yield
        self._lengths = lengths

    def each(self, body: Callable[[], object]) -> None:
        """Whole steps while every row has one, and the rest a masked vector at a time."""
        width, size = self.layout.width, self.layout.width * self.layout.vectors
        shortest, longest = (reduce(pick, self._lengths) for pick in (minimum, maximum))
        done = Variable(self.zero)

        def whole_steps() -> None:
            self._vectors, self._counts = self.layout.vectors, [None] * self.layout.rows
            with (
                self._staging(done, shortest - size + 1) as stop,
                repeating(self.builder, lambda: done.get() < stop),
            ):
                self.offset = done.add(size)
                self._fetched.clear()
                body()
                self._look_ahead()

        def ragged_steps(stops: Sequence[Lanes], stop: Lanes) -> None:
            self._vectors = 1
            with counting(done.get(), stop, width) as self.offset:
                self._counts = [each - self.offset for each in stops]
                body()
            done.set(maximum(done.get(), stop))

        with self.passing():
            if 0 < self.layout.length <= size:
                self.offset, self._counts = self.zero, [self.length]
                body()
                return
            if not (self.layout.is_elementwise and self.layout.rows == 1):
                whole_steps()
                ragged_steps(self._lengths, longest)
                return
            stop = Variable(self._unaligned_head())
            with counting(0, self.zero.like(2)):  # so that both ends share one copy of the code
                ragged_steps([stop.get()], stop.get())
                whole_steps()
                stop.set(longest)

    @contextmanager
    def _staging(self, done: Variable, stop: Lanes) -> Iterator[Lanes]:
        """Gives where the steps must stop, for each stretch of strided inputs that it has packed.

        Gathered within a step, they would keep the processor from overlapping it with the next.
        """
        if not self.layout.stages:
            yield stop
            return
        size = self.layout.width * self.layout.vectors
        with repeating(self.builder, lambda: done.get() < stop):
            start = done.get()
            length = minimum((stop - start + size - 1) // size, STAGED) * size
            for array in self.inputs:
                is_read = array in self._fetched  # by the ragged head, which was emitted first
                if array.along is Spacing.ANY and is_read and not array.is_virtual:
                    self._staged[array] = self._packed(array, start, length)
            yield start + length
        self._staged.clear()

    def _packed(self, array: Array, start: Lanes, length: Lanes) -> Lanes:
        """Where the row would begin, if it all lay as that stretch of it now does."""
        width, itemsize = self.layout.width, array.stored.itemsize
        memory = on_stack(self.builder, STAGED * width * self.layout.vectors * itemsize)
        is_adjacent = array.stride == itemsize  # code for any stride may meet this one
        with counting(0, where(is_adjacent, 0, length), width) as i:
            run = Run(
                array.at(self.first, start + i), array.stride, Spacing.ANY, array.stored, width
            )
            store(memory + i * itemsize, run.load())
        return where(is_adjacent, array.at(self.first), memory - start * itemsize)

    def reduce(self, terms: Callable[[], Sequence[Lanes]], *reductions: Reduction) -> list[Lanes]:
        before, rows, width = self.builder.block, self.layout.rows, self.layout.width
        accumulators: list[Accumulator] = []

        def step() -> None:
            values = [self.filled(term) for term in terms()]
            if not accumulators:
                with self.builder.goto_block(before):
                    models = (value.split(rows)[0] for value in values)
                    short = repeat(self.layout.is_one_block)
                    accumulators.extend(map(Accumulator, reductions, models, short))
            for each, value in zip(accumulators, values, strict=True):
                vectors = self._padded(value, each.reduction).split(rows)
                if each.reduction is not SUM:  # any order will do, and this has a shorter chain
                    vectors = [reduce(each.reduction.combine, vectors)]
                for vector in vectors:
                    each.add(vector)
            if SUM in reductions and not self.layout.is_one_block:
                ends_block = (self.offset + width * self._vectors) & (BLOCK * width - 1) == 0
                # A step that does not divide a block counts as one.
                with nullcontext() if BLOCK % self._vectors else when(ends_block):
                    for each in accumulators:
                        each.settle()

        self.each(step)
        return [pooled(each.get(), each.reduction.combine, rows) for each in accumulators]

    def read(self, key: Key, shift: Lanes | None = None) -> Lanes:
        array = self.inputs[key]
        self._fetched.add(array)
        if not self._is_in_pairs:
            return super().read(key, shift)
        if array.along is Spacing.NONE:
            x = super().read(key)
            return keep_nan(x, x) if x.dtype.kind == "f" else x  # a NaN that pairs can encode
        return decode_pairs(
            load(self._runs(array)[0].address, "u2", 2 * self.layout.width, self._vectors // 2)
        )

    def prefetch(self, key: Key, shift: Lanes) -> None:
        (run,) = self._runs(self.inputs[key])
        size = min(run.parts * run.width, self.layout.length or 2**31) * run.stored.itemsize
        prefetch(run.address + shift, size, level=1)
        prefetch(run.address + shift + (size - 1), 1, level=1)  # it seldom starts a cache line

    def write(self, key: Key, y: Lanes, shift: Lanes | None = None) -> None:
        if self._is_in_pairs:
            output = self.outputs[key]
            past_cache = self.layout.past_cache and output is self.outputs[0]
            store(output.at(self.first, self.offset), encode_pairs(self.filled(y)), past_cache)
        else:
            super().write(key, y, shift)

    def fetch(self, array: Array) -> Lanes:
        if memory := self._staged.get(array):
            address = memory + self.offset * array.stored.itemsize
            return load(address, carrier(array.stored), self.layout.width, self._vectors)
        self._fetched.add(array)
        if self.is_in_pass and (array.along is not Spacing.NONE or array not in self.inputs):
            return joined([array.many(run) for run in self._runs(array)])
        return packed([array.one(array.at(row)) for row in self._rows_of(array)])

    def row_numbers(self) -> Lanes:
        return packed(self._members)

    def _load_shifted(self, operand: Array, shift: Lanes) -> Lanes:
        if operand.along is Spacing.NONE:
            return super()._load_shifted(operand, shift)
        runs = zip(self._runs(operand, self._members), cycle(self._singly(shift)), strict=False)
        return joined([replace(run, address=run.address + each).load() for run, each in runs])

    def _load(self, operand: Array) -> Lanes:
        x = super()._load(operand)
        if operand.along is Spacing.NONE or len(x.parts) in (1, self.parts):
            return x
        return joined([part for part in x.split() for _ in self._members])

    def over_rows(self, term: Lanes) -> Lanes:
        exists = first_lanes(self.rows - self.first, self.layout.rows)
        if not self.is_in_pass:
            return pooled(only(exists, term), SUM.combine)
        vectors = self.filled(only(exists, term)).split(self.layout.rows)
        return joined([reduce(SUM.combine, vector.split()) for vector in vectors])

    def _add_to(self, pair: tuple[Array, Array], term: Lanes) -> None:
        if not (self.layout.drafts_sums and self.is_in_pass and pair[0].across is Spacing.NONE):
            super()._add_to(pair, term)
            return
        if pair not in self._drafts:
            self._drafts[pair] = self.stashed(term.dtype.itemsize)
        address = self._drafts[pair]()
        draft = load(address, term.dtype, self.layout.width, self._vectors)
        is_begun = self.first % (BLOCK * self.layout.rows) != 0
        store(address, only(is_begun, draft) + self.over_rows(term))

    def _store(self, operand: Array, bits: Lanes) -> None:
        if not self.is_in_pass:
            for row, value in zip(self._rows_of(operand), self._singly(bits), strict=False):
                store(operand.at(row), value)
            return
        past_cache = self.layout.past_cache and operand is self.outputs[0]
        runs = self._runs(operand)
        values = bits.spread(self.layout.width, len(runs) * runs[0].parts).split(runs[0].parts)
        for run, value in zip(runs, values[:: len(values) // len(runs)], strict=True):
            run.store(value, past_cache)

    def _rows_of(self, array: Array) -> list[Lanes]:
        is_shared = array.across is Spacing.NONE and not self.can_limit
        return self._members[:1] if is_shared else self._members

    def _runs(self, array: Array, rows: Sequence[Lanes] = ()) -> list[Run]:
        width, parts = self.layout.width, self._vectors if self.layout.rows == 1 else 1
        members = [*zip(rows or self._rows_of(array), self._starts, self._counts, strict=False)]
        shape = array.along, array.stored, width, parts
        return [
            Run(array.at(row, start + self.offset + first), array.stride, *shape, count)
            for first in range(0, self._vectors * width, parts * width)
            for row, start, count in members
        ]

    def _singly(self, x: Lanes) -> list[Lanes]:
        return x.shuffled([row % x.width for row in range(self.layout.rows)], 1).split()

    def _padded(self, x: Lanes, reduction: Reduction) -> Lanes:
        if self._counts[0] is None:
            return x
        exists = joined([first_lanes(n, x.width, self._vectors) for n in self._counts if n])
        return where(exists, x, reduction.start(x))

    def _unaligned_head(self) -> Lanes:
        """How many elements come before the first output's first whole cache line."""
        output = self.outputs[0]
        head = (-output.at(self.first) & (CACHE_LINE - 1)) // output.stored.itemsize
        if self.layout.past_cache:
            return minimum(head, self.length)
        return where(self.length >= ALIGN_FROM, head, 0)

    @property
    def _is_in_pairs(self) -> bool:
        def suits(array: Array) -> bool:
            is_bits = is_bfloat16(array.stored) and array.dtype == array.stored
            return array.along is Spacing.NONE or (array.along is Spacing.ADJACENT and is_bits)

        is_whole = self.layout.is_elementwise and not (self.masked or self._vectors % 2)
        outputs = (array.along is not Spacing.NONE for array in self.outputs)
        return is_whole and all(outputs) and all(map(suits, (*self.inputs, *self.outputs)))

    def _look_ahead(self) -> None:
        """LLVM reorders a step's loads, and the processor's prefetcher then loses the thread."""
        is_flat = self.layout.is_elementwise
        if not self.layout.looks_ahead:
            return
        if self.usual_passes != (1 if is_flat or self.layout.is_separable else 2):
            return
        for array in self.inputs if is_flat or self.is_in_part else (*self.inputs, *self.outputs):
            moves_on = is_flat or self.can_limit or self.is_in_part
            is_read_before = array.across is Spacing.NONE and not moves_on
            is_idle = is_read_before or (is_flat and array not in self._fetched)
            if array.along is Spacing.NONE or array.is_virtual or is_idle:
                continue
            # While a later pass computes, it fetches its own output and the next rows' inputs.
            ahead = array.row_stride * (self.layout.rows * (array in self.inputs))
            if self.layout.rows > 1 and not moves_on:
                ahead = maximum(ahead, LEAST_AHEAD)
            if self.is_in_part:
                ahead = array.stride * PART
            if is_flat:
                ahead = self.zero.like(6144 if self.layout.past_cache else 1536)
            size = self.layout.width * self._vectors * array.stored.itemsize
            for run in self._runs(array)[: len(self._rows_of(array))]:
                prefetch(run.address + ahead, size, level=1 if is_flat else 2)
