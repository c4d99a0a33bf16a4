"""PyTorch's CPU tensors, as NumPy views of the same memory."""

import sys
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from ..dtypes import ACCEPTED, bfloat16, is_bfloat16
from .bound import Apply


def is_tensor(value: Any) -> bool:
    # There can be no tensor unless the caller has imported torch.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def check_detached(name: str, tensor: Any) -> None:
    if tensor.requires_grad:
        raise TypeError(
            f"{name}: the tensor requires grad, and autograd cannot follow actkern; "
            "pass tensor.detach()"
        )


def to_numpy(name: str, value: Any) -> Any:
    if not is_tensor(value):
        return value
    torch = sys.modules["torch"]
    check_detached(name, value)
    if value.device.type != "cpu" or value.layout != torch.strided:
        raise TypeError(f"{name}: it takes dense CPU tensors, not {value.layout} on {value.device}")
    value = value.resolve_neg().resolve_conj()
    if value.dtype == torch.bfloat16:
        return value.view(torch.int16).numpy().view(bfloat16())
    try:
        return value.numpy()
    except TypeError:
        raise TypeError(f"{name}: a tensor has type {value.dtype}; it takes {ACCEPTED}") from None


def from_numpy(result: Any) -> Any:
    torch, array = sys.modules["torch"], np.asarray(result)
    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def among(arguments: tuple[Any, ...], out: Any, options: Mapping[str, Any]) -> bool:
    return any(map(is_tensor, (*arguments, *as_tuple(out), options.get("where"))))


def as_tuple(out: Any) -> tuple[Any, ...]:
    return out if type(out) is tuple else (out,)


def each(convert: Callable[[Any], Any], out: Any) -> Any:
    return tuple(map(convert, out)) if type(out) is tuple else convert(out)


def numpy_type(name: str, dtype: Any) -> Any:
    """NumPy's name for a type of PyTorch's. Anything else is left as it is."""
    torch = sys.modules.get("torch")
    return _numpy_type(name, dtype) if torch and isinstance(dtype, torch.dtype) else dtype


@cache
def _numpy_type(name: str, dtype: Any) -> np.dtype:
    return to_numpy(name, sys.modules["torch"].empty(0, dtype=dtype, device="cpu")).dtype


def check_writable(name: str, out: Any) -> None:
    if is_tensor(out) and (out.is_neg() or out.is_conj()):
        raise ValueError(
            f"{name}: out is a lazily negated or conjugated view; "
            "pass out.resolve_neg().resolve_conj()"
        )


def note_written(out: Any) -> None:
    """So that autograd notices, if it had saved this tensor for a backward pass."""
    if is_tensor(out):
        sys.modules["torch"].autograd.graph.increment_version(out)


def apply(op: Apply, arguments: tuple[Any, ...], out: Any, options: Mapping[str, Any]) -> Any:
    name = op.__name__
    plain = partial(to_numpy, name)
    options = {key: numpy_type(name, plain(value)) for key, value in options.items()}
    each(partial(check_writable, name), out)
    result = op.apply(tuple(map(plain, arguments)), each(plain, out), options)
    if out is None:
        return each(
            lambda y: from_numpy(y) if type(y) is np.ndarray or isinstance(y, np.generic) else y,
            result,
        )
    each(note_written, out)
    return out
