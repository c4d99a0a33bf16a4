"""Shares a large call between threads, in machine code, where no interrupt can strike.

Numba's ``parallel=True`` is no option: its layers kill forked children, abort under two callers,
or wait milliseconds for a BLAS's spinning threads. Here the caller works through the pieces itself
and helpers take what they can, so one that starts late or never only fails to help.
"""

import ctypes
import operator
import os
from enum import IntEnum

import llvmlite.binding as llvm
from llvmlite import ir

from ...lanes import Lanes, Mask, minimum, processor
from ...lanes.control import (
    WORD,
    Variable,
    Words,
    address_named,
    call,
    counting,
    define,
    either,
    leave,
    pointer,
    repeating,
    when,
)
from ...lanes.values import call_named

MOST_HELPERS = 255
SPINS = 2000  # about 50 microseconds, before a waiting thread goes to sleep


class Pool(IntEnum):
    """Places in the array that the threads share."""

    IS_BUSY = 0  # a second caller works alone
    STARTED = 1
    FINISHED = 2  # a lock that whoever ends the last piece releases
    WANTED = 3  # helpers
    FUNCTION = 4
    ARGUMENT = 5
    MODE = 6
    STATUS = 7
    UNCLAIMED = 8
    UNFINISHED = 16
    LAST = 17  # helpers work from the back, so each thread meets the same memory next time
    BELLS = 24  # a lock for each helper to sleep on
    IS_ASLEEP = BELLS + MOST_HELPERS


def _default_count() -> int:
    for variable in ("ACTKERN_NUM_THREADS", "OMP_NUM_THREADS"):
        outermost = os.environ.get(variable, "").split(",")[0].strip()
        if outermost.isdecimal() and int(outermost):
            return int(outermost)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


_count = ctypes.c_int64(_default_count())
_pool = (ctypes.c_int64 * (Pool.IS_ASLEEP + MOST_HELPERS))()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_pool))  # helpers outlive the interpreter
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: ctypes.memset(_pool, 0, ctypes.sizeof(_pool)))


def get_num_threads() -> int:
    """The most threads that one call uses, the caller's included."""
    return _count.value


def set_num_threads(n: int) -> None:
    """Let a call use at most `n` threads, throughout this process. Results do not depend on it."""
    if not hasattr(n, "__index__"):
        raise TypeError(f"set_num_threads: n must be an integer, not {type(n).__name__}")
    if n < 1:
        raise ValueError(f"set_num_threads: n must be at least 1, not {n}")
    _count.value = min(operator.index(n), 2**63 - 1)


def declare_symbols() -> None:
    llvm.add_symbol("actkern_pool", ctypes.addressof(_pool))
    llvm.add_symbol("actkern_thread_count", ctypes.addressof(_count))


def allowed(builder: ir.IRBuilder) -> Lanes:
    return minimum(Words(address_named(builder, "actkern_thread_count"))[0], MOST_HELPERS + 1)


class Shared(Words):
    """The pool. Every access is atomic."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        super().__init__(address_named(builder, "actkern_pool"))

    def __getitem__(self, index: Lanes | int) -> Lanes:
        builder = self.address.builder
        return Lanes.of(builder, builder.load_atomic(pointer(self.at(index), WORD), "seq_cst", 8))

    def __setitem__(self, index: Lanes | int, value: Lanes | int) -> None:
        self.update("xchg", index, value)

    def update(self, how: str, index: Lanes | int, value: Lanes | int) -> Lanes:
        """Gives the value from before."""
        builder, place = self.address.builder, pointer(self.at(index), WORD)
        return Lanes.of(
            builder, builder.atomic_rmw(how, place, self.address.like(value).value, "seq_cst")
        )

    def claims_piece(self) -> Mask:
        """After a claim, the call's other fields hold still until that piece is finished."""
        return self.update("sub", Pool.UNCLAIMED, 1) > 0

    def run(self, piece: Lanes) -> None:
        self.update("or", Pool.STATUS, call(self[Pool.FUNCTION], self[Pool.ARGUMENT], piece))
        with when(self.update("sub", Pool.UNFINISHED, 1) == 1):
            call("PyThread_release_lock", self[Pool.FINISHED])

    def ensure_lock(self, index: Lanes | int) -> Lanes:
        """A lock that is held, or 0."""
        with when(self[index] == 0):
            builder = self.address.builder
            lock = Lanes.of(builder, call_named(builder, "PyThread_allocate_lock", WORD))
            with when(lock != 0):
                call("PyThread_acquire_lock", lock, 1)
                self[index] = lock
        return self[index]


def define_threads(module: ir.Module) -> None:
    _define_helper(module)
    _define_share(module)


def _define_helper(module: ir.Module) -> None:
    (number,) = define(module, "helper", 1)
    builder, idle = number.builder, Variable(number.like(0))
    pool = Shared(builder)
    with repeating(builder, lambda: number >= 0):
        processor.pause(builder)
        with when((pool[Pool.UNCLAIMED] > 0) & (number < pool[Pool.WANTED])):
            with when(pool.claims_piece()):
                processor.set_floating_point_mode(pool[Pool.MODE])
                pool.run(pool.update("sub", Pool.LAST, 1))
            idle.set(0)
        with when(idle.add(1) > SPINS):
            pool[number + Pool.IS_ASLEEP] = 1
            call("PyThread_acquire_lock", pool[number + Pool.BELLS], 1)
            idle.set(0)
    leave(number)


def _define_share(module: ir.Module) -> None:
    """Call ``function(argument, piece)`` for each piece, and give the OR of the results."""
    function, argument, pieces, helpers = define(module, "share", 4)
    builder, piece = function.builder, Variable(pieces.like(0))
    pool = Shared(builder)
    with when(helpers > 0), when(pool.update("xchg", Pool.IS_BUSY, 1) == 0):
        with when(pool.ensure_lock(Pool.FINISHED) != 0):
            pool[Pool.FUNCTION], pool[Pool.ARGUMENT] = function, argument
            pool[Pool.MODE], pool[Pool.STATUS] = processor.floating_point_mode(builder), 0
            pool[Pool.UNFINISHED], pool[Pool.LAST], pool[Pool.WANTED] = pieces, pieces - 1, helpers
            pool[Pool.UNCLAIMED] = pieces
            _rouse(pool, helpers)
            with repeating(builder, pool.claims_piece):
                pool.run(piece.add(1))
            idle = Variable(pieces.like(0))
            with repeating(builder, lambda: (pool[Pool.UNFINISHED] > 0) & (idle.add(1) < SPINS)):
                processor.pause(builder)
            call("PyThread_acquire_lock", pool[Pool.FINISHED], 1)
            status = pool[Pool.STATUS]
            pool[Pool.IS_BUSY] = 0
            leave(status)
        pool[Pool.IS_BUSY] = 0
    alone = Variable(pieces.like(0))
    with counting(0, pieces) as each:
        alone.set(alone.get() | call(function, argument, each))
    leave(alone.get())


def _rouse(pool: Shared, helpers: Lanes) -> None:
    with counting(0, helpers) as i, either(i < pool[Pool.STARTED]) as (started, missing):
        with started, when(pool.update("xchg", i + Pool.IS_ASLEEP, 0) == 1):
            call("PyThread_release_lock", pool[i + Pool.BELLS])
        with missing, when(i == pool[Pool.STARTED]), when(pool.ensure_lock(i + Pool.BELLS) != 0):
            thread = call("PyThread_start_new_thread", address_named(i.builder, "helper"), i)
            with when(thread.astype("i4") != -1):
                pool[Pool.STARTED] = i + 1
