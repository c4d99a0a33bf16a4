"""As much of CuPy, JAX and PyTorch's CUDA side as actkern touches, over the emulator's memory.

They follow those libraries' documented behaviour, but are no proof of it: only a real GPU is.
"""

import ctypes
import sys
import threading
from functools import cache, partial, wraps
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

from actkern.calls import plans
from actkern.containers import torch as host_tensors
from actkern.targets.cpu.views import describer
from actkern.targets.cuda.runtime import numba_cuda

from .gpu import GPU, Copy, Synchronization

DLPACK_CUDA = 2
Describer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(ctypes.c_int32))
_describers: list[object] = []  # a plan may hold the address of one for as long as it lives


class Setting(threading.local):
    """A per-thread value that a ``with`` block changes."""

    def __init__(self) -> None:
        self.stack = [0]

    @property
    def now(self) -> int:
        return self.stack[-1]


class Scope:
    setting: Setting

    def __init__(self, number: int) -> None:
        self.id = self.ptr = self.cuda_stream = number

    def __enter__(self):
        self.setting.stack.append(self.id)
        return self

    def __exit__(self, *_) -> None:
        self.setting.stack.pop()


def refuse_capture(gpu: GPU, stream: int) -> None:
    if gpu.is_capturing(stream):
        raise RuntimeError("a copy to the host is not permitted while a graph is being captured")


def note_download(gpu: GPU, size: int, stream: int) -> None:
    refuse_capture(gpu, stream)
    gpu.note(Copy("to_host", size, stream))
    gpu.note(Synchronization("stream", stream))


def install_cupy(gpu: GPU, patch: pytest.MonkeyPatch) -> ModuleType:
    numba_cuda().current_context()  # CUDA's runtime leaves a context current

    class Device(Scope):
        setting = Setting()

    class Stream(Scope):
        setting = Setting()

        def __init__(self, non_blocking: bool = False) -> None:
            super().__init__(gpu.new_stream(Device.setting.now))

    class ndarray:
        def __init__(self, shape, dtype, memptr, strides=None) -> None:
            self._host = np.ndarray(shape, dtype, memptr.bytes, 0, strides)
            self.device = memptr.device

        def _view(self, host: np.ndarray) -> "ndarray":
            view = object.__new__(ndarray)
            view._host, view.device = host, self.device
            return view

        def __getattr__(self, name: str):
            if name in ("shape", "strides", "dtype", "ndim", "size", "itemsize"):
                return getattr(self._host, name)
            raise AttributeError(name)

        @property
        def data(self) -> SimpleNamespace:
            owner = self._host if self._host.base is None else self._host.base
            return SimpleNamespace(ptr=self._host.ctypes.data, bytes=owner, device=self.device)

        @property
        def __cuda_array_interface__(self) -> dict:
            return self._host.__array_interface__ | {"stream": Stream.setting.now or 1}

        def __array__(self, *_, **__):
            raise TypeError("a CuPy array is never converted implicitly")

        def __getitem__(self, index) -> "ndarray":
            if type(index) is ndarray:
                return asarray(self._host[index._host])
            parts = index if type(index) is tuple else (index,)
            return self._view(self._host[parts if any(x is ... for x in parts) else (*parts, ...)])

        def reshape(self, *shape) -> "ndarray":
            return self._view(self._host.reshape(*shape, copy=False))

        def __bool__(self) -> bool:
            return bool(self.get())

        def __float__(self) -> float:
            return float(self.get())

        def __len__(self) -> int:
            return len(self._host)

        def get(self) -> np.ndarray:
            note_download(gpu, self._host.nbytes, Stream.setting.now)
            return self._host.copy()

        def copy(self) -> "ndarray":
            return asarray(self._host)

    def empty(shape, dtype) -> ndarray:
        size, device = int(np.prod(shape)) * np.dtype(dtype).itemsize, Device.setting.now
        memory = gpu.buffer(size, device, "cupy", Stream.setting.now)
        return ndarray(shape, dtype, SimpleNamespace(bytes=memory, device=Device(device)))

    def asarray(values: np.ndarray) -> ndarray:
        array = empty(values.shape, values.dtype)
        array._host[...] = values
        return array

    def argsort(keys: ndarray) -> ndarray:
        return asarray(np.argsort(keys._host, kind="stable"))

    def cumsum(terms: ndarray) -> ndarray:
        return asarray(np.cumsum(terms._host))

    def searchsorted(table: ndarray, keys: ndarray) -> ndarray:
        return asarray(np.searchsorted(table._host, keys._host))

    def arange(start: int, stop: int) -> ndarray:
        return asarray(np.arange(start, stop))

    def like_numpys(name: str):
        def function(*operands, **keywords) -> ndarray:
            plain = [x._host if type(x) is ndarray else x for x in operands]
            return asarray(np.asarray(getattr(np, name)(*plain, **keywords)))

        function.__name__, function.__module__ = name, "cupy"
        return function

    class spmatrix:
        ndim, dtype = 2, property(lambda self: self.data.dtype)

    class csr_matrix(spmatrix):
        format = "csr"

        def __init__(self, parts, shape) -> None:
            (self.data, self.indices, self.indptr), self.shape = parts, shape

    class csc_matrix(csr_matrix):
        format = "csc"

    class coo_matrix(spmatrix):
        format = "coo"

        def __init__(self, parts, shape) -> None:
            (self.data, (self.row, self.col)), self.shape = parts, shape

    cupy, sparse = ModuleType("cupy"), ModuleType("cupyx.scipy.sparse")
    cuda = SimpleNamespace(
        Device=Device,
        Stream=Stream,
        get_current_stream=lambda device_id=-1: Scope(Stream.setting.now),
    )
    vars(cupy).update(ndarray=ndarray, empty=empty, asarray=asarray, cuda=cuda)
    vars(cupy).update(argsort=argsort, cumsum=cumsum, searchsorted=searchsorted, arange=arange)
    vars(cupy).update({name: like_numpys(name) for name in ("exp", "sum", "where")})
    vars(sparse).update(
        csr_matrix=csr_matrix, coo_matrix=coo_matrix, issparse=lambda a: isinstance(a, spmatrix)
    )
    sparse.csc_matrix = csc_matrix
    for module in (cupy, sparse):
        patch.setitem(sys.modules, module.__name__, module)
    plans.PLANS.clear()  # they would allocate the arrays of an earlier stand-in
    return cupy


def install_torch(gpu: GPU, patch: pytest.MonkeyPatch) -> ModuleType:
    """Real CPU tensors, which claim to be on a GPU when their memory is the emulator's."""
    import torch

    numba_cuda().current_context()  # CUDA's runtime leaves a context current
    Tensor, empty_strided = torch.Tensor, torch.empty_strided
    describe_on_cpu = Describer(describer(Tensor))
    on_cpu = {name: getattr(Tensor, name) for name in ("to", "numpy", "clone")}

    guards, TensorGuards = torch._C._dynamo.guards, torch._C._dynamo.guards.TensorGuards

    class Device(Scope):
        setting = Setting()

    class Stream(Scope):
        setting = Setting()

        def __init__(self) -> None:
            super().__init__(gpu.new_stream())

    class GuardsWithDevice:
        def __init__(self, tensor, **sizes) -> None:
            self.rest, self.device = TensorGuards(tensor, **sizes), device_of(tensor)

        def check(self, tensor) -> bool:
            return self.rest.check(tensor) and device_of(tensor) == self.device

    def device_of(tensor) -> torch.device:
        if tensor.layout != torch.strided:
            tensor = tensor._values() if tensor.is_sparse else tensor.values()
        allocation = gpu.memory.find(tensor.untyped_storage().data_ptr())
        return torch.device("cuda", allocation.device) if allocation else torch.device("cpu")

    def allocate(shape, steps, dtype, device=None):
        device = Device.setting.now if device is None else device
        index = getattr(device, "index", device)
        count = empty_strided(shape, steps, dtype=dtype).untyped_storage().nbytes()
        memory = gpu.buffer(max(count, dtype.itemsize), index, "torch", Stream.setting.now)
        return torch.from_numpy(memory).view(dtype).as_strided(shape, steps)

    def to(tensor, device, copy=False, is_upload=True):
        if not isinstance(device, torch.device) or device.type == "cpu":
            return on_cpu["to"](tensor, device)
        if tensor.is_cuda and tensor.device == device and not copy:
            return tensor
        if not tensor.is_cuda and is_upload:
            gpu.note(Copy("to_device", tensor.nbytes, Stream.setting.now))
        steps = tensor.contiguous().stride()
        return allocate(tensor.shape, steps, dtype=tensor.dtype, device=device).copy_(tensor)

    def cpu(tensor):
        if not tensor.is_cuda:
            return tensor
        note_download(gpu, tensor.nbytes, Stream.setting.now)
        return on_cpu["clone"](tensor)

    def staying(method):
        """The method makes new arrays, which must be where the tensor is."""

        def on_same_device(tensor, *arguments, **options):
            result = method(tensor, *arguments, **options)
            if not (isinstance(result, Tensor) and tensor.is_cuda):
                return result
            move = partial(to, device=tensor.device, is_upload=False)
            if result.layout == torch.strided:
                return move(result)
            if not result.is_sparse:  # a view
                return result
            parts = move(result._indices()), move(result._values())
            return torch.sparse_coo_tensor(*parts, result.shape, check_invariants=False)

        return on_same_device

    def numpy(tensor):
        if tensor.is_cuda:
            raise TypeError("a CUDA tensor is never converted implicitly")
        return on_cpu["numpy"](tensor)

    @Describer
    def describe(tensor, fields):
        try:
            describe_on_cpu(tensor, fields)
        except (RuntimeError, BufferError):
            return -1
        if tensor.is_cuda:  # a DLTensor's device follows its data pointer
            fields[2], fields[3] = DLPACK_CUDA, tensor.device.index
        return 0

    def widening(product):
        """Only a GPU's products take an `out_dtype`, and only to widen 16 bits."""

        def with_out_dtype(*operands, out_dtype=None, **options):
            if out_dtype is not None:
                assert operands[-1].is_cuda and operands[-1].dtype == operands[-2].dtype
                assert (operands[-1].itemsize, out_dtype) == (2, torch.float32)
                operands = [operand.float() for operand in operands]
            return product(*operands, **options)

        return with_out_dtype

    for name in ("mm", "addmm"):
        patch.setattr(torch, name, widening(getattr(torch, name)))
    members = {
        "device": property(device_of),
        "is_cuda": property(lambda tensor: device_of(tensor).type == "cuda"),
        "is_cpu": property(lambda tensor: device_of(tensor).type == "cpu"),
        "get_device": lambda tensor: device_of(tensor).index,
        "to": to,
        "cpu": cpu,
        "clone": lambda t: to(t, t.device, copy=True) if t.is_cuda else on_cpu["clone"](t),
        "numpy": numpy,
    }
    for name in ("argsort", "nonzero_static", "t", "to_sparse_coo", "new_zeros", "new_empty"):
        members[name] = staying(getattr(Tensor, name))
    for name in ("__matmul__", "__getitem__", "cumsum", "flip"):
        members[name] = staying(getattr(Tensor, name))

    def on_its_device(make):
        """The function makes an array where `device` says, or else where its model is."""

        @wraps(make)
        def made(model, *others, device=None, **options):
            place = device or getattr(model, "device", None)
            if getattr(place, "type", None) != "cuda":
                return make(model, *others, device=device, **options)
            blank = make(model, *others, **options)
            return allocate(blank.shape, blank.stride(), blank.dtype, place)

        return made

    for name in ("empty", "empty_like"):
        patch.setattr(torch, name, on_its_device(getattr(torch, name)))
    resizable = torch.UntypedStorage.resizable
    patch.setattr(
        torch.UntypedStorage,
        "resizable",
        lambda storage: bool(gpu.memory.find(storage.data_ptr())) or resizable(storage),
    )
    for name, member in members.items():
        patch.setattr(Tensor, name, member, raising=False)
    patch.setattr(guards, "_empty_strided_cuda", allocate)
    patch.setattr(guards, "TensorGuards", GuardsWithDevice)
    patch.setattr(torch.cuda, "device", Device)
    patch.setattr(torch._C, "_cuda_getDevice", lambda: Device.setting.now, False)
    for name in ("sparse_coo_tensor", "sparse_compressed_tensor"):
        make = getattr(torch, name)
        patch.setattr(torch, name, lambda *a, device=None, make=make, **k: make(*a, **k))
    patch.setattr(torch.cuda, "Stream", Stream)
    patch.setattr(torch.cuda, "stream", lambda stream: stream)
    patch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: Stream.setting.now, False)
    _describers.append(describe)
    patch.setattr(host_tensors, "describer", lambda _: ctypes.cast(describe, ctypes.c_void_p).value)
    patch.setattr(host_tensors, "viewer", cache(host_tensors.viewer.__wrapped__))
    plans.PLANS.clear()  # those for tensors hold on to the real `describer`
    return torch


def install_jax(gpu: GPU, patch: pytest.MonkeyPatch) -> ModuleType:
    """An array cannot be changed, is in C order, and gets its values only once it is waited for."""
    devices = [SimpleNamespace(local_hardware_id=i) for i in range(len(gpu.capabilities))]

    class Array:
        def __init__(self, source: np.ndarray, device) -> None:
            memory = gpu.buffer(source.nbytes, device.local_hardware_id, "jax", 0)
            self._host, self._pending = np.ndarray(source.shape, source.dtype, memory), source
            self.device, self.shape, self.dtype = device, source.shape, source.dtype

        def block_until_ready(self) -> "Array":
            if self._pending is not None:
                if self._pending.base is not None and not gpu.memory.find(
                    self._pending.ctypes.data
                ):
                    raise RuntimeError("the memory to be copied has been freed")
                self._host[...], self._pending = self._pending, None
            return self

        def view(self, dtype) -> "Array":
            return Array(np.asarray(self).view(dtype).copy(), self.device)

        def __array__(self, dtype=None, copy=None) -> np.ndarray:
            return np.array(self.block_until_ready()._host, dtype)

        def __array_namespace__(self, api_version=None):
            return jax.numpy

        @property
        def __cuda_array_interface__(self) -> dict:
            address = self._host.ctypes.data if self._host.size else 0
            return self._host.__array_interface__ | {"data": (address, True), "version": 2}

    def array(source, copy=True) -> Array:
        interface = source.__cuda_array_interface__
        assert interface.get("strides") is None
        shown = np.asarray(SimpleNamespace(__array_interface__=interface | {"version": 3}))
        return Array(shown, devices[gpu.memory.find(interface["data"][0]).device])

    def zeros(shape, dtype, *, device) -> Array:
        return Array(np.zeros(shape, dtype), device)

    jax = ModuleType("jax")
    vars(jax).update(
        Array=Array,
        numpy=SimpleNamespace(array=array, zeros=zeros),
        local_devices=lambda: devices,
        device_put=lambda values, device=devices[0]: Array(values.copy(), device),
    )
    patch.setitem(sys.modules, "jax", jax)
    return jax
