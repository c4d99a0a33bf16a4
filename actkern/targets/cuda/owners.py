"""The libraries whose GPU arrays a call takes. Work goes on their streams and uses their pools."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import numpy as np

from ... import dtypes
from ...arrays import tensors
from ...arrays.device_array import DeviceArray, dense_strides
from ...arrays.kinds import is_instance
from ..steps import Expect, Layout
from .device import Device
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

    def allocator(self, layout: Layout) -> Callable[[], Any]:
        return partial(numba_cuda().devicearray.DeviceNDArray, *layout)

    def address_reader(self) -> Callable[[Any], int]:
        return lambda array: array.__cuda_array_interface__["data"][0]

    def adopt(self, array: Any, layout: Layout) -> DeviceArray:
        array.stream = self.queue
        return super().adopt(array, layout)

    def streams_of_results(self) -> set[int]:
        # Another library may destroy its stream while a result lives, so that gets the default.
        return {0} if self.stream and not self.queue else set()


class Jax(Numba):
    """JAX shows neither its streams nor its pool, so a call waits, and JAX copies the results."""

    def borrow(self, op: str, array: Any) -> DeviceArray:
        return super().borrow(op, array.block_until_ready())

    def handed_over(self, result: DeviceArray) -> Any:
        """The result must be in C order, and ready."""
        jax = sys.modules["jax"]
        if not result.size:
            place = next(gpu for gpu in jax.local_devices() if gpu.local_hardware_id == self.gpu)
            return jax.numpy.zeros(result.shape, result.dtype, device=place)
        is_bfloat16 = dtypes.is_bfloat16(result.dtype)  # the interface has no name for that
        interface = {
            "shape": result.shape,
            "typestr": "<u2" if is_bfloat16 else result.dtype.str,
            "data": (result.address, False),
            "version": 2,
        }
        copy = jax.numpy.array(SimpleNamespace(__cuda_array_interface__=interface), copy=True)
        return (copy.view(result.dtype) if is_bfloat16 else copy).block_until_ready()


class CuPy(Device):
    def borrow(self, op: str, array: Any) -> DeviceArray:
        return DeviceArray(self, array, array.data.ptr, array.shape, array.strides, array.dtype)

    def allocator(self, layout: Layout) -> Callable[[], Any]:
        cupy, gpu, (shape, strides, dtype) = sys.modules["cupy"], self.gpu, layout

        def allocate() -> Any:
            with cupy.cuda.Device(gpu):
                return cupy.ndarray(shape, dtype, cupy.empty(shape, dtype).data, strides)

        return allocate

    def address_reader(self) -> Callable[[Any], int]:
        return attrgetter("data.ptr")

    def stream_reader(self) -> Callable[[], int]:
        """Gives what finds the stream that the library would use at that moment."""
        current, gpu = sys.modules["cupy"].cuda.get_current_stream, self.gpu
        return lambda: current(gpu).ptr

    def guards(self, arrays: Mapping[int, Any]) -> list[Expect]:
        """Gives steps that expect arrays like these, in type, layout and device, in these slots."""
        describe = attrgetter("dtype", "shape", "strides", "device.id")
        return [Expect(describe, (slot,), describe(array)) for slot, array in arrays.items()]

    def sorting_order(self, keys: DeviceArray) -> DeviceArray:
        with keys.native.device:
            return self.borrow("sort", sys.modules["cupy"].argsort(keys.native))

    def nonzero(self, flags: DeviceArray, count: int) -> DeviceArray:
        cupy = sys.modules["cupy"]
        with flags.native.device:
            places = cupy.searchsorted(cupy.cumsum(flags.native), cupy.arange(1, count + 1))
        return self.borrow("nonzero", places)

    def can_capture(self, has_temporaries: bool) -> bool:
        return not has_temporaries  # its pool would hand them out again; the caller holds a result


class PyTorch(Device):
    """It allocates and checks tensors as `torch.compile` does, in a third of the usual time."""

    def borrow(self, op: str, array: Any) -> DeviceArray:
        array, dtype = tensors.resolved(op, array), tensors.numpy_type(op, array.dtype)
        strides = [step * dtype.itemsize for step in array.stride()]
        return DeviceArray(self, array, array.data_ptr(), array.shape, strides, dtype)

    def allocator(self, layout: Layout) -> Callable[[], Any]:
        shape, strides, dtype = layout
        steps = tuple(stride // dtype.itemsize for stride in strides)
        empty = sys.modules["torch"]._C._dynamo.guards._empty_strided_cuda
        return partial(empty, shape, steps, tensors.torch_type(dtype))

    def address_reader(self) -> Callable[[Any], int]:
        return sys.modules["torch"].Tensor.data_ptr

    def stream_reader(self) -> Callable[[], int]:
        return partial(sys.modules["torch"]._C._cuda_getCurrentRawStream, self.gpu)

    def guards(self, arrays: Mapping[int, Any]) -> list[Expect]:
        """These also compare all that makes a tensor special, such as being lazily negated."""
        core = sys.modules["torch"]._C
        # PyTorch's current device, where it allocates, need not be that of the driver's context.
        steps = [Expect(core._cuda_getDevice, (), self.gpu)]
        for slot, tensor in arrays.items():
            guard = core._dynamo.guards.TensorGuards(
                tensor, dynamic_dims_sizes=None, dynamic_dims_strides=None
            )
            steps.append(Expect(guard.check, (slot,), True))
        return steps

    def sorting_order(self, keys: DeviceArray) -> DeviceArray:
        return self.borrow("sort", keys.native.argsort(stable=True))

    def nonzero(self, flags: DeviceArray, count: int) -> DeviceArray:
        return self.borrow("nonzero", flags.native.nonzero_static(size=count).view(-1))

    def duplicate(self, array: Any) -> Any:
        return array.clone()

    def can_capture(self, has_temporaries: bool) -> bool:
        return True

    def is_current(self) -> bool:
        return sys.modules["torch"]._C._cuda_getDevice() == self.gpu and super().is_current()

    @contextmanager
    def current(self) -> Iterator[None]:
        with sys.modules["torch"].cuda.device(self.gpu), super().current():
            yield


def visitor() -> Device:
    """For NumPy arrays."""
    return Numba(numba_cuda().current_context().device.id)


def owner_of(array: Any) -> Any:
    if tensors.is_tensor(array) or is_instance(array, "cupy", "ndarray"):
        device = PyTorch(array.get_device()) if tensors.is_tensor(array) else CuPy(array.device.id)
        device.stream = device.stream_reader()()
        return device
    if is_instance(array, "jax", "Array"):
        return Jax(array.device.local_hardware_id)
    interface, gpu = array.__cuda_array_interface__, visitor().gpu
    if address := interface["data"][0]:
        ordinal = driver().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        gpu = int(check(driver().cuPointerGetAttribute(ordinal, address)))
    is_numbas = numba_cuda().devicearray.is_cuda_ndarray(array)
    return Numba(gpu, interface.get("stream") or 0, array.stream if is_numbas else 0)
