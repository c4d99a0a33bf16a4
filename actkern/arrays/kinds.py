"""Recognises other libraries' arrays. None can exist unless the caller has imported its library."""

import sys
from functools import lru_cache
from typing import Any

import numpy as np

from ..definition import Default
from .device_array import DeviceArray
from .tensors import is_tensor

PLAIN = {np.ndarray, DeviceArray, float, int, bool, complex, type(None), Default}
NUMBERS = (int, float, np.generic)


def is_plain(value: Any) -> bool:
    """Can a kernel take it, or a planner say what is wrong with it?"""
    return type(value) in PLAIN or (
        isinstance(value, np.generic) and type(value) is value.dtype.type
    )


def is_scalar(value: Any) -> bool:
    return value is None or isinstance(value, NUMBERS)


def is_instance(value: Any, module: str, *names: str) -> bool:
    library = sys.modules.get(module)
    return bool(library) and isinstance(value, tuple([getattr(library, n, ()) for n in names]))


def is_container(value: Any) -> bool:
    """Does it have a say in the result of a ufunc?"""
    protocols = ("__array_ufunc__", "__array_wrap__", "__array_namespace__")
    return not is_plain(value) and any(hasattr(type(value), name) for name in protocols)


def is_lazy(value: Any) -> bool:
    """Does it answer NumPy's functions itself, as a Dask array does?"""
    default = np.ndarray.__array_function__
    return getattr(type(value), "__array_function__", default) is not default


def is_scipys(value: Any) -> bool:
    return _is_scipys_class(type(value))  # type: ignore[arg-type]


@lru_cache(256)
def _is_scipys_class(kind: type) -> bool:
    """A sparse call asks several times."""
    library = sys.modules.get("scipy.sparse")
    return issubclass(kind, tuple(getattr(library, name, ()) for name in ("sparray", "spmatrix")))


def is_sparse(value: Any) -> bool:
    if type(value) in PLAIN:
        return False
    if is_scipys(value):
        return True
    if is_tensor(value):
        return value.layout != sys.modules["torch"].strided and not value.is_nested
    return bool((library := sys.modules.get("cupyx.scipy.sparse")) and library.issparse(value))


def is_on_gpu(value: Any) -> bool:
    if value is None or type(value) is np.ndarray:
        return False
    if is_tensor(value):
        return value.is_cuda
    # The class first, or pandas and xarray would search their labels. A JAX array on the CPU has
    # the property, which raises.
    name = "__cuda_array_interface__"
    is_declared = hasattr(type(value), name) or name in getattr(value, "__dict__", ())
    return is_declared and hasattr(value, name)
