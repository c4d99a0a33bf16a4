"""All that a plan may depend on, as bytes. It is machine code, since every call takes one.

It holds the type of each value and setting, and besides:

- of an array, its dtype and flags, its `coarse` sizes and which sizes in the call are equal, and
  how its strides compare, and those that step over few elements, as a colour channel's does;
- of a Python integer, its sign and bit length; of a bool, its value;
- of a Python float, whether it is 0 or 1; of a parameter's `Default`, its value;
- of an output that is not plainly apart from the rest, exactly where it and they lie.

So a plan serves new scalars and new sizes. There is no fingerprint, but None, for an integer beyond
64 bits or for a great many values.
"""

import numpy as np
from llvmlite import ir

from ...arrays.device_array import DeviceArray
from ...definition import Default
from ...lanes import Lanes, Mask, maximum, minimum, where
from ...lanes.control import (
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
from ...lanes.values import INDEX, call_named
from ..walk import EXACT_UP_TO
from .objects import HEADER, Object, spread_out

MOST_VALUES = 128
MOST_CHANNELS = 4  # a stride of up to so many elements is held exactly
CAPACITY = 1024  # words
C_CONTIGUOUS, KEPT_FLAGS = 1, 0x503  # the two orders, aligned and writeable


class List:
    """On the stack. What does not fit is counted, and lost."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.words = Words(on_stack(builder, 8 * (CAPACITY + 1)))
        self.count = Variable(Lanes.constant(builder, 0))

    def append(self, word: Lanes) -> None:
        self.words[minimum(self.count.add(1), CAPACITY)] = word

    def index(self, word: Lanes) -> Lanes:
        """It is appended unless it is there."""
        found = Variable(self.count.get())
        with counting(0, minimum(self.count.get(), CAPACITY)) as i, when(self.words[i] == word):
            found.set(i)
        with when(found.get() == self.count.get()):
            self.append(word)
        return found.get()


def define_fingerprint(module: ir.Module, name: str) -> None:
    """``fingerprint(values, settings)``"""
    _, arguments, _ = define(module, name, 3)
    builder, values, settings = arguments.builder, *(Object(Words(arguments)[i]) for i in range(2))
    objects, key, extents = Words(on_stack(builder, 8 * MOST_VALUES)), List(builder), List(builder)
    count = spread_out(values, objects, MOST_VALUES)
    _give_up_if(count > MOST_VALUES, values)
    key.append(Object(values.items[values.size - 1]).kind)
    with counting(0, count) as i:
        value = Object(objects[i])
        key.append(value.kind)
        with when(value.is_a(DeviceArray), likely=False):
            objects[i] = call("PyObject_GetAttr", value.address, value.known("ghost"))
            call("Py_DecRef", objects[i])
        value = Object(objects[i])
        with either(value.is_a(np.ndarray)) as (array, other):
            with array:
                _describe_array(value, key, extents)
            with other:
                _describe_number(value, key)
    with counting(values.size - 1, count) as i, when((out := Object(objects[i])).is_a(np.ndarray)):
        with when(~_has_room(out)):
            _locate(out, out, key)
        with counting(0, i) as j, when((other := Object(objects[j])).is_a(np.ndarray)):
            _relate(out, other, i * MOST_VALUES + j, key)
    with counting(0, settings.size) as i:
        key.append((setting := Object(settings.items[i])).kind)  # since 1, 1.0 and True are equal
        with when(setting.is_a(tuple)), counting(0, setting.size) as j:
            key.append(Object(setting.items[j]).kind)
    _give_up_if(key.count.get() > CAPACITY, values)
    leave(call("PyBytes_FromStringAndSize", key.words.address, key.count.get() * 8))


def _give_up_if(mask: Mask, some: Object) -> None:
    with when(mask, likely=False):
        call("Py_IncRef", some.known("None"))
        leave(some.known("None"))


def _bit_length(x: Lanes) -> Lanes:
    zeros = call_named(x.builder, "llvm.ctlz.i64", x.value.type, x.value, ir.IntType(1)(0))
    return 64 - Lanes.of(x.builder, zeros)


def _describe_number(value: Object, key: List) -> None:
    with when(value.is_a(float) | value.is_a(Default)):
        bits = load(value.address + HEADER)
        is_notable = (bits == 0) | (bits == bits.like(1).astype("f8").bits) | value.is_a(Default)
        key.append(where(is_notable, bits, -1))
    with when(value.is_a(int) | value.is_a(bool)):
        overflow = on_stack(value.address.builder, 4)
        number = call("PyLong_AsLongLongAndOverflow", value.address, overflow)
        _give_up_if(load(overflow, "i4") != 0, value)
        key.append(where(number < 0, -1 - _bit_length(-1 - number), _bit_length(number)))


def _describe_array(array: Object, key: List, extents: List) -> None:
    ndim, shape, strides = array.ndim, array.shape, array.strides
    key.append(array.type_code)
    key.append((array.flags & KEPT_FLAGS) << 8 | ndim)
    with counting(0, ndim) as d:
        size = where(shape[d] <= EXACT_UP_TO, shape[d], EXACT_UP_TO + _bit_length(shape[d]))
        is_small = (strides[d] >= 0) & (strides[d] <= MOST_CHANNELS * array.itemsize)
        steps = where(is_small, strides[d] + 1, 0)
        key.append(steps << 24 | extents.index(shape[d]) << 8 | size)
        with when(array.flags & C_CONTIGUOUS == 0):
            exceeds, continues = Variable(ndim.like(0)), Variable(ndim.like(0))
            with counting(0, ndim) as other:
                exceeds.add((abs(strides[d]) > abs(strides[other])).astype(INDEX) << other)
                continues.add((strides[d] == strides[other] * shape[other]).astype(INDEX) << other)
            key.append(exceeds.get())
            key.append(continues.get())


def _has_room(array: Object) -> Mask:
    """Does each stride clear all the smaller ones? Then no two elements overlap."""
    ndim, shape, strides = array.ndim, array.shape, array.strides
    shortfall = Variable(ndim.like(0))
    with counting(0, ndim) as d, when(shape[d] > 1):
        span = Variable(array.itemsize)
        with counting(0, ndim) as other, when(other != d):
            is_smaller = abs(strides[other]) <= abs(strides[d])
            span.add(where(is_smaller, (shape[other] - 1) * abs(strides[other]), 0))
        shortfall.set(maximum(shortfall.get(), span.get() - abs(strides[d])))
    return shortfall.get() == 0


def _bounds(array: Object) -> tuple[Lanes, Lanes]:
    low, high = Variable(array.data), Variable(array.data + array.itemsize)
    with counting(0, array.ndim) as d:
        reach = maximum(array.shape[d] - 1, 0) * array.strides[d]
        low.add(minimum(reach, 0))
        high.add(maximum(reach, 0))
    return low.get(), high.get()


def _relate(out: Object, other: Object, pair: Lanes, key: List) -> None:
    (low, high), (other_low, other_high) = _bounds(out), _bounds(other)
    with when((low < other_high) & (other_low < high)):
        key.append(pair)
        with when(out.address != other.address):
            _locate(out, out, key)
            _locate(other, out, key)


def _locate(array: Object, origin: Object, key: List) -> None:
    key.append(array.data - origin.data)
    with counting(0, array.ndim) as d:
        key.append(array.shape[d])
        key.append(array.strides[d])
