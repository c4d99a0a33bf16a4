"""The description of one thing to compile, whatever the target."""

import dis
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target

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
Call = Callable[[list[ir.Value]], ir.Value]


class Kernel(NamedTuple):
    """A formula with the types and kinds of its arguments. If `scaled`, the last is a factor."""

    formula: Any
    compute: np.dtype
    arguments: tuple[Argument, ...]
    result: np.dtype
    scaled: bool = False
    outputs: int = 1
    disguise: np.dtype | None = None  # the arrays' real type, when `result` is only their bits
    past_cache: bool = False  # write straight to memory: for results that no cache would hold

    @property
    def inputs(self) -> list[Stream | Uniform]:
        """The arguments that are passed at run time."""
        return [argument for argument in self.arguments if not isinstance(argument, Constant)]

    @property
    def identity(self) -> str:
        """Names the machine code."""
        _, *rest = self._replace(disguise=None)
        return repr((self.formula.__module__, self.formula.__qualname__, *rest))

    @property
    def array_types(self) -> tuple[np.dtype, ...]:
        """Those of the inputs, and then of the outputs."""
        dtypes = (*(argument.dtype for argument in self.inputs), *[self.result] * self.outputs)
        if self.disguise is None:
            return dtypes
        return tuple(self.disguise if dtype == self.result else dtype for dtype in dtypes)

    @property
    def ignored(self) -> set[int]:
        """The inputs that the formula never mentions, such as the x of `linear_bwd`."""
        code = self.formula.py_func.__code__
        mentioned = {
            name for each in dis.get_instructions(code) for name in each.argrepr.split(", ")
        }
        pairs = zip(code.co_varnames[: code.co_argcount], self.arguments, strict=False)
        names = [name for name, argument in pairs if not isinstance(argument, Constant)]
        return {i for i, name in enumerate(names) if name not in mentioned}

    def compile_formula(self, width: int = 1, parts: int = 1) -> CompileResult:
        lanes = (LanesType(self.compute, width, parts),) * (len(self.arguments) - self.scaled)
        self.formula.compile(lanes)
        return self.formula.overloads[lanes]

    def evaluate(self, call: Call, inputs: Sequence[Lanes]) -> list[Lanes]:
        """Emit a `call` of the compiled formula on `inputs`, with the constants put in."""
        first, remaining = inputs[0], iter(inputs)
        lanes = [
            first.like(argument.value) if isinstance(argument, Constant) else next(remaining)
            for argument in self.arguments
        ]
        scale = lanes.pop() if self.scaled else None
        value = call([x.value for x in lanes])
        values = cgutils.unpack_tuple(first.builder, value) if self.outputs > 1 else [value]
        kind = LanesType(self.compute, first.width, len(first.parts))
        results = [kind.wrap(first.builder, value) for value in values]
        return [y if scale is None else y * scale for y in results]


def call_on_cpu(builder: ir.IRBuilder, formula: CompileResult) -> Call:
    call = cpu_target.target_context.call_internal_no_propagate
    return lambda values: call(builder, formula.fndesc, formula.signature, values)[1]
