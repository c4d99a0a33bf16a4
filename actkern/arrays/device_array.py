"""GPU memory with a shape: as much of an ndarray as planning a call needs."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

# NumPy refuses a null pointer, so this starts at the first aligned address after it.
ORIGIN = 16
ALL_MEMORY = memoryview((ctypes.c_char * 2**62).from_address(ORIGIN))
LAYOUT = {"shape", "strides", "dtype", "ndim", "size", "itemsize", "nbytes", "flags"}


class DeviceArray:
    """Its `ghost` is an ndarray at the same address. No element of that may ever be touched."""

    __slots__ = ("address", "device", "ghost", "native")

    def __init__(
        self,
        device: Any,
        native: Any,  # the other library's array, which owns the memory
        address: int,
        shape: Sequence[int],
        strides: Sequence[int],
        dtype: np.dtype,
        writeable: bool = True,
    ) -> None:
        self.device, self.native, self.address = device, native, address
        self.ghost = np.ndarray(shape, dtype, ALL_MEMORY, (address or 2**32) - ORIGIN, strides)
        if not writeable:
            self.ghost.flags.writeable = False

    def __getattr__(self, name: str) -> Any:
        if name in LAYOUT:
            return getattr(self.ghost, name)
        raise AttributeError(name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.device.download(self), dtype)


def layout(array: Any) -> Any:
    """An ndarray to ask about an array in either memory, so long as no element is touched."""
    return array.ghost if type(array) is DeviceArray else array


def view(array: Any, rearrange: Callable[[np.ndarray], np.ndarray]) -> Any:
    """A view of an array in either memory. `rearrange` must never copy."""
    if type(array) is not DeviceArray:
        return rearrange(array)
    new = rearrange(array.ghost)
    geometry = new.ctypes.data, new.shape, new.strides, new.dtype, array.flags.writeable
    return DeviceArray(array.device, array.native, *geometry)


def dense_strides(
    shape: Sequence[int], itemsize: int, outermost_first: Sequence[int] | None = None
) -> tuple[int, ...]:
    strides = [0] * len(shape)
    for axis in reversed(outermost_first or range(len(shape))):
        strides[axis], itemsize = itemsize, itemsize * max(shape[axis], 1)
    return tuple(strides)


def unrepeated(array: Any) -> Any:
    """`array` with each broadcast axis cut down to one element."""
    return view(array, lambda a: a[(*(slice(None if step else 1) for step in a.strides), ...)])


def broadcast(array: Any, shape: tuple[int, ...]) -> Any:
    return array if array.shape == shape else view(array, lambda a: np.broadcast_to(a, shape))


def is_array(value: Any) -> bool:
    return type(value) in (np.ndarray, DeviceArray)
