"""The gradients of library steps. Each is a function of real arrays, which a replay calls again."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import accumulate
from math import isfinite, prod
from typing import Any, NamedTuple

import numpy as np

from .. import dtypes
from ..arrays.kinds import is_sparse
from ..arrays.tensors import is_tensor, needs_grad
from . import trees
from .history import Call, values_in
from .libraries import has_own_rules
from .library_steps import has_no_state, is_basic
from .values import Value

# These keep the elements in their order, unless they are given another.
RESHAPES = {"reshape", "ravel", "flatten", "squeeze", "expand_dims", "copy", "ascontiguousarray"}
RESHAPES |= {"atleast_1d", "atleast_2d", "atleast_3d", "real", "item"}
TRANSPOSES = {"T", "mT", "transpose", "permute_dims", "matrix_transpose"}
TRANSPOSES |= {"swapaxes", "moveaxis", "rollaxis"}
# Each element of their results is 0, or a copy of one in their first argument.
REARRANGEMENTS = {
    *("getitem", "assigned", "take", "take_along_axis", "delete", "repeat", "tile", "roll"),
    *("array", "asarray", "stack", "concatenate", "hstack", "vstack", "dstack", "column_stack"),
    *("split", "array_split", "hsplit", "vsplit", "unstack", "flip", "fliplr", "flipud", "rot90"),
    *("broadcast_to", "diagonal", "diag", "tril", "triu", "sliding_window_view"),
    *RESHAPES,
}


class Pullback(NamedTuple):
    """``function(*operands)`` gives the gradient of its one target, or a list for several."""

    targets: list[Value]
    function: Callable[..., Any]
    operands: Sequence[Value]
    is_view: bool = False


def pullbacks(
    call: Call, dys: Sequence[Value | None], moving: Collection[Value]
) -> list[Pullback] | None:
    """There is a dy for each result that is used. Gives None if the step has no rule."""
    targets = [x for x in dict.fromkeys(call.operands) if x in moving]
    reals = [x.real for x in call.operands]
    if not has_no_state(call.function) or any(has_own_rules(x) or is_sparse(x) for x in reals):
        return None
    if all(is_tensor(x.real) for x in targets):
        used = [y.real for y, dy in zip(call.results, dys, strict=True) if y and dy]
        is_followed = all(map(is_tensor, used))
        return [_by_repeating(_by_autograd, call, dys, targets)] if is_followed else None
    if (
        not call.arguments
        or any(map(is_tensor, reals))
        or any(trees.items_of(x.real) for x in targets)
    ):
        return None
    if call.name in ("reshape", "ravel", "flatten") and _order_of(call) not in "CF":
        return None  # the order depends on the layout, which labels would not have
    found = _of_one_result(call, dys[0]) if len(dys) == 1 and dys[0] else None
    if found is not None:
        return [pullback for pullback in found if pullback.targets[0] in moving]
    if call.name in REARRANGEMENTS and {*targets} <= {*values_in(call.arguments[0])}:
        return [_by_repeating(_by_labels, call, dys, targets)]
    return None


def is_indexing(call: Call) -> bool:
    """Tells if `scattered` gives its gradient."""
    array = call.arguments[0] if call.name == "getitem" else None
    return type(array) is Value and type(array.real) is np.ndarray


def scattered(array: Value, parts: Sequence[tuple[Any, Value]]) -> Pullback:
    """Adds up the gradients of all the parts of an array, each an index with its dy."""
    shape, dtype = array.real.shape, dtypes.native(array.real.dtype)
    indices = [index for index, _ in parts]
    changing, blank = values_in(indices), _without_values(indices)
    may_repeat = [_may_repeat(_with_reals(index)) for index in indices]

    def scatter(*operands: Any) -> Any:
        total = np.zeros(shape, dtype)
        filled = _filled(blank, operands[len(may_repeat) :]) if len(operands) > count else blank
        for index, dy, repeats in zip(filled, operands, may_repeat, strict=False):
            if repeats:
                _add_at(total, index, dy)
            else:
                total[index] += dy
        return total

    count = len(parts)
    return Pullback([array], scatter, [*(dy for _, dy in parts), *changing])


def _add_at(total: np.ndarray, index: Any, dy: Any) -> None:
    """NumPy is many times as fast with flat arrays, which an index of whole rows allows."""
    if total.ndim > 1 and type(index) is np.ndarray:
        width = prod(total.shape[1:])
        index = (index.astype(np.intp)[..., None] * width + np.arange(width)).ravel()
        total, dy = total.ravel(), dy.ravel()
    np.add.at(total, index, dy)


def _order_of(call: Call) -> str:
    given = (*call.arguments, *call.keywords.values())
    return next((x.upper() for x in given if isinstance(x, str)), "C")


def _may_repeat(index: Any) -> bool:
    parts = index if type(index) is tuple else (index,)
    return not all(is_basic(part) or np.asarray(part).dtype == bool for part in parts)


def _of_one_result(call: Call, dy: Value) -> list[Pullback] | None:
    """Has the rules that are faster than `_by_labels`, and those for arithmetic."""
    name, (first, *others), keywords = call.name, call.arguments, call.keywords
    if name in ("matmul", "dot") and len(others) == 1 and not keywords:
        return _of_product(name, first, others[0], dy)
    if name in ("stack", "concatenate") and type(first) in (list, tuple):
        axis = _with_reals(others[0] if others else keywords.get("axis", 0))
        is_plain = axis is not None and all(type(part) is Value for part in first)
        return _of_join(name, first, axis, dy) if is_plain else None
    if type(first) is not Value:
        return None
    shape = np.shape(first.real)
    if name == "gammaln" and not (others or keywords):
        return [Pullback([first], _through_gammaln, [dy, first])]
    if name in TRANSPOSES:
        # Each axis of this array has its own number for its size.
        probe = np.empty(range(len(shape)))
        order = call.function(probe, *_with_reals(others), **_with_reals(keywords)).shape
        back = np.argsort(order).tolist()
        return [Pullback([first], lambda dy: dy.transpose(back), [dy], is_view=True)]
    if name in RESHAPES and _order_of(call) == "C" and np.size(dy.real) == prod(shape):
        return [Pullback([first], lambda dy: dy.reshape(shape), [dy], is_view=True)]
    return None


def _of_join(name: str, parts: Sequence[Value], axis: int, dy: Value) -> list[Pullback]:
    places: Sequence[Any] = range(len(parts))
    if name == "concatenate":
        ends = [*accumulate(np.shape(part.real)[axis] for part in parts)]
        places = [*map(slice, [0, *ends], ends)]
    before = [slice(None)] * (axis % dy.real.ndim)
    return [
        Pullback([part], partial(_part, (*before, place)), [dy], is_view=True)
        for part, place in zip(parts, places, strict=True)
    ]


def _part(index: Any, dy: Any) -> Any:
    return dy[index]


def _through_gammaln(dy: Any, x: Any) -> Any:
    from scipy.special import digamma  # the body has imported SciPy already

    with np.errstate(invalid="ignore"):
        return np.where(dy == 0, 0, dy * digamma(x))


def _of_product(name: str, a: Any, b: Any, dy: Value) -> list[Pullback] | None:
    if any(type(x) is not Value and values_in(x) for x in (a, b)):
        return None
    a, b = (x if type(x) is Value else Value(np.asarray(x)) for x in (a, b))
    left, right = np.shape(a.real), np.shape(b.real)
    if not (left and right) or (name == "dot" and len(right) > 2 and len(left) > 1):
        return None
    # Both become matrices, or batches of them. A batch on the left alone is one tall matrix.
    columns = right if len(right) > 1 else (*right, 1)
    rows = left if len(left) > 1 and len(columns) > 2 else (prod(left[:-1]), left[-1])
    product = (*np.broadcast_shapes(rows[:-2], columns[:-2]), rows[-2], columns[-1])

    def for_left(dy: Any, b: Any) -> Any:
        terms = _unless_idle(_times_transpose, dy.reshape(product), _in_shape(b, columns))
        return _summed_to(terms, rows).reshape(left)

    def for_right(dy: Any, a: Any) -> Any:
        terms = _unless_idle(_transpose_times, dy.reshape(product), _in_shape(a, rows))
        return _summed_to(terms, columns).reshape(right)

    to_left, to_right = Pullback([a], for_left, [dy, b]), Pullback([b], for_right, [dy, a])
    if max(len(left), len(right)) == 2:  # a small product would feel the cost of the reshaping
        if getattr(b.real, "ndim", 0) == 2:
            to_left = to_left._replace(function=partial(_unless_idle, _times_transpose))
        if getattr(a.real, "ndim", 0) == 2:
            to_right = to_right._replace(function=partial(_unless_idle, _transpose_times))
    return [to_left, to_right]


def _in_shape(factor: Any, shape: tuple[int, ...]) -> Any:
    return factor.reshape(shape) if hasattr(factor, "reshape") else np.reshape(factor, shape)


def _times_transpose(dy: Any, factor: Any) -> Any:
    return dy @ factor.swapaxes(-1, -2)


def _transpose_times(dy: Any, factor: Any) -> Any:
    return factor.swapaxes(-1, -2) @ dy


def _unless_idle(multiply: Callable[[Any, Any], Any], dy: Any, factor: Any) -> Any:
    """Where dy is 0 the product was not used, so a factor that is not finite adds nothing."""
    terms = multiply(dy, factor)
    smaller = factor if factor.size < terms.size else terms
    if isfinite(np.vdot(smaller, smaller)):
        return terms
    is_finite = np.isfinite(factor)
    is_met = multiply((dy != 0).astype(np.float32), (~is_finite).astype(np.float32)) > 0
    return np.where(is_met, terms, multiply(dy, np.where(is_finite, factor, 0)))


def _summed_to(terms: Any, shape: tuple[int, ...]) -> Any:
    if terms.shape == shape:
        return terms
    spread = (a for a in range(-terms.ndim, 0) if a < -len(shape) or shape[a] != terms.shape[a])
    return terms.sum(tuple(spread))


def _by_repeating(
    method: Callable[..., list[Any]], call: Call, dys: Sequence[Value | None], targets: list[Value]
) -> Pullback:
    """Finds the gradient by making the call again, on arrays that show where each element goes."""
    operands, function = call.operands, call.function
    blank = _without_values((call.arguments, call.keywords))
    places = [[i for i, x in enumerate(operands) if x is target] for target in targets]
    used = [i for i, dy in enumerate(dys) if dy is not None]

    def pull_back(*given: Any) -> Any:
        seeds, reals = dict(zip(used, given, strict=False)), given[len(used) :]
        gradients = method(function, blank, [*reals], places, seeds)
        return gradients if len(gradients) > 1 else gradients[0]

    return Pullback(targets, pull_back, [*filter(None, dys), *operands])


def _by_autograd(
    function: Any, blank: Any, reals: list[Any], places: list[list[int]], dys: dict[int, Any]
) -> list[Any]:
    """Each of the `places` lists where one target is among the `reals`."""
    import torch

    def repeat(*inputs: Any) -> tuple[Any, ...]:
        arguments, keywords = _filled(blank, _replaced(reals, places, inputs))
        results = trees.leaves(function(*arguments, **keywords))
        return tuple(results[i] for i in dys)

    is_followed = any(map(needs_grad, [*reals, *dys.values()]))
    with torch.inference_mode(False):  # in which autograd would give zeros
        reals = [x.clone() if is_tensor(x) and x.is_inference() else x for x in reals]
        inputs = tuple(reals[place[0]] for place in places)
        return [*torch.autograd.functional.vjp(repeat, inputs, (*dys.values(),), is_followed)[1]]


def _by_labels(
    function: Any, blank: Any, reals: list[Any], places: list[list[int]], dys: dict[int, Any]
) -> list[Any]:
    """Numbers the targets' elements from 1. All else that is rearranged with them is 0."""
    shapes = [np.shape(reals[place[0]]) for place in places]
    ends = [*accumulate(map(prod, shapes), initial=1)]
    spans = [*zip(ends, ends[1:], shapes, strict=False)]
    labels = [np.arange(start, stop).reshape(shape) for start, stop, shape in spans]
    (data, *others), keywords = _filled(blank, _replaced(reals, places, labels))
    known = {*map(id, labels)}
    data = trees.mapped(lambda x: x if id(x) in known else np.zeros(np.shape(x), int), data)
    keywords.pop("dtype", None)
    others = [] if function in (np.array, np.asarray) else others  # it would be a type
    results = trees.leaves(function(data, *others, **keywords))
    total = np.zeros(ends[-1])
    for i, dy in dys.items():
        total += np.bincount(np.ravel(results[i]), np.ravel(dy), len(total))
    return [total[start:stop].reshape(shape) for start, stop, shape in spans]


def _replaced(reals: list[Any], places: list[list[int]], new: Sequence[Any]) -> list[Any]:
    by_position = {i: x for place, x in zip(places, new, strict=True) for i in place}
    return [by_position.get(i, real) for i, real in enumerate(reals)]


def _with_reals(tree: Any) -> Any:
    return trees.mapped(lambda leaf: leaf.real if type(leaf) is Value else leaf, tree)


def _without_values(tree: Any) -> Any:
    """Leaves the class in place of each value, since a script must keep none of a call's arrays."""
    return trees.mapped(lambda leaf: Value if type(leaf) is Value else leaf, tree)


def _filled(blank: Any, reals: Sequence[Any]) -> Any:
    remaining = iter(reals)
    return trees.mapped(lambda leaf: next(remaining) if leaf is Value else leaf, blank)
