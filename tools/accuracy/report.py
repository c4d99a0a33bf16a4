"""The sweep's results as a Markdown table and as a JSON summary."""

import json
import math
import platform
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding
import numpy as np

import actkern
import reference
from reference.inputs import label
from tools.accuracy.sweep import Result, Task

PACKAGES = ("numba", "llvmlite", "numpy", "scipy", "mpmath", "gmpy2")


class Row(NamedTuple):
    name: str
    parameters: dict[str, Any]
    bound: float
    by_type: dict[str, Result]


def gather(tasks: list[Task], results: dict[str, Result]) -> list[Row]:
    rows: dict[str, Row] = {}
    for task in tasks:
        empty = Row(task.name, task.parameters, reference.bound(task.name), {})
        by_type = rows.setdefault(label(task.name, task.parameters), empty).by_type
        result = results[task.key]
        if earlier := by_type.get(task.dtype):
            result = max(earlier, result)._replace(inputs=earlier.inputs + result.inputs)
        by_type[task.dtype] = result
    return list(rows.values())


def passed(rows: list[Row]) -> bool:
    return all(result.error <= row.bound for row in rows for result in row.by_type.values())


def table(rows: list[Row]) -> str:
    dtypes = rows[0].by_type
    lines = [
        "| op | bound |" + "".join(f" {dtype} ULP | worst input |" for dtype in dtypes),
        "|---|--:|" + "--:|--:|" * len(dtypes),
    ]
    for row in rows:
        cells = [f"`{label(row.name, row.parameters)}`", f"{row.bound:g}"]
        for dtype, (error, x, _) in row.by_type.items():
            cells.append(f"{error:.2f}" if error <= row.bound else f"**{error:.4g} (over)**")
            cells.append(str(np.dtype(dtype).type(x)) if error else "")
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def summary(rows: list[Row]) -> str:
    """Strict JSON, an op a line. ``float`` reads every number exactly, even the quoted ones."""
    versions = {"actkern": actkern.__version__, "python": platform.python_version()}
    head = {
        "processor": processor(),
        "llvm_cpu": llvmlite.binding.get_host_cpu_name(),
        "versions": versions | {package: version(package) for package in PACKAGES},
        "passed": passed(rows),
    }
    fields = "".join(f'  "{key}": {json.dumps(value)},\n' for key, value in head.items())
    ops = ",\n".join(f"    {json.dumps(_entry(row), allow_nan=False)}" for row in rows)
    return f'{{\n{fields}  "ops": [\n{ops}\n  ]\n}}\n'


def _entry(row: Row) -> dict[str, Any]:
    parameters = {key: _number(value) for key, value in row.parameters.items()}
    return {"op": row.name, "parameters": parameters, "bound": row.bound} | {
        dtype: {"max_ulp": _number(error), "worst_input": _number(x), "inputs": inputs}
        for dtype, (error, x, inputs) in row.by_type.items()
    }


def _number(value: float | None) -> float | str | None:
    # JSON has no infinity or NaN.
    return value if value is None or math.isfinite(value) else str(value)


def processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor() or platform.machine()
