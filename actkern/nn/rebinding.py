"""Reuses another library's method with one of the functions that it calls replaced."""

from collections.abc import Callable
from functools import update_wrapper
from types import CellType, FunctionType
from typing import Any


def rebound(function: Any, **names: Any) -> Callable[..., Any]:
    """Copies a function, so that these global names have other values in the copy alone."""
    scope, cells = function.__globals__, function.__closure__
    inner = getattr(function, "__wrapped__", None)
    if inner is None:
        scope = scope | names
        del scope["__name__"]  # by which Dynamo would look the names up in the original's module
    else:  # it is a decorator's wrapper, and has the function in its closure
        new_cell = CellType(rebound(inner, **names))
        cells = tuple(new_cell if cell.cell_contents is inner else cell for cell in cells)
    # Dynamo keeps what it has compiled on the code object, so the copy gets its own.
    copy = FunctionType(function.__code__.replace(), scope, None, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return update_wrapper(copy, function)
