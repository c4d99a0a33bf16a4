"""Time everyday work on a GPU, beside eager PyTorch and `torch.compile`. Times are in µs.

GPU: the sum of a call's kernels, from PyTorch's profiler.
copy: the time to copy the bytes that must move.
lead: the better peer's time on the GPU over ours.
host: the time to queue a call.
differs: the norm of our results less eager PyTorch's, over the norm of those.

Without a GPU it is a dry run on the emulator, at small sizes, whose times mean nothing.
"""

import argparse
import json
import os
import subprocess
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from statistics import geometric_mean, median
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from benchmarks.emulated_h100 import EmulatedTensors, emulated_h100
from benchmarks.gpu_cases import BY_LENGTH, DENSE, SMALL, SPARSE, Case, Tensors, Work, chosen
from benchmarks.regression.timing import Call, print_header, print_row
from tests.gpu_emulation import has_real_driver

CASES = DENSE | SMALL | SPARSE | BY_LENGTH
IS_REAL = has_real_driver()
TENSORS = Tensors() if IS_REAL else EmulatedTensors(most=2**10)
WORKERS = 10 if IS_REAL else 1  # that compile
ROUNDS = 5 if IS_REAL else 1
CONTENDERS = ("actkern", "eager", "compiled")
TOLERANCES = {2: 2e-2, 4: 1e-3, 8: 1e-9}  # by an element's bytes; PyTorch's error is the most of it

Figures = dict[str, Any]


def wait() -> None:
    if IS_REAL:
        torch.cuda.synchronize()


def calls_of(work: Work) -> dict[str, Call]:
    """Gives each contender's call, which has run, and so is compiled."""

    def theirs(*operands: Tensor) -> Any:
        return work.theirs(*operands)

    torch._dynamo.reset()
    compiled = torch.compile(theirs, dynamic=False) if IS_REAL and work.compiles else theirs
    functions = zip(CONTENDERS, (work.ours, work.theirs, compiled), strict=True)
    calls = {name: work.call_of(function) for name, function in functions}
    if not work.compiles:
        del calls["compiled"]
    for call in calls.values():
        call()
        call()
    return calls


def results_of(work: Work, function: Callable[..., Any]) -> list[Tensor]:
    results = function(*work.operands)
    gradients = () if work.dy is None else work.call_of(function)()
    return [*(results if isinstance(results, tuple) else [results]), *gradients]


def difference(work: Work) -> float:
    """Gives the largest of any result, or raises if one is too large."""
    differences, wide = [], torch.promote_types(work.main.dtype, torch.float32)
    for ours, theirs in zip(
        results_of(work, work.ours), results_of(work, work.theirs), strict=True
    ):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            raise ValueError(f"a result is {ours.dtype} {ours.shape}, unlike PyTorch's")
        ours, theirs = ours.detach().to(wide), theirs.detach().to(wide)
        differences.append(float((ours - theirs).norm() / theirs.norm()))
    if not all(found <= TOLERANCES[work.main.element_size()] for found in differences):
        raise ValueError(f"the results differ from PyTorch's by {differences}")
    return max(differences)


def queue(call: Call, count: int) -> tuple[float, float]:
    """Gives the time of each call until it is queued, and until it is done."""
    wait()
    start = perf_counter()
    for _ in range(count):
        call()
    queued = perf_counter()
    wait()
    return 1e6 * (queued - start) / count, 1e6 * (perf_counter() - start) / count


def kernel_times(call: Call) -> list[float]:
    """Gives the time of each kernel of several calls."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(ROUNDS):
            call()
        wait()
    return [event.device_time for event in profile.events() if event.device_time > 0]


def times_of(call: Call) -> Figures:
    # About 10 ms a round, and too few launches to fill the driver's queue.
    count = min(int(10_000 / queue(call, 1)[1]) + 1, 50)
    host, wall = map(median, zip(*(queue(call, count) for _ in range(ROUNDS)), strict=True))
    kernels = kernel_times(call) if IS_REAL else [wall]
    of_one_call = kernels[: len(kernels) // ROUNDS]
    return {"gpu": sum(kernels) / ROUNDS, "host": host, "wall": wall, "kernels": of_one_call}


def copy_rate() -> float:
    """Gives the bytes that a copy reads and writes in a microsecond."""
    source, target = (TENSORS.normal(*TENSORS.shape(2**28)) for _ in range(2))
    target.copy_(source)
    return 2 * source.nbytes / times_of(lambda: target.copy_(source))["wall"]


def measure(case: Case, rate: float) -> Figures:
    torch.manual_seed(0)
    work = case(TENSORS)
    figures: Figures = {"differs": difference(work), "copy": work.moved * work.main.nbytes / rate}
    figures |= {name: times_of(call) for name, call in calls_of(work).items()}
    figures.setdefault("compiled", figures["eager"])
    ours, *peers = (figures[name]["gpu"] for name in CONTENDERS)
    return figures | {"lead": min(peers) / ours}


def attempt(name: str, action: Callable[..., Any], *arguments: Any) -> Any:
    """Gives what `action` does, or the error that stopped it: one case must not end the run."""
    try:
        return action(*arguments)
    except Exception as error:
        print(f"{name} failed:", traceback.format_exc(limit=-4), file=sys.stderr, flush=True)
        return {"error": f"{type(error).__name__}: {error}"[:500]}
    finally:
        if IS_REAL:
            torch.cuda.empty_cache()


def compile_in_parallel(phrases: Sequence[str]) -> None:
    """Fills actkern's and PyTorch's caches on disk."""
    environment = os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
    command = [sys.executable, "-m", "benchmarks.gpu", *phrases, "--worker"]
    workers = [subprocess.Popen([*command, str(n)], env=environment) for n in range(WORKERS)]
    for worker in workers:
        worker.wait()


def show(name: str, figures: Figures) -> None:
    if "error" in figures:
        print_row(name, "failed")
        return
    gpu, host = ([f"{figures[who][key]:,.1f}" for who in CONTENDERS] for key in ("gpu", "host"))
    copy, differs = f"{figures['copy']:,.0f}", f"{figures['differs']:.0e}"
    print_row(name, *gpu, copy, figures["lead"], *host, differs)


def summary(cases: dict[str, Figures]) -> Figures:
    """The leads are those of the dense cases."""
    failed = [name for name, figures in cases.items() if "error" in figures]
    leads = {name: cases[name]["lead"] for name in cases if name in DENSE and name not in failed}
    if not leads:
        return {"failed": failed}
    slowest = min(leads, key=leads.__getitem__)
    return {
        "dense cases": len(leads),
        "geometric mean of the leads": geometric_mean(leads.values()),
        "least lead": leads[slowest],
        "slowest case": slowest,
        "failed": failed,
    }


def run(cases: dict[str, Case], path: Path | None) -> bool:
    """Gives whether every case passed. The figures so far are written after each."""
    report: Figures = {
        "commit": subprocess.getoutput("git describe --always --dirty 2>/dev/null") or "unknown",
        "device": torch.cuda.get_device_name() if IS_REAL else "emulator",
        "torch": torch.__version__,
        "bytes copied in a µs": copy_rate(),
    }
    print(json.dumps(report, ensure_ascii=False))
    gpu, host = ([f"{side}: {name}" for name in CONTENDERS] for side in ("GPU", "host"))
    print_header("µs", *gpu, "copy", "lead", *host, "differs")
    measured = report["cases"] = {}
    for name, case in cases.items():
        measured[name] = attempt(name, measure, case, report["bytes copied in a µs"])
        show(name, measured[name])
        report["summary"] = summary(measured)
        if path:
            path.write_text(json.dumps(report, indent=2))
    print("\n" + json.dumps(report["summary"]))
    return not report["summary"]["failed"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("phrases", nargs="*", help='such as "softmax bf16" or tril; default: all')
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures there")
    parser.add_argument("--worker", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    cases = chosen(CASES, options.phrases)
    if not cases:
        parser.error(f"no case has those words; the cases are {', '.join(CASES)}")
    if IS_REAL and not torch.cuda.is_available():
        parser.error("this needs a PyTorch that was built with CUDA")
    with nullcontext() if IS_REAL else emulated_h100():
        if options.worker is not None:
            for name in [*cases][options.worker :: WORKERS]:
                attempt(name, lambda case: bool(calls_of(case(TENSORS))), cases[name])
            return
        compile_in_parallel(options.phrases)
        if not run(cases, options.json):
            sys.exit(1)


if __name__ == "__main__":
    main()
