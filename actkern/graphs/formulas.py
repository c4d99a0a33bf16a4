"""Works out which version of a formula a traced call runs, and what that choice depends on."""

import weakref
from collections.abc import Sequence
from contextlib import suppress
from inspect import Parameter, getattr_static
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from ..definition import Argument, Role
from ..fusion.arguments import is_setting
from ..fusion.formula import Version
from ..fusion.fused import Fused
from ..fusion.recorder import Questions, Recorder, Subject
from ..fusion.routes import version_for
from ..fusion.surroundings import cannot_change
from ..fusion.tensors import translated
from ..fusion.tracing import trace
from . import sizes
from .stored import Call, Number

UNKNOWN_SIZE = 1009  # stands for a size that depends on data


class Described(NamedTuple):
    """Holds as much of a tensor as a formula can ask."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool


class Samples(NamedTuple):
    """Holds a traced call's arguments as they are in this call, with nothing symbolic."""

    arguments: tuple[Any, ...]  # a tensor is `Described`, and a method's `self` a weak reference
    extents: tuple[int, ...]  # the values of the sizes that are symbolic

    @classmethod
    def of(cls, arguments: Sequence[Any]) -> "Samples":
        symbolic = [size for size in _sizes_of(arguments) if isinstance(size, torch.SymInt)]
        return cls(_described(tuple(arguments)), tuple(sorted({*map(_extent, symbolic)})))

    def values(self) -> list[Any]:
        values = [x() if type(x) is weakref.ref else x for x in self.arguments]
        return [_without_memory(x) if type(x) is Described else x for x in values]


class Settled(NamedTuple):
    """Holds what a formula comes to for one call.

    The version takes the formula's arguments, then the sizes for `extents`, then the `numbers`.
    """

    version: Version
    extents: tuple[int, ...]
    numbers: list[Any]
    compiled_in: frozenset[int]  # the positions of the arguments and sizes that decided anything
    as_arrays: tuple[int, ...]  # the results that are NumPy's arrays

    def agrees_with(self, other: "Settled") -> bool:
        """Tells whether the two differ in the values of their numbers at most."""
        mine, its = (x._replace(numbers=[*map(type, x.numbers)]) for x in (self, other))
        return mine == its

    def call(self, given: Call, carriers: Sequence[Tensor] | None = None) -> Call:
        """Turns a call of the formula into one of its version.

        The `carriers` are tensors that bring the numbers, which are otherwise constants.
        """
        every_size = _sizes_of(given.arguments)
        values = [*given.arguments]
        for extent in self.extents:
            # The formula has read this extent, which may be that of any of these.
            first, *others = [size for size in every_size if _extent(size) == extent]
            for other in others:
                torch._check(first == other)
            values.append(first)
        for position in self.compiled_in:
            values[position] = sizes.fixed(values[position])
        read = self.version.formula.read  # type: ignore[attr-defined]
        arguments = [value if i in read else None for i, value in enumerate(values)]
        if carriers is None:
            arguments += self.numbers
        else:
            for carrier, number in zip(carriers, self.numbers, strict=True):
                kind = "numpy_number" if isinstance(number, np.generic) else "number"
                arguments.append(Number(carrier, kind))
        return Call(self.version, tuple(arguments), given.out, given.options)


def settle_first(fused: Fused, samples: Samples) -> Settled | None:
    """Gives None if only an eager call can give the result, or say what is wrong."""
    fused.as_op()
    values = samples.values()
    if _is_repeatable(fused, values) and not fused.is_pure(values):
        with suppress(Exception):  # only a run shows whether it calls code that might act
            fused.traced(values, _questions(values))
    return settle(fused, samples)


def settle(fused: Fused, samples: Samples) -> Settled | None:
    """Does the same for a call that has been settled before."""
    values = samples.values()
    if not _is_repeatable(fused, values):
        return None
    settled, reads_sizes = _settle(fused, values, ())
    if reads_sizes and samples.extents:
        settled, _ = _settle(fused, values, samples.extents)
    return settled


def _settle(fused: Fused, own: list[Any], extents: tuple[int, ...]) -> tuple[Settled | None, bool]:
    """Traces with the `extents` as more arguments. Also tells whether the body read any size."""

    def body(recorder: Recorder, values: Sequence[Any]) -> Any:
        recorder.extents = dict(zip(extents, values[len(own) :], strict=True))
        return fused.body(recorder, values[: len(own)])

    arguments = [argument._replace(default=Parameter.empty) for argument in fused.arguments]
    arguments += [Argument(f"size{i}_", Role.OPERAND, is_keyword=True) for i in range(len(extents))]
    code, surroundings, values = fused.formula.__code__, fused.surroundings, [*own, *extents]
    subject = Subject(fused.__name__, code, tuple(arguments), body, surroundings, is_pure=True)
    questions = _questions(values)
    try:
        script, tape, numbers, *_ = trace(subject, values, questions)
    except Exception:  # the eager call raises it again
        return None, False
    if tape is None or script.runs_again:
        return None, False
    translation = translated(tape, numbers, values)
    if translation is None:
        return None, False
    version, passed = version_for(code, translation.tape, translation.numbers)
    as_arrays = translation.as_arrays if fused.has_function else ()
    return Settled(
        version, extents, passed, frozenset(questions.values), as_arrays
    ), questions.sizes


def _is_repeatable(fused: Fused, values: Sequence[Any]) -> bool:
    """Tells whether the body may run ahead of the graph, and more than once."""
    # A module can be called, but the first run shows whether the body does so.
    if not fused.is_repeatable([object() if isinstance(x, Module) else x for x in values]):
        return False
    if fused.is_pure(values):
        return True
    names = {name for code in fused.surroundings.known for name in code.co_names}
    owners = [x for x in values if isinstance(x, Module)]
    return _is_plain_data([*fused.surroundings.objects(), *owners], names)


def _is_plain_data(pending: list[Any], names: set[str]) -> bool:
    """Looks through items, and attributes with these names, for an array or a property.

    The graph may write to an array before the call, and a property may have an effect.
    """
    seen: set[int] = set()
    while pending:
        value = pending.pop()
        if id(value) in seen or cannot_change(value) or isinstance(value, ModuleType):
            continue
        seen.add(id(value))
        if isinstance(value, np.ndarray | Tensor | property):
            return False
        if isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, list | tuple):
            pending += value
        else:
            pending += [getattr_static(value, name, None) for name in names]
    return True


def _questions(values: Sequence[Any]) -> Questions:
    return Questions({i for i, value in enumerate(values) if is_setting(value)})


def _sizes_of(arguments: Sequence[Any]) -> list[Any]:
    return [size for x in arguments if isinstance(x, Tensor) for size in x.shape]


def _extent(size: Any) -> int:
    return UNKNOWN_SIZE if sizes.hint(size) is None else sizes.hint(size)


def _described(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_described, value))
    if not isinstance(value, Tensor):
        return sizes.hint(value)
    shape = tuple(map(_extent, value.shape))
    return Described(shape, value.dtype, value.device, value.requires_grad)


def _without_memory(tensor: Described) -> Tensor:
    one = torch.empty((), dtype=tensor.dtype, device=tensor.device)
    return one.expand(tensor.shape).requires_grad_(tensor.requires_grad)
