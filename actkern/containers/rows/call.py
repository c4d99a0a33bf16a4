"""A call along rows, as far as another library's arrays need to know it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...calls import rows
from ...calls.row_definition import Role, RowDefinition, Span
from ...targets.job import Axes

Named = dict[str, Any]


@dataclass(frozen=True)
class RowCall:
    """It pickles, for another library to call on its chunks."""

    op: Any
    given: Named  # the arguments and the options
    roles: dict[str, Role]  # of the arrays among them, with dy after the others
    results: tuple[Span, ...]

    @classmethod
    def of(cls, op: Any, given: Named) -> "RowCall":
        definition = op.rules.row_definition
        names = sorted(given.keys() & definition.operands, key=definition.rank)
        roles = {name: definition.role(name, given) for name in names}
        arrays = {k: role for k, role in roles.items() if role.span is not Span.SCALAR or k == "dy"}
        results = tuple(definition.role(name, given).span for name in definition.results)
        return cls(op, given, arrays, results)

    @property
    def definition(self) -> RowDefinition:
        return self.op.rules.row_definition

    @property
    def is_totalled(self) -> bool:
        """Tells if the forward result is one value for all the rows."""
        return self.definition.role("y", self.given).span is Span.SCALAR

    def span(self, name: str) -> Span:
        return self.roles[name].span

    def __call__(self, out: Any = None, **changes: Any) -> Any:
        given = self.given | changes
        arguments = tuple([given.pop(name) for name in self.op.rules.arguments])
        return self.op.apply(arguments, out, given)

    def changed(self, **changes: Any) -> "RowCall":
        return replace(self, given=self.given | changes)

    def taking(self, names: Mapping[str, Any]) -> Callable[..., Any]:
        """Gives a function of those operands, which holds none of their present values."""
        return _Positional(self.changed(**dict.fromkeys(names)), tuple(names))

    @property
    def name(self) -> str:
        return self.op.__name__

    @property
    def operands(self) -> Named:
        return {name: self.given[name] for name in self.roles}

    def whole(self, operands: Named) -> Named:
        return {k: v for k, v in operands.items() if self.span(k) is Span.WHOLE}

    def setting(self, name: str) -> Any:
        known = self.op.__signature__.parameters
        return self.given.get(name, known[name].default) if name in known else None

    def row(self, ndim: int) -> tuple[int, ...]:
        return rows.row_axes(self.name, self.setting("axis"), ndim)

    def axes(self, span: Span, ndim: int) -> Axes:
        return span.axes(ndim, self.row(ndim), self.setting("keepdims"))

    def each_result(self, finish: Callable[[Any, Span], Any], results: Any) -> Any:
        if len(self.results) == 1:
            return finish(results, *self.results)
        return tuple(map(finish, results, self.results))


@dataclass(frozen=True)
class _Positional:
    call: RowCall
    names: tuple[str, ...]

    def __call__(self, *values: Any) -> Any:
        return self.call(**dict(zip(self.names, values, strict=True)))
