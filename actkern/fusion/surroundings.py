"""The values that a formula reads from outside, watched so that it is traced only when needed."""

import builtins
import inspect
import math
from collections.abc import Callable
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ..dispatch import Op
from . import bytecode
from .functions import METHODS
from .substitutes import unannounced

UNBOUND = object()
PURE_BUILTINS = (
    *("abs", "all", "any", "bool", "divmod", "enumerate", "float", "int", "len", "list", "max"),
    *("min", "pow", "range", "reversed", "round", "sorted", "sum", "tuple", "zip"),
)
PURE = {
    id(value)
    for value in (
        *(UNBOUND, np.errstate, np.finfo, np.iinfo),
        *vars(math).values(),
        *map(vars(builtins).get, PURE_BUILTINS),
    )
}
READING_METHODS = {*METHODS, "get", "items", "keys", "values"}  # of stand-ins and of dicts
KEPT = "_actkern_fused"  # the attribute in which `act.bwd` keeps a plain function's fused form


class Surroundings:
    """It follows the functions that the formula calls. `opened` finds the one inside a fused op."""

    def __init__(self, formula: FunctionType, opened: Callable[[Any], Any]) -> None:
        self.reached: dict[CodeType, int] = {}  # with the line of the formula that leads to each
        self.known: set[CodeType] = set()  # those, and the functions that are defined in them
        self.sees_all = True  # nothing can change unless a watched name is bound anew
        self.writes = False  # it assigns to a global, a nonlocal or an attribute
        self.may_act = False  # it writes, or it calls something that might
        self.grows_lists = False
        self.need_substitutes = False
        self._opened, self._followed = opened, set[FunctionType]()
        self._watched: list[tuple[Callable[[], Any], Any]] = []
        self._follow(formula, None)
        if not self.sees_all:  # then each call reads the numbers anew
            self._watched = [pair for pair in self._watched if type(pair[1]) not in (int, float)]

    def are_unchanged(self) -> bool:
        try:
            for look, seen in self._watched:
                if look() is not seen:
                    return False
        except ValueError:  # a variable of a closure has been deleted
            return False
        return True

    def objects(self) -> list[Any]:
        """Gives what the watched names were bound to."""
        return [seen for _, seen in self._watched]

    def _follow(self, function: FunctionType, line: int | None) -> None:
        if function in self._followed:
            return
        self._followed.add(function)
        code = function.__code__
        self.reached.setdefault(code, line or code.co_firstlineno)
        conduct = bytecode.conduct(code)
        self.known |= conduct.codes
        self.writes |= conduct.writes
        self.grows_lists |= not conduct.methods.isdisjoint(("append", "extend", "insert"))
        calls_methods = not conduct.methods <= READING_METHODS
        self.may_act |= conduct.writes or conduct.sets_items or conduct.imports or calls_methods
        if conduct.writes or conduct.imports or vars(function).keys() - {KEPT}:
            self.sees_all = False
        self._watch(partial(getattr, function, "__code__"))
        looks = [partial(getattr, function, "__defaults__")]
        looks += [partial(_keyword_default, function, name) for name in _keyword_only(code)]
        for look in looks:
            self._examine(self._watch(look), line or code.co_firstlineno)
        for read in bytecode.reads(code):
            self._examine(self._watch_read(function, read), line or read.line)

    def _watch(self, look: Callable[[], Any]) -> Any:
        value = look()
        self._watched.append((look, value))
        return value

    def _watch_read(self, function: FunctionType, read: bytecode.Read) -> Any:
        """Watches each link of a dotted name, up to one that would run code, as a property does."""
        if read.is_global:
            value = self._watch(partial(function.__globals__.get, read.name, UNBOUND))
            if value is UNBOUND:
                value = vars(builtins).get(read.name, UNBOUND)
        else:
            cells: Any = function.__closure__
            cell = cells[function.__code__.co_freevars.index(read.name)]
            is_empty = _contents(cell) is UNBOUND
            look = partial(_contents, cell) if is_empty else partial(getattr, cell, "cell_contents")
            value = self._watch(look)
        for attribute in read.attributes:
            if value is UNBOUND:
                break
            if not _is_stored(value, attribute):
                self.may_act |= not (cannot_change(value) or attribute in READING_METHODS)
                break
            value = self._watch(partial(getattr, value, attribute, UNBOUND))
        return value

    def _examine(self, value: Any, line: int) -> None:
        value = self._opened(value)
        self.need_substitutes |= isinstance(value, ModuleType) or bool(unannounced(value))
        if type(value) is tuple:
            for item in value:
                self._examine(item, line)
        elif isinstance(value, FunctionType):
            if not (is_ours(value.__globals__) or unannounced(value)):
                self._follow(value, line)
        elif isinstance(value, MethodType):
            self.sees_all, self.may_act = False, True
            self._examine(value.__func__, line)
        elif not cannot_change(value):
            self.sees_all = False
            is_error = isinstance(value, type) and issubclass(value, Exception)
            self.may_act |= callable(value) and not is_error


def is_ours(namespace: dict[str, Any]) -> bool:
    return namespace.get("__name__", "").partition(".")[0] == "actkern"


def cannot_change(value: Any) -> bool:
    kinds = (int, float, str, type(None), np.number, np.bool_, np.dtype, np.ufunc, type(np.sum), Op)
    is_scalar_type = isinstance(value, type) and issubclass(value, np.generic)
    return (
        isinstance(value, kinds) or is_scalar_type or id(value) in PURE or bool(unannounced(value))
    )


def _is_stored(owner: Any, name: str) -> bool:
    """Does reading the attribute just fetch an object, with no code run and no method bound?"""
    if isinstance(owner, ModuleType):
        return True
    found = inspect.getattr_static(owner, name, UNBOUND)
    if found is UNBOUND:
        return not hasattr(type(owner), "__getattr__")
    if isinstance(found, staticmethod) or not hasattr(type(found), "__get__"):
        return True
    if isinstance(owner, type):
        return not isinstance(found, classmethod)
    is_field = type(found).__name__ in ("member_descriptor", "_tuplegetter")
    return is_field or found is getattr(owner, "__dict__", {}).get(name)


def _keyword_only(code: CodeType) -> tuple[str, ...]:
    return code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]


def _keyword_default(function: FunctionType, name: str) -> Any:
    return (function.__kwdefaults__ or {}).get(name, UNBOUND)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # it is not bound yet
        return UNBOUND
