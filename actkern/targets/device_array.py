"""GPU memory with a shape: as much of an ndarray as the checks and the choice of kernel need."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from types import SimpleNamespace
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class DeviceArray:
    device: Any
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype
    native: Any  # the other library's array, which owns the memory
    writeable: bool = True

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @cached_property
    def flags(self) -> Any:
        return self.inspect(lambda array: array.flags)

    def inspect(self, question: Callable[[np.ndarray], Any]) -> Any:
        """Ask NumPy about the layout. `question` must never touch an element: they are not here."""
        interface = {
            "version": 3,
            "data": (self.address or 1, not self.writeable),  # NumPy refuses a null pointer
            "shape": self.shape,
            "strides": self.strides,
            "typestr": f"|V{self.dtype.itemsize}",
        }
        return question(np.asarray(SimpleNamespace(__array_interface__=interface)).view(self.dtype))

    def fill(self, value: float) -> None:
        self.device.copy(np.asarray(value, self.dtype), self)

    def astype(self, dtype: np.dtype) -> "DeviceArray":
        result: DeviceArray = self.device.allocate(self.shape, dtype, [self])
        self.device.copy(self, result)
        return result

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.device.download(self), dtype)


def layout(array: Any, question: Callable[[np.ndarray], Any]) -> Any:
    """Ask `question`, which looks at no element, of an array in either memory."""
    return array.inspect(question) if isinstance(array, DeviceArray) else question(array)


def view(array: Any, rearrange: Callable[[np.ndarray], np.ndarray]) -> Any:
    """A view of an array in either memory. `rearrange` must never copy."""
    if not isinstance(array, DeviceArray):
        return rearrange(array)

    def describe(ghost: np.ndarray) -> DeviceArray:
        new = rearrange(ghost)
        return replace(
            array, address=new.ctypes.data, shape=new.shape, strides=new.strides, dtype=new.dtype
        )

    return array.inspect(describe)


def dense_strides(
    shape: Sequence[int], itemsize: int, outermost_first: Sequence[int] | None = None
) -> tuple[int, ...]:
    strides = [0] * len(shape)
    for axis in reversed(outermost_first or range(len(shape))):
        strides[axis], itemsize = itemsize, itemsize * max(shape[axis], 1)
    return tuple(strides)


def as_array(value: Any) -> Any:
    return value if isinstance(value, DeviceArray) else np.asarray(value)
