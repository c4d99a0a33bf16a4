"""Keeps a fused op in step with its formula and with the values that the formula reads."""

import dis
import inspect
import math
import sys
import traceback
from collections.abc import Callable
from functools import update_wrapper
from operator import is_
from types import CodeType, FunctionType
from typing import Any

import numpy as np
from numba.core.registry import cpu_target

from ..annotations import Array
from ..dispatch import Op
from ..matrix import where
from .snapshot import Snapshot, public_signature, snapshot
from .symbols import Tape

ALLOWED = "the elementwise ops, act.where, arithmetic, comparisons and numbers"


def fuse(formula: Callable[..., Any]) -> "Fused":
    """Turn a formula into an op like the built-in ones: one pass, on any array, on either target.

    The body may use the elementwise ops, `where`, arithmetic, comparisons and numbers. A number
    that it reads from outside is compiled in, and a new value is compiled anew: pass one that
    changes often as an argument.

    >>> import actkern as act
    >>> @fuse
    ... def squared_relu(x, bias):
    ...     return act.relu(x + bias) ** 2
    >>> squared_relu([-3.0, 2.0], 1)
    array([0., 9.])
    """
    if not isinstance(formula, FunctionType):
        raise TypeError(f"fuse: it takes a Python function, not a {type(formula).__name__}")
    return Fused(formula)


class Fused:
    __name__: str

    def __init__(self, formula: FunctionType) -> None:
        update_wrapper(self, formula)
        self._formula = formula
        self.__signature__ = public_signature(_own_signature(formula))
        self._latest: tuple[list[str], list[Any] | None, Snapshot | None] = [], None, None

    def __call__(self, *arguments: Any, **keywords: Any) -> Array:
        return self.current()(*arguments, **keywords)

    def current(self) -> Snapshot:
        """The op for the formula as it stands. It is traced again unless nothing can have changed."""
        formula = self._formula
        names, seen, op = self._latest
        if op and seen and all(map(is_, seen, _surroundings(formula, names))):
            return op
        names = _global_names(formula.__code__)
        seen = _surroundings(formula, names)
        op = snapshot(formula.__name__, _own_signature(formula), _trace(formula))
        self._latest = names, seen if all(map(_cannot_change, seen[2:])) else None, op
        return op

    @property
    def ufunc(self) -> np.ufunc:
        """The `numpy.ufunc` from `@vectorize`: float32 and float64, every argument positional."""
        return self.current().ufunc

    @property
    def _numba_type_(self) -> Any:
        op = self.current()
        cpu_target.typing_context.refresh()
        return cpu_target.typing_context.resolve_value_type(op)

    def __reduce__(self) -> Any:
        return self.current().__reduce__()

    def __repr__(self) -> str:
        return f"<actkern fused op {self.__name__}>"


def _own_signature(formula: FunctionType) -> inspect.Signature:
    name, plain = formula.__name__, []
    for p in inspect.signature(formula, follow_wrapped=False).parameters.values():
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) or p.name in ("out", "options"):
            raise TypeError(f"{name}: a fused formula cannot take {p}; name each operand")
        if p.default is not p.empty and not isinstance(p.default, int | float | np.number):
            raise TypeError(f"{name}: the default of {p.name} must be a number, not {p.default!r}")
        default = p.default.item() if isinstance(p.default, np.generic) else p.default
        plain.append(p.replace(annotation=p.empty, default=default))
    if not plain:
        raise TypeError(f"{name}: a fused formula needs at least one argument")
    return inspect.Signature(plain)


def _global_names(code: CodeType) -> list[str]:
    """With an empty name for an import, after which anything may be read."""
    loads = {"LOAD_GLOBAL": lambda name: name, "IMPORT_NAME": lambda name: ""}
    names = [loads[i.opname](i.argval) for i in dis.get_instructions(code) if i.opname in loads]
    return names + [
        n for inner in code.co_consts if type(inner) is CodeType for n in _global_names(inner)
    ]


def _surroundings(formula: FunctionType, names: list[str]) -> list[Any]:
    found = [formula.__code__, formula.__defaults__, *(formula.__kwdefaults__ or {}).values()]
    found += [cell.cell_contents for cell in formula.__closure__ or ()]
    return found + [formula.__globals__.get(name, formula.__builtins__.get(name)) for name in names]  # type: ignore[attr-defined]


def _cannot_change(value: Any) -> bool:
    known = (abs, where, math, sys.modules["actkern"])
    return isinstance(value, int | float | str | np.number | Op) or any(value is k for k in known)


def _trace(formula: FunctionType) -> str:
    declared = inspect.signature(formula, follow_wrapped=False).parameters.values()
    tape = Tape(len(declared))
    pairs = list(zip(declared, tape.arguments, strict=True))
    keywords = {p.name: symbol for p, symbol in pairs if p.kind is p.KEYWORD_ONLY}
    try:
        return tape.source(formula(*tape.arguments[: len(pairs) - len(keywords)], **keywords))
    except (TypeError, ValueError, AttributeError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(
            f"{formula.__name__}: {_place(formula, error)}: {error}. A fused formula may use {ALLOWED}"
        ) from None


def _place(formula: FunctionType, error: Exception) -> str:
    code = formula.__code__
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename == code.co_filename]
    if own:
        return f"line {own[-1].lineno} of {code.co_filename}" + (
            f" ({own[-1].line})" if own[-1].line else ""
        )
    last = max(line or 0 for *_, line in code.co_lines())
    return f"the result, at line {last} of {code.co_filename}"
