"""The libraries whose GPU arrays a call takes. Work goes on their streams and uses their pools."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...arrays import tensors
from ...arrays.device_array import DeviceArray, dense_strides
from .device import Device, Shape
from .runtime import check, driver, numba_cuda


@dataclass
class Numba(Device):
    """It also stands in for any other library that has the CUDA array interface."""

    queue: Any = 0  # the results' stream: Numba's object, which they keep alive, or the default

    def borrow(self, op: str, array: Any) -> DeviceArray:
        interface = array.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise TypeError(f"{op}: a GPU array cannot have a mask")
        dtype = getattr(array, "dtype", None)  # the interface has no name for bfloat16
        dtype = dtype if isinstance(dtype, np.dtype) else np.dtype(interface["typestr"])
        shape, (address, is_read_only) = tuple(interface["shape"]), interface["data"]
        strides = interface.get("strides") or dense_strides(shape, dtype.itemsize)
        return DeviceArray(self, array, address, shape, strides, dtype, not is_read_only)

    def empty(self, shape: Shape, strides: Shape, dtype: np.dtype) -> DeviceArray:
        array = numba_cuda().devicearray.DeviceNDArray(shape, strides, dtype, self.queue)
        return self.borrow("", array)

    def streams_of_results(self) -> set[int]:
        # Another library may destroy its stream while a result lives, so that gets the default.
        return {0} if self.stream and not self.queue else set()


class CuPy(Device):
    def borrow(self, op: str, array: Any) -> DeviceArray:
        return DeviceArray(self, array, array.data.ptr, array.shape, array.strides, array.dtype)

    def empty(self, shape: Shape, strides: Shape, dtype: np.dtype) -> DeviceArray:
        cupy = sys.modules["cupy"]
        with cupy.cuda.Device(self.gpu):
            return self.borrow(
                "", cupy.ndarray(shape, dtype, cupy.empty(shape, dtype).data, strides)
            )


class PyTorch(Device):
    def borrow(self, op: str, array: Any) -> DeviceArray:
        array, dtype = tensors.resolved(op, array), tensors.numpy_type(op, array.dtype)
        strides = [step * dtype.itemsize for step in array.stride()]
        return DeviceArray(self, array, array.data_ptr(), array.shape, strides, dtype)

    def empty(self, shape: Shape, strides: Shape, dtype: np.dtype) -> DeviceArray:
        steps, kind = [stride // dtype.itemsize for stride in strides], tensors.torch_type(dtype)
        array = sys.modules["torch"].empty_strided(shape, steps, dtype=kind, device=self.gpu)
        return DeviceArray(self, array, array.data_ptr(), shape, strides, dtype)


def visitor() -> Device:
    """For NumPy arrays."""
    return Numba(numba_cuda().current_context().device.id)


def owner_of(array: Any) -> Device:
    if tensors.is_tensor(array):
        gpu = array.get_device()
        return PyTorch(gpu, sys.modules["torch"]._C._cuda_getCurrentRawStream(gpu))
    cupy = sys.modules.get("cupy")
    if cupy and isinstance(array, cupy.ndarray):
        return CuPy(array.device.id, cupy.cuda.get_current_stream(array.device.id).ptr)
    interface, gpu = array.__cuda_array_interface__, visitor().gpu
    if address := interface["data"][0]:
        ordinal = driver().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        gpu = int(check(driver().cuPointerGetAttribute(ordinal, address)))
    is_numbas = numba_cuda().devicearray.is_cuda_ndarray(array)
    return Numba(gpu, interface.get("stream") or 0, array.stream if is_numbas else 0)
