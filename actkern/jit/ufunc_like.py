"""What an elementwise op shares with a ufunc, for the libraries that ask."""

import sys
from collections.abc import Callable
from functools import partial
from inspect import Parameter
from types import FrameType
from typing import Any

import numpy as np

from ..definition import Default, Definition


class UfuncLike:
    __name__: str
    rules: Any

    @property
    def definition(self) -> Definition:
        if self.rules.definition is None:
            raise AttributeError(f"{self.__name__} is not elementwise")
        return self.rules.definition

    @property
    def ufunc(self) -> np.ufunc:
        """This is `@vectorize`'s ufunc, for float32 and float64. Its parameters are positional."""
        from .vectorized import make_ufunc

        # Not `cached_property`: in Python 3.11 it holds a lock, which a forked child would inherit.
        return vars(self).get("_ufunc") or vars(self).setdefault("_ufunc", make_ufunc(self))

    @property
    def operands(self) -> tuple[str, ...]:
        return self.definition.operands

    @property
    def parameters(self) -> dict[str, Any]:
        """Maps each parameter to its default."""
        declared = self.definition.parameters.items()
        return {name: float(value) if type(value) is Default else value for name, value in declared}

    @property
    def nin(self) -> int:
        return len([a for a in self.definition.arguments if a.default is Parameter.empty])

    @property
    def nout(self) -> int:
        return self.definition.results

    @property
    def types(self) -> list[str]:
        codes = "bBhHiIlLqQefd" if self.definition.keeps_integers else "efd"
        return [f"{code * self.nin}->{code * self.nout}" for code in codes]

    @property
    def at(self) -> Callable[..., None]:
        """``at(a, indices, ...)`` applies the op in place, once for each mention of an element."""
        if len(self.operands) != 1:
            raise AttributeError(f"{self.__name__} has no at, since it takes several arrays")
        return partial(_apply_at, self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks this, and `Series.apply` calls anything but a ufunc once a row."""
        is_like_one = self.rules.definition is not None and self.nout == 1
        return np.ufunc if is_like_one and not _drops_arguments(sys._getframe(1)) else type(self)


def _drops_arguments(asker: FrameType) -> bool:
    """`DataFrame.apply` passes no arguments on to a ufunc, and only its frame shows it has any."""
    if asker.f_code.co_qualname != "FrameApply.apply":
        return False
    call = asker.f_locals["self"]
    return bool(call.args or call.kwargs)


def _apply_at(op: Any, a: np.ndarray, indices: Any, *arguments: Any, **keywords: Any) -> None:
    if not isinstance(a, np.ndarray):
        raise TypeError(f"{op.__name__}.at: a must be an array, not {type(a).__name__}")
    if any(map(np.ndim, (*arguments, *keywords.values()))):
        raise TypeError(f"{op.__name__}.at: its parameters must be scalars")
    axes: Any = np.indices(a.shape, sparse=True)
    grids = [np.broadcast_to(axis, a.shape)[indices] for axis in axes]
    flat = np.ravel_multi_index(grids, a.shape) if a.ndim else np.zeros(a[indices].shape, int)
    places, counts = np.unique(flat, return_counts=True)
    while places.size:
        values = a.flat[places]
        a.flat[places] = op(values, *arguments, out=values, casting="unsafe", **keywords)
        places, counts = places[counts > 1], counts[counts > 1] - 1
