"""The kernel round a row program: which rows a thread works on, and what it has room to hold."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar

from ....lanes import Lanes, Mask, minimum
from ....lanes.control import Variable, counting, when
from ...kernel import Kernel
from ...walk import Spacing
from ..thread import WARP, Array, Thread
from .division import FOR_TURNS, USUAL_BLOCK, Division, divided_up
from .phases import RESULT_BYTES, Phases
from .pool import Pool
from .share import opaque
from .staging import Stage, staged
from .sums import PLAIN_ROWS, Partial
from .team import Seat, Team

T = TypeVar("T")  # a number on the host, or lanes in the kernel


class Sum(NamedTuple):
    """How one sum lies along the loops that a team goes through."""

    is_kept: bool  # in registers, from row to row
    lacks_cut: bool
    lacks_rest: tuple[bool, ...]  # each of those loops

    def offset(self, copy: "Copy[Lanes]", at: "Turn") -> Lanes:
        offset = copy.offset + at.segment * copy.segment_stride
        return offset + at.piece * copy.piece_stride if self.lacks_cut else offset

    def is_first_visit(self, at: "Turn", rest: list[Lanes]) -> Mask:
        done = at.done if self.lacks_cut else at.done.like(0)
        is_first = done < (PLAIN_ROWS if self.is_kept else 1)
        for index, is_lacked in zip(rest, self.lacks_rest, strict=True):
            if is_lacked:
                is_first &= index == 0
        return is_first


class Sizes(NamedTuple, Generic[T]):
    """A kernel's first arguments."""

    scratch: T  # its address
    phase: T
    results: T  # where in the scratch memory those of the phases begin
    length: T
    segment: T
    segments: T
    threads: T
    shift: T  # their logarithm, for a team within a warp
    apart: T  # rows along those loops
    turns: T  # along the loops that are cut
    rest: T
    pieces: T


class Copy(NamedTuple, Generic[T]):
    """The arguments that find a team's copy of a sum in the scratch memory, in bytes."""

    offset: T
    segment_stride: T
    piece_stride: T
    errors: T  # from the copy, or 0 if it has none


class Turn(NamedTuple):
    """One of the rows that a team goes through."""

    outer: Lanes  # its number along the loops that are apart
    round: Lanes  # along the rest
    turn: Lanes  # along those that are cut
    done: Lanes  # how many turns this team has had in this round
    piece: Lanes
    segment: Lanes


class Rows(NamedTuple):
    kernel: Kernel
    numbers: tuple[bool, ...]
    division: Division
    apart: int  # how many of each kind of `Loops` there are
    cut: int
    rest: int
    sums: tuple[Sum, ...]
    computed_size: int
    has_segments: bool
    is_split: bool  # the segments need each other's results, so there are phases
    is_ragged: bool  # a held segment may end at any step
    is_sparse: bool
    can_limit: bool
    staged: tuple[int, ...]  # the operands that pass through shared memory
    out_of_phase: tuple[int, ...]  # with the vectors that cover a row

    @property
    def block(self) -> int:
        """The most threads, which sets the most registers."""
        return self.division.most_threads

    def registers(self, itemsize: int) -> int:
        """Tells how many a thread takes to hold its part of one array."""
        division = self.division
        accesses = division.steps * division.vector // division.width
        return accesses * divided_up(division.width * itemsize, 4)

    @property
    def held(self) -> list[int]:
        """The inputs that are loaded ahead: those that no other row shares, while they fit."""
        return self._spent()[0]

    @property
    def room(self) -> int:
        """The registers that are then left."""
        return self._spent()[1]

    def _spent(self) -> tuple[list[int], int]:
        inputs, _, sums = self.kernel.sorted([*self.kernel.operands])
        room = self.division.room
        for (total,), own in zip(sums, self.sums, strict=True):
            if own.is_kept and total.along is not Spacing.NONE:
                room -= self.registers(total.dtype.itemsize)
        if room < self.division.room:
            room -= FOR_TURNS
        rows = [i for i, x in enumerate(inputs) if x.along is not Spacing.NONE and not x.is_virtual]
        own_rows = [i for i in rows if inputs[i].across is not Spacing.NONE]
        wanted = own_rows or rows
        if not self.division.is_held:  # in a loop, no load would pass the store before it
            wanted = [*dict.fromkeys(own_rows + rows)]
        held = []
        for number in [] if self.is_sparse else wanted:
            needed = self.registers(inputs[number].stored.itemsize)
            if needed <= room:
                held.append(number)
                room -= needed
        return held, room

    def emit(self, thread: Thread) -> tuple[int, int]:
        """Gives the number of phases, and of the results that each segment leaves."""
        sizes = Sizes(*thread.words(len(Sizes._fields)))
        copies = [Copy(*thread.words(len(Copy._fields))) for _ in self.sums]
        teams = sizes.apart * sizes.pieces if self.cut else sizes.apart
        count = teams * sizes.segments if self.has_segments else teams
        number, seat = self._seat(thread, sizes, count)
        # Where rows are staged, a team goes on for as long as the first of its block does.
        before = thread.rank >> sizes.shift if self.staged else number.like(0)
        # Else a team's threads all pass this test or all fail it, and wait only for each other.
        with when(number < count + before), self._turns(number, teams, sizes, before) as at:
            indices = thread.indices(at.outer, self.apart) + thread.indices(at.turn, self.cut)
            rest = thread.indices(at.round, self.rest)
            arrays = self._arrays(thread, indices + rest, at.segment * sizes.segment)
            partials = {}
            first_sum = len(arrays) - len(self.sums)
            for i, (own, copy) in enumerate(zip(self.sums, copies, strict=True), first_sum):
                arrays[i] = arrays[i].shifted(sizes.scratch + own.offset(copy, at))
                is_first = own.is_first_visit(at, rest)
                partials[arrays[i]] = Partial(arrays[i], copy.errors, is_first, own.is_kept, {})
            phases = _phases(sizes, seat, at) if self.is_split else None
            length = minimum(sizes.length - at.segment * sizes.segment, sizes.segment)
            if self.cut and not self.is_sparse:  # or every address would be kept from turn to turn
                seat = seat._replace(lane=opaque(seat.lane))
            with self._staging(thread, arrays, sizes, at, before) as arrays:
                team = Team(self, seat, arrays, length.astype(seat.lane.dtype), partials, phases)
                self.kernel.program(team)
                if any(own.is_kept for own in self.sums):
                    is_full = at.done % PLAIN_ROWS == PLAIN_ROWS - 1
                    with when(is_full | (at.turn + sizes.pieces >= sizes.turns), likely=False):
                        team.settle_sums()
        return (phases.count + 1, phases.slots) if phases else (1, 0)

    def _seat(self, thread: Thread, sizes: Sizes[Lanes], count: Lanes) -> tuple[Lanes, Seat]:
        """Gives the number of this thread's team too."""
        division, rank = self.division, thread.rank
        threads = rank.like(division.loop_threads or sizes.threads)
        is_real = rank == rank
        most_warps = 0 if division.is_in_warp else division.bound * division.blocks // WARP
        pool = Pool(thread, threads, division.spacing, most_warps, division.blocks)
        if division.is_in_warp:
            shift = sizes.shift if division.is_held else division.loop_threads.bit_length() - 1
            number, lane = (thread.block * USUAL_BLOCK + rank) >> shift, rank & (threads - 1)
        elif division.spacing == 1:
            number, lane = thread.block // division.blocks, pool.rank
        else:
            number = thread.block * division.spacing + rank % division.spacing
            is_real, lane = number < count, rank // division.spacing
            number = minimum(number, count - 1)
        index = "i8" if self.is_sparse else "i4"  # within a segment
        own_threads = division.loop_threads or threads.astype(index)
        return number, Seat(pool, lane.astype(index), own_threads, is_real)

    @contextmanager
    def _turns(
        self, number: Lanes, teams: Lanes, sizes: Sizes[Lanes], before: Lanes
    ) -> Iterator[Turn]:
        """Goes through the rows of the team with this number."""
        zero = number.like(0)
        segment = number // teams if self.has_segments else zero
        outer, piece = number - segment * teams, zero
        if self.cut and self.apart:
            outer, piece = outer // sizes.pieces, outer % sizes.pieces
        elif self.cut:
            outer, piece = zero, outer
        with _looping(self.rest, zero, sizes.rest) as round_:
            done = Variable(zero)
            with _looping(self.cut, piece, sizes.turns + before, sizes.pieces) as turn:
                yield Turn(outer, round_, turn, done.add(1), piece, segment)

    def _arrays(self, thread: Thread, indices: list[Lanes], start: Lanes) -> list[Array]:
        """Gives the operands, moved to the start of a team's segment."""
        arrays = []
        for number, operand in enumerate(self.kernel.operands):
            array = Array.read(thread, operand, self.numbers[number], len(indices)).moved(indices)
            array = replace(array, is_out_of_phase=number in self.out_of_phase)
            if array.along is not Spacing.NONE:
                array = array.ahead(start)
                if not array.is_virtual:  # or each branch would work the address out again
                    array = replace(array, address=opaque(array.address))
            arrays.append(array)
        return arrays

    @contextmanager
    def _staging(
        self, thread: Thread, arrays: list[Array], sizes: Sizes[Lanes], at: Turn, before: Lanes
    ) -> Iterator[list[Array]]:
        """Gives the arrays that the program is to see. So many rows come `before` in this block."""
        if not self.staged:
            yield arrays
            return
        row, rows = at.outer + at.turn, sizes.apart * sizes.turns  # there is one loop at most
        in_block = minimum(rows - row + before, row.like(USUAL_BLOCK) >> sizes.shift)
        count, skipped = (in_block * sizes.length).astype("i4"), before * sizes.length
        per_thread, stages = self.division.steps * self.division.vector, {}
        for number in self.staged:
            first = arrays[number].ahead(-skipped) if self.apart or self.cut else arrays[number]
            stages[number] = Stage(thread, first, count, per_thread)
        inputs, outputs, _ = self.kernel.sorted([*map(stages.get, range(len(arrays)))])
        with staged(thread, [*filter(None, inputs)], [*filter(None, outputs)]), when(row < rows):
            yield [
                stages[i].copy.ahead(skipped) if i in stages else x for i, x in enumerate(arrays)
            ]


def _looping(
    loops: int, start: Lanes, stop: Lanes, step: Lanes | int = 1
) -> AbstractContextManager[Lanes]:
    return counting(start, stop, step) if loops else nullcontext(start)


def _phases(sizes: Sizes[Lanes], seat: Seat, at: Turn) -> Phases:
    row = (at.outer * sizes.rest + at.round) * sizes.turns + at.turn
    row_bytes = sizes.segments * RESULT_BYTES
    results = sizes.scratch + sizes.results + row * row_bytes
    slot_bytes = sizes.apart * sizes.turns * sizes.rest * row_bytes
    place = at.segment, sizes.segments, seat.lane, seat.threads, seat.is_real
    return Phases(sizes.phase, results, slot_bytes, *place)
