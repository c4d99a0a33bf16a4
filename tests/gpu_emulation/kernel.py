"""One PTX kernel, ready to run on this processor."""

import ctypes
import threading
from functools import cache
from math import prod

import numpy as np

from . import native
from .counting import Counter, Counts, stretches
from .effects import SPACES, WAITING
from .memory import Memory
from .ptx import Instruction, UnsupportedPTX, Variable, parse
from .translate import translate

VARIABLE_SPACING = 1 << 20  # as in runtime.h
MAX_THREADS = 1024
MAX_DYNAMIC_SHARED = 48 * 1024
PROBLEMS = (None, "misaligned", "out-of-bounds", "division by zero", "trap", "deadlock")
_one_grid_at_a_time = threading.Lock()

Size = tuple[int, int, int]


class KernelFault(RuntimeError):
    def __init__(self, problem: str, details: str) -> None:
        super().__init__(f"{problem} {details}")
        self.problem = problem


class Kernel:
    def __init__(self, ptx: str, name: str, is_counted: bool = False) -> None:
        self.ptx, self.name = ptx, name
        module = parse(ptx)
        self.entry = entry = module.functions[name]
        instructions = [step for step in entry.body if isinstance(step, Instruction)]
        self._waits = any(step.name in WAITING for step in instructions)
        mentioned = " ".join(step.text for step in instructions)
        variables = [variable for variable in module.variables if variable.name in mentioned]
        variables += entry.parameters + entry.variables
        # No better aligned than they were declared to be.
        starts = {v.name: i * VARIABLE_SPACING + v.alignment for i, v in enumerate(variables, 1)}
        self._stretches = stretches(entry) if is_counted else []
        self._steps, self._registers = translate(entry, starts, self._stretches)
        self._storage = [*map(self._storage_for, variables)]
        self._variables = np.zeros((len(variables), 6), np.uint64)  # as `struct variable`
        for row, v, storage in zip(self._variables, variables, self._storage, strict=True):
            kind = SPACES.index(v.space), self._thread_stride(v), v.is_external
            row[:] = starts[v.name], v.size, storage.ctypes.data, *kind

    def _thread_stride(self, variable: Variable) -> int:
        return variable.size if self._waits and variable.space == "local" else 0

    def _storage_for(self, variable: Variable) -> np.ndarray:
        if variable.size > VARIABLE_SPACING // 2:
            raise UnsupportedPTX(f"a variable as large as {variable.name}")
        if variable.is_external and variable.space != "shared":
            raise UnsupportedPTX(f"the external variable {variable.name}")
        size = MAX_THREADS * self._thread_stride(variable) or variable.size
        size = MAX_DYNAMIC_SHARED if variable.is_external else size
        storage = np.zeros(size * self.entry.cluster, np.uint8)
        storage[: len(variable.initial)] = [*variable.initial]
        return storage

    def run(
        self,
        grid: Size,
        block: Size,
        dynamic_shared: int,
        arguments: list[bytes],
        memory: Memory,
        device: int,
        backwards: bool = False,
        share: float = 1,
    ) -> Counts | None:
        """A kernel that is counted runs only that `share` of its blocks."""
        allocations, fault = memory.table(device), np.zeros(11, np.uint64)
        cluster, counter = self.entry.cluster, None
        if grid[0] % cluster:
            raise KernelFault("invalid", f"grid of {grid[0]} blocks in clusters of {cluster}")
        clusters, threads = prod(grid) // cluster, prod(block) * cluster
        if self._stretches:
            counter = Counter(self._stretches, clusters, threads, share, allocations)
        # Threads that never wait run one after another, and so can share their registers.
        registers = np.zeros((threads if self._waits else 1, self._registers), np.uint64)
        places = (array.ctypes.data for array in (self._steps, registers, self._variables))
        sizes = self._registers * self._waits, len(self._variables), self._waits, cluster
        with _one_grid_at_a_time:
            native.runtime().run_grid(
                (ctypes.c_uint64 * 7)(*places, *sizes),  # as `struct kernel`
                (ctypes.c_uint32 * 3)(*grid),
                (ctypes.c_uint32 * 3)(*block),
                dynamic_shared,
                (ctypes.c_char_p * len(arguments))(*arguments),
                allocations.ctypes,
                ctypes.c_uint64(len(allocations)),
                backwards,
                counter and counter.as_struct(),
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
        return counter and counter.counts()


load = cache(Kernel)
