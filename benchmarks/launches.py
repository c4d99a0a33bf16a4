"""Time the host's part of a repeated call on a GPU, with the driver stubbed out. It needs no GPU.

The tensors are the CPU's, and only claim to be a GPU's. The unit is a CPU `torch.tanh` of the same
16 elements. A step is a launch, an allocation or a clearing of memory. For a call of several
kernels, the last column is what it costs beyond `tanh`, which takes two, for each further step.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from random import random
from typing import Any
from unittest.mock import Mock, patch

import torch

import actkern as act
from actkern.calls import plans
from actkern.targets.cuda import launcher
from actkern.targets.cuda.runtime import check, driver
from benchmarks.regression.timing import interleaved_times, print_header, print_row
from tests import gpu_emulation


@contextmanager
def stubbed_driver(on_step: Callable[[], Any] | None = None) -> Iterator[None]:
    """Meanwhile, every tensor claims to be on a GPU, and a launch does nothing.

    PyTorch's own kernels still run on the CPU. `on_step` is called for each of actkern's steps.
    """
    if not gpu_emulation.has_real_driver():
        gpu_emulation.install()
    act.relu(0.0, target="cuda")
    context, guards = driver().cuCtxGetCurrent(), torch._C._dynamo.guards

    def counted(function: Callable[..., Any]) -> Callable[..., Any]:
        return (lambda *arguments: on_step() and function(*arguments)) if on_step else function

    succeed = counted(lambda *_: (0,))
    calls = {"cuLaunchKernel": succeed, "cuMemsetD8Async": succeed}
    stubs = {
        driver(): {**calls, "cuCtxGetCurrent": lambda: context},
        launcher: {"check": check},  # less the emulator's wrapper
        guards: {"_empty_strided_cuda": counted(guards._empty_strided_cpu)},
        torch.cuda: {"device": nullcontext},
        torch._C: {"_cuda_getCurrentRawStream": lambda _: 0, "_cuda_getDevice": lambda: 0},
        torch.Tensor: {"is_cuda": True, "is_cpu": False, "get_device": lambda _: 0},
    }
    with ExitStack() as stack:
        for owner, members in stubs.items():
            stack.enter_context(patch.multiple(owner, create=True, **members))
        plans.PLANS.clear()  # a plan holds on to the functions that it calls
        stack.callback(plans.PLANS.clear)
        yield


@act.fuse
def bias_gelu(x: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return act.gelu(x + bias)


@act.fuse
def over_its_norm(x: torch.Tensor) -> torch.Tensor:
    return x / (x * x).sum() ** 0.5


def main() -> None:
    x, y, out = torch.ones(3, 4, 4)
    weight, labels = torch.ones(4), torch.arange(4)
    one_kernel = {
        "tanh": lambda: act.tanh(x),
        "elu, with a fresh alpha and out": lambda: act.elu(x, out, alpha=random()),
        "gelu_bwd": lambda: act.gelu_bwd(y, x),
        "softmax, causal, with a fresh scale": lambda: act.softmax(x, causal=True, scale=random()),
        "tril": lambda: act.tril(x),
        "layer_norm": lambda: act.layer_norm(x, weight, weight),
        "a formula": lambda: bias_gelu(x, weight),
    }
    several = {
        "layer_norm_bwd": lambda: act.layer_norm_bwd(y, x, weight),
        "cross_entropy": lambda: act.cross_entropy(x, labels),
        "a formula of several stages": lambda: over_its_norm(x),
    }
    calls, steps, step = one_kernel | several, {}, Mock()
    with stubbed_driver(step):
        for title, call in calls.items():
            step.reset_mock()
            call()
            steps[title] = step.call_count
    with stubbed_driver():
        times = interleaved_times({"torch.tanh": lambda: torch.tanh(x), **calls}, seconds=2)
    unit = times["torch.tanh"]
    print_header("call", "steps", "µs", "units", "units for each further step")
    print_row("torch.tanh", "", 1e6 * unit, 1.0, "")
    for title in calls:
        further = ""
        if title in several:
            further = (times[title] - times["tanh"]) / (steps[title] - steps["tanh"]) / unit
        print_row(title, str(steps[title]), 1e6 * times[title], times[title] / unit, further)


if __name__ == "__main__":
    main()
