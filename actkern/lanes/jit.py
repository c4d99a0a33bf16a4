"""Teaches Numba about lanes, so that `@njit` functions can be written on them."""

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model
from numba.np.numpy_support import as_dtype

from .values import Lanes, Mask, llvm_type, widen

Function = TypeVar("Function", bound=Callable[..., Any])

# Stated in full, or a shared function inherits them from whichever caller compiles it first.
STRICT = {"fastmath": False, "error_model": "numpy"}


class LanesType(types.Type):
    """Numba's name for `Lanes`, or for a `Mask` made from them."""

    def __init__(
        self, element: np.dtype, width: int = 1, parts: int = 1, is_mask: bool = False
    ) -> None:
        self.element, self.width, self.parts, self.is_mask = element, width, parts, is_mask
        super().__init__(f"{'mask_' * is_mask}{element}x{width}x{parts}")

    @property
    def llvm(self) -> ir.Type:
        part = widen(ir.IntType(1) if self.is_mask else llvm_type(self.element), self.width)
        return part if self.width == 1 else ir.ArrayType(part, self.parts)

    def wrap(self, builder: ir.IRBuilder, value: ir.Value) -> Any:
        parts = [value] if self.width == 1 else cgutils.unpack_tuple(builder, value)
        return (Mask if self.is_mask else Lanes)(builder, tuple(parts), self.element, self.width)


@register_model(LanesType)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        super().__init__(manager, lanes, lanes.llvm)


def scalar(function: Function) -> Function:
    """Compile a formula on lanes with `@njit`. Only other compiled code can call the result."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, njit(**STRICT, **options)(function))


def primitive(function: Function) -> Function:
    """Let `scalar` functions call a plain Python function of lanes.

    It runs while they compile, and the instructions that its operators emit take the place of the
    call. So it may loop over coefficients or ask for the type, at no cost to the compiled code.
    """

    @cache
    def result_type(arguments: tuple[types.Type, ...]) -> types.Type:
        signature = ir.FunctionType(ir.VoidType(), [_llvm_of(kind) for kind in arguments])
        scratch = ir.Function(ir.Module(), signature, "scratch")
        builder = ir.IRBuilder(scratch.append_basic_block())
        return _type_of(function(*_as_lanes(builder, scratch.args, arguments)))

    class Template(AbstractTemplate):
        key = function

        def generic(self, arguments: tuple[types.Type, ...], keywords: Any) -> Any:
            on_lanes = any(isinstance(kind, LanesType) for kind in arguments)
            return result_type(arguments)(*arguments) if on_lanes and not keywords else None

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        result = function(*_as_lanes(builder, values, signature.args))
        if isinstance(result, tuple):
            return context.make_tuple(builder, signature.return_type, [r.value for r in result])
        return getattr(result, "value", result)

    infer_global(function, types.Function(Template))
    for leading in range(3):
        lower_builtin(function, *[types.Number] * leading, LanesType, types.VarArg(types.Any))(
            lower
        )
    return function


def _llvm_of(kind: types.Type) -> ir.Type:
    return kind.llvm if isinstance(kind, LanesType) else llvm_type(as_dtype(kind))


def _type_of(result: Lanes | Mask | tuple[Lanes, ...] | ir.Value) -> types.Type:
    if isinstance(result, tuple):
        return types.Tuple([_type_of(item) for item in result])
    if isinstance(result, Lanes | Mask):
        return LanesType(result.dtype, result.width, len(result.parts), isinstance(result, Mask))
    return types.boolean


def _as_lanes(
    builder: ir.IRBuilder, values: Sequence[ir.Value], kinds: Sequence[types.Type]
) -> list[Lanes | Mask]:
    """Wrap a call's arguments. Plain numbers take the type of the lanes, so they never widen."""
    model = next(kind for kind in kinds if isinstance(kind, LanesType))

    def wrap(value: ir.Value, kind: types.Type) -> Lanes | Mask:
        if isinstance(kind, LanesType):
            return kind.wrap(builder, value)
        number = Lanes.of(builder, value, as_dtype(kind))
        return number.astype(model.element).repeat(model.width, model.parts)

    return [wrap(value, kind) for value, kind in zip(values, kinds, strict=True)]


for _name in [
    "add",
    "sub",
    "mul",
    "truediv",
    "neg",
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
    "and_",
    "or_",
    "invert",
]:
    primitive(getattr(operator, _name))
primitive(abs)
