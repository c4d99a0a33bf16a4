"""What the operands of a call must be for it to be fused. Each check raises NotFused."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ... import dtypes
from ...arrays.tensors import is_tensor, needs_grad
from ..functions import as_axis
from ..graph import ordered
from ..symbols import NotFused, Symbol
from ..tensors import Held
from ..values import Form, Value, form_of

if TYPE_CHECKING:
    from ..recorder import Recorder


def attribute(symbol: Symbol, name: str) -> Any:
    """Gives one of `ATTRIBUTES` of a tensor, without computing it."""
    value = symbol.recorder_.value(symbol) if symbol.base_ is not None else symbol.value_
    symbol.recorder_.questions.places = True
    if name == "requires_grad":
        return requires_grad(value) if value.is_pending else value.real.requires_grad
    devices = [x.real.device for x in ordered([value], Value.below) if is_tensor(x.real)]
    device = next((device for device in devices if device.type != "cpu"), devices[0])
    return device if name == "device" else name == f"is_{device.type}"


def requires_grad(value: Value) -> bool:
    def sources(x: Value) -> list[Value]:
        is_cut = x.operation is not None and x.operation.function == "detach"
        return [] if is_cut or not dtypes.is_float(form_of(x).sample.dtype) else x.below()

    return any(needs_grad(x.real) for x in ordered([value], sources))


def tensor_form(recorder: Recorder, x: Any) -> Form:
    if type(x) is Symbol and x.recorder_ is recorder and x.mask_ is not None:
        recorder.realise([x])
    is_candidate = type(x) is Symbol or is_tensor(x)
    form = form_of(recorder.value(x)) if is_candidate else None
    if form is None or form.held is Held.BY_NUMPY or form.kind is None:
        raise NotFused("it takes an ordinary tensor")
    return form


def as_tensor(recorder: Recorder, x: Any) -> Symbol:
    tensor_form(recorder, x)
    return (
        x if type(x) is Symbol and x.recorder_ is recorder else Symbol(recorder, recorder.value(x))
    )


def as_floats(recorder: Recorder, x: Any) -> Symbol:
    if not dtypes.is_float(tensor_type(recorder, x)):
        raise NotFused("only PyTorch knows what this makes of integers")
    return as_tensor(recorder, x)


def tensor_type(recorder: Recorder, x: Any) -> np.dtype:
    return tensor_form(recorder, x).sample.dtype


def is_number(x: Any) -> bool:
    return bool(x.value_.sources) if type(x) is Symbol else isinstance(x, int | float)


def as_operand(recorder: Recorder, x: Any) -> Any:
    return x if is_number(x) else as_tensor(recorder, x)


def of_one_type(recorder: Recorder, *operands: Any) -> list[Symbol]:
    """With one type, no part of a composite is computed in a narrower one than the whole."""
    if len({tensor_type(recorder, x) for x in operands}) > 1:
        raise NotFused("the types differ")
    return [as_floats(recorder, x) for x in operands]


def as_axes(recorder: Recorder, dim: Any) -> Any:
    axes = as_axis(tuple(dim) if isinstance(dim, list | tuple) else dim)
    if axes == () or type(dim) is bool:
        raise NotFused("PyTorch reads this dim in a way of its own")
    return axes


def record_spelled(recorder: Recorder, name: str, function: Any, *operands: Any) -> Any:
    """Records an operation that PyTorch's function of this name does with the same operands."""
    return recorder.spelled(
        f"torch.{name}", lambda *_: recorder.record(function, *operands), operands, {}
    )


def as_stand_in(recorder: Recorder, x: Any) -> Symbol:
    if type(x) is not Symbol or x.recorder_ is not recorder:
        raise NotFused("only a stand-in's views are followed")
    return as_tensor(recorder, x)
