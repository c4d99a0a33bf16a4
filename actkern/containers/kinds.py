"""Recognises sparse and GPU arrays. None can exist unless the caller has imported its library."""

import sys
from typing import Any

from .tensors import is_tensor


def is_sparse(value: Any) -> bool:
    if is_tensor(value):
        return value.layout != sys.modules["torch"].strided
    libraries = (sys.modules.get(name) for name in ("scipy.sparse", "cupyx.scipy.sparse"))
    return any(library and library.issparse(value) for library in libraries)


def is_on_gpu(value: Any) -> bool:
    if is_tensor(value):
        return value.is_cuda
    # Not `hasattr(value, ...)`: pandas and xarray would search their labels for the name.
    name = "__cuda_array_interface__"
    return hasattr(type(value), name) or name in getattr(value, "__dict__", ())
