"""Gives a formula stand-ins for the few functions that would never tell a `Symbol` of their call.

Nothing is patched. The formula runs as a copy, whose globals and closure come through here.
"""

import sys
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from . import bytecode
from .functions import UNANNOUNCED
from .symbols import Symbol

LIBRARIES = ("actkern", "numpy", "scipy")
MODULES = ("numpy", "scipy", "scipy.special")
COPIED = {"__name__", "__package__"}  # Python reads these from the globals without asking


def is_of_library(namespace: dict[str, Any]) -> bool:
    return namespace.get("__name__", "").partition(".")[0] in LIBRARIES


def unannounced(value: Any) -> str | None:
    """Gives the full name of one of those functions, and None for anything else."""
    name: Any = getattr(value, "__name__", None) if callable(value) else None
    for module in MODULES if type(name) is str else ():
        full_name = f"{module}.{name}"
        if full_name in UNANNOUNCED and getattr(sys.modules.get(module), name, None) is value:
            return full_name
    return None


class Substitutes:
    def __init__(self) -> None:
        self._copies: dict[FunctionType, FunctionType] = {}
        self._namespaces: list[Globals] = []

    def __call__(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return Module(value, self)
        if isinstance(value, MethodType):
            return MethodType(self(value.__func__), value.__self__)
        if isinstance(value, FunctionType) and not is_of_library(value.__globals__):
            return self._copies.get(value) or self._copy(value)
        if name := unannounced(value):
            return partial(_call, value, name)
        return value

    def write_back(self) -> None:
        """Moves what the copies have assigned to globals into the real modules."""
        for namespace in self._namespaces:
            for name in namespace.keys() - COPIED:
                namespace.real[name] = namespace.pop(name)

    def _copy(self, function: FunctionType) -> FunctionType:
        code, real_cells = function.__code__, function.__closure__ or ()
        assigned = bytecode.conduct(code).nonlocals
        cells = tuple(
            CellType() if name not in assigned and _holds_code(cell) else cell
            for name, cell in zip(code.co_freevars, real_cells, strict=True)
        )
        namespace = Globals(function.__globals__, self)
        copy = FunctionType(code, namespace, None, function.__defaults__, cells)
        copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
        self._copies[function] = copy
        self._namespaces.append(namespace)
        for cell, real in zip(cells, real_cells, strict=True):
            if cell is not real:
                cell.cell_contents = self(real.cell_contents)
        return copy


class Globals(dict):
    def __init__(self, real: dict[str, Any], substitute: Substitutes) -> None:
        super().__init__({name: real[name] for name in COPIED if name in real})
        self.real, self.substitute = real, substitute

    def __missing__(self, name: str) -> Any:
        self.substitute.write_back()
        return self.substitute(self.real[name])


class Module:
    def __init__(self, real: ModuleType, substitute: Substitutes) -> None:
        vars(self).update(real_=real, substitute_=substitute)

    def __getattr__(self, name: str) -> Any:
        return self.substitute_(getattr(self.real_, name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.real_, name, value)


def _holds_code(cell: CellType) -> bool:
    """Might it need a substitute? Any other cell is shared, so that assignments to it last."""
    try:
        value = cell.cell_contents
    except ValueError:  # it is not bound yet
        return False
    return isinstance(value, ModuleType | MethodType | FunctionType) or bool(unannounced(value))


def _call(real: Any, name: str, *arguments: Any, **keywords: Any) -> Any:
    for value in (*arguments, *keywords.values()):
        if isinstance(value, Symbol):
            return value.recorder.spelled(name, UNANNOUNCED[name], arguments, keywords)
    return real(*arguments, **keywords)
