"""An op along rows as data: its operands' roles, its results, what it saves and its gradient."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np

from ..lanes.row import Program
from ..targets.job import Axes
from . import rows

Given = Mapping[str, Any]  # a call's operands and settings, by name


class Span(Enum):
    """Which of a call's axes an array has."""

    WHOLE = auto()
    ALONG_ROW = auto()  # as a norm's weight has
    PER_ROW = auto()
    SCALAR = auto()

    def axes(self, ndim: int, row: tuple[int, ...], keepdims: bool = False) -> Axes:
        if self is Span.PER_ROW:
            return rows.other_axes(ndim, row, keepdims)
        if self is Span.ALONG_ROW:
            return row if ndim else ()
        return tuple(range(-ndim, 0)) if self is Span.WHOLE else ()


class Role(NamedTuple):
    span: Span
    decides_type: bool = False
    broadcasts: bool = True  # otherwise it has the very shape of its span, or is a scalar
    dtype: np.dtype | None = None  # that it is read as, if it is no float


# A role that depends on the call is a function of it.
Declared = Role | Callable[[Given], Role]
WHOLE, PER_ROW = Role(Span.WHOLE, decides_type=True), Role(Span.PER_ROW, decides_type=True)
MASK = Role(Span.WHOLE, dtype=np.dtype(bool))

Whole: TypeAlias = Annotated[Any, WHOLE]
AlongRow: TypeAlias = Annotated[Any, Role(Span.ALONG_ROW, broadcasts=False)]
Scalar: TypeAlias = Annotated[Any, Role(Span.SCALAR)]
Where: TypeAlias = Annotated[Any, MASK]
Upstream: TypeAlias = Annotated[Any, None]  # a gradient's dy has the role of the forward result


@dataclass(eq=False)
class RowDefinition:
    """A forward op's result is called y, and the gradient for any operand x is called dx."""

    name: str
    describe: Callable[..., Program]  # checks a call, and gives its program
    operands: tuple[str, ...]  # those of the public function, in their order
    optional: frozenset[str]  # the operands that may be None
    settings: dict[str, Any]  # with their defaults
    results: tuple[str, ...]  # those of the public function
    roles: dict[str, Declared]  # of every array that its program can read or write
    saves: tuple[str, ...] = ()  # the statistics that its gradient can start from
    gradient: RowDefinition | None = None
    # Of a gradient: the further operands that it can serve, with the others that each needs.
    also_serves: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    is_associative: bool = False  # so it may take a row's axes one at a time
    in_njit: bool = True  # which needs each call to be one job
    # What a masked array needs beyond `where`. It may add to the hidden elements.
    hide: Callable[[Given, np.ndarray], Given] | None = None
    # What a Dask array needs if the forward result is one value for all the rows.
    total_by_rows: Callable[[Any, np.dtype], Any] | None = None

    def rank(self, name: str) -> int:
        """Orders the operands with dy last, since the first is the model for a call's layout."""
        is_last = name == "dy" or name not in self.operands
        return len(self.operands) if is_last else self.operands.index(name)

    def role(self, name: str, given: Given) -> Role:
        declared = self.roles[name]
        return declared if isinstance(declared, Role) else declared(self.settings | dict(given))
