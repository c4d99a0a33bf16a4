"""The calls to watch, from the registry."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import actkern as act

from .buffers import BEYOND_CACHE, LARGE, SMALL, buffer
from .everyday import CALLS
from .routines import ROUTINES, Call

CHANNELS = 64
PARAMETERS = {"exponent": 1.7, "low": 1, "high": 3}
EVERY_OP = ("float32 small", "float32 large", "float32 in-place", "float32 strided")
EVERY_OP += ("float64 large", "float16 large")
GATED = ("float32 small", "float32 large", "float64 large")
# These paths are the same code for every op, so a cheap op shows them best.
ONE_OP = ("bfloat16 large", "float32 per-channel", "float32 masked", "float32 beyond-cache")
EVERYDAY = {call.label: call for call in CALLS}


def labels() -> Iterator[str]:
    # Here, since asv also runs this file on other commits, which it gives the list.
    from actkern.kernels import DEFINITIONS
    from actkern.ops.activations import OPS

    for name, op in OPS.items():
        yield from (f"{name} {variant}" for variant in EVERY_OP)
        if op.definition.keeps_integers:
            yield f"{name} int32 large"
    yield from (f"relu {variant}" for variant in ONE_OP)
    for name, definition in DEFINITIONS.items():
        if not definition.has_one_input:
            yield from (f"{name} {variant}" for variant in GATED)
    yield from ROUTINES
    yield from EVERYDAY


def make_call(label: str) -> Call | None:
    """None if the installed version lacks the op."""
    if not hasattr(act, label.split()[0]):
        return None
    if call := EVERYDAY.get(label):
        return call.compiled(call.ours)
    return ROUTINES[label]() if label in ROUTINES else _elementwise(*label.split())


def _elementwise(name: str, dtype: str, layout: str) -> Call:
    op = getattr(act, name)
    size = {"small": SMALL, "strided": 2 * LARGE, "beyond-cache": BEYOND_CACHE}.get(layout, LARGE)
    operands = [buffer(dtype, size, role) for role in op.operands]
    out: Any = buffer(dtype, size, "output")
    keywords: dict[str, Any] = {k: v for k, v in PARAMETERS.items() if k in op.parameters}
    if layout == "strided":
        operands, out = [array[::2] for array in operands], out[:LARGE]
    elif layout == "per-channel":
        operands = [array.reshape(-1, CHANNELS) for array in operands]
        out = out.reshape(-1, CHANNELS)
        keywords["alpha"] = buffer(dtype, CHANNELS, "alpha")
    elif layout == "masked":
        keywords["where"] = np.arange(size) % 256 > 0
    elif layout == "in-place":
        # Refilled each time, or the values would drift to a fixed point or an infinity.
        call = partial(op, out, *operands[1:], out=out, **keywords)
        return lambda: (np.copyto(out, operands[0]), call())
    if isinstance(op(*operands, **keywords), tuple):
        out = out, buffer(dtype, size, "second output")
    return partial(op, *operands, out=out, **keywords)
