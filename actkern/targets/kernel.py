"""The description of one thing to compile, whatever the target."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba.core.compiler import CompileResult

from ..lanes import Lanes, LanesType


@dataclass(frozen=True)
class Stream:
    """An argument with a value for each element, stored as `dtype`."""

    dtype: np.dtype


@dataclass(frozen=True)
class Uniform:
    """An argument with one value for the whole call, so work on it alone is done once."""

    dtype: np.dtype


@dataclass(frozen=True)
class Constant:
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
    past_cache: bool = False  # write straight to memory: for results that no cache would hold

    @property
    def inputs(self) -> list[Stream | Uniform]:
        """The arguments that are passed at run time."""
        return [argument for argument in self.arguments if not isinstance(argument, Constant)]

    @property
    def identity(self) -> str:
        return repr((self.formula.__module__, self.formula.__qualname__, *self[1:]))

    def compile_formula(self, width: int = 1, parts: int = 1) -> CompileResult:
        lanes = (LanesType(self.compute, width, parts),) * (len(self.arguments) - self.scaled)
        self.formula.compile(lanes)
        return self.formula.overloads[lanes]

    def evaluate(self, context: Any, formula: CompileResult, inputs: Sequence[Lanes]) -> Lanes:
        """Emit a call of the compiled `formula` on `inputs`, with the constants put in."""
        first, remaining = inputs[0], iter(inputs)
        lanes = [
            first.like(argument.value) if isinstance(argument, Constant) else next(remaining)
            for argument in self.arguments
        ]
        scale = lanes.pop() if self.scaled else None
        _, value = context.call_internal_no_propagate(
            first.builder, formula.fndesc, formula.signature, [x.value for x in lanes]
        )
        y = formula.signature.return_type.wrap(first.builder, value)
        return y if scale is None else y * scale
