"""The elementwise kernel for a call with transposed inputs. A block takes a square tile.

It first copies those inputs to shared memory, down the columns, which is how they lie. Then it runs
the program along the rows, which is how the other operands lie.
"""

from collections.abc import Callable
from itertools import compress
from math import prod
from typing import NamedTuple

from llvmlite import ir

from ....lanes import Lanes, minimum, where
from ....lanes.control import WORD, when
from ....lanes.row import Row
from ....lanes.storage import carrier
from ....lanes.values import INDEX, joined, llvm_type
from ...kernel import Kernel
from ..grid import Geometry, Grid
from ..thread import SHARED, Array, Thread
from .division import BLOCK, SIDE, Transposition
from .loops import Loops, Position

LINES = BLOCK // SIDE  # of a tile, that a block's threads cover at once


def grid_for(geometry: Geometry, tiles: Transposition) -> Grid:
    others = [loop for loop in geometry.outer_loops() if loop != tiles.loop]
    sides = [geometry.length, geometry.extents[tiles.loop]]
    counts = [*(-(-side // SIDE) for side in sides), *(geometry.extents[loop] for loop in others)]
    code = Tiled(geometry.kernel, geometry.numbers, 1 + len(others), tiles.is_staged)
    words = [*sides, *Loops.words_for(counts)]
    return geometry.grid(code, words, [tiles.loop, *others], prod(counts))


class Tiled(NamedTuple):
    kernel: Kernel
    numbers: tuple[bool, ...]
    loops: int  # besides the innermost
    is_staged: tuple[bool, ...]
    block: int = BLOCK

    def emit(self, thread: Thread) -> None:
        columns, rows = thread.words(2)
        tile = Loops(thread, self.loops).position(thread.block.astype("u4"))
        left, top, others = tile.column * SIDE, tile.outer[0] * SIDE, tile.outer[1:]
        width, height = minimum(columns - left, SIDE), minimum(rows - top, SIDE)
        corner = Position(left, [top, *others])
        arrays = []
        for operand, is_number in zip(self.kernel.operands, self.numbers, strict=True):
            array = Array.read(thread, operand, is_number, self.loops)
            arrays.append(array if is_number else corner.of(array))
        lane, line = thread.rank % SIDE, thread.rank // SIDE

        def lines_below(limit: Lanes) -> list[Lanes]:
            """In place of a line past the edge, a thread does its first one over again."""
            first, stop = line.astype("u4"), limit.astype("u4")  # which makes the products cheaper
            lines = [first + step for step in range(0, SIDE, LINES)]
            return [where(index < stop, index, first).astype(INDEX) for index in lines]

        staged = {array: Tile(array) for array in compress(arrays, self.is_staged)}
        with when((lane < height) & (line < width)):
            down = [Position(column, [lane]) for column in lines_below(width)]
            for copy in staged.values():
                copy.fill(down)
        thread.wait_for_block()
        with when((lane < width) & (line < height)):
            along = [Position(lane, [row]) for row in lines_below(height)]
            self.kernel.program(Elements(self.kernel, arrays, staged, along))


class Tile:
    """An input's tile in shared memory. A spare column keeps both ways through it off one bank."""

    def __init__(self, operand: Array) -> None:
        self.operand, self.dtype = operand, carrier(operand.stored)
        self.builder = operand.address.builder
        module, kind = self.builder.module, ir.ArrayType(llvm_type(self.dtype), SIDE * (SIDE + 1))
        self._table = ir.GlobalVariable(module, kind, module.get_unique_name("tile"), SHARED)
        self._table.linkage, self._table.initializer = "internal", kind(ir.Undefined)
        self._table.align = self.dtype.itemsize

    def fill(self, positions: list[Position]) -> None:
        elements = [position.of(self.operand).load(0) for position in positions]
        for position, element in zip(positions, elements, strict=True):
            self.builder.store(element.value, self._entry(position))

    def read(self, position: Position) -> Lanes:
        return Lanes.of(self.builder, self.builder.load(self._entry(position)), self.dtype)

    def _entry(self, position: Position) -> ir.Value:
        index = position.outer[0] * (SIDE + 1) + position.column
        return self.builder.gep(self._table, [WORD(0), index.value])


class Elements(Row):
    """The `arrays` start at the tile's corner, and the `positions` count from there."""

    def __init__(
        self,
        kernel: Kernel,
        arrays: list[Array],
        staged: dict[Array, Tile],
        positions: list[Position],
    ) -> None:
        self.inputs, self.outputs, self.sums = kernel.sorted(arrays)
        self.masked, self.builder = kernel.masked, arrays[0].address.builder
        self.staged, self.positions = staged, positions

    def each(self, body: Callable[[], object]) -> None:
        body()

    def _load(self, operand: Array) -> Lanes:
        if operand.is_number:
            return operand.load(0)
        if operand in self.staged:
            return joined([*map(self.staged[operand].read, self.positions)])
        return joined([position.of(operand).load(0) for position in self.positions])

    def _load_shifted(self, operand: Array, shift: Lanes) -> Lanes:
        return joined([position.of(operand).gather(own) for position, own in self._paired(shift)])

    def _store(self, operand: Array, bits: Lanes) -> None:
        for position, own in self._paired(bits):
            position.of(operand).store(0, own)

    def _paired(self, value: Lanes) -> list[tuple[Position, Lanes]]:
        return [*zip(self.positions, value.spread(1, len(self.positions)).split(), strict=True)]
