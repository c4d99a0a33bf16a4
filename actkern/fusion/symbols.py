"""Stand-ins for a formula's arguments, which answer NumPy's protocols by recording a step."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ..kernels.universal import UFUNCS
from .functions import FUNCTIONS, METHODS

if TYPE_CHECKING:
    from .recorder import Recorder


def _operators(ufunc: np.ufunc) -> tuple[Any, ...]:
    def plain(a: Symbol, b: Any) -> Symbol:
        return a.recorder.operator(ufunc, a, b)

    def reflected(b: Symbol, a: Any) -> Symbol:
        return b.recorder.operator(ufunc, a, b)

    def in_place(a: Symbol, b: Any) -> Symbol:
        return a.recorder.record("update", a, plain(a, b))

    return plain, reflected, in_place


def _unary(ufunc: np.ufunc) -> Callable[[Symbol], Symbol]:
    return lambda x: x.recorder.operator(ufunc, x)


def _refusal(reason: str) -> Any:
    return lambda x, *arguments, **keywords: x.recorder.refuse(reason)


class Symbol:
    """`sources` has the positions of the Python numbers that it comes of, if of nothing else."""

    __slots__ = ("__weakref__", "is_integer", "recorder", "slot", "sources")

    def __init__(
        self,
        recorder: Recorder,
        slot: int,
        sources: frozenset[int] = frozenset(),
        is_integer: bool = False,
    ) -> None:
        self.recorder = recorder
        self.slot = slot
        self.sources = sources
        self.is_integer = is_integer
        recorder.symbols.append(weakref.ref(self))

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = (
        _operators(ufunc)[0]
        for ufunc in (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
    )
    __neg__, __pos__, __abs__, __invert__ = map(
        _unary, (np.negative, np.positive, np.absolute, np.invert)
    )

    __matmul__ = __rmatmul__ = _refusal("@ cannot be fused; multiply outside, and pass the product")
    __setitem__ = _refusal("a value cannot be assigned to; use np.where, and out= for an argument")
    __iter__ = _refusal("a value cannot be taken apart; pass its parts as arguments")

    def __bool__(self) -> NoReturn:
        reason = "a value cannot decide an if, and, or, min or max; use np.where or np.maximum"
        self.recorder.need(self, reason, self.is_integer)

    def __float__(self, *ignored: Any) -> NoReturn:
        self.recorder.need(self, "a value cannot become a Python number; use NumPy's functions")

    __int__ = __index__ = __round__ = __floor__ = __ceil__ = __trunc__ = __float__

    def __hash__(self) -> NoReturn:
        self.recorder.need(self, "a value is unhashable")

    def __format__(self, *ignored: Any) -> NoReturn:
        self.recorder.need(self, "a value cannot become text", self.is_integer)

    __str__ = __format__

    def __array__(self, *ignored: Any, **more: Any) -> NoReturn:
        self.recorder.need(self, "a value was passed to a function that cannot be fused")

    def __repr__(self) -> str:
        return "<a value of the formula>"

    @property
    def dtype(self) -> np.dtype:
        return self.recorder.dtype_of(self)

    @property
    def ndim(self) -> int:
        return self.recorder.typed(self).ndim

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self.recorder.typed(self, with_sizes=True).shape
        return tuple([self.recorder.extents.get(extent, extent) for extent in shape])

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0] if self.shape else self.recorder.refuse("a scalar has no len()")

    def __getitem__(self, index: Any) -> Symbol:
        parts = index if type(index) is tuple else (index,)
        for part in parts:
            ends = (part.start, part.stop, part.step) if type(part) is slice else (part,)
            if not (part is ... or all(end is None for end in ends)):
                self.recorder.refuse("a value is indexed only by None, ... and :")
        text = "".join("+" if part is None else "*" if part is ... else ":" for part in parts)
        return self.recorder.record("index", self, parts=text)

    def __getattr__(self, name: str) -> Any:
        if name in METHODS:
            return lambda *rest, **keywords: self.recorder.spelled(
                f".{name}", METHODS[name], (self, *rest), keywords
            )
        if name.startswith("_"):  # a library is looking for a protocol
            raise AttributeError(name)
        return self.recorder.refuse(f".{name} cannot be fused")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Symbol:
        name, recorder = ufunc.__name__, self.recorder
        libraries = (np, sys.modules.get("scipy.special"))
        if name not in UFUNCS or all(
            getattr(module, name, None) is not ufunc for module in libraries
        ):
            recorder.refuse(f"{name} cannot be fused")
        if method != "__call__":
            recorder.refuse(f"{name}.{method} cannot be fused")
        (out,) = keywords.pop("out", (None,))
        if keywords:
            recorder.refuse(f"{name} takes no {next(iter(keywords))}= here")
        y = recorder.record(ufunc, *inputs)
        return y if out is None else recorder.record("update", out, y, is_out=True)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        if function not in FUNCTIONS:
            self.recorder.refuse(f"np.{function.__name__} cannot be fused")
        return self.recorder.spelled(
            f"numpy.{function.__name__}", FUNCTIONS[function], arguments, keywords
        )

    def __actkern_call__(self, op: Any, values: Any, settings: Any) -> Any:
        return self.recorder.call(op, *op.spelled_out(values, settings))
