"""`@njit` for ordinary loops over arrays, with this package's disk cache in place of Numba's."""

import pickle
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

from numba import njit, typeof
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.serialize import dumps

from ..lanes.jit import STRICT
from .cache import cached

Function = TypeVar("Function", bound=Callable[..., Any])


def cached_njit(function: Function) -> Function:
    dispatcher = njit(nogil=True, **STRICT)(function)

    @cache
    @global_compiler_lock
    def specialised(signature: tuple[Any, ...]) -> Any:
        def build() -> bytes:
            dispatcher.compile(signature)
            return dumps(dispatcher.overloads[signature]._reduce())

        state = cached(f"{function.__module__}.{function.__qualname__}{signature}", build)
        if signature not in dispatcher.overloads:
            dispatcher.targetctx.refresh()
            dispatcher.add_overload(
                CompileResult._rebuild(dispatcher.targetctx, *pickle.loads(state))
            )
        return dispatcher.overloads[signature].entry_point

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return specialised(tuple(map(typeof, arguments)))(*arguments)

    return cast(Function, call)
