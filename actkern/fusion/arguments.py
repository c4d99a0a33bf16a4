"""Tells a formula's settings, which its body gets as they are, from its data."""

import weakref
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from ..calls.jobs import is_huge

PROTOCOLS = {"__array__", "__array_ufunc__", "__cuda_array_interface__", "shape", "__buffer__"}


def is_setting(value: Any) -> bool:
    """Is it always compiled in? So is anything else that no kernel could read."""
    if type(value) is np.ndarray:
        return False
    if isinstance(value, int | float | complex | list | tuple | range):
        return type(value) is bool or is_huge(value)
    is_data = _has_protocol(weakref.ref(type(value))) or not PROTOCOLS.isdisjoint(
        _attributes_of(value)
    )
    return isinstance(value, str | np.dtype | ModuleType) or not is_data


@lru_cache(maxsize=256)
def _has_protocol(kind: weakref.ref[type]) -> bool:
    return kind() is memoryview or any(hasattr(kind(), name) for name in PROTOCOLS)


def _attributes_of(value: Any) -> Any:
    return () if isinstance(value, type) else getattr(value, "__dict__", ())
