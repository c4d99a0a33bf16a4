"""What a formula did, before any type is known. It is all that a pickle of one holds."""

import linecache
from collections.abc import Iterable
from typing import Any, NamedTuple

from ..definition import Argument
from .graph import ordered

LONGEST = 2000  # steps
ALLOWED = "See the manual's page on formulas for what can be fused"


class Step(NamedTuple):
    """Its operands are slots: the arguments, then the steps; and from -1 down, the numbers."""

    function: Any  # a ufunc, an op, or the name of a rule
    operands: tuple[int | None, ...]
    options: tuple[tuple[str, Any], ...]
    line: int


class Tape(NamedTuple):
    name: str
    path: str
    arguments: tuple[Argument, ...]
    steps: tuple[Step, ...]
    results: tuple[int, ...]
    gives_tuple: bool

    def used(self, results: Iterable[int]) -> list[int]:
        """The slots that these come of."""
        count = len(self.arguments)

        def below(slot: int) -> list[int]:
            operands = self.steps[slot - count].operands if slot >= count else ()
            return [each for each in operands if each is not None]

        # A step that works in place changes a value that it is not the source of.
        changes = (count + i for i, step in enumerate(self.steps) if step.function == "update")
        return ordered([*results, *changes], below)


def at_line(error: Exception, name: str, path: str, line: int) -> Exception:
    """The `error` again, saying where in the formula it arose."""
    text = linecache.getline(path, line).strip()
    place = f"line {line} of {path}" + (f" ({text})" if text else "")
    kinds = (each for each in (ValueError, OverflowError) if isinstance(error, each))
    return next(kinds, TypeError)(f"{name}: {place}: {error}")
