"""The calls to watch, made from the registry. asv imports this folder alone, so it shares no code."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import ml_dtypes
import numpy as np

from actkern.dispatch import OPS

SMALL, LARGE = 16, 2**15  # LARGE stays in the core's own cache, which no neighbour disturbs
BEYOND_CACHE = 2**23
CHANNELS = 64
PARAMETERS = {"exponent": 1.7, "low": 1, "high": 3}
EVERY_OP = ("float32 small", "float32 large", "float32 in-place", "float32 strided")
EVERY_OP += ("float64 large", "float16 large")
# These paths are the same code for every op, so a cheap op shows them best.
ONE_OP = ("bfloat16 large", "float32 per-channel", "float32 masked", "float32 beyond-cache")


def labels() -> Iterator[str]:
    for name, op in OPS.items():
        yield from (f"{name} {variant}" for variant in EVERY_OP)
        if op.definition.integers:
            yield f"{name} int32 large"
    yield from (f"relu {variant}" for variant in ONE_OP)


@cache
def _buffer(dtype: str, size: int, role: str) -> np.ndarray:
    """Values that every op takes, at the start of a page so that the allocator's luck is no factor."""
    values = np.random.default_rng(len(role)).uniform(0.1, 4, size)
    values = values.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    memory = np.empty(values.nbytes + 4096, np.uint8)
    aligned = memory[-memory.ctypes.data % 4096 :][: values.nbytes].view(values.dtype)
    aligned[:] = values
    return aligned


def make_call(label: str) -> Callable[[], object] | None:
    """None if the installed version lacks the op."""
    name, dtype, layout = label.split()
    if name not in OPS:
        return None
    op = OPS[name]
    size = {"small": SMALL, "strided": 2 * LARGE, "beyond-cache": BEYOND_CACHE}.get(layout, LARGE)
    operands = [_buffer(dtype, size, role) for role in op.operands]
    out = _buffer(dtype, size, "output")
    keywords: dict[str, Any] = {k: v for k, v in PARAMETERS.items() if k in op.parameters}
    if layout == "strided":
        operands, out = [array[::2] for array in operands], out[:LARGE]
    elif layout == "per-channel":
        operands, out = (
            [array.reshape(-1, CHANNELS) for array in operands],
            out.reshape(-1, CHANNELS),
        )
        keywords["alpha"] = _buffer(dtype, CHANNELS, "alpha")
    elif layout == "masked":
        keywords["where"] = np.arange(size) % 256 > 0
    elif layout == "in-place":
        # Refilled each time, or the values would drift to a fixed point or an infinity.
        call = partial(op, out, *operands[1:], out=out, **keywords)
        return lambda: (np.copyto(out, operands[0]), call())
    return partial(op, *operands, out=out, **keywords)
