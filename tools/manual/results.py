"""The stored results of `benchmarks.peers`, `benchmarks.gpu` and `tools.accuracy`."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.engines.case import TRANSCENDENTAL

ROOT = Path(__file__).parents[2]
FORWARD, BACKWARD = TRANSCENDENTAL, tuple(f"{name}_bwd" for name in TRANSCENDENTAL)
INSTRUCTION_SETS = {"avx2": "AVX2", "avx512": "AVX-512"}
ENGINES = ("actkern", "NumPy/SciPy", "PyTorch", "oneDNN", "ONNX Runtime", "XLA", "XNNPACK")


@cache
def load(hardware: str, kind: str) -> dict[str, Any]:
    return json.loads((ROOT / f"benchmarks/results/{hardware}-{kind}.json").read_text("utf-8"))


def errors(instructions: str) -> dict[str, dict[str, Any]]:
    return {row["op"]: row for row in load(instructions, "accuracy")["ops"]}
