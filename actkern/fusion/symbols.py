"""Stand-ins for a formula's arrays. They pass whatever is asked of them to their `Recorder`."""

from __future__ import annotations

import copy
import dis
import math
import operator
import sys
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..kernels.universal import UFUNCS
from .functions import FUNCTIONS, METHODS
from .library_steps import Attribute, Method
from .tensors import Held
from .trees import leaves
from .values import Value, are_equal, form_of

if TYPE_CHECKING:
    from .recorder import Recorder

ASKS_FOR_CLASS = {dis.opmap["LOAD_ATTR"], dis.opmap["MATCH_CLASS"]}
SETTABLE = ("shape", "strides", "dtype", "real", "imag", "flat", "data")  # of NumPy's arrays
FIELDS = ("base_", "mask_", "recorder_", "value_")  # so named that no array has them too


class NotFused(TypeError):
    """No kernel can do this, so it is left to the arrays' library."""


def _operators(ufunc: np.ufunc, name: str) -> tuple[Any, ...]:
    function = getattr(operator, f"__{name}__")

    def plain(a: Any, b: Any) -> Any:
        recorder = _recorder_of(a, b)
        return recorder.either(partial(recorder.operator, ufunc, a, b), function, (a, b), {})

    def reflected(b: Symbol, a: Any) -> Any:
        return plain(a, b)

    def in_place(a: Symbol, b: Any) -> Any:
        recorder = _recorder_of(a)
        if not recorder.is_one_tape and issubclass(recorder.kind_of(a), np.generic | int | float):
            return plain(a, b)  # a scalar is not changed, but replaced

        def fuse() -> Symbol:
            new = recorder.operator(ufunc, a, b)
            if type(new) is not Symbol:  # it is an exact integer
                return new
            if new.mask_ is not a.mask_ and not are_equal(new.mask_, a.mask_):
                raise NotFused("only one side is under the mask")
            new = new.value_  # a stand-in would have its value stored before the write
            return recorder.update(a, new)

        return recorder.either(fuse, getattr(operator, f"__i{name}__"), (a, b), {})

    return plain, reflected, in_place


def _unary(ufunc: np.ufunc, function: Callable[[Any], Any]) -> Callable[[Symbol], Any]:
    def plain(x: Symbol) -> Any:
        recorder = _recorder_of(x)
        return recorder.either(partial(recorder.operator, ufunc, x), function, (x,), {})

    return plain


def _in_library(function: Any, is_reflected: bool = False) -> Any:
    def method(x: Symbol, *others: Any) -> Any:
        operands = (*others, x) if is_reflected else (x, *others)
        return _recorder_of(x).library(function, *operands)

    return method


def _question(question: Callable[[Any], Any]) -> Any:
    return lambda x: _recorder_of(x).ask(question, x)


def _recorder_of(*values: Any) -> Recorder:
    """Of the stand-ins of two formulas, one within the other, it gives the inner one's."""
    symbols = [value for value in values if type(value) is Symbol]
    return max(symbols, key=lambda symbol: symbol.value_.serial).recorder_


class Symbol:
    """It may be a view of a base, or stand for just the elements of its value under a mask."""

    __slots__ = ("__weakref__", *FIELDS)
    recorder_: Recorder
    value_: Value
    mask_: Value | None
    base_: Symbol | None

    def __init__(self, recorder: Recorder, value: Value, mask: Value | None = None) -> None:
        self.recorder_, self.value_, self.mask_, self.base_ = recorder, value, mask, None
        recorder.symbols.add(self)

    __add__, __radd__, __iadd__ = _operators(np.add, "add")
    __sub__, __rsub__, __isub__ = _operators(np.subtract, "sub")
    __mul__, __rmul__, __imul__ = _operators(np.multiply, "mul")
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide, "truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide, "floordiv")
    __mod__, __rmod__, __imod__ = _operators(np.remainder, "mod")
    __pow__, __rpow__, __ipow__ = _operators(np.power, "pow")
    __and__, __rand__, __iand__ = _operators(np.bitwise_and, "and")
    __or__, __ror__, __ior__ = _operators(np.bitwise_or, "or")
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor, "xor")
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift, "lshift")
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift, "rshift")
    __lt__, __le__ = _operators(np.less, "lt")[0], _operators(np.less_equal, "le")[0]
    __gt__, __ge__ = _operators(np.greater, "gt")[0], _operators(np.greater_equal, "ge")[0]
    __eq__, __ne__ = _operators(np.equal, "eq")[0], _operators(np.not_equal, "ne")[0]
    __neg__, __pos__ = _unary(np.negative, operator.neg), _unary(np.positive, operator.pos)
    __abs__, __invert__ = _unary(np.absolute, operator.abs), _unary(np.invert, operator.invert)

    __matmul__, __rmatmul__ = _in_library(operator.matmul), _in_library(operator.matmul, True)
    __divmod__, __rdivmod__ = _in_library(divmod), _in_library(divmod, True)
    __imatmul__, __delitem__ = _in_library(operator.imatmul), _in_library(operator.delitem)
    __round__, __contains__ = _in_library(round), _in_library(operator.contains)
    __copy__ = _in_library(copy.copy)

    __bool__, __float__, __complex__ = _question(bool), _question(float), _question(complex)
    __int__, __index__, __hash__ = _question(int), _question(operator.index), _question(hash)
    __floor__, __ceil__ = _question(math.floor), _question(math.ceil)
    __trunc__, __str__, __repr__ = _question(math.trunc), _question(str), _question(repr)

    def __format__(self, specification: str) -> str:
        def formatted(value: Any) -> str:
            return format(value, specification)

        return self.recorder_.ask(formatted, self)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.recorder_.library(copy.deepcopy, self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.recorder_.expose(self).__reduce_ex__(protocol)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.recorder_.expose(self), dtype, copy=copy)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self.recorder_.expose(self).__dlpack__(**keywords)

    def __dlpack_device__(self) -> Any:
        return self.recorder_.expose(self).__dlpack_device__()

    def __array_namespace__(self, **keywords: Any) -> Any:
        return self.recorder_.library(Method("__array_namespace__"), self, **keywords)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Only Python's own code is told the array's class. C would read the stand-in as one."""
        frame = sys._getframe(1)
        is_python = frame.f_code.co_code[frame.f_lasti] in ASKS_FOR_CLASS
        return self.recorder_.kind_of(self) if is_python else Symbol

    @property
    def dtype(self) -> Any:
        self._check_has("dtype")
        return self.recorder_.dtype_of(self)

    @property
    def ndim(self) -> int:
        self._check_has("ndim")
        form = self.recorder_.form(self)
        return len(form.shape) if form else self.recorder_.real(self, reads=False).ndim

    @property
    def shape(self) -> tuple[int, ...]:
        self._check_has("shape")
        return shape_of(self)

    @property
    def size(self) -> Any:
        self._check_has("size")
        form = self.recorder_.form(self, with_sizes=True)
        if form is None:
            return self.recorder_.real(self, reads=False).size
        if form.held is not Held.BY_NUMPY:
            return TensorSize.of(shape_of(self))
        return math.prod(shape_of(self))

    def __len__(self) -> int:
        form = self.recorder_.form(self, with_sizes=True)
        if form and form.shape:
            return shape_of(self)[0]
        return self.recorder_.ask(len, self)

    def __iter__(self) -> Iterator[Any]:
        form = self.recorder_.form(self, with_sizes=True)
        if form and form.shape:
            return map(self.__getitem__, range(form.shape[0]))
        if form:
            raise TypeError(
                f"{self.recorder_.kind_of(self).__name__!r} has no axis to iterate over"
            )
        return iter(self.recorder_.library(list, self))

    def __getitem__(self, index: Any) -> Any:
        from .indexing import fused_item  # here, since it makes stand-ins

        return self.recorder_.either(
            partial(fused_item, self, index), operator.getitem, (self, index), {}
        )

    def __setitem__(self, index: Any, new: Any) -> None:
        from .indexing import fuse_assignment

        fuse = partial(fuse_assignment, self, index, new)
        self.recorder_.either(fuse, operator.setitem, (self, index, new), {})

    def __getattr__(self, name: str) -> Any:
        from . import torch_spellings

        recorder = self.recorder_
        if name.startswith("_"):  # a library is looking for a protocol
            raise AttributeError(name)
        if torch_spellings.is_tensors(self):
            if name in torch_spellings.ATTRIBUTES:
                return torch_spellings.operands.attribute(self, name)
            is_method = hasattr(sys.modules["torch"].Tensor, name)
            if is_method and name not in METHODS and torch_spellings.handler_for(f".{name}"):
                return partial(self._call_tensors_method, name)
        if name in METHODS:
            self._check_has(name)
            return partial(self._call_method, name)
        kind = recorder.kind_of(self)
        if issubclass(kind, np.ndarray | np.generic | int | float | list | tuple):
            self._check_has(name, always=True)
        is_foreign = hasattr(kind, "__cuda_array_interface__")  # NumPy may stand in for its library
        if callable(getattr(kind, name, getattr(np.ndarray, name, None) if is_foreign else None)):
            return partial(recorder.library, Method(name), self)
        return recorder.library(Attribute(name), self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in FIELDS:
            object.__setattr__(self, name, value)
            return
        kind = self.recorder_.kind_of(self)
        has_no_dict = kind in (np.ndarray, float, int) or issubclass(kind, np.generic)
        if has_no_dict and name not in SETTABLE:
            raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")
        self.recorder_.library(setattr, self, name, value)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        from .indexing import fused_ufunc

        def fuse() -> Symbol:
            homes = (np, sys.modules.get("scipy.special"))
            is_known = any(getattr(home, ufunc.__name__, None) is ufunc for home in homes)
            if method != "__call__" or not (is_known and ufunc.__name__ in UFUNCS):
                raise NotFused(
                    f"{ufunc.__name__}{f'.{method}' * (method != '__call__')} cannot be fused"
                )
            return fused_ufunc(recorder, ufunc, inputs, **keywords)

        recorder = _recorder_of(self, *inputs)
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return recorder.either(fuse, function, inputs, keywords)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        from .indexing import JOINS, fused_join

        def fuse() -> Any:
            if function in JOINS:
                return fused_join(recorder, function, *arguments, **keywords)
            if function not in FUNCTIONS:
                raise NotFused(f"np.{function.__name__} cannot be fused")
            name = f"{function.__module__}.{function.__name__}"
            return recorder.spelled(name, FUNCTIONS[function], arguments, keywords)

        recorder = _recorder_of(self, *arguments)
        return recorder.either(fuse, function, arguments, keywords)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        from .torch_spellings import call

        recorder = _recorder_of(*leaves((arguments, keywords)))
        return call(recorder, function, arguments, keywords or {})

    def __actkern_call__(self, op: Any, values: Any, settings: Any) -> Any:
        arguments, out, options = op.spelled_out(values, settings)
        recorder, keywords = _recorder_of(self, *arguments), dict(options)
        declared = op.__signature__.parameters
        for name, argument in zip(op.rules.arguments, arguments, strict=True):
            if declared[name].kind is declared[name].KEYWORD_ONLY:
                keywords[name] = argument
        if out is not None:
            keywords["out"] = out
        by_position = [
            x for n, x in zip(op.rules.arguments, arguments, strict=True) if n not in keywords
        ]
        fuse = partial(recorder.call, op, arguments, out, options)
        return recorder.either(fuse, op, by_position, keywords)

    def _call_method(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        from .indexing import fused_method
        from .torch_spellings import is_pytorchs_call

        if is_pytorchs_call(self, name, arguments, keywords):
            return self._call_tensors_method(name, *arguments, **keywords)
        fuse = partial(fused_method, self, name, arguments, keywords)
        return self.recorder_.either(fuse, Method(name), (self, *arguments), keywords)

    def _call_tensors_method(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        from .torch_spellings import call

        return call(_recorder_of(self, *arguments), Method(name), (self, *arguments), keywords)

    def _check_has(self, name: str, always: bool = False) -> None:
        """A number or a list is read as an array, unless the body might be asking which it is."""
        if not (always or self.recorder_.subject.surroundings.catches):
            return
        kind = self.recorder_.kind_of(self)
        if not hasattr(kind, name) and not hasattr(kind, "__getattr__"):
            raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")


class Living:
    """The stand-ins that the body can still reach."""

    def __init__(self) -> None:
        self._references: dict[int, weakref.ref[Symbol]] = {}

    def add(self, symbol: Symbol) -> None:
        forget = partial(self._references.pop, id(symbol))
        self._references[id(symbol)] = weakref.ref(symbol, forget)

    def all(self) -> list[Symbol]:
        found = [reference() for reference in [*self._references.values()]]
        return [symbol for symbol in found if symbol is not None]


class TensorSize(int):
    """A tensor's `size`, which NumPy's code reads as a number and PyTorch's calls."""

    shape: tuple[int, ...]

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> Any:
        count = math.prod(shape)
        if type(count) is not int:  # a size may change
            return count
        size = cls(count)
        size.shape = shape
        return size

    def __call__(self, dim: int | None = None) -> Any:
        return sys.modules["torch"].Size(self.shape) if dim is None else self.shape[dim]


def shape_of(symbol: Symbol) -> tuple[int, ...]:
    recorder = symbol.recorder_
    form = recorder.form(symbol, with_sizes=True)
    if form is None:
        return np.shape(recorder.real(symbol, reads=False))
    if form.held is not Held.BY_NUMPY and not recorder.extents:
        return sys.modules["torch"].Size(form.shape)
    return tuple([recorder.extents.get(extent, extent) for extent in form_of(symbol.value_).shape])
