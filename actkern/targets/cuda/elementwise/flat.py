"""The usual elementwise kernel. A thread takes a few vectors, a block's width apart.

The *strays*, which are the few elements before the first vector and after the last, have a block of
their own, and a thread each.
"""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

from ....lanes import Lanes, Mask, where
from ....lanes.control import either, when
from ....lanes.row import Row
from ....lanes.values import INDEX, R, joined
from ...kernel import Kernel
from ..grid import Geometry, Grid
from ..thread import Array, Thread
from . import division
from .division import BLOCK, Access, Division
from .loops import Loops
from .vector import Vector


def grid_for(geometry: Geometry) -> Grid:
    extents, outer = division.extents_of(geometry), geometry.outer_loops()
    shares, head = division.divided(geometry)
    total = prod(extents)
    vectors = (total - head) // shares.width
    strays = total - vectors * shares.width
    blocks = -(-vectors // (BLOCK * shares.vectors))
    words = [vectors, head, strays, blocks, geometry.length, *Loops.words_for(extents)]
    code = Flat(geometry.kernel, geometry.numbers, len(outer), shares, total < division.NARROW)
    return geometry.grid(code, words, outer, blocks + 1 if strays else blocks)


class Flat(NamedTuple):
    kernel: Kernel
    numbers: tuple[bool, ...]
    loops: int  # besides the innermost
    shares: Division
    is_narrow: bool
    block: int = BLOCK

    def emit(self, thread: Thread) -> None:
        width, count, rows = self.shares.width, self.shares.vectors, self.shares.rows
        words = [thread.rank, thread.block, *thread.words(5)]
        rank, block, vectors, head, strays, stray_block, length = (
            word.astype("u4" if self.is_narrow else INDEX) for word in words
        )
        loops = Loops(thread, self.loops)
        arrays = [
            Array.read(thread, operand, is_number, self.loops)
            for operand, is_number in zip(self.kernel.operands, self.numbers, strict=True)
        ]

        first = block * (BLOCK * count) + rank
        with either(first < vectors, likely=True) as (in_vectors, beyond_them):
            with in_vectors:
                # In place of a vector past the end, a thread does its first one over again.
                later = [first + BLOCK * i for i in range(1, count)]
                indices = [first, *(where(index < vectors, index, first) for index in later)]
                own = [Vector(loops, length, head + i * width, width, rows) for i in indices]
                self._run(arrays, own)
            with beyond_them:
                if width > 1:
                    with when((block == stray_block) & (rank < strays)):
                        number = where(rank < head, rank, rank + vectors * width)
                        stray = Vector(loops, length, number, width=1, rows=1)
                        self._run(arrays, [stray])

    def _run(self, arrays: list[Array], vectors: list[Vector]) -> None:
        """All the loads are under way before any is waited for. LLVM drops those not needed."""
        accesses = dict(zip(arrays, self.shares.accesses, strict=True))
        inputs, _, _ = self.kernel.sorted(arrays)
        for vector in vectors:
            for operand in inputs:
                if accesses[operand] is not Access.ONCE:
                    vector.begin_load(operand, accesses[operand])
        for first in range(0, len(vectors), self.shares.at_once):
            together = vectors[first : first + self.shares.at_once]
            self.kernel.program(Vectors(self.kernel, accesses, together))


class Vectors(Row):
    def __init__(
        self, kernel: Kernel, accesses: dict[Array, Access], vectors: list[Vector]
    ) -> None:
        self.inputs, self.outputs, self.sums = kernel.sorted([*accesses])
        self.masked, self.builder = kernel.masked, vectors[0].number.builder
        self.accesses, self.vectors = accesses, vectors

    def each(self, body: Callable[[], object]) -> None:
        body()

    def _load(self, operand: Array) -> Lanes:
        if self.accesses[operand] is Access.ONCE:
            return operand.load(0)
        return joined([vector.load(operand, self.accesses[operand]) for vector in self.vectors])

    def _load_where(self, operand: Array, is_needed: Mask) -> Lanes:
        access = self.accesses[operand]
        if access is Access.ONCE:
            return operand.load(0)
        pairs = zip(self.vectors, self._for_each_vector(is_needed), strict=True)
        pending = [vector.fetch_if(mask, operand, access) for vector, mask in pairs]
        return joined([finish() for finish in pending])

    def _load_shifted(self, operand: Array, shift: Lanes) -> Lanes:
        pairs = zip(self.vectors, self._for_each_vector(shift), strict=True)
        return joined([vector.gather(operand, own) for vector, own in pairs])

    def _store(self, operand: Array, bits: Lanes) -> None:
        for vector, own in zip(self.vectors, self._for_each_vector(bits), strict=True):
            vector.store(operand, self.accesses[operand], own)

    def _for_each_vector(self, value: R) -> list[R]:
        width = self.vectors[0].width
        return value.spread(1, width * len(self.vectors)).split(width)
