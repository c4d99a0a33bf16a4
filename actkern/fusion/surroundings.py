"""The values that a formula reads from outside, watched so that it is traced only when needed."""

import builtins
import functools
import inspect
import math
import operator
import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ..arrays.kinds import is_instance
from ..arrays.tensors import is_tensor
from ..dispatch import Op
from . import bytecode, library_steps
from .functions import FUNCTIONS, METHODS, UNANNOUNCED

UNBOUND = object()
PURE_BUILTINS = (
    *("abs", "all", "any", "callable", "divmod", "getattr", "hasattr", "isinstance", "issubclass"),
    *("iter", "len", "max", "min", "next", "pow", "repr", "round", "sorted", "sum", "Ellipsis"),
)
PURE = {
    id(value)
    for value in (
        *(
            UNBOUND,
            np.errstate,
            np.finfo,
            np.iinfo,
            np.dtype,
            np.ndarray,
            partial,
            functools.reduce,
        ),
        *vars(math).values(),
        *filter(inspect.isbuiltin, vars(operator).values()),
        *map(vars(builtins).get, PURE_BUILTINS),
    )
}
PLAIN_MODULES = ("builtins", "numbers", "collections", "collections.abc", "itertools", "contextlib")
READING_METHODS = {*METHODS, *library_steps.VIEWS, *library_steps.RESHAPES}  # of stand-ins
READING_METHODS |= {"get", "items", "keys", "values"}  # of dicts
TORCH_CONSTANTS = ("dtype", "device", "layout", "memory_format", "Size")  # its immutable classes
TABLES = (dict, list, tuple, set, frozenset)
MOST_ITEMS = 64  # of a dict or a list that is watched
CUPYS_HOMES = {
    "cupy": "numpy",
    "cupy.linalg": "numpy.linalg",
    "cupyx.scipy.special": "scipy.special",
}
KEPT = "_actkern_fused"  # the attribute in which `act.bwd` keeps a plain function's fused form


class Surroundings:
    """It follows the functions that the formula calls. `opened` finds the one inside a fused op."""

    def __init__(
        self, formula: FunctionType, opened: Callable[[Any], Any], watches_items: bool = True
    ) -> None:
        self.known: set[CodeType] = set()  # the functions, and those that are defined in them
        self.unseen: str | None = None  # what could change though no watched name is bound anew
        self.writes = False  # it assigns to a global, a nonlocal or an attribute
        self.may_act = False  # it writes, or it calls something that might
        self.grows_lists = False
        self.works_in_place = self.catches = self.compares_identities = False
        self.needs_watching = False  # it names arrays, or functions that have a state
        self.has_watched_items = False  # of a dict or a list, which the body itself might change
        self._watches_items = watches_items
        self.compared: set[int] = set()  # the ids of what it compares by name
        self._code = formula.__code__
        self._opened, self._followed = opened, set[FunctionType]()
        self._watched: list[tuple[Callable[[], Any], Any]] = []
        self._follow(formula)
        if not self.sees_all:  # then each call reads the numbers anew
            self._watched = [pair for pair in self._watched if type(pair[1]) not in (int, float)]
        self._looks, self._seen = [look for look, _ in self._watched], self.objects()

    @property
    def sees_all(self) -> bool:
        return self.unseen is None

    @property
    def may_change_arrays(self) -> bool:
        return self.may_act or self.works_in_place

    def are_unchanged(self) -> bool:
        try:
            return all(map(operator.is_, map(operator.call, self._looks), self._seen))
        except ValueError:  # a variable of a closure has been deleted
            return False

    def have_items_changed(self) -> bool:
        """After the body has run, tells if it may have changed a dict or a list that is watched."""
        return self.has_watched_items and not self.are_unchanged()

    def objects(self) -> list[Any]:
        """Gives what the watched names were bound to."""
        return [seen for _, seen in self._watched]

    def _follow(self, function: FunctionType) -> None:
        if function in self._followed:
            return
        self._followed.add(function)
        code = function.__code__
        conduct = bytecode.conduct(code)
        self.known |= conduct.codes
        self.writes |= conduct.writes
        self.works_in_place |= conduct.works_in_place
        self.catches |= conduct.catches
        self.compares_identities |= conduct.compares_identities
        self.grows_lists |= not conduct.methods.isdisjoint(("append", "extend", "insert"))
        calls_methods = not conduct.methods <= READING_METHODS
        self.may_act |= conduct.writes or conduct.sets_items or conduct.imports or calls_methods
        if conduct.writes_outside or conduct.imports:
            deed = "assigns to an attribute or a global" if conduct.writes_outside else "imports"
            self.unseen = self.unseen or f"{function.__name__} {deed}"
        elif vars(function).keys() - {KEPT, "__wrapped__"}:
            self.unseen = self.unseen or f"{function.__name__} has attributes"
        self._watch(partial(getattr, function, "__code__"))
        looks = [partial(getattr, function, "__defaults__")]
        looks += [partial(_keyword_default, function, name) for name in _keyword_only(code)]
        for look in looks:
            self._examine(self._watch(look), f"a default of {function.__name__}")
        for read in bytecode.reads(code):
            value, is_substituted = self._watch_read(function, read)
            if read.is_compared:
                self.compared.add(id(value))
            self._examine(value, ".".join([read.name, *read.attributes]), is_substituted)

    def _watch(self, look: Callable[[], Any]) -> Any:
        value = look()
        self._watched.append((look, value))
        return value

    def _watch_read(self, function: FunctionType, read: bytecode.Read) -> tuple[Any, bool]:
        """Watches each link of a dotted name, up to one that would run code, as a property does.

        Gives the last, and whether it is reached through modules alone.
        """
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
        is_substituted = True
        for attribute in read.attributes:
            if value is UNBOUND or is_array(value):
                break
            if not is_stored(value, attribute):
                self.may_act |= not (cannot_change(value) or attribute in READING_METHODS)
                break
            is_substituted &= isinstance(value, ModuleType)
            value = self._watch(partial(getattr, value, attribute, UNBOUND))
        return value, is_substituted

    def _watch_items(self, table: Any) -> None:
        if type(table) in (dict, list, set):
            self.has_watched_items = True
            self._watch(partial(_has_items, table, [*table], [*_items(table)]))
        for item in _items(table):
            if type(item) in TABLES:
                self._watch_items(item)

    def _examine(self, value: Any, name: str, is_substituted: bool = True) -> None:
        """What `is_substituted` is seen by the recorder whenever the body uses it."""
        value = self._opened(value)
        if type(value) is tuple:
            for item in value:
                self._examine(item, name, is_substituted)
        elif type(value) is partial:
            for item in (value.func, *value.args, *value.keywords.values()):
                self._examine(item, name, is_substituted)
        elif is_followed(value, self._code):
            self._follow(value)
        elif cannot_change(value) or (
            isinstance(value, FunctionType) and is_ours(value.__globals__)
        ):
            return
        elif is_substituted and (is_array(value) or is_watched_call(value, self._code)):
            self.needs_watching = True
        elif self._watches_items and _is_table(value):
            self._watch_items(value)
        else:
            self.unseen = self.unseen or f"it reads {name}, which can change unseen"
            self.may_act |= callable(value)
            if isinstance(value, MethodType):
                self._examine(value.__func__, name)


def _items(table: Any) -> Any:
    return table.values() if type(table) is dict else table


def _is_table(value: Any, depth: int = 3) -> bool:
    """Tells if it is a small collection of constants, or of such tables."""
    if type(value) not in TABLES or len(value) > MOST_ITEMS or not depth:
        return False
    has_plain_keys = type(value) is not dict or all(map(cannot_change, value))
    items = _items(value)
    return has_plain_keys and all(cannot_change(x) or _is_table(x, depth - 1) for x in items)


def _has_items(table: Any, keys: list[Any], items: list[Any]) -> bool:
    is_same = len(table) == len(keys) and all(map(operator.is_, table, keys))
    return is_same and all(map(operator.is_, _items(table), items))


def is_ours(namespace: dict[str, Any]) -> bool:
    return namespace.get("__name__", "").partition(".")[0] == "actkern"


def is_array(value: Any) -> bool:
    """Tells if it is an array that follows no rules but NumPy's or PyTorch's."""
    return type(value) is np.ndarray or is_tensor(value) or is_instance(value, "cupy", "ndarray")


def unannounced(value: Any) -> str | None:
    """Gives the full name of a fused function that no protocol tells of, and else None."""
    name: Any = getattr(value, "__name__", None) if callable(value) else None
    for module in ("numpy", "scipy", "scipy.special") if type(name) is str else ():
        full_name = f"{module}.{name}"
        if full_name in UNANNOUNCED and getattr(sys.modules.get(module), name, None) is value:
            return full_name
    return None


def numpys_twin(value: Any) -> Any:
    """Gives NumPy's function for one of CuPy's that is fused, and else None."""
    name: Any = getattr(value, "__name__", None) if callable(value) else None
    if type(name) is not str or "cupy" not in sys.modules:
        return None
    name = name.removeprefix("cupy_").removeprefix("cupyx_scipy_special_")
    for home, twins_home in CUPYS_HOMES.items():
        if getattr(sys.modules.get(home), name, None) is value:
            twin = getattr(import_module(twins_home), name, None)
            is_fused = isinstance(twin, np.ufunc) or twin in FUNCTIONS or unannounced(twin)
            return twin if is_fused and twin is not value else None
    return None


def is_followed(value: Any, formula: CodeType | None) -> bool:
    """Tells if it is a function of the user's, which runs on stand-ins as the formula does."""
    if not isinstance(value, FunctionType) or is_ours(value.__globals__):
        return False
    if formula is not None and value.__code__.co_filename == formula.co_filename:
        return True
    package = value.__globals__.get("__name__", "").partition(".")[0]
    return not library_steps.is_of_library(package) and package not in sys.stdlib_module_names


def is_watched_call(value: Any, formula: CodeType | None) -> bool:
    """Tells if it is a library's function or class, which has no state of the user's."""
    if value is print or value is warnings.warn or numpys_twin(value):
        return True
    if not callable(value) or isinstance(value, np.ufunc | Op) or is_followed(value, formula):
        return False
    owner = getattr(value, "__self__", None)
    is_function = inspect.isroutine(value) and isinstance(owner, ModuleType | None)
    if not (is_function or isinstance(value, type) or library_steps.announces(value)):
        return False
    module = library_steps.module_of(value)
    if module.startswith("actkern"):
        return module == "actkern.sparse"
    return library_steps.is_of_library(module) and not (
        isinstance(value, type) and id(value) in PURE
    )


def cannot_change(value: Any) -> bool:
    kinds = (int, float, str, type(None), np.number, np.bool_, np.dtype, np.ufunc, type(np.sum), Op)
    if isinstance(value, type):
        is_plain = (
            issubclass(value, np.generic | BaseException) or value.__module__ in PLAIN_MODULES
        )
        return is_plain or id(value) in PURE
    is_torch_constant = is_instance(value, "torch", *TORCH_CONSTANTS)
    return (
        isinstance(value, kinds)
        or id(value) in PURE
        or is_torch_constant
        or bool(unannounced(value))
    )


def is_stored(owner: Any, name: str) -> bool:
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
