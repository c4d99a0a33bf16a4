"""Shares a large call between threads.

Numba's ``parallel=True`` is no option: its layers kill forked children, abort under two callers,
or wait milliseconds for a BLAS's spinning threads. Here the caller works through the pieces itself
and helpers take what they can, so one that starts late or never only fails to help.
"""

import operator
import os
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from math import inf
from time import perf_counter
from typing import Any

import numpy as np

from .overlap import is_entangled

FEWEST_ELEMENTS = 1 << 16
WORTH_SHARING = 400e-6  # seconds of work; waking a helper takes up to a quarter of that
PIECES_PER_THREAD = 4

# The best seconds per element that each kind of work has shown.
_pace: dict[Hashable, float] = {}


def _default_count() -> int:
    for variable in ("ACTKERN_NUM_THREADS", "OMP_NUM_THREADS"):
        outermost = os.environ.get(variable, "").split(",")[0].strip()
        if outermost.isdecimal() and int(outermost):
            return int(outermost)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


_count = _default_count()


def get_num_threads() -> int:
    """The most threads that one call uses, the caller's included."""
    return _count


def set_num_threads(n: int) -> None:
    """Let a call use at most `n` threads, throughout this process. Results do not depend on it."""
    global _count
    if not hasattr(n, "__index__"):
        raise TypeError(f"set_num_threads: n must be an integer, not {type(n).__name__}")
    if n < 1:
        raise ValueError(f"set_num_threads: n must be at least 1, not {n}")
    _count = operator.index(n)
    shared_from.cache_clear()


@cache
def _pool() -> ThreadPoolExecutor:
    # It starts a thread only when none is idle, so the limit is just one that is never in the way.
    return ThreadPoolExecutor(1024, "actkern")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


@cache
def shared_from(work: Hashable) -> float:
    """The fewest elements for which it pays to share this work."""
    return max(FEWEST_ELEMENTS, WORTH_SHARING / _pace.get(work, inf)) if _count > 1 else inf


def share(work: Hashable, size: int, length: int, run: Callable[[slice], object]) -> None:
    """Call `run` on slices that cover ``range(length)``, which stands for `size` elements."""
    seconds = size * _pace.get(work, 1e-9)
    count = max(2, int(min(_count * PIECES_PER_THREAD, length, 4 * seconds / WORTH_SHARING)))
    pieces = deque(slice(length * i // count, length * (i + 1) // count) for i in range(count))

    def work_through(take: Callable[[], slice]) -> None:
        while True:
            try:
                piece = take()
            except IndexError:
                return
            began = perf_counter()
            run(piece)
            if piece.stop > piece.start:
                pace = (perf_counter() - began) * length / (size * (piece.stop - piece.start))
                _pace[work] = min(pace, _pace.get(work, inf))

    def assist(helper: Future[None]) -> None:
        if helper.set_running_or_notify_cancel():
            try:
                work_through(pieces.pop)
                helper.set_result(None)
            except BaseException as error:
                helper.set_exception(error)

    # Not the futures from `submit`: when it fails to start a thread, it has queued the task anyway.
    helpers = [Future[None]() for _ in range(min(_count, count) - 1)]
    try:
        with suppress(RuntimeError):  # at the system's limit, or the interpreter is shutting down
            for helper in helpers:
                _pool().submit(assist, helper)
        work_through(pieces.popleft)
    finally:
        pieces.clear()
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    shared_from.cache_clear()
    for helper in started:
        helper.result()


def share_if_large(work: Hashable, size: int, length: int, run: Callable[[slice], object]) -> None:
    if size < shared_from(work):
        run(slice(0, length))
    else:
        share(work, size, length, run)


def share_arrays(
    work: Hashable, run: Callable[..., object], inputs: Sequence[np.ndarray], out: np.ndarray
) -> None:
    """Call ``run(*inputs, out)`` on matching slices. The inputs broadcast to `out`."""
    if out.size < shared_from(work) or any(is_entangled(array, out) for array in inputs):
        run(*inputs, out)
        return
    outermost_first = sorted(range(out.ndim), key=lambda axis: -abs(out.strides[axis]))
    long_enough = min(max(out.shape), _count * PIECES_PER_THREAD)
    axis = next(axis for axis in outermost_first if out.shape[axis] >= long_enough) - out.ndim

    def cut(array: np.ndarray, piece: slice) -> np.ndarray:
        if array.ndim < -axis or array.shape[axis] == 1:
            return array
        index: Any = (..., piece, *[slice(None)] * (-axis - 1))
        return array[index]

    share(work, out.size, out.shape[axis], lambda p: run(*(cut(a, p) for a in (*inputs, out))))
