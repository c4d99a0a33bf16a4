"""Builds C into shared libraries, and loads them."""

import atexit
import ctypes
import shutil
import subprocess
import tempfile
from functools import cache
from itertools import count
from pathlib import Path

HERE = Path(__file__).parent
COMPILER = ["gcc", "-shared", "-fPIC", "-pipe", "-fno-plt", "-fwrapv", "-fno-strict-aliasing"]
STRICT = ["-ffp-contract=off", "-Werror=implicit-function-declaration"]
_serial = count()
_step_functions: dict[str, int] = {}


@cache
def _folder() -> str:
    folder = tempfile.mkdtemp(prefix="gpu_emulation_")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def build(source: str, *options: str) -> ctypes.CDLL:
    library = f"{_folder()}/library{next(_serial)}.so"
    command = [*COMPILER, *STRICT, f"-I{HERE}", "-xc", "-", "-xnone", "-o", library, *options]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"gcc failed:\n{done.stderr[:4000]}")
    return ctypes.CDLL(library)


@cache
def runtime() -> ctypes.CDLL:
    source = '#include "numbers.c"\n#include "machine.c"'
    options = ["-O2", "-march=native", "-frounding-math", "-fno-math-errno", "-Wl,-Bsymbolic"]
    return build(source, *options, "-fno-semantic-interposition", "-lm")


def step_functions(bodies: list[str]) -> list[int]:
    """The address of a `step_function` with each of these bodies."""
    if new := [body for body in dict.fromkeys(bodies) if body not in _step_functions]:
        source = '#include "runtime.h"\n' + "\n".join(
            f"const u64 *step_{i}(const u64 *words, u64 *registers) {{{body}}}"
            for i, body in enumerate(new)
        )
        options = "-O1", "-foptimize-sibling-calls", "-frounding-math", "-nostdlib"
        library = build(source, *options, runtime()._name)
        for i, body in enumerate(new):
            _step_functions[body] = ctypes.cast(library[f"step_{i}"], ctypes.c_void_p).value
    return [_step_functions[body] for body in bodies]
