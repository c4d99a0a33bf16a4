"""The launches that a row job comes to, at the very sizes and strides of one call."""

from math import prod

from .... import dtypes
from ...job import Input
from ...walk import Spacing
from ..grid import Geometry, Grid
from ..runtime import has_clusters, multiprocessors
from ..thread import VECTOR_BYTES, WARP
from .division import (
    CLUSTER,
    Cut,
    Order,
    Work,
    cut_for,
    cut_for_sparse,
    divided_up,
    pieces_for,
    vector_for,
)
from .frame import Copy, Rows, Sizes, Sum
from .loops import Loops, rows_in
from .phases import LAST, RESULT_BYTES
from .sums import PLAIN_ROWS, Copies, totals_grids


def grids_for(geometry: Geometry) -> list[Grid]:
    """Gives the launches in their order."""
    loops = Loops.of(geometry)
    work = _work(geometry, loops)
    cut = _cut(geometry, work)
    segments = divided_up(work.length, cut.segment) if work.length else 1
    code = _code(geometry, loops, work, cut, segments)
    apart, turns, rest = map(rows_in, loops)
    pieces = pieces_for(work, cut, apart * segments, turns) if loops.cut else 1

    sums: list[Copies] = []
    words_of_sums, used = list[int](), 0
    for number, own in enumerate(code.sums, geometry.first_sum):
        slot, dtype, rounded_to, size = geometry.result(number)
        own_pieces = min(pieces, turns) if own.lacks_cut else 1
        own_segments = segments if work.is_separable and not geometry.strides[number][-1] else 1
        count = own_pieces * own_segments if work.rows else 0
        rounds = [
            loop.extent for loop, lacks in zip(loops.rest, own.lacks_rest, strict=True) if lacks
        ]
        terms = prod(rounds) * (divided_up(turns, pieces) if own.lacks_cut else 1)
        has_errors = terms > PLAIN_ROWS
        sums.append(Copies(slot, dtype, rounded_to, size, used, count * (2 if has_errors else 1)))
        step = size * dtype.itemsize
        segment_stride = step * own_pieces if own_segments > 1 else 0
        words_of_sums += Copy(used, segment_stride, step, step * count if has_errors else 0)
        used = sums[-1].end

    def launch(phase: int) -> Grid:
        shift = cut.threads.bit_length() - 1
        row = work.length, cut.segment, segments, cut.threads, shift
        sizes = Sizes(0, phase, used, *row, apart, turns, rest, pieces)
        is_one_enough = code.is_split and phase == LAST and work.only_reduces
        teams = apart * pieces * (1 if is_one_enough else segments) if work.rows else 0
        blocks = divided_up(teams * cut.threads, cut.block)
        grid = geometry.grid(code, [*sizes, *words_of_sums, *loops.extents], loops.numbers, blocks)
        scratch = used + RESULT_BYTES * grid.kernel.slots * work.rows * segments
        return grid._replace(scratch=scratch if sums or code.is_split else None, threads=cut.block)

    last = launch(LAST)
    grids = [*map(launch, range(last.kernel.phases - 1)), last]
    return [*grids, *totals_grids(sums, last.scratch or 0)] if sums else grids


def _work(geometry: Geometry, loops: Loops) -> Work:
    job, kernel, length = geometry.walk.job, geometry.kernel, geometry.length
    first = kernel.operands[0]
    vector = width = vector_for(first.dtype.itemsize)
    while length % width or not geometry.is_aligned(width):
        width //= 2
    is_strided = first.along is Spacing.ANY and not first.is_virtual
    inputs, outputs, sums = kernel.sorted([*kernel.operands])
    column_sums = sum(total.along is not Spacing.NONE for (total,) in sums)
    only_reduces = not column_sums and all(output.along is Spacing.NONE for output in outputs)
    is_pairwise = any(x.across is not Spacing.NONE for x in inputs) and not any(
        Spacing.NONE not in (x.along, x.across) for x in inputs
    )
    pairs = zip(job.inputs, inputs, strict=False)
    whole = [x for source, x in pairs if type(source) is Input and source.axes is None]
    across = geometry.walk.step(geometry.walk.places[0], -2)
    return Work(
        length,
        first.dtype.itemsize,
        computed_size=max(dtypes.compute_type(first.dtype).itemsize, job.compute.itemsize, 4),
        input_size=sum(x.stored.itemsize for x in whole if x.along is not Spacing.NONE),
        keeps_exponentials=job.keeps_exponentials,
        width=1 if is_strided else width,
        can_be_covered=_out_of_phase(geometry, vector) is not None,
        staged_size=0
        if job.limits
        else sum(kernel.operands[i].stored.itemsize for i in _end_to_end(geometry, loops)),
        has_sums=bool(sums),
        column_sums=column_sums,
        is_separable=job.is_separable,
        only_reduces=only_reduces,
        is_pairwise=is_pairwise,
        are_side_by_side=is_strided and across is Spacing.ADJACENT and length > 1,
        rows=prod(map(rows_in, loops)),
        multiprocessors=multiprocessors(),
        most_blocks=CLUSTER if has_clusters() else 1,
    )


def _cut(geometry: Geometry, work: Work) -> Cut:
    job, vector = geometry.walk.job, vector_for(work.itemsize)
    if job.longest is not None:  # each row has a length of its own
        return cut_for_sparse(WARP, 1, 1)._replace(segment=work.length)
    if job.tile:
        return cut_for_sparse(work.length, vector, vector if work.width == vector else 1)
    return cut_for(work)


def _code(geometry: Geometry, loops: Loops, work: Work, cut: Cut, segments: int) -> Rows:
    job = geometry.walk.job
    is_split = job.joins or (segments > 1 and not work.is_separable)

    def sum_along(strides: list[int]) -> Sum:
        lacks_cut = bool(loops.cut) and not strides[loops.cut[0].number]
        fits = not is_split and (cut.division.is_held or not strides[-1])
        lacks_rest = tuple(not strides[loop.number] for loop in loops.rest)
        return Sum(lacks_cut and fits, lacks_cut, lacks_rest)

    is_covered = cut.division.order is Order.COVERING
    is_whole = segments == 1 and not work.is_down_columns
    return Rows(
        geometry.kernel,
        geometry.numbers,
        cut.division,
        apart=len(loops.apart),
        cut=len(loops.cut),
        rest=len(loops.rest),
        sums=tuple(map(sum_along, geometry.strides[geometry.first_sum :])),
        computed_size=work.computed_size,
        has_segments=segments > 1,
        is_split=is_split,
        is_ragged=cut.division.is_held and segments * cut.segment > work.length,
        is_sparse=job.longest is not None or bool(job.tile),
        can_limit=job.longest is not None or (job.limits and is_whole and not job.sums),
        staged=_end_to_end(geometry, loops) if cut.is_staged else (),
        out_of_phase=(_out_of_phase(geometry, cut.division.vector) or ()) if is_covered else (),
    )


def _in_memory_along_rows(geometry: Geometry) -> list[int]:
    """Lists the inputs and outputs that have elements along the row."""
    operands = enumerate(geometry.kernel.operands[: geometry.first_sum])
    return [number for number, x in operands if x.along is not Spacing.NONE and not x.is_virtual]


def _end_to_end(geometry: Geometry, loops: Loops) -> tuple[int, ...]:
    """Lists the arrays that have rows of their own, if each is one aligned run of memory."""
    if len(loops.numbers) > 1:
        return ()
    found = []
    for number in _in_memory_along_rows(geometry):
        strides, size = geometry.strides[number], geometry.kernel.operands[number].stored.itemsize
        pitch = strides[loops.numbers[0]] if loops.numbers else size * geometry.length
        is_aligned = geometry.address(geometry.walk.places[number]) % VECTOR_BYTES == 0
        is_aligned &= size > 1 or geometry.length <= 128  # or a block's rows are too few
        if pitch and not (is_aligned and strides[-1] == size and pitch == size * geometry.length):
            return ()
        found += [number] if pitch else []
    return tuple(found)


def _out_of_phase(geometry: Geometry, vector: int) -> tuple[int, ...] | None:
    """Lists the arrays whose vectors do not begin where the first one's do, in some row.

    Gives None unless they are all inputs that the rows share, whose vectors are cheap to realign.
    """
    operands, numbers = geometry.kernel.operands, _in_memory_along_rows(geometry)
    if numbers[:1] != [0] or any(operands[i].along is not Spacing.ADJACENT for i in numbers):
        return None

    def phases(number: int) -> list[int] | None:
        size = operands[number].stored.itemsize
        steps = geometry.address(geometry.walk.places[number]), *geometry.strides[number][:-1]
        return [step // size % vector for step in steps] if size * vector <= VECTOR_BYTES else None

    def can_realign(number: int) -> bool:
        is_shared = (
            0 < number < len(geometry.walk.job.inputs) and operands[number].across is Spacing.NONE
        )
        return is_shared and operands[number].stored.itemsize * vector >= VECTOR_BYTES

    others = tuple(i for i in numbers if phases(i) is None or phases(i) != phases(0))
    return others if all(map(can_realign, others)) else None
