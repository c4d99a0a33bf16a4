"""Inputs, a comparison of bits and fresh interpreters, for the tests of the machinery."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import numpy as np

import actkern
from actkern.targets.choice import default_target
from tests.optional import skip_unless_importable

ROOT = Path(actkern.__file__).parents[1]


def normal(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).normal(0, 2, shape).astype(dtype)


def assert_same_bits(got, expected):
    """The same type, shape and bits, except that any NaN is as good as another."""
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    bits = f"u{got.itemsize}"
    with np.errstate(all="ignore"):
        differs = (got.view(bits) != expected.view(bits)) & ((got == got) | (expected == expected))
    assert not differs.any(), (
        f"at {np.argwhere(differs)[:3].tolist()}: {got[differs][:3]}, not {expected[differs][:3]}"
    )


def assert_same_sums(got, expected):
    """The same bits on the CPU. On a GPU the order of a sum follows the strides and alignment."""
    if default_target.get() != "cuda":
        assert_same_bits(got, expected)
        return
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    steps = 8 * np.finfo(expected.dtype).eps
    np.testing.assert_allclose(got, expected, steps, steps * scale, strict=True)


def start_python(code, root=ROOT, first="", **variables):
    """Start `code` on the package in `first` or `root`. A variable given as None is unset."""
    skip_unless_importable(code)
    paths = os.pathsep.join(map(str, (first, root, ROOT, os.environ.get("PYTHONPATH", ""))))
    environment = {**os.environ, "PYTHONPATH": paths, **variables}
    return subprocess.Popen(
        [sys.executable, "-c", "import numpy as np, actkern as act\n" + dedent(code)],
        cwd=root,
        env={name: str(value) for name, value in environment.items() if value is not None},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    with process:
        try:
            output, errors = process.communicate(timeout=300)
        finally:
            process.kill()
    # An exception in a thread or in `atexit` leaves the exit status alone.
    assert process.returncode == 0 and "Traceback" not in errors, errors
    return output.strip()


def run_python(code, root=ROOT, **variables):
    return output_of(start_python(code, root, **variables))
