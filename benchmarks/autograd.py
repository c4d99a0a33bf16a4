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


PROBLEMS: dict[str, tuple[Function, Function]] = {
    "GELU": (act.gelu, lambda x: functional.gelu(x)),
    "Mish": (act.mish, lambda x: functional.mish(x)),
    "focal loss": (focal_loss, pytorch_focal_loss),
}


def measure(title: str, size: int, seconds: float) -> dict[str, float]:
    ours, theirs = PROBLEMS[title]
    x = (2 * torch.randn(size)).requires_grad_()
    operands = (x, torch.rand(size).round()) if theirs is pytorch_focal_loss else (x,)
    dy = torch.randn_like(theirs(*operands))

    def step(function: Function) -> Any:
        return torch.autograd.grad(function(*operands), x, dy)

    torch.compiler.reset()
    engines = {"actkern": ours, "eager": theirs, "compiled": torch.compile(theirs, dynamic=False)}
    for function in engines.values():
        torch.testing.assert_close(step(function), step(theirs))
    return interleaved_times({k: partial(step, f) for k, f in engines.items()}, seconds=seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="for each row")
    options = parser.parse_args()
    act.set_num_threads(1)
    torch.set_num_threads(1)
    print_header("µs", "elements", "actkern", "eager", "torch.compile", "× eager", "× compiled")
    for title in PROBLEMS:
        for size in (2**20, 2**14):
            ours, *others = measure(title, size, options.seconds).values()
            times = (f"{1e6 * each:.0f}" for each in (ours, *others))
            print_row(title, f"{size:,}", *times, *(each / ours for each in others))


if __name__ == "__main__":
    main()
