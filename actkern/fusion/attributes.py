"""Hands a method the attributes that it reads, as a named tuple in place of `self`.

An object can change unseen, so a body that gets one is recorded in every call. A tuple of arrays
and numbers is data, and so the method is replayed as any function is.
"""

import sys
from collections import namedtuple
from collections.abc import Iterable, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from .surroundings import is_stored

CONSTANTS = (float, int, bool, str, type(None))


class Attributes:
    """Those that one method reads of its `self`, which it uses in no other way."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        # The properties allow for private names, which a named tuple refuses.
        fields = {name: property(itemgetter(i)) for i, name in enumerate(names)}
        base = namedtuple("Self", names, rename=True)  # type: ignore[misc]
        self._kind: Any = type("Self", (base,), {"__slots__": (), **fields})
        self._are_stored: WeakKeyDictionary[type, bool] = WeakKeyDictionary()  # by the class

    def in_place_of(self, instance: Any) -> Any:
        """Gives their tuple, or else the instance, if any is missing, computed or an object."""
        kind = type(instance)
        if kind not in self._are_stored:
            self._are_stored[kind] = _are_stored(instance, self._names)
        if not self._are_stored[kind]:
            return instance
        try:
            values = [getattr(instance, name) for name in self._names]
        except AttributeError:
            return instance
        return tuple.__new__(self._kind, values) if are_plain(values) else instance


@lru_cache(maxsize=256)
def attributes_named(*names: str) -> Attributes:
    """Gives the same for the same names, since each new class of tuple would need new plans."""
    return Attributes(names)


def are_plain(values: Iterable[Any]) -> bool:
    """Tells if each is a constant, an ordinary dense array or tensor, or a tuple of such."""
    torch = sys.modules.get("torch")
    for value in values:
        kind = type(value)
        if torch and kind in (torch.Tensor, torch.nn.Parameter):
            is_plain = value.layout is torch.strided
        elif kind is tuple:
            is_plain = are_plain(value)
        else:
            is_plain = kind is np.ndarray or kind in CONSTANTS or issubclass(kind, np.number)
        if not is_plain:
            return False
    return True


def _are_stored(instance: Any, names: Sequence[str]) -> bool:
    """Tells if reading them runs no code of the user's. A module's parameters count as stored."""
    kind: Any = type(instance)
    torch = sys.modules.get("torch")
    if kind.__getattribute__ is not object.__getattribute__:
        return False
    fallback = getattr(kind, "__getattr__", None)
    if fallback is not None and not (torch and fallback is torch.nn.Module.__getattr__):
        return False
    return all(is_stored(instance, name) for name in names if hasattr(kind, name))
