"""Makes an `Op` of a declaration: an elementwise definition, or a function that plans a call."""

import inspect
from collections.abc import Callable
from functools import partial
from inspect import Parameter, Signature
from typing import Any

from .calls import elementwise
from .containers import protocols
from .containers.bound import Arguments, Options
from .definition import Definition
from .dispatch import Op, Passes, Rules, register
from .sparse import elementwise as sparse
from .targets.job import Job, Plan, Values

OUT = Parameter("out", Parameter.POSITIONAL_OR_KEYWORD, default=None, annotation="Array | None")
UFUNC_KEYWORDS = [
    Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
    for name, annotation, default in (
        ("where", "Operand", True),
        ("dtype", "DType", None),
        ("casting", "Casting", "same_kind"),
        ("order", "Order", "K"),
        ("target", "Target", None),
    )
]
APPROXIMATE = Parameter(
    "approximate", Parameter.KEYWORD_ONLY, default="none", annotation="Approximate"
)


def elementwise_op(definition: Definition, passes: Callable[..., Passes] | None = None) -> Op:
    own = [
        Parameter(
            each.name,
            Parameter.KEYWORD_ONLY if each.is_keyword else Parameter.POSITIONAL_OR_KEYWORD,
            default=each.default,
            annotation="Operand | None" if each.is_bound else "Operand",
        )
        for each in definition.arguments
    ]
    own += [APPROXIMATE] * bool(definition.approximation)
    result = "Array" if definition.results == 1 else "tuple[Array, Array]"
    rules = Rules(
        tuple(each.name for each in definition.arguments),
        partial(_in_its_form, elementwise.plan, definition),
        _on_containers,
        sparse.apply,
        takes_sparse=definition.results == 1,
        results=definition.results,
        definition=definition,
        passes=passes,
        job=partial(_in_its_form, elementwise.job, definition),
    )
    return Op(definition.name, definition.doc, with_ufunc_keywords(own, result), rules)


def with_ufunc_keywords(own: list[Parameter], result: Any = Signature.empty) -> Signature:
    taken = {each.name for each in own}
    added = [each for each in (OUT, *UFUNC_KEYWORDS) if each.name not in taken]
    return Signature(sorted([*own, *added], key=lambda each: each.kind), return_annotation=result)


def _in_its_form(
    make: Callable[..., Any],
    op: Definition,
    values: Values,
    approximate: Any = False,
    **keywords: Any,
) -> Any:
    return make(op.form(approximate), values, **keywords)


def _on_containers(op: Op, arguments: Arguments, out: Any, options: Options) -> Any:
    return protocols.delegate_each(op, op.nout, arguments, out, options)


def routine(
    result: str = "Array", in_njit: bool = False, **rules: Any
) -> Callable[[Callable[..., Job | Plan]], Op]:
    """Registers a function whose body checks a call on plain arrays and gives its job or its plan.

    Its signature and docstring become the public ones. The parameters that are an `Operand` or an
    `Integer` are the call's values, in their order, with `where` and then `out` last. The module
    must leave its annotations as text. `rules` are the other fields of `Rules`. With `in_njit`, a
    user's compiled code can call it, for which it must give a job.
    """

    def declare(planner: Callable[..., Job | Plan]) -> Op:
        signature = inspect.signature(planner).replace(return_annotation=result)
        kinds = {name: each.annotation for name, each in signature.parameters.items()}
        data = [name for name, kind in kinds.items() if kind.startswith(("Operand", "Integer"))]
        arguments = tuple(name for name in data if name != "where")
        integers = tuple(name for name in data if kinds[name] == "Integer")

        def plan(values: Values, **settings: Any) -> Job | Plan:
            named = dict(
                zip((*arguments, *["where"] * ("where" in data), "out"), values, strict=True)
            )
            return planner(
                **{name: value for name, value in named.items() if name in kinds}, **settings
            )

        job: Any = plan if in_njit else None
        made = Rules(arguments, plan, integers=integers, job=job, **rules)
        return register(Op(planner.__name__, inspect.getdoc(planner), signature, made))

    return declare
