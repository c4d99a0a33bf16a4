"""What a body did with the values that come of a gradient's variables, which are said to *move*.

The backward pass reads it in reverse. A value that moves is never changed in place, and never
leaves its stand-in, since either would break the way back to the variable.
"""

import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from .. import dtypes
from ..arrays.tensors import is_tensor
from . import trees
from .graph import ordered
from .library_steps import Method, copied, name_of
from .overlap import may_overlap
from .playback import performed
from .tape import Operation
from .values import Value, form_of

# These read only the type and the shape of their first argument, or hold it constant.
STOPS = {"empty_like", "zeros_like", "ones_like", "full_like", "new_empty", "new_zeros", "detach"}


class Recipe(NamedTuple):
    """How a value was made, which it forgets once it is real."""

    operation: Operation
    operands: tuple[Value | None, ...]


class Computation(NamedTuple):
    """Work that a kernel did, or could have done."""

    results: list[Value]
    recipes: dict[Value, Recipe]

    def below(self, value: Value) -> list[Value]:
        operands = self.recipes[value].operands if value in self.recipes else ()
        return [operand for operand in operands if operand is not None]

    @property
    def operands(self) -> list[Value]:
        return [x for x in ordered(self.results, self.below) if x not in self.recipes]


class Call(NamedTuple):
    """A library step. It has a `Value` for each array among its arguments."""

    function: Any
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]
    results: list[Value | None]  # for each leaf of what it gave
    line: int

    @property
    def name(self) -> str:
        return name_of(self.function)

    @property
    def operands(self) -> list[Value]:
        return values_in((self.arguments, self.keywords))


class Write(NamedTuple):
    array: Any
    steps_before: int
    line: int


class History:
    def __init__(self, refuse: Callable[..., NoReturn]) -> None:
        self.refuse = refuse
        self.sources: dict[Value, Value] = {}  # for each variable, the value that it was given
        self.moving: set[Value] = set()
        self.steps: list[Computation | Call] = []
        self._parts: dict[Value, list[Value]] = {}  # of a value that is a tuple
        self._writes: list[Write] = []
        self._watched: list[tuple[Write, Any]] = []  # that may be made unseen, with what was there

    def note_variable(self, variable: Value, source: Value) -> None:
        self.sources[variable] = source
        self.moving.add(variable)

    def note_operation(self, value: Value) -> None:
        assert value.operation is not None
        is_float = dtypes.is_float(form_of(value).sample.dtype)
        if is_float and self.carriers(value.operation.name, value.operands):
            self.moving.add(value)

    def carriers(self, name: str, operands: Sequence[Value | None]) -> list[Value]:
        """Lists the operands through which the result of a function moves."""
        read = operands[1:] if name in STOPS else operands
        return [operand for operand in read if operand is not None and operand in self.moving]

    def computation(self, results: Sequence[Value]) -> Computation:
        """Describes pending work, from the variables and the real values on."""
        values = ordered(results, lambda value: () if value in self.sources else value.below())
        recipes = {
            value: Recipe(value.operation, value.operands)
            for value in sorted(values, key=lambda value: value.serial)
            if value.operation and value not in self.sources
        }
        return Computation([*results], recipes)

    def note_computation(self, results: Sequence[Value]) -> None:
        """It is told just before they become real."""
        moving = [y for y in results if y in self.moving and y not in self.sources]
        if moving:
            self.steps.append(self.computation(moving))

    def note_performed(self, value: Value, real: Any) -> None:
        """Notes an operation that its library has done, just before the value becomes that."""
        operation, operands = value.operation, [x or Value() for x in value.operands]
        assert operation is not None
        if operation.function == "index":  # it only adds axes
            self.note_call(
                Call(Method("reshape"), [*operands, real.shape], {}, [value], operation.line),
                [real],
            )
        elif trees.items_of(real) is None:
            self.note_computation([value])
        elif value in self.moving:  # such as PyTorch's values and indices

            def repeated(*given: Any) -> Any:
                return performed(operation, *given)

            made = trees.leaves(real)
            parts = self._parts[value] = [Value(leaf) for leaf in made]
            self.note_call(Call(repeated, operands, {}, [*parts], operation.line), made)

    def note_call(self, call: Call, made: Sequence[Any]) -> None:
        """It has `made` a real leaf for each of its results."""
        parts = {id(part.real): part for x in call.operands for part in self._parts.get(x, ())}
        if parts and all(id(real) in parts for real in made):  # it takes them out of their tuple
            for y, real in zip(call.results, made, strict=True):
                self.note_call(Call(operator.pos, [parts[id(real)]], {}, [y], call.line), [real])
            return
        moving = [y for y, real in zip(call.results, made, strict=True) if y and may_move(real)]
        if moving and self.carriers(call.name, call.operands):
            self.moving.update(moving)
            self.steps.append(call)

    def note_writes(self, arrays: Iterable[Any], line: int) -> None:
        self._note([Write(array, len(self.steps), line) for array in arrays])

    def watch(self, arrays: Iterable[Any], line: int) -> None:
        """Notes that from now on the body could change these arrays without a stand-in."""
        read = [*self.moving, *(operand for step in self.steps for operand in step.operands)]
        for array in arrays:
            if _meets(array, read):
                self._watched.append((Write(array, len(self.steps), line), copied(array)))

    def close(self) -> None:
        self._note([write for write, old in self._watched if _differ(write.array, old)])

    def check_intact(self, position: int, needed: Collection[Value]) -> None:
        """Refuses a gradient that needs what a step read, if that has been overwritten since."""
        for write in self._writes:
            if write.steps_before > position and _meets(write.array, needed):
                reason = "this changes an array that the gradient still needs; change a copy"
                self.refuse(reason, line=write.line)

    def _note(self, writes: list[Write]) -> None:
        for write in writes:
            if _meets(write.array, self.moving):
                self.refuse("no gradient passes through this write", line=write.line)
        self._writes += writes


def values_in(tree: Any) -> list[Value]:
    return [leaf for leaf in trees.leaves(tree) if type(leaf) is Value]


def may_move(real: Any) -> bool:
    """Integers, truth values and text stay as they are under a small change."""
    if is_tensor(real):
        return real.is_floating_point() or real.is_complex()
    if hasattr(real, "dtype"):
        return getattr(real.dtype, "kind", "f") not in "biuSU"
    return isinstance(real, float | complex | tuple)


def _meets(array: Any, values: Iterable[Value]) -> bool:
    return any(may_overlap(array, real) for real in _reals(values))


def _reals(values: Iterable[Value]) -> Iterator[Any]:
    return (value.real for value in values if not value.is_pending)


def _differ(new: Any, old: Any) -> bool:
    if new.shape != old.shape:
        return True
    return not ((new == old) | ((new != new) & (old != old))).all()
