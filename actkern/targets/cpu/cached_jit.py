"""`@njit` for ordinary loops over arrays, with this package's disk cache in place of Numba's."""

import pickle
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Annotated, Any, TypeVar, cast

import numpy as np
from numba import njit, typeof
from numba.core import config
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from ...lanes.jit import STRICT
from ...lanes.shield import shielded
from ..cache import cached

Function = TypeVar("Function", bound=Callable[..., Any])
Input = Annotated[np.ndarray, "only read"]


def _type_of(value: Any, annotation: Any) -> Any:
    """One version of the code serves an `Input`, writable or not, and a matrix in any order."""
    kind = typeof(value)
    if annotation is not Input:
        return kind
    return kind.copy(readonly=True, layout=kind.layout if kind.ndim == 1 else "A")


def _settings() -> str:
    """Numba's, many of which change the code that it makes."""
    return repr({k: v for k, v in vars(config).items() if k.isupper() and "THREAD" not in k})


def cached_njit(function: Function) -> Function:
    """Every argument is annotated, and is an array, a NumPy scalar or a 64-bit Python integer."""
    if config.DISABLE_JIT:
        return function
    made = cache(lambda: njit(nogil=True, **STRICT)(function))  # not at import, which it would slow
    entry_points: dict[tuple[Any, ...], Any] = {}

    def specialised(signature: tuple[Any, ...]) -> Any:
        dispatcher = made()

        def build() -> bytes:
            dispatcher.compile(signature)
            return dumps(dispatcher.overloads[signature]._reduce())

        if signature not in dispatcher.overloads:
            state = cached(
                f"{function.__module__}.{function.__qualname__}{signature}{_settings()}", build
            )
        if signature not in dispatcher.overloads:  # it came from the disk
            dispatcher.targetctx.refresh()
            dispatcher.add_overload(
                CompileResult._rebuild(dispatcher.targetctx, *pickle.loads(state))
            )
        return dispatcher.overloads[signature].entry_point

    @wraps(function)
    def call(*arguments: Any) -> Any:
        # This settles the signature, and `typeof` would take microseconds for each argument.
        key = tuple(
            [
                (a.dtype, a.ndim, a.flags.num) if type(a) is np.ndarray else type(a)
                for a in arguments
            ]
        )
        if (entry_point := entry_points.get(key)) is None:
            signature = tuple(map(_type_of, arguments, function.__annotations__.values()))
            entry_point = entry_points[key] = shielded(partial(specialised, signature))
        return entry_point(*arguments)

    return cast(Function, call)
