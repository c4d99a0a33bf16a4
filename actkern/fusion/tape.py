"""What a formula did, before any type is known."""

import linecache
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.exceptions import AxisError

from ..definition import Argument, Role
from .graph import ordered

LONGEST = 2000  # operations


@dataclass(frozen=True)
class Operand:
    """Stands in a `Spelling` for one of its operation's operands."""

    position: int


class Spelling(NamedTuple):
    """A call as it was written, since ``x.var()`` and ``np.var(x)`` differ in some libraries."""

    name: str  # such as "numpy.var", or ".var" for a method
    arguments: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]


class Operation(NamedTuple):
    """Its operands are slots: the arguments, then the operations; and from -1 down, the numbers."""

    function: Any  # a ufunc, an op, or the name of a rule
    operands: tuple[int | None, ...]
    options: tuple[tuple[str, Any], ...]
    line: int
    spelling: Spelling | None = None  # a ufunc and an op need none

    @property
    def name(self) -> str:
        return self.function if type(self.function) is str else self.function.__name__

    @property
    def is_operator(self) -> bool:
        return ("is_operator", True) in self.options

    @property
    def slots(self) -> list[int]:
        """Lists the operands that are present."""
        return [slot for slot in self.operands if slot is not None]


class Tape(NamedTuple):
    name: str
    path: str
    arguments: tuple[Argument, ...]
    operations: tuple[Operation, ...]
    results: tuple[int, ...]
    gives_tuple: bool

    def by_slot(self) -> Iterable[tuple[int, Operation]]:
        """Pairs each operation with the slot of its result."""
        return enumerate(self.operations, len(self.arguments))

    def read(self) -> set[int]:
        """Gives the positions of the arguments that an operation takes or that are returned."""
        slots = {slot for operation in self.operations for slot in operation.operands}
        return {*range(len(self.arguments))} & {*slots, *self.results}

    def used(self, results: Iterable[int]) -> list[int]:
        """Lists the slots that these come of, in the order in which they are written."""
        count = len(self.arguments)

        def below(slot: int) -> list[int]:
            return self.operations[slot - count].slots if slot >= count else []

        # An operation that works in place changes a value that it is not the source of.
        changes = (slot for slot, operation in self.by_slot() if operation.function == "update")
        return ordered([*results, *changes], below)


IDENTITY = Tape("formula", "", (Argument("result", Role.OPERAND),), (), (0,), False)


class Rewrite:
    """Copies a tape one operation at a time, so that others can be put in between."""

    def __init__(self, tape: Tape) -> None:
        self.operations: list[Operation] = []
        self._tape = tape
        self._moved: dict[int, int] = {}

    def operands(self, operation: Operation) -> list[Any]:
        """Gives the slots on the copy of an original operation's operands."""
        return [
            slot if slot is None else self._moved.get(slot, slot) for slot in operation.operands
        ]

    def add(self, operation: Operation) -> int:
        """Appends an operation whose operands are on the copy, and gives its slot."""
        self.operations.append(operation)
        return len(self._tape.arguments) + len(self.operations) - 1

    def move(self, original: int, slot: int) -> None:
        """Notes which slot on the copy stands for an original one."""
        self._moved[original] = slot

    def finished(self) -> Tape:
        results = tuple(self._moved.get(slot, slot) for slot in self._tape.results)
        return self._tape._replace(operations=tuple(self.operations), results=results)


def at_line(error: Exception, name: str, path: str, line: int) -> Exception:
    """Gives the `error` again, saying where in the formula it arose."""
    text = linecache.getline(path, line).strip()
    place = f"line {line} of {path}" + (f" ({text})" if text else "")
    kinds = (kind for kind in (AxisError, ValueError, OverflowError) if isinstance(error, kind))
    return next(kinds, TypeError)(f"{name}: {place}: {error}")
