"""Memory on one GPU, and transfers to and from it, in the order of one stream."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ... import dtypes
from ...arrays.device_array import DeviceArray, broadcast, dense_strides, unrepeated
from ..steps import Layout
from .runtime import check, driver, numba_cuda

Shape = tuple[int, ...]
BYTE = np.dtype("u1")
LEGACY_STREAM = (0, 1)  # its two handles
UPLOAD = "it copies from the host; put each list on the GPU first"
DOWNLOAD = "it waits for the GPU, or looks at values on the host"
NO_POOL = "it needs memory of its own, which only PyTorch keeps for a graph"


@dataclass
class Device:
    """Each library that owns GPU arrays has a subclass, so that work uses its stream and pool."""

    gpu: int
    stream: int = 0
    adopted: int = field(default=0, init=False)  # how many new arrays this call has seen

    def borrow(self, op: str, array: Any) -> DeviceArray:
        raise NotImplementedError

    def allocator(self, layout: Layout) -> Callable[[], Any]:
        """Gives what makes such an array of the library's, while this device is `current`."""
        raise NotImplementedError

    def address_reader(self) -> Callable[[Any], int]:
        """Gives what finds the address of one of the library's arrays."""
        raise NotImplementedError

    def sorting_order(self, keys: DeviceArray) -> DeviceArray:
        """Has the library sort a whole vector of its own. Equal keys keep their order."""
        raise NotImplementedError

    def nonzero(self, flags: DeviceArray, count: int) -> DeviceArray:
        """Has the library list the `count` set places of a vector of its own, with no wait."""
        raise NotImplementedError

    def duplicate(self, array: Any) -> Any:
        """Has the library copy one of its arrays."""
        raise NotImplementedError

    def refuse_capture(self) -> None:
        refuse_capture(DOWNLOAD, self.stream)

    def can_capture(self, has_temporaries: bool) -> bool:
        """Will the memory that a call allocates still be its own when a graph replays it?"""
        return False

    def adopt(self, array: Any, layout: Layout) -> DeviceArray:
        """Takes an array that an `allocator` has made."""
        self.adopted += 1
        return DeviceArray(self, array, self.address_reader()(array), *layout)

    def handed_over(self, result: DeviceArray) -> Any:
        """Gives a call's result as the caller is to have it."""
        return result.native

    def empty(self, shape: Shape, strides: Shape, dtype: np.dtype) -> DeviceArray:
        if not self.can_capture(has_temporaries=True):
            refuse_capture(NO_POOL, self.stream)
        layout = Layout(shape, strides, dtype)
        with self.current():
            return self.adopt(self.allocator(layout)(), layout)

    def streams_of_results(self) -> set[int]:
        """Any other that the owner will take a result to be ready on."""
        return set()

    def current(self) -> AbstractContextManager[Any]:
        """Within it, the driver's calls go to this GPU."""
        return nullcontext() if Device.is_current(self) else numba_cuda().gpus[self.gpu]

    def is_current(self) -> bool:
        return current_context() == primary_context(self.gpu)

    def make_wait(self, stream: int, earlier: int) -> None:
        """The host does not wait."""
        cuda = numba_cuda()
        event = cuda.event(timing=False)
        event.record(cuda.external_stream(earlier))
        event.wait(cuda.external_stream(stream))

    def empty_like(self, array: Any, dtype: np.dtype) -> DeviceArray:
        order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        return self.empty(array.shape, dense_strides(array.shape, dtype.itemsize, order), dtype)

    def upload(self, array: np.ndarray) -> DeviceArray:
        source = unrepeated(array)
        if has_gaps(source) or not (source.flags.aligned and source.dtype.isnative):
            source = source.astype(dtypes.native(source.dtype))
        low, high = byte_bounds(source)
        block = self.empty((high - low if source.size else 0,), (1,), BYTE)
        self._send(low, block)
        address = block.address + source.ctypes.data - low
        mirror = DeviceArray(
            self, block.native, address, source.shape, source.strides, source.dtype
        )
        return broadcast(mirror, array.shape)

    def mirror(self, array: Any) -> DeviceArray:
        """Gives an array for work on this stream. One that is on the GPU already is not copied."""
        if type(array) is not DeviceArray:
            return self.upload(array)
        return DeviceArray(
            self, array.native, array.address, array.shape, array.strides, array.dtype
        )

    def fill(self, mirror: DeviceArray, array: np.ndarray) -> None:
        """Copies a host array to one of its shape and type that is in C order."""
        source = np.ascontiguousarray(array, mirror.dtype)
        self._send(source.ctypes.data, mirror)

    def download(self, array: DeviceArray) -> np.ndarray:
        """Gives a host array with the same strides. Any gaps between elements are fetched too."""
        if not array.size:
            return np.empty(array.shape, array.dtype)
        low, high = byte_bounds(array.ghost)
        block = np.empty(high - low, BYTE)
        result = np.ndarray(array.shape, array.dtype, block, array.address - low, array.strides)
        self._receive(low, block)
        result.flags.writeable = array.flags.writeable
        return result

    def fetch(self, array: DeviceArray, out: np.ndarray) -> None:
        """Copies an array to one on the host, of the same shape and type."""
        if out.size and out.flags.forc and (out.strides, out.dtype) == (array.strides, array.dtype):
            self._receive(array.address, out)
        else:
            np.copyto(out, self.download(array), "equiv")

    def _send(self, address: int, block: DeviceArray) -> None:
        if block.size:
            refuse_capture(UPLOAD, self.stream)  # a replay would read the host's memory again
            # From pageable memory, this returns once the driver has taken its copy.
            check(driver().cuMemcpyHtoDAsync(block.address, address, block.nbytes, self.stream))

    def _receive(self, address: int, block: np.ndarray) -> None:
        self.refuse_capture()
        check(driver().cuMemcpyDtoHAsync(block.ctypes.data, address, block.nbytes, self.stream))
        self.synchronize()

    def synchronize(self) -> None:
        self.refuse_capture()
        check(driver().cuStreamSynchronize(self.stream))


def clear(address: int, size: int, stream: int) -> None:
    check(driver().cuMemsetD8Async(address, 0, size, stream))


def refuse_capture(reason: str, stream: int) -> None:
    """Raises if the stream is recording a graph. The default stream never is."""
    if stream not in LEGACY_STREAM and int(check(driver().cuStreamIsCapturing(stream))):
        raise RuntimeError(f"a CUDA graph cannot capture this actkern call, because {reason}")


def current_context() -> int:
    """Gives the context that this thread's calls to the driver go to, or 0."""
    status, context = driver().cuCtxGetCurrent()
    return 0 if status else int(context)


@cache
def primary_context(gpu: int) -> int:
    with numba_cuda().gpus[gpu]:
        return current_context()


def has_gaps(array: np.ndarray) -> bool:
    low, high = byte_bounds(array)
    return high - low > unrepeated(array).nbytes
