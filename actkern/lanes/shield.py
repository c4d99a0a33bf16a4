"""Compiles on a thread of its own, where nothing of the caller's can reach the compiler.

A KeyboardInterrupt in the middle of llvmlite frees memory twice, and Python raises one on the main
thread alone. A caller's flush-to-zero mode would turn the subnormal constants into zeros for good.
"""

import _thread
import atexit
import ctypes
import os
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import Context, ContextVar
from functools import cache
from typing import Any, TypeVar

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core.compiler_lock import global_compiler_lock

from . import processor
from .control import define, leave

T = TypeVar("T")
_is_shielded = ContextVar("is_shielded", default=False)

# A child forked in the middle of a compilation would wait for this lock for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
# A compilation outlives an interrupted caller, and LLVM must not be torn down under it.
atexit.register(global_compiler_lock(lambda: None))


def shielded(work: Callable[[], T]) -> T:
    """``work()``, under Numba's lock and in the default floating-point mode."""
    if _is_shielded.get():
        return work()
    lock = nullcontext() if global_compiler_lock.is_locked() else global_compiler_lock
    # Bare locks: an interrupt can leave those inside `threading` held.
    finished, wanted = _thread.allocate_lock(), [work]
    outcome: dict[str, Any] = {}

    def run() -> None:
        try:
            with lock:
                for each in wanted:
                    outcome["result"] = Context().run(_in_default_mode, each)
        except BaseException as error:
            outcome["error"] = error
        finished.release()

    finished.acquire()
    try:
        try:
            _thread.start_new_thread(run, ())
        except RuntimeError:  # at the system's limit, or the interpreter is shutting down
            run()
        finished.acquire()
    finally:
        wanted.clear()
    if "error" in outcome:
        raise outcome.pop("error")
    return outcome["result"]


def _in_default_mode(work: Callable[[], T]) -> T:
    _is_shielded.set(True)
    before = _mode_swapper()(processor.DEFAULT_MODE)
    try:
        return work()
    finally:
        _mode_swapper()(before)


@cache
def _mode_swapper() -> Callable[[int], int]:
    module = ir.Module()
    (mode,) = define(module, "actkern_swap_mode", 1)
    before = processor.floating_point_mode(mode.builder)
    processor.set_floating_point_mode(mode)
    leave(before)
    with llvm.parse_assembly(str(module)) as parsed:
        processor.link(processor.target_machine().emit_object(parsed))
    address = processor.address_of("actkern_swap_mode")
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(address)
