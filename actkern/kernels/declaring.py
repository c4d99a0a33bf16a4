"""The decorators that make a formula an op. Its signature and docstring become the public ones.

An argument's annotation is its role: `Lanes` for an operand, else `Parameter`, `Lower` or `Upper`.
"""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, TypeAlias, get_args

from ..definition import Argument, Default, Definition, Forbid, Role
from ..lanes import Lanes
from ..lanes.jit import Scalar

Parameter: TypeAlias = Annotated[Any, Role.PARAMETER]
Lower: TypeAlias = Annotated[Any, Role.LOWER]
Upper: TypeAlias = Annotated[Any, Role.UPPER]
Function = Callable[..., Any]

DEFINITIONS: dict[str, Definition] = {}


class Activation(Scalar):
    """An `@njit` formula that is also an op. Other formulas can call it."""

    def __init__(self, function: Function, **rules: Any) -> None:
        super().__init__(function)
        signature = inspect.signature(function)
        arguments = tuple(map(_argument, signature.parameters.values()))
        results = max(len(get_args(signature.return_annotation)), 1)
        doc = inspect.getdoc(function) or ""
        self.definition = Definition(
            function.__name__, doc, self, arguments, results=results, **rules
        )

    def gradient(self, function: Function) -> "Activation":
        """Declares ``NAME_bwd(dy, ...)``, which takes the op's parameters, with their defaults."""
        forward, backward = self.definition, self._backward(function, self.definition.forbid)
        forward.gradient = backward.definition
        backward.definition.approximation = forward.approximation and forward.approximation.gradient
        return backward

    def gradient_from_output(self, forbid: Forbid | None = None) -> Callable[..., "Activation"]:
        """Declares ``NAME_bwd_use_dst(dy, y, ...)``."""
        self.definition.has_gradient_from_output = True
        return lambda function: self._backward(function, forbid)

    def gradient_for(self, parameter: str) -> Callable[[Function], Function]:
        """Declares `dy` times the slope along a parameter, for `act.bwd` and for autograd."""
        return lambda f: self.definition.parameter_gradients.setdefault(parameter, Scalar(f))

    def _backward(self, function: Function, forbid: Forbid | None) -> "Activation":
        backward = Activation(function, forbid=forbid)
        dy, *rest = backward.definition.arguments
        inherited = {each.name: each for each in self.definition.arguments}
        rest = [inherited.get(each.name, each) for each in rest]
        backward.definition.arguments = (dy._replace(role=Role.UPSTREAM), *rest)
        if self.definition.name in DEFINITIONS:
            DEFINITIONS[function.__name__] = backward.definition
        return backward


def activation(function: Function) -> Activation:
    return activation_with()(function)


def activation_with(
    keeps_integers: bool = False,
    chooses: bool = False,
    forbid: Forbid | None = None,
    approximation: Activation | None = None,
) -> Callable[[Function], Activation]:
    def declare(function: Function) -> Activation:
        made = Activation(function, keeps_integers=keeps_integers, chooses=chooses, forbid=forbid)
        made.definition.approximation = approximation.definition if approximation else None
        DEFINITIONS[function.__name__] = made.definition
        return made

    return declare


def alias(
    name: str,
    original: Activation,
    doc: str,
    *,
    defaults: dict[str, Any] | None = None,
    fixed: dict[str, float] | None = None,
    approximation: Activation | None = None,
    declares_gradient: bool = True,
) -> None:
    """Another name for an op and its gradient, which runs the same machine code.

    The parameters in `defaults` come before `out`, and those in `fixed` cannot be given.
    """

    def renamed(definition: Any, name: str, doc: str) -> Definition:
        arguments = tuple(
            each._replace(default=_marked(defaults[each.name]), is_keyword=False)
            if defaults and each.name in defaults
            else each
            for each in definition.arguments
            if each.name not in (fixed or {})
        )
        changes: dict[str, Any] = {"arguments": arguments, "fixed": fixed or {}, "is_alias": True}
        if any(not each.is_bound for each in arguments if each.name in (defaults or {})):
            changes["keeps_integers"] = False
        return replace(definition, name=name, doc=doc, **changes)

    forward = renamed(original.definition, name, doc)
    slope = f"`dy` times the slope of `{name}`."
    forward.gradient = renamed(original.definition.gradient, f"{name}_bwd", slope)
    if approximation:
        forward.approximation = renamed(approximation.definition, name, doc)
        forward.gradient.approximation = renamed(
            approximation.definition.gradient, f"{name}_bwd", slope
        )
    DEFINITIONS[name] = forward
    if declares_gradient:
        DEFINITIONS[forward.gradient.name] = forward.gradient


def _argument(declared: inspect.Parameter) -> Argument:
    role = Role.OPERAND if declared.annotation is Lanes else get_args(declared.annotation)[1]
    is_keyword = declared.kind is declared.KEYWORD_ONLY
    return Argument(declared.name, role, _marked(declared.default), is_keyword)


def _marked(default: Any) -> Any:
    return Default(default) if type(default) is float else default
