"""The gradient of a graph, as more nodes of it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from math import log
from typing import Any

import numpy as np

from ..kernels.logsumexp import DOMINANT
from ..kernels.norms import normalise_bwd
from ..lanes.row import Program
from . import reductions
from .elementwise import WHERE, apply, call, cast, full_like, where
from .graph import Function, Kind, Node, Shape, ancestry, broadcast, reshaped
from .reductions import summed

Terms = Iterable[tuple[Node, Node]]  # of the gradients of earlier nodes, not yet summed
add, subtract, multiply, divide, negative, equal, greater = (
    partial(apply, ufunc)
    for ufunc in (np.add, np.subtract, np.multiply, np.divide, np.negative, np.equal, np.greater)
)


def gradients(results: Sequence[Node], seeds: Sequence[Node], inputs: Sequence[Node]) -> list[Node]:
    """The `seeds` are dy. Each gradient has the type and the shape of its input."""
    nodes, moving = ancestry(results), {*inputs}
    for each in nodes:
        if each.is_float and each.detail != reductions.CONSTANT and moving & {*each.operands}:
            moving.add(each)
    pending: dict[Node, list[Node]] = defaultdict(list)
    in_branch: set[Node] = set()
    for result, seed in zip(results, seeds, strict=True):
        if result in moving:
            pending[result].append(broadcast(_firm(seed, result), result.shape))
    for y in reversed(nodes):
        if y in inputs or y not in pending:
            continue
        dy = _total(pending[y], y)
        for x, term in _terms(y, dy, moving):
            if x in moving:
                is_linear = y.kind not in (Kind.APPLY, Kind.REDUCE) or y.detail.name in LINEAR
                pending[x].append(
                    _guarded(term, dy, y) if y in in_branch and not is_linear else term
                )
                if y in in_branch or y.detail == WHERE:
                    in_branch.add(x)
    return [_total(pending[x], x) if pending[x] else full_like(x, 0) for x in inputs]


def _firm(term: Node, x: Node) -> Node:
    return cast(term, x.dtype).as_array()


def _total(terms: Sequence[Node], x: Node) -> Node:
    """Terms of one shape are added first, so that one sum serves them all."""
    by_shape: dict[Shape, list[Node]] = defaultdict(list)
    for term in terms:
        by_shape[term.shape].append(term)
    parts = (_unbroadcast(reduce(add, alike), x.shape) for alike in by_shape.values())
    return reduce(add, (_firm(part, x) for part in parts))


def _unbroadcast(term: Node, shape: Shape) -> Node:
    spread = (a for a in range(-term.ndim, 0) if a < -len(shape) or shape[a] != term.shape[a])
    return reshaped(summed(term, tuple(spread)), shape)


def _guarded(term: Node, dy: Node, y: Node) -> Node:
    """In a branch that `where` did not take, dy is 0 and the slope may be anything."""
    if y.kind is Kind.REDUCE:
        dy = summed(apply(np.absolute, dy), y.detail.axes)
    return where(equal(dy, 0), 0, term)


def _terms(y: Node, dy: Node, moving: set[Node]) -> Terms:
    x = y.operands[0]
    if y.kind not in (Kind.APPLY, Kind.REDUCE):
        return [(x, reshaped(dy, x.shape) if y.kind is Kind.RESHAPE else dy)]
    if rule := RULES.get(y.detail.name):
        if y.detail.name == "norm" and y.operands[1] in moving:
            raise TypeError("a norm has no gradient for eps")
        return rule(y, dy, *y.operands)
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
    return [(x, where(is_tied, divide(dy, ties), 0))]


def _of_logsumexp(y: Node, dy: Node, x: Node) -> Terms:
    if y.detail.output:
        raise TypeError("the gradient of logsumexp has no gradient")
    return [(x, multiply(dy, reductions.with_weights(x, *y.detail.axes)[1]))]


def _of_norm(y: Node, dy: Node, x: Node, eps: Node, count: Node) -> Terms:
    program = Program(normalise_bwd, **y.detail.program.keywords, has_sums=False)
    (axis,) = y.detail.axes or (-1 if not y.shape else y.shape.index(1) - y.ndim,)
    operands = [x, eps, count, dy]
    return [(x, reductions.along_rows("a norm's gradient", program, operands, axis, True)[0])]


def _of_softmax(y: Node, dy: Node, x: Node, *others: Node) -> Terms:
    """Measured from the dominant element's dy, so that it keeps its tiny gradient."""
    axes, is_out = y.detail.axes, equal(y, 0)
    excess = subtract(dy, summed(where(greater(y, DOMINANT), dy, 0), axes))
    mean = summed(where(is_out, 0, multiply(y, excess)), axes)
    return _of_scores(y, is_out, multiply(y, subtract(excess, mean)))


def _of_log_softmax(y: Node, dy: Node, x: Node, *others: Node) -> Terms:
    """With the others' dy apart, the dominant element needs no 1 - e^y."""
    axes, is_out, is_dominant = y.detail.axes, equal(y, -np.inf), greater(y, log(DOMINANT))
    own = summed(where(is_dominant, dy, 0), axes)
    rest = summed(where(apply(np.logical_or, is_dominant, is_out), 0, dy), axes)
    share = apply(np.exp, y)
    dominant = negative(add(multiply(dy, apply(np.expm1, y)), multiply(share, rest)))
    usual = subtract(dy, multiply(share, add(own, rest)))
    return _of_scores(y, is_out, where(is_dominant, dominant, usual))


def _of_scores(y: Node, is_out: Node, slope: Node) -> Terms:
    x, position = y.operands[0], y.detail.program.keywords["scores"].scale
    if position is None:
        return [(x, where(is_out, 0, slope))]
    scale = y.operands[position]
    return [(a, where(is_out, 0, multiply(slope, b))) for a, b in ((x, scale), (scale, x))]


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
    "logsumexp": _of_logsumexp,
    "norm": _of_norm,
    "softmax": _of_softmax,
    "log_softmax": _of_log_softmax,
}
LINEAR = {"add", "subtract", "negative", "where", "sum", "max", "min"}  # 0 stays 0 through them
