"""PyTorch's elementwise functions, in terms of what a tape can hold."""

from __future__ import annotations

import operator
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from ...dispatch import REGISTRY
from ..playback import TORCH_UFUNCS
from ..symbols import NotFused, Symbol
from . import copies
from .operands import (
    as_floats,
    as_operand,
    as_tensor,
    is_number,
    of_one_type,
    record_spelled,
    tensor_type,
)

if TYPE_CHECKING:
    from ..recorder import Recorder


def as_ufunc(name: str, recorder: Recorder, x: Any, other: Any = None) -> Any:
    module, _, own_name = TORCH_UFUNCS[name].rpartition(".")
    ufunc = getattr(import_module(module), own_name)
    if (other is not None) != (ufunc.nin == 2):
        raise NotFused(f"{name} takes {ufunc.nin} tensors")
    check = as_tensor if name.startswith(("logical_", "maximum", "minimum")) else as_floats
    operands = [check(recorder, operand) for operand in (x, other)[: ufunc.nin]]
    return record_spelled(recorder, name, ufunc, *operands)


def unary(ufunc: np.ufunc, recorder: Recorder, x: Any) -> Any:
    return recorder.operator(ufunc, as_tensor(recorder, x))


def binary(ufunc: np.ufunc, recorder: Recorder, x: Any, other: Any) -> Any:
    if is_number(x) and is_number(other):
        raise NotFused("there is no tensor")
    return recorder.operator(ufunc, as_operand(recorder, x), as_operand(recorder, other))


def with_scaled(
    ufunc: np.ufunc, recorder: Recorder, x: Any, other: Any, *, alpha: Any = None
) -> Any:
    if alpha is not None:
        x, other = of_one_type(recorder, x, other)
        other = other * as_operand(recorder, alpha)
    return binary(ufunc, recorder, x, other)


def with_added(
    ufunc: np.ufunc, recorder: Recorder, x: Any, a: Any, b: Any, *, value: Any = 1
) -> Any:
    x, a, b = of_one_type(recorder, x, a, b)
    return x + recorder.operator(ufunc, a * as_operand(recorder, value), b)


def lerp(recorder: Recorder, start: Any, end: Any, weight: Any) -> Any:
    """It is exact at both ends, as PyTorch's is."""
    start, end, *_ = of_one_type(recorder, start, end, *([] if is_number(weight) else [weight]))
    if is_number(weight):
        weight = copies.full_like(recorder, start, weight)
    step = end - start
    return where(recorder, abs(weight) < 0.5, start + weight * step, end - step * (1 - weight))


def rsqrt(recorder: Recorder, x: Any) -> Any:
    return as_ufunc("reciprocal", recorder, as_ufunc("sqrt", recorder, x))


def sign(recorder: Recorder, x: Any) -> Any:
    signs = record_spelled(recorder, "sign", np.sign, as_floats(recorder, x))
    return where(recorder, as_ufunc("isnan", recorder, x), 0, signs)


def where(recorder: Recorder, condition: Any, x: Any, other: Any) -> Any:
    if tensor_type(recorder, condition).kind != "b":
        raise NotFused("the condition must be bool")
    branches = as_operand(recorder, x), as_operand(recorder, other)
    return record_spelled(recorder, "where", "where", as_tensor(recorder, condition), *branches)


def masked_fill(recorder: Recorder, x: Any, mask: Any, value: Any) -> Any:
    if not is_number(value):
        raise NotFused("it takes a number here")
    return where(recorder, mask, value, as_floats(recorder, x))


def clamp(recorder: Recorder, x: Any, min: Any = None, max: Any = None) -> Any:
    """At a bound, the whole slope is x's."""
    if min is None and max is None:
        raise NotFused("there is no bound")
    y = as_floats(recorder, x)
    for is_beyond, bound in ((operator.lt, min), (operator.gt, max)):
        if bound is not None:
            limit = as_operand(recorder, bound)
            is_chosen = is_beyond(y, limit)
            if type(limit) is Symbol or limit != limit:
                is_chosen = is_chosen | (limit != limit)
            y = where(recorder, is_chosen, limit, y)
    return y


def activation(name: str, recorder: Recorder, x: Any) -> Any:
    return REGISTRY[name](as_floats(recorder, x))


def gelu(recorder: Recorder, x: Any, *, approximate: str = "none") -> Any:
    if approximate not in ("none", "tanh"):
        raise NotFused("there is no such approximation")
    return REGISTRY["gelu"](as_floats(recorder, x), approximate=approximate)


def with_alpha(name: str, recorder: Recorder, x: Any, alpha: Any) -> Any:
    return REGISTRY[name](as_floats(recorder, x), alpha=float(alpha))


def hardtanh(recorder: Recorder, x: Any, min_val: Any = -1.0, max_val: Any = 1.0) -> Any:
    if float(min_val) > float(max_val):
        raise NotFused("the bounds are out of order")
    return REGISTRY["hardtanh"](as_floats(recorder, x), float(min_val), float(max_val))


def softplus(recorder: Recorder, x: Any, beta: Any = 1, threshold: Any = 20) -> Any:
    scaled = as_floats(recorder, x) * beta
    return where(recorder, scaled > threshold, x, REGISTRY["softplus"](scaled) / beta)
