"""The emulator in an H100's place, with PyTorch's tensors on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
import torch
from torch import Tensor, float32

from actkern.calls import plans
from benchmarks.gpu_cases import Tensors
from tests import gpu_emulation
from tests.gpu_emulation import GPU
from tests.gpu_emulation.stand_ins import install_torch

MULTIPROCESSORS = 132


@dataclass
class EmulatedTensors(Tensors):
    has_values: bool = True

    def normal(self, *shape: int, dtype: torch.dtype = float32) -> Tensor:
        strides = torch.empty(shape, device="meta").stride()
        tensor = torch._C._dynamo.guards._empty_strided_cuda(shape, strides, dtype)
        if self.has_values:  # repeated, since drawing them all would take longer than the count
            period = torch.randn(min(tensor.numel(), 32749)).to(dtype)
            for part in tensor.view(-1).split(len(period)):
                part.copy_(period[: len(part)])
        return tensor


@contextmanager
def emulated_h100() -> Iterator[GPU]:
    """Meanwhile, tensors can be on the emulator, which has as many multiprocessors as an H100."""
    gpu = gpu_emulation.install()
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(gpu, "multiprocessors", MULTIPROCESSORS)
        install_torch(gpu, patches)
        try:
            yield gpu
        finally:
            plans.PLANS.clear()
