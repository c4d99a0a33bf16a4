"""PyTorch's eager kernels: a fused one where it exists, else a chain that works in place."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.engines.case import ELEMENTARY, Array, Case, Way
from benchmarks.engines.chains import SLOPE_CHAINS

TITLE = "PyTorch"
VERSIONS = {"torch": str(torch.__version__)}

torch.set_num_threads(1)

aten = torch.ops.aten
native: Any = torch._C._nn  # What torch.nn.functional calls; unlike its stubs, it takes out=.

Kernel = Callable[..., object]
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _gelu_without_onednn(x: Tensor, out: Tensor) -> None:
    torch._C._set_mkldnn_enabled(False)
    native.gelu(x, out=out)
    torch._C._set_mkldnn_enabled(True)


def _gelu_backward_without_onednn(dy: Tensor, x: Tensor, out: Tensor) -> None:
    torch._C._set_mkldnn_enabled(False)
    aten.gelu_backward.grad_input(dy, x, grad_input=out)
    torch._C._set_mkldnn_enabled(True)


def _backward(kernel: Kernel, *arguments: object, **options: object) -> Kernel:
    return lambda dy, x, out: kernel(dy, x, *arguments, **options, grad_input=out)


def _elu_backward(is_result: bool, alpha: float = 1, scale: float = 1) -> Kernel:
    return lambda dy, x, out: aten.elu_backward.grad_input(
        dy, alpha, scale, 1, is_result, x, grad_input=out
    )


def _kernels(case: Case) -> list[Kernel]:
    low, high = case.parameters.get("low", 0), case.parameters.get("high", 0)
    alpha, exponent = case.parameters.get("alpha", 1), case.parameters.get("exponent", 1)
    zero = torch.zeros((), dtype=getattr(torch, case.dtype))
    beta = zero + case.parameters.get("beta", 0)
    # hardtanh's gradient is 0 at its upper bound, where clip's is still 1.
    past_high = float(np.nextafter(*np.array([high, np.inf], case.out.dtype)))

    clip: list[Kernel] = [partial(torch.clamp, min=low, max=high)]
    relu_bwd = [_backward(aten.threshold_backward.grad_input, 0)]
    clip_v2_bwd = [_backward(aten.hardtanh_backward.grad_input, low, high)]
    logistic_bwd = _backward(aten.sigmoid_backward.grad_input)
    tanh_bwd = _backward(aten.tanh_backward.grad_input)
    sqrt_bwd = partial(torch.addcdiv, zero, value=0.5)
    kernels: dict[str, list[Any]] = {
        "relu": [partial(torch.clamp_min, min=0), partial(torch.threshold, threshold=0, value=0)],
        "linear": [partial(torch.add, beta, alpha=alpha)],
        "soft_relu": [native.softplus, lambda x, out: torch.exp(x, out=out).log1p_()],
        "logistic": [torch.sigmoid],
        "tanh": [torch.tanh],
        "elu": [native.elu],
        "selu": [partial(aten.elu.out, alpha=_SELU_ALPHA, scale=_SELU_SCALE)],
        "celu": [native.elu],
        "expm1": [torch.expm1],
        "log1p": [torch.log1p],
        "softsign": [lambda x, out: torch.div(x, torch.abs(x, out=out).add_(1), out=out)],
        "square": [torch.square, lambda x, out: torch.mul(x, x, out=out)],
        "sqrt": [torch.sqrt],
        "abs": [torch.abs],
        "exp": [torch.exp],
        "log": [torch.log],
        "mish": [native.mish],
        "gelu_tanh": [partial(native.gelu, approximate="tanh")],
        "gelu_erf": [native.gelu, _gelu_without_onednn],
        "swish": [native.silu],
        "clip": clip,
        "clip_v2": clip,
        "pow": [partial(torch.pow, exponent=exponent)],
        "round": [torch.round],
        "hardsigmoid": [native.hardsigmoid],
        "hardswish": [native.hardswish],
        "relu_bwd": relu_bwd,
        "linear_bwd": [lambda dy, x, out: torch.mul(dy, alpha, out=out)],
        "soft_relu_bwd": [
            _backward(aten.softplus_backward.grad_input, 1, 20),
            lambda dy, x, out: torch.sigmoid(x, out=out).mul_(dy),
        ],
        "logistic_bwd": [lambda dy, x, out: logistic_bwd(dy, torch.sigmoid(x, out=out), out)],
        "tanh_bwd": [lambda dy, x, out: tanh_bwd(dy, torch.tanh(x, out=out), out)],
        "elu_bwd": [_elu_backward(is_result=False)],
        "selu_bwd": [_elu_backward(False, _SELU_ALPHA, _SELU_SCALE)],
        "celu_bwd": [_elu_backward(is_result=False)],
        "expm1_bwd": [lambda dy, x, out: torch.exp(x, out=out).mul_(dy)],
        "log1p_bwd": [lambda dy, x, out: torch.div(dy, torch.add(x, 1, out=out), out=out)],
        "softsign_bwd": [
            lambda dy, x, out: torch.div(dy, torch.abs(x, out=out).add_(1).square_(), out=out)
        ],
        "square_bwd": [partial(torch.addcmul, zero, value=2)],
        "sqrt_bwd": [lambda dy, x, out: sqrt_bwd(dy, torch.sqrt(x, out=out), out=out)],
        "abs_bwd": [lambda dy, x, out: torch.sign(x, out=out).mul_(dy)],
        "exp_bwd": [lambda dy, x, out: torch.exp(x, out=out).mul_(dy)],
        "log_bwd": [torch.div],
        "gelu_tanh_bwd": [_backward(aten.gelu_backward.grad_input, approximate="tanh")],
        "gelu_erf_bwd": [_backward(aten.gelu_backward.grad_input), _gelu_backward_without_onednn],
        "swish_bwd": [_backward(aten.silu_backward.grad_input)],
        "clip_bwd": [_backward(aten.hardtanh_backward.grad_input, low, past_high)],
        "clip_v2_bwd": clip_v2_bwd,
        "pow_bwd": [lambda dy, x, out: torch.pow(x, exponent - 1, out=out).mul_(exponent).mul_(dy)],
        "hardsigmoid_bwd": [_backward(aten.hardsigmoid_backward.grad_input)],
        "relu_bwd_use_dst": relu_bwd,
        "logistic_bwd_use_dst": [logistic_bwd],
        "tanh_bwd_use_dst": [tanh_bwd],
        "elu_bwd_use_dst": [_elu_backward(is_result=True)],
        "sqrt_bwd_use_dst": [sqrt_bwd],
        "exp_bwd_use_dst": [torch.mul],
        "clip_v2_bwd_use_dst": clip_v2_bwd,
        **{name: [getattr(torch, name)] for name in ELEMENTARY},
        **{name: [partial(chain, torch)] for name, chain in SLOPE_CHAINS.items()},
    }
    kernels["logit_bwd"].append(_backward(aten.logit_backward.grad_input))
    return kernels.get(case.name, [])


# These have no kernel that takes an output; hardswish_backward.out only adds a copy.
_ALLOCATING = {
    "mish_bwd": aten.mish_backward.default,
    "hardswish_bwd": aten.hardswish_backward.default,
}


def _share(array: Array) -> Tensor:
    return torch.frombuffer(array.view(np.uint8), dtype=getattr(torch, array.dtype.name))


def ways(case: Case) -> Iterator[Way]:
    operands, out = [_share(array) for array in case.operands], _share(case.out)
    for number, kernel in enumerate(_kernels(case), 1):
        yield Way(f"kernel {number}", partial(kernel, *operands, out=out))
    if case.name in _ALLOCATING:
        run = partial(_ALLOCATING[case.name], *operands)
        yield Way("allocating", run, read=lambda: run().double().numpy().astype(case.out.dtype))
