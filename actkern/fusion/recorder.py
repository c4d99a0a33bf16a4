"""Writes a tape as a formula runs."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NoReturn

import numpy as np

from .. import dtypes
from ..calls.jobs import as_tuple, is_huge
from ..containers.bound import Arguments, Options
from ..definition import Argument
from .functions import as_axis
from .graph import Node
from .replay import Replay, Sample
from .substitutes import is_of_library
from .symbols import Symbol
from .tape import LONGEST, Operation


@dataclass
class Questions:
    """What the formula has asked of its arguments. A tape holds only while the answers do."""

    values: set[int] = field(default_factory=set)  # the positions of those that are compiled in
    types: bool = False
    sizes: bool = False


class NeedsValues(BaseException):
    """The formula must run again, with some more of its arguments as they are."""


class Recorder:
    def __init__(
        self,
        code: CodeType,
        arguments: Sequence[Argument],
        values: Sequence[Any] | None,
        questions: Questions,
    ) -> None:
        """With no `values`, the formula can ask nothing of them."""
        self.operations: list[Operation] = []
        self.numbers: list[Any] = []
        self.helpers: dict[CodeType, int] = {}  # with the line of the formula that leads to each
        self.refusal: tuple[Exception, int] | None = None  # even if the formula has caught it
        self._code, self._arguments, self._values = code, arguments, values
        self._questions, self._root = questions, sys._getframe(1)
        self._replay: Replay | None = None

    def argument(self, position: int) -> Any:
        if self._values is None:
            return Symbol(self, position)
        value = self._values[position]
        if position in self._questions.values:
            return value
        if dtypes.is_weak(value):
            return Symbol(self, position, frozenset([position]), type(value) is int)
        return Symbol(self, position)

    def record(self, function: Any, *operands: Any, **options: Any) -> Symbol:
        slots = tuple([None if each is None else self.slot(each) for each in operands])
        if len(self.operations) == LONGEST:
            self.refuse(f"a formula has at most {LONGEST} operations; fuse it in parts", ValueError)
        self.operations.append(Operation(function, slots, tuple(options.items()), self.line()))
        return Symbol(self, len(self._arguments) + len(self.operations) - 1)

    def operator(self, ufunc: np.ufunc, *operands: Any) -> Symbol:
        symbols = [each for each in operands if type(each) is Symbol]
        others = [each for each in operands if type(each) is not Symbol]
        if not (all(each.sources for each in symbols) and all(map(dtypes.is_weak, others))):
            return self.record(ufunc, *operands, is_operator=True)
        sources = frozenset().union(*(each.sources for each in symbols))
        if all(each.is_integer for each in symbols) and float not in map(type, others):
            self.need(Symbol(self, 0, sources), "")  # Python's integers have no limit
        y = self.record(ufunc, *operands, is_operator=True)
        y.sources = sources
        return y

    def call(self, op: Any, arguments: Arguments, out: Any, options: Options) -> Any:
        """One of our own functions."""
        if out is not None:
            self.refuse(f"{op.__name__} takes no out= here")
        settings = {name: value for name, value in options.items() if name != "target"}
        mask = settings.pop("where", None)
        if "axis" not in op.rules.arguments and (own := op.__signature__.parameters.get("axis")):
            settings["axis"] = as_axis(settings.get("axis", own.default))
        if op.rules.inlines and mask is None and not settings:
            return op.rules.inlines(self, arguments)
        if op.rules.expands:
            op, arguments, settings = op.rules.expands(op, arguments, settings)
        if any(type(value) is Symbol for value in settings.values()):
            self.refuse(f"a value cannot be a setting of {op.__name__}")
        count = op.rules.results
        results = [self.record(op, *arguments, mask, result=i, **settings) for i in range(count)]
        return tuple(results) if count > 1 else results[0]

    def returned(self, y: Any) -> Any:
        """Record what a formula within this one returns, which is never a Python number."""
        results = tuple(self.record("result", each) for each in as_tuple(y))
        return results if type(y) is tuple else results[0]

    def slot(self, value: Any) -> int:
        if type(value) is Symbol:
            if value.recorder is not self:
                self.refuse("a value was kept from another call")
            return value.slot
        if isinstance(value, np.ndarray | list) and np.ndim(value):
            self.refuse("an array must be passed as an argument")
        value = value[()] if type(value) is np.ndarray else value
        is_scalar = isinstance(value, np.generic) and dtypes.is_real(value.dtype)
        if not (is_scalar or dtypes.is_weak(value)):
            self.refuse(f"a value must be one real number, not {type(value).__name__}")
        self.numbers.append(value)
        return -len(self.numbers)

    def typed(self, symbol: Symbol, with_sizes: bool = False) -> Node:
        if self._values is None:
            self.refuse("it reads a type or a shape, which only a call from Python can tell")
        self._questions.types = True
        self._questions.sizes |= with_sizes
        if self._replay is None:
            self._replay = Replay([*map(Sample.of, self._values)])
        self._replay.catch_up(self.operations, self.numbers)
        return self._replay.value(symbol.slot)

    def need(self, symbol: Symbol, otherwise: str, is_possible: bool = True) -> NoReturn:
        """Asks for the Python numbers that it comes of."""
        if not (symbol.sources and is_possible):
            self.refuse(otherwise)
        self._questions.values |= symbol.sources
        raise NeedsValues

    def refuse(self, reason: str, kind: type[Exception] = TypeError) -> NoReturn:
        self.refusal = self.refusal or (kind(reason), self.line())
        raise self.refusal[0]

    def line(self) -> int:
        """The innermost in the formula's file. It notes the helpers that no name leads to."""
        frame: Any = sys._getframe(2)
        line, callers = 0, []
        while frame is not None and frame is not self._root:
            if not is_of_library(frame.f_globals):
                callers.append((frame.f_code, frame.f_lineno))
                is_own = frame.f_code.co_filename == self._code.co_filename
                line = line or frame.f_lineno * is_own
            frame = frame.f_back
        for code, _ in callers:
            self.helpers.setdefault(code, callers[-1][1])
        return line or self._code.co_firstlineno


def is_setting(value: Any) -> bool:
    """Is it always compiled in? So is anything else that no kernel could read."""
    if isinstance(value, int | float | complex | list | tuple | range):
        return type(value) is bool or is_huge(value)
    protocols = ("__array__", "__array_ufunc__", "__cuda_array_interface__", "shape", "__buffer__")
    is_data = any(hasattr(type(value), name) or name in vars_of(value) for name in protocols)
    return isinstance(value, str | np.dtype) or not (is_data or isinstance(value, memoryview))


def vars_of(value: Any) -> Any:
    return () if isinstance(value, type) else getattr(value, "__dict__", ())
