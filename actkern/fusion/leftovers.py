"""Puts real values wherever a formula has stored its stand-ins, such as on `self` or in a list."""

import gc
import inspect
from collections import deque
from contextlib import suppress
from types import CellType, FrameType
from typing import Any


def replace(stale: list[Any], fresh: dict[int, Any]) -> None:
    """`fresh` has a value for each of the `stale` objects, by its id. It scans the whole heap."""
    while stale:
        # A tuple cannot change, so it is replaced in its turn.
        tuples = []
        for owner in gc.get_referrers(*stale):
            if isinstance(owner, tuple):
                tuples.append(owner)
            elif owner is not stale and owner is not fresh:
                _replace_in(owner, fresh)
        owner = None
        fresh = {id(old): _rebuilt(old, fresh) for old in tuples}
        stale = tuples


def _rebuilt(old: tuple[Any, ...], fresh: dict[int, Any]) -> tuple[Any, ...]:
    return tuple.__new__(type(old), [fresh.get(id(item), item) for item in old])


def _replace_in(owner: Any, fresh: dict[int, Any]) -> None:
    if isinstance(owner, dict):
        # Python caches the attributes of a class, so they must be set through it.
        referrers = gc.get_referrers(owner) if "__module__" in owner else []
        classes = [kind for kind in referrers if isinstance(kind, type)]
        for key in [key for key, value in owner.items() if id(value) in fresh]:
            if classes:
                setattr(classes[0], key, fresh[id(owner[key])])
            else:
                owner[key] = fresh[id(owner[key])]
    elif isinstance(owner, list | deque):
        for i in [i for i, value in enumerate(owner) if id(value) in fresh]:
            owner[i] = fresh[id(owner[i])]
    elif isinstance(owner, CellType):
        owner.cell_contents = fresh.get(id(owner.cell_contents), owner.cell_contents)
    elif not isinstance(owner, FrameType):
        _replace_in(getattr(owner, "__dict__", {}), fresh)
        for _, slot in inspect.getmembers_static(type(owner), inspect.ismemberdescriptor):
            with suppress(AttributeError, KeyError):  # it is unset, fixed, or holds another value
                slot.__set__(owner, fresh[id(slot.__get__(owner))])
