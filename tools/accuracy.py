"""Measure each op's largest error, and print a Markdown table.

    python -m tools.accuracy                          # every op, a quick sweep
    python -m tools.accuracy exp tanh_bwd --stride 1 --jobs 8 --results accuracy.json

Exits with status 1 if an op is over its bound.
"""

import argparse
import hashlib
import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from actkern.dense import Call
from actkern.dispatch import OPS
from actkern.targets.cpu import assembly
from tests import reference
from tests.reference.arithmetic import Float64
from tests.reference.inputs import apply, label, landmarks, parameter_sets, samples

CHUNK = 2**14  # Keeps the reference's temporaries in cache.
FLOAT32_PER_TASK = 2**26
FLOAT64_PER_TASK = 20_000
FLOAT64_REACH = 16


class Worst(NamedTuple):
    error: float
    x: float


class Task(NamedTuple):
    """A few seconds of work: one part of one op's inputs."""

    name: str
    parameters: dict[str, Any]
    dtype: str
    density: int
    """The stride for float32, the number of samples for float64."""
    part: int
    parts: int

    @property
    def key(self) -> str:
        return json.dumps([*self, fingerprint(self.name, self.dtype, json.dumps(self.parameters))])


def plan(options: argparse.Namespace) -> Iterator[Task]:
    for name in options.names or OPS:
        for parameters in parameter_sets(name)[: None if options.all_parameters else 1]:
            parts = -(-(2**32) // (options.stride * FLOAT32_PER_TASK))
            yield from (
                Task(name, parameters, "float32", options.stride, i, parts) for i in range(parts)
            )
            parts = -(-options.samples // FLOAT64_PER_TASK)
            yield from (
                Task(name, parameters, "float64", options.samples, i, parts) for i in range(parts)
            )


def measure(task: Task) -> Worst:
    return sweep_float32(task) if task.dtype == "float32" else sample_float64(task)


def sweep_float32(task: Task) -> Worst:
    stride = task.density
    start = task.part * FLOAT32_PER_TASK * stride
    stop = min(start + FLOAT32_PER_TASK * stride, 2**32)
    worst = Worst(-1.0, 0.0)
    for first in range(start, stop, CHUNK * stride):
        patterns = np.arange(first, min(first + CHUNK * stride, stop), stride)
        x = patterns.astype(np.uint32).view(np.float32)
        got = apply(OPS[task.name], x, **task.parameters)
        suspects = may_exceed(worst.error, reference.exact(task.name, x, **task.parameters), got)
        if suspects.any():
            worst = max(worst, worst_of(task, x[suspects], got[suspects]))
    return worst


def may_exceed(error: float, exact: NDArray[Any], got: NDArray[Any]) -> NDArray[np.bool_]:
    """A cheap screen for float32 results: allowances only ever lower the plain error."""
    info = np.finfo(np.float32)
    with np.errstate(all="ignore"):
        spacing = Float64.binade(exact).clip(info.tiny, 2.0**127) * info.eps
        cleared = np.abs(got - exact) <= error * spacing
        if error >= 0 and not cleared.all():
            cleared |= np.isnan(got) & np.isnan(exact)
            cleared |= np.isinf(got) & (got == exact.astype(np.float32))
    return np.logical_not(cleared)


def sample_float64(task: Task) -> Worst:
    inputs = [
        samples(task.name, np.float64, task.density, **task.parameters),
        landmarks(task.name, np.float64, FLOAT64_REACH, **task.parameters),
    ]
    x = np.concatenate(inputs)[task.part :: task.parts]
    return worst_of(task, x, apply(OPS[task.name], x, **task.parameters))


def worst_of(task: Task, x: NDArray[Any], got: NDArray[Any]) -> Worst:
    errors = reference.ulp_error(task.name, x, got, **task.parameters)
    return Worst(float(errors.max()), float(x[errors.argmax()]))


@cache
def fingerprint(name: str, dtype: str, parameters: str) -> str:
    """Names the machine code that is measured, so that a result is reused only for the same."""
    op, given = OPS[name], json.loads(parameters)
    arguments = [np.ones(1, dtype)] * len(op.operands) + [*(op.parameters | given).values()]
    code = assembly(Call(op.definition, arguments, None, {}).kernel)
    return hashlib.sha256(code.encode()).hexdigest()[:16]


def load(path: Path | None) -> dict[str, Worst]:
    saved = json.loads(path.read_text()) if path and path.exists() else {}
    return {key: Worst(*worst) for key, worst in saved.items()}


def save(path: Path, results: dict[str, Worst]) -> None:
    # Renamed into place, so that an interruption cannot leave half a file.
    draft = path.with_name(f"{path.name}.partial")
    draft.write_text(json.dumps(results))
    draft.replace(path)


def run(tasks: list[Task], jobs: int, path: Path | None) -> dict[str, Worst]:
    results = load(path)
    pool = ProcessPoolExecutor(jobs)
    try:
        pending = {pool.submit(measure, task): task for task in tasks if task.key not in results}
        done = len(tasks) - len(pending)
        for future in tqdm(as_completed(pending), initial=done, total=len(tasks), disable=None):
            results[pending[future].key] = future.result()
            if path is not None:
                save(path, results)
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def report(tasks: list[Task], results: dict[str, Worst]) -> bool:
    """Print the table, and say whether every op kept its bound."""
    rows: dict[tuple[str, float], dict[str, Worst]] = defaultdict(dict)
    for task in tasks:
        row = rows[label(task.name, task.parameters), reference.bound(task.name)]
        row[task.dtype] = max(results[task.key], row.get(task.dtype, results[task.key]))

    dtypes = sorted({task.dtype for task in tasks})
    print("| op | bound |" + "".join(f" {dtype} ULP | worst input |" for dtype in dtypes))
    print("|---|--:|" + "--:|--:|" * len(dtypes))
    for (title, bound), row in rows.items():
        cells = [f"`{title}`", f"{bound:g}"]
        for dtype in dtypes:
            error, x = row[dtype]
            cells.append(f"{error:.2f}" if error <= bound else f"**{error:.4g} (over)**")
            cells.append(str(np.dtype(dtype).type(x)) if error else "")
        print(f"| {' | '.join(cells)} |")
    return all(worst.error <= bound for (_, bound), row in rows.items() for worst in row.values())


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m tools.accuracy",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", help="ops to measure (default: all)")
    add("--stride", type=int, default=1021, help="between float32 bit patterns; 1 tries them all")
    add("--samples", type=int, default=4000, help="float64 inputs for each op; 0 skips float64")
    add("--all-parameters", action="store_true", help="also try the tests' other parameters")
    add("--jobs", type=int, default=1, help="worker processes")
    add("--results", type=Path, help="a JSON file to save progress in and resume from")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in OPS]:
        parser.error(f"unknown op {', '.join(unknown)}; choose from {', '.join(OPS)}")
    if options.stride < 1 or options.jobs < 1 or options.samples < 0:
        parser.error("--stride and --jobs must be positive, and --samples not negative")
    return options


def main() -> int:
    options = parse_options()
    tasks = list(plan(options))
    return 0 if report(tasks, run(tasks, options.jobs, options.results)) else 1


if __name__ == "__main__":
    sys.exit(main())
