"""Python's objects and NumPy's arrays as machine code sees them, by their stable C interfaces."""

import ctypes
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from numpy._core._multiarray_umath import _ARRAY_API, _UFUNC_API

from ...arrays.device_array import DeviceArray
from ...definition import Default
from ...lanes import Lanes, Mask
from ...lanes.control import Variable, Words, address_named, counting, either, load, when
from ...lanes.values import INDEX

HEADER = object.__basicsize__  # it ends with the type, and a number's value follows it
FASTCALL = 0x80
GHOST = "ghost"

pointer_in = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
ARRAY_API, UFUNC_API = pointer_in(_ARRAY_API, None), pointer_in(_UFUNC_API, None)
KNOWN = {"None": None, "ghost": GHOST} | {
    kind.__name__: kind for kind in (bool, int, float, tuple, np.ndarray, DeviceArray, Default)
}


def declare_symbols() -> None:
    for name, value in KNOWN.items():
        llvm.add_symbol(f"actkern_{name}", id(value))
    for name, entry in {"Return": 76, "NewFromDescr": 94, "SetBaseObject": 282}.items():
        llvm.add_symbol(f"actkern_{name}", ARRAY_API[entry])


class Object:
    def __init__(self, address: Lanes) -> None:
        self.address, self._fields = address, Words(address + HEADER)

    def known(self, name: str) -> Lanes:
        return address_named(self.address.builder, f"actkern_{name}")

    def is_a(self, kind: type) -> Mask:
        return self.kind == self.known(kind.__name__)

    @property
    def kind(self) -> Lanes:
        return self._fields[-1]

    # A tuple's:

    @property
    def size(self) -> Lanes:
        return self._fields[0]

    @property
    def items(self) -> Words:
        return Words(self.address + tuple.__basicsize__)

    # An ndarray's:

    @property
    def data(self) -> Lanes:
        return self._fields[0]

    @property
    def ndim(self) -> Lanes:
        return load(self._fields.at(1), "i4").astype(INDEX)

    @property
    def shape(self) -> Words:
        return Words(self._fields[2])

    @property
    def strides(self) -> Words:
        return Words(self._fields[3])

    @property
    def flags(self) -> Lanes:
        return load(self._fields.at(6), "i4").astype(INDEX)

    @property
    def type_code(self) -> Lanes:
        """The kind, character, byte order and number of its dtype."""
        return Object(self._fields[5])._fields[1]

    @property
    def itemsize(self) -> Lanes:
        return Object(self._fields[5]).size_of_dtype

    @property
    def size_of_dtype(self) -> Lanes:
        return self._fields[3]


def spread_out(values: Object, objects: Words, most: Lanes | int) -> Lanes:
    """Fills `objects`, which has room for `most`, as `job.spread_out` would. Gives their number."""
    last = values.size - 1
    out, count = Object(values.items[last]), Variable(last)
    with counting(0, last) as i, when(i < most):
        objects[i] = values.items[i]
    with either(out.is_a(tuple)) as (several, one):
        with several, counting(0, out.size) as i, when(count.add(1) < most):
            objects[last + i] = out.items[i]
        with one, when(count.add(1) < most):
            objects[last] = out.address
    return count.get()


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def as_method(address: int) -> Callable[[Any], Callable[..., Any]]:
    """Binds the code of a ``method(self, arguments, count)`` to a `self`, for Python to call."""
    definition = _MethodDefinition(b"actkern", address, FASTCALL)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # the functions hold no reference
    return lambda self: _new_function(ctypes.addressof(definition), self, None)
