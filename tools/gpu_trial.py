"""All that can be learnt from a GPU in eight minutes. Without one, it is a dry run on the emulator.

Each step runs whatever became of the last, and the outcomes so far are written after each.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

SECONDS = 470
PYTEST = ("-m", "pytest", "-m", "cuda", "--quiet", "--numprocesses", "auto")
PYTEST += ("--maxprocesses", "12", "--continue-on-collection-errors", "--tb", "short")


class Step(NamedTuple):
    name: str
    arguments: Sequence[str]  # for Python
    seconds: float


def steps(folder: Path) -> list[Step]:
    return [
        Step("versions", ("-m", "actkern"), 30),
        Step("check", (*PYTEST, "tests/test_every_kind.py"), 60),
        Step("benchmark", ("-m", "benchmarks.gpu", "--json", str(folder / "benchmark.json")), 220),
        Step("model", ("-m", "benchmarks.gpu_model", "--json", str(folder / "model.json")), 60),
        Step("tests", PYTEST, SECONDS),
    ]


def run(step: Step, seconds: float, log: Path) -> dict[str, Any]:
    """At its time it is interrupted, so that pytest reports what it has, and then killed."""
    start, command = monotonic(), [sys.executable, "-u", *step.arguments]
    with log.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True)
    outcome = "out of time"
    try:
        outcome = "failed" if process.wait(0.97 * seconds) else "passed"
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.03 * seconds)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    tail = log.read_text().splitlines()[-40:]
    print(f"== {step.name}: {outcome}", *tail, sep="\n", flush=True)
    return {"outcome": outcome, "seconds": round(monotonic() - start), "last_lines": tail}


def trial(planned: Sequence[Step], folder: Path, seconds: float = SECONDS) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    deadline, results = monotonic() + seconds, {}
    for step in planned:
        allowed = min(step.seconds, deadline - monotonic())
        results[step.name] = run(step, allowed, folder / f"{step.name}.log")
        (folder / "results.json").write_text(json.dumps(results, indent=2))
    return all(result["outcome"] == "passed" for result in results.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the results and the logs")
    folder = parser.parse_args().folder
    sys.exit(not trial(steps(folder), folder))
