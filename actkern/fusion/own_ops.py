"""actkern's own functions on nodes."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np

from .. import dtypes
from ..calls import rows
from ..calls.elementwise import converted, read_as
from ..calls.jobs import BOOL
from ..calls.promotion import absent_bound, choose_types
from ..definition import Default, Definition
from ..kernels import norms
from ..kernels import softmax as programs
from ..lanes import Lanes, where
from ..lanes.row import Program
from . import elementwise, reductions
from .elementwise import call, cast
from .graph import (
    COSTLY,
    Function,
    Kind,
    Node,
    as_node,
    common_shape,
    extent,
    interned,
    reshaped,
)

INDEX = np.dtype(np.int64)


def is_elementwise(op: Any) -> bool:
    return op.rules.definition is not None or op.__name__ == "where"


def apply(
    op: Any, arguments: Sequence[Any], mask: Node | None, result: int, **options: Any
) -> Node:
    name = op.__name__
    if op.rules.definition is None:
        if name not in ROUTINES:
            raise TypeError(f"{name} cannot be fused")
        return ROUTINES[name](*arguments, **({"mask": mask} if mask else {}), **options)
    form = op.definition.form(options.pop("approximate", False))
    if mask or options:
        raise TypeError(f"{name} takes only its operands and parameters here")
    return _of_definition(form, arguments, result)


def _of_definition(op: Definition, arguments: Sequence[Node | None], position: int) -> Node:
    pairs = [*zip(op.arguments, arguments, strict=True)]
    kinds = [*map(_kind, arguments)]
    result, compute = choose_types(op, kinds)
    operands = []
    for (argument, x), kind in zip(pairs, kinds, strict=True):
        if x is None and not argument.is_bound:
            raise TypeError(f"{op.name}: {argument.name} must be a number, not None")
        x = x or as_node(absent_bound(argument.role, compute))
        sample = kind.type(0) if isinstance(kind, np.dtype) else kind
        operands.append(cast(x, read_as(argument, sample, result, compute), argument.is_bound))
        is_known = x.kind is Kind.NUMBER and op.forbid and op.forbid.parameter == argument.name
        if is_known and op.forbid and op.forbid.relation(x.detail.value, 0):
            raise ValueError(f"{op.name}: {op.forbid.parameter} {op.forbid.reason}")
    return call(_function(op, position, result, compute), operands, result)


def _kind(x: Node | None) -> Any:
    """What `choose_types` takes."""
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
    return Function(name, partial(emit, op.formula, position), COSTLY, slopes)


def _softmax(
    name: str,
    x: Node,
    scale: Node,
    mask: Node | None = None,
    axis: Any = -1,
    causal: Any = False,
    dtype: Any = None,
) -> Node:
    x = cast(x, dtypes.as_float(x.dtype) if dtype is None else dtypes.named(dtype))
    mask = mask and _checked_mask(mask)
    shape = common_shape([x, mask or x])
    if alignment := rows.causal_alignment(name, causal, shape):
        ahead = shape[-1] != shape[-2] and alignment == "lower_right"
        mask = elementwise.apply(np.logical_and, mask or True, _is_seen(shape, ahead))
    if scale.shape:
        raise TypeError(f"{name}: scale must be a scalar, not an array of shape {scale.shape}")
    operands, scores = [x], programs.Scores()
    if mask:
        operands, scores = [x, mask], scores._replace(mask=1)
    if not (scale.kind is Kind.NUMBER and scale.detail.value == 1):
        scores = scores._replace(scale=len(operands))
        operands.append(cast(scale, x.dtype))
    return _on_rows(name, _program(getattr(programs, name), scores=scores), operands, axis)


def _on_rows(name: str, program: Program, operands: Sequence[Node], axis: Any) -> Node:
    """A program that gives a whole row."""
    shape = common_shape(operands)
    axes = rows.row_axes(name, axis, len(shape))
    long = [each for each in axes if shape and shape[each] != 1]
    if len(long) > 1:
        raise ValueError(f"{name}: in a formula it works along one axis")
    return reductions.along_rows(name, program, operands, (long or axes)[0], True)[0]


def _norm(is_centred: bool, x: Node, *rest: Node | None, axis: Any) -> Node:
    *vectors, eps = rest
    x = cast(x, dtypes.as_float(x.dtype)).as_array()
    row = rows.row_axes("norm", axis, x.ndim)
    sizes = tuple(x.shape[each] for each in row if x.shape)
    if eps is None or eps.shape:
        raise TypeError("eps must be a scalar")
    program = _program(norms.normalise, norm=norms.Norm(is_centred))
    y = _on_rows("norm", program, [x, cast(eps, x.dtype), extent(prod(sizes))], axis)
    along = tuple(n if i - x.ndim in row else 1 for i, n in enumerate(x.shape))
    for ufunc, vector in zip((np.multiply, np.add), vectors, strict=False):
        if vector and vector.shape not in ((), sizes):
            raise ValueError(f"a weight or a bias of shape {vector.shape} does not fit the axis")
        if vector:
            vector = reshaped(vector, along) if vector.shape else vector
            y = elementwise.apply(ufunc, y, cast(vector, x.dtype))
    return y


def _logsumexp(x: Node, axis: Any, mask: Node | None = None, keepdims: bool = False) -> Node:
    x = cast(x, dtypes.as_float(x.dtype))
    masked = elementwise.where(_checked_mask(mask), x, -np.inf) if mask else x
    return reductions.logsumexp(masked, axis, keepdims)


def _checked_mask(mask: Node) -> Node:
    if mask.is_float:
        raise TypeError(f"where has type {mask.dtype}; it takes bool or integers")
    return cast(mask, BOOL)


def _is_seen(shape: tuple[int, ...], is_ahead: bool) -> Node:
    query, key = (
        interned(Node(Kind.INDEX, None, (), INDEX, each)) if each[0] != 1 else as_node(np.int64(0))
        for each in ((shape[-2], 1), shape[-1:])
    )
    if is_ahead:
        gap = elementwise.apply(np.subtract, extent(shape[-1]), extent(shape[-2]))
        query = elementwise.apply(np.add, query, gap)
    return elementwise.apply(np.less_equal, key, query)


_program = cache(Program)  # so that equal nodes are one

ROUTINES: dict[str, Callable[..., Node]] = {
    "where": elementwise.where,
    "softmax": partial(_softmax, "softmax"),
    "log_softmax": partial(_softmax, "log_softmax"),
    "layer_norm": partial(_norm, True),
    "rms_norm": partial(_norm, False),
    "logsumexp": _logsumexp,
}
