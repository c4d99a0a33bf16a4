"""PyTorch's CPU tensors, as NumPy views of the same memory."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..dtypes import ACCEPTED, BFLOAT16
from .bound import Apply


def is_tensor(value: Any) -> bool:
    # There can be no tensor unless the caller has imported torch.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def to_numpy(name: str, value: Any) -> Any:
    if not is_tensor(value):
        return value
    torch = sys.modules["torch"]
    if value.requires_grad:
        raise TypeError(
            f"{name}: the tensor requires grad, and autograd cannot follow actkern; "
            "pass tensor.detach()"
        )
    if value.device.type != "cpu" or value.layout != torch.strided:
        raise TypeError(f"{name}: it takes dense CPU tensors, not {value.layout} on {value.device}")
    value = value.resolve_neg().resolve_conj()
    if value.dtype == torch.bfloat16:
        return value.view(torch.int16).numpy().view(BFLOAT16)
    try:
        return value.numpy()
    except TypeError:
        raise TypeError(f"{name}: a tensor has type {value.dtype}; it takes {ACCEPTED}") from None


def from_numpy(result: Any) -> Any:
    torch, array = sys.modules["torch"], np.asarray(result)
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def apply(op: Apply, arguments: tuple[Any, ...], out: Any, options: Mapping[str, Any]) -> Any:
    torch, name = sys.modules["torch"], op.__name__
    options = {key: to_numpy(name, value) for key, value in options.items()}
    if isinstance(options.get("dtype"), torch.dtype):
        options["dtype"] = to_numpy(name, torch.empty(0, dtype=options["dtype"])).dtype
    if is_tensor(out) and out.is_neg():
        raise ValueError(f"{name}: out is a lazily negated view; pass out.resolve_neg()")
    result = op.apply(tuple(to_numpy(name, a) for a in arguments), to_numpy(name, out), options)
    if is_tensor(out):
        # So that autograd notices, if it had saved this tensor for a backward pass.
        torch.autograd.graph.increment_version(out)
    if out is not None:
        return out
    return from_numpy(result) if type(result) is np.ndarray or np.isscalar(result) else result
