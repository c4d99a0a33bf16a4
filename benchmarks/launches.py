"""Time the host's part of a repeated call on a GPU, with the driver stubbed out. It needs no GPU.

The tensors are the CPU's, and only claim to be a GPU's. The unit is a CPU `torch.tanh` of the same
16 elements.
"""

from random import random
from unittest.mock import patch

import torch

import actkern as act
from actkern.targets.cuda.runtime import driver
from benchmarks.regression.timing import interleaved_times, print_header, print_row
from tests import gpu_emulation


@act.fuse
def bias_gelu(x: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return act.gelu(x + bias)


def main() -> None:
    if not gpu_emulation.has_real_driver():
        gpu_emulation.install()
    act.relu(0.0, target="cuda")
    context, allocate = driver().cuCtxGetCurrent(), torch.empty_strided
    stubs = {
        driver(): {"cuLaunchKernel": lambda *_: (0,), "cuCtxGetCurrent": lambda: context},
        torch: {"empty_strided": lambda *layout, dtype, device: allocate(*layout, dtype=dtype)},
        torch._C: {"_cuda_getCurrentRawStream": lambda _: 0},
        torch.Tensor: {"is_cuda": True, "is_cpu": False, "get_device": lambda _: 0},
    }
    for owner, members in stubs.items():
        patch.multiple(owner, create=True, **members).start()

    x, y, out = torch.ones(3, 4, 4)
    weight = torch.ones(4)
    calls = {
        "torch.tanh": lambda: torch.tanh(x),
        "tanh": lambda: act.tanh(x),
        "elu, with a fresh alpha and out": lambda: act.elu(x, out, alpha=random()),
        "gelu_bwd": lambda: act.gelu_bwd(y, x),
        "softmax, causal, with a fresh scale": lambda: act.softmax(x, causal=True, scale=random()),
        "tril": lambda: act.tril(x),
        "layer_norm": lambda: act.layer_norm(x, weight, weight),
        "a formula": lambda: bias_gelu(x, weight),
    }
    times = interleaved_times(calls, seconds=2)
    print_header("call", "µs", "units")
    for title, seconds in times.items():
        print_row(title, 1e6 * seconds, seconds / times["torch.tanh"])


if __name__ == "__main__":
    main()
