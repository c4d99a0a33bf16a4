"""Runs a walk on the CPU. Python writes it down as a recipe, and machine code follows that.

So a planned call measures its arrays, allocates its results and starts its threads with no Python.
A recipe is a series of integers: `recipe` writes them in the order that `Launch` reads them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np
from llvmlite import ir

from ...lanes import Lanes, maximum, where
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
    when,
)
from ...lanes.values import call_named
from ..job import Count, Index, Stride
from ..walk import Place, Walk
from .objects import HEADER, MOST_VALUES, Object, spread_out
from .pieces import RUN, Table

WORTH_UNLOCKING = 5_000  # nanoseconds of work
MOST_AXES = 65
NOWHERE, UNIT = -1, -2  # for a dimension: there is none, or the stride is 1


class Kind(IntEnum):
    ARRAY = 0
    NUMBER = 1  # a float or a NumPy scalar, which holds its value after its header
    INTEGER = 2
    COUNT = 3
    INDEX = 4
    STRIDE = 5


def recipe(walk: Walk, kernel: int, picoseconds: int) -> list[int]:
    """For the `kernel` at that address, which takes so long for each element."""
    number = {axis: i for i, axis in enumerate(sorted(walk.shape))}

    def listed(axes: Any) -> list[int]:
        return [len(axes), *(number.get(axis, NOWHERE) for axis in axes)]

    def located(place: Place) -> list[int]:
        source, last = place.source, [loop[-1] if loop else None for loop in walk.loops]
        if isinstance(source, Index):
            return [
                Kind.INDEX,
                0,
                *(UNIT if place.stride(loop) else NOWHERE for loop in walk.loops),
            ]
        dimensions = [place.dimensions.get(axis, NOWHERE) for axis in last]  # type: ignore[arg-type]
        if isinstance(source, Count):
            return [Kind.COUNT, 0, *listed([a for a in source.axes if a in number]), *dimensions]
        if isinstance(source, Stride):
            return [Kind.STRIDE, *source, *dimensions]
        value = walk.values[source] if source < len(walk.values) else np.empty(0)
        kinds = {np.ndarray: Kind.ARRAY, int: Kind.INTEGER, bool: Kind.INTEGER}
        return [kinds.get(type(value), Kind.NUMBER), source, *dimensions]

    words = [len(number)]
    for axis in number:
        words += walk.measured.get(axis, (NOWHERE, walk.shape[axis]))
    words.append(len(walk.new))
    for new in walk.new:
        words += [id(new.dtype), new.dtype.itemsize, *listed(new.axes), *new.outermost_first[::-1]]
        words.append(new.is_zeroed)
    words += [len(walk.loops), len(walk.places), kernel, walk.cut]
    for loop in walk.loops:
        words += listed(loop)
    for place in walk.places:
        words += located(place)
    words += listed(walk.visited)
    words += [picoseconds, walk.granule(walk.cut), bool(walk.job.sums), len(walk.results)]
    for source in walk.results:
        words += [source, source >= len(walk.values) and walk.job.gives_scalars]
    return words


def define_launcher(module: ir.Module, name: str) -> None:
    """``launch(values)``, as a method of a tuple that begins with the recipe's array."""
    owner, arguments, _ = define(module, name, 3)
    Launch(Object(Object(owner).items[0]).data, Object(Words(arguments)[0])).emit()


class Launch:
    def __init__(self, recipe: Lanes, values: Object) -> None:
        self.builder, self._cursor = recipe.builder, Variable(recipe)
        self.objects = Words(on_stack(self.builder, 8 * MOST_VALUES))
        self.integers = Words(on_stack(self.builder, 8 * MOST_VALUES))
        self.sizes, self.shape, self.strides = (
            Words(on_stack(self.builder, 8 * MOST_AXES)) for _ in range(3)
        )
        self.given = spread_out(values, self.objects)
        self.count, self.known = Variable(self.given), values.known

    def next(self) -> Lanes:
        return load(self._cursor.add(8))

    @contextmanager
    def each(self) -> Iterator[Lanes]:
        """For each item of a list in the recipe."""
        with counting(0, self.next()) as index:
            yield index

    def emit(self) -> None:
        with self.each() as axis:
            source, dimension = self.next(), self.next()
            self.sizes[axis] = dimension
            with when(source != NOWHERE):
                self.sizes[axis] = Object(self.objects[source]).shape[dimension]
        with self.each():
            self.allocate()
        table = self.tabulate()
        self.fail_if(self.run(table) != 0, "PyErr_NoMemory")
        self.give_results()

    def size_of_axes(self) -> Lanes:
        size = Variable(self.given.like(1))
        with self.each():
            size.set(size.get() * self.sizes[self.next()])
        return size.get()

    def allocate(self) -> None:
        dtype, size, ndim = self.next(), Variable(self.next()), self.next()
        with counting(0, ndim) as d:
            axis = self.next()
            self.shape[d] = where(axis == NOWHERE, 1, self.sizes[maximum(axis, 0)])
        with counting(0, ndim):
            d = self.next()
            self.strides[d] = size.get()
            size.set(size.get() * self.shape[d])
        call("Py_IncRef", dtype)
        layout = ndim, self.shape.address, where(size.get() == 0, 0, self.strides.address)
        array = call(self.known("NewFromDescr"), self.known("ndarray"), dtype, *layout, 0, 0, 0)
        self.fail_if(array == 0)
        self.objects[self.count.add(1)] = array
        with when(self.next() != 0):
            call("memset", Object(array).data, 0, size.get())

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
                self.integers[source] = call("PyLong_AsLongLong", value.address)
                address.set(self.integers.at(source))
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

        count, result = self.next(), Variable(self.given)
        with either(count == 1) as (one, several):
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
