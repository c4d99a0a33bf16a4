"""A row as one thread of its team sees it: held in registers, or read in a loop in each pass."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ....lanes import Lanes, Mask, clamp, maximum
from ....lanes.control import Variable, counting, either, when
from ....lanes.row import BLOCK, MAXIMUM, Accumulator, Key, Merge, Reduction, Row, Value
from ...walk import Spacing
from ..thread import WARP, Array, in_pairs, prefetch
from .division import FEW_REGISTERS, FOR_TURNS, Order
from .phases import Phases
from .pool import Pool, Summary, combine_each, start_each
from .share import Bounds, Place, Share
from .sums import Partial

if TYPE_CHECKING:
    from .frame import Rows


def _larger(a: Lanes, b: Lanes) -> Lanes:
    return a.call("maxnum", b) if a.dtype.kind == "f" else maximum(a, b)


PEAK = MAXIMUM._replace(combine=_larger)  # one instruction, which passes over a NaN too


class Seat(NamedTuple):
    """A thread's place in its team."""

    pool: Pool
    lane: Lanes
    threads: Lanes | int
    is_real: Mask  # a spare team repeats the last row, so as to reach its block's barriers


class Team(Row):
    def __init__(
        self,
        code: "Rows",
        seat: Seat,
        arrays: list[Array],
        length: Lanes,
        partials: Mapping[Array, Partial],
        phases: Phases | None = None,
    ) -> None:
        self.code, self.seat, self.division = code, seat, code.division
        self.builder, self.partials, self.phases = length.builder, partials, phases
        self.inputs, self.outputs, self.sums = code.kernel.sorted(arrays)
        self.masked, self.can_limit = code.kernel.masked, code.can_limit
        self.has_parts = not (self.division.is_held or code.is_sparse)
        self._length, self._lead = length, self._lead_of(arrays[0], length)
        self._bounds = Bounds(length.like(0), length, self.division.order is Order.COVERING)
        self._is_ragged, self._room = code.is_ragged, code.room
        self._share: Share | None = None  # in a pass
        self._part: list[Share] | None = None  # in `in_parts`
        self._is_seldom = self._has_reduced = False
        self.shares = self._whole_row()

    def limit(self, start: Lanes, stop: Lanes) -> None:
        if not self.code.is_sparse:
            start, stop = (clamp(x, 0, self._length.astype(x.dtype)) for x in (start, stop))
        start, stop = start.astype(self._length.dtype), stop.astype(self._length.dtype)
        self._bounds, self._is_ragged = Bounds(start, maximum(stop, start), is_torn=True), True
        self.shares = self._whole_row()

    def join(self, piece: Lanes, pieces: Lanes) -> None:
        assert self.phases is not None
        self.phases.join(piece, pieces)

    def prefetch(self, key: Key, shift: Lanes) -> None:
        assert self._share is not None
        array = self.inputs[key]
        if not array.is_number:  # which came with the launch, and has no address
            prefetch(self._share.places[0].within(array.shifted(shift)).address)

    def any(self, mask: Mask) -> Mask:
        return self.seat.pool.thread.any_in_block(mask) if self.division.spacing > 1 else mask

    @contextmanager
    def seldom(self, mask: Mask) -> Iterator[None]:
        """Where registers are short, its passes are plain loops that read the row again."""
        is_plain = not self.division.is_held or any(own.is_kept for own in self.code.sums)
        was_seldom, self._is_seldom = self._is_seldom, is_plain
        with super().seldom(mask):
            yield
        self._is_seldom = was_seldom

    def keep(self, value: Value) -> Value:
        needed = self.code.registers(self.code.computed_size)
        if not self.division.is_held or needed > self._room:
            return value
        self._room -= needed
        kept: dict[Share, Variable] = {}

        def kept_value() -> Lanes:
            if self._share not in self.shares:
                return value()
            if self._share not in kept:
                kept[self._share] = Variable(value())
            return kept[self._share].get()

        return kept_value

    def each(self, body: Callable[[], object]) -> None:
        with when(self._writes()):
            self._pass(lambda _: body(), is_last=True)

    def reduce(self, terms: Callable[[], Sequence[Lanes]], *reductions: Reduction) -> list[Lanes]:
        reductions = tuple(PEAK if kind is MAXIMUM else kind for kind in reductions)
        if self._part is not None:
            return self._own_totals(terms, reductions)

        combined = partial(self.seat.pool.combined, reductions=reductions)

        def pooled() -> list[Lanes]:
            return combined(self._own_totals(terms, reductions))

        self._has_reduced |= not self._is_seldom
        if self.phases is None:
            return pooled()
        merge, neutral = partial(combine_each, reductions), partial(start_each, reductions)
        return self.phases.of_whole_row(pooled, merge, neutral, combined)

    def in_parts(self, summarise: Callable[[], Sequence[Lanes]], merge: Merge) -> list[Lanes]:
        def summary_of(part: list[Share]) -> Sequence[Lanes]:
            self._part = part
            summary = summarise()
            self._part = None
            return summary

        zero = self._length.like(0)
        neutral = summary_of([self._share_at(Place(zero), Bounds(zero, zero, is_torn=False))])
        merged = partial(self.seat.pool.merged, merge=merge, neutral=neutral)

        def pooled() -> list[Lanes]:
            total = Summary(neutral)
            self._in_batches(lambda part: total.set(merge(total.get(), summary_of(part))))
            return merged(total.get())

        self._has_reduced = True
        if self.phases is None:
            return pooled()
        return self.phases.of_whole_row(pooled, merge, lambda _: [*neutral], merged)

    def settle_sums(self) -> None:
        """Moves the sums that have been kept in registers to memory."""
        for partial_sum in self.partials.values():
            for step, total in partial_sum.kept.items():
                share = None if step is None else self.shares[step]
                with share.guard() if share else when(self._leads()):
                    partial_sum.put(share, total.get())
                total.set(0)

    def _writes(self) -> Mask:
        return self.seat.is_real & self.phases.is_last if self.phases else self.seat.is_real

    def _leads(self) -> Mask:
        """Tells if this thread writes what there is one of for each row."""
        leads = self._writes() & (self.seat.lane == 0)
        return leads & (self.phases.segment == 0) if self.phases else leads

    def _own_totals(
        self, terms: Callable[[], Sequence[Lanes]], reductions: Sequence[Reduction]
    ) -> list[Lanes]:
        """Reduces this thread's elements alone."""
        before = self.builder.block
        is_unrolled = self._part is not None or (self.division.is_held and not self._is_seldom)
        is_one_block = is_unrolled and self.division.steps <= BLOCK
        totals: list[Accumulator] = []

        def step(share: Share) -> None:
            values = [term.spread(1, share.count) for term in terms()]
            if not totals:
                with self.builder.goto_block(before):
                    for kind, value in zip(reductions, values, strict=True):
                        totals.append(Accumulator(kind, value.split()[0], is_one_block))
            for total, value in zip(totals, values, strict=True):
                kind = total.reduction
                total.add(in_pairs(kind.combine, share.masked(value, kind.start(value)).split()))

        def settle() -> None:
            for total in totals:
                total.settle()

        self._pass(step, settle)
        return [total.get() for total in totals]

    def _pass(
        self,
        step: Callable[[Share], object],
        settle: Callable[[], None] = lambda: None,
        is_last: bool = False,
    ) -> None:
        """Emits the steps, with a call to `settle` after each `BLOCK` of them at most."""

        def unrolled(shares: Sequence[Share]) -> None:
            for number, share in enumerate(shares):
                if number and number % BLOCK == 0:
                    settle()
                self._share = share
                with share.guard():
                    step(share)
            self._share = None

        def batch(shares: Sequence[Share]) -> None:
            unrolled(shares)
            settle()

        keeps_columns = is_last and any(sums.is_kept for sums in self.partials.values())
        if self._part is not None:
            unrolled(self._part)
        elif self.division.is_held and (keeps_columns or not self._is_seldom):
            unrolled(self.shares)
        elif self._is_seldom or self.code.is_sparse:
            done = Variable(self._length.like(0))
            with counting(self._origin() + self._own, self._bounds.stop, self._span) as first:
                unrolled([self._share_at(Place(first), self._bounds)])
                with when(done.add(1) % BLOCK == BLOCK - 1):
                    settle()
        else:
            self._in_batches(batch, is_again=is_last and self._has_reduced)

    def _in_batches(self, body: Callable[[list[Share]], object], is_again: bool = False) -> None:
        """A row that `is_again` read goes backwards, since its end is still in the cache."""
        size, origin = self._span * self.division.steps, self._origin()
        count = (self._bounds.stop - origin + (size - 1)) // size
        with counting(0, count) as number:
            first = origin + (count - 1 - number if is_again else number) * size + self._own
            end = self._share_at(Place(first).after(size - self._span)).places[-1]
            is_whole = self._bounds.covers(first, end.after(self.division.width).number)
            with either(is_whole, likely=True) as (whole, edge):
                with whole:
                    body(self._loaded(first, [None] * self.division.steps, is_again))
                with edge, when(first < self._bounds.stop):
                    body(self._loaded(first, [self._bounds] * self.division.steps, is_again))

    def _whole_row(self) -> list[Share]:
        """Gives the steps of a held row. Only those at its ends need to mind its bounds."""
        if not self.division.is_held:
            return []
        last = self.division.steps - 1
        edges = {0, last - 1, last} if self.division.order is Order.COVERING else {last}
        if self.code.room <= FOR_TURNS:  # a branch keeps the assembler from loading too far ahead
            edges |= {*range(1, last, 2)}
        bounds = [self._bounds if self._is_ragged or i in edges else None for i in range(last + 1)]
        return self._loaded(self._own - self._lead, bounds)

    def _loaded(
        self, first: Lanes, bounds: Sequence[Bounds | None], is_streamed: bool = False
    ) -> list[Share]:
        """Every load is under way before the first is needed. LLVM drops those that are not."""
        shares = []
        for step, own_bounds in enumerate(bounds):
            share = self._share_at(Place(first).after(self._span * step), own_bounds)
            for number in self.code.held:
                array = self.inputs[number]
                share.is_streamed = is_streamed and array.across is not Spacing.NONE
                share.hold(array)
            share.is_streamed = is_streamed
            shares.append(share)
        return shares

    def _share_at(self, first: Place, bounds: Bounds | None = None) -> Share:
        vector, width, order = self.division[:3]
        neighbours = self.seat.threads if self.division.is_in_warp else WARP
        gap = neighbours * width if order is Order.INTERLEAVED else width
        return Share([first.after(gap * i) for i in range(vector // width)], width, bounds)

    @property
    def _span(self) -> Lanes | int:
        """The elements that the whole team takes at each step."""
        return self.seat.threads * self.division.vector

    @property
    def _own(self) -> Lanes:
        """Where this thread's elements begin, within a step."""
        (vector, width, order), lane = self.division[:3], self.seat.lane
        if order is not Order.INTERLEAVED:
            return lane * vector
        # Each warp has a run of its own, so that a thread's accesses are a constant apart.
        return (lane & -WARP) * vector + (lane & (WARP - 1)) * width

    def _origin(self) -> Lanes:
        """Gives where the access begins that holds the first element of a pass."""
        start = self._bounds.start
        return start - (start + self._lead) % self.division.width

    def _lead_of(self, array: Array, model: Lanes) -> Lanes:
        """Gives how many elements come before the row in its first vector."""
        if self.division.order is not Order.COVERING:
            return model.like(0)
        return (array.address // array.stored.itemsize % self.division.vector).astype(model.dtype)

    def _load(self, operand: Array) -> Lanes:
        if self._share is None:
            return operand.load(0)
        # Decoded, a narrow type would take twice the registers from one pass to the next.
        is_tight = self.division.is_held and self.code.room <= FEW_REGISTERS
        return self._share.load(operand, is_afresh=is_tight)

    def _load_shifted(self, operand: Array, shift: Lanes) -> Lanes:
        if operand.along is Spacing.NONE:
            return operand.gather(shift)
        return self._load(operand.shifted(shift))

    def _store(self, operand: Array, bits: Lanes) -> None:
        if self._share is None:
            with when(self._leads()):
                operand.store(0, bits)
        else:
            self._share.store(operand, bits)

    def _add_to(self, arrays: tuple[Array, ...], term: Lanes) -> None:
        partial_sum, share = self.partials[arrays[0]], self._share
        if partial_sum.is_kept and share is None:
            partial_sum.keep(None, term)
        elif partial_sum.is_kept and share is not None:
            partial_sum.keep(self.shares.index(share), term.spread(1, share.count))
        else:
            with nullcontext() if share else when(self._leads()):
                partial_sum.put(share, term)
