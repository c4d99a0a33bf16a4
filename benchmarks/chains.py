"""Time autograd's two passes over a chain of tiny ops, where the host's work is all there is.

The yardstick is a bare `autograd.Function` round PyTorch's own two kernels, which is the least that
any op written in Python can cost. With --gpu the driver is stubbed out, as in `launches`.
"""

import argparse
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

import actkern as act
from benchmarks.launches import stubbed_driver
from benchmarks.regression.timing import interleaved_times, print_header, print_row

LENGTH, SIDE = 20, 4
aten, functional = torch.ops.aten, torch.nn.functional
WEIGHT, BIAS = (torch.rand(SIDE, requires_grad=True) for _ in range(2))
LABELS, MASK = torch.arange(SIDE), torch.rand(SIDE, SIDE) > 0.5


def bare(forward: Callable[..., Any], backward: Callable[..., Any]) -> Callable[..., Any]:
    """`forward` gives the result and the tensors to save, which `backward` takes after dy."""

    class Bare(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, *arguments: Any) -> Any:
            y, *saved = forward(*arguments)
            context.save_for_backward(*saved)
            return y

        @staticmethod
        def backward(context: Any, dy: Any) -> Any:
            return backward(dy, *context.saved_tensors)

    return Bare.apply


def from_input(forward: Any, backward: Any) -> Any:
    return bare(lambda x, *rest: (forward(x, *rest), x, *rest), backward)


def from_result(forward: Any, backward: Any) -> Any:
    return bare(lambda x: (forward(x),) * 2, backward)


def _layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    y, mean, rate = torch.native_layer_norm(x, (SIDE,), weight, bias, 1e-5)
    return y, x, mean, rate, weight, bias


def _layer_norm_bwd(dy: Any, x: Any, *saved: Any) -> Any:
    return aten.native_layer_norm_backward.default(dy, x, (SIDE,), *saved, [True] * 3)


def _loss(x: Any) -> Any:
    logs = torch.log_softmax(x, 1)
    loss, count = aten.nll_loss_forward.default(logs, LABELS, None, 1, -100)
    return loss, logs, count


def _loss_bwd(dy: Any, logs: Any, count: Any) -> Any:
    slope = aten.nll_loss_backward.default(dy, logs, LABELS, None, 1, -100, count)
    return torch._log_softmax_backward_data(slope, logs, 1, torch.float32)


def _swiglu_bwd(dy: Any, a: Any, b: Any) -> Any:
    return aten.silu_backward.default(dy * b, a), dy * functional.silu(a)


def _bias_gelu_bwd(dy: Any, x: Any, bias: Any) -> Any:
    dx = aten.gelu_backward.default(dy, x + bias)
    return dx, dx.sum(0)


def _with(function: Any, *others: Any) -> Any:
    return lambda x: function(x, *others)


def _twice(function: Any) -> Any:
    return lambda x: function(x, x)


def _added(loss: Any) -> Any:
    return lambda x: x + loss(x)


# Each has actkern's link of the chain, and the bare one.
LINKS = {
    "gelu": (act.gelu, from_input(functional.gelu, aten.gelu_backward.default)),
    "relu": (act.relu, from_result(torch.relu, lambda *a: aten.threshold_backward.default(*a, 0))),
    "tanh": (act.tanh, from_result(torch.tanh, aten.tanh_backward.default)),
    "prelu": (
        _with(act.prelu, WEIGHT),
        _with(from_input(aten._prelu_kernel.default, aten._prelu_kernel_backward.default), WEIGHT),
    ),
    "swiglu": (
        _twice(act.swiglu),
        _twice(from_input(lambda a, b: functional.silu(a) * b, _swiglu_bwd)),
    ),
    "softmax": (
        act.softmax,
        from_result(
            lambda x: torch.softmax(x, 1),
            lambda dy, y: torch._softmax_backward_data(dy, y, 1, torch.float32),
        ),
    ),
    "layer_norm": (
        _with(act.layer_norm, WEIGHT, BIAS),
        _with(bare(_layer_norm, _layer_norm_bwd), WEIGHT, BIAS),
    ),
    "cross_entropy": (_added(_with(act.cross_entropy, LABELS)), _added(bare(_loss, _loss_bwd))),
    "tril": (act.tril, bare(lambda x: [torch.tril(x)], torch.tril)),
    "where": (
        lambda x: act.where(MASK, x, 0.5),
        bare(lambda x: [torch.where(MASK, x, 0.5)], lambda dy: torch.where(MASK, dy, 0)),
    ),
    "a formula": (
        _with(act.fuse(lambda x, bias: act.gelu(x + bias)), BIAS),
        _with(from_input(lambda x, bias: functional.gelu(x + bias), _bias_gelu_bwd), BIAS),
    ),
}


def both_passes(link: Any, x: Any, dy: Any) -> None:
    for _ in range(LENGTH):
        x = link(x)
    x.backward(dy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="time the path of a GPU's tensors")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each row")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with stubbed_driver() if options.gpu else nullcontext():
        compare(options.seconds)


def compare(seconds: float) -> None:
    x, dy = torch.rand(SIDE, SIDE, requires_grad=True), torch.ones(SIDE, SIDE)
    print_header("µs for each op", "actkern", "bare", "× bare")
    for title, links in LINKS.items():
        calls = {
            name: partial(both_passes, link, x, dy) for name, link in zip("ab", links, strict=True)
        }
        ours, theirs = interleaved_times(calls, seconds=seconds).values()
        print_row(title, 1e6 * ours / LENGTH, 1e6 * theirs / LENGTH, ours / theirs)


if __name__ == "__main__":
    main()
