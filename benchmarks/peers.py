"""Time each op beside other engines, one thread each, and show every engine's error too.

For example:

    python -m benchmarks.peers gelu_erf gelu_erf_bwd --dtype float64 --peers pytorch xla
"""

import argparse
import importlib
import json
import os
import platform
import sys
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from types import ModuleType

import llvmlite.binding as llvm
import ml_dtypes
import numpy as np

from actkern.ops.activations import OPS
from benchmarks.engines import ours
from benchmarks.engines.case import (
    ELEMENTARY,
    SIZE,
    TRANSCENDENTAL,
    Array,
    Case,
    Way,
    activation_of,
    make_case,
)
from benchmarks.regression.timing import interleaved_times, print_header, print_row
from reference import ulp_error

PEERS = ("numpy_scipy", "pytorch", "onednn", "onnx_runtime", "xla", "xnnpack")

# float64 is judged by mpmath, which is slow.
_ERROR_SAMPLE = {"float16": SIZE, "bfloat16": SIZE, "float32": SIZE, "float64": 512}
_INSTRUCTION_SET_CAPS = (
    "NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NPY_DISABLE_CPU_FEATURES", "ATEN_CPU_CAPABILITY",
    "MKL_ENABLE_INSTRUCTIONS", "ONEDNN_MAX_CPU_ISA", "XLA_FLAGS",
)  # fmt: skip


@dataclass(frozen=True)
class Score:
    way: str
    ns_per_element: float
    max_ulp_error: float


Scores = dict[str, Score]  # By the engine's title.


def compare(case: Case, engines: list[ModuleType], seconds: float) -> tuple[Scores, float]:
    """Time each engine's fastest way against the others'. Also return our time over a copy's."""
    expected = _result(next(ours.ways(case)), case)
    finalists = {}
    for engine in engines:
        if ways := [way for way in engine.ways(case) if _agrees(engine.TITLE, way, case, expected)]:
            finalists[engine.TITLE] = _fastest(ways, seconds / 4)

    calls = {title: way.run for title, way in finalists.items()}
    calls["copy"] = partial(np.copyto, case.out, case.operands[-1])
    times = interleaved_times(calls, seconds=seconds)
    scores = {
        title: Score(way.label, times[title] / case.out.size * 1e9, _max_ulp_error(way, case))
        for title, way in finalists.items()
    }
    return scores, times[ours.TITLE] / times["copy"]


def _fastest(ways: list[Way], seconds: float) -> Way:
    if len(ways) == 1:
        return ways[0]
    times = interleaved_times({way.label: way.run for way in ways}, seconds=seconds)
    return min(ways, key=lambda way: times[way.label])


def _result(way: Way, case: Case) -> Array:
    case.out.fill(np.nan)  # Or a way that wrote nothing would pass with its neighbour's result.
    way.run()
    return way.read() if way.read else case.out.copy()


def _agrees(title: str, way: Way, case: Case, expected: Array) -> bool:
    """Under some options XLA gives wrong values, such as -0.83 for atan(0.25)."""
    got = _result(way, case)
    if got.dtype != expected.dtype:
        raise RuntimeError(f"{title} ({way.label}) returns {got.dtype} for {case.dtype}")
    # In float32 this is still tight enough to tell the two GELUs apart.
    tolerance = max(1e-4, 8 * float(ml_dtypes.finfo(got.dtype).eps))
    step = max(1, got.size // SIZE)
    close = np.isclose(*(a[::step].astype(float) for a in (got, expected)), tolerance, tolerance)
    if not close.all():
        at = close.argmin() * step
        print(
            f"{title} ({way.label}) is left out: it gives {got[at]} for {case.name} at "
            f"{case.operands[-1][at]}, and actkern {expected[at]}",
            file=sys.stderr,
        )
    return bool(close.all())


def _max_ulp_error(way: Way, case: Case) -> float:
    got = _result(way, case)
    if case.is_backward:
        got *= case.operands[0]  # dy is ±1, so this leaves the slope.
    sample = slice(_ERROR_SAMPLE[case.dtype])
    errors = ulp_error(case.name, case.operands[-1][sample], got[sample], **case.parameters)
    return float(errors.max())


def speedup(scores: Scores) -> float | None:
    """Return how many times as fast as the fastest peer actkern is, if any peer has the op."""
    peers = [score.ns_per_element for title, score in scores.items() if title != ours.TITLE]
    return min(peers) / scores[ours.TITLE].ns_per_element if peers else None


def _cell(score: Score | None) -> str:
    if score is None:
        return ""
    error = score.max_ulp_error
    return f"{score.ns_per_element:.3f} ({error:{'.1f' if error < 1000 else '.0e'}})"


def _print_summary(results: dict[str, Scores]) -> None:
    ratios = {name: ratio for name, scores in results.items() if (ratio := speedup(scores))}
    forward, backward = set(TRANSCENDENTAL), {f"{name}_bwd" for name in TRANSCENDENTAL}
    elementary = {name for name in ratios if activation_of(name) in ELEMENTARY}
    groups = {
        "Transcendental, forward": ratios.keys() & forward,
        "Transcendental, backward": ratios.keys() & backward,
        "Elementary, both ways": elementary,
        "The rest": ratios.keys() - forward - backward - elementary,
    }
    print()
    for title, names in groups.items():
        if names:
            mean = geometric_mean(ratios[name] for name in names)
            lowest, slowest = min((ratios[name], name) for name in names)
            print(
                f"- {title} ({len(names)}): geometric mean {mean:.2f}, "
                f"minimum {lowest:.2f} ({slowest})"
            )


def _hardware() -> dict[str, object]:
    # oneDNN's wheel ties this benchmark to Linux on x86-64 anyway.
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpuinfo = {key.strip(): value.strip() for key, _, value in (s.partition(":") for s in lines)}
    return {
        "processor": cpuinfo["model name"],
        "microarchitecture": llvm.get_host_cpu_name(),
        "vector_extensions": [flag for flag in cpuinfo["flags"].split() if "avx" in flag],
        "cores": os.cpu_count(),
        "system": platform.platform(),
        "caps": {name: os.environ[name] for name in _INSTRUCTION_SET_CAPS if name in os.environ},
    }


def _write_json(
    options: argparse.Namespace,
    engines: list[ModuleType],
    results: dict[str, Scores],
    copies: dict[str, float],
) -> None:
    versions = {name: number for engine in engines for name, number in engine.VERSIONS.items()}
    report = {
        "hardware": _hardware(),
        "versions": {"python": platform.python_version(), **versions},
        "dtype": options.dtype,
        "size": options.size,
        "error_sample": min(options.size, _ERROR_SAMPLE[options.dtype]),
        "threads": 1,
        "ops": {
            name: {
                "speedup": speedup(scores),
                "copies": copies[name],
                "engines": {title: asdict(score) for title, score in scores.items()},
            }
            for name, scores in results.items()
        },
    }
    rounded = json.loads(json.dumps(report), parse_float=lambda text: float(f"{float(text):.4g}"))
    ops = ",\n".join(f'    "{op}": {json.dumps(row)}' for op, row in rounded.pop("ops").items())
    head = "".join(f'  "{key}": {json.dumps(value)},\n' for key, value in rounded.items())
    options.json.write_text(f'{{\n{head}  "ops": {{\n{ops}\n  }}\n}}\n')  # an op a line


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("ops", nargs="*", default=list(OPS), help="default: every op")
    parser.add_argument("--dtype", choices=_ERROR_SAMPLE, default="float32")
    parser.add_argument("--size", type=int, default=SIZE, help="elements (default: %(default)s)")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--seconds", type=float, default=0.6, help="of timing, for each op")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results there")
    options = parser.parse_args()
    if unknown := [name for name in options.ops if name not in OPS]:
        parser.error(f"unknown op {', '.join(unknown)}; choose from {', '.join(OPS)}")
    if options.size < 1:
        parser.error("--size must be at least 1")
    return options


def main() -> None:
    options = _parse_options()
    # XLA hands some work to a second thread whatever it is told, so leave it only one core.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    engines = [ours, *(importlib.import_module(f"benchmarks.engines.{p}") for p in options.peers)]
    titles = [engine.TITLE for engine in engines]

    print(f"{options.dtype}, {options.size:,} elements, one thread: ns per element (maximum ULP")
    print("error); the fastest peer's time over actkern's; and actkern's over a plain copy's.")
    print_header("op", *titles, "speed-up", "copies")
    results, copies = {}, {}
    for name in options.ops:
        case = make_case(name, options.dtype, options.size)
        with np.errstate(all="ignore"):  # NumPy's formulas overflow harmlessly in float16.
            scores, copies[name] = compare(case, engines, options.seconds)
        results[name] = scores
        ratio = speedup(scores)
        cells = [_cell(scores.get(title)) for title in titles]
        print_row(name, *cells, ratio or "", copies[name])
    _print_summary(results)
    if options.json:
        _write_json(options, engines, results, copies)


if __name__ == "__main__":
    main()
