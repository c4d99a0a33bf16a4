"""An element that any operand masks takes no part in its row, and stays masked."""

from typing import Any

import numpy as np

from ...calls import checks, rows
from .call import RowCall, Span


def on_masked(call: RowCall, out: Any) -> Any:
    operands = {name: value for name, value in call.operands.items() if value is not None}
    masks = {name: np.ma.getmaskarray(value) for name, value in operands.items()}
    shape = checks.common_shape(call.name, call.whole(masks))
    ndim, hidden = len(shape), np.zeros(shape, bool)

    def lacking(span: Span) -> tuple[int, ...]:
        return tuple(axis for axis in range(-ndim, 0) if axis not in call.axes(span, ndim))

    for name, mask in masks.items():
        span = call.form.operands[name]
        wanted = rows.extents(shape, call.axes(span, ndim))
        if checks.broadcasts_to(mask.shape, wanted):  # otherwise the op says what is wrong
            spread = [1 if axis in lacking(span) else shape[axis] for axis in range(-ndim, 0)]
            hidden |= np.broadcast_to(mask, wanted).reshape(spread)

    def finish(values: Any, span: Span) -> Any:
        mask = hidden.all(lacking(span)).reshape(np.shape(values)) & (span is not Span.NONE)
        if np.ma.isMaskedArray(out):
            out.mask = mask
        return np.ma.MaskedArray(values, mask)[()] if out is None else out

    plain = call.changed(**{name: _data(value) for name, value in operands.items()})
    return call.each_result(finish, call.form.without(plain, hidden, _data(out)))


def by_where(call: RowCall, hidden: Any, out: Any) -> Any:
    """How an op that takes `where` does without the hidden elements."""
    rows.add_mask(call.name, [], 0, where := call.setting("where"))
    return call(out, where=(np.asarray(where) != 0) & ~hidden)


def _data(value: Any) -> Any:
    return value.data if np.ma.isMaskedArray(value) else value
