"""An element that any operand masks takes no part in its row, and stays masked."""

from typing import Any

import numpy as np

from ...arrays.kinds import is_plain
from ...calls import checks, plans, rows
from ...calls.row_definition import Span
from ...calls.row_planning import Variant
from ...targets.job import Plan, Values
from .call import RowCall


def on_masked(call: RowCall, out: Any) -> Any:
    operands = {name: value for name, value in call.operands.items() if value is not None}
    masks = {name: np.ma.getmaskarray(value) for name, value in operands.items()}
    shape = checks.common_shape(call.name, call.whole(masks))
    ndim, hidden = len(shape), np.zeros(shape, bool)

    def lacking(span: Span) -> tuple[int, ...]:
        return tuple(axis for axis in range(-ndim, 0) if axis not in call.axes(span, ndim))

    for name, mask in masks.items():
        span = call.span(name)
        wanted = rows.extents(shape, call.axes(span, ndim))
        if checks.broadcasts_to(mask.shape, wanted):  # otherwise the op says what is wrong
            spread = [1 if axis in lacking(span) else shape[axis] for axis in range(-ndim, 0)]
            hidden |= np.broadcast_to(mask, wanted).reshape(spread)

    def finish(values: Any, span: Span) -> Any:
        mask = hidden.all(lacking(span)).reshape(np.shape(values)) & (span is not Span.SCALAR)
        if np.ma.isMaskedArray(out):
            out.mask = mask
        return np.ma.MaskedArray(values, mask)[()] if out is None else out

    plain = call.changed(**{name: _data(value) for name, value in operands.items()})
    return call.each_result(finish, _without(plain, hidden, _data(out)))


def _without(call: RowCall, hidden: np.ndarray, out: Any) -> Any:
    """Every row op's program takes a `where`, even if its public function does not."""
    definition = call.definition
    given: Any = {**definition.settings, "where": True, "target": None, **call.given}
    rows.check_mask(call.name, given["where"])
    if definition.hide:
        given = definition.hide(given, hidden)
    given["where"] = (np.asarray(given["where"]) != 0) & ~hidden
    variant = Variant(definition, (*call.op.rules.arguments, "where"), definition.results)
    values = (*[_plain(given[name]) for name in variant.operands], out)
    settings = tuple(given[name] for name in (*definition.settings, "target"))
    return plans.planned(_plan, variant, values, settings)(values)


def _plan(variant: Variant, values: Values, *settings: Any) -> Plan:
    names = (*variant.definition.settings, "target")
    return variant.plan(values, **dict(zip(names, settings, strict=True)))


def _plain(value: Any) -> Any:
    return value if is_plain(value) else np.asarray(value)


def _data(value: Any) -> Any:
    return value.data if np.ma.isMaskedArray(value) else value
