"""Shows a formula's recorder what no protocol would: arrays that it reads by name, and calls such
as ``np.asarray(x)``, ``np.zeros(n)`` and ``isinstance(x, float)``.

Nothing is patched. The formula runs as a copy, whose globals and closure come through here.
"""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable, Collection
from functools import partial
from types import CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from . import bytecode, library_steps, torch_spellings, trees
from .functions import UNANNOUNCED
from .script import Kind
from .surroundings import is_array, is_followed, is_watched_call, numpys_twin, unannounced
from .symbols import Symbol

if TYPE_CHECKING:
    from .recorder import Recorder

COPIED = {"__name__", "__package__"}  # Python reads these from the globals without asking


def _class_of(value: Any) -> type:
    return value.recorder_.kind_of(value) if type(value) is Symbol else type(value)


def _type(*arguments: Any) -> Any:
    return _class_of(*arguments) if len(arguments) == 1 else type(*arguments)


def _isinstance(value: Any, classes: Any) -> bool:
    if type(value) is Symbol:
        return issubclass(_class_of(value), classes)
    return isinstance(original(value), classes)


def _getattr(value: Any, name: str, *default: Any) -> Any:
    if type(value) is Symbol and not _hasattr(value, name):
        return getattr(_class_of(value), name, *default)
    if type(value) is Symbol and name.startswith("_") and not hasattr(Symbol, name):
        return getattr(value.recorder_.expose(value), name)
    return _class_of(value) if name == "__class__" else getattr(value, name, *default)


def _hasattr(value: Any, name: str) -> bool:
    if type(value) is not Symbol:
        return hasattr(value, name)
    kind = _class_of(value)
    if hasattr(kind, name) or not (kind.__dictoffset__ or hasattr(kind, "__getattr__")):
        return hasattr(kind, name)
    return not value.value_.is_pending and value.recorder_.library(hasattr, value, name)


def _isscalar(value: Any) -> bool:
    if type(value) is Symbol:
        return issubclass(_class_of(value), np.generic | int | float | complex)
    return np.isscalar(value)


# By id, since not everything that a formula reads can be hashed.
TYPE_QUESTIONS = {
    id(real): answer
    for real, answer in [
        (type, _type),
        (isinstance, _isinstance),
        (getattr, _getattr),
        (hasattr, _hasattr),
        (np.isscalar, _isscalar),
    ]
}


def original(value: Any) -> Any:
    """Gives what a substitute stands for."""
    if type(value) is Module:
        return value.real_
    if type(value) is FunctionType and type(value.__globals__) is Globals:
        return value.__globals__.original_of(value)
    return value.real if type(value) is Watched else value


class Substitutes:
    def __init__(self, recorder: Recorder, formula: CodeType, compared: Collection[int]) -> None:
        """What may be `compared`, as in ``f is relu``, is replaced only where it is called."""
        self._recorder: Recorder | None = recorder
        self._formula, self._compared = formula, compared
        self._copies: dict[FunctionType, FunctionType] = {}
        self.count = 0  # of the names that it has looked into
        self._namespaces: list[Globals] = []
        self._cells: list[tuple[CellType, CellType]] = []

    def __call__(self, value: Any, is_called: bool = False, has_attribute: bool = False) -> Any:
        """The flags tell what the body does with the value next, if that is known."""
        recorder = self._recorder
        if recorder is None or not recorder.is_open:
            return value
        if type(value) in (int, float, str, np.ufunc):
            return value
        self.count += 1
        if is_array(value):
            return recorder.outside(value)
        if type(value) is tuple:
            items = [*map(self, value)]
            return value if all(map(_is_same, items, value)) else tuple(items)
        may_replace = is_called or id(value) not in self._compared
        if isinstance(value, ModuleType):
            return Module(value, self) if may_replace or has_attribute else value
        if id(value) in TYPE_QUESTIONS:
            return TYPE_QUESTIONS[id(value)] if is_called or value is np.isscalar else value
        if is_watched_call(value, self._formula):
            is_class = isinstance(value, type) and not issubclass(value, np.generic)
            if (is_called and not is_class) or (
                may_replace and (unannounced(value) or numpys_twin(value))
            ):
                return Watched(value, recorder)
            if (is_called or has_attribute) if is_class else not library_steps.has_no_state(value):
                recorder.admit(Kind.VIEW, library_steps.name_of(value))
                self.note_effect(f"it uses {library_steps.name_of(value)}")
        elif may_replace and isinstance(value, MethodType):
            return MethodType(self(value.__func__, is_called=True), value.__self__)
        elif may_replace and is_followed(value, self._formula):
            return self.copy_of(value)
        elif may_replace and type(value) is partial:
            keywords = {name: self(item) for name, item in value.keywords.items()}
            return partial(self(value.func, is_called=True), *map(self, value.args), **keywords)
        return value

    def at(self, frame: FrameType, value: Any) -> Any:
        """Substitutes what this frame is loading."""
        uses = bytecode.uses(frame.f_code)
        return self(value, frame.f_lasti in uses.called, frame.f_lasti in uses.with_attribute)

    def note_effect(self, reason: str) -> None:
        if self._recorder is not None:
            self._recorder.script.give_up(reason)
            self._recorder.script.has_acted = True

    def write_back(self) -> None:
        """Moves what the copies have assigned to globals into the real modules."""
        for namespace in self._namespaces:
            for name in namespace.keys() - COPIED if len(namespace) > namespace.copied else ():
                namespace.real[name] = namespace.pop(name)

    def close(self) -> None:
        """Lets go of every stand-in. A copy that outlives the call then acts as its original."""
        self.write_back()
        for cell, real in self._cells:
            cell.cell_contents = real.cell_contents
        for function, copy in self._copies.items():
            copy.__defaults__, copy.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        self._recorder, self._copies, self._cells = None, {}, []

    def copy_of(self, function: FunctionType) -> FunctionType:
        if function in self._copies or type(function.__globals__) is Globals:
            return self._copies.get(function, function)
        code, real_cells = function.__code__, function.__closure__ or ()
        assigned = bytecode.conduct(code).nonlocals
        cells = [
            CellType() if name not in assigned and _may_need_substitute(cell) else cell
            for name, cell in zip(code.co_freevars, real_cells, strict=True)
        ]
        namespace = Globals(function, self)
        copy = FunctionType(code, namespace, function.__name__, None, tuple(cells))
        copy.__dict__, self._copies[function] = function.__dict__, copy
        namespace.copy_id = id(copy)
        self._namespaces.append(namespace)
        copy.__defaults__ = self(function.__defaults__)
        copy.__kwdefaults__ = {k: self(v) for k, v in (function.__kwdefaults__ or {}).items()}
        only_called = bytecode.uses(code).only_called
        for name, cell, real in zip(code.co_freevars, cells, real_cells, strict=True):
            if cell is not real:
                cell.cell_contents = self(real.cell_contents, name in only_called)
                self._cells.append((cell, real))
        return copy


class Globals(dict):
    copy_id = 0

    def __init__(self, function: FunctionType, substitute: Substitutes) -> None:
        real = function.__globals__
        super().__init__({name: real[name] for name in COPIED if name in real})
        self.copied = len(self)
        self.function, self.real, self.substitute = function, real, substitute

    def original_of(self, function: FunctionType) -> FunctionType:
        """A function that the copy has defined has these globals too, and is its own original."""
        is_copy = id(function) == self.copy_id and function.__code__ is self.function.__code__
        return self.function if is_copy else function

    def __missing__(self, name: str) -> Any:
        self.substitute.write_back()
        value = self.real[name] if name in self.real else vars(builtins)[name]
        return self.substitute.at(sys._getframe(1), value)


class Module:
    def __init__(self, real: ModuleType, substitute: Substitutes) -> None:
        vars(self).update(real_=real, substitute_=substitute)

    def __getattribute__(self, name: str) -> Any:
        own = object.__getattribute__(self, "__dict__")
        if name in own or name == "__dict__":
            return own.get(name, own)
        return own["substitute_"].at(sys._getframe(1), getattr(own["real_"], name))

    def __setattr__(self, name: str, value: Any) -> None:
        self.substitute_.note_effect(f"it assigns to {self.real_.__name__}.{name}")
        setattr(self.real_, name, value)

    def __eq__(self, other: Any) -> bool:
        return self.real_ is original(other)

    def __hash__(self) -> int:
        return hash(self.real_)


class Watched:
    """A library's function, whose calls the recorder sees."""

    def __init__(self, real: Callable[..., Any], recorder: Recorder) -> None:
        self.real, self._recorder = real, recorder

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        real, recorder = self.real, self._recorder
        symbols = [x for x in trees.leaves((arguments, keywords)) if type(x) is Symbol]
        if not symbols and recorder.is_one_tape and library_steps.has_no_state(real):
            return real(*arguments, **keywords)
        twin = numpys_twin(real) if symbols and recorder.values is not None else None
        kinds = [recorder.kind_of(x) for x in symbols] if twin else []
        if twin and sys.modules["cupy"].ndarray in kinds and np.ndarray not in kinds:
            return (
                Watched(twin, recorder)(*arguments, **keywords)
                if unannounced(twin)
                else twin(*arguments, **keywords)
            )
        if symbols and library_steps.announces(real):
            return real(*arguments, **keywords)
        name = unannounced(real) if symbols else None
        if symbols and library_steps.module_of(real).startswith("torch"):
            return torch_spellings.call(recorder, real, arguments, keywords)
        if name is None:
            return recorder.library(real, *arguments, **keywords)
        fuse = partial(recorder.spelled, name, UNANNOUNCED[name], arguments, keywords)
        return recorder.either(fuse, real, arguments, keywords)

    def __eq__(self, other: Any) -> bool:
        return self.real is original(other)

    def __hash__(self) -> int:
        return hash(self.real)


def _is_same(one: Any, other: Any) -> bool:
    return one is other


def _may_need_substitute(cell: CellType) -> bool:
    """Any other cell is shared, so that assignments to it last."""
    try:
        value = cell.cell_contents
    except ValueError:  # it is not bound yet
        return False
    if type(value) is Symbol:
        return False
    return callable(value) or isinstance(value, ModuleType | tuple) or is_array(value)
