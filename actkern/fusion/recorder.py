"""Writes a tape as a formula runs."""

import sys
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType
from typing import Any, NoReturn

import numpy as np

from .. import dtypes
from ..arrays.kinds import is_instance
from ..calls.jobs import as_tuple, is_huge
from ..containers.bound import Arguments, Options
from ..definition import Argument
from .functions import as_axis
from .graph import Node
from .replay import Replay, Sample
from .substitutes import Substitutes
from .symbols import Symbol
from .tape import LONGEST, Operand, Operation, Spelling

PROTOCOLS = {"__array__", "__array_ufunc__", "__cuda_array_interface__", "shape", "__buffer__"}


@dataclass
class Questions:
    """What the formula has asked of its arguments. A tape holds only while the answers do."""

    values: set[int] = field(default_factory=set)  # the positions of those that are compiled in
    types: bool = False
    sizes: bool = False
    dtypes: bool = False
    entered: set[CodeType] = field(default_factory=set)  # the functions that it was seen to call


class NeedsValues(BaseException):
    """The formula must run again, with some more of its arguments as they are."""


class Recorder:
    def __init__(
        self,
        code: CodeType,
        arguments: Sequence[Argument],
        values: Sequence[Any] | None,
        questions: Questions,
        may_rerun: bool,
    ) -> None:
        """With no `values`, the formula can ask nothing of them."""
        self.operations: list[Operation] = []
        self.numbers: list[Any] = []
        self.extents: dict[int, Any] = {}  # what a shape shows for each size that may change
        self.symbols: list[weakref.ref[Symbol]] = []
        self.substitute = Substitutes()
        # With its line, if that is known. It stands even if the formula has caught it.
        self.refusal: tuple[Exception, int | None] | None = None
        self.values, self._code, self._arguments = values, code, arguments
        self.questions, self._may_rerun, self._root = questions, may_rerun, sys._getframe(1)
        self._replay: Replay | None = None
        self._latest: Sequence[int] = ()  # the ids of the last operation's operands

    def argument(self, position: int) -> Any:
        if self.values is None:
            return Symbol(self, position)
        value = self.values[position]
        if position in self.questions.values:
            return value
        if not dtypes.is_weak(value):
            return Symbol(self, position)
        if not self._may_rerun:  # then it must never turn out to need the number
            return value
        return Symbol(self, position, frozenset([position]), type(value) is int)

    def record(self, function: Any, *operands: Any, **options: Any) -> Symbol:
        slots = tuple([None if operand is None else self.slot(operand) for operand in operands])
        if len(self.operations) == LONGEST:
            self.refuse(f"a formula has at most {LONGEST} operations; fuse it in parts", ValueError)
        line = self.line() or self._code.co_firstlineno
        self.operations.append(Operation(function, slots, tuple(options.items()), line))
        self._latest = [*map(id, operands)]
        return Symbol(self, len(self._arguments) + len(self.operations) - 1)

    def spelled(
        self, name: str, record: Callable[..., Any], arguments: Sequence[Any], keywords: Options
    ) -> Any:
        """Records a call of a function or a method, and notes how it was written."""
        y = record(self, *arguments, **keywords)
        if type(y) is not Symbol:  # such as a shape
            return y

        def noted(value: Any) -> Any:
            if value is not None and id(value) in self._latest:
                return Operand(self._latest.index(id(value)))
            is_plain = value is None or isinstance(value, int | str | tuple | type | np.dtype)
            return value if is_plain else np.asarray(value).item()

        named = tuple([(key, noted(value)) for key, value in keywords.items()])
        spelling = Spelling(name, tuple(map(noted, arguments)), named)
        self.operations[-1] = self.operations[-1]._replace(spelling=spelling)
        return y

    def operator(self, ufunc: np.ufunc, *operands: Any) -> Symbol:
        if not all(x.sources if type(x) is Symbol else dtypes.is_weak(x) for x in operands):
            return self.record(ufunc, *operands, is_operator=True)
        symbols = [x for x in operands if type(x) is Symbol]
        sources = frozenset().union(*(symbol.sources for symbol in symbols))
        if all(symbol.is_integer for symbol in symbols) and float not in map(type, operands):
            self.need(Symbol(self, 0, sources), "")  # Python's integers have no limit
        y = self.record(ufunc, *operands, is_operator=True)
        y.sources = sources
        return y

    def call(self, op: Any, arguments: Arguments, out: Any, options: Options) -> Any:
        """Records a call of one of our own functions."""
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
        results = tuple(self.record("result", result) for result in as_tuple(y))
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
        if self.values is None:
            self.refuse("it reads a type or a shape, which only a call from Python can tell")
        self.questions.types = True
        self.questions.sizes |= with_sizes
        if self._replay is None:
            data = (0 if is_setting(value) else value for value in self.values)
            self._replay = Replay([*map(Sample.of, data)])
        self._replay.catch_up(self.operations, self.numbers)
        return self._replay.value(symbol.slot)

    def dtype_of(self, symbol: Symbol) -> Any:
        """A tensor's is NumPy's too, which would not equal the `torch.float32` it stands for."""
        if "torch" in sys._getframe(2).f_code.co_names:
            self.refuse("the type of a tensor cannot be fused; pass it as a setting")
        self.questions.dtypes, dtype = True, self.typed(symbol).dtype
        value: Any = dict(enumerate(self.values or ())).get(symbol.slot)  # if it is an argument
        is_column = any(is_instance(value, library, "Series") for library in ("pandas", "polars"))
        return value.dtype if is_column else dtype

    def need(self, symbol: Symbol, otherwise: str, is_possible: bool = True) -> NoReturn:
        """Asks for the Python numbers that it comes of."""
        if not (symbol.sources and is_possible):
            self.refuse(otherwise)
        self.questions.values |= symbol.sources
        raise NeedsValues

    def refuse(
        self, reason: str, kind: type[Exception] = TypeError, line: int | None = None
    ) -> NoReturn:
        self.refusal = self.refusal or (kind(reason), line or self.line())
        raise self.refusal[0]

    def line(self, outermost: bool = False) -> int:
        """Gives the innermost line that is running in the formula's file, or 0 if there is none."""
        frame: Any = sys._getframe(2)
        line = 0
        while frame is not None and frame is not self._root:
            if frame.f_code.co_filename == self._code.co_filename:
                line = frame.f_lineno
                if not outermost:
                    break
            frame = frame.f_back
        return line


def is_setting(value: Any) -> bool:
    """Is it always compiled in? So is anything else that no kernel could read."""
    if type(value) is np.ndarray:
        return False
    if isinstance(value, int | float | complex | list | tuple | range):
        return type(value) is bool or is_huge(value)
    is_data = _has_protocol(weakref.ref(type(value))) or not PROTOCOLS.isdisjoint(
        _attributes_of(value)
    )
    return isinstance(value, str | np.dtype) or not is_data


@lru_cache(maxsize=256)
def _has_protocol(kind: weakref.ref[type]) -> bool:
    return kind() is memoryview or any(hasattr(kind(), name) for name in PROTOCOLS)


def _attributes_of(value: Any) -> Any:
    return () if isinstance(value, type) else getattr(value, "__dict__", ())
