"""Chooses how to lay vectors over a walk's rows, and loads the kernel for that."""

from functools import partial

from ...lanes.features import features
from ...lanes.row import BLOCK
from ..job import Job
from ..kernel import Kernel, Operand
from ..walk import EXACT_UP_TO, FEWEST_ROWS, Spacing, Walk
from . import compiler
from .across import Across, Short
from .along import Along
from .cyclic import LONGEST, Cyclic
from .fingerprint import MOST_CHANNELS
from .rows import Layout, define_kernel

LONG_ROW = 512  # elements; from here on one row at a time is quicker than several
LONG_RUN = 128  # the same for an elementwise program, which has nothing to wait for
LIGHT_ROW = 64  # the same for a light program
MANY_ROWS = 64  # to pay for a copy of one
LARGEST_STASH = 1 << 20  # bytes, for all that a program keeps
IN_PARTS = 1 << 18  # elements; a row this long outgrows the second cache, and nothing is kept
PAST_CACHE = 1 << 25  # bytes: a result this large would only flush the last-level cache


def layout_for(walk: Walk, kernel: Kernel) -> Layout:
    job, tuning = walk.job, features()
    width, is_elementwise = tuning.width(job.compute), job.row is None
    rows, length = map(walk.extent, walk.loops[-2:])
    if job.longest is not None:
        length = job.longest
    chains = _chains(job)
    has_lanes = rows >= FEWEST_ROWS and job.longest is None

    if job.tile:
        return _tiled(job.tile, width, job.limits)
    if is_elementwise and rows >= MANY_ROWS and length < LONGEST and _are_packed(kernel):
        layout = Layout(Cyclic, width, 1, chains, past_cache=_is_past_cache(walk, kernel))
        return layout._replace(is_elementwise=True)
    if has_lanes and 0 < length <= EXACT_UP_TO and not (is_elementwise and length % width == 0):
        if _suits_two_groups(walk):
            return Layout(Short, width, 2 * width, 2, length)
        return Layout(Short, width, width, max(chains, 2), length, is_elementwise=is_elementwise)
    is_short = not is_elementwise and job.longest is None and length < BLOCK * width
    if has_lanes and not is_elementwise and _lie_side_by_side(walk, kernel):
        is_wide = job.is_light and not is_short and tuning.registers >= 32
        vectors = max(1, min(2 * chains if is_wide else chains, rows // width))
        layout = Layout(Across, width, width * vectors, vectors, is_one_block=is_short)
    elif job.is_light and length >= LIGHT_ROW:
        # The processor's own prefetcher follows a single row best.
        layout = Layout(Along, width, 1, 2, is_one_block=is_short, looks_ahead=False)
    elif is_elementwise and _is_light_stencil(job, kernel) and 4 * width <= length < LONG_RUN:
        layout = Layout(Along, width, 1, 1)
    elif tuning.registers < 32 and has_lanes and _is_light_column_sum(job, kernel, length):
        layout = Layout(Along, width, min(width // 2, 4), 4, drafts_sums=True)
    elif tuning.registers < 32 and _suits_pairs(job, kernel, rows, length):
        layout = Layout(Along, width, 2, 2, drafts_sums=_sums_rows(kernel))
    elif rows > 1 and (
        length < (LONG_ROW if job.row and job.weight else LONG_RUN) or _sums_rows(kernel)
    ):
        together = min(1 << (chains.bit_length() - 1), width // 2)
        layout = Layout(Along, width, together, 1, drafts_sums=rows >= 16 and _sums_rows(kernel))
        layout = layout._replace(is_one_block=is_short)
    elif job.is_separable and 2 <= job.weight <= 4 and length >= LONG_ROW and _shares_sums(kernel):
        layout = Layout(Along, width, 1, tuning.chains)  # it is much like an elementwise program
    else:
        layout = Layout(Along, width, 1, chains, past_cache=_is_past_cache(walk, kernel))
    if is_elementwise:
        return _for_elements(layout, walk, kernel)
    slots = LARGEST_STASH // (2 * max(length, 1) * layout.rows * max(job.compute.itemsize, 4))
    longest = job.longest and max(job.longest, LARGEST_STASH // 64)
    has_parts = length >= IN_PARTS and job.longest is None
    can_limit = layout.kind is Along and job.limits
    layout = layout._replace(is_separable=job.is_separable, has_parts=has_parts)
    return layout._replace(slots=min(slots, 4), longest=longest, can_limit=can_limit)


def _tiled(length: int, width: int, can_limit: bool) -> Layout:
    """A step has as much of the row as the registers hold. A short one's length is compiled in."""
    most, vectors = features().registers - 4, max(length // width, 1)
    known = length if 1 < length <= 256 and not can_limit else 0
    if 0 < known <= most * width:
        vectors = -(-length // width)
    vectors //= -(-vectors // most)
    return Layout(Along, width, 1, vectors, known, can_limit=can_limit, is_one_block=True)


def _suits_pairs(job: Job, kernel: Kernel, rows: int, length: int) -> bool:
    """Four rows' values would crowd few registers, and one row has too much to wait for."""
    is_usual = job.row is not None and job.longest is None and 0 < job.weight <= 4
    shortest = 64 if _sums_rows(kernel) else 128
    return is_usual and rows >= FEWEST_ROWS and shortest <= length <= LARGEST_STASH // 32


def _is_light_column_sum(job: Job, kernel: Kernel, length: int) -> bool:
    """With so little to compute, the loop's own instructions count, so its steps are long."""
    return job.is_separable and job.weight <= 1 and length >= 64 and _sums_rows(kernel)


def _suits_two_groups(walk: Walk) -> bool:
    """A short row's reductions are one long chain, which a second vector of rows can overlap.

    That pays if the elements come of broadcasting alone, so that none has to be transposed.
    """
    rows, row = walk.loops[-2:]
    has_matrix = any({*rows[-1:], *row[-1:]} <= place.dimensions.keys() for place in walk.places)
    is_heavy = walk.job.row is not None and 2 <= walk.job.weight <= 16
    return is_heavy and not has_matrix and walk.extent(rows) >= MANY_ROWS and walk.extent(row) <= 8


def _for_elements(layout: Layout, walk: Walk, kernel: Kernel) -> Layout:
    """Settles how an elementwise program reaches its arrays."""
    layout, job = layout._replace(is_elementwise=True), walk.job
    if walk.loops[-2] and _streams(kernel) >= 3:  # as a stencil's views are, which share lines
        layout = layout._replace(looks_ahead=False)
    if layout.rows > 1:
        return layout
    if channels := _channels(walk):
        only_moves = job.weight <= 1 and len(job.outputs) > 1
        vectors = min(layout.vectors, 2) if only_moves else layout.vectors
        return layout._replace(channels=channels, vectors=vectors, looks_ahead=False)
    inputs = kernel.sorted([*kernel.operands])[0]
    arrays = [operand for operand in inputs if operand.along is Spacing.ADJACENT]
    is_crowded = len(inputs) >= 8 and len(arrays) >= 4 and features().registers < 32
    if is_crowded and job.weight <= 4 and arrays[0].stored.itemsize >= 4:
        most = 3 if len(arrays) <= 8 else 2  # more would spill
        layout = layout._replace(vectors=min(layout.vectors, most))
    is_strided = any(operand.along is Spacing.ANY and not operand.is_virtual for operand in inputs)
    return layout._replace(stages=is_strided)


def _streams(kernel: Kernel) -> int:
    """Counts the inputs that have adjacent elements in rows of their own."""
    inputs = kernel.sorted([*kernel.operands])[0]
    steps = [(operand.along, operand.across) for operand in inputs]
    return steps.count((Spacing.ADJACENT, Spacing.ANY))


def _is_light_stencil(job: Job, kernel: Kernel) -> bool:
    """Tells if several rows at once would need more addresses than the registers hold."""
    return job.weight <= 4 and _streams(kernel) >= 5


def _channels(walk: Walk) -> int:
    """Gives how many elements apart all the strided operands have theirs, if few. Else it is 0."""
    strided = [place for place in walk.places if walk.step(place, -1) is Spacing.ANY]
    apart = {place.stride(walk.loops[-1]) / place.stored.itemsize for place in strided}
    if len(apart) != 1 or not all(isinstance(place.source, int) for place in strided):
        return 0
    (channels,) = apart
    return int(channels) if channels in range(2, MOST_CHANNELS + 1) else 0


def _are_packed(kernel: Kernel) -> bool:
    """Does each operand have its rows end to end, or one for them all?"""
    steps = (Spacing.ROW, Spacing.NONE)
    return all(each.across in steps and not each.is_virtual for each in kernel.operands)


def _lie_side_by_side(walk: Walk, kernel: Kernel) -> bool:
    if _shares_sums(kernel):  # the layout shows in their bits, so strides may have no say
        return bool(walk.loops[-1]) and walk.loops[-2][-1] > walk.loops[-1][-1]
    steps = [(each.across, each.along) for each in kernel.operands if not each.is_virtual]
    side_by_side = steps.count((Spacing.ADJACENT, Spacing.ANY))
    in_rows = [along is Spacing.ADJACENT and across is not Spacing.NONE for across, along in steps]
    return side_by_side >= max(sum(in_rows), 1) and not in_rows[0]


def _shares_sums(kernel: Kernel) -> bool:
    """Tells if the rows that go together add to the same elements of some sum."""
    sums = kernel.sorted([*kernel.operands])[2]
    return any(total.across is Spacing.NONE for total, _ in sums)


def _sums_rows(kernel: Kernel) -> bool:
    """A sum for each column is read and written once for all the rows that go together."""
    sums = kernel.sorted([*kernel.operands])[2]
    return any(
        total.across is Spacing.NONE and total.along is not Spacing.NONE for total, _ in sums
    )


def _is_past_cache(walk: Walk, kernel: Kernel) -> bool:
    """In a new array, or in place, each line is in the cache before it is written."""
    position = walk.job.outputs[0].position if walk.job.row is None else None
    if position is None or kernel.masked or walk.is_in_place(position):
        return False
    out = walk.values[position]
    is_adjacent = kernel.operands[-kernel.outputs].along is Spacing.ADJACENT
    return out.nbytes >= PAST_CACHE and out.flags.aligned and is_adjacent and out.itemsize <= 8


def specialised(kernel: Kernel, layout: Layout) -> Kernel:
    """Less what this layout's code does not depend on, so that more calls share it."""

    def plain(operand: Operand) -> Operand:
        across = operand.across
        if layout.kind is not Along:
            is_packed = across is Spacing.ROW and layout.kind is Short
            across = Spacing.ANY if across is Spacing.ROW and not is_packed else across
        elif across is not Spacing.NONE or (
            layout.is_elementwise and layout.rows == 1 and operand.along is not Spacing.NONE
        ):
            across = Spacing.ANY
        return operand._replace(across=across)

    return kernel._replace(operands=tuple(map(plain, kernel.operands)))


def for_any_row(job: Job) -> Layout:
    """For a caller that cannot wait to see the sizes."""
    tuning, is_elementwise = features(), job.row is None
    layout = Layout(Along, tuning.width(job.compute), 1, _chains(job), can_limit=job.limits)
    return layout._replace(is_elementwise=is_elementwise, slots=2 * (not is_elementwise))


def _chains(job: Job) -> int:
    """A long formula has chains enough of its own, and would run out of registers."""
    most = features().chains if job.row is None else features().row_chains
    if job.weight <= 4:
        return most
    if job.weight > 32:
        return 1
    return 4 if job.row is None or len(job.inputs) + len(job.outputs) <= 8 else 2


def assembly(walk: Walk) -> str:
    layout = layout_for(walk, kernel := Kernel.of(walk))
    return compiler.assembly(partial(define_kernel, specialised(kernel, layout), layout))


def load(kernel: Kernel, layout: Layout) -> compiler.Loaded:
    kernel = specialised(kernel, layout)
    return compiler.load(repr((kernel, layout)), partial(define_kernel, kernel, layout))
