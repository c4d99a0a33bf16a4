"""NumPy's and SciPy's reductions on nodes."""

from functools import reduce
from math import inf, nan
from typing import Any

import numpy as np

from .. import dtypes, lanes
from ..calls import rows
from ..calls.jobs import BOOL
from ..kernels.arithmetic import sqrt_bwd
from ..lanes import Lanes
from .elementwise import apply, astype, call, cast, common_type, refuse_bfloat16, where
from .graph import (
    CHEAP,
    DIVISION,
    Function,
    Kind,
    Node,
    Reduce,
    Shape,
    as_node,
    broadcast,
    common_shape,
    extent,
    node,
    reshaped,
)

Axes = tuple[int, ...]


def _root_slope(dy: Lanes, x: Lanes) -> Lanes:
    """It is 0 at 0, where a length has a corner and no infinite slope."""
    return lanes.where(x == 0, 0, sqrt_bwd(dy, x))


ROOT = Function("the root of a sum of squares", lanes.square_root, DIVISION, [_root_slope])
# Unlike `np.square`, its slope takes no care of an x whose square overflows.
SQUARE = Function("a squared deviation", lambda x: x * x, CHEAP, [lambda dy, x: dy * (x + x)])


def axes_of(x: Node, axis: Any) -> Axes:
    return rows.row_axes("axis", axis, x.ndim) if x.ndim else ()


def reduced_shape(shape: Shape, axes: Axes) -> Shape:
    return tuple(1 if axis in axes else shape[axis] for axis in range(-len(shape), 0))


def summed(x: Node, axes: Axes) -> Node:
    """Adds in the type of x."""
    if not (axes := tuple(axis for axis in axes if x.shape[axis] != 1)):
        return x
    return node(Kind.REDUCE, Reduce("sum", axes), [x], x.dtype, reduced_shape(x.shape, axes))


def total(
    x: Node, mask: Node | None = None, axis: Any = None, dtype: Any = None, keepdims: bool = False
) -> Node:
    axes = axes_of(x, axis)
    terms = cast(x, dtypes.sum_type(x.dtype)) if dtype is None else astype(x, dtype)
    if terms.dtype.kind == "b":
        raise TypeError("a sum in bool is not possible")
    return finished(summed(_only(mask, terms), axes), axes, keepdims)


def mean(
    x: Node, mask: Node | None = None, axis: Any = None, dtype: Any = None, keepdims: bool = False
) -> Node:
    axes = axes_of(x, axis)
    return finished(_mean(as_float(x, dtype), axes, mask), axes, keepdims)


def any_of(x: Node, mask: Node | None = None, axis: Any = None, keepdims: bool = False) -> Node:
    """It counts in floats, which cannot wrap round to 0."""
    ones = cast(cast(x, BOOL), dtypes.FLOAT32)
    return apply(np.not_equal, total(ones, mask, axis, keepdims=keepdims), 0)


def all_of(x: Node, mask: Node | None = None, axis: Any = None, keepdims: bool = False) -> Node:
    return apply(np.logical_not, any_of(apply(np.logical_not, x), mask, axis, keepdims))


def variance(
    x: Node, ddof: Node, axis: Any = None, dtype: Any = None, keepdims: bool = False
) -> Node:
    axes, x = axes_of(x, axis), as_float(x, dtype)
    squares = _squared_deviations(x, axes)
    freedom = apply(np.maximum, apply(np.subtract, count(x.shape, axes), ddof), 0)
    y = apply(np.divide, summed(squares, axes), cast(freedom, x.dtype))
    return finished(y, axes, keepdims)


def deviation(x: Node, ddof: Node, **options: Any) -> Node:
    return _root(variance(x, ddof, **options))


def extreme(name: str, x: Node, axis: Any = None, keepdims: bool = False) -> Node:
    """`name` is "max", "min", "nanmax" or "nanmin".

    It goes an axis at a time, so that no row needs to be copied.
    """
    axes = axes_of(x, axis)
    if any(x.shape[axis] == 0 for axis in axes):
        raise ValueError(f"the {name} of no elements is not defined")
    y = cast(x, np.dtype("u1")) if x.dtype.kind == "b" else x
    for along in reversed(axes):
        if x.shape[along] != 1:
            shape = reduced_shape(y.shape, (along,))
            y = node(Kind.REDUCE, Reduce(name, (along,)), [y], y.dtype, shape)
    return finished(cast(y, x.dtype), axes, keepdims)


def nan_total(x: Node, mask: Node | None = None, **options: Any) -> Node:
    return total(x, _numbers_of(x, mask), **options)


def nan_mean(x: Node, mask: Node | None = None, **options: Any) -> Node:
    return mean(x, _numbers_of(x, mask), **options)


def nan_variance(
    x: Node, ddof: Node, axis: Any = None, dtype: Any = None, keepdims: bool = False
) -> Node:
    mask = _numbers_of(x)
    if mask is None:
        return variance(x, ddof, axis, dtype, keepdims)
    if dtype is not None and dtype != x.dtype:
        raise TypeError("nanvar and nanstd take no other dtype= than their array's here")
    axes, x = axes_of(x, axis), x.as_array()
    squares = _squared_deviations(x, axes, mask)
    freedom = apply(np.subtract, _how_many(x, axes, mask), cast(ddof, x.dtype))
    y = apply(np.divide, summed(squares, axes), freedom)
    return finished(where(apply(np.greater, freedom, 0), y, nan), axes, keepdims)


def nan_deviation(x: Node, ddof: Node, **options: Any) -> Node:
    return _root(nan_variance(x, ddof, **options))


def nan_extreme(name: str, x: Node, **options: Any) -> Node:
    """`name` is "max" or "min"."""
    refuse_bfloat16(f"nan{name}", x)
    return extreme(f"nan{name}" if x.is_float else name, x, **options)


def average(x: Node, weights: Node | None, axis: Any = None, keepdims: bool = False) -> Node:
    if weights is None:
        if not x.size:
            raise ValueError("the average of no elements is not defined")
        return mean(x, None, axis, keepdims=keepdims)
    refuse_bfloat16("average", x, weights)
    axes, x, weights = axes_of(x, axis), x.as_array(), weights.as_array()
    if weights.shape != x.shape:
        is_in_order = axis and tuple(number % x.ndim - x.ndim for number in axis) == axes
        if not is_in_order or weights.shape != tuple(x.shape[axis] for axis in axes):
            raise ValueError("the weights must have the array's shape, or that of the axes in turn")
        laid_out = (x.shape[axis] if axis in axes else 1 for axis in range(-x.ndim, 0))
        weights = reshaped(weights, tuple(laid_out))
    if not weights.size:
        raise ValueError("the average of no elements is not defined")
    dtype = common_type([as_float(x), weights])
    x, weights = cast(x, dtype), cast(weights, dtype)
    y = apply(np.divide, summed(apply(np.multiply, x, weights), axes), summed(weights, axes))
    return finished(y, axes, keepdims)


def norm(x: Node, order: float | str | None, axis: Any = None, keepdims: bool = False) -> Node:
    """Gives a vector norm, or Frobenius's of a matrix. Its slope at 0 is 0."""
    refuse_bfloat16("linalg.norm", x)
    axes, x = axes_of(x, axis), as_float(x).as_array()
    is_frobenius = order in (None, "f", "fro") and len(axes) == 2
    is_length = order in (None, 2) and len(axes) == 1
    if is_frobenius or is_length or (order is None and axis is None):
        return finished(_root(summed(apply(np.square, x), axes)), axes, keepdims)
    if (
        len(axes) != 1
        or order is None
        or isinstance(order, str)
        or not (order >= 0 or order == -inf)
    ):
        raise ValueError(f"a norm of order {order} along {len(axes)} axes cannot be fused")
    sizes = apply(np.absolute, x)
    if abs(order) == inf:
        return extreme("max" if order > 0 else "min", sizes, axis, keepdims)
    if order == 0:
        y = _how_many(x, axes, cast(x, BOOL))
    elif order == 1:
        y = summed(sizes, axes)
    else:
        powers = summed(apply(np.power, sizes, order), axes)
        root = apply(np.power, powers, np.reciprocal(order, dtype=x.dtype))
        y = where(apply(np.equal, powers, 0), 0, root)
    return finished(y, axes, keepdims)


def scipy_softmax(x: Node, axis: Any = None) -> Node:
    """Unlike actkern's, it is NaN where the whole row is -inf."""
    weights = apply(np.exp, apply(np.subtract, x, _constant(extreme("max", x, axis, True))))
    return apply(np.divide, weights, total(weights, axis=axis, keepdims=True))


def scipy_log_softmax(x: Node, axis: Any = None) -> Node:
    peak = _constant(extreme("max", x, axis, True))
    shifted = apply(np.subtract, x, where(apply(np.isfinite, peak), peak, 0))
    whole = total(apply(np.exp, shifted), axis=axis, keepdims=True)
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


def _mean(x: Node, axes: Axes, mask: Node | None = None) -> Node:
    return apply(np.divide, summed(_only(mask, x), axes), _how_many(x, axes, mask))


def _squared_deviations(x: Node, axes: Axes, mask: Node | None = None) -> Node:
    """The deviations sum to 0, and so would a gradient that went through the mean."""
    deviations = _only(mask, apply(np.subtract, x, _constant(_mean(x, axes, mask))))
    return call(SQUARE, [deviations], deviations.dtype)


def _how_many(x: Node, axes: Axes, mask: Node | None) -> Node:
    """Counts the elements that a reduction takes, in the type of x."""
    if mask is None:
        return cast(count(x.shape, axes), x.dtype)
    return summed(broadcast(cast(mask, x.dtype).as_array(), x.shape), axes)


def _only(mask: Node | None, x: Node) -> Node:
    """Gives 0 in place of the elements outside the `mask`."""
    if mask is None:
        return x
    if mask.dtype != BOOL:
        raise TypeError(f"where has type {mask.dtype}; it takes bool")
    if common_shape([mask, x]) != x.shape:
        raise ValueError(f"where has shape {mask.shape}, but the array has shape {x.shape}")
    return where(mask, x.as_array(), 0)


def _numbers_of(x: Node, mask: Node | None = None) -> Node | None:
    """Narrows the `mask` to the elements that are not NaN."""
    refuse_bfloat16("nansum and its kin", x)
    if not x.is_float:
        return mask
    is_number = apply(np.equal, x, x)
    return is_number if mask is None else apply(np.bitwise_and, is_number, mask)


def _root(squared: Node) -> Node:
    return call(ROOT, [squared], squared.dtype)


def finished(y: Node, axes: Axes, keepdims: bool) -> Node:
    kept = (y.shape[axis] for axis in range(-y.ndim, 0) if keepdims or axis not in axes)
    return reshaped(y, tuple(kept)).as_array()
