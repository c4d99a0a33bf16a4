"""What the machinery knows about an op: its formula, its arguments and their rules."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

# These parameters are compared with x, so they are rounded like x. None stands for no bound.
BOUNDS = ("low", "high")


class Omitted(float):
    """A default that can be told from the same number passed on purpose."""


class Forbid(NamedTuple):
    """Values of a parameter that are a ValueError."""

    parameter: str
    applies: Callable[[Any], Any]
    reason: str


@dataclass(frozen=True)
class Definition:
    name: str
    formula: Any  # takes the operands and then the parameters, as lanes
    operands: tuple[str, ...]  # they decide the result's type
    parameters: Mapping[str, Any]  # with their defaults
    integers: bool = False  # integers keep their type, unless a parameter calls for floats
    forbid: Forbid | None = None
    by_name: bool = False  # as `eltwise` has it: a last parameter `scale`, and saturating bytes

    @property
    def arguments(self) -> tuple[str, ...]:
        return (*self.operands, *self.parameters)
