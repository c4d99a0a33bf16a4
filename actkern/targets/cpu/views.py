"""Takes ndarray views of a call's tensors in machine code, by DLPack's C exchange interface.

`np.from_dlpack` takes many times as long for each.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from ...lanes import Lanes, Mask, where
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
from ...lanes.values import INDEX, call_named
from .objects import Object, pointer_in, spread_out

WRITEABLE = 0x400
MOST_DIMENSIONS = 64
HOST = 1  # DLPack's number for that device
DESCRIBE = 5  # the place of `dltensor_from_py_object_no_sync` in version 1 of the interface


class Lender(NamedTuple):
    """The viewer is a method of this. It says which tensors may be viewed, and how."""

    kind: type
    describe: int  # the address of the C function that fills in a DLTensor
    dtype_of: Callable[[Any], Any]
    dtypes: dict[Any, np.dtype]  # NumPy's, by the library's
    # Each is a function of a tensor, and the very object that it must give.
    expectations: tuple[tuple[Callable[[Any], Any], Any], ...]


def describer(kind: Any) -> int:
    """Gives a `Lender` its `describe`."""
    interface = pointer_in(kind.__dlpack_c_exchange_api__, b"dlpack_exchange_api")
    major_version = interface[0] & 0xFFFFFFFF
    if major_version != 1:
        raise RuntimeError(f"actkern reads tensors by DLPack 1, but these use {major_version}")
    return interface[DESCRIBE]


def define_viewer(module: ir.Module, name: str) -> None:
    """``views(values)`` gives a call's values with a view in place of each tensor.

    It gives None if a tensor is not as the `Lender` expects, or has no memory on the host.
    """
    owner, arguments, _ = define(module, name, 3)
    Viewer(Object(owner), Object(Words(arguments)[0])).emit()


class Viewer:
    def __init__(self, lender: Object, values: Object) -> None:
        self.lender = {name: lender.items[i] for i, name in enumerate(Lender._fields)}
        self.builder, self.known, self.last = values.address.builder, values.known, values.size - 1
        out = Object(values.items[self.last])
        self.count = Variable(values.size)
        self.result = Object(call("PyTuple_New", values.size))
        with when(self.result.address == 0, likely=False):
            leave(self.result.address)
        self.outs = Variable(self.result.items.at(self.last))  # where the views of `out` go
        with when(out.is_a(tuple)):
            self.result.items[self.last] = outs = self.checked(call("PyTuple_New", out.size))
            self.outs.set(Object(outs).items.address)
            self.count.set(self.last + out.size)
        self.given = Words.on_stack(self.count.get())
        spread_out(values, self.given, self.count.get())

    def emit(self) -> None:
        with counting(0, self.count.get()) as i:
            value = self.given[i]
            is_tensor = call("PyType_IsSubtype", Object(value).kind, self.lender["kind"])
            # A tensor that is given twice has one view, so that the plan sees one array.
            shared = Variable(where(is_tensor.astype("i4") != 0, 0, value))
            with counting(0, i) as earlier, when(self.given[earlier] == value):
                shared.set(self.place(earlier)[0])
            with either(shared.get() == 0) as (new, known):
                with new:
                    self.view(value, self.place(i))
                with known:
                    call("Py_IncRef", shared.get())
                    self.place(i)[0] = shared.get()
        leave(self.result.address)

    def place(self, index: Lanes) -> Words:
        """Gives the item of the result that a value goes to, by its place in `spread_out`."""
        among_outs = Words(self.outs.get()).at(index - self.last)
        return Words(where(index < self.last, self.result.items.at(index), among_outs))

    def view(self, tensor: Lanes, place: Words) -> None:
        expectations = Object(self.lender["expectations"])
        with counting(0, expectations.size) as i:
            pair = Object(expectations.items[i]).items
            answer = self.ask(pair[0], tensor)
            call("Py_DecRef", answer)
            self.refuse_if(answer != pair[1])
        own_dtype = self.ask(self.lender["dtype_of"], tensor)
        dtype = Object(call("PyDict_GetItem", self.lender["dtypes"], own_dtype))
        call("Py_DecRef", own_dtype)
        self.refuse_if(dtype.address == 0)

        described = Words(on_stack(self.builder, 8 * 6))
        describe = call("PyLong_AsVoidPtr", self.lender["describe"])
        has_failed = call(describe, tensor, described.address).astype("i4") != 0
        with when(has_failed, likely=False):
            call_named(self.builder, "PyErr_Clear", WORD)
        self.refuse_if(has_failed)
        data, shape, steps, offset = (described[i] for i in (0, 3, 4, 5))
        device, ndim = (load(described.at(i), "i4").astype(INDEX) for i in (1, 2))
        self.refuse_if((device != HOST) | (data == 0) | (ndim > MOST_DIMENSIONS))

        strides = Words(on_stack(self.builder, 8 * MOST_DIMENSIONS))
        with counting(0, ndim) as d:
            strides[d] = Words(steps)[d] * dtype.size_of_dtype
        call("Py_IncRef", dtype.address)
        layout = ndim, shape, strides.address, data + offset, WRITEABLE
        array = call(self.known("NewFromDescr"), self.known("ndarray"), dtype.address, *layout, 0)
        place[0] = self.checked(array)
        call("Py_IncRef", tensor)
        call(self.known("SetBaseObject"), array, tensor)

    def ask(self, function: Lanes, tensor: Lanes) -> Lanes:
        argument = Words(on_stack(self.builder, 8))
        argument[0] = tensor
        return self.checked(call("PyObject_Vectorcall", function, argument.address, 1, 0))

    def checked(self, made: Lanes) -> Lanes:
        """Passes on the error that a null reference means."""
        with when(made == 0, likely=False):
            call("Py_DecRef", self.result.address)
            leave(made)
        return made

    def refuse_if(self, mask: Mask) -> None:
        with when(mask, likely=False):
            call("Py_DecRef", self.result.address)
            call("Py_IncRef", self.known("None"))
            leave(self.known("None"))
