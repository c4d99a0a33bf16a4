"""The description of one thing to compile, whatever the target."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core.compiler import CompileResult

from ..lanes import Lanes, LanesType


class Stream(NamedTuple):
    """An argument with a value for each element, stored as `dtype`."""

    dtype: np.dtype


class Uniform(NamedTuple):
    """An argument with one value for the whole call, so work on it alone is done once."""

    dtype: np.dtype


class Constant(NamedTuple):
    """An argument known when compiling, so work on it alone is never done."""

    value: float


Argument = Stream | Uniform | Constant


class Kernel(NamedTuple):
    """A formula with the types and kinds of its arguments. If `scaled`, the last is a factor."""

    formula: Any
    compute: np.dtype
    arguments: tuple[Argument, ...]
    result: np.dtype
    scaled: bool = False

    @property
    def inputs(self) -> list[Stream | Uniform]:
        """The arguments that are passed at run time."""
        return [argument for argument in self.arguments if not isinstance(argument, Constant)]

    @property
    def identity(self) -> str:
        return repr((self.formula.__module__, self.formula.__qualname__, *self[1:]))

    def compile_formula(self, count: int) -> CompileResult:
        lanes = (LanesType(self.compute, count),) * (len(self.arguments) - self.scaled)
        self.formula.compile(lanes)
        return self.formula.overloads[lanes]

    def evaluate(
        self, call: Callable[[Sequence[ir.Value]], ir.Value], inputs: Sequence[Lanes]
    ) -> Lanes:
        """Emit the result for `inputs`, given a way to `call` the compiled formula."""
        remaining = iter(inputs)
        lanes = [
            inputs[0].like(argument.value) if isinstance(argument, Constant) else next(remaining)
            for argument in self.arguments
        ]
        scale = lanes.pop() if self.scaled else None
        y = Lanes(lanes[0].builder, call([x.value for x in lanes]), self.compute, lanes[0].count)
        return y if scale is None else y * scale
