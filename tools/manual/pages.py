"""Each table stands between ``<!-- table: NAME -->`` and ``<!-- end -->`` in its page."""

import inspect
import re
from collections.abc import Iterable, Sequence
from itertools import starmap
from statistics import geometric_mean
from typing import Any

import numpy as np

import actkern as act
from actkern.dispatch import REGISTRY
from actkern.ops.activations import OPS
from benchmarks.engines.case import ELEMENTARY, activation_of
from tools.manual.results import (
    BACKWARD,
    ENGINES,
    FORWARD,
    INSTRUCTION_SETS,
    ROOT,
    errors,
    load,
)

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SPECIAL = [name for name in OPS if activation_of(name) in ELEMENTARY]
REST = [name for name in OPS if name not in (*FORWARD, *BACKWARD, *SPECIAL)]
Rows = Iterable[Sequence[str]]


def filled(text: str) -> str:
    def replacement(match: re.Match[str]) -> str:
        return f"{match[1]}\n{TABLES[match[2]]()}\n<!-- end -->"

    return re.sub(r"(<!-- table: (\w+) -->).*?<!-- end -->", replacement, text, flags=re.S)


def markdown(titles: Sequence[str], rows: Rows, text_columns: int = 1) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(titles) - text_columns)
    cells = ([cell.replace("|", r"\|") for cell in row] for row in (titles, rule, *rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def call_of(name: str) -> str:
    """The signature, without what every op has."""
    op, shown, is_positional = getattr(act, name), [], True
    common = ["out", "target", *["where", "dtype", "casting", "order"] * bool(op.rules.definition)]
    for each in inspect.signature(op).parameters.values():
        if each.name in common:
            continue
        if is_positional and each.kind is each.KEYWORD_ONLY:
            shown.append("*")
            is_positional = False
        default = "1/6" if each.default == 1 / 6 else repr(each.default).removesuffix(".0")
        shown.append(each.name if each.default is each.empty else f"{each.name}={default}")
    return f"`{name}({', '.join(shown)})`"


def summary_of(name: str) -> str:
    return getattr(act, name).__doc__.splitlines()[0].replace("``", "`")


def activations() -> str:
    def slope(name: str) -> str:
        formula = summary_of(name).partition(": ")[2] if name in OPS else "none"
        return formula.removeprefix("the slope is ") or "its derivative"

    def row(name: str) -> list[str]:
        from_output = f"{name}_bwd_use_dst"
        slopes = [slope(f"{name}_bwd"), slope(from_output) if from_output in OPS else ""]
        return [call_of(name), summary_of(name), *(each.rstrip(".") for each in slopes)]

    names = sorted(name for name in OPS if "_bwd" not in name)
    return markdown(["Call", "Value", "Slope", "Slope from the output"], map(row, names), 4)


def _others(are_elementwise: bool) -> str:
    names = [
        name
        for name in sorted(REGISTRY)
        if name not in OPS and "_bwd" not in name and not name.startswith("eltwise")
        if bool(REGISTRY[name].rules.definition) == are_elementwise
    ]
    rows = (
        [
            call_of(name),
            summary_of(name),
            call_of(bwd) if (bwd := f"{name}_bwd") in REGISTRY else "",
        ]
        for name in names
    )
    return markdown(["Call", "Value", "Gradient"], rows, 3)


def ulp(error: float) -> str:
    return f"{error:.1f}" if error < 100 else f"{error:.0e}".replace("e+0", "e").replace("e+", "e")


def sweep() -> str:
    def cells(name: str, dtype: str) -> list[str]:
        results = [errors(each)[name][dtype] for each in INSTRUCTION_SETS]
        worst = max(results, key=lambda result: result["max_ulp"])
        figures = dict.fromkeys(f"{result['max_ulp']:.2f}" for result in results)
        at = str(np.dtype(dtype).type(worst["worst_input"])) if worst["max_ulp"] else ""
        return [" / ".join(figures), at]

    rows = (
        [f"`{name}`", f"{errors('avx512')[name]['bound']:g}"]
        + [cell for dtype in ("float32", "float64") for cell in cells(name, dtype)]
        for name in sorted(OPS)
    )
    return markdown(["Op", "Bound", "float32", "at", "float64", "at"], rows)


def _by_engine(show: Any) -> str:
    ops = load("avx2", "float32")["ops"]
    rows = (
        [
            f"`{name}`",
            *(show(score) if (score := ops[name]["engines"].get(e)) else "" for e in ENGINES),
        ]
        for name in (*FORWARD, *BACKWARD)
    )
    return markdown(["Op", *ENGINES], rows)


def _spread(instructions: str, kind: str, names: Sequence[str]) -> str:
    ops = load(instructions, kind)["ops"]
    ratios = {name: ops[name]["speedup"] for name in names if ops.get(name, {}).get("speedup")}
    least = min(ratios, key=ratios.__getitem__)
    return f"{geometric_mean(ratios.values()):.2f}× (least {ratios[least]:.2f}×, `{least}`)"


def speed_summary() -> str:
    lines = [
        (f"{dtype} {direction}", dtype, names)
        for dtype in ("float32", "float64", "float16", "bfloat16")
        for direction, names in (("forward", FORWARD), ("backward", BACKWARD))
    ]
    lines += [
        ("float32, `sin` to `logit`, both ways", "float32", SPECIAL),
        ("float64, `sin` to `logit`, both ways", "float64", SPECIAL),
        ("float32, the other ops", "float32", REST),
    ]
    rows = ([title, *(_spread(i, *rest) for i in INSTRUCTION_SETS)] for title, *rest in lines)
    return markdown(["", *INSTRUCTION_SETS.values()], rows, 3)


def speed_by_op() -> str:
    kinds = {"float32": "f32", "float64": "f64", "float16": "f16", "bfloat16": "bf16"}

    def cell(name: str, kind: str, figure: str) -> str:
        def shown(ratio: float | None) -> str:
            is_loss = ratio and figure == "speedup" and round(ratio, 2) < 1
            return f"**{ratio:.2f}**" if is_loss else f"{ratio:.2f}" if ratio else "?"

        ratios = [load(i, kind)["ops"].get(name, {}).get(figure) for i in INSTRUCTION_SETS]
        return " / ".join(map(shown, ratios)) if any(ratios) else ""

    def row(name: str) -> list[str]:
        cells = [cell(name, kind, "speedup") for kind in kinds]
        return [f"`{name}`", *cells, cell(name, "float32-large", "copies")]

    titles = ["Op", *kinds.values(), "copies at 2²⁴"]
    return markdown(titles, map(row, (*FORWARD, *BACKWARD, *sorted(SPECIAL), *sorted(REST))))


def versions() -> str:
    def line(instructions: str, title: str) -> str:
        run = load(instructions, "float32")
        hardware = run["hardware"]
        listed = ", ".join(f"{name} {number}" for name, number in run["versions"].items())
        processor = f"{hardware['processor']} ({hardware['microarchitecture']})"
        return (
            f"- **The {title} machine:** {processor}, {hardware['cores']} virtual cores; {listed}."
        )

    return "\n".join(starmap(line, INSTRUCTION_SETS.items()))


def gpu_times(group: str, clock: str) -> str:
    """Lists the "large", "small" or "sparse" calls, by their "gpu" time or their "wall" time."""

    def group_of(name: str) -> str:
        first_word = name.split()[0]
        return first_word if first_word in ("small", "sparse") else "large"

    rows = []
    for name, case in load("h100", "calls")["cases"].items():
        if group_of(name) == group:
            ours, peer = case["actkern"][clock], min(case["eager"][clock], case["compiled"][clock])
            times = [f"{time:,.0f}" for time in (case["copy"], ours, peer)]
            rows.append([f"`{name}`", *times, f"{peer / ours:.2f}"])
    return markdown(["Case", "A copy", "actkern", "PyTorch", "Speed-up"], rows)


TABLES = {
    "activations": activations,
    "other_names": lambda: _others(are_elementwise=True),
    "routines": lambda: _others(are_elementwise=False),
    "sweep": sweep,
    "peer_errors": lambda: _by_engine(lambda score: ulp(score["max_ulp_error"])),
    "peer_times": lambda: _by_engine(lambda score: f"{score['ns_per_element']:.3f}"),
    "speed_summary": speed_summary,
    "speed_by_op": speed_by_op,
    "versions": versions,
    "gpu_large": lambda: gpu_times("large", "gpu"),
    "gpu_small": lambda: gpu_times("small", "wall"),
    "gpu_sparse": lambda: gpu_times("sparse", "wall"),
}
