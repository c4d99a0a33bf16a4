"""An op for a formula as it stood at one moment."""

from collections.abc import Callable
from functools import cache
from inspect import Parameter, Signature
from typing import Any

from ..definition import Definition
from ..dispatch import Op
from ..targets.vectorized import define

OUT, OPTIONS = (
    Parameter("out", Parameter.POSITIONAL_OR_KEYWORD, default=None),
    Parameter("options", Parameter.VAR_KEYWORD),
)


class Snapshot(Op[...]):
    """It pickles as its source, so a worker needs neither the user's module nor its state."""

    recipe: tuple[str, Signature, str]

    def __reduce__(self) -> Any:
        return snapshot, self.recipe


class FusedDefinition(Definition):
    def is_bound(self, name: str) -> bool:
        return False  # in a user's formula, `low` and `high` are names like any other


def public_signature(own: Signature) -> Signature:
    return Signature(sorted([*own.parameters.values(), OUT, OPTIONS], key=lambda p: p.kind))


@cache
def _formula(source: str) -> Callable[..., Any]:
    namespace: dict[str, Any] = {"__name__": __name__}
    exec(source, namespace)
    namespace["formula"].source = source
    return namespace["formula"]


def snapshot(name: str, own: Signature, source: str) -> Snapshot:
    # By their text, since defaults of 0.0 and -0.0, or 1 and True, compare equal.
    return _snapshot(name, own, source, str(own))


@cache
def _snapshot(name: str, own: Signature, source: str, text: str) -> Snapshot:
    """Arguments with a default, and keyword-only ones, are parameters: they never widen."""
    first, *rest = own.parameters.values()
    parameters = {
        p.name: p.default for p in rest if p.default is not p.empty or p.kind is p.KEYWORD_ONLY
    }
    operands = (first.name, *(p.name for p in rest if p.name not in parameters))
    call = f"op_.apply(({', '.join(own.parameters)},), out, options)"
    function = define("call", [str(public_signature(own))[1:-1]], call)
    function.__name__ = function.__qualname__ = name
    definition = FusedDefinition(name, _formula(source), operands, parameters, parameters)
    op = Snapshot(function, definition)
    op.recipe, function.__globals__["op_"] = (name, own, source), op
    return op
