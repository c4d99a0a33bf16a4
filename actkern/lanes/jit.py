"""Teaches Numba about lanes, so that `@njit` functions can be written on them."""

import operator
from collections.abc import Callable, Sequence
from functools import cache, partial, update_wrapper
from types import FunctionType
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import config
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model
from numba.np.numpy_support import as_dtype

from .shield import shielded
from .values import Lanes, Mask, llvm_type

Function = TypeVar("Function", bound=Callable[..., Any])

# Stated in full, or a shared function inherits them from whichever caller compiles it first.
STRICT = {"fastmath": False, "error_model": "numpy"}


class LaneType(types.Type):
    """Numba's name for `Lanes` that are one wide, or for a `Mask` made from them."""

    def __init__(self, element: np.dtype, is_mask: bool = False) -> None:
        self.element, self.is_mask = element, is_mask
        self.llvm = ir.IntType(1) if is_mask else llvm_type(element)
        super().__init__(f"{'mask' if is_mask else 'lane'}_{element}")

    def wrap(self, builder: ir.IRBuilder, value: ir.Value) -> Any:
        return (Mask if self.is_mask else Lanes)(builder, (value,), self.element, 1)


@register_model(LaneType)
class LaneModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lane: LaneType) -> None:
        super().__init__(manager, lane, lane.llvm)


class Scalar:
    """An `@njit` function of lanes, which a kernel can also inline at any width.

    Numba compiles it for the `@vectorize` ufunc. A kernel calls it on
    `Lanes`, and the instructions that its operators emit take the place of the call.
    """

    def __init__(self, function: Any) -> None:
        self.py_func = _positional(function)
        update_wrapper(self, function, updated=())

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.py_func(*arguments, **keywords)

    def __repr__(self) -> str:
        return f"{self.py_func.__module__}.{self.py_func.__qualname__}"

    @property
    def _numba_type_(self) -> types.Type:
        compiled = _compiled(self.py_func)
        return compiled if config.DISABLE_JIT else types.Dispatcher(compiled)


def scalar(function: Function) -> Function:
    return cast(Function, Scalar(function))


def _positional(function: FunctionType) -> FunctionType:
    """The function less its ``*`` and its defaults, which are for the public call alone."""
    code = function.__code__
    code = code.replace(co_argcount=code.co_argcount + code.co_kwonlyargcount, co_kwonlyargcount=0)
    return FunctionType(code, function.__globals__, closure=function.__closure__)


@cache
def _compiled(function: FunctionType) -> Any:
    if config.DISABLE_JIT:  # which `@vectorize` ignores
        return _typed_as_primitive(function)
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return njit(**STRICT, **options)(function)


def primitive(function: Function) -> Function:
    """Let `scalar` functions call a plain Python function of lanes.

    Even under Numba it runs while they compile. So it may loop over coefficients or ask for the
    type, at no cost to the compiled code.
    """
    _typed_as_primitive(function)
    return function


def _typed_as_primitive(function: Callable[..., Any]) -> types.Type:
    def emit(builder: ir.IRBuilder, values: Sequence[ir.Value], kinds: Sequence[Any]) -> Any:
        return shielded(partial(function, *_as_lanes(builder, values, kinds)))

    @cache
    def result_type(arguments: tuple[types.Type, ...]) -> types.Type:
        signature = ir.FunctionType(ir.VoidType(), [_llvm_of(kind) for kind in arguments])
        scratch = ir.Function(ir.Module(), signature, "scratch")
        return _type_of(emit(ir.IRBuilder(scratch.append_basic_block()), scratch.args, arguments))

    class Template(AbstractTemplate):
        key = function

        def generic(self, arguments: tuple[types.Type, ...], keywords: Any) -> Any:
            on_lanes = any(isinstance(kind, LaneType) for kind in arguments)
            return result_type(arguments)(*arguments) if on_lanes and not keywords else None

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        result = emit(builder, values, signature.args)
        if isinstance(result, tuple):
            return context.make_tuple(builder, signature.return_type, [r.value for r in result])
        return result.value

    infer_global(function, kind := types.Function(Template))
    for leading in range(3):
        lower_builtin(function, *[types.Number] * leading, LaneType, types.VarArg(types.Any))(lower)
    return kind


def _llvm_of(kind: types.Type) -> ir.Type:
    return kind.llvm if isinstance(kind, LaneType) else llvm_type(as_dtype(kind))


def _type_of(result: Lanes | Mask | tuple[Lanes, ...]) -> types.Type:
    if isinstance(result, tuple):
        return types.Tuple([_type_of(item) for item in result])
    return LaneType(result.dtype, isinstance(result, Mask))


def _as_lanes(
    builder: ir.IRBuilder, values: Sequence[ir.Value], kinds: Sequence[types.Type]
) -> list[Lanes | Mask]:
    """Wrap a call's arguments. Plain numbers take the type of the lanes, so they never widen."""
    model = next(kind for kind in kinds if isinstance(kind, LaneType))

    def wrap(value: ir.Value, kind: types.Type) -> Lanes | Mask:
        if isinstance(kind, LaneType):
            return kind.wrap(builder, value)
        return Lanes.of(builder, value, as_dtype(kind)).astype(model.element)

    return [wrap(value, kind) for value, kind in zip(values, kinds, strict=True)]


for _name in ("add", "sub", "mul", "truediv", "neg", "lt", "le", "gt", "ge", "eq", "ne"):
    primitive(getattr(operator, _name))
for _function in (operator.and_, operator.or_, operator.invert, abs):
    primitive(_function)
