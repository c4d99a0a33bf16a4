"""Turns a program into a `numba.cuda` kernel for the current GPU, on first use, and starts it."""

import pickle
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple, Protocol

from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock

from ..cache import cached
from ..device_array import DeviceArray
from .runtime import numba_cuda
from .thread import BLOCK, Thread

Capability = tuple[int, int]


class Program(Protocol):
    """Its `repr` names its machine code."""

    def __hash__(self) -> int: ...

    def emit(self, thread: Thread) -> None: ...


class Launch(NamedTuple):
    """All of a kernel's arguments are 64-bit words. An array among them stands for its address."""

    kernel: Any
    words: Sequence[int | DeviceArray]
    threads: int


def prepare(program: Program, words: Sequence[int | DeviceArray], threads: int) -> Launch:
    capability = tuple(numba_cuda().get_current_device().compute_capability)
    return Launch(compiled(program, len(words), capability), words, threads)


def start(kernel: Any, words: Sequence[int], threads: int, stream: int) -> None:
    """Launch, and do not wait."""
    cuda = numba_cuda()
    # Not through the dispatcher, which would warn about a small grid, and type the words again.
    queue = cuda.cudadrv.driver._to_core_stream(cuda.external_stream(stream))
    kernel.launch((words,), (-(-threads // BLOCK), 1, 1), (BLOCK, 1, 1), queue)


@cache
@global_compiler_lock
def compiled(program: Program, count: int, capability: Capability) -> Any:
    cuda = numba_cuda()
    tools = (
        version("numba-cuda"),
        cuda.cudadrv.nvvm.NVVM().get_version(),
        cuda.runtime.get_version(),
    )
    identity = repr((program, count, capability, tools))
    return pickle.loads(
        cached(identity, lambda: cuda.serialize.dumps(_build(program, count, capability)))
    )


def _build(program: Program, count: int, capability: Capability) -> Any:
    cuda = numba_cuda()
    from numba.cuda.extending import intrinsic

    def emit(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> None:
        # NVVM would fuse a * b + c, and the formulas count on every rounding that they spell out.
        context.active_code_library._nvvm_options["fma"] = 0
        program.emit(
            Thread(context, builder, cgutils.unpack_tuple(builder, arguments[0]), capability)
        )

    body = intrinsic(lambda typing, words: (types.void(words), emit))

    def actkern_kernel(words: Any) -> None:
        body(words)

    dispatcher = cuda.jit(actkern_kernel, lto=False, launch_bounds=BLOCK)
    return dispatcher.compile((types.UniTuple(types.int64, count),))
