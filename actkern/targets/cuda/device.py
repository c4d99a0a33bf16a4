"""Memory on one GPU, and transfers to and from it, in the order of one stream."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ... import dtypes
from ...arrays.device_array import DeviceArray, broadcast, dense_strides, unrepeated
from .runtime import check, driver, numba_cuda

Shape = tuple[int, ...]
Allocator = Callable[[], tuple[Any, int]]  # gives a new array of the library's, and its address


@dataclass
class Device:
    """Each library that owns GPU arrays has a subclass, so that work uses its stream and pool."""

    gpu: int
    stream: int = 0

    def borrow(self, op: str, array: Any) -> DeviceArray:
        raise NotImplementedError

    def allocator(self, shape: Shape, strides: Shape, dtype: np.dtype) -> Allocator:
        raise NotImplementedError

    def present_stream(self) -> int:
        """The one that its library would use now."""
        return self.stream

    def empty(self, shape: Shape, strides: Shape, dtype: np.dtype) -> DeviceArray:
        return DeviceArray(self, *self.allocator(shape, strides, dtype)(), shape, strides, dtype)

    def streams_of_results(self) -> set[int]:
        """Any other that the owner will take a result to be ready on."""
        return set()

    def current(self) -> AbstractContextManager[Any]:
        """Within it, the driver's calls go to this GPU."""
        return nullcontext() if self.is_current() else numba_cuda().gpus[self.gpu]

    def is_current(self) -> bool:
        return int(check(driver().cuCtxGetCurrent())) == _primary_context(self.gpu)

    def make_wait(self, stream: int, earlier: int) -> None:
        """The host does not wait."""
        cuda = numba_cuda()
        event = cuda.event(timing=False)
        event.record(cuda.external_stream(earlier))
        event.wait(cuda.external_stream(stream))

    def empty_like(self, array: Any, dtype: np.dtype) -> DeviceArray:
        order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        return self.empty(array.shape, dense_strides(array.shape, dtype.itemsize, order), dtype)

    def zeros(self, shape: Shape, dtype: np.dtype) -> DeviceArray:
        self.clear(array := self.empty(shape, dense_strides(shape, dtype.itemsize), dtype))
        return array

    def clear(self, array: DeviceArray) -> None:
        if array.size:
            check(driver().cuMemsetD8Async(array.address, 0, array.nbytes, self.stream))

    def upload(self, array: np.ndarray) -> DeviceArray:
        source = unrepeated(array)
        if has_gaps(source) or not (source.flags.aligned and source.dtype.isnative):
            source = source.astype(dtypes.native(source.dtype))
        low, high = byte_bounds(source)
        block = self.empty((high - low if source.size else 0,), (1,), np.dtype("u1"))
        if block.size:
            # From pageable memory, this returns once the driver has taken its copy.
            check(driver().cuMemcpyHtoDAsync(block.address, low, block.size, self.stream))
        address = block.address + source.ctypes.data - low
        mirror = DeviceArray(
            self, block.native, address, source.shape, source.strides, source.dtype
        )
        return broadcast(mirror, array.shape)

    def download(self, array: DeviceArray) -> np.ndarray:
        """A host array with the same strides. Any gaps between its elements are fetched too."""
        if not array.size:
            return np.empty(array.shape, array.dtype)
        low, high = byte_bounds(array.ghost)
        block = np.empty(high - low, np.uint8)
        result = np.ndarray(array.shape, array.dtype, block, array.address - low, array.strides)
        check(driver().cuMemcpyDtoHAsync(block.ctypes.data, low, block.size, self.stream))
        check(driver().cuStreamSynchronize(self.stream))
        result.flags.writeable = array.flags.writeable
        return result


@cache
def _primary_context(gpu: int) -> int:
    with numba_cuda().gpus[gpu]:
        return int(check(driver().cuCtxGetCurrent()))


def has_gaps(array: np.ndarray) -> bool:
    low, high = byte_bounds(array)
    return high - low > unrepeated(array).nbytes
