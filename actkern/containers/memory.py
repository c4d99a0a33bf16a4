"""Lends a function of plain arrays the memory of tensors and of GPU arrays."""

from typing import Any

from ..arrays.kinds import is_on_gpu
from ..arrays.tensors import is_tensor
from ..targets.job import Plan, Values, spread_out
from . import torch


def is_lent(values: Values) -> bool:
    flat = spread_out(values)
    return any(map(is_tensor, flat)) or any(map(is_on_gpu, flat))


def fetched(op: str, value: Any) -> Any:
    """As a plain value on the host."""
    if not is_on_gpu(value):
        return torch.to_numpy(op, value)
    from ..targets.cuda.owners import owner_of

    with (device := owner_of(value)).current():
        return device.download(device.borrow(op, value))


def lend(op: str, run: Plan, values: Values, target: str | None) -> Any:
    """``run(values)``, with the results in the library that the values came from."""
    flat = spread_out(values)
    if any(map(is_on_gpu, flat)):
        from . import gpu  # here, so that the CPU never pays for it

        return gpu.on_device(op, run, values, target)
    return torch.on_views(op, run, values) if any(map(is_tensor, flat)) else run(values)
