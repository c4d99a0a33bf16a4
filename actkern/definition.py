"""What the machinery knows about an op: its formula, its arguments and their rules."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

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
    usual: Mapping[str, Any]  # the values that get machine code of their own
    fixed: tuple[str, ...] = ()  # parameters that the caller cannot set
    outputs: int = 1
    integers: bool = False  # integers keep their type, unless a parameter calls for floats
    forbid: Forbid | None = None
    approximation: Any = None  # the formula for ``approximate="tanh"``
    by_name: bool = False  # as `eltwise` has it: a last parameter `scale`, and saturating bytes

    @property
    def arguments(self) -> tuple[str, ...]:
        return (*self.operands, *self.parameters)

    @property
    def is_gradient(self) -> bool:
        return self.operands[0] == "dy" and len(self.operands) > 1

    def is_bound(self, name: str) -> bool:
        return name in BOUNDS and name in self.parameters

    def asks_for_approximation(self, approximate: Any) -> bool:
        if isinstance(approximate, bool | np.bool_):
            return bool(approximate)
        if isinstance(approximate, str) and approximate in ("none", "tanh"):
            return approximate == "tanh"
        raise ValueError(
            f"{self.name}: approximate={approximate!r} is not one of 'none', 'tanh', False, True"
        )

    def approximated(self) -> "Definition":
        return replace(self, formula=self.approximation, approximation=None)
