"""PyTorch's tensors: which can be read, and their types. None exists unless torch is imported."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from .. import dtypes

OLDEST = (2, 10)


def check_version(torch: Any) -> None:
    found = tuple(int(part) for part in torch.__version__.split(".")[:2])
    if found < OLDEST:
        raise RuntimeError(f"actkern needs PyTorch 2.10 or later for this, not {torch.__version__}")


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_fake(value: Any) -> bool:
    """Tells if it stands for a tensor in an export, and has no memory."""
    return is_tensor(value) and isinstance(value, sys.modules["torch"]._subclasses.FakeTensor)


@cache
def watcher() -> Callable[[], Any]:
    """It asks if PyTorch is recording or transforming operations, other than by autograd."""
    torch = sys.modules["torch"]
    is_tracing, modes = torch._C._is_tracing, torch._C._len_torch_dispatch_stack
    forward_ad = torch.autograd.forward_ad
    return lambda: is_tracing() or modes() or forward_ad._current_level >= 0


def needs_grad(value: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return False
    return value.requires_grad and torch.is_grad_enabled()


def check_no_out(op: str, out: Any) -> None:
    """Checks a call that autograd is to follow."""
    if out is not None:
        raise TypeError(f"{op}: with a tensor that requires grad, out must be None")


def check_followable(op: str, tensor: Any) -> None:
    if sys.modules["torch"]._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise TypeError(f"{op}: torch.func cannot follow it; use backward autograd")


def check_readable(op: str, tensor: Any) -> None:
    """PyTorch cannot see a kernel, so what it must see is an error, not a silent constant."""
    torch = sys.modules["torch"]
    check_followable(op, tensor)
    if needs_grad(tensor):
        raise TypeError(
            f"{op}: the tensor requires grad, and autograd cannot follow this call; "
            "pass tensor.detach()"
        )
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if tensor.is_meta or is_wrapper or tensor.is_nested or torch._is_functional_tensor(tensor):
        kind = (
            "meta tensor"
            if tensor.is_meta
            else "nested tensor"
            if tensor.is_nested
            else type(tensor).__name__
        )
        raise TypeError(f"{op}: it takes tensors with plain memory of their own, not a {kind}")
    if not watcher()():
        return
    if torch._C._get_tracing_state() or torch._C._get_dispatch_mode(
        torch._C._TorchDispatchModeKey.PROXY
    ):
        raise TypeError(f"{op}: a tracer would record its result as a constant; use torch.compile")
    if (
        tensor.layout == torch.strided
        and torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    ):
        raise TypeError(f"{op}: forward-mode AD cannot follow it; use backward autograd")


def resolved(op: str, tensor: Any) -> Any:
    """With its values in its memory."""
    check_readable(op, tensor)
    if tensor._is_zerotensor():
        return tensor.clone()
    return tensor.resolve_neg().resolve_conj()


def check_writable(op: str, out: Any) -> None:
    if is_tensor(out) and (out.is_neg() or out.is_conj() or out._is_zerotensor()):
        raise ValueError(
            f"{op}: out is a lazily negated or conjugated view; "
            "pass out.resolve_neg().resolve_conj()"
        )


def note_written(out: Any) -> None:
    """So that autograd notices, if it had saved this tensor for a backward pass."""
    if is_tensor(out):
        sys.modules["torch"].autograd.graph.increment_version(out)


def numpy_type(op: str, dtype: Any) -> Any:
    """NumPy's name for a type of PyTorch's. Anything else is left as it is."""
    torch = sys.modules.get("torch")
    if not (torch and isinstance(dtype, torch.dtype)):
        return dtype
    if (found := known_type(dtype)) is None:
        raise TypeError(f"{op}: a tensor has type {dtype}; it takes {dtypes.ACCEPTED}")
    return found


@cache
def known_type(dtype: Any) -> np.dtype | None:
    name = str(dtype).removeprefix("torch.")
    is_known = name == "bfloat16" or (name in np.sctypeDict and dtypes.is_number(np.dtype(name)))
    return dtypes.named(name) if is_known else None


@cache
def torch_type(dtype: np.dtype) -> Any:
    return getattr(sys.modules["torch"], dtypes.native(dtype).name)
