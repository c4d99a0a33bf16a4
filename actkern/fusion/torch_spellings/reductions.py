"""PyTorch's reductions, norms and losses, in terms of what a tape can hold."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from math import inf
from typing import TYPE_CHECKING, Any

import numpy as np

from ... import dtypes
from ...dispatch import REGISTRY
from ..functions import METHODS
from ..symbols import NotFused
from . import copies, elementwise
from .operands import as_axes, as_floats, as_tensor, of_one_type, tensor_form, tensor_type

if TYPE_CHECKING:
    from ..recorder import Recorder


def reduction(
    name: str, recorder: Recorder, x: Any, dim: Any = None, keepdim: bool = False, **others: Any
) -> Any:
    """It is recorded in NumPy's words, which PyTorch takes too."""
    axes = as_axes(recorder, dim)
    keywords = {"axis": axes, "keepdims": keepdim} if axes or keepdim else {}
    operand = as_tensor(recorder, x)
    return recorder.spelled(f".{name}", METHODS[name], (operand,), keywords | others)


def sum_or_mean(
    name: str,
    recorder: Recorder,
    x: Any,
    dim: Any = None,
    keepdim: bool = False,
    *,
    dtype: Any = None,
) -> Any:
    if dtype is not None and (tensor_form(recorder, x).autocast or not dtype.is_floating_point):
        raise NotFused("the sum would be widened")
    x = copies.as_type(recorder, x, dtype)
    return reduction(name, recorder, as_floats(recorder, x) if name == "mean" else x, dim, keepdim)


def without_nan(
    name: str, recorder: Recorder, x: Any, dim: Any = None, keepdim: bool = False
) -> Any:
    is_nan = elementwise.as_ufunc("isnan", recorder, x)
    total = reduction("sum", recorder, elementwise.where(recorder, is_nan, 0, x), dim, keepdim)
    return total if name == "sum" else total / reduction("sum", recorder, ~is_nan, dim, keepdim)


def spread(
    name: str,
    recorder: Recorder,
    x: Any,
    dim: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: Any = None,
) -> Any:
    if correction is None:
        correction = 0 if unbiased is False else 1
    elif unbiased is not None:
        raise NotFused("unbiased and correction cannot both be given")
    return reduction(name, recorder, as_floats(recorder, x), dim, keepdim, correction=correction)


def extreme(name: str, recorder: Recorder, x: Any, other: Any = None) -> Any:
    """With a dim it gives indices too, which are PyTorch's to find."""
    if other is None:
        return reduction(name, recorder, x)
    return elementwise.as_ufunc(f"{name}imum", recorder, x, other)


def along(
    name: str, rule: str, recorder: Recorder, x: Any, dim: Any = None, keepdim: bool = False
) -> Any:
    tensor, axes = as_floats(recorder, x), as_axes(recorder, dim)

    def record(*_: Any) -> Any:
        return recorder.record(rule, tensor, axis=axes, keepdims=bool(keepdim))

    return recorder.spelled(f"torch.{name}", record, (tensor, axes or (), keepdim), {})


def softmax(
    recorder: Recorder, x: Any, dim: Any, *, dtype: Any = None, _stacklevel: int = 0
) -> Any:
    if dtype is not None and dtype.itemsize == 2 and tensor_form(recorder, x).autocast:
        raise NotFused("the result would be widened")
    tensor, axis = as_floats(recorder, copies.as_type(recorder, x, dtype)), operator.index(dim)

    def record(*_: Any) -> Any:
        return recorder.record("softmax", tensor, axis=(axis,))

    return recorder.spelled("torch.softmax", record, (tensor, axis), {})


def log_softmax(
    recorder: Recorder, x: Any, dim: Any, *, dtype: Any = None, _stacklevel: int = 0
) -> Any:
    if dtype is not None and dtype.itemsize == 2 and tensor_form(recorder, x).autocast:
        raise NotFused("the result would be widened")
    tensor, axis = as_floats(recorder, copies.as_type(recorder, x, dtype)), operator.index(dim)
    shifted = tensor - recorder.record("detach", along("amax", "max", recorder, tensor, axis, True))
    whole = reduction("sum", recorder, elementwise.as_ufunc("exp", recorder, shifted), axis, True)
    return shifted - elementwise.as_ufunc("log", recorder, whole)


def vector_norm(
    recorder: Recorder, x: Any, ord: Any = 2, dim: Any = None, keepdim: bool = False
) -> Any:
    tensor, axes, order = as_floats(recorder, x), as_axes(recorder, dim), float(ord)
    if order not in (1, 2, inf) or (order != 2 and len(axes or ()) != 1):
        raise NotFused("this norm cannot be fused")
    if tensor_form(recorder, x).autocast:
        raise NotFused("autocast may widen it")

    def record(*_: Any) -> Any:
        own_order = None if order == 2 else order
        return recorder.record("norm", tensor, axis=axes, keepdims=bool(keepdim), order=own_order)

    return recorder.spelled("torch.linalg.vector_norm", record, (tensor, order, axes, keepdim), {})


def norm(recorder: Recorder, x: Any, p: Any = 2, dim: Any = None, keepdim: bool = False) -> Any:
    return vector_norm(recorder, x, 2 if p == "fro" else p, dim, keepdim)


def normalize(
    recorder: Recorder, x: Any, p: Any = 2, dim: Any = 1, eps: Any = 1e-12, out: None = None
) -> Any:
    if out is not None:
        raise NotFused("it takes no out= here")
    return as_floats(recorder, x) / elementwise.clamp(
        recorder, vector_norm(recorder, x, p, dim, True), eps
    )


def _normalised(
    name: str, recorder: Recorder, x: Any, shape: Any, factors: Sequence[Any], eps: Any
) -> Any:
    x, *given = of_one_type(recorder, x, *(factor for factor in factors if factor is not None))
    shape = tuple(shape)
    if len(shape) != 1 or any(y.shape != shape for y in given) or x.shape[-1:] != shape:
        raise NotFused("only a norm along the last axis is fused")
    return REGISTRY[name](x, *factors, eps=eps)


def cross_entropy(
    recorder: Recorder, x: Any, target: Any, weight: Any = None, **settings: Any
) -> Any:
    deprecated = settings.pop("size_average", None), settings.pop("reduce", None)
    logits, *_ = of_one_type(recorder, x, *([] if weight is None else [weight]))
    if deprecated != (None, None) or logits.ndim != 2 or tensor_type(recorder, target) != np.int64:
        raise NotFused("only rows of logits with their classes are fused")
    settings = {"reduction": "mean"} | settings
    return REGISTRY["cross_entropy"](logits, as_tensor(recorder, target), weight=weight, **settings)


def layer_norm(
    recorder: Recorder,
    x: Any,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: Any = 1e-5,
) -> Any:
    return _normalised("layer_norm", recorder, x, normalized_shape, (weight, bias), eps)


def rms_norm(
    recorder: Recorder, x: Any, normalized_shape: Any, weight: Any = None, eps: Any = None
) -> Any:
    if eps is None:
        eps = float(
            np.finfo(dtypes.compute_type(tensor_type(recorder, as_floats(recorder, x)))).eps
        )
    return _normalised("rms_norm", recorder, x, normalized_shape, (weight,), eps)
