"""Plans the gradient ops that sum over broadcast axes, as graphs. They add in double precision."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import dtypes
from ..targets.job import Plan, Values
from . import own_ops, planning
from .elementwise import cast, where
from .gradient import unbroadcast
from .graph import Node, Shape, broadcast
from .replay import Sample, given


def plan_where(values: Values, shapes: Sequence[Shape], full: Shape, target: str | None) -> Plan:
    """The values are dy and the condition. The plan serves these very sizes alone."""
    dy, is_x = _nodes(values)
    dy = broadcast(dy.as_array(), full)
    branches = where(is_x, dy, False), where(is_x, False, dy)
    gradients = [
        terms if shape == full else _summed(terms, shape, dtypes.sum_type(dy.dtype))
        for terms, shape in zip(branches, shapes, strict=True)
    ]
    model = np.broadcast_to(False, full)  # it has any size that neither operand has
    return _planned(gradients, values, target, model)


def plan_prelu(values: Values, for_x: Any, for_slope: Any, dtype: np.dtype, target: Any) -> Plan:
    """The values are dy, x and the slope. The two ops give each element's gradients."""
    *_, slope = operands = _nodes(values)
    dx = own_ops.apply(for_x, operands, None, 0, dtype=dtype)
    terms = own_ops.apply(for_slope, [cast(x, dtypes.FLOAT64) for x in dx.operands], None, 0)
    return _planned([dx, _summed(terms, slope.shape, dtype)], values, target)


def _nodes(values: Values) -> list[Node]:
    return [given(position, Sample.of(value)) for position, value in enumerate(values[:-1])]


def _summed(terms: Node, shape: Shape, dtype: np.dtype) -> Node:
    return cast(unbroadcast(cast(terms, dtypes.wide_type(terms.dtype)), shape), dtype)


def _planned(gradients: list[Node], values: Values, target: str | None, *more: Any) -> Plan:
    ending = (*more, True, None)  # a formula's values end with `where` and `out`
    plan = planning.plan(gradients, values[:-1] + ending, True, order="K", target=target)
    return lambda values: plan(values[:-1] + ending)
