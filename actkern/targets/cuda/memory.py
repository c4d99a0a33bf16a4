"""Allocation on one GPU, and transfers to and from it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ... import dtypes
from .. import host
from ..device_array import DeviceArray, dense_strides, layout, view
from .owners import Memory, Numba
from .runtime import numba_cuda


def unrepeated(array: Any) -> Any:
    """`array` with each broadcast axis cut down to one element."""
    return view(array, lambda a: a[(*(slice(None if step else 1) for step in a.strides), ...)])


def repeated(array: DeviceArray, model: Any) -> DeviceArray:
    """Undoes ``unrepeated(model)``."""
    steps = zip(array.strides, array.shape, model.shape, strict=True)
    strides = tuple(step if have == want else 0 for step, have, want in steps)
    return replace(array, shape=model.shape, strides=strides)


class DeviceMemory:
    def __init__(self, name: str, owner: Numba) -> None:
        self.name, self.owner = name, owner
        self.log: list[Any] = []  # each allocation, download and launch of this call

    def adopt(self, memory: Memory) -> DeviceArray:
        array, size = DeviceArray(self, *memory), memory.dtype.itemsize
        steps = [
            step for step, extent in zip(array.strides, array.shape, strict=True) if extent > 1
        ]
        is_aligned = not any(number % size for number in (array.address, *steps))
        if dtypes.is_number(array.dtype) and not (array.dtype.isnative and is_aligned):
            raise ValueError(f"{self.name}: a GPU array must be aligned, and in native byte order")
        return array

    def allocate(
        self, shape: Sequence[int], dtype: np.dtype, like: Sequence[Any] = (), order: Any = "K"
    ) -> DeviceArray:
        """An array laid out as a ufunc would lay out its result for the inputs `like`."""
        shape = tuple(shape)
        strides = dense_strides(shape, dtype.itemsize, _outermost_first(shape, like, order.upper()))
        native = self.owner.empty(shape, strides, dtype)
        self.log.append(id(native))
        return DeviceArray(self, *self.owner.memory_of(self.name, native))

    def upload(self, array: Any) -> DeviceArray:
        if isinstance(array, DeviceArray):
            return array
        source = unrepeated(array)
        if _has_gaps(source) or not (source.flags.aligned and source.dtype.isnative):
            source = source.astype(dtypes.native(source.dtype))
        low, high = byte_bounds(source)
        block = self.allocate((high - low if source.size else 0,), np.dtype("u1"))
        if block.size:
            # From pageable memory, this returns once the driver has taken its copy.
            self._driver.cuMemcpyHtoDAsync(block.address, low, block.size, self.owner.stream)
        address = block.address + source.ctypes.data - low
        mirror = DeviceArray(
            self, address, source.shape, source.strides, source.dtype, block.native
        )
        return repeated(mirror, array)

    def download(self, array: DeviceArray) -> np.ndarray:
        """A host array with the same strides, unless those have gaps."""
        self.log.append("download")
        is_writeable = array.writeable
        if array.inspect(_has_gaps):
            array = repeated(unrepeated(array).astype(array.dtype), array)
        if not array.size:
            return np.empty(array.shape, array.dtype)
        low, high = array.inspect(byte_bounds)
        block = np.empty(high - low, np.uint8)
        self._driver.cuMemcpyDtoHAsync(block.ctypes.data, low, block.size, self.owner.stream)
        self._driver.cuStreamSynchronize(self.owner.stream)
        result = np.ndarray(array.shape, array.dtype, block, array.address - low, array.strides)
        result.flags.writeable = is_writeable
        return result

    @property
    def _driver(self) -> Any:
        return numba_cuda().cudadrv.driver.driver


def _has_gaps(array: np.ndarray) -> bool:
    low, high = byte_bounds(array)
    return high - low > unrepeated(array).nbytes


def _corner(array: Any) -> Any:
    return array[(*[slice(2)] * array.ndim, ...)]


def _outermost_first(shape: tuple[int, ...], like: Sequence[Any], order: str) -> Sequence[int]:
    if order == "A":
        order = "F" if all(array.flags.f_contiguous for array in like) else "C"
    if order == "C" or len(shape) < 2 or (order == "K" and all(a.flags.c_contiguous for a in like)):
        return range(len(shape))
    # NumPy settles it, on a corner of each array. It looks at no element.
    corners = [layout(a, _corner) for a in like]
    model = host.empty([min(extent, 2) for extent in shape], np.dtype("u1"), corners, order)
    return sorted(range(len(shape)), key=lambda axis: -model.strides[axis])
