"""Tells if a write to one of a formula's arrays could change another, of whatever library."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..arrays.device_array import DeviceArray
from ..arrays.kinds import is_container, is_on_gpu, is_scalar, is_sparse
from ..arrays.overlap import is_same
from ..arrays.tensors import is_fake, is_tensor
from ..calls import plans
from ..containers import torch


def may_overlap(one: Any, other: Any) -> bool:
    if is_scalar(one) or is_scalar(other):
        return False
    if is_fake(one) or is_fake(other):  # PyTorch is tracing, and there are no addresses
        return is_fake(one) and is_fake(other) and one.untyped_storage() is other.untyped_storage()
    first, second = _layout(one), _layout(other)
    if first is None or second is None:  # a container may hold any array
        return one is other or _holds_arrays(one) or _holds_arrays(other)
    try:
        return np.shares_memory(first, second, max_work=1000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def is_same_view(one: Any, other: Any) -> bool:
    first, second = _layout(one), _layout(other)
    return first is not None and second is not None and is_same(first, second)


def are_apart(written: Sequence[int], *arrays: Any) -> bool:
    """Tells if none of the arrays at the `written` positions shares memory with any other."""
    for position in written:
        for other, array in enumerate(arrays):
            if other != position and may_overlap(arrays[position], array):
                return False
    return True


def still_apart(written: Sequence[int], *samples: Any) -> Callable[..., bool]:
    """Gives `are_apart` for later arrays of the same classes as these, which are apart.

    A fingerprint holds every overlap of a call's outputs, and is far quicker to take.
    """
    exactly = partial(are_apart, written)
    if not all(type(x) is np.ndarray or _is_dense_on_host(x) for x in samples):
        return exactly
    view = torch.viewer() if any(map(is_tensor, samples)) else tuple

    def fingerprint(arrays: tuple[Any, ...]) -> bytes | None:
        outputs = view((arrays,))
        return plans.fingerprint(outputs, ()) if outputs else None

    if (expected := fingerprint(samples)) is None:
        return exactly
    return lambda *arrays: fingerprint(arrays) == expected or exactly(*arrays)


def _is_dense_on_host(value: Any) -> bool:
    return is_tensor(value) and value.is_cpu and not is_sparse(value)


def _holds_arrays(value: Any) -> bool:
    return _layout(value) is None and (is_container(value) or is_sparse(value))


def _layout(array: Any) -> np.ndarray | None:
    """Gives an ndarray at the same addresses, whose elements must not be touched."""
    if isinstance(array, np.ndarray):
        return array
    if is_sparse(array):
        return None
    if is_tensor(array):
        size = array.element_size()
        strides = [step * size for step in array.stride()]
        return DeviceArray(
            None, None, array.data_ptr(), array.shape, strides, np.dtype(f"V{size}")
        ).ghost
    if is_on_gpu(array):
        from ..targets.cuda.owners import owner_of  # here, so that the CPU never pays for it

        return owner_of(array).borrow("fuse", array).ghost
    return None
