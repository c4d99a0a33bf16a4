"""Wraps a compiled inner loop in a real ufunc, through NumPy's stable C API.

NumPy then does the broadcasting, casting, masking and overlap checks, in C. Unlike one made by
`@vectorize`, this ufunc takes any type, obeys ``where=`` and raises no floating-point warning.
"""

import ctypes as ct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy._core._multiarray_umath import _UFUNC_API

# From NumPy 2's __ufunc_api.h, ufuncobject.h and dtype_api.h.
FROM_FUNC_AND_DATA_AND_SIGNATURE, ADD_LOOP_FROM_SPEC = 31, 43
NO_IDENTITY, NO_CASTING, NO_FLOATINGPOINT_ERRORS, STRIDED_LOOP = -1, 0, 2, 5


class Slot(ct.Structure):
    _fields_ = (("slot", ct.c_int), ("function", ct.c_void_p))


class MethodSpec(ct.Structure):
    _fields_ = (
        ("name", ct.c_char_p),
        ("nin", ct.c_int),
        ("nout", ct.c_int),
        ("casting", ct.c_int),
        ("flags", ct.c_int),
        ("dtypes", ct.POINTER(ct.py_object)),
        ("slots", ct.POINTER(Slot)),
    )


_open_capsule = ct.PYFUNCTYPE(ct.POINTER(ct.c_void_p), ct.py_object, ct.c_char_p)
_table = _open_capsule(("PyCapsule_GetPointer", ct.pythonapi))(_UFUNC_API, None)
_new_ufunc = ct.PYFUNCTYPE(
    ct.py_object,
    *[ct.c_void_p] * 3,
    *[ct.c_int] * 4,
    ct.c_char_p,
    ct.c_char_p,
    ct.c_int,
    ct.c_char_p,
)(_table[FROM_FUNC_AND_DATA_AND_SIGNATURE])
_add_loop = ct.PYFUNCTYPE(ct.c_int, ct.py_object, ct.POINTER(MethodSpec))(
    _table[ADD_LOOP_FROM_SPEC]
)


def wrap_loop(
    address: int, owner: Any, dtypes: Sequence[np.dtype], outputs: int, core: str | None = None
) -> np.ufunc:
    """A ufunc whose only loop is at `address`, in memory that `owner` holds."""
    name, inputs = b"actkern", len(dtypes) - outputs
    ufunc = _new_ufunc(
        None, None, None, 0, inputs, outputs, NO_IDENTITY, name, None, 0, core and core.encode()
    )
    kinds: list[Any] = [ct.py_object(type(dtype)) for dtype in dtypes]
    classes = (ct.py_object * len(kinds))(*kinds)
    slots = (Slot * 2)(Slot(STRIDED_LOOP, address))
    spec = MethodSpec(name, inputs, outputs, NO_CASTING, NO_FLOATINGPOINT_ERRORS, classes, slots)
    _add_loop(ufunc, spec)
    ufunc.keeps_alive = owner, name
    return ufunc
