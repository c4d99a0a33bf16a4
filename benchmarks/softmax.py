"""Time softmax against SciPy, PyTorch and XLA: float32, one thread, each peer in its fastest way.

Times are in milliseconds. All but SciPy, which has no way to, write into memory that they already
hold. For a mask, the peers mask first and then take the softmax.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch
from scipy import special

import actkern as act
from benchmarks.contest import contenders, xla_ways
from benchmarks.engines.case import Array, Way, page_aligned
from benchmarks.regression.timing import interleaved_times, print_header, print_row

PEERS = ("SciPy", "PyTorch", "XLA")
Engines = dict[str, Iterator[Way] | list[Way]]


@dataclass(frozen=True)
class Problem:
    shape: tuple[int, ...]
    goal: float | None = None  # the least speed-up over the fastest peer
    name: str = "softmax"
    axis: int = -1
    mask: str = ""  # "causal" or "padding"

    def __str__(self) -> str:
        details = [f"axis {self.axis}"] * (self.axis != -1) + [self.mask] * bool(self.mask)
        return ", ".join([f"{self.name} {'x'.join(map(str, self.shape))}", *details])


PROBLEMS = (
    Problem((3072, 256), 1.3),
    Problem((64, 50257), 1.3),
    Problem((100_000, 10), 1),
    Problem((12, 1024, 1024), 2, mask="causal"),
    Problem((128, 10)),
    Problem((16, 12, 50, 50), mask="padding"),
    Problem((256, 3072), axis=0),
    Problem((8, 21, 4096), axis=1),
    Problem((3072, 256), name="log_softmax"),
    Problem((64, 50257), name="log_softmax"),
    Problem((100_000, 10), name="log_softmax"),
    Problem((3072, 256), name="softmax_bwd"),
    Problem((3000, 100), name="softmax_bwd"),
    Problem((700, 400), name="softmax_bwd"),
    Problem((4, 19, 48, 48), name="softmax_bwd", axis=1),
    Problem((3072, 256), name="log_softmax_bwd"),
)


def _returning(label: str, compute: Callable[[], Array]) -> Way:
    return Way(label, compute, read=compute)


def _forward(problem: Problem, x: Array, out: Array) -> tuple[Engines, Array]:
    name, axis, length = problem.name, problem.axis, x.shape[-1]
    by_scipy, by_jax = (partial(getattr(library, name), axis=axis) for library in (special, jax.nn))
    by_torch = partial(getattr(torch, f"_{name}"), dim=axis, half_to_float=False)
    ours = partial(getattr(act, name), x, axis, out=out)
    source, result = torch.from_numpy(x), torch.from_numpy(out)
    if not problem.mask:
        return {
            "actkern": [Way("", ours)],
            "SciPy": [_returning("", partial(by_scipy, x))],
            "PyTorch": [Way("", partial(by_torch, source, out=result))],
            "XLA": xla_ways(by_jax, [x], out),
        }, by_scipy(x.astype(float))

    if problem.mask == "causal":
        mask, ours = np.tri(length, dtype=bool), partial(ours, causal=True)
    else:
        mask = np.arange(length) < np.linspace(length / 3, length, len(x)).reshape(-1, 1, 1, 1)
        ours = partial(ours, where=mask)
    bias = np.where(mask, 0, -np.inf).astype(x.dtype)
    add = partial(torch.add, source, torch.from_numpy(bias), out=result)
    return {
        "actkern": [Way("", ours)],
        "SciPy": [_returning("", lambda: by_scipy(np.add(x, bias, out=out)))],
        "PyTorch": [Way("", lambda: by_torch(add(), out=result))],
        "XLA": xla_ways(lambda x, mask: by_jax(jnp.where(mask, x, -np.inf)), [x, mask], out),
    }, by_scipy(x.astype(float) + bias)


def _backward(problem: Problem, dy: Array, out: Array) -> tuple[Engines, Array]:
    forward, axis = problem.name.removesuffix("_bwd"), problem.axis
    y = page_aligned(getattr(special, forward)(dy[::-1], axis=axis))

    def formula(dy: Array, y: Array, exp: Callable[[Array], Array] = np.exp) -> Array:
        if forward == "softmax":
            return y * (dy - (dy * y).sum(axis, keepdims=True))
        return dy - exp(y) * dy.sum(axis, keepdims=True)

    native = getattr(torch, f"_{forward}_backward_data")
    output = {"grad_input" if forward == "softmax" else "out": torch.from_numpy(out)}
    tensors = map(torch.from_numpy, (dy, y))
    return {
        "actkern": [Way("", partial(getattr(act, problem.name), dy, y, axis, out=out))],
        "SciPy": [_returning("", partial(formula, dy, y))],
        "PyTorch": [Way("", partial(native, *tensors, axis, torch.float32, **output))],
        "XLA": xla_ways(partial(formula, exp=jnp.exp), [dy, y], out),
    }, formula(dy.astype(float), y.astype(float))


def _report(title: str, goal: float | None, ways: dict[str, Way], seconds: float) -> None:
    times = interleaved_times({engine: way.run for engine, way in ways.items()}, seconds=seconds)
    lead = min(times[peer] for peer in PEERS if peer in times) / times["actkern"]
    cells = (f"{1e3 * times[e]:.3f}" if e in times else "" for e in ("actkern", *PEERS))
    verdict = f"{goal}: {'met' if lead >= goal else 'missed'}" if goal else ""
    print_row(title, *cells, f"{lead:.2f}", verdict)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", default=[""], help="parts of the titles of rows to run")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each row")
    options = parser.parse_args()
    act.set_num_threads(1)
    torch.set_num_threads(1)

    print_header("ms", "actkern", *PEERS, "speed-up", "goal")
    for problem in PROBLEMS:
        if any(part in str(problem) for part in options.only):
            x = page_aligned(np.random.default_rng(0).normal(0, 2, problem.shape), np.float32)
            out = page_aligned(x)
            prepare = _backward if problem.name.endswith("_bwd") else _forward
            ways = contenders(*prepare(problem, x, out), out)
            _report(str(problem), problem.goal, ways, options.seconds)


if __name__ == "__main__":
    main()
