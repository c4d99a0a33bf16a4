"""Time a forward and a backward pass through PyTorch's autograd: float32, on one thread."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import actkern as act
from benchmarks.regression.timing import interleaved_times, print_header, print_row

Function = Callable[..., torch.Tensor]
GROUPS, CHANNELS = 32, 128


@act.fuse
def focal_loss(logit: Any, label: Any) -> Any:
    margin = logit * (2 * label - 1)
    return np.mean(-((1 - act.sigmoid(margin)) ** 2) * act.log_sigmoid(margin))


def pytorch_focal_loss(logit: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
    margin = logit * (2 * label - 1)
    return torch.mean(-((1 - torch.sigmoid(margin)) ** 2) * functional.logsigmoid(margin))


@act.fuse
def group_norm_silu(x: Any, weight: Any, bias: Any) -> Any:
    groups = x.reshape(len(x), GROUPS, -1)
    mean, variance = groups.mean(-1, keepdim=True), groups.var(-1, keepdim=True, correction=0)
    standard = ((groups - mean) * torch.rsqrt(variance + 1e-5)).reshape(x.shape)
    return functional.silu(standard * weight[:, None, None] + bias[:, None, None])


@act.fuse
def batch_norm_relu(x: Any, weight: Any, bias: Any) -> Any:
    mean, variance = x.mean((0, 2, 3), keepdim=True), x.var((0, 2, 3), keepdim=True, correction=0)
    standard = (x - mean) * torch.rsqrt(variance + 1e-5)
    return torch.relu(standard * weight[:, None, None] + bias[:, None, None])


def pytorch_group_norm_silu(x: Any, weight: Any, bias: Any) -> Any:
    return functional.silu(functional.group_norm(x, GROUPS, weight, bias))


def pytorch_batch_norm_relu(x: Any, weight: Any, bias: Any) -> Any:
    return torch.relu(functional.batch_norm(x, None, None, weight, bias, training=True))


def flat(size: int) -> tuple[torch.Tensor, ...]:
    return ((2 * torch.randn(size)).requires_grad_(),)


def with_signs(size: int) -> tuple[torch.Tensor, ...]:
    return *flat(size), torch.rand(size).round()


def with_weights(length: int, size: int) -> tuple[torch.Tensor, ...]:
    shapes = (size // length, length), (length,), (length,)
    return tuple(torch.randn(shape, requires_grad=True) for shape in shapes)


def with_labels(length: int, size: int) -> tuple[torch.Tensor, ...]:
    rows = max(size // length, 1)
    return torch.randn(rows, length, requires_grad=True), torch.randint(length, (rows,))


def images(size: int, layout: Any = torch.contiguous_format) -> tuple[torch.Tensor, ...]:
    side = round((size / (8 * CHANNELS)) ** 0.5)
    x = torch.randn(8, CHANNELS, side, side).contiguous(memory_format=layout)
    return tuple(tensor.requires_grad_() for tensor in (x, *torch.randn(2, CHANNELS)))


images_with_channels_last = partial(images, layout=torch.channels_last)

# Each has actkern's function, PyTorch's, and what makes operands of so many elements.
PROBLEMS: dict[str, tuple[Function, Function, Callable[[int], Any]]] = {
    "GELU": (act.gelu, lambda x: functional.gelu(x), flat),
    "Mish": (act.mish, lambda x: functional.mish(x), flat),
    "focal loss": (focal_loss, pytorch_focal_loss, with_signs),
    "group norm, SiLU": (group_norm_silu, pytorch_group_norm_silu, images),
    "group norm, SiLU, channels last": (
        group_norm_silu,
        pytorch_group_norm_silu,
        images_with_channels_last,
    ),
    "batch norm, ReLU": (batch_norm_relu, pytorch_batch_norm_relu, images),
    "batch norm, ReLU, channels last": (
        batch_norm_relu,
        pytorch_batch_norm_relu,
        images_with_channels_last,
    ),
}
for _length in (64, 768, 4096):
    PROBLEMS[f"layer_norm, rows of {_length}"] = (
        act.layer_norm,
        lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        partial(with_weights, _length),
    )
for _length in (10, 1000, 50257):
    PROBLEMS[f"cross_entropy, rows of {_length}"] = (
        act.cross_entropy,
        lambda logits, labels: functional.cross_entropy(logits, labels),
        partial(with_labels, _length),
    )


def measure(title: str, size: int, seconds: float) -> dict[str, float]:
    ours, theirs, make_operands = PROBLEMS[title]
    operands = make_operands(size)
    leaves = [operand for operand in operands if operand.requires_grad]
    dy = torch.randn_like(theirs(*operands))

    def step(function: Function) -> Any:
        return torch.autograd.grad(function(*operands), leaves, dy)

    torch.compiler.reset()
    engines = {"actkern": ours, "eager": theirs, "compiled": torch.compile(theirs, dynamic=False)}
    for function in engines.values():
        torch.testing.assert_close(step(function), step(theirs), rtol=1e-3, atol=1e-3)
    return interleaved_times({k: partial(step, f) for k, f in engines.items()}, seconds=seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="for each row")
    parser.add_argument("--only", default="", help="the rows whose titles hold this")
    parser.add_argument("--sizes", type=int, nargs="+", default=[2**20, 2**14])
    options = parser.parse_args()
    torch.manual_seed(0)  # an element at the ReLU's corner could round to either side
    act.set_num_threads(1)
    torch.set_num_threads(1)
    print_header("µs", "elements", "actkern", "eager", "torch.compile", "× eager", "× compiled")
    for title in (title for title in PROBLEMS if options.only in title):
        for size in options.sizes:
            ours, *others = measure(title, size, options.seconds).values()
            times = (f"{1e6 * each:.0f}" for each in (ours, *others))
            print_row(title, f"{size:,}", *times, *(each / ours for each in others))


if __name__ == "__main__":
    main()
