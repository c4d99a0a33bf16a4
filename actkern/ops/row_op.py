"""Declares an op that works along whole rows, and makes its functions from that declaration.

The declared function's signature and docstring become the public ones, less its first parameter
and with `out`, `dtype` and `target`. An operand's annotation is its role, and any other parameter
is a setting. The module must leave its annotations as text. The body checks a call, which it is
given as `Rows`, and returns the program.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import cache, partial
from inspect import Parameter, Signature
from typing import Any

from ..calls.plans import Settings
from ..calls.row_definition import MASK, WHOLE, Declared, Role, RowDefinition, Span
from ..calls.row_planning import Variant
from ..containers.rows.routing import by_whole_rows
from ..dispatch import Op, Passes, Rules, register
from ..lanes.row import Program
from ..targets.job import Values

Describe = Callable[..., Program]
OUT, DTYPE, TARGET = (
    Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
    for name, annotation in {"out": "Array | None", "dtype": "DType", "target": "Target"}.items()
)


def row_op(
    result: Declared = WHOLE, saves: Mapping[str, Span] | None = None, **rules: Any
) -> Callable[[Describe], Op]:
    """Declares a forward op, whose program writes `y` and whichever of its `saves` it is asked for.

    `rules` are further fields of `RowDefinition`.
    """
    statistics = {name: Role(span) for name, span in (saves or {}).items()}
    roles = {"y": result, "where": MASK, **statistics}
    return partial(_declare, roles=roles, results=("y",), saves=tuple(statistics), **rules)


def gradient_of(forward: Op, *operands: str, **rules: Any) -> Callable[[Describe], Op]:
    """Declares the public gradient of `forward`, which gives those of these `operands`."""
    original = forward.rules.row_definition
    assert original is not None
    roles = original.roles | {f"d{name}": role for name, role in original.roles.items()}
    rules |= {"hide": original.hide, "total_by_rows": original.total_by_rows}

    def declare(describe: Describe) -> Op:
        results = tuple(f"d{name}" for name in operands)
        op = _declare(describe, roles=roles, results=results, in_njit=original.in_njit, **rules)
        original.gradient = op.rules.row_definition
        return op

    return declare


def _declare(describe: Describe, roles: dict[str, Declared], **fields: Any) -> Op:
    own_roles, optional, settings, parameters = {}, set(), {}, []
    for parameter in [*inspect.signature(describe).parameters.values()][1:]:
        name, kind = parameter.name, parameter.annotation.removesuffix(" | None")
        marks = getattr(describe.__globals__.get(kind), "__metadata__", None)
        if marks is None:
            settings[name] = parameter.default
        else:
            own_roles[name] = marks[0] or roles[name]
            parameter = parameter.replace(annotation=parameter.annotation.replace(kind, "Operand"))
            if parameter.default is None:
                optional.add(name)
        parameters.append(parameter)
    operands = tuple(sorted(own_roles, key=lambda name: name == "where"))
    definition = RowDefinition(
        describe.__name__,
        describe,
        operands,
        frozenset(optional),
        settings | {"dtype": None},
        roles=roles | own_roles,
        **fields,
    )
    count = len(definition.results)
    signature = Signature(
        [*parameters, *([OUT] if count == 1 else []), DTYPE, TARGET],
        return_annotation="Array" if count == 1 else f"tuple[{', '.join(['Array'] * count)}]",
    )
    variant = Variant.public(definition)
    rules = Rules(
        tuple(name for name in operands if name != "where"),
        variant.plan,
        by_whole_rows,
        _refuse_sparse,
        takes_sparse=False,
        results=count,
        row_definition=definition,
        job=variant.job if definition.in_njit else None,
        passes=_passes,
    )
    return register(Op(definition.name, inspect.getdoc(describe), signature, rules))


def _refuse_sparse(op: Op, *_: Any) -> None:
    raise TypeError(
        f"{op.__name__}: it takes dense arrays; for a softmax over each row's stored values, "
        "see actkern.sparse.softmax"
    )


def _passes(op: Op, values: Values, settings: Settings, wanted: tuple[int, ...]) -> Passes:
    definition: Any = op.rules.row_definition
    forward = Variant.public(definition).saving(has_room_for_elements=False)
    backward = forward.backward(tuple(forward.operands[position] for position in wanted))
    at_hand = (*forward.operands, "out", *forward.results)
    saved = tuple(at_hand.index(name) for name in (*backward.operands[1:], "out"))
    chosen = dict(zip((*definition.settings, "target"), settings, strict=True))
    shared = tuple(chosen[name] for name in (*backward.definition.settings, "target"))
    return Passes(_private_op(forward), saved, _private_op(backward).runner(shared))


@cache
def _private_op(variant: Variant) -> Op:
    """Makes an op of a variant, so that it takes tensors as the public one does."""
    operands = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in variant.operands]
    settings = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=default)
        for name, default in variant.definition.settings.items()
    ]
    rules = Rules(variant.operands, variant.plan, results=len(variant.results))
    return Op(variant.definition.name, None, Signature([*operands, *settings, OUT, TARGET]), rules)
