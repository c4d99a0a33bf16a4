"""Count the machine instructions that a GPU spends on each element of an input. It needs no GPU.

At 3 TB/s, an H100 has time for 89 on a float32 element and 45 on a 16-bit one. The count is that of
the shortest way through a kernel's SASS that writes a thread's whole share, so it leaves out the
branches for extreme values. It includes the thread's start.
"""

import argparse
import re
import subprocess
from collections.abc import Callable
from functools import partial
from heapq import heappop, heappush
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np
from cuda.pathfinder import find_nvidia_binary_utility
from ml_dtypes import bfloat16

import actkern as act
from actkern.calls import plans
from actkern.ops.activations import OPS
from actkern.targets.cuda import compiler
from actkern.targets.cuda.rows import IN_REGISTERS
from benchmarks.regression.timing import print_header, print_row
from reference.inputs import parameter_sets
from tests import gpu_emulation

BUDGETS = {np.dtype(np.float32): 80, np.dtype(np.float16): 40, np.dtype(bfloat16): 40}
ROW, WIDE_STORE = 4096, 16  # elements, and bytes
LINE = re.compile(r"^(\.L_\w+):|^\s+/\*\w+\*/\s+(@\S+ )?(\S+)([^;]*);", re.M)
ROW_OPS = {"softmax": 1, "log_softmax": 1, "softmax_bwd": 2, "log_softmax_bwd": 2}
ROW_OPS |= {"layer_norm": 1, "rms_norm": 1, "layer_norm_bwd": 2, "rms_norm_bwd": 2}


def sass_of(call: Callable[[], object]) -> str:
    """Of the first kernel that it launches, less the routines that that may call."""
    plans.PLANS.clear()
    compiler._compiled.clear()
    call()
    cubin = next(iter(compiler._compiled.values())).kernel._codelibrary.get_cubin()
    with NamedTemporaryFile() as file:
        Path(file.name).write_bytes(cubin.code)
        command = [find_nvidia_binary_utility("nvdisasm"), "--print-code", file.name]
        sections = subprocess.check_output(command, text=True).split("\n.text.")
    return next(each for each in sections[1:] if "actkern_kernel" in each.partition(":")[0])


def shortest_way(sass: str, stores: int) -> int:
    """In instructions, among the ways to an exit that make so many 128-bit stores."""
    lines = LINE.findall(sass)
    labels = {label: i for i, (label, *_) in enumerate(lines)}
    ways, seen = [(0, 0, stores)], set()
    while True:
        count, i, stores = heappop(ways)
        if (i, stores) in seen:
            continue
        seen.add((i, stores))
        label, guard, name, operands = lines[i]
        if name == "EXIT" and not stores:
            return count + 1
        following = [labels[re.findall(r"\.L_\w+", operands)[0]]] if name.startswith("BRA") else []
        if guard or not name.startswith(("EXIT", "BRA")) or re.search(r"\bU?P\d|R\w+,", operands):
            following.append(i + 1)
        is_wide_store = name.startswith("STG") and ".128" in name
        for each in following:
            heappush(ways, (count + (not label), each, max(stores - is_wide_store, 0)))


def per_element(name: str, dtype: np.dtype) -> float:
    op, x = getattr(act, name), np.ones((2, ROW), dtype)
    inputs = ROW_OPS.get(name) or len(op.operands)
    share = IN_REGISTERS if name in ROW_OPS else WIDE_STORE // dtype.itemsize
    parameters: Any = {"weight": x[0]} if "norm" in name else {}
    parameters = parameter_sets(name)[0] if name in OPS else parameters
    sass = sass_of(partial(op, *(x.copy() for _ in range(inputs)), **parameters, target="cuda"))
    sums = {"layer_norm_bwd": 4, "rms_norm_bwd": 2}.get(name, 0)  # float32 arrays
    return shortest_way(sass, share * (dtype.itemsize + 4 * sums) // WIDE_STORE) / share / inputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [
        name for name in OPS if "pow" not in name
    ]  # its shortest way is for a special exponent
    parser.add_argument("names", nargs="*", default=[*usual, *ROW_OPS])
    names = parser.parse_args().names
    if not gpu_emulation.has_real_driver():
        gpu_emulation.install()
    print_header("instructions", *(dtype.name for dtype in BUDGETS))
    for name in names:
        counts = {dtype: per_element(name, dtype) for dtype in BUDGETS}
        print_row(
            name, *(f"**{n:.0f}**" if n > BUDGETS[d] else f"{n:.0f}" for d, n in counts.items())
        )


if __name__ == "__main__":
    main()
