"""How the threads of a team divide a row between them. No code is emitted here.

The figures start from plain kernels that were timed on an H100, and are otherwise chosen by counts.
The order in which a row is added up follows from its length, type and alignment, and never from
how many rows there are, unless the rows lie side by side.
"""

from enum import Enum
from typing import NamedTuple

from ..thread import SECTOR_BYTES, VECTOR_BYTES, WARP


class Habit(NamedTuple):
    """What suits one kind of work. A step is one vector of each array, for each thread."""

    steps: int  # that a thread takes, while its block has room for more threads
    longest: int  # bytes of a row, in the type that is computed in, for it to stay in registers
    loop_threads: int  # of a team that loops over a longer row
    loop_steps: int  # whose loads are under way together
    threads_per_sm: int  # for a job with sums, whose teams each take many rows


# fmt: off
#                       steps  longest  loop_threads  loop_steps  threads_per_sm
ROWS =            Habit(4,     2**17,   512,          4,          16384)
WITH_COLUMNS =    Habit(4,     2**17,   512,          2,          512)  # the sums count as the row
NARROW_COLUMNS =  Habit(4,     2**17,   512,          2,          1536)  # more registers each
ONLY_COLUMNS =    Habit(2,     2**12,   0,            0,          2048)  # cut up, and never looped
ONLY_SUMS =       Habit(4,     2**15,   0,            0,          16384)
READ_ONCE =       Habit(4,     2**17,   256,          4,          16384)
FROM_CACHE =      Habit(4,     2**12,   128,          8,          16384)  # all pairs of two vectors
DOWN_COLUMNS =    Habit(8,     2**14,   32,           8,          16384)
# fmt: on

USUAL_BLOCK = 128  # threads, where a team is no more than a warp
BLOCK_BOUNDS = (256, 512)  # a kernel is compiled for blocks of up to one of these
ROOM = 96  # of a thread's 128 registers, for what it holds of a row
FOR_TURNS = 16  # of those, for a thread that keeps column sums from row to row
COLUMN_BYTES = 128  # of a thread's column sums, while its block has room for more threads
LONGEST_SEGMENT = 2**18  # elements, for a row to be one block's work and so one launch
LONGEST_FOR_FEW = 2**16  # up to here, pooling more threads' summaries would cost too much
LONGEST_NARROW = 4096  # a longer row takes the largest block, and so has no more registers
SHORTEST_SEGMENT = 2**15  # where a longer row is split
MOST_SEGMENTS = 512
SHORTEST_PART_OF_COLUMN = 2**12
STAGED = 16  # elements of a thread, where short rows are staged
SHORTEST_COVERED, LONGEST_STAGED = 65, 256  # a row between them is covered if it can be
MOST_STAGED_BYTES = 40 * 1024
LINE_BYTES = 128  # an unaligned run this long wastes a quarter of its sectors at most


class Order(Enum):
    """Which of a step's elements go to one thread."""

    ADJACENT = 0
    INTERLEAVED = 1  # the threads take turns, an access each, so that narrow ones coalesce
    COVERING = 2  # the aligned vectors that cover the row, masked at its two ends


class Work(NamedTuple):
    """What a division depends on."""

    length: int
    itemsize: int  # of the first operand
    computed_size: int  # of a number, as the program computes it
    width: int  # the most adjacent elements that every array is aligned for
    can_be_covered: bool  # by the same aligned vectors in every array
    staged_size: int  # bytes of an element of all the arrays, if their rows lie end to end, or 0
    has_sums: bool
    column_sums: int  # those that have an element for each of the row's
    is_separable: bool
    only_reduces: bool  # it writes nothing along the row
    is_pairwise: bool  # no input has rows of its own
    are_side_by_side: bool  # the first elements of neighbouring rows are adjacent
    rows: int
    multiprocessors: int

    @property
    def is_down_columns(self) -> bool:
        """With sums a thread takes a whole column, so they must be short or many."""
        are_many = (
            self.rows >= self.multiprocessors * USUAL_BLOCK and self.length <= LONGEST_SEGMENT
        )
        can_loop = are_many and not (self.column_sums or self.is_separable)
        return self.are_side_by_side and (not self.has_sums or self.length <= WARP or can_loop)

    @property
    def habit(self) -> Habit:
        if self.is_separable:
            return ONLY_COLUMNS if self.column_sums else ONLY_SUMS
        if self.column_sums:
            is_narrow = self.width * self.itemsize < 4 and self.length <= LONGEST_NARROW
            return NARROW_COLUMNS if is_narrow else WITH_COLUMNS
        if self.is_down_columns:
            return DOWN_COLUMNS
        if self.only_reduces and self.is_pairwise:
            return FROM_CACHE
        return READ_ONCE if self.only_reduces and self.length <= LONGEST_FOR_FEW else ROWS


class Division(NamedTuple):
    """As much of it as the code depends on."""

    vector: int  # elements that a thread takes at each step
    width: int  # of those, how many move in one access
    order: Order
    steps: int  # unrolled: the whole row if it is held, or else one batch of a loop
    loop_threads: int = 0  # 0 if the row is held; the team's size then comes with the launch
    spacing: int = 1  # of a team's threads: those between them have the neighbouring rows
    is_in_warp: bool = False
    bound: int = BLOCK_BOUNDS[0]
    must_fit: bool = False  # the launch counts on an SM holding the largest block's threads

    @property
    def most_threads(self) -> int:
        return BLOCK_BOUNDS[-1] if self.must_fit else self.bound

    @property
    def is_held(self) -> bool:
        return not self.loop_threads


class Cut(NamedTuple):
    division: Division
    threads: int  # of a team
    segment: int  # as much of a row as one team takes
    is_staged: bool = False

    @property
    def block(self) -> int:
        return USUAL_BLOCK if self.division.is_in_warp else self.threads * self.division.spacing


def vector_for(itemsize: int) -> int:
    return min(max(VECTOR_BYTES // itemsize, 1), 8)


def cut_for(work: Work) -> Cut:
    cut = _down_columns(work) if work.is_down_columns else _along_rows(work)
    return cut._replace(division=cut.division._replace(must_fit=work.habit is WITH_COLUMNS))


def _along_rows(work: Work) -> Cut:
    habit, vector = work.habit, vector_for(work.itemsize)
    width, order = work.width, Order.ADJACENT
    fits_stage = 0 < work.staged_size * STAGED * USUAL_BLOCK <= MOST_STAGED_BYTES
    can_cover = work.can_be_covered and not work.column_sums
    longest_staged = SHORTEST_COVERED - 1 if can_cover else LONGEST_STAGED
    if width < vector and fits_stage and 0 < work.length <= longest_staged:
        return _staged(work.length)
    if width < vector and can_cover:
        width, order = vector, Order.COVERING
    elif width < vector:
        order = Order.INTERLEAVED
    longest = habit.longest // work.computed_size
    if not work.is_separable:
        longest //= max(work.column_sums, 1)
    if work.length > longest and habit.loop_threads:
        threads = habit.loop_threads
        division = Division(vector, width, order, habit.loop_steps, threads, bound=_bound(threads))
        return Cut(division, threads, _segment_of_row(work.length))

    segment = min(work.length, longest)
    vectors = max(divided_up(segment + (vector - 1 if order is Order.COVERING else 0), vector), 1)
    column_bytes = max(work.column_sums * work.computed_size * vector, 1)
    usual_steps = max(min(habit.steps, COLUMN_BYTES // column_bytes), 1)
    wanted = divided_up(vectors, usual_steps)
    is_in_warp = vectors <= WARP * (3 if work.column_sums else habit.steps)
    if is_in_warp:
        is_whole_sectors = order is Order.ADJACENT and segment * work.itemsize % SECTOR_BYTES == 0
        run = SECTOR_BYTES if is_whole_sectors else LINE_BYTES
        fewest = min(divided_up(run, width * work.itemsize), vectors)
        threads = min(power_of_two(max(wanted, fewest)), WARP)
    else:
        threads = min(WARP * divided_up(wanted, WARP), BLOCK_BOUNDS[-1])
    steps = divided_up(vectors, threads)
    division = Division(vector, width, order, steps, is_in_warp=is_in_warp, bound=_bound(threads))
    return Cut(division, threads, segment)


def cut_for_sparse(length: int, vector: int, width: int) -> Cut:
    """A warp at most loops over each row, a step at a time."""
    threads = min(power_of_two(divided_up(length, vector)), WARP)
    return Cut(
        Division(vector, width, Order.ADJACENT, 1, threads, is_in_warp=True), threads, length
    )


def _staged(length: int) -> Cut:
    """A block has eight rows at least, so each block's first is aligned."""
    vector, threads = 4, power_of_two(divided_up(length, STAGED))
    steps = divided_up(length, vector * threads)
    division = Division(vector, 1, Order.INTERLEAVED, steps, is_in_warp=True)
    return Cut(division, threads, length, is_staged=True)


def _down_columns(work: Work) -> Cut:
    """A thread's accesses are single elements, which coalesce with those of the next rows."""
    habit, vector, length = DOWN_COLUMNS, 4, work.length
    vectors = divided_up(length, vector)
    wanted = divided_up(vectors, habit.steps)
    if wanted == 1:
        return Cut(Division(vector, 1, Order.ADJACENT, vectors, is_in_warp=True), 1, length)
    if (
        work.has_sums
    ):  # teams that share a block's barriers cannot each go through rows of their own
        division = Division(vector, 1, Order.ADJACENT, habit.loop_steps, 1, is_in_warp=True)
        return Cut(division, 1, length)
    narrowest = min(max(SECTOR_BYTES // work.itemsize, 8), WARP)
    if length * work.computed_size * narrowest <= 8 * habit.longest:
        spacing = max(min(BLOCK_BOUNDS[0] // power_of_two(wanted), WARP), narrowest)
        per_warp = WARP // spacing
        threads = min(per_warp * divided_up(wanted, per_warp), BLOCK_BOUNDS[-1] // spacing)
        steps, bound = divided_up(vectors, threads), _bound(threads * spacing)
        division = Division(vector, 1, Order.ADJACENT, steps, spacing=spacing, bound=bound)
        return Cut(division, threads, length)
    threads, bound = habit.loop_threads, BLOCK_BOUNDS[-1]
    division = Division(
        vector, 1, Order.ADJACENT, habit.loop_steps, threads, bound // threads, bound=bound
    )
    teams = work.multiprocessors * bound // threads  # a block for each
    segments = 1 if work.rows >= teams // 2 else divided_up(4 * teams, max(work.rows, 1))
    segments = max(segments, divided_up(length, LONGEST_SEGMENT))
    parts = divided_up(length, SHORTEST_PART_OF_COLUMN * segments)
    return Cut(division, threads, parts * SHORTEST_PART_OF_COLUMN)


def _segment_of_row(length: int) -> int:
    if length <= LONGEST_SEGMENT:
        return length
    return SHORTEST_SEGMENT * divided_up(length, SHORTEST_SEGMENT * MOST_SEGMENTS)


def pieces_for(work: Work, cut: Cut, teams: int, turns: int) -> int:
    """Tells between how many teams to share out the `turns` rows that add to the same sums.

    There are so many `teams` for each piece. All the blocks together should just fill the GPU.
    """
    blocks = work.multiprocessors * max(work.habit.threads_per_sm // cut.block, 1)
    pieces = blocks * (cut.block // cut.threads) // max(teams, 1)
    most = turns // 4 if work.column_sums else turns  # or the sums would outweigh the rows
    pieces, in_block = max(min(pieces, most), 1), cut.block // cut.threads
    return in_block * divided_up(pieces, in_block) if cut.is_staged else pieces


def _bound(threads: int) -> int:
    return next(bound for bound in BLOCK_BOUNDS if threads <= bound)


def divided_up(total: int, part: int) -> int:
    return -(-total // part)


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()
