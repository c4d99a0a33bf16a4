"""An elementwise op as data: its formula, its arguments' roles and its gradient rule."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from inspect import Parameter
from typing import Any, NamedTuple


class Role(Enum):
    UPSTREAM = auto()  # a gradient's `dy`
    OPERAND = auto()  # these two decide the result's type
    PARAMETER = auto()  # it is rounded to the type that is computed in
    LOWER = auto()  # a bound is compared with x, so it is rounded like x. None never clips
    UPPER = auto()


class Default(float):
    """A parameter's default, which can be told from the same number passed on purpose."""


class Argument(NamedTuple):
    name: str
    role: Role
    default: Any = Parameter.empty
    is_keyword: bool = False  # and so it follows `out`

    @property
    def is_operand(self) -> bool:
        return self.role in (Role.UPSTREAM, Role.OPERAND)

    @property
    def is_bound(self) -> bool:
        return self.role in (Role.LOWER, Role.UPPER)


class Forbid(NamedTuple):
    """Values of a parameter that are a ValueError."""

    parameter: str
    relation: Callable[[Any, Any], Any]  # to 0, as an operator
    reason: str


@dataclass(eq=False)
class Definition:
    name: str
    doc: str
    formula: Any  # takes the arguments, and then the fixed ones, as lanes
    arguments: tuple[Argument, ...]
    fixed: Mapping[str, float] = field(default_factory=dict)  # what an alias settles for its caller
    results: int = 1
    unread: str | None = None  # an operand that gives only its shape and type
    keeps_integers: bool = False  # unless a parameter calls for floats
    saturates_bytes: bool = False  # int8 and uint8 keep their type, and are computed in float32
    chooses: bool = False  # between x and something flat, as `maximum` does
    has_gradient_from_output: bool = False
    forbid: Forbid | None = None
    is_alias: bool = False
    approximation: Definition | None = None  # what ``approximate="tanh"`` means
    gradient: Definition | None = None  # of dy and the arguments; a result for each operand
    # The formulas of dy and the arguments that give each element's term of a parameter's gradient.
    parameter_gradients: dict[str, Any] = field(default_factory=dict)

    @property
    def operands(self) -> tuple[str, ...]:
        return tuple(argument.name for argument in self.arguments if argument.is_operand)

    @property
    def parameters(self) -> dict[str, Any]:
        """With their defaults."""
        return {each.name: each.default for each in self.arguments if not each.is_operand}

    @property
    def is_gradient(self) -> bool:
        return self.arguments[0].role is Role.UPSTREAM

    @property
    def has_one_input(self) -> bool:
        return sum(argument.role is Role.OPERAND for argument in self.arguments) == 1

    def form(self, approximate: Any = False) -> Definition:
        if isinstance(approximate, str) and approximate in ("none", "tanh"):
            approximate = approximate == "tanh"
        if type(approximate).__name__ != "bool":  # NumPy's has that name too
            raise ValueError(
                f"{self.name}: approximate={approximate!r} is not one of "
                "'none', 'tanh', False, True"
            )
        return self.approximation if approximate and self.approximation else self
