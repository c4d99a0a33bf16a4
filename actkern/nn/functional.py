"""The functions of `torch.nn.functional` that actkern computes, with PyTorch's arguments."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import actkern as act

pytorch: Any = torch.nn.functional
Function = Callable[..., Tensor]
EXACT_SOFTPLUS = 20  # from this threshold on, PyTorch's line only stands in for the curve


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """``max(input, 0)``."""
    return _lines(act.relu, pytorch.relu, input, inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """``min(max(input, 0), 6)``."""
    return _lines(act.relu6, pytorch.relu6, input, inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """``input`` above zero, and ``negative_slope * input`` below."""
    return _lines(act.leaky_relu, pytorch.leaky_relu, input, inplace, negative_slope)


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """``min(max(input, min_val), max_val)``."""
    if min_val > max_val:
        raise ValueError("min_val cannot be greater than max_val")
    return _lines(act.hardtanh, pytorch.hardtanh, input, inplace, min_val, max_val)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """``relu6(input + 3) / 6``."""
    return _lines(act.hardsigmoid, pytorch.hardsigmoid, input, inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """``input * hardsigmoid(input)``."""
    return _lines(act.hardswish, pytorch.hardswish, input, inplace)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """``input`` above zero, and ``alpha * (exp(input) - 1)`` below."""
    return _curve(act.elu, input, inplace, alpha=alpha)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """``input`` above zero, and ``alpha * (exp(input / alpha) - 1)`` below."""
    return _curve(act.celu, input, inplace, alpha=alpha)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """``1.0507 * elu(input, 1.6733)``."""
    return _curve(act.selu, input, inplace)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """``input * sigmoid(input)``."""
    return _curve(act.silu, input, inplace)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """``input * tanh(softplus(input))``."""
    return _curve(act.mish, input, inplace)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """``input`` times the normal distribution function, or its form in ``"tanh"``."""
    return _curve(act.gelu, input, False, approximate=approximate)


def sigmoid(input: Tensor) -> Tensor:
    """``1 / (1 + exp(-input))``."""
    return act.sigmoid(input) if input.is_floating_point() else pytorch.sigmoid(input)


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return act.tanh(input) if input.is_floating_point() else pytorch.tanh(input)


def softsign(input: Tensor) -> Tensor:
    """``input / (1 + abs(input))``."""
    return act.softsign(input) if input.is_floating_point() else pytorch.softsign(input)


def logsigmoid(input: Tensor) -> Tensor:
    """``log(sigmoid(input))``."""
    return act.log_sigmoid(input.contiguous())


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """``log(1 + exp(beta * input)) / beta``, or the input where ``beta * input > threshold``."""
    curve = act.softplus(input, alpha=beta)
    if threshold >= EXACT_SOFTPLUS:
        return curve
    wide = input.to(torch.promote_types(input.dtype, torch.float32))
    return torch.where(wide * beta > threshold, input, curve)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with one learned slope, or one for each channel along axis 1."""
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or (weight.numel() != 1 and weight.numel() != channels):
        raise ValueError(f"prelu: weight has shape {tuple(weight.shape)}, for {channels} channels")
    if weight.numel() == 1:
        return act.prelu(input, weight.reshape(()))
    return act.prelu(input, weight.reshape(channels, *[1] * (input.ndim - 2)))


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    if input.ndim == 0 or input.size(dim) % 2:
        raise ValueError(f"glu: shape {tuple(input.shape)} cannot be halved along dim {dim}")
    return act.gated(input, "glu", axis=dim, gate="second")


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """``exp(input)``, divided by its sum along `dim`."""
    if dim is None:
        dim = pytorch._get_softmax_dim("softmax", input.ndim, _stacklevel)
    return _along(act.softmax, input, dim, dtype)


def softmin(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """``softmax(-input)``."""
    if dim is None:
        dim = pytorch._get_softmax_dim("softmin", input.ndim, _stacklevel)
    return _along(act.softmax, input, dim, dtype, scale=-1)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """``log(softmax(input))``."""
    if dim is None:
        dim = pytorch._get_softmax_dim("log_softmax", input.ndim, _stacklevel)
    return _along(act.log_softmax, input, dim, dtype)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """``(input - mean) / sqrt(variance + eps) * weight + bias``, over the last axes."""
    axes = _last_axes("layer_norm", input, normalized_shape)
    return act.layer_norm(input.contiguous(), weight, bias, axis=axes, eps=eps)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """``input / sqrt(mean(input**2) + eps) * weight``, over the last axes."""
    axes = _last_axes("rms_norm", input, normalized_shape)
    if eps is None:
        eps = torch.finfo(torch.float64 if input.dtype == torch.float64 else torch.float32).eps
    return act.rms_norm(input.contiguous(), weight, axis=axes, eps=eps)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The loss of logits whose classes lie along axis 1, against classes or probabilities."""
    if size_average is not None or reduce is not None:
        reduction = torch.nn._reduction.legacy_get_string(size_average, reduce)
    if target.is_floating_point() and ignore_index >= 0:
        raise ValueError("cross_entropy: probabilities have no class that ignore_index could name")
    if input.ndim == 1 and target.shape == (1,) and not target.is_floating_point():
        target = target[0]
    options: dict[str, Any] = {
        "axis": 1 if input.ndim > 1 else 0,
        "weight": weight,
        "ignore_index": ignore_index,
        "reduction": reduction,
        "label_smoothing": label_smoothing,
    }
    return act.cross_entropy(input, target, **options).contiguous()


def _curve(op: Function, input: Tensor, inplace: bool, **parameters: Any) -> Tensor:
    """Applies an elementwise op, in place if that is asked for."""
    if not inplace:
        return op(input, **parameters)
    if _is_followed(input):  # the gradient starts from the values that are about to be lost
        return input.copy_(op(input.clone(), **parameters))
    return op(input, out=input, **parameters)


def _lines(op: Function, theirs: Function, input: Tensor, inplace: bool, *parameters: Any) -> Any:
    """Applies one of the hard functions, in which PyTorch loses no accuracy.

    So it keeps what it does better: integers, and a gradient in place, which needs no copy there.
    """
    if not input.is_floating_point() or (inplace and _is_followed(input)):
        return theirs(input, *parameters, inplace)
    return op(input, *parameters, out=input) if inplace else op(input, *parameters)


def _is_followed(input: Tensor) -> bool:
    return input.requires_grad and torch.is_grad_enabled()


def _along(op: Function, input: Tensor, dim: int, dtype: Any, **options: Any) -> Tensor:
    """Applies a softmax. As in PyTorch, the input is cast first, and the result is contiguous."""
    if input.ndim == 0:
        return _along(op, input[None], dim, dtype, **options)[0]
    is_widened = dtype == torch.float32 and input.dtype in (torch.float16, torch.bfloat16)
    if dtype is not None and not is_widened:
        input = input.to(dtype)
    return op(input.contiguous(), dim, dtype=dtype, **options)


def _last_axes(name: str, input: Tensor, shape: Sequence[int]) -> int | tuple[int, ...]:
    count = len(shape)
    if count == 0 or input.shape[-count:] != tuple(shape):
        raise ValueError(f"{name}: shape {tuple(input.shape)} does not end in {tuple(shape)}")
    return -1 if count == 1 else tuple(range(-count, 0))
