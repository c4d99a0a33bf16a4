"""What surrounds the kernels: containers, small calls, threads, start-up and memory.

containers  a Series, DataArray or tensor of 2**22 float32 values, against the bare array
small       a call on 16 elements, against np.add
ufuncs      each op's ufunc against the op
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

import numpy as np

import actkern as act
from actkern.ops.activations import OPS
from benchmarks.regression.timing import Call, interleaved_times, print_header, print_row

DEFAULT_THREADS = act.get_num_threads()


def _normal(shape: int | tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    return 2 * np.random.default_rng(0).standard_normal(shape, dtype)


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
    print_header("op", "ndarray, ms", *(f"{kind} / ndarray" for kind in list(kinds)[1:]))
    for op in (act.relu, act.gelu_erf, act.gelu_erf_bwd):
        calls = {kind: partial(op, *[array] * len(op.operands)) for kind, array in kinds.items()}
        bare, *wrapped = interleaved_times(calls, seconds=seconds).values()
        print_row(op.__name__, 1e3 * bare, *(time / bare for time in wrapped))


def small(seconds: float) -> None:
    import torch

    fused = act.fuse(lambda x, bias: act.gelu(x + bias) * 0.5)
    (x, dy, out), square = _normal((3, 16)), _normal((4, 4))
    t, mask, y, rate = torch.from_numpy(x), x > 0, act.softmax(x), 0.25
    calls: dict[str, Call] = {
        "gelu(x)": lambda: act.gelu(x),
        "gelu(0.5)": lambda: act.gelu(0.5),
        "gelu(tensor)": lambda: act.gelu(t),
        "gelu(x, out, target='cpu')": lambda: act.gelu(x, out, target="cpu"),
        "gelu(x, approximate='tanh', dtype=)": lambda: act.gelu(x, approximate="tanh", dtype=float),
        "exp(x, where=mask)": lambda: act.exp(x, where=mask),
        "elu(x, alpha=fresh)": lambda: act.elu(x, alpha=2 * rate),
        "soft_relu(x, alpha=fresh)": lambda: act.soft_relu(x, alpha=2 * rate),
        "eltwise('elu', x, fresh)": lambda: act.eltwise("elu", x, 2 * rate),
        "glu_bwd(dy, x, x)": lambda: act.glu_bwd(dy, x, x),
        "fused(x, fresh)": lambda: fused(x, 2 * rate),
        "softmax(x, scale=fresh)": lambda: act.softmax(x, scale=2 * rate),
        "softmax(x, causal=True)": lambda: act.softmax(square, causal=True),
        "softmax_bwd(dy, y)": lambda: act.softmax_bwd(dy, y),
        "tril(x)": lambda: act.tril(square),
        "trace(x)": lambda: act.trace(square),
        "trace_bwd(dy, shape)": lambda: act.trace_bwd(rate, (4, 4)),
        "where(mask, x, 0)": lambda: act.where(mask, x, 0),
        "where_bwd(dy, mask, shape, ())": lambda: act.where_bwd(dy, mask, (16,), ()),
        "prelu_bwd(dy, x, fresh)": lambda: act.prelu_bwd(dy, x, 2 * rate),
    }
    print_header("16 elements", "µs", "over np.add")
    for label, call in calls.items():
        ours, unit = interleaved_times(
            {"ours": call, "unit": lambda: np.add(x, dy)}, seconds=seconds / 4
        ).values()
        print_row(f"`{label}`", 1e6 * ours, ours / unit)

    # The products evict the call's code and data, so it is timed alone, where it stands.
    a, weights, scores = _normal((1, 768)), _normal((768, 3072)), _normal((12, 1, 64))

    def by_numpy(x: np.ndarray) -> np.ndarray:
        e = np.exp(x - x.max(-1, keepdims=True))
        return e / e.sum(-1, keepdims=True)

    ways = {"actkern": partial(act.softmax, scores), "NumPy": partial(by_numpy, scores)}
    times = interleaved_times(ways, seconds=seconds, reset=lambda: a @ weights)
    print_header("between matrix products, µs", *ways)
    print_row("softmax of 12×1×64", *(1e6 * time for time in times.values()))


def ufuncs(seconds: float) -> None:
    act.set_num_threads(1)
    ratios: dict[str, dict[str, float]] = {}
    (x, dy, out), spaced = abs(_normal((3, 2**18))), abs(_normal(2**19))[::2]
    for name, op in OPS.items():
        parameters = {k: v if isinstance(v, float) else 1.5 for k, v in op.parameters.items()}
        for layout, last in {"contiguous": x, "strided": spaced, "in place": out}.items():
            operands = (dy, last)[-len(op.operands) :]
            calls = {
                "ufunc": partial(op.ufunc, *operands, *parameters.values(), out),
                "op": partial(op, *operands, out=out, **parameters),
            }
            times = interleaved_times(calls, seconds=seconds / 20, reset=partial(np.copyto, out, x))
            ratios.setdefault(layout, {})[name] = times["ufunc"] / times["op"]
    act.set_num_threads(DEFAULT_THREADS)
    print_header("op.ufunc over the op, 2^18 float32", "median", "worst", "")
    for layout, each in ratios.items():
        worst = max(each, key=each.__getitem__)
        print_row(layout, np.median([*each.values()]), each[worst], worst)


def _against_one_thread(call: Call, count: int, seconds: float) -> float:
    def with_threads(n: int) -> None:
        if act.get_num_threads() != n:
            act.set_num_threads(n)
        call()

    calls = {"one": partial(with_threads, 1), "more": partial(with_threads, count)}
    times = interleaved_times(calls, seconds=seconds)
    act.set_num_threads(DEFAULT_THREADS)
    return times["more"] / times["one"]


def threads(seconds: float) -> None:
    x = _normal(2**24, np.float64)
    print_header("gelu_erf, 2^24 float64", "speed-up on two threads")
    for label, out in {"out=": np.empty_like(x), "new result": None}.items():
        print_row(label, 1 / _against_one_thread(partial(act.gelu_erf, x, out), 2, 2 * seconds))

    ops = act.relu, act.gelu_erf
    print_header(
        f"float32, time on {DEFAULT_THREADS} threads / on one", *(op.__name__ for op in ops)
    )
    for power in (4, 10, *range(15, 25)):
        x, out = _normal((2, 2**power))
        calls = (partial(op, x, out) for op in ops)
        print_row(
            f"2^{power}", *(_against_one_thread(c, DEFAULT_THREADS, seconds / 2) for c in calls)
        )

    def layer(op: Callable[..., object], x: np.ndarray, weights: np.ndarray, y: np.ndarray) -> None:
        op(np.matmul(x, weights, y), y)

    for rows in (256, 1024, 4096):
        arrays = _normal((rows, 128)), _normal((128, 1024)), _normal((rows, 1024))
        calls = (partial(layer, op, *arrays) for op in ops)
        ratios = (_against_one_thread(call, DEFAULT_THREADS, seconds) for call in calls)
        print_row(f"after a product, {rows} x 1024", *ratios)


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
    print_header("start-up", "seconds", "/ import numba")
    print_row("import numba", theirs, 1)
    print_row("import actkern", ours, ours / theirs)
    print_row("first call, compiled", compiled, compiled / theirs)
    print_row("first call, cached", cached, cached / theirs)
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
            (time,) = interleaved_times({label: call}, seconds=seconds / 2).values()
            # It sees NumPy's buffers too. The loop's own are a few kilobytes of stack.
            tracemalloc.start()
            call()
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            figures.setdefault(label, []).extend([peak / 1e6, 1e9 * time / size])
    print_header(
        "swish", "2^24: extra MB", "ns each", "ten times that: extra MB", "ns each", "growth / 10"
    )
    for label, row in figures.items():
        print_row(label, *row, row[3] / row[1])


SECTIONS = {each.__name__: each for each in (containers, small, ufuncs, threads, start, memory)}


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
