"""The values that a formula reads from outside, watched so that it is traced only when needed."""

import builtins
import math
from collections.abc import Callable
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from ..dispatch import Op
from . import bytecode
from .substitutes import unannounced

UNBOUND = object()
PURE_BUILTINS = "abs bool enumerate float int len max min pow range reversed round sum tuple zip"
PURE = {
    id(value)
    for value in (
        *(UNBOUND, np.errstate, np.finfo, np.iinfo),
        *vars(math).values(),
        *map(vars(builtins).get, PURE_BUILTINS.split()),
    )
}


class Surroundings:
    """It follows the functions that the formula calls. `opened` finds the one inside a fused op."""

    def __init__(self, formula: FunctionType, opened: Callable[[Any], Any]) -> None:
        self.reached: dict[CodeType, int] = {}  # with the line of the formula that leads to each
        self._opened, self._followed = opened, set[FunctionType]()
        self._watched: list[tuple[Callable[[], Any], Any]] = []
        self.sees_all = True  # nothing can change unless a watched name is bound anew
        self._follow(formula, None)

    def are_unchanged(self) -> bool:
        for look, seen in self._watched:  # noqa: SIM110 (in every call, and all() is slower)
            if look() is not seen:
                return False
        return True

    def _follow(self, function: FunctionType, line: int | None) -> None:
        if function in self._followed:
            return
        self._followed.add(function)
        code = function.__code__
        self.reached.setdefault(code, line or code.co_firstlineno)
        self.sees_all &= not (bytecode.imports(code) or vars(function))
        self._watch(partial(getattr, function, "__code__"))
        looks = [partial(getattr, function, "__defaults__")]
        looks += [partial(_keyword_default, function, name) for name in _keyword_only(code)]
        for look in looks:
            self._examine(self._watch(look), line or code.co_firstlineno)
        for read in bytecode.reads(code):
            self._examine(self._watch(partial(_value_of, function, read)), line or read.line)

    def _watch(self, look: Callable[[], Any]) -> Any:
        self._watched.append((look, value := look()))
        return value

    def _examine(self, value: Any, line: int) -> None:
        value = self._opened(value)
        if type(value) is tuple:
            for item in value:
                self._examine(item, line)
        elif isinstance(value, FunctionType):
            if not (is_ours(value.__globals__) or unannounced(value)):
                self._follow(value, line)
        elif isinstance(value, MethodType):
            self.sees_all = False
            self._examine(value.__func__, line)
        else:
            self.sees_all &= cannot_change(value)


def is_ours(namespace: dict[str, Any]) -> bool:
    return namespace.get("__name__", "").partition(".")[0] == "actkern"


def cannot_change(value: Any) -> bool:
    kinds = (int, float, str, type(None), np.number, np.bool_, np.dtype, np.ufunc, type(np.sum), Op)
    is_scalar_type = isinstance(value, type) and issubclass(value, np.generic)
    return (
        isinstance(value, kinds) or is_scalar_type or id(value) in PURE or bool(unannounced(value))
    )


def _keyword_only(code: CodeType) -> tuple[str, ...]:
    return code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]


def _keyword_default(function: FunctionType, name: str) -> Any:
    return (function.__kwdefaults__ or {}).get(name, UNBOUND)


def _value_of(function: FunctionType, read: bytecode.Read) -> Any:
    name, attributes, is_global, _ = read
    try:
        if is_global:
            namespace = function.__globals__
            value = namespace[name] if name in namespace else vars(builtins)[name]
        else:
            cells: Any = function.__closure__
            value = cells[function.__code__.co_freevars.index(name)].cell_contents
        for attribute in attributes:
            value = getattr(value, attribute)
    except (KeyError, ValueError, AttributeError):  # it may be in a branch that is not taken
        return UNBOUND
    return value
