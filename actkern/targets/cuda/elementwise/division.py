"""How the elements of a call are shared among threads. Nothing here emits code.

Elements are numbered through the whole array, and a *vector* is a run of them that is 16 bytes long
in the widest operand. So a vector may span rows, and a dense array need not care how long they are.
"""

from enum import Enum
from math import prod
from typing import NamedTuple

from ...walk import Spacing
from ..grid import Geometry
from ..runtime import multiprocessors
from ..thread import SECTOR_BYTES, VECTOR_BYTES

BLOCK = 128  # threads
MOST_HELD = 48  # elements of all its operands together, or a thread's registers run short
MOST_VECTORS = 8  # for a thread, when each is a single element
FILLING = 1024  # threads for each multiprocessor; until there are so many, each takes one vector
# The fewest vectors in a row that is worth covering, since those at its two ends cannot be. Those
# cost less if it is the only row, as a bias is.
LONG_ROW, LONG_ONLY_ROW = 36, 16
NARROW = 2**31  # below so many elements their numbers are 32 bits, and products stand for divisions
SIDE = 32  # elements along each side of a tile
TILE_BYTES = 40 * 1024  # of shared memory, for all the tiles of a block


class Access(Enum):
    """How a thread gets at an operand's part of a vector."""

    ONCE = 0  # it has one value for the whole call
    DENSE = 1  # all at once, at a place that follows from the vector's number alone
    ALIGNED = 2  # all at once, within one row
    COVERED = 3  # out of the two aligned vectors that cover it
    SINGLY = 4  # an element at a time


class Division(NamedTuple):
    width: int  # elements in a vector
    vectors: int  # for each thread
    at_once: int  # of those, how many are computed together
    rows: int  # the most that a vector spans
    accesses: tuple[Access, ...]  # for each operand


class Transposition(NamedTuple):
    loop: int  # the one that the tiles lie across, besides the row
    is_staged: tuple[bool, ...]  # for each operand, whether it goes through shared memory


class Layout(NamedTuple):
    """Where an operand lies."""

    address: int
    itemsize: int
    strides: list[int]  # from the innermost loop
    along: Spacing
    is_in_memory: bool
    is_output: bool


def extents_of(geometry: Geometry) -> list[int]:
    """Lists the extents of the loops, from the innermost."""
    return [geometry.length, *(geometry.extents[loop] for loop in geometry.outer_loops())]


def divided(geometry: Geometry) -> tuple[Division, int]:
    """Gives the division, and how many elements come before the first vector."""
    layouts, extents = _layouts(geometry), extents_of(geometry)
    sizes = [layout.itemsize for layout in layouts if layout.is_in_memory]
    share = width = VECTOR_BYTES // max(sizes)
    # A lone row starts its vectors where its output is aligned.
    output = next(layout for layout in layouts if layout.is_output)
    head = -(output.address // output.itemsize) % width if len(extents) == 1 else 0
    head = min(head, geometry.length)
    accesses = tuple(_access(layout, extents, width, head) for layout in layouts)
    pairs = zip(layouts, accesses, strict=True)
    if not all(_is_coalesced(layout, access, geometry.length) for layout, access in pairs):
        # Then neighbouring threads take neighbouring elements.
        width, head = 1, 0
        accesses = tuple(_access(layout, extents, width, head) for layout in layouts)

    if 2 * share * len(sizes) <= MOST_HELD:
        share *= 2
    is_small = prod(extents) // width <= FILLING * multiprocessors()
    vectors = 1 if is_small else min(share // width, MOST_VECTORS)
    # Widened elements take more registers, and so would leave room for fewer threads.
    is_widened = geometry.walk.job.compute.itemsize * width > VECTOR_BYTES
    at_once = 1 if is_widened else vectors
    if Access.COVERED in accesses or Access.SINGLY in accesses:
        rows = _rows_spanned(extents, width)
    else:
        rows = 1  # the code does not depend on it
    return Division(width, vectors, at_once, rows, accesses), head


def transposition(geometry: Geometry) -> Transposition | None:
    """Finds the inputs whose neighbours in memory lie across the rows, if tiles would serve."""
    layouts, extents = _layouts(geometry), extents_of(geometry)
    for position, loop in enumerate(geometry.outer_loops(), 1):
        if min(extents[0], extents[position]) < SIDE // 2:
            continue
        room, is_staged = TILE_BYTES, []
        for layout in layouts:
            is_input = layout.is_in_memory and not layout.is_output
            is_across = layout.along is Spacing.ANY and layout.strides[position] == layout.itemsize
            if is_input and is_across:
                room -= SIDE * (SIDE + 1) * layout.itemsize
            is_staged.append(is_input and is_across and room >= 0)
        if any(is_staged):
            return Transposition(loop, tuple(is_staged))
    return None


def _layouts(geometry: Geometry) -> list[Layout]:
    kernel, loops = geometry.kernel, [-1, *geometry.outer_loops()]
    return [
        Layout(
            geometry.address(geometry.walk.places[i]),
            operand.stored.itemsize,
            [geometry.strides[i][loop] for loop in loops],
            operand.along,
            is_in_memory=not (operand.is_virtual or geometry.numbers[i]),
            is_output=i >= len(kernel.operands) - kernel.outputs,
        )
        for i, operand in enumerate(kernel.operands)
    ]


def _rows_spanned(extents: list[int], width: int) -> int:
    length, *outer = extents
    if not outer or length % width == 0:
        return 1
    return 2 if length > width else width


def _access(layout: Layout, extents: list[int], width: int, head: int) -> Access:
    is_within_row = _rows_spanned(extents, width) == 1
    if not any(layout.strides):
        return Access.ONCE
    if layout.along is Spacing.NONE and is_within_row:
        return Access.ALIGNED
    if layout.along is not Spacing.ADJACENT:
        return Access.SINGLY
    size = width * layout.itemsize
    if (layout.address + head * layout.itemsize) % size == 0:
        if layout.strides == [layout.itemsize * prod(extents[:i]) for i in range(len(extents))]:
            return Access.DENSE
        if is_within_row and not any(stride % size for stride in layout.strides[1:]):
            return Access.ALIGNED
    fewest = LONG_ROW if any(layout.strides[1:]) else LONG_ONLY_ROW
    can_cover = not layout.is_output and size >= 4 and extents[0] >= fewest * width
    return Access.COVERED if can_cover else Access.SINGLY


def _is_coalesced(layout: Layout, access: Access, length: int) -> bool:
    """Tells if a warp uses most of each sector that it touches."""
    if access is not Access.SINGLY or not layout.is_in_memory or layout.along is Spacing.NONE:
        return True
    if layout.is_output:
        return False
    is_one_short_row = not any(layout.strides[1:]) and length * layout.itemsize <= 2 * SECTOR_BYTES
    return layout.along is Spacing.ADJACENT and is_one_short_row
