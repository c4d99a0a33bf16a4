"""Measure each op's largest error, and print a Markdown table.

    python -m tools.accuracy                          # every op, a quick sweep
    python -m tools.accuracy exp tanh_bwd --stride 1 --jobs 8 --results progress.json
    python -m tools.accuracy --stride 1 --samples 1000000 --json accuracy.json

Exits with status 1 if an op is over its bound.
"""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tqdm import tqdm

from actkern.ops.activations import OPS
from reference.inputs import parameter_sets
from tools.accuracy.report import gather, passed, summary, table
from tools.accuracy.sweep import Result, Task, measure, split
from tools.accuracy.tables import use_tables


def plan(options: argparse.Namespace) -> Iterator[Task]:
    for name in dict.fromkeys(options.names or OPS):
        for parameters in parameter_sets(name)[: None if options.all_parameters else 1]:
            yield from split(name, parameters, options.stride, options.samples)


def load(path: Path | None) -> dict[str, Result]:
    saved = json.loads(path.read_text()) if path and path.exists() else {}
    return {key: Result(*result) for key, result in saved.items()}


def save(path: Path, results: dict[str, Result]) -> None:
    # Renamed into place, so that an interruption cannot leave half a file.
    draft = path.with_name(f"{path.name}.partial")
    draft.write_text(json.dumps(results))
    draft.replace(path)


def run(
    tasks: list[Task], jobs: int, path: Path | None, prepare: Callable[[], None] | None
) -> dict[str, Result]:
    if prepare:
        prepare()
    results = load(path)
    pace = 0.1 if sys.stderr.isatty() else 30  # A log file keeps every update.
    pool = ProcessPoolExecutor(jobs, initializer=prepare)
    try:
        pending = {pool.submit(measure, task): task for task in tasks if task.key not in results}
        done = len(tasks) - len(pending)
        for future in tqdm(as_completed(pending), initial=done, total=len(tasks), mininterval=pace):
            results[pending[future].key] = future.result()
            if path is not None:
                save(path, results)
    finally:
        pool.shutdown(cancel_futures=True)
    return results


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
    add("--tables", action="store_true", help="use AVX-512's tables, on a processor without it")
    add("--jobs", type=int, default=os.cpu_count(), help="worker processes")
    add("--results", type=Path, help="a JSON file to save progress in and resume from")
    add("--json", type=Path, help="a file to write the summary to, with processor and versions")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in OPS]:
        parser.error(f"unknown op {', '.join(unknown)}; choose from {', '.join(OPS)}")
    if options.stride < 1 or options.jobs < 1 or options.samples < 0:
        parser.error("--stride and --jobs must be positive, and --samples not negative")
    for path in (options.results, options.json):
        if path and not path.parent.is_dir():
            parser.error(f"no directory {path.parent}")
    return options


def main() -> int:
    options = parse_options()
    tasks = list(plan(options))
    with TemporaryDirectory() as cache:
        prepare = partial(use_tables, cache) if options.tables else None
        rows = gather(tasks, run(tasks, options.jobs, options.results, prepare))
    print(table(rows))
    if options.json:
        options.json.write_text(summary(rows))
    return 0 if passed(rows) else 1


if __name__ == "__main__":
    sys.exit(main())
