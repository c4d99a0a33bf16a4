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
    # On a tensor that requires grad, even `hasattr` raises.
    return value.is_cuda if is_tensor(value) else hasattr(value, "__cuda_array_interface__")
