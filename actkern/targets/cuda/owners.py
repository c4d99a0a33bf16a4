"""The libraries whose GPU arrays a call takes. Work goes on their streams and uses their pools."""

import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ... import dtypes
from ...containers import tensors
from ..device_array import dense_strides
from .runtime import numba_cuda

Shape = tuple[int, ...]


class Memory(NamedTuple):
    """The fields of a `DeviceArray` that the owner knows."""

    address: int
    shape: Shape
    strides: Shape
    dtype: np.dtype
    native: Any
    writeable: bool = True


@dataclass(frozen=True)
class Numba:
    """It also stands in for any other library that has the CUDA array interface."""

    gpu: int
    stream: int = 0
    queue: Any = None  # Numba's object for the stream, which a result must keep alive

    def memory_of(self, name: str, array: Any) -> Memory:
        interface = array.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise TypeError(f"{name}: a GPU array cannot have a mask")
        dtype = getattr(array, "dtype", None)  # the interface has no name for bfloat16
        dtype = dtype if isinstance(dtype, np.dtype) else np.dtype(interface["typestr"])
        shape, (address, is_read_only) = tuple(interface["shape"]), interface["data"]
        strides = tuple(interface.get("strides") or dense_strides(shape, dtype.itemsize))
        return Memory(address, shape, strides, dtype, array, not is_read_only)

    def empty(self, shape: Shape, strides: Shape, dtype: np.dtype) -> Any:
        cuda = numba_cuda()
        stream = self.queue or (cuda.external_stream(self.stream) if self.stream else 0)
        return cuda.devicearray.DeviceNDArray(shape, strides, dtype, stream)


class CuPy(Numba):
    def memory_of(self, name: str, array: Any) -> Memory:
        return Memory(array.data.ptr, array.shape, array.strides, array.dtype, array)

    def empty(self, shape: Shape, strides: Shape, dtype: np.dtype) -> Any:
        cupy = sys.modules["cupy"]
        with cupy.cuda.Device(self.gpu):
            memory = cupy.empty(shape, dtype).data
            return cupy.ndarray(shape, dtype, memory, strides)


class PyTorch(Numba):
    def memory_of(self, name: str, array: Any) -> Memory:
        tensors.check_detached(name, array)
        array, dtype = array.resolve_neg().resolve_conj(), tensors.numpy_type(name, array.dtype)
        strides = tuple(step * dtype.itemsize for step in array.stride())
        return Memory(array.data_ptr(), tuple(array.shape), strides, dtype, array)

    def empty(self, shape: Shape, strides: Shape, dtype: np.dtype) -> Any:
        torch, steps = sys.modules["torch"], [stride // dtype.itemsize for stride in strides]
        kind = getattr(torch, dtypes.native(dtype).name)
        return torch.empty_strided(shape, steps, dtype=kind, device=torch.device("cuda", self.gpu))


def current_gpu() -> int:
    return numba_cuda().current_context().device.id


def owner_of(array: Any) -> Numba:
    if tensors.is_tensor(array):
        stream = sys.modules["torch"].cuda.current_stream(array.device)
        return PyTorch(array.device.index, stream.cuda_stream)
    cupy = sys.modules.get("cupy")
    if cupy and isinstance(array, cupy.ndarray):
        with array.device:
            return CuPy(array.device.id, cupy.cuda.get_current_stream().ptr)
    interface, gpu = array.__cuda_array_interface__, current_gpu()
    if address := interface["data"][0]:
        driver = numba_cuda().cudadrv.driver
        ordinal = driver.binding.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        gpu = int(driver.driver.cuPointerGetAttribute(ordinal, address))
    is_numbas = numba_cuda().devicearray.is_cuda_ndarray(array)
    return Numba(gpu, interface.get("stream") or 0, array.stream if is_numbas else None)
