"""Turns code for a thread into a `numba.cuda` kernel for the current GPU, on first use."""

import pickle
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple, Protocol

from numba import types
from numba.core import cgutils

from ...lanes.shield import shielded
from ..cache import cached
from .runtime import numba_cuda
from .thread import Thread

Capability = tuple[int, int]


class Code(Protocol):
    """Its `repr` names its machine code."""

    @property
    def block(self) -> int: ...

    def emit(self, thread: Thread) -> tuple[int, int] | None: ...


class Compiled(NamedTuple):
    kernel: Any
    block: int
    phases: int
    slots: int  # the results that each segment of a row leaves for later phases

    def handle(self) -> int:
        """Gives the driver's handle of the kernel, on the current GPU."""
        # numba-cuda takes no lock, and of two threads that load a kernel one fails and unloads it.
        cuda, library = numba_cuda(), self.kernel._codelibrary
        gpu = cuda.get_current_device().id

        def load() -> Any:
            with cuda.gpus[gpu]:
                return library.get_cufunc()

        return int((library._cufunc_cache.get(gpu) or shielded(load)).handle)


_compiled: dict[str, Compiled] = {}


def compiled(code: Code, words: int) -> Compiled:
    cuda = numba_cuda()
    gpu = cuda.get_current_device()
    identity = repr((code, words, tuple(gpu.compute_capability)))

    def load() -> Compiled:
        with cuda.gpus[gpu.id]:
            state = cached(identity + _tools(), lambda: cuda.serialize.dumps(_build(code, words)))
            return _compiled.setdefault(identity, Compiled(*pickle.loads(state)))

    return _compiled.get(identity) or shielded(load)


@cache
def _tools() -> str:
    cuda = numba_cuda()
    nvvm = cuda.cudadrv.nvvm.NVVM()
    return repr((version("numba-cuda"), nvvm.get_version(), cuda.runtime.get_version()))


def _build(code: Code, count: int) -> tuple[Any, ...]:
    cuda, phases = numba_cuda(), list[int]()
    from numba.cuda.extending import intrinsic

    def emit(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> None:
        # NVVM would fuse a * b + c, and the formulas count on every rounding that they spell out.
        context.active_code_library._nvvm_options["fma"] = 0
        builder.module.capability = tuple(cuda.get_current_device().compute_capability)
        thread = Thread(builder, cgutils.unpack_tuple(builder, arguments[0]))
        phases.extend(code.emit(thread) or (1, 0))

    body = intrinsic(lambda typing, words: (types.void(words), emit))

    def actkern_kernel(words: Any) -> None:
        body(words)

    # For a profiler to show.
    program = getattr(getattr(code, "kernel", None), "program", None)
    actkern_kernel.__module__ = "actkern"
    actkern_kernel.__qualname__ = program.func.__name__ if program else "totals"
    dispatcher = cuda.jit(actkern_kernel, lto=False, launch_bounds=code.block)
    return dispatcher.compile((types.UniTuple(types.int64, count),)), code.block, *phases
