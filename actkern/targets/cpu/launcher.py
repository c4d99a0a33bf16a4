"""Runs a plan's steps. Python writes them down as a recipe, and machine code follows that.

So a planned call measures its arrays, allocates its results and starts its threads with no Python.
A recipe is a series of integers: `Writer` writes them in the order that `Runner` reads them.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from ...dtypes import FLOAT32, FLOAT64
from ...lanes import Lanes, where
from ...lanes.control import (
    WORD,
    Variable,
    Words,
    call,
    counting,
    define,
    either,
    leave,
    load,
    on_stack,
    store,
    when,
)
from ...lanes.values import INDEX, call_named
from ..job import Count, Index, Stride
from ..steps import (
    MOST_WORDS,
    Allocate,
    Call,
    Constant,
    Expect,
    Launch,
    Listing,
    Pack,
    Size,
    Step,
    count_made,
)
from ..walk import Place, Walk
from .objects import HEADER, Object, spread_out
from .pieces import RUN, Table

WORTH_UNLOCKING = 5_000  # nanoseconds of work
MOST_AXES = 65
EQUAL = 2  # Python's number for that comparison
NOWHERE, UNIT = -1, -2  # for a dimension: there is none, or the stride is 1
# What becomes of a function's result, unless it is a tuple that fills so many slots.
KEPT, COMPARED = -1, -2


class Action(IntEnum):
    ALLOCATE = 0
    LAUNCH = 1
    CONSTANT = 2
    SIZE = 3
    CALL = 4
    PACK = 5


class Kind(IntEnum):
    """How a kernel's operand is found."""

    ARRAY = 0
    NUMBER = 1  # a float or a NumPy scalar, which holds its value after its header
    INTEGER = 2
    COUNT = 3
    INDEX = 4
    STRIDE = 5


class Recipe(NamedTuple):
    """The runner is a method of this."""

    words: np.ndarray
    objects: tuple[Any, ...]  # those whose addresses are among the words
    listing: Listing


class Writer:
    """`load` gives the address of a walk's kernel, and its picoseconds for each element."""

    def __init__(self, samples: Sequence[Any], load: Callable[[Walk], tuple[int, int]]) -> None:
        self.samples, self.load = samples, load
        self.objects: list[Any] = []

    def recipe(self, listing: Listing) -> list[int]:
        slots = listing.given + sum(map(count_made, listing.steps))
        most_arguments = max((len(getattr(step, "slots", ())) for step in listing.steps), default=0)
        words = [slots, max(slots, most_arguments), len(listing.steps)]
        for step in listing.steps:
            words += self.step(step)
        words += [listing.gives_tuple, len(listing.results)]
        for slot in listing.results:
            words += [slot, slot in listing.scalars]
        return words

    def held(self, value: Any) -> int:
        self.objects.append(value)
        return id(value)

    def step(self, step: Step) -> list[int]:
        if isinstance(step, Launch):
            return [Action.LAUNCH, *self.launch(step.walk)]
        if isinstance(step, Constant):
            return [Action.CONSTANT, self.held(step.value)]
        if isinstance(step, Size):
            return [Action.SIZE, *step]
        if isinstance(step, Pack):
            words = [Action.PACK, len(step.words), *step.words, len(step.fields)]
            for word, slot, dtype in step.fields:
                words += [word, slot, dtype.num]
            return words
        if isinstance(step, Allocate):
            words = [Action.ALLOCATE, self.held(step.dtype), step.dtype.itemsize, len(step.shape)]
            for size in step.shape:
                words += size if isinstance(size, Size) else (NOWHERE, size)
            return [*words, *step.outermost_first[::-1], step.is_zeroed]
        words = [Action.CALL, self.held(step.function), len(step.slots), *step.slots]
        if isinstance(step, Expect):
            return [*words, COMPARED, self.held(step.value)]
        return [*words, step.results if isinstance(step, Call) else KEPT]

    def launch(self, walk: Walk) -> list[int]:
        number = {axis: i for i, axis in enumerate(sorted(walk.shape))}
        kernel, picoseconds = self.load(walk)

        def listed(axes: Sequence[int]) -> list[int]:
            return [len(axes), *(number[axis] for axis in axes)]

        def located(place: Place) -> list[int]:
            source = place.source
            if isinstance(source, Index):
                steps = [UNIT if place.stride(loop) else NOWHERE for loop in walk.loops]
                return [Kind.INDEX, 0, *steps]
            dimensions = [
                place.dimensions.get(loop[-1], NOWHERE) if loop else NOWHERE for loop in walk.loops
            ]
            if isinstance(source, Count):
                axes = [axis for axis in source.axes if axis in number]
                return [Kind.COUNT, 0, *listed(axes), *dimensions]
            if isinstance(source, Stride):
                return [Kind.STRIDE, *source, *dimensions]
            kinds = {np.ndarray: Kind.ARRAY, int: Kind.INTEGER, bool: Kind.INTEGER}
            return [kinds.get(type(self.samples[source]), Kind.NUMBER), source, *dimensions]

        words = [len(number)]
        for axis in number:
            words += walk.measured.get(axis, (NOWHERE, walk.shape[axis]))
        words += [len(walk.loops), len(walk.places), kernel, walk.cut]
        for loop in walk.loops:
            words += listed(loop)
        for place in walk.places:
            words += located(place)
        words += listed(walk.visited)
        return [*words, picoseconds, walk.granule(walk.cut), bool(walk.job.sums)]


def define_runner(module: ir.Module, name: str) -> None:
    """``run(values)``, as a method of a `Recipe`."""
    owner, arguments, _ = define(module, name, 3)
    Runner(Object(Object(owner).items[0]).data, Object(Words(arguments)[0])).emit()


class Runner:
    def __init__(self, recipe: Lanes, values: Object) -> None:
        self.builder, self._cursor = recipe.builder, Variable(recipe)
        self.sizes, self.shape, self.strides = (
            Words(on_stack(self.builder, 8 * MOST_AXES)) for _ in range(3)
        )
        slots = self.next()
        self.objects = Words.on_stack(slots)
        self.spare = Words.on_stack(self.next())  # for a kernel's integers, or a call's arguments
        self.given = spread_out(values, self.objects, slots)
        self.count, self.known = Variable(self.given), values.known

    def next(self) -> Lanes:
        return load(self._cursor.add(8))

    @contextmanager
    def items(self) -> Iterator[Lanes]:
        """Repeats for each item of a list in the recipe."""
        with counting(0, self.next()) as index:
            yield index

    def emit(self) -> None:
        emitters = {
            Action.ALLOCATE: self.allocate,
            Action.LAUNCH: self.launch,
            Action.CONSTANT: lambda: self.share(self.next()),
            Action.SIZE: lambda: self.fill(call("PyLong_FromLongLong", self.next_size())),
            Action.CALL: self.call_python,
            Action.PACK: self.pack,
        }
        with self.items():
            action = self.next()
            for code, emit in emitters.items():
                with when(action == code):
                    emit()
        self.give_results()

    def fill(self, made: Lanes) -> None:
        """Puts a new reference in the next slot. A null one means that an error has been set."""
        self.fail_if(made == 0)
        self.objects[self.count.add(1)] = made

    def share(self, value: Lanes) -> None:
        call("Py_IncRef", value)
        self.objects[self.count.add(1)] = value

    def next_size(self) -> Lanes:
        slot, dimension = self.next(), self.next()
        size = Variable(dimension)
        with when(slot != NOWHERE):
            size.set(Object(self.objects[slot]).shape[dimension])
        return size.get()

    def size_of_axes(self) -> Lanes:
        size = Variable(self.given.like(1))
        with self.items():
            size.set(size.get() * self.sizes[self.next()])
        return size.get()

    def allocate(self) -> None:
        dtype, size, ndim = self.next(), Variable(self.next()), self.next()
        with counting(0, ndim) as d:
            self.shape[d] = self.next_size()
        with counting(0, ndim):
            d = self.next()
            self.strides[d] = size.get()
            size.set(size.get() * self.shape[d])
        call("Py_IncRef", dtype)
        layout = ndim, self.shape.address, where(size.get() == 0, 0, self.strides.address)
        array = call(self.known("NewFromDescr"), self.known("ndarray"), dtype, *layout, 0, 0, 0)
        self.fill(array)
        with when(self.next() != 0):
            call("memset", Object(array).data, 0, size.get())

    def call_python(self) -> None:
        function, count = self.next(), self.next()
        with counting(0, count) as i:
            self.spare[i] = self.objects[self.next()]
        result = call("PyObject_Vectorcall", function, self.spare.address, count, 0)
        self.fill(result)
        use = self.next()
        with when(use == COMPARED):
            self.expect(result, self.next())
        with when(use != KEPT):
            self.count.add(-1)
            with counting(0, use) as i:
                self.share(Object(result).items[i])
            call("Py_DecRef", result)

    def expect(self, value: Lanes, expected: Lanes) -> None:
        is_equal = call("PyObject_RichCompareBool", value, expected, EQUAL).astype("i4")
        self.fail_if(is_equal < 0)
        with when(is_equal == 0, likely=False):
            self.release()
            call("Py_IncRef", self.known("None"))
            leave(self.known("None"))

    def pack(self) -> None:
        words, pointers = (Words(on_stack(self.builder, 8 * MOST_WORDS)) for _ in range(2))
        with self.items() as i:
            words[i], pointers[i] = self.next(), words.at(i)
        with self.items():
            word, number, dtype = self.next(), self.objects[self.next()], self.next()
            with when(dtype == INDEX.num):
                words[word] = call("PyLong_AsLongLong", number)
            for kind in (FLOAT32, FLOAT64):
                with when(dtype == kind.num):
                    store(words.at(word), load(number + HEADER, FLOAT64).astype(kind))
        self.fill(call("PyLong_FromLongLong", pointers.address))

    def launch(self) -> None:
        with self.items() as axis:
            self.sizes[axis] = self.next_size()
        table = self.tabulate()
        self.fail_if(self.run(table) != 0, "PyErr_NoMemory")

    def tabulate(self) -> Table:
        table = Table.on_stack(self.next(), self.next())
        table.words[Table.KERNEL], table.words[Table.CUT] = self.next(), self.next()
        with counting(0, table.loops) as loop:
            table.extents[loop] = self.size_of_axes()
        with counting(0, table.operands) as number:
            entry, kind, source = table.operand(number), self.next(), self.next()
            value, address = Object(self.objects[source]), Variable(kind.like(0))
            with when(kind == Kind.ARRAY):
                address.set(value.data)
            with when(kind == Kind.NUMBER):
                address.set(value.address + HEADER)
            with when(kind == Kind.INTEGER):
                self.spare[source] = call("PyLong_AsLongLong", value.address)
                address.set(self.spare.at(source))
            with when(kind == Kind.COUNT):
                address.set(self.size_of_axes())
            with when(kind == Kind.STRIDE):
                address.set(value.strides[self.next()])
            entry[table.loops] = address.get()
            with counting(0, table.loops) as loop:
                dimension = self.next()
                entry[loop] = (dimension == UNIT).astype(dimension.dtype)
                with when(dimension >= 0):
                    entry[loop] = value.strides[dimension]
        return table

    def run(self, table: Table) -> Lanes:
        work = self.size_of_axes() * self.next() // 1000
        granule, is_fixed, thread_state = self.next(), self.next(), Variable(work.like(0))
        with when(work >= WORTH_UNLOCKING):
            saved = call_named(self.builder, "PyEval_SaveThread", WORD)
            thread_state.set(Lanes.of(self.builder, saved))
        status = call(RUN, table.words.address, work, granule, is_fixed)
        with when(thread_state.get() != 0):
            call("PyEval_RestoreThread", thread_state.get())
            # Python can miss a signal that comes as it retakes its lock, and raise it a call late.
            raised = call_named(self.builder, "PyErr_CheckSignals", ir.IntType(32))
            self.fail_if(Lanes.of(self.builder, raised, np.dtype("i4")) != 0)
        return status

    def give_results(self) -> None:
        def next_result() -> Lanes:
            array = self.objects[self.next()]
            call("Py_IncRef", array)
            result = Variable(array)
            with when(self.next() != 0):
                result.set(call(self.known("Return"), array))
            return result.get()

        gives_tuple, count, result = self.next(), self.next(), Variable(self.given)
        with either(gives_tuple == 0) as (one, several):
            with one:
                result.set(next_result())
            with several:
                result.set(call("PyTuple_New", count))
                self.fail_if(result.get() == 0)
                with counting(0, count) as i:
                    Object(result.get()).items[i] = next_result()
        self.release()
        leave(result.get())

    def release(self) -> None:
        with counting(self.given, self.count.get()) as i:
            call("Py_DecRef", self.objects[i])

    def fail_if(self, failed: Any, raising: str | None = None) -> None:
        with when(failed, likely=False):
            self.release()
            if raising:
                call_named(self.builder, raising, WORD)
            leave(self.given.like(0))
