"""A call along rows, as far as another library's arrays need to know it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

from ...calls import rows
from ...targets.job import Axes

Named = dict[str, Any]


class Span(Enum):
    """Which of the main operand's axes an array has."""

    ALL = auto()
    ROW = auto()  # as a norm's weight has
    OTHERS = auto()  # a value for each row
    NONE = auto()


class Form(NamedTuple):
    operands: dict[str, Span]  # the main one first
    results: tuple[Span, ...]
    # The plain call without the elements of a mask, to which it may add. It takes the call, the
    # mask and `out`.
    without: Callable[["RowCall", Any, Any], Any]
    # For Dask, where rows depend on each other. It takes the call and the result's type.
    by_rows: Callable[["RowCall", Any], Any] | None = None


@dataclass(frozen=True)
class RowCall:
    """It pickles, for another library to call on its chunks."""

    op: Any
    form: Form
    given: Named  # the arguments and the options

    def __call__(self, out: Any = None, **changes: Any) -> Any:
        given = self.given | changes
        arguments = tuple([given.pop(name) for name in self.op.rules.arguments])
        return self.op.apply(arguments, out, given)

    def changed(self, **changes: Any) -> "RowCall":
        return replace(self, given=self.given | changes)

    def taking(self, names: Mapping[str, Any]) -> Callable[..., Any]:
        """A function of those operands, which holds none of their present values."""
        return _Positional(self.changed(**dict.fromkeys(names)), tuple(names))

    @property
    def name(self) -> str:
        return self.op.__name__

    @property
    def operands(self) -> Named:
        return {name: self.given[name] for name in self.form.operands if name in self.given}

    def whole(self, operands: Named) -> Named:
        return {k: v for k, v in operands.items() if self.form.operands[k] is Span.ALL}

    def setting(self, name: str) -> Any:
        known = self.op.__signature__.parameters
        return self.given.get(name, known[name].default) if name in known else None

    def row(self, ndim: int) -> tuple[int, ...]:
        return rows.row_axes(self.name, self.setting("axis"), ndim)

    def axes(self, span: Span, ndim: int) -> Axes:
        every, row = tuple(range(-ndim, 0)), self.row(ndim)
        if span is Span.OTHERS:
            return rows.other_axes(ndim, row, self.setting("keepdims"))
        return {Span.ALL: every, Span.ROW: row[:ndim], Span.NONE: ()}[span]

    def each_result(self, finish: Callable[[Any, Span], Any], results: Any) -> Any:
        if len(self.form.results) == 1:
            return finish(results, *self.form.results)
        return tuple(map(finish, results, self.form.results))


@dataclass(frozen=True)
class _Positional:
    call: RowCall
    names: tuple[str, ...]

    def __call__(self, *values: Any) -> Any:
        return self.call(**dict(zip(self.names, values, strict=True)))
