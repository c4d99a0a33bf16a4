"""An op for a formula as it stood at one moment."""

from functools import cache
from inspect import Signature
from typing import Any

from ..declarations import elementwise_op, with_ufunc_keywords
from ..definition import Argument, Default, Definition, Role
from ..dispatch import Op


def public_signature(own: Signature) -> Signature:
    return with_ufunc_keywords([*own.parameters.values()])


def snapshot(name: str, own: Signature, source: str) -> Op:
    # By their text, since defaults of 0.0 and -0.0, or 1 and True, compare equal.
    return _snapshot(name, own, source, str(own))


@cache
def _snapshot(name: str, own: Signature, source: str, text: str) -> Op:
    """Arguments with a default, and keyword-only ones, are parameters: they never widen."""
    namespace: dict[str, Any] = {"__name__": __name__}
    exec(source, namespace)
    namespace["formula"].source = source
    arguments: list[Argument] = []
    for p in own.parameters.values():
        is_keyword = p.kind is p.KEYWORD_ONLY
        role = (
            Role.PARAMETER
            if arguments and (is_keyword or p.default is not p.empty)
            else Role.OPERAND
        )
        default = Default(p.default) if type(p.default) is float else p.default
        arguments.append(Argument(p.name, role, default, is_keyword))
    definition = Definition(name, "", namespace["formula"], tuple(arguments))
    return elementwise_op(definition).pickled_as(snapshot, name, own, source)
