"""Time both passes of each module of `actkern.nn` beside PyTorch's: float32, on one thread."""

import argparse
from functools import partial

import torch

import actkern as act
from actkern.nn.modules import OURS
from benchmarks.regression.timing import interleaved_times, print_header, print_row

ROW = 1024
ARGUMENTS = {name: [ROW] for name in ("LayerNorm", "RMSNorm", "PReLU")}
ARGUMENTS |= {name: [-1] for name in ("Softmax", "Softmin", "LogSoftmax")}


def measure(theirs: type, size: int, seconds: float) -> dict[str, float]:
    name, rows = theirs.__name__, size // ROW
    shape = (size // 16384, 16, 32, 32) if name == "Softmax2d" else (rows, ROW)
    x = (2 * torch.randn(shape)).requires_grad_()
    operands = [x, torch.randint(ROW, (rows,))] if name == "CrossEntropyLoss" else [x]
    modules = {"actkern": OURS[theirs], "PyTorch": theirs}
    modules = {engine: kind(*ARGUMENTS.get(name, [])) for engine, kind in modules.items()}
    dy = torch.randn_like(modules["PyTorch"](*operands))

    def step(module: torch.nn.Module) -> tuple[torch.Tensor, ...]:
        return torch.autograd.grad(module(*operands), [x, *module.parameters()], dy)

    torch.testing.assert_close(*map(step, modules.values()), rtol=1e-3, atol=1e-3)
    steps = {engine: partial(step, module) for engine, module in modules.items()}
    return interleaved_times(steps, seconds=seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each module")
    parser.add_argument("--size", type=int, default=2**20, help="in elements")
    parser.add_argument("--only", nargs="+", help="these modules")
    options = parser.parse_args()
    act.set_num_threads(1)
    torch.set_num_threads(1)
    print_header("µs", "actkern", "PyTorch", "lead")
    for theirs in OURS:
        if options.only is None or theirs.__name__ in options.only:
            ours, other = measure(theirs, options.size, options.seconds).values()
            print_row(theirs.__name__, f"{1e6 * ours:.0f}", f"{1e6 * other:.0f}", other / ours)


if __name__ == "__main__":
    main()
