"""Runs an elementwise op on dense arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import checks
from .definition import Definition
from .selection import as_numbers, select
from .targets import host
from .targets.kernel import Kernel


class Call:
    """A call that has passed every check, with its kernel chosen."""

    def __init__(
        self, op: Definition, arguments: Sequence[Any], out: Any, options: Mapping[str, Any]
    ) -> None:
        casting = options.get("casting", "same_kind")
        values = {
            name: None if value is None and op.is_bound(name) else as_numbers(op.name, name, value)
            for name, value in zip(op.arguments, arguments, strict=True)
        }
        self.kernel, self.inputs = select(op, [*values.values()], options.get("dtype"), casting)
        self.order, self.mask = options.get("order") or "K", None
        if options.get("where", True) is not True:
            self.mask = values["where"] = checks.as_mask(op.name, options["where"])
        self.shape = checks.common_shape(op.name, values)
        self.outputs = () if out is None else out if op.outputs > 1 else (out,)
        for output in self.outputs:
            checks.check_output(op.name, output, self.shape, self.kernel.result, casting)
            self.shape = output.shape
        if len(self.outputs) > 1:
            checks.check_apart(op.name, *self.outputs)

    def run(self, home: Any = host) -> Any:
        return run(home, self.kernel, self.inputs, self.outputs, self.shape, self.mask, self.order)


def run(
    home: Any,
    kernel: Kernel,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    shape: tuple[int, ...],
    mask: Any = None,
    order: str = "K",
) -> Any:
    """Run `kernel` into `outputs`, or into new arrays if there are none, and return as a ufunc."""
    fresh = not outputs
    if fresh:
        like = inputs if mask is None else [*inputs, mask]
        outputs = [
            home.empty(shape, kernel.array_types[-1], like, order) for _ in range(kernel.outputs)
        ]
        for output in outputs if mask is not None else ():
            output.fill(0)
    home.run(kernel, inputs, outputs, mask, fresh)
    results = tuple(map(as_result, outputs) if fresh else outputs)
    return results if len(results) > 1 else results[0]


def as_result(array: Any) -> Any:
    """NumPy's functions give a scalar in place of a 0-d array."""
    return array[()] if isinstance(array, np.ndarray) and not array.ndim else array
