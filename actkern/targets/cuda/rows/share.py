"""One thread's elements at one step of a pass over a row, and how they move."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from ....lanes import Lanes, Mask, clamp, where
from ....lanes.control import Variable, either, when
from ....lanes.storage import carrier
from ....lanes.values import INDEX, joined
from ...walk import Spacing
from ..thread import VECTOR_BYTES, Array, load, regrouped

REGISTER = np.dtype("u4")


class Bounds(NamedTuple):
    """The part of a row that a pass goes over. Its `stop` is not before its `start`."""

    start: Lanes
    stop: Lanes
    is_torn: bool  # an end may fall within an access

    def holds(self, place: Lanes) -> Mask:
        unsigned = f"u{place.dtype.itemsize}"
        return (place - self.start).view(unsigned) < (self.stop - self.start).view(unsigned)

    def flags(self, first: Lanes, count: int) -> Lanes:
        """Has a bit set for each of so many adjacent elements that lies within them."""
        low, high = (clamp(end - first, 0, count).astype(REGISTER) for end in self[:2])
        return (low.like(1) << high) - (low.like(1) << low)

    def meets(self, first: Lanes, end: Lanes) -> Mask:
        return (first < self.stop) & (end > self.start)

    def covers(self, first: Lanes, end: Lanes) -> Mask:
        return (first >= self.start) & (end <= self.stop)


class Place(NamedTuple):
    """An index along a row. Its constant part is apart, so that an instruction can hold it."""

    base: Lanes
    constant: int = 0

    def after(self, distance: Lanes | int) -> "Place":
        if isinstance(distance, int):
            return Place(self.base, self.constant + distance)
        return Place(self.base + distance, self.constant)

    @property
    def number(self) -> Lanes:
        return self.base + self.constant

    def within(self, array: Array) -> Array:
        """Gives the array with this element as its first."""
        return array.ahead(self.base.astype(INDEX)).ahead(self.constant)


@dataclass(eq=False)
class Share:
    """There are `bounds` only if some of its elements may lie outside them."""

    places: list[Place]  # where its accesses begin
    width: int  # elements of each access
    bounds: Bounds | None = None
    is_streamed: bool = False  # nothing will want these elements again soon
    held: dict[Array, Lanes] = field(default_factory=dict)  # as stored, in whole registers

    @property
    def count(self) -> int:
        return len(self.places) * self.width

    def guard(self) -> AbstractContextManager[None]:
        """Its block runs if any of the elements exists."""
        return when(self.bounds.meets(*self._ends())) if self.bounds else nullcontext()

    def hold(self, array: Array) -> None:
        """Starts to load an array, outside the `guard`."""
        self.held[array] = self._loaded(array, is_guarded=False)

    def load(self, array: Array, is_afresh: bool = False) -> Lanes:
        """A held array is decoded in each pass if it `is_afresh`, and else may stay decoded."""
        if array.along is Spacing.NONE:
            return array.load(0)
        words = self.held.get(array) or self._loaded(array, is_guarded=True)
        if words.dtype == carrier(array.stored):
            return words
        return regrouped(opaque(words) if is_afresh else words, carrier(array.stored))

    def store(self, array: Array, bits: Lanes) -> None:
        for place, piece in self._with_places(bits):
            if self.bounds is None or not self._is_partial:
                place.within(array).store(0, piece, self.is_streamed)
            else:
                self._store_what_exists(self.bounds, array, place, piece)

    def masked(self, terms: Lanes, neutral: Lanes) -> Lanes:
        """Gives `neutral` for each element that does not exist."""
        if self.bounds is None or not self._is_partial:
            return terms
        result = Variable(terms)
        with when(~self.bounds.covers(*self._ends()), likely=False):
            result.set(where(self._exists(self.bounds), terms, neutral))
        return result.get()

    def _exists(self, bounds: Bounds) -> Mask:
        if len(self.places) > 1:
            indices = [place.after(i).number for place in self.places for i in range(self.width)]
            return bounds.holds(joined(indices))
        flags = bounds.flags(self.places[0].number, self.width)
        return joined([flags & (1 << i) for i in range(self.width)]) != 0

    @property
    def _is_partial(self) -> bool:
        """Tells if the `guard` can let through an element that does not exist."""
        is_torn = self.bounds is not None and self.bounds.is_torn and self.width > 1
        return is_torn or len(self.places) > 1

    def _ends(self) -> tuple[Lanes, Lanes]:
        return self.places[0].number, self.places[-1].after(self.width).number

    def _with_places(self, bits: Lanes) -> Iterator[tuple[Place, Lanes]]:
        return zip(self.places, bits.spread(1, self.count).split(self.width), strict=True)

    def _loaded(self, array: Array, is_guarded: bool) -> Lanes:
        """An access that lies wholly outside the bounds gives zeros."""
        is_packed = array.stored.itemsize < REGISTER.itemsize <= array.stored.itemsize * self.width

        def access(place: Place) -> Lanes:
            elements = place.within(array).load(0, self.width, self.is_streamed)
            return regrouped(elements, REGISTER) if is_packed else elements

        if array.is_out_of_phase:
            words = self._realigned(array)
            return words if is_packed else regrouped(words, carrier(array.stored))
        if self.bounds is None or array.is_virtual or (is_guarded and len(self.places) == 1):
            return joined([access(place) for place in self.places])
        zeros = Lanes.constant(array.address.builder, 0, carrier(array.stored)).spread(
            1, self.width
        )
        pieces = []
        for place in self.places:
            piece = Variable(regrouped(zeros, REGISTER) if is_packed else zeros)
            with when(self.bounds.meets(place.number, place.after(self.width).number)):
                piece.set(access(place))
            pieces.append(piece.get())
        return joined(pieces)

    def _realigned(self, array: Array) -> Lanes:
        """Loads the aligned vectors that hold these elements, and shifts them into place."""
        (place,), size = self.places, array.stored.itemsize
        address, per_vector = place.within(array).address, VECTOR_BYTES // REGISTER.itemsize
        skipped = (address % VECTOR_BYTES).astype(REGISTER)
        offsets = [*range(0, size * self.width, VECTOR_BYTES), size * (self.width - 1)]
        words: list[Lanes] = []
        for offset in offsets:
            vector = Variable(skipped.like(0).spread(1, per_vector))
            start = ((skipped + offset) & -VECTOR_BYTES).astype("i4") - skipped.view("i4")
            first = place.number + (start >> (size.bit_length() - 1))
            end = first + VECTOR_BYTES // size
            with when(self.bounds.meets(first, end)) if self.bounds else nullcontext():
                vector.set(load(address + start.astype(INDEX), REGISTER, per_vector))
            words += vector.get().split()
        for distance in (2, 1):
            is_far = (skipped & distance * REGISTER.itemsize) != 0
            words = [*map(partial(where, is_far), words[distance:], words)]
        if size >= REGISTER.itemsize:
            return joined(words[:-1])
        bits = (skipped % REGISTER.itemsize * 8).astype("u8")
        pairs = (regrouped(joined(pair), bits.dtype) for pair in pairwise(words))
        return joined([(pair >> bits).astype(REGISTER) for pair in pairs])

    def _store_what_exists(self, bounds: Bounds, array: Array, place: Place, bits: Lanes) -> None:
        is_whole = bounds.covers(place.number, place.after(self.width).number)
        if not bounds.is_torn or self.width == 1:
            with when(is_whole):
                place.within(array).store(0, bits, self.is_streamed)
            return
        target = place.within(array)
        with either(is_whole, likely=True) as (whole, torn):
            with whole:
                target.store(0, bits, self.is_streamed)
            with torn:
                _store_runs(target, bits, bounds.flags(place.number, self.width))


def _store_runs(array: Array, bits: Lanes, flags: Lanes) -> None:
    """Stores the elements whose bit is set in `flags`, in as few aligned accesses as can be."""
    width, length = len(bits.parts), 1
    while length < width:
        starts = sum(1 << i for i in range(0, width, 2 * length))
        longer = flags & (flags >> length) & starts  # where both halves of a longer run exist
        own = flags ^ (longer | (longer << length))
        for number, run in enumerate(bits.split(length)):
            with when((own & (1 << number * length)) != 0):
                array.store(number * length, run)
        flags, length = longer, 2 * length


def opaque(words: Lanes) -> Lanes:
    """Gives the same words, which LLVM can no longer tell from new ones."""
    kind, register = words.parts[0].type, "r" if words.precision == 32 else "l"
    signature, text = ir.FunctionType(kind, [kind]), f"mov.b{words.precision} $0, $1;"
    constraints = f"={register},{register}"
    return words.map(lambda x: words.builder.asm(signature, text, constraints, [x], True))
