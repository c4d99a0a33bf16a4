"""What asv tracks. Times are ratios to fixed work done beside them, so a slow spell cancels out.

``ACTKERN_BENCH_CASES`` limits `Speed` to a comma-separated list of cases.
"""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Sequence
from functools import partial
from math import nan

import numpy as np

import actkern as act

from .cases import labels, make_call
from .timing import interleaved_times

BATCH_SECONDS = 1e-4  # short enough that many batches meet no interruption at all
START = """
from time import perf_counter
marks = [perf_counter()]
import numba, numpy
marks.append(perf_counter())
import actkern
marks.append(perf_counter())
actkern.gelu_erf(numpy.ones(16, "f4"))
marks.append(perf_counter())
print(*numpy.diff(marks))
"""


def relative_times(cases: Sequence[str], seconds: float) -> dict[str, float]:
    """Each case's time over that of a NumPy call which takes turns with them."""
    x = np.linspace(-4, 4, 2**13, dtype=np.float32)
    calls = {case: call for case in cases if (call := make_call(case))}
    calls["yardstick"] = partial(np.tanh, x, np.empty_like(x))
    times = interleaved_times(calls, seconds=seconds, batch=BATCH_SECONDS)
    return {case: time / times["yardstick"] for case, time in times.items()}


class Speed:
    """One call on one thread."""

    params = (
        tuple(filter(None, os.environ.get("ACTKERN_BENCH_CASES", "").split(","))) or (*labels(),),
    )
    param_names = ("case",)
    unit = "times the yardstick"
    timeout = 1800
    seconds = 6 + len(params[0]) / 20

    def setup_cache(self) -> dict[str, float]:
        (cases,) = self.params
        act.set_num_threads(1)
        return relative_times(cases, self.seconds)

    def track_time(self, times: dict[str, float], case: str) -> float:
        return times.get(case, nan)


class Start:
    """A new process, from its first line to the end of each step."""

    params = (("import", "first call, cached", "first call, compiled"),)
    param_names = ("step",)
    unit = "times import numba"
    timeout = 600
    processes_per_state = 3

    def setup_cache(self) -> dict[str, float]:
        def steps(cache: str) -> list[float]:
            environment = {**os.environ, "ACTKERN_CACHE_DIR": cache}
            printed = subprocess.check_output([sys.executable, "-c", START], env=environment)
            return list(map(float, printed.split()))

        runs = []
        for _ in range(self.processes_per_state):
            with tempfile.TemporaryDirectory() as cache:
                runs.append([steps(cache), steps(cache)])
        numba, ours, _ = np.min(runs, (0, 1))
        compiled, cached = np.min(runs, 0)[:, -1]
        ends = numba + ours + np.array([0, cached, compiled])
        return dict(zip(self.params[0], (ends / numba).tolist(), strict=True))

    def track_time(self, times: dict[str, float], step: str) -> float:
        return times[step]


class Memory:
    """The peak of a call on 2**22 elements, with 1 MB added so that a few objects do not count."""

    params = (("new result", "out", "in place", "strided", "broadcast", "masked", "cast"),)
    param_names = ("case",)
    unit = "bytes"

    def track_peak(self, case: str) -> int:
        act.set_num_threads(1)
        x, out = np.ones((2, 2**16, 64), np.float32)
        call = {
            "new result": partial(act.relu, x),
            "out": partial(act.relu, x, out),
            "in place": partial(act.relu, x, x),
            "strided": partial(act.relu, x[:, ::-1], out),
            "broadcast": partial(act.relu, x, out, alpha=x[0]),
            "masked": partial(act.relu, x, out, where=x > 0),
            "cast": partial(act.relu, x, out, dtype=np.float64),
        }[case]
        call()
        tracemalloc.start()
        try:
            call()
            return 10**6 + tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
