"""One PTX kernel, built for this processor."""

import ctypes
import threading
from functools import cache

import numpy as np

from . import native
from .memory import Memory
from .ptx import parse
from .translate import translate

PROBLEMS = (None, "misaligned", "out-of-bounds", "division by zero", "trap", "deadlock")
_one_grid_at_a_time = threading.Lock()

Size = tuple[int, int, int]


class KernelFault(RuntimeError):
    def __init__(self, problem: str, details: str) -> None:
        super().__init__(f"{problem} {details}")
        self.problem = problem


class Kernel:
    def __init__(self, ptx: str, name: str) -> None:
        self.ptx, self.name = ptx, name
        module = parse(ptx)
        self.entry = module.functions[name]
        self._library = native.build_kernel(translate(module, self.entry))

    def run(
        self,
        grid: Size,
        block: Size,
        dynamic_shared: int,
        arguments: list[bytes],
        memory: Memory,
        device: int,
        backwards: bool = False,
    ) -> None:
        allocations, fault = memory.table(device), np.zeros(11, np.uint64)
        with _one_grid_at_a_time:
            native.runtime().run_grid(
                self._library["kernel"],
                (ctypes.c_uint32 * 3)(*grid),
                (ctypes.c_uint32 * 3)(*block),
                dynamic_shared,
                (ctypes.c_char_p * len(arguments))(*arguments),
                allocations.ctypes,
                ctypes.c_uint64(len(allocations)),
                backwards,
                fault.ctypes,
            )
        problem, line, address, size, writes, *position = fault.tolist()
        if problem:
            access = f"{'store' if writes else 'load'} of {size} bytes {memory.describe(address)} "
            instruction = " ".join(self.ptx.split("\n")[line - 1].split())
            raise KernelFault(
                PROBLEMS[problem],
                f"{access if size else ''}in block {position[:3]}, thread {position[3:]}, "
                f"at PTX line {line} ({instruction}) of {self.name}",
            )


load = cache(Kernel)
