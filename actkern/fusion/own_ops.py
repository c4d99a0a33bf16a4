"""actkern's own functions on nodes."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from ..calls.elementwise import converted, read_as
from ..calls.promotion import absent_bound, choose_types
from ..definition import Default, Definition
from ..dispatch import REGISTRY
from ..lanes import Lanes, where
from . import elementwise, reductions, row_ops
from .elementwise import call, cast
from .graph import (
    COSTLY,
    Function,
    Kind,
    Node,
    as_node,
)


def is_elementwise(op: Any) -> bool:
    return op.rules.definition is not None or op.__name__ == "where"


def apply(
    op: Any, arguments: Sequence[Any], mask: Node | None, result: int, **options: Any
) -> Node:
    """Gives the node of one `result` of a call."""
    name = op.__name__
    if op.rules.row_definition:
        if len(options.get("axis") or ()) == 1:  # a tape has tuples, which a loss does not take
            (options["axis"],) = options["axis"]
        operands = dict(zip(op.rules.arguments, arguments, strict=True)) | {"where": mask}
        return row_ops.results_of(op.rules.row_definition, operands, options)[result]
    if name == "where":
        return elementwise.where(*arguments)
    if op.rules.definition is None:
        raise TypeError(f"{name} cannot be fused")
    form, dtype = op.definition.form(options.pop("approximate", False)), options.pop("dtype", None)
    if mask or options:
        raise TypeError(f"{name} takes only its operands and parameters here")
    return _of_definition(form, arguments, result, dtype)


def scipy_logsumexp(x: Node, axis: Any = None, keepdims: bool = False) -> Node:
    reductions.axes_of(x, axis)
    operands = [reductions.as_float(x)]
    return apply(REGISTRY["logsumexp"], operands, None, 0, axis=axis, keepdims=keepdims)


def _of_definition(
    op: Definition, arguments: Sequence[Node | None], position: int, dtype: Any
) -> Node:
    pairs = [*zip(op.arguments, arguments, strict=True)]
    kinds = [*map(_kind, arguments)]
    result, compute = choose_types(op, kinds, dtype)
    operands = []
    for (argument, x), kind in zip(pairs, kinds, strict=True):
        if x is None and not argument.is_bound:
            raise TypeError(f"{op.name}: {argument.name} must be a number, not None")
        x = x or as_node(absent_bound(argument.role, compute))
        sample = kind.type(0) if isinstance(kind, np.dtype) else kind
        rounds = argument.is_bound or (argument.is_operand and dtype is not None)
        operands.append(cast(x, read_as(argument, sample, result, compute), rounds))
        is_known = x.kind is Kind.NUMBER and op.forbid and op.forbid.parameter == argument.name
        if is_known and op.forbid and op.forbid.relation(x.detail.value, 0):
            raise ValueError(f"{op.name}: {op.forbid.parameter} {op.forbid.reason}")
    return call(_function(op, position, result, compute), operands, result)


def _kind(x: Node | None) -> Any:
    """Gives what `choose_types` takes."""
    if x is None or not x.is_weak:
        return x and x.dtype
    if x.kind is Kind.NUMBER and x.detail.is_default:
        return Default(x.detail.value)
    return 0.0 if x.is_float else 0


@cache
def _function(op: Definition, position: int, result: np.dtype, compute: np.dtype) -> Function:
    def emit(formula: Any, position: int, *operands: Lanes) -> Lanes:
        lanes = [converted(x, compute) for x in operands]
        y = formula(*lanes, *map(lanes[0].like, op.fixed.values()))
        y = y[position] if type(y) is tuple else y
        if op.forbid and op.forbid.parameter in names:  # a kernel cannot raise
            parameter = lanes[len(lanes) - len(names) + names.index(op.forbid.parameter)]
            y = where(op.forbid.relation(parameter, 0), np.nan, y) if y.dtype.kind == "f" else y
        return converted(y, result) if result.kind in "iu" else y

    names = [each.name for each in op.arguments]
    slopes = [
        partial(emit, op.gradient.formula, i)
        if each.is_operand
        else partial(emit, op.parameter_gradients[each.name], 0)
        for i, each in enumerate(op.arguments)
        if op.gradient
    ]
    name = f"actkern.{op.name}[{position}] {op.formula!r} {op.fixed}"
    return Function(name, partial(emit, op.formula, position), COSTLY, slopes, op.chooses)
