"""tril, triu and the diagonal of a sparse matrix."""

from typing import Any

import numpy as np

from ..arrays import tensors
from ..arrays.kinds import is_on_gpu
from ..calls import checks
from ..containers import torch
from ..targets.choice import require
from .device_pattern import DevicePattern
from .entries import canonical, check_out, finish, gather
from .libraries import as_matrix, glance
from .pattern import Entries


def triangle(name: str, x: Any, k: int, out: Any, lower: bool, target: Any) -> Any:
    """Duplicates stay as they are: both are kept or neither, so there is no need to sort."""
    check_out(name, out, x)
    reach = max(x.shape, default=0)
    low, high = (-reach, k) if lower else (k, reach)
    if tensors.needs_grad(x):
        from . import autograd  # here, since it imports PyTorch

        tensors.check_no_out(name, out)
        entries = autograd.followed_entries(name, x, lambda x: _band(name, x, low, high, target))
        return autograd.assembled(name, x, entries, entries.values)
    entries = _band(name, x, low, high, target)
    return finish(name, x, entries, entries.values, out)


def diagonal_values(x: Any, offset: int, target: Any) -> Any:
    def diagonal(x: Any) -> Entries:
        return canonical("trace", _band("trace", x, offset, offset, target))

    if tensors.needs_grad(x):
        from . import autograd  # here, since it imports PyTorch

        return autograd.followed_entries("trace", x, diagonal).values
    return diagonal(x).values


def _band(name: str, x: Any, low: int, high: int, target: Any) -> Entries:
    require(name, target)
    reach = max(x.shape, default=0)
    low, high = (min(max(end, -reach), reach) for end in (low, high))
    early: Any = glance(name, x)
    is_matrix = early and len(early.pattern.shape) == 2
    selection = early.pattern.in_band(low, high) if is_matrix else None
    pattern, values, _ = as_matrix(name, x)
    dtype = tensors.numpy_type(name, values.dtype)
    checks.check_number(name, "x", np.empty(0, dtype))
    if dtype.itemsize <= 8 and not is_on_gpu(values):  # the values can travel as integers
        plain = torch.to_numpy(name, values)
        bits = np.require(plain, requirements=["C", "A"]).view(f"u{plain.itemsize}")
        band, kept = pattern.band(low, high, bits)
        kept = kept.view(plain.dtype)
        return Entries(band, kept if plain is values else torch.from_numpy(kept), False)
    if isinstance(pattern, DevicePattern):
        band, places = pattern.selected(selection or pattern.in_band(low, high))
    else:
        band, places = pattern.band(low, high, np.arange(pattern.count))
    return Entries(band, gather(name, values, (places,)), is_borrowed=False)
