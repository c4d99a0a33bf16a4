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


@act.fuse
def focal_loss(logit: Any, label: Any) -> Any:
    margin = logit * (2 * label - 1)
    return np.mean(-((1 - act.sigmoid(margin)) ** 2) * act.log_sigmoid(margin))


def pytorch_focal_loss(logit: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
    margin = logit * (2 * label - 1)
    return torch.mean(-((1 - torch.sigmoid(margin)) ** 2) * functional.logsigmoid(margin))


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


# Each has actkern's function, PyTorch's, and what makes operands of so many elements.
PROBLEMS: dict[str, tuple[Function, Function, Callable[[int], Any]]] = {
    "GELU": (act.gelu, lambda x: functional.gelu(x), flat),
    "Mish": (act.mish, lambda x: functional.mish(x), flat),
    "focal loss": (focal_loss, pytorch_focal_loss, with_signs),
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
