"""A stand-in for libcuda. Work is done at once, in the order it is asked for, unless a graph
is capturing it.
"""

import ctypes
import inspect
import struct
import threading
import time
from collections.abc import Callable
from ctypes import c_float, c_int, c_uint64
from math import prod

from . import kernel, native
from .gpu import DEFAULT_STREAMS, GPU, Clearing, Copy, Launch, StreamWait, Synchronization
from .kernel import MAX_DYNAMIC_SHARED, MAX_THREADS
from .ptx import UnsupportedPTX

ERRORS = {
    "INVALID_VALUE": 1,
    "OUT_OF_MEMORY": 2,
    "INVALID_DEVICE": 101,
    "INVALID_IMAGE": 200,
    "INVALID_CONTEXT": 201,
    "INVALID_PTX": 218,
    "INVALID_HANDLE": 400,
    "NOT_FOUND": 500,
    "ILLEGAL_ADDRESS": 700,
    "MISALIGNED_ADDRESS": 716,
    "LAUNCH_FAILED": 719,
    "NOT_SUPPORTED": 801,
    "STREAM_CAPTURE_UNSUPPORTED": 900,
    "UNKNOWN": 999,
}
FAULTS = {"misaligned": "MISALIGNED_ADDRESS", "out-of-bounds": "ILLEGAL_ADDRESS"}
FIRST_CONTEXT = 0x1000
TOTAL_MEMORY = 16 << 30
MAX_BLOCK, MAX_GRID = (1024, 1024, 64), (2**31 - 1, 65535, 65535)


class DriverError(RuntimeError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(reason)
        self.name = name


def put(address: int, value: float, kind: type = c_uint64) -> None:
    if address:
        kind.from_address(address).value = value


def cubin_at(address: int) -> bytes:
    """The driver is not told an image's length. An ELF file ends with one of its two tables."""
    header = struct.unpack("<32x2Q6x4H", ctypes.string_at(address, 62))
    segments, sections, segment_size, segment_count, section_size, section_count = header
    ends = segments + segment_size * segment_count, sections + section_size * section_count
    return ctypes.string_at(address, max(ends))


class Driver:
    """Each `cu` method is the driver function of that name. Unannotated arguments are 64-bit."""

    def __init__(self, gpu: GPU) -> None:
        self.gpu = gpu
        self.failure = threading.local()
        self._modules: dict[int, str] = {}
        self._kernels: dict[int, tuple[str, str]] = {}
        self._events: dict[int, tuple[int | None, float]] = {}
        self._host_buffers: dict[int, ctypes.Array] = {}
        self._kept_alive: list[object] = []
        # Once loaded, this is what anyone who asks for the driver by name is given.
        self._library = native.build('#include "libcuda.c"', "-Wl,-soname,libcuda.so.1")
        self._library.current_context.restype = c_uint64
        find = self._callback(self._find, c_uint64, [ctypes.c_char_p])
        c_uint64.in_dll(self._library, "find_in_python").value = find

    def _callback(self, function: Callable, result: type, arguments: list[type]) -> int:
        callback = ctypes.CFUNCTYPE(result, *arguments)(function)
        self._kept_alive.append(callback)
        return ctypes.cast(callback, ctypes.c_void_p).value

    def _find(self, name: bytes) -> int:
        def missing() -> None:
            raise DriverError("NOT_SUPPORTED", f"the stand-in driver has no {name.decode()}")

        function = getattr(self, name.decode(), missing)
        kinds = [
            c_uint64 if parameter.annotation is parameter.empty else parameter.annotation
            for parameter in inspect.signature(function).parameters.values()
        ]
        return self._callback(lambda *values: self._status(function, values), c_int, kinds)

    def _status(self, function: Callable, values: tuple) -> int:
        try:
            function(*values)
        except BaseException as error:  # nothing can be raised through C
            self.failure.error = error
            if isinstance(error, kernel.KernelFault):
                return ERRORS[FAULTS.get(error.problem, "LAUNCH_FAILED")]
            if isinstance(error, UnsupportedPTX):
                return ERRORS["INVALID_PTX"]
            return ERRORS[error.name if isinstance(error, DriverError) else "UNKNOWN"]
        return 0

    def _device(self) -> int:
        context = self._library.current_context()
        if not context:
            raise DriverError("INVALID_CONTEXT", "this thread has no current context")
        return context - FIRST_CONTEXT

    def _device_of_stream(self, stream: int) -> int:
        if stream in DEFAULT_STREAMS:
            return self._device()
        if stream not in self.gpu.stream_devices:
            raise DriverError("INVALID_HANDLE", f"{stream:#x} is not a stream")
        return self.gpu.stream_devices[stream]

    def _allocation(self, address: int, size: int = 1):
        if allocation := self.gpu.memory.find(address, size):
            return allocation
        place = self.gpu.memory.describe(address)
        raise DriverError("INVALID_VALUE", f"{size} bytes {place} are not device memory")

    def _refuse_capture(self, is_refused: bool) -> None:
        if is_refused:
            raise DriverError("STREAM_CAPTURE_UNSUPPORTED", "a graph is being captured")

    def _put_text(self, address: int, text: str) -> None:
        buffer = ctypes.create_string_buffer(text.encode())
        self._kept_alive.append(buffer)
        put(address, ctypes.addressof(buffer))

    def cuGetErrorName(self, code: c_int, out):
        name = next((name for name in ERRORS if ERRORS[name] == code), "UNKNOWN")
        self._put_text(out, f"CUDA_ERROR_{name}")

    def cuGetErrorString(self, code: c_int, out):
        self._put_text(out, str(getattr(self.failure, "error", "")))

    # Devices and contexts

    def cuDeviceGetCount(self, out):
        put(out, len(self.gpu.capabilities), c_int)

    def cuDeviceGet(self, out, device: c_int):
        if not 0 <= device < len(self.gpu.capabilities):
            raise DriverError("INVALID_DEVICE", f"there is no device {device}")
        put(out, device, c_int)

    def cuDeviceGetName(self, out, length: c_int, device: c_int):
        name = b"Emulated GPU\0"
        ctypes.memmove(out, name, min(length, len(name)))

    def cuDeviceGetUuid(self, out, device: c_int):
        ctypes.memset(out, device + 1, 16)

    def cuDeviceGetAttribute(self, out, attribute: c_int, device: c_int):
        from cuda.bindings.driver import CUdevice_attribute

        major, minor = self.gpu.capabilities[device]
        known = {
            "COMPUTE_CAPABILITY_MAJOR": major,
            "COMPUTE_CAPABILITY_MINOR": minor,
            "MULTIPROCESSOR_COUNT": self.gpu.multiprocessors,
            "MAX_THREADS_PER_BLOCK": MAX_THREADS,
            "MAX_THREADS_PER_MULTIPROCESSOR": 2048,
            "MAX_BLOCKS_PER_MULTIPROCESSOR": 32,
            "MAX_SHARED_MEMORY_PER_BLOCK": MAX_DYNAMIC_SHARED,
            "WARP_SIZE": 32,
            "UNIFIED_ADDRESSING": 1,
            "PCI_BUS_ID": device,
            **{f"MAX_BLOCK_DIM_{axis}": n for axis, n in zip("XYZ", MAX_BLOCK, strict=True)},
            **{f"MAX_GRID_DIM_{axis}": n for axis, n in zip("XYZ", MAX_GRID, strict=True)},
        }
        name = CUdevice_attribute(attribute).name.removeprefix("CU_DEVICE_ATTRIBUTE_")
        put(out, known.get(name, 0), c_int)

    def cuDevicePrimaryCtxRetain(self, out, device: c_int):
        put(out, FIRST_CONTEXT + device)

    def cuCtxGetDevice(self, out):
        put(out, self._device(), c_int)

    def cuCtxSynchronize(self):
        self._refuse_capture(self.gpu.graph is not None)
        self.gpu.note(Synchronization("device", self._device()))

    def cuCtxGetStreamPriorityRange(self, least, greatest):
        put(least, 0, c_int)
        put(greatest, 0, c_int)

    # Memory

    def cuMemGetInfo(self, free, total):
        put(free, TOTAL_MEMORY - sum(a.size for a in self.gpu.memory.allocations))
        put(total, TOTAL_MEMORY)

    def cuMemAlloc(self, out, size):
        # It is allowed under capture, as in the relaxed mode that CuPy uses.
        if not 0 < size <= TOTAL_MEMORY:
            raise DriverError("OUT_OF_MEMORY" if size else "INVALID_VALUE", f"{size} bytes")
        put(out, self.gpu.allocate(size, self._device()).address)

    def cuMemFree(self, address):
        self.gpu.memory.free(address)

    def cuMemHostAlloc(self, out, size):
        buffer = ctypes.create_string_buffer(size)
        self._host_buffers[ctypes.addressof(buffer)] = buffer
        put(out, ctypes.addressof(buffer))

    def cuMemFreeHost(self, address):
        del self._host_buffers[address]

    def cuMemGetAddressRange(self, start, size, address):
        allocation = self._allocation(address)
        put(start, allocation.address)
        put(size, allocation.size)

    def cuPointerGetAttribute(self, out, attribute: c_int, address):
        from cuda.bindings.driver import CUpointer_attribute

        allocation = self._allocation(address)
        known = {
            "CONTEXT": (FIRST_CONTEXT + allocation.device, c_uint64),
            "MEMORY_TYPE": (2, c_int),
            "DEVICE_POINTER": (address, c_uint64),
            "IS_MANAGED": (0, ctypes.c_bool),
            "DEVICE_ORDINAL": (allocation.device, c_int),
            "RANGE_START_ADDR": (allocation.address, c_uint64),
            "RANGE_SIZE": (allocation.size, c_uint64),
        }
        put(out, *known[CUpointer_attribute(attribute).name.removeprefix("CU_POINTER_ATTRIBUTE_")])

    def _copy(self, direction: str, target: int, source: int, size: int, stream: int | None):
        self._device_of_stream(stream or 0)
        on_device = {"to_device": [target], "to_host": [source], "on_device": [target, source]}

        def copy() -> None:
            for address in on_device[direction]:
                self._allocation(address, size)
            ctypes.memmove(target, source, size)

        if size:
            self.gpu.submit(stream, copy)
        self.gpu.note(Copy(direction, size, stream))

    def cuMemcpyHtoD(self, target, source, size):
        self._copy("to_device", target, source, size, None)

    def cuMemcpyDtoH(self, target, source, size):
        self._copy("to_host", target, source, size, None)

    def cuMemcpyDtoD(self, target, source, size):
        self._copy("on_device", target, source, size, None)

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self._copy("to_device", target, source, size, stream)

    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self._copy("to_host", target, source, size, stream)

    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        self._copy("on_device", target, source, size, stream)

    def cuMemsetD8(self, address, byte: ctypes.c_uint8, size):
        if size:
            self._allocation(address, size)
            ctypes.memset(address, byte, size)
            self.gpu.note(Clearing(size))

    def cuMemsetD8Async(self, address, byte: ctypes.c_uint8, size, stream):
        self._device_of_stream(stream)
        self.gpu.submit(stream, lambda: self.cuMemsetD8(address, byte, size))

    # Streams and events

    def cuStreamCreate(self, out):
        put(out, self.gpu.new_stream(self._device()))

    cuStreamCreateWithPriority = cuStreamCreate

    def cuStreamGetCtx(self, stream, out):
        put(out, FIRST_CONTEXT + self._device_of_stream(stream))

    def cuStreamGetDevice(self, stream, out):
        put(out, self._device_of_stream(stream), c_int)

    def cuStreamIsCapturing(self, stream, out):
        self._device_of_stream(stream)
        put(out, int(self.gpu.is_capturing(stream)), c_int)

    def cuStreamQuery(self, stream):
        self._device_of_stream(stream)

    def cuStreamSynchronize(self, stream):
        self._device_of_stream(stream)
        self._refuse_capture(self.gpu.is_capturing(stream))
        self.gpu.note(Synchronization("stream", stream))

    def cuStreamWaitEvent(self, stream, event):
        self._device_of_stream(stream)
        if self.gpu.is_capturing(self._events[event][0]):
            self.gpu.graph.streams.add(stream)
        self.gpu.note(StreamWait(stream, self._events[event][0]))

    def cuEventCreate(self, out):
        handle = self.gpu.new_handle()
        self._events[handle] = None, 0.0
        put(out, handle)

    def cuEventRecord(self, event, stream):
        self._device_of_stream(stream)
        self._events[event] = stream, time.perf_counter()

    def cuEventQuery(self, event):
        pass

    def cuEventSynchronize(self, event):
        self.gpu.note(Synchronization("event", event))

    def cuEventElapsedTime(self, out, start, end):
        put(out, 1000 * (self._events[end][1] - self._events[start][1]), c_float)

    # Kernels

    def cuLibraryLoadData(self, out, image):
        if ctypes.string_at(image, 4) != b"\x7fELF":
            raise DriverError("INVALID_IMAGE", "the stand-in driver loads only cubins")
        cubin = cubin_at(image)
        known = self.gpu.ptx_of_cubin.copy()
        ptx = known.get(cubin) or next((known[c] for c in known if c.startswith(cubin)), None)
        if ptx is None:
            raise DriverError("INVALID_IMAGE", "this cubin is not in gpu.ptx_of_cubin")
        handle = self.gpu.new_handle()
        self._modules[handle] = ptx
        put(out, handle)

    def cuLibraryGetKernel(self, out, library, name: ctypes.c_char_p):
        if name.decode() not in self._modules[library]:
            raise DriverError("NOT_FOUND", f"there is no kernel {name.decode()}")
        handle = self.gpu.new_handle()
        self._kernels[handle] = self._modules[library], name.decode()
        put(out, handle)

    def cuKernelGetFunction(self, out, handle):
        put(out, handle)

    def cuKernelGetAttribute(self, out, attribute: c_int):
        max_threads_per_block = 0
        put(out, MAX_THREADS if attribute == max_threads_per_block else 0, c_int)

    cuFuncGetAttribute = cuKernelGetAttribute

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, out, handle, threads: c_int):
        put(out, min(32, 2048 // threads), c_int)

    def cuOccupancyMaxPotentialBlockSize(self, blocks, threads):
        put(blocks, 2 * self.gpu.multiprocessors, c_int)
        put(threads, MAX_THREADS, c_int)

    def cuLaunchKernelEx(self, configuration, handle, arguments):
        *sizes, shared, stream = struct.unpack("7IQ", ctypes.string_at(configuration, 40))
        self._launch(handle, tuple(sizes[:3]), tuple(sizes[3:]), shared, stream, arguments)

    def cuLaunchKernel(
        self,
        handle,
        grid_x: ctypes.c_uint,
        grid_y: ctypes.c_uint,
        grid_z: ctypes.c_uint,
        block_x: ctypes.c_uint,
        block_y: ctypes.c_uint,
        block_z: ctypes.c_uint,
        shared: ctypes.c_uint,
        stream,
        arguments,
    ):
        grid, block = (grid_x, grid_y, grid_z), (block_x, block_y, block_z)
        self._launch(handle, grid, block, shared, stream, arguments)

    def _launch(self, handle, grid, block, shared, stream, pointers) -> None:
        gpu, device = self.gpu, self._device()
        if self._device_of_stream(stream) != device:
            raise DriverError("INVALID_HANDLE", f"the stream is not one of device {device}")
        ptx, name = self._kernels[handle]
        loaded = kernel.load(gpu.rewrite(ptx), name, gpu.counted_share is not None)
        limits = zip(grid + block, MAX_GRID + MAX_BLOCK, strict=True)
        fits = prod(block) <= loaded.entry.max_threads and shared <= MAX_DYNAMIC_SHARED
        if not (fits and all(0 < size <= limit for size, limit in limits)):
            raise DriverError("INVALID_VALUE", f"grid {grid}, block {block}, {shared} shared bytes")
        arguments = [
            ctypes.string_at(c_uint64.from_address(pointers + 8 * i).value, parameter.size)
            for i, parameter in enumerate(loaded.entry.parameters)
        ]
        bits = tuple(int.from_bytes(argument, "little") for argument in arguments)
        gpu.note(Launch(name, loaded.ptx, grid, block, stream, device, bits))
        launch = grid, block, shared, arguments, gpu.memory, device, gpu.runs_backwards
        if gpu.counted_share is None:
            gpu.submit(stream, lambda: loaded.run(*launch))
        elif gpu.counted_share > 0:
            gpu.note(loaded.run(*launch, gpu.counted_share))
