"""The gradient of a graph, as more nodes of it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from . import reductions
from .elementwise import apply, call, cast, full_like, where
from .graph import Function, Kind, Node, Shape, ancestry, broadcast, reshaped
from .reductions import summed
from .row_ops import RowResult, unless_idle

Terms = Iterable[tuple[Node, Node]]  # of the gradients of earlier nodes, not yet summed
add, multiply, divide, negative, equal, isnan = (
    partial(apply, ufunc)
    for ufunc in (np.add, np.multiply, np.divide, np.negative, np.equal, np.isnan)
)


def gradients(
    results: Sequence[Node], seeds: Sequence[Node], inputs: Sequence[Node], is_guarded: bool = False
) -> list[Node]:
    """The `seeds` are dy. Each gradient has the type and the shape of its input.

    Where a value was not chosen its dy is 0, and its slope may be NaN or infinite. So below any
    choice the terms are *guarded*: they are 0 wherever dy is. If it `is_guarded`, all of them are.
    """
    nodes, moving = ancestry(results), {*inputs}
    for y in nodes:
        if y.is_float and y.detail != reductions.CONSTANT and moving & {*y.operands}:
            moving.add(y)
    pending: dict[Node, list[Node]] = defaultdict(list)
    guarded = {*results} if is_guarded else set()
    for result, seed in zip(results, seeds, strict=True):
        if result in moving:
            pending[result].append(broadcast(_firm(seed, result), result.shape))
    for y in reversed(nodes):
        if y in inputs or y not in pending:
            continue
        for x, term in _terms(y, _total(pending[y], y), moving, y in guarded):
            if x in moving:
                pending[x].append(term)
                if y in guarded or _chooses(y):
                    guarded.add(x)
    return [_total(pending[x], x) if pending[x] else full_like(x, 0) for x in inputs]


def _chooses(y: Node) -> bool:
    return getattr(y.detail, "name", None) in CHOICES or getattr(y.detail, "chooses", False)


def _firm(term: Node, x: Node) -> Node:
    return cast(term, x.dtype).as_array()


def _total(terms: Sequence[Node], x: Node) -> Node:
    """Terms of one shape are added first, so that one sum serves them all."""
    by_shape: dict[Shape, list[Node]] = defaultdict(list)
    for term in terms:
        by_shape[term.shape].append(term)
    parts = (unbroadcast(reduce(add, alike), x.shape) for alike in by_shape.values())
    return reduce(add, (_firm(part, x) for part in parts))


def unbroadcast(term: Node, shape: Shape) -> Node:
    spread = (a for a in range(-term.ndim, 0) if a < -len(shape) or shape[a] != term.shape[a])
    return reshaped(summed(term, tuple(spread)), shape)


def _terms(y: Node, dy: Node, moving: set[Node], is_guarded: bool) -> Terms:
    if isinstance(y.detail, RowResult):
        return y.detail.terms(dy, moving, is_guarded)
    if y.kind not in (Kind.APPLY, Kind.REDUCE):
        (x,) = y.operands
        return [(x, reshaped(dy, x.shape) if y.kind is Kind.RESHAPE else dy)]
    rule = RULES.get(y.detail.name)
    terms = rule(y, dy, *y.operands) if rule else _from_slopes(y, dy, moving)
    if not is_guarded or y.detail.name in LINEAR:
        return terms
    return [(x, unless_idle(term, dy, ())) for x, term in terms]


def _from_slopes(y: Node, dy: Node, moving: set[Node]) -> Terms:
    if y.kind is Kind.REDUCE or not y.detail.slopes:
        raise TypeError(f"{y.detail.name} has no gradient")
    name, cost = y.detail.name, y.detail.cost
    return [
        (x, call(Function(f"{name} slope {i}", slope, cost), [dy, *y.operands], y.dtype))
        for i, (x, slope) in enumerate(zip(y.operands, y.detail.slopes, strict=True))
        if slope and x in moving
    ]


def _of_quotient(y: Node, dy: Node, a: Node, b: Node) -> Terms:
    share = divide(dy, b)
    return (a, share), (b, negative(multiply(share, y)))


def _of_extreme(y: Node, dy: Node, x: Node) -> Terms:
    """Ties share equally, over all the axes that were reduced in turn."""
    axes = y.detail.axes
    while x.kind is Kind.REDUCE and x.detail.name == y.detail.name:
        axes, x = (*axes, *x.detail.axes), x.operands[0]
    is_tied = equal(x, y)
    ties = summed(cast(is_tied, y.dtype), tuple(sorted(axes)))
    chooses_nan = y.detail.name in ("max", "min")
    return [(x, where(is_tied, divide(dy, ties), where(isnan(x), x, 0) if chooses_nan else 0))]


# These are nodes and not slopes on lanes, so that each term depends on no more than it must.
RULES: dict[str, Callable[..., Any]] = {
    "add": lambda y, dy, a, b: ((a, dy), (b, dy)),
    "subtract": lambda y, dy, a, b: ((a, dy), (b, negative(dy))),
    "negative": lambda y, dy, x: [(x, negative(dy))],
    "multiply": lambda y, dy, a, b: ((a, multiply(dy, b)), (b, multiply(dy, a))),
    "divide": _of_quotient,
    "where": lambda y, dy, c, a, b: ((a, where(c, dy, 0)), (b, where(c, 0, dy))),
    "sum": lambda y, dy, x: [(x, broadcast(dy, x.shape))],
    "max": _of_extreme,
    "min": _of_extreme,
    "nanmax": _of_extreme,
    "nanmin": _of_extreme,
}
LINEAR = {"add", "subtract", "negative", "where", "sum"}  # a dy of 0 stays 0 through them
CHOICES = {"where", "maximum", "minimum", "fmax", "fmin", "max", "min", "nanmax", "nanmin"}
