"""Gives a formula stand-ins for the few functions that would never tell a `Symbol` of their call.

Nothing is patched. The formula runs as a copy, whose globals and closure come through here.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from .functions import UNANNOUNCED
from .symbols import Symbol

LIBRARIES = ("actkern", "numpy", "scipy")
MODULES = ("numpy", "scipy", "scipy.special")


def is_of_library(namespace: dict[str, Any]) -> bool:
    return namespace.get("__name__", "").partition(".")[0] in LIBRARIES


def unannounced(value: Any) -> Callable[..., Any] | None:
    name: Any = getattr(value, "__name__", None) if callable(value) else None
    for module in MODULES if type(name) is str else ():
        if (module, name) in UNANNOUNCED and getattr(sys.modules.get(module), name, None) is value:
            return UNANNOUNCED[module, name]
    return None


class Substitutes:
    def __init__(self) -> None:
        self._copies: dict[FunctionType, FunctionType] = {}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return Module(value, self)
        if isinstance(value, MethodType):
            return MethodType(self(value.__func__), value.__self__)
        if isinstance(value, FunctionType) and not is_of_library(value.__globals__):
            return self._copies.get(value) or self._copy(value)
        if record := unannounced(value):
            return partial(_call, value, record)
        return value

    def _copy(self, function: FunctionType) -> FunctionType:
        cells = function.__closure__ or ()
        fresh = tuple(CellType() for _ in cells)
        namespace = Globals(function.__globals__, self)
        copy = FunctionType(function.__code__, namespace, None, function.__defaults__, fresh)
        copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
        self._copies[function] = copy
        for new, old in zip(fresh, cells, strict=True):
            with suppress(ValueError):  # it is not bound yet
                new.cell_contents = self(old.cell_contents)
        return copy


class Globals(dict):
    def __init__(self, real: dict[str, Any], substitute: Substitutes) -> None:
        super().__init__({name: real[name] for name in ("__name__", "__package__") if name in real})
        self.real, self.substitute = real, substitute

    def __missing__(self, name: str) -> Any:
        return self.substitute(self.real[name])


class Module:
    def __init__(self, real: ModuleType, substitute: Substitutes) -> None:
        self.__real, self.__substitute = real, substitute

    def __getattr__(self, name: str) -> Any:
        return self.__substitute(getattr(self.__real, name))


def _call(real: Any, record: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    for value in (*arguments, *keywords.values()):
        if isinstance(value, Symbol):
            return record(value.recorder, *arguments, **keywords)
    return real(*arguments, **keywords)
