"""The function that a user calls. Python binds its arguments, and the rest is machine code.

A call's values are its arguments, its `where` if it has one, and its `out`. Its settings are the
other parameters, and last the target.
"""

from collections.abc import Callable
from functools import lru_cache
from inspect import Signature
from types import CodeType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from ..targets import choice
from . import plans

CALLABLES: WeakValueDictionary[str, Any] = WeakValueDictionary()  # by their tokens
SOURCE = """
def call({parameters}, **unknown_):
    if unknown_:
        op_.refuse(unknown_)
    values_ = {values},
    settings_ = {settings},
    try:
        plan_ = plans_.PLANS[op_, plans_.fingerprint(values_, settings_), settings_]
    except (KeyError, TypeError):
        plan_ = None
    return (plan_ or op_.planned(values_, settings_))(values_)
"""


class Keywords(NamedTuple):
    """A signature's parameters that are not arguments."""

    has_mask: bool
    settings: dict[str, Any]  # with their defaults, less the target

    @classmethod
    def of(cls, signature: Signature, arguments: tuple[str, ...]) -> "Keywords":
        others = {k: p.default for k, p in signature.parameters.items() if k not in arguments}
        settings = {k: v for k, v in others.items() if k not in ("where", "out", "target")}
        return cls("where" in others, settings)


@lru_cache(maxsize=64)
def _compiled(source: str) -> CodeType:
    return compile(source, "<string>", "exec")


def entry(name: str, signature: Signature, arguments: tuple[str, ...]) -> Callable[..., Any]:
    """The caller must make the op its global ``op_``."""
    (has_mask, settings), declared = Keywords.of(signature, arguments), signature.parameters
    target = "choice_.default_target.get()"
    if "target" in declared and "target" not in arguments:
        target += " if target is None else target"
    has_out = "out" in declared and "out" not in arguments
    masks = ["where"] if has_mask else []
    values = [*arguments, *masks, "out" if has_out else "None"]
    positional = [key for key, p in declared.items() if p.kind is not p.KEYWORD_ONLY]
    keywords = [key for key in declared if key not in positional]
    source = SOURCE.format(
        parameters=", ".join([*positional, "*", *keywords] if keywords else positional),
        values=", ".join(values),
        settings=", ".join([*settings, target]),
    )
    namespace: dict[str, Any] = {"plans_": plans, "choice_": choice, "__name__": __name__}
    exec(_compiled(source), namespace)
    function = namespace["call"]
    # A copy, since Python and Dynamo keep notes on a function's code.
    function.__code__ = function.__code__.replace(co_qualname=name)
    optional = [p for p in declared.values() if p.default is not p.empty]
    function.__qualname__ = name
    function.__defaults__ = tuple(p.default for p in optional if p.kind is not p.KEYWORD_ONLY)
    function.__kwdefaults__ = {p.name: p.default for p in optional if p.kind is p.KEYWORD_ONLY}
    return function
