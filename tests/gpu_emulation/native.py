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


def build_kernel(source: str) -> ctypes.CDLL:
    # Unoptimised: most kernels in a test suite take longer to build than to run.
    return build(source, "-O0", "-nostdlib", runtime()._name)
