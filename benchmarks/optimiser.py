"""AdamW over many small parameters, as a fused function that is called once for each of them.

The lead is the time of ``torch.optim.AdamW(fused=True).step()`` over actkern's, on one thread.
The step's number and the learning rate are new in every step.
"""

import argparse
from collections.abc import Callable
from itertools import count

import numpy as np
import torch

import actkern as act
from benchmarks.regression.timing import Call, interleaved_times, print_header, print_row

PARAMETERS = 240
BETA1, BETA2, EPS, DECAY = 0.9, 0.999, 1e-8, 0.01
SHAPES = {
    "64 to 4,096": [(64,), (128,), (256,), (768,), (16, 64), (32, 48), (3, 3, 16, 16), (64, 64)],
    "64": [(64,)],
    "4,096": [(64, 64)],
    "32,768": [(128, 256)],
}


@act.fuse
def returning(p, m, v, grad, step, lr, beta1, beta2, eps, decay):
    m = beta1 * m + (1 - beta1) * grad
    v = beta2 * v + (1 - beta2) * grad**2
    m_hat, v_hat = m / (1 - beta1**step), v / (1 - beta2**step)
    return p - lr * (m_hat / (v_hat**0.5 + eps) + decay * p), m, v


@act.fuse
def by_operators(p, m, v, grad, step, lr, beta1, beta2, eps, decay):
    m *= beta1
    m += (1 - beta1) * grad
    v *= beta2
    v += (1 - beta2) * grad**2
    p *= 1 - lr * decay
    p -= lr / (1 - beta1**step) * m / ((v / (1 - beta2**step)) ** 0.5 + eps)


@act.fuse
def by_methods(p, m, v, grad, step, lr, beta1, beta2, eps, decay):
    p.mul_(1 - lr * decay)
    m.lerp_(grad, 1 - beta1)
    v.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
    denominator = (v.sqrt() / (1 - beta2**step) ** 0.5).add_(eps)
    p.addcdiv_(m, denominator, value=-lr / (1 - beta1**step))


def _rate(step: int) -> float:
    return 1e-3 / (1 + step / 1000)


def _parameters(shapes: list[tuple[int, ...]]) -> list[torch.nn.Parameter]:
    torch.manual_seed(0)
    parameters = [
        torch.nn.Parameter(torch.randn(shapes[i % len(shapes)])) for i in range(PARAMETERS)
    ]
    for p in parameters:
        p.grad = torch.randn_like(p)
    return parameters


def _by_pytorch(parameters: list[torch.nn.Parameter]) -> Call:
    optimiser = torch.optim.AdamW(parameters, 0, (BETA1, BETA2), EPS, DECAY, fused=True)
    steps = count(1)

    def take_step() -> None:
        optimiser.param_groups[0]["lr"] = _rate(next(steps))
        optimiser.step()

    return take_step


def _by_formula(formula: Callable, parameters: list[torch.nn.Parameter], on_numpy: bool) -> Call:
    states = [(p, torch.zeros_like(p), torch.zeros_like(p), p.grad) for p in parameters]
    if on_numpy:
        states = [tuple(tensor.detach().numpy() for tensor in state) for state in states]
    steps = count(1)

    @torch.no_grad()
    def take_step() -> None:
        lr = _rate(step := next(steps))
        if formula is returning:
            for p, m, v, grad in states:
                formula(p, m, v, grad, step, lr, BETA1, BETA2, EPS, DECAY, out=(p, m, v))
        else:
            for p, m, v, grad in states:
                formula(p, m, v, grad, step, lr, BETA1, BETA2, EPS, DECAY)

    return take_step


WAYS = {
    "`out=`": (returning, False),
    "`*=`": (by_operators, False),
    "`addcdiv_`": (by_methods, False),
    "NumPy, `out=`": (returning, True),
    "NumPy, `*=`": (by_operators, True),
}


def checked_steps(shapes: list[tuple[int, ...]]) -> dict[str, Call]:
    """Gives PyTorch's step and then each of ours, which must first agree with it."""
    expected = _parameters(shapes)
    steps = {"PyTorch": _by_pytorch(expected)}
    for _ in range(3):
        steps["PyTorch"]()
    for label, (formula, on_numpy) in WAYS.items():
        parameters = _parameters(shapes)
        steps[label] = _by_formula(formula, parameters, on_numpy)
        for _ in range(3):
            steps[label]()
        for ours, theirs in zip(parameters, expected, strict=True):
            np.testing.assert_allclose(ours.detach(), theirs.detach(), 1e-5, 1e-6, err_msg=label)
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2.0, help="for each row")
    options = parser.parse_args()
    act.set_num_threads(1)
    torch.set_num_threads(1)

    print_header("elements", "PyTorch, µs for each", *(f"lead, {label}" for label in WAYS))
    for label, shapes in SHAPES.items():
        peer, *ours = interleaved_times(checked_steps(shapes), seconds=options.seconds).values()
        print_row(label, 1e6 * peer / PARAMETERS, *(peer / time for time in ours))


if __name__ == "__main__":
    main()
