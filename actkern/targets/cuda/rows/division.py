"""How the threads of a team divide a row between them. No code is emitted here.

The figures were chosen by timing each kind of work on an H100.
The order in which a row is added up follows from its length, type and alignment, and never from
how many rows there are, unless the rows lie side by side.
"""

from enum import Enum
from typing import NamedTuple

from ..thread import SECTOR_BYTES, VECTOR_BYTES, WARP


class Habit(NamedTuple):
    """What suits one kind of work. A step is one vector of each array, for each thread."""

    steps: int  # that a thread takes, while its block has room for more threads
    longest: int  # bytes of a row, in the type that is computed in, for one block to hold it
    loop_threads: int  # of a team that loops over a longer row
    loop_steps: int  # whose loads are under way together
    threads_per_sm: int  # for a job with sums, whose teams each take many rows


# fmt: off
#                       steps  longest  loop_threads  loop_steps  threads_per_sm
ROWS =            Habit(4,     2**17,   512,          4,          16384)
SOFTMAX_16 =      Habit(4,     98304,   512,          4,          16384)  # it computes the longest
WITH_COLUMNS =    Habit(4,     2**17,   512,          2,          512)  # the sums count as the row
ONLY_COLUMNS =    Habit(4,     2**12,   0,            0,          1024)  # cut up, and never looped
ONLY_SUMS =       Habit(4,     2**15,   0,            0,          16384)
READ_ONCE =       Habit(8,     2**16,   256,          4,          16384)
FROM_CACHE =      Habit(4,     2**12,   128,          8,          16384)  # all pairs of two vectors
DOWN_COLUMNS =    Habit(8,     2**14,   32,           8,          16384)
# fmt: on

USUAL_BLOCK = 128  # threads, where a team is no more than a warp
BLOCK_BOUNDS = (256, 512)  # a kernel is compiled for blocks of up to one of these
CLUSTER = 8  # the most blocks that can share a row
CACHED_BYTES = 200  # of a row, for each thread, so that a second pass finds them in the L2 cache
SM_REGISTERS = 2**16
FEW_REGISTERS, SOME_REGISTERS, MOST_REGISTERS = 64, 80, 128  # for 1,024, 768 or 512 threads an SM
FOR_WORK = 32  # of a thread's registers; the others can hold a row
FOR_TURNS = 16  # more, for a thread that keeps column sums from row to row
MOST_LIGHT_STEPS = 6  # for a thread to do with few registers
COLUMN_BYTES = 128  # of a thread's column sums, while its block has room for more threads
LONGEST_SEGMENT = 2**18  # elements, for a row to be one team's work and so one launch
LONGEST_FOR_FEW = 2**16  # up to here, pooling more threads' summaries would cost too much
SHORTEST_SEGMENT = 2**15  # where a longer row is split
MOST_SEGMENTS = 512
SHORTEST_PART_OF_COLUMN = 2**12
STAGED = 16  # elements of a thread, where short rows are staged
SHORTEST_COVERED, LONGEST_STAGED = 65, 256  # a row between them is covered if it can be
MOST_STAGED_BYTES = 40 * 1024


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
    input_size: int  # bytes of an element of all an op's inputs but its weights; 0 for a formula
    keeps_exponentials: bool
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
    most_blocks: int  # in a cluster

    @property
    def is_down_columns(self) -> bool:
        """With sums a thread takes a whole column, so they must be short or many."""
        are_many = (
            self.rows >= self.multiprocessors * USUAL_BLOCK and self.length <= LONGEST_SEGMENT
        )
        can_loop = are_many and not (self.column_sums or self.is_separable)
        return self.are_side_by_side and (not self.has_sums or self.length <= WARP or can_loop)

    @property
    def is_light(self) -> bool:
        """Wide numbers would be spilled from few registers, and so might a formula's."""
        return self.computed_size <= 4 and 0 < self.input_size <= 2 * self.itemsize

    @property
    def habit(self) -> Habit:
        if self.is_separable:
            return ONLY_COLUMNS if self.column_sums else ONLY_SUMS
        if self.column_sums:
            return WITH_COLUMNS
        if self.is_down_columns:
            return DOWN_COLUMNS
        if self.only_reduces and self.is_pairwise:
            return FROM_CACHE
        if self.keeps_exponentials and self.itemsize == 2:
            return SOFTMAX_16
        return READ_ONCE if self.only_reduces else ROWS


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
    registers: int = 0  # the most for a thread, or 0 for the assembler to choose
    blocks: int = 1  # that share a row, as a cluster

    @property
    def most_threads(self) -> int:
        """The size of block to compile for, which is how the assembler learns of `registers`."""
        if not self.registers:
            return self.bound
        return SM_REGISTERS // self.registers // USUAL_BLOCK * USUAL_BLOCK

    @property
    def room(self) -> int:
        """The registers in which a thread can hold its part of a row."""
        return (self.registers or MOST_REGISTERS) - FOR_WORK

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
        if self.division.is_in_warp:
            return USUAL_BLOCK
        return self.threads * self.division.spacing // self.division.blocks


def vector_for(itemsize: int) -> int:
    return min(max(VECTOR_BYTES // itemsize, 1), 8)


def cut_for(work: Work) -> Cut:
    if work.is_down_columns:
        return _down_columns(work)
    habit, vector = work.habit, vector_for(work.itemsize)
    width, order = work.width, Order.ADJACENT
    fits_stage = 0 < work.staged_size * STAGED * USUAL_BLOCK <= MOST_STAGED_BYTES
    can_cover = work.can_be_covered and not work.column_sums
    longest_staged = SHORTEST_COVERED - 1 if can_cover else LONGEST_STAGED
    if width < vector and fits_stage and 0 < work.length <= longest_staged:
        return _staged(work)
    if width < vector and can_cover:
        width, order = vector, Order.COVERING
    elif width < vector:
        order = Order.INTERLEAVED
    accesses = Division(vector, width, order, steps=0)
    longest = habit.longest // work.computed_size
    if work.is_separable:
        return _held(work, accesses, min(work.length, longest), blocks=1)
    blocks = power_of_two(divided_up(work.length, longest // max(work.column_sums, 1)))
    # A loop would have to keep its column sums in memory.
    if blocks == 1 or (work.column_sums and blocks <= work.most_blocks):
        return _held(work, accesses, work.length, blocks)
    return _looped(work, accesses)


def _held(work: Work, accesses: Division, segment: int, blocks: int) -> Cut:
    """Divides a segment that so many blocks keep in their registers."""
    habit, vector = work.habit, accesses.vector
    lead = vector - 1 if accesses.order is Order.COVERING else 0
    vectors = max(divided_up(segment + lead, vector), 1)
    column_bytes = max(work.column_sums * work.computed_size * vector, 1)
    usual_steps = max(min(habit.steps, COLUMN_BYTES // column_bytes), 1)
    is_in_warp = vectors <= WARP * (3 if work.column_sums else habit.steps)

    def block_for(steps: int) -> int:
        return min(WARP * divided_up(vectors, steps * blocks * WARP), BLOCK_BOUNDS[-1])

    block = block_for(usual_steps)
    if is_in_warp:  # a team's access should fill a sector
        run = 1 if work.is_pairwise and work.only_reduces else SECTOR_BYTES
        fewest = min(divided_up(run, accesses.width * work.itemsize), vectors)
        block = min(power_of_two(max(divided_up(vectors, usual_steps), fewest)), WARP)
    elif habit is WITH_COLUMNS and usual_steps == 2 and accesses.order is Order.ADJACENT:
        # A third step may let an SM take one more row.
        if habit.threads_per_sm // block_for(3) > habit.threads_per_sm // block:
            block = block_for(3)
    elif habit is SOFTMAX_16 and block_for(2 * usual_steps) <= BLOCK_BOUNDS[0]:
        block = min(block, BLOCK_BOUNDS[0])  # so that an SM has three rows under way, not two
    steps = divided_up(vectors, block * blocks)
    division = accesses._replace(
        steps=steps, is_in_warp=is_in_warp, bound=_bound(block), blocks=blocks
    )
    division = division._replace(registers=_registers_to_hold(work, division))
    return Cut(division, block * blocks, segment)


def _registers_to_hold(work: Work, division: Division) -> int:
    """Left to itself, the assembler takes so many that an SM has too few rows under way."""
    if work.habit is WITH_COLUMNS:
        return MOST_REGISTERS
    if not work.is_light:
        return 0
    if work.habit is READ_ONCE:
        return FEW_REGISTERS if division.is_in_warp else SOME_REGISTERS
    if division.is_in_warp or work.has_sums or work.itemsize > 2:
        return 0
    if division.bound == BLOCK_BOUNDS[0]:
        return SOME_REGISTERS
    return FEW_REGISTERS if division.steps <= MOST_LIGHT_STEPS else 0


def _looped(work: Work, accesses: Division) -> Cut:
    """Divides a row that is read again in each pass."""
    habit, segment = work.habit, _segment_of_row(work.length)
    block, blocks = habit.loop_threads, 1
    is_read_again = habit is ROWS or habit is SOFTMAX_16
    if habit is READ_ONCE and segment > LONGEST_FOR_FEW:
        block = BLOCK_BOUNDS[-1]
    elif is_read_again and segment < work.length:
        block = BLOCK_BOUNDS[0]
    elif is_read_again:
        wanted = power_of_two(segment * (work.input_size or work.itemsize) // CACHED_BYTES)
        if wanted > block and work.most_blocks > 1:
            blocks = min(wanted // BLOCK_BOUNDS[0], work.most_blocks)
            block = min(wanted // blocks, BLOCK_BOUNDS[-1])
    registers = MOST_REGISTERS if habit is WITH_COLUMNS else FEW_REGISTERS if work.is_light else 0
    division = accesses._replace(
        steps=habit.loop_steps,
        loop_threads=block * blocks,
        bound=_bound(block),
        registers=registers,
        blocks=blocks,
    )
    return Cut(division, block * blocks, segment)


def cut_for_sparse(length: int, vector: int, width: int) -> Cut:
    """A warp at most loops over each row, a step at a time."""
    threads = min(power_of_two(divided_up(length, vector)), WARP)
    return Cut(
        Division(vector, width, Order.ADJACENT, 1, threads, is_in_warp=True), threads, length
    )


def _staged(work: Work) -> Cut:
    """A block has eight rows at least, so each block's first is aligned."""
    length = work.length
    vector, threads = 4, power_of_two(divided_up(length, STAGED))
    steps = divided_up(length, vector * threads)
    registers = MOST_REGISTERS if work.habit is WITH_COLUMNS else 0
    division = Division(vector, 1, Order.INTERLEAVED, steps, is_in_warp=True, registers=registers)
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
    if cut.division.blocks > 2:  # a cluster lies within a group of SMs, which leaves some over
        blocks = blocks * 10 // 11
    pieces = blocks * cut.block // cut.threads // max(teams, 1)
    most = turns // 4 if work.column_sums else turns  # or the sums would outweigh the rows
    pieces, in_block = max(min(pieces, most), 1), cut.block // cut.threads
    return in_block * divided_up(pieces, in_block) if cut.is_staged else pieces


def _bound(threads: int) -> int:
    return next(bound for bound in BLOCK_BOUNDS if threads <= bound)


def divided_up(total: int, part: int) -> int:
    return -(-total // part)


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()
