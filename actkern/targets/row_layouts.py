"""Three ways to lay a group of SIMD vectors over rows.

All add a row's elements in the same order, so the choice can follow the array and change no bit:

1. The row is cut into vectors. Each run of as many as a group has is added up, lane by lane.
2. The runs' sums go into a `Total`.
3. Its lanes are added in pairs: neighbours first, then neighbouring pairs, and so on.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from math import inf

from llvmlite import ir
from numba.core import cgutils

from ..lanes import Lanes, maximum, where
from . import row_memory as memory
from .operand import CACHE_LINE, INDEX, Operand, prefetch
from .row import Combine, Row, Total, Value, Variable
from .row_memory import Frame, Matrix, first_lanes, greatest, least
from .storage import decode, encode

NEXT_SEGMENTS = 8192  # bytes


@contextmanager
def counting(
    builder: ir.IRBuilder, start: ir.Value, stop: ir.Value, step: int = 1
) -> Iterator[ir.Value]:
    with cgutils.for_range_slice(builder, start, stop, INDEX(step)) as (index, _):
        yield index


class VectorRow(Row):
    """If `direct`, the lanes are known to be adjacent in every array, and the stash to suffice."""

    offset: ir.Value  # of the step being emitted, from the start of the row's span

    def __init__(self, frame: Frame, row: ir.Value, direct: bool) -> None:
        self.frame, self.row, self.direct = frame, row, direct
        self.builder, self.kernel, self.scale = frame.builder, frame.kernel, frame.scale
        self.group, self.passes = frame.group, 0
        self.count: ir.Value | None = None  # how many lanes exist at this step, unless all do

    @abstractmethod
    def _place(self, matrix: Matrix) -> tuple[ir.Value, ir.Value]:
        """The address of this step's first lane, and the stride from lane to lane."""

    @abstractmethod
    def _stashed(self, offset: ir.Value) -> ir.Value:
        """How many elements the stash holds when the program has come this far along."""

    @property
    def _length(self) -> ir.Value:
        return self.frame.length

    def read(self, position: int) -> Lanes:
        matrix = self.frame.inputs[position]
        return decode(self._load(matrix), matrix.dtype, self.kernel.compute)

    def write(self, y: Lanes) -> None:
        self._store(encode(self._at_this_step(y), self.kernel.result), self.frame.output)

    def keep(self, value: Value) -> Value:
        builder, compute, first_pass = self.builder, self.kernel.compute, None
        fits = cgutils.true_bit if self.direct else self.frame.has_room(self._stashed(self._length))

        def kept() -> Lanes:
            nonlocal first_pass
            first_pass = first_pass or self.passes
            position = builder.mul(self._stashed(self.offset), INDEX(compute.itemsize))
            slot = builder.gep(self.frame.stash, [position])
            if self.passes == first_pass:
                computed = value()
                with builder.if_then(fits):
                    self.group.store(self._at_this_step(computed), slot)
                return computed
            if self.direct:
                return self.group.load(builder, slot, compute)
            result = Variable(self._at_this_step(self.scale))
            with builder.if_else(fits, likely=True) as (stashed, too_long):
                with stashed:
                    result.set(self.group.load(builder, slot, compute))
                with too_long:
                    result.set(value())
            return result.get()

        return kept

    def pool(self, x: Lanes, combine: Combine) -> Lanes:
        order = ir.VectorType(cgutils.int32_t, x.width)

        def with_partners(x: Lanes, distance: int) -> Lanes:
            partners = order([lane ^ distance for lane in range(x.width)])
            return combine(x, x.map(lambda part: self.builder.shuffle_vector(part, part, partners)))

        return reduce(with_partners, _distances(x.width), x)

    def _load(self, matrix: Matrix) -> Lanes:
        if not self.direct:
            return memory.load_strided(self._operand(matrix), self.count)
        address, _ = self._place(matrix)
        return memory.load_adjacent(self.builder, self.group, address, matrix.dtype, self.count)

    def _store(self, stored: Lanes, matrix: Matrix) -> None:
        if self.direct:
            memory.store_adjacent(self.group, stored, self._place(matrix)[0], self.count)
        else:
            memory.store_strided(stored, self._operand(matrix), self.count)

    def _operand(self, matrix: Matrix) -> Operand:
        capacity = self.group.size.constant
        return Operand(self.builder, matrix.dtype, *self._place(matrix), self.group, capacity)

    def _at_this_step(self, x: Lanes) -> Lanes:
        return replace(x, parts=x.parts[: self.group.parts])


class Along(VectorRow):
    """The group lies along one row. A pass takes whole groups, and the rest a vector at a time."""

    def __init__(
        self, frame: Frame, row: ir.Value, direct: bool, span: Sequence[ir.Value] = ()
    ) -> None:
        super().__init__(frame, row, direct)
        self.start, self.stop = span or frame.span(row)
        self.in_groups = self.builder.and_(self._length, INDEX(-frame.group.size.constant))

    @contextmanager
    def steps(self) -> Iterator[None]:
        self.passes += 1
        self.group, self.count = self.frame.group, None
        size = self.group.size.constant
        with counting(self.builder, INDEX(0), self.in_groups, size) as self.offset:
            yield

    @contextmanager
    def _last_steps(self) -> Iterator[None]:
        builder, self.group = self.builder, replace(self.group, parts=1)
        with counting(builder, self.in_groups, self._length, self.group.width) as self.offset:
            self.count = least(builder, builder.sub(self._length, self.offset), self.group.size)
            yield

    def maximum(self, value: Value) -> Lanes:
        peak = Variable(_vectors(self.scale)[0].like(-inf))
        with self.steps():
            peak.set(maximum(peak.get(), reduce(maximum, _vectors(value()))))
        with self._last_steps():
            peak.set(maximum(peak.get(), _padded(value(), [self.count], -inf)))
        return self.pool(peak.get(), maximum)

    def sum(self, value: Value) -> Lanes:
        zero = _vectors(self.scale)[0].like(0)
        total, rest = Total(zero), Variable(zero)
        with self.steps():
            self.look_ahead(1)
            total.add(reduce(Lanes.__add__, _vectors(value())))
        with self._last_steps():
            rest.set(rest.get() + _padded(value(), [self.count], 0))
        total.add(rest.get())
        return self.pool(total.get(), Lanes.__add__)

    def store(self, value: Value) -> None:
        for steps in (self.steps, self._last_steps):
            with steps():
                self.write(value())

    def write(self, y: Lanes) -> None:
        if self.kernel.reduces:
            self.count = INDEX(1)
            self.offset = INDEX(0)
        super().write(y)

    def pool(self, x: Lanes, combine: Combine) -> Lanes:
        return _joined([super().pool(x, combine)] * self.frame.group.parts)

    def look_ahead(self, rows: int) -> None:
        """While a later pass computes, fetch its output and the inputs `rows` further on."""
        if not self.direct or self.passes == 1:
            return
        builder, frame = self.builder, self.frame
        for matrix, ahead in (*((source, rows) for source in frame.inputs), (frame.output, 0)):
            # A sparse array's rows are segments of one, so there is no stride to tell the distance.
            distance = builder.select(
                cgutils.is_null(builder, matrix.row_stride),
                INDEX(NEXT_SEGMENTS),
                builder.mul(matrix.row_stride, INDEX(ahead)),
            )
            address = builder.gep(self._place(matrix)[0], [distance])
            prefetch(builder, address, self.group.size.constant * matrix.dtype.itemsize)

    @property
    def _length(self) -> ir.Value:
        return self.builder.sub(self.stop, self.start)

    def _place(self, matrix: Matrix) -> tuple[ir.Value, ir.Value]:
        if self.direct and not (self.kernel.reduces and matrix is self.frame.output):
            matrix = matrix._replace(element_stride=INDEX(matrix.dtype.itemsize))
        index = self.builder.add(self.start, self.offset)
        return matrix.at(self.builder, self.row, index), matrix.element_stride

    def _stashed(self, offset: ir.Value) -> ir.Value:
        return offset


class Abreast(VectorRow):
    """Each vector lies along a row of its own, so that short rows hide each other's latency."""

    def __init__(self, frame: Frame, rows: Sequence[ir.Value]) -> None:
        super().__init__(frame, rows[0], direct=True)
        builder = self.builder
        self.members = [Along(frame, row, direct=True) for row in rows]
        for member in self.members:
            member.group = replace(frame.group, parts=1)
        lengths = [member._length for member in self.members]
        shortest = reduce(partial(least, builder), lengths)
        self.in_vectors = builder.and_(shortest, INDEX(-frame.group.width))
        self.longest = reduce(partial(greatest, builder), lengths)

    @contextmanager
    def steps(self) -> Iterator[None]:
        self.passes += 1
        with self._steps(INDEX(0), self.in_vectors, ragged=False):
            yield

    @contextmanager
    def _steps(self, start: ir.Value, stop: ir.Value, ragged: bool) -> Iterator[None]:
        with counting(self.builder, start, stop, self.group.width) as self.offset:
            for member in self.members:
                member.offset, member.passes = self.offset, self.passes
                member.count = self.builder.sub(member._length, self.offset) if ragged else None
            yield

    def maximum(self, value: Value) -> Lanes:
        peak = Variable(self.scale.like(-inf))
        with self.steps():
            peak.set(maximum(peak.get(), value()))
        with self._steps(self.in_vectors, self.longest, ragged=True):
            peak.set(maximum(peak.get(), self._padded(value(), -inf)))
        return self.pool(peak.get(), maximum)

    def sum(self, value: Value) -> Lanes:
        builder, size = self.builder, self.group.size
        self.passes += 1
        total, result = Total(self.scale), Variable(self.scale.like(0))
        with counting(builder, INDEX(0), self.longest, size.constant) as first:
            term, stop = Variable(self.scale.like(0)), builder.add(first, size)
            with self._steps(first, least(builder, stop, self.in_vectors), ragged=False):
                for member in self.members:
                    member.look_ahead(len(self.members))
                term.set(term.get() + value())
            rest = greatest(builder, first, self.in_vectors), least(builder, stop, self.longest)
            with self._steps(*rest, ragged=True):
                term.set(term.get() + self._padded(value(), 0))
            result.set(term.get())
            with builder.if_then(builder.icmp_signed(">", self.longest, size)):
                total.add(term.get())
        with builder.if_then(builder.icmp_signed(">", self.longest, size)):
            result.set(total.get())
        return self.pool(result.get(), Lanes.__add__)

    def store(self, value: Value) -> None:
        super().store(value)
        with self._steps(self.in_vectors, self.longest, ragged=True):
            self.write(value())

    def _padded(self, x: Lanes, filler: float) -> Lanes:
        return _padded(x, [member.count for member in self.members], filler)

    def _load(self, matrix: Matrix) -> Lanes:
        return _joined([member._load(matrix) for member in self.members])

    def _store(self, stored: Lanes, matrix: Matrix) -> None:
        for member, vector in zip(self.members, _vectors(stored), strict=True):
            member._store(vector, matrix)

    def _place(self, matrix: Matrix) -> tuple[ir.Value, ir.Value]:
        return self.members[0]._place(matrix)

    def _stashed(self, offset: ir.Value) -> ir.Value:
        return self.builder.mul(offset, INDEX(self.group.parts))


class Across(VectorRow):
    """Each lane has a row of its own, which is whole."""

    def __init__(self, frame: Frame, row: ir.Value, direct: bool) -> None:
        super().__init__(frame, row, direct)
        if not direct:
            self.count = least(self.builder, self.builder.sub(frame.rows, row), self.group.size)

    @contextmanager
    def steps(self) -> Iterator[None]:
        self.passes += 1
        with counting(self.builder, INDEX(0), self._length) as self.offset:
            yield
        self.offset = INDEX(0)

    def pool(self, x: Lanes, combine: Combine) -> Lanes:
        return x

    def sum(self, value: Value) -> Lanes:
        if self.kernel.reduces:  # it reads each element once, which is quickest in order
            return super().sum(value)
        builder, group, compute = self.builder, self.group, self.kernel.compute
        group_bytes = INDEX(group.size.constant * compute.itemsize)
        sums = cgutils.alloca_once(builder, cgutils.int8_t, group.width * group_bytes.constant)
        sums.align = CACHE_LINE

        def place(lane: ir.Value) -> ir.Value:
            return builder.gep(sums, [builder.mul(lane, group_bytes)])

        self.passes += 1
        lanes = least(builder, self._length, INDEX(group.width))
        with counting(builder, INDEX(0), lanes) as lane:
            group.store(self._sum_of_lane(value, lane), place(lane))
        for distance in _distances(group.width):
            with counting(builder, INDEX(distance), lanes, 2 * distance) as second:
                pair = place(builder.sub(second, INDEX(distance))), place(second)
                left, right = (group.load(builder, address, compute) for address in pair)
                group.store(left + right, pair[0])
        return group.load(builder, sums, compute)

    def _sum_of_lane(self, value: Value, lane: ir.Value) -> Lanes:
        """What one lane of `Along` would add up."""
        builder, size = self.builder, self.group.size
        total, result = Total(self.scale), Variable(self.scale)
        with counting(builder, lane, self._length, size.constant) as first:
            term = Variable(self.scale.like(0))
            stop = least(builder, builder.add(first, size), self._length)
            with counting(builder, first, stop, self.group.width) as self.offset:
                term.set(term.get() + value())
            result.set(term.get())
            with builder.if_then(builder.icmp_signed(">", self._length, size)):
                total.add(term.get())
                result.set(total.get())
        return result.get()

    def _place(self, matrix: Matrix) -> tuple[ir.Value, ir.Value]:
        return matrix.at(self.builder, self.row, self.offset), matrix.row_stride

    def _stashed(self, offset: ir.Value) -> ir.Value:
        return self.builder.mul(offset, self.group.size)


def _padded(x: Lanes, counts: Sequence[ir.Value], filler: float) -> Lanes:
    pairs = zip(_vectors(x), counts, strict=False)
    return _joined([where(first_lanes(vector, count), vector, filler) for vector, count in pairs])


def _vectors(x: Lanes) -> list[Lanes]:
    return [replace(x, parts=(part,)) for part in x.parts]


def _joined(vectors: Sequence[Lanes]) -> Lanes:
    return replace(vectors[0], parts=tuple(vector.parts[0] for vector in vectors))


def _distances(width: int) -> list[int]:
    return [1 << bit for bit in range(width.bit_length() - 1)]
