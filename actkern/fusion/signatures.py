"""Gives any callable a Python function's form, with a name for each of its arguments."""

import inspect
from collections.abc import Callable, Collection
from functools import partial, update_wrapper
from types import FunctionType
from typing import Any

from ..definition import Argument, Role
from .playback import with_arguments


def is_explicit(function: Callable[..., Any]) -> bool:
    """Tells if it is a Python function with no ``*args`` and no ``**keywords``."""
    variadic = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    return isinstance(function, FunctionType) and not function.__code__.co_flags & variadic


def arguments_of(function: Callable[..., Any]) -> tuple[Argument, ...]:
    declared = inspect.signature(function, follow_wrapped=False).parameters.values()
    return tuple(
        Argument(p.name, Role.OPERAND, p.default, p.kind is p.KEYWORD_ONLY) for p in declared
    )


def arguments_for(count: int, keywords: Collection[str]) -> tuple[Argument, ...]:
    """Names those of one call, which has so many by position."""
    by_position = (Argument(f"argument{i}_", Role.OPERAND) for i in range(count))
    return (*by_position, *(Argument(name, Role.OPERAND, is_keyword=True) for name in keywords))


def takes_keyword(function: Callable[..., Any], name: str) -> bool:
    """A decorator's ``**keywords`` takes only what the function within it does."""
    try:
        declared = inspect.signature(function).parameters
    except ValueError:
        return False
    return name in declared or any(p.kind is p.VAR_KEYWORD for p in declared.values())


def forwarding(function: Callable[..., Any], arguments: tuple[Argument, ...]) -> FunctionType:
    """Makes a function of these arguments that calls the other, and seems to be in its file."""
    passed = (f"{own.name}={own.name}" if own.is_keyword else own.name for own in arguments)
    # Its module is not ours, so that the functions that it reaches count as the formula's.
    body = f"return _function({', '.join(passed)})"
    forward = with_arguments(arguments, body, _function=function, __name__="__formula__")
    innermost = function
    while isinstance(innermost, partial):
        innermost = innermost.func
    innermost = inspect.unwrap(innermost)
    code = getattr(innermost, "__code__", None) or getattr(innermost.__call__, "__code__", None)
    if code is not None:
        place = {"co_filename": code.co_filename, "co_firstlineno": code.co_firstlineno}
        forward.__code__ = forward.__code__.replace(**place)
    forward.__name__ = forward.__qualname__ = type(innermost).__name__
    update_wrapper(forward, innermost, ("__name__", "__qualname__", "__doc__"), ())
    del forward.__wrapped__
    return forward
