"""PyTorch's casts, copies, views and joins, in terms of what a tape can hold."""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ... import dtypes
from ...arrays.tensors import is_tensor, numpy_type, torch_type
from ..indexing import fused_join
from ..symbols import NotFused, Symbol
from .operands import (
    as_floats,
    as_stand_in,
    as_tensor,
    attribute,
    is_number,
    record_spelled,
    requires_grad,
    tensor_form,
    tensor_type,
)

if TYPE_CHECKING:
    from ..recorder import Recorder


def as_type(recorder: Recorder, x: Any, dtype: Any) -> Any:
    """As in PyTorch, it gives the tensor itself if that has the type."""
    wanted = tensor_type(recorder, x) if dtype is None else dtypes.named(numpy_type("fuse", dtype))
    return (
        as_stand_in(recorder, x)
        if wanted == tensor_type(recorder, x)
        else copy_as(recorder, x, wanted)
    )


def copy_as(recorder: Recorder, x: Any, dtype: np.dtype) -> Any:
    tensor = as_tensor(recorder, x)

    def record(*_: Any, **__: Any) -> Any:
        return recorder.record("astype", tensor, dtype=dtype)

    return recorder.spelled("torch.Tensor.to", record, (tensor, torch_type(dtype)), {"copy": True})


def to(recorder: Recorder, x: Any, *targets: Any, dtype: Any = None, device: Any = None) -> Any:
    torch = sys.modules["torch"]
    for target in targets:
        if type(target) is Symbol or is_tensor(target):
            model = as_tensor(recorder, target)
            dtype, device = tensor_type(recorder, model), attribute(model, "device")
        elif isinstance(target, torch.dtype | np.dtype):
            dtype = target
        elif isinstance(target, torch.device | str):
            device = target
        else:
            raise NotFused("only a type is fused")
    if device is not None and torch.device(device) != attribute(as_tensor(recorder, x), "device"):
        raise NotFused("a kernel cannot move a tensor")
    return as_type(recorder, x, dtype)


def full_like(recorder: Recorder, x: Any, fill_value: Any, *, dtype: Any = None) -> Any:
    if not is_number(fill_value):
        raise NotFused("it takes a number here")
    model = recorder.record("detach", as_floats(recorder, as_type(recorder, x, dtype)))
    return record_spelled(recorder, "full_like", "full_like", model, fill_value)


def unsqueeze(recorder: Recorder, x: Any, dim: Any) -> Any:
    dim = operator.index(dim)
    parts = ":" * dim + "+*" if dim >= 0 else "*+" + ":" * (-1 - dim)
    return recorder.record("index", as_stand_in(recorder, x), parts=parts)


def join(function: Any, recorder: Recorder, tensors: Any, dim: Any = 0) -> Any:
    parts = [as_stand_in(recorder, x) for x in tensors]
    if len({(tensor_type(recorder, x), attribute(x, "device")) for x in parts}) != 1:
        raise NotFused("the types differ")
    if function is np.concatenate and _are_halves(recorder, parts, dim):
        recorder.workspace.has_joins = True
        return recorder.record("joined", *parts)
    if any(requires_grad(x.value_) for x in parts):
        raise NotFused("autograd must see the join")
    return fused_join(recorder, function, parts, dim, device_=attribute(parts[0], "device"))


def _are_halves(recorder: Recorder, parts: Sequence[Symbol], dim: Any) -> bool:
    """Tells if there are two of one shape, to be joined along their last axis."""
    if recorder.is_one_tape or recorder.workspace.histories or len(parts) != 2:
        return False
    first, second = (tensor_form(recorder, x).shape for x in parts)
    return first == second and bool(first) and 0 not in first and dim in (-1, len(first) - 1)
