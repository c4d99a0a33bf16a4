"""Find the largest error in one part of an op's inputs."""

import hashlib
import json
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import reference
from actkern.ops.activations import OPS
from reference.inputs import apply, landmarks, samples
from tools.accuracy.screens import SCREENS, Screen
from tools.machine_code import assembly

CHUNK = 2**15  # Keeps inputs, results and bounds in cache.
FLOAT64_CHUNK = 2**11
FLOAT32_PER_TASK = 2**28
FLOAT64_PER_TASK = 250_000
LANDMARK_REACH = 16
PROBES = 2**14


class Worst(NamedTuple):
    error: float
    x: float


class Result(NamedTuple):
    error: float
    x: float
    inputs: int


class Task(NamedTuple):
    """A few seconds of work: one part of one op's inputs."""

    name: str
    parameters: dict[str, Any]
    dtype: str
    density: int
    """The stride for float32, the number of samples for float64."""
    part: int
    parts: int

    @property
    def key(self) -> str:
        return json.dumps([*self, fingerprint(self.name, self.dtype, json.dumps(self.parameters))])


def split(name: str, parameters: dict[str, Any], stride: int, count: int) -> Iterator[Task]:
    parts = -(-(2**32) // (stride * FLOAT32_PER_TASK))
    yield from (Task(name, parameters, "float32", stride, i, parts) for i in range(parts))
    parts = -(-count // FLOAT64_PER_TASK)
    yield from (Task(name, parameters, "float64", count, i, parts) for i in range(parts))


def measure(task: Task) -> Result:
    op, given = OPS[task.name], json.dumps(task.parameters)
    screen = screen_for(task.name, task.dtype, given)
    if task.dtype == "float32":
        worst, chunks = probe(task.name, given), float32_chunks(task)
    else:
        x = float64_inputs(task.name, task.density, given)
        x = x[task.part :: task.parts].copy()
        worst, chunks = Worst(-1.0, 0.0), np.array_split(x, -(-x.size // FLOAT64_CHUNK))
    inputs = 0
    for x in chunks:
        got = apply(op, x, **task.parameters)
        worst = search(task.name, task.parameters, x, got, screen, worst)
        inputs += x.size
    return Result(*worst, inputs)


def search(
    name: str,
    parameters: dict[str, Any],
    x: NDArray[Any],
    got: NDArray[Any],
    screen: Screen,
    worst: Worst,
) -> Worst:
    """The worse of ``worst`` and these results. Every figure is the reference's."""
    if worst.error >= 0:
        suspects = screen.suspects(x, got, worst.error)
        if not suspects.any():
            return worst
        x, got = x[suspects], got[suspects]
    bounds = screen.bounds(x, got)
    if bounds.max() <= worst.error:
        return worst
    # The likeliest input goes first, because its error clears most of the others.
    likeliest = [np.where(np.isfinite(bounds), bounds, -1).argmax()]
    worst = max(worst, judge(name, parameters, x[likeliest], got[likeliest]))
    suspects = ~(bounds <= worst.error)
    if suspects.any():
        worst = max(worst, judge(name, parameters, x[suspects], got[suspects]))
    return worst


def judge(name: str, parameters: dict[str, Any], x: NDArray[Any], got: NDArray[Any]) -> Worst:
    errors = reference.ulp_error(name, x, got, **parameters)
    errors[np.isnan(errors)] = np.inf  # A NaN would lose every comparison, and so pass.
    return Worst(float(errors.max()), float(x[errors.argmax()]))


def float32_chunks(task: Task) -> Iterator[NDArray[np.float32]]:
    stride = task.density
    start = task.part * FLOAT32_PER_TASK * stride
    stop = min(start + FLOAT32_PER_TASK * stride, 2**32)
    offsets = (np.arange(CHUNK) * stride).astype(np.uint32)
    for first in range(start, stop, CHUNK * stride):
        yield (offsets[: len(range(first, stop, stride))] + np.uint32(first)).view(np.float32)


@lru_cache(1)
def float64_inputs(name: str, count: int, parameters: str) -> NDArray[np.float64]:
    """At least ``count`` samples, and the landmarks."""
    given, asked = json.loads(parameters), count
    # An op whose result never leaves the normal range gets fewer samples than were asked for.
    while (x := samples(name, np.float64, asked, **given)).size < count:
        asked += count // 6 + 8
    return np.concatenate([x, landmarks(name, np.float64, LANDMARK_REACH, **given)])


@lru_cache(1)
def probe(name: str, parameters: str) -> Worst:
    """A float32 error to beat. From zero, a part with only tiny errors would clear nothing.

    It also has the reference itself judge the infinities and the overflow threshold, where a
    slight difference in a screen would change the error by much more than its margin.
    """
    given = json.loads(parameters)
    inputs = [
        samples(name, np.float32, PROBES, **given),
        landmarks(name, np.float32, LANDMARK_REACH, **given),
    ]
    x = np.concatenate(inputs)
    return judge(name, given, x, apply(OPS[name], x, **given))


@lru_cache(2)
def screen_for(name: str, dtype: str, parameters: str) -> Screen:
    return SCREENS[dtype](name, json.loads(parameters))


@cache
def fingerprint(name: str, dtype: str, parameters: str) -> str:
    """Names the machine code that is measured, so that a result is reused only for the same."""
    op, given = OPS[name], json.loads(parameters)
    code = assembly(op, dtype, **given)
    return hashlib.sha256(code.encode()).hexdigest()[:16]
