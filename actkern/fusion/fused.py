"""Keeps a fused op in step with its formula and with the values that the formula reads."""

import inspect
from collections.abc import Callable
from functools import update_wrapper
from types import FunctionType
from typing import Any

import numpy as np

from ..annotations import Array
from ..dispatch import Op
from .snapshot import public_signature, snapshot
from .surroundings import Surroundings
from .tracing import trace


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
        self._latest: tuple[Surroundings, Op] | None = None

    def __call__(self, *arguments: Any, **keywords: Any) -> Array:
        return self.current()(*arguments, **keywords)

    def current(self) -> Op:
        """The op for the formula as it stands: traced again unless nothing can have changed."""
        latest, formula = self._latest, self._formula
        if latest is None or not latest[0].are_unchanged():
            surroundings, signature = Surroundings(formula, _opened), _own_signature(formula)
            source = trace(formula, signature, surroundings.reached)
            self._latest = latest = surroundings, snapshot(formula.__name__, signature, source)
        return latest[1]

    @property
    def ufunc(self) -> np.ufunc:
        """The `numpy.ufunc` from `@vectorize`: float32 and float64, every argument positional."""
        return self.current().ufunc

    @property
    def _numba_type_(self) -> Any:
        return self.current()._numba_type_

    def __reduce__(self) -> Any:
        return self.current().__reduce__()

    def __repr__(self) -> str:
        return f"<actkern fused op {self.__name__}>"


def _own_signature(formula: FunctionType) -> inspect.Signature:
    name, plain = formula.__name__, []
    for p in inspect.signature(formula, follow_wrapped=False).parameters.values():
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            raise TypeError(f"{name}: a fused formula cannot take {p}; name each operand")
        if p.name in ("out", "options"):
            raise TypeError(f"{name}: the name {p.name} is taken by the op; rename that argument")
        if p.default is not p.empty and not isinstance(p.default, int | float | np.number):
            raise TypeError(f"{name}: the default of {p.name} must be a number, not {p.default!r}")
        default = p.default.item() if isinstance(p.default, np.generic) else p.default
        plain.append(p.replace(annotation=p.empty, default=default))
    if not plain:
        raise TypeError(f"{name}: a fused formula needs at least one argument")
    return inspect.Signature(plain)


def _opened(value: Any) -> Any:
    return value._formula if isinstance(value, Fused) else value
