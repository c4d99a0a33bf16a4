"""NumPy's and SciPy's reductions on nodes."""

from functools import reduce
from typing import Any

import numpy as np

from .. import dtypes, lanes
from ..calls import rows
from ..kernels.arithmetic import sqrt_bwd
from ..lanes import Lanes
from .elementwise import apply, astype, call, cast, where
from .graph import (
    DIVISION,
    Function,
    Kind,
    Node,
    Reduce,
    Shape,
    as_node,
    extent,
    node,
    reshaped,
)

Axes = tuple[int, ...]


def _root_slope(dy: Lanes, x: Lanes) -> Lanes:
    """It is 0 at 0, where a length has a corner and no infinite slope."""
    return lanes.where(x == 0, 0, sqrt_bwd(dy, x))


ROOT = Function("the root of a sum of squares", lanes.square_root, DIVISION, [_root_slope])


def axes_of(x: Node, axis: Any) -> Axes:
    axes = rows.row_axes("axis", axis, x.ndim) if x.ndim else ()
    if 1 < sum(x.shape[each] != 1 for each in axes) < sum(n != 1 for n in x.shape):
        raise ValueError("a formula reduces along one axis, or over everything")
    return axes


def reduced_shape(shape: Shape, axes: Axes) -> Shape:
    return tuple(1 if axis in axes else shape[axis] for axis in range(-len(shape), 0))


def summed(x: Node, axes: Axes) -> Node:
    """Adds in the type of x."""
    if not (axes := tuple(axis for axis in axes if x.shape[axis] != 1)):
        return x
    return node(Kind.REDUCE, Reduce("sum", axes), [x], x.dtype, reduced_shape(x.shape, axes))


def total(x: Node, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Node:
    axes = axes_of(x, axis)
    terms = cast(x, dtypes.sum_type(x.dtype)) if dtype is None else astype(x, dtype)
    if terms.dtype.kind == "b":
        raise TypeError("a sum in bool is not possible")
    return finished(summed(terms, axes), axes, keepdims)


def mean(x: Node, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Node:
    axes = axes_of(x, axis)
    return finished(_mean(as_float(x, dtype), axes), axes, keepdims)


def variance(
    x: Node, ddof: Node, axis: Any = None, dtype: Any = None, keepdims: bool = False
) -> Node:
    axes, x = axes_of(x, axis), as_float(x, dtype)
    squares = apply(np.square, apply(np.subtract, x, _mean(x, axes)))
    freedom = apply(np.maximum, apply(np.subtract, count(x.shape, axes), ddof), 0)
    y = apply(np.divide, summed(squares, axes), cast(freedom, x.dtype))
    return finished(y, axes, keepdims)


def deviation(x: Node, ddof: Node, **options: Any) -> Node:
    squared = variance(x, ddof, **options)
    return call(ROOT, [squared], squared.dtype)


def extreme(name: str, x: Node, axis: Any = None, keepdims: bool = False) -> Node:
    """`name` is "max" or "min". It goes an axis at a time, so that no row needs to be copied."""
    axes = axes_of(x, axis)
    if any(x.shape[each] == 0 for each in axes):
        raise ValueError(f"the {name} of no elements is not defined")
    y = cast(x, np.dtype("u1")) if x.dtype.kind == "b" else x
    for each in reversed(axes):
        if x.shape[each] != 1:
            shape = reduced_shape(y.shape, (each,))
            y = node(Kind.REDUCE, Reduce(name, (each,)), [y], y.dtype, shape)
    return finished(cast(y, x.dtype), axes, keepdims)


def scipy_softmax(x: Node, axis: Any = None) -> Node:
    """Unlike actkern's, it is NaN where the whole row is -inf."""
    weights = apply(np.exp, apply(np.subtract, x, _constant(extreme("max", x, axis, True))))
    return apply(np.divide, weights, total(weights, axis, keepdims=True))


def scipy_log_softmax(x: Node, axis: Any = None) -> Node:
    peak = _constant(extreme("max", x, axis, True))
    shifted = apply(np.subtract, x, where(apply(np.isfinite, peak), peak, 0))
    whole = total(apply(np.exp, shifted), axis, keepdims=True)
    return apply(np.subtract, shifted, apply(np.log, whole))


CONSTANT = "constant"  # marks a value whose gradient is known to cancel


def _constant(x: Node) -> Node:
    return reshaped(x, x.shape, CONSTANT)


def as_float(x: Node, dtype: Any = None) -> Node:
    y = astype(x, dtype) if dtype is not None else x if x.is_float else cast(x, dtypes.FLOAT64)
    if not y.is_float:
        raise TypeError(f"dtype={dtype} is not possible; it takes a float type")
    return y


def count(shape: Shape, axes: Axes) -> Node:
    extents = [extent(shape[axis]) for axis in axes if shape] or [as_node(1)]
    return reduce(lambda a, b: apply(np.multiply, a, b, is_operator=True), extents)


def _mean(x: Node, axes: Axes) -> Node:
    return apply(np.divide, summed(x, axes), cast(count(x.shape, axes), x.dtype))


def finished(y: Node, axes: Axes, keepdims: bool) -> Node:
    kept = (y.shape[axis] for axis in range(-y.ndim, 0) if keepdims or axis not in axes)
    return reshaped(y, tuple(kept)).as_array()
