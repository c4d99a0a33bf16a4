"""What surrounds the kernels: containers, small calls, threads, start-up and memory.

containers  a Series, DataArray or tensor of 2**22 float32 values, against the bare array
small       a call on 16 elements, against a plain Numba DUFunc
threads     two threads against one, and the default count against one at every size
start       import actkern against import numba, and the first call
memory      extra memory and time per element with out=, at 2**24 elements and ten times that
"""

import argparse
import os
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import numba
import numpy as np

import actkern as act
from benchmarks.timing import Call, time_interleaved

DEFAULT_THREADS = act.get_num_threads()


def _normal(shape: int | tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    return 2 * np.random.default_rng(0).standard_normal(shape, dtype)


def _table(*titles: str) -> None:
    print("\n|", " | ".join(titles), "|\n|---|" + "---:|" * (len(titles) - 1))


def _row(label: str, *figures: float) -> None:
    print(f"| {label} |", *(f"{figure:.2f} |" for figure in figures), flush=True)


def containers(seconds: float) -> None:
    import pandas
    import torch
    import xarray

    x = _normal(2**22)
    kinds = {
        "ndarray": x,
        "Series": pandas.Series(x, copy=False),
        "DataArray": xarray.DataArray(x),
        "tensor": torch.from_numpy(x),
    }
    _table("op", "ndarray, ms", *(f"{kind} / ndarray" for kind in list(kinds)[1:]))
    for op in (act.relu, act.gelu_erf, act.gelu_erf_bwd):
        calls = {kind: partial(op, *[array] * len(op.operands)) for kind, array in kinds.items()}
        bare, *wrapped = time_interleaved(calls, seconds=seconds).values()
        _row(op.__name__, 1e3 * bare, *(time / bare for time in wrapped))


def small(seconds: float) -> None:
    x, dy, out = _normal((3, 16))
    unary = numba.vectorize(["f4(f4)"])(lambda x: max(x, 0))
    binary = numba.vectorize(["f4(f4, f4)"])(lambda a, b: a * b)
    pairs: dict[str, tuple[Call, Call]] = {
        "relu(x)": (lambda: act.relu(x), lambda: unary(x)),
        "gelu_erf(x)": (lambda: act.gelu_erf(x), lambda: unary(x)),
        "relu(x, out=out)": (lambda: act.relu(x, out=out), lambda: unary(x, out=out)),
        "relu(x, alpha=0.1)": (lambda: act.relu(x, alpha=0.1), lambda: binary(x, 0.1)),
        "gelu_erf_bwd(dy, x)": (lambda: act.gelu_erf_bwd(dy, x), lambda: binary(dy, x)),
    }
    _table("16 elements", "actkern, µs", "DUFunc, µs", "ratio")
    for label, (ours, plain) in pairs.items():
        times = time_interleaved({"ours": ours, "plain": plain}, seconds=seconds)
        _row(label, 1e6 * times["ours"], 1e6 * times["plain"], times["ours"] / times["plain"])


def _against_one_thread(call: Call, count: int, seconds: float) -> float:
    def with_threads(n: int) -> None:
        if act.get_num_threads() != n:
            act.set_num_threads(n)
        call()

    calls = {"one": partial(with_threads, 1), "more": partial(with_threads, count)}
    times = time_interleaved(calls, seconds=seconds)
    act.set_num_threads(DEFAULT_THREADS)
    return times["more"] / times["one"]


def threads(seconds: float) -> None:
    x = _normal(2**24, np.float64)
    _table("gelu_erf, 2^24 float64", "speed-up on two threads")
    for label, out in {"out=": np.empty_like(x), "new result": None}.items():
        _row(label, 1 / _against_one_thread(partial(act.gelu_erf, x, out), 2, 2 * seconds))

    ops = act.relu, act.gelu_erf
    _table(f"float32, time on {DEFAULT_THREADS} threads / on one", *(op.__name__ for op in ops))
    for power in (4, 10, *range(15, 25)):
        x, out = _normal((2, 2**power))
        calls = (partial(op, x, out) for op in ops)
        _row(f"2^{power}", *(_against_one_thread(c, DEFAULT_THREADS, seconds / 2) for c in calls))

    def layer(op: Callable[..., object], x: np.ndarray, weights: np.ndarray, y: np.ndarray) -> None:
        op(np.matmul(x, weights, y), y)

    for rows in (256, 1024, 4096):
        arrays = _normal((rows, 128)), _normal((128, 1024)), _normal((rows, 1024))
        calls = (partial(layer, op, *arrays) for op in ops)
        ratios = (_against_one_thread(call, DEFAULT_THREADS, seconds) for call in calls)
        _row(f"after a product, {rows} x 1024", *ratios)


def start(seconds: float) -> None:
    def python(code: str, cache: str) -> str:
        environment = {**os.environ, "ACTKERN_CACHE_DIR": cache}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        return subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)

    def timed(statement: str, cache: str, setup: str = "") -> float:
        clock = "time.perf_counter()"
        code = f"import time\n{setup}\nbegan = {clock}\n{statement}\nprint({clock} - began)"
        return float(python(code, cache))

    first_call = "actkern.gelu_erf(numpy.ones(16, 'f4'))"
    imports = "import actkern, numpy"
    with tempfile.TemporaryDirectory() as cache:
        rounds = [
            [timed(f"import {name}", cache) for name in ("numba", "actkern")] for _ in range(7)
        ]
        theirs, ours = np.min(rounds, 0)
        compiled, cached = (timed(first_call, cache, imports) for _ in range(2))
        modules = [
            set(python(f"import sys, {name}; print(*sys.modules)", cache).split())
            for name in ("actkern", "numba")
        ]
        recording = "with numba.core.event.install_recorder('numba:compile') as events:"
        count = python(
            f"{imports}, numba\n{recording} {first_call}\nprint(len(events.buffer) // 2)", cache
        )
    _table("start-up", "seconds", "/ import numba")
    _row("import numba", theirs, 1)
    _row("import actkern", ours, ours / theirs)
    _row("first call, compiled", compiled, compiled / theirs)
    _row("first call, cached", cached, cached / theirs)
    extra = {name.split(".")[0] for name in modules[0] - modules[1]} - sys.stdlib_module_names
    print(f"\nModules beyond Numba's come from: {', '.join(sorted(extra))}.")
    print(f"Functions that a second process compiles: {count.strip()}.")


def _calls_with_out(size: int) -> Iterator[tuple[str, Call]]:
    x, out = np.resize(_normal(1024), (size // 64, 64)), np.ones((size // 64, 64), np.float32)
    yield "contiguous", partial(act.swish, x, out)
    yield "strided", partial(act.swish, x.ravel()[::-1], out.ravel())
    yield "broadcast", partial(act.swish, x, out, alpha=x[0])
    yield "masked", partial(act.swish, x, out, where=x > -4)
    yield "cast", partial(act.swish, x, out, dtype=np.float64)


def memory(seconds: float) -> None:
    figures: dict[str, list[float]] = {}
    for size in (2**24, 10 * 2**24):
        for label, call in _calls_with_out(size):
            (time,) = time_interleaved({label: call}, seconds=seconds / 2).values()
            # It sees NumPy's buffers too. The loop's own are a few kilobytes of stack.
            tracemalloc.start()
            call()
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            figures.setdefault(label, []).extend([peak / 1e6, 1e9 * time / size])
    _table(
        "swish", "2^24: extra MB", "ns each", "ten times that: extra MB", "ns each", "growth / 10"
    )
    for label, row in figures.items():
        _row(label, *row, row[3] / row[1])


SECTIONS = {section.__name__: section for section in (containers, small, threads, start, memory)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), help="default: all")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each comparison")
    options = parser.parse_args()
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"unknown section {', '.join(unknown)}; choose from {', '.join(SECTIONS)}")
    for name in options.sections:
        SECTIONS[name](options.seconds)


if __name__ == "__main__":
    main()
