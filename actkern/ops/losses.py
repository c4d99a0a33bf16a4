"""logsumexp and cross_entropy, with their gradients."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import dtypes
from ..annotations import Array, Axis, Operand, Reduction, Target
from ..arrays.device_array import DeviceArray
from ..calls import checks, jobs, plans, rows
from ..kernels import logsumexp as programs
from ..lanes.row import Program
from ..lanes.values import INDEX
from ..targets.job import Axes, Count, Index, Input, Job, Output, Plan, Stride, Values
from ..targets.walk import type_of
from .row_op import row_op

REDUCTIONS = ("mean", "sum", "none")


@row_op()
def logsumexp(
    x: Operand,
    axis: Axis = None,
    *,
    where: Operand = True,
    keepdims: bool = False,
    out: Array | None = None,
    target: Target = None,
) -> Job:
    """``log(sum(e**x))`` along `axis`, over the elements in `where`. It is -inf for none.

    >>> logsumexp([1000.0, 1000.0]).round(3)
    np.float64(1000.693)
    """
    name, result = "logsumexp", rows.float_type("logsumexp", {"x": x})
    shape = checks.common_shape(name, {"x": x, "where": where})
    row, inputs = rows.row_axes(name, axis, len(shape)), [Input(0, result)]
    program = Program(programs.logsumexp, mask=rows.add_mask(name, inputs, 1, where))
    axes = _others(shape, row, keepdims)
    output = rows.output(name, out, 2, _extents(shape, axes), result, axes)
    return Job(program, dtypes.compute_type(result), tuple(inputs), (output,), target, row=row)


@row_op()
def logsumexp_bwd(
    dy: Operand,
    x: Operand,
    axis: Axis = None,
    *,
    where: Operand = True,
    keepdims: bool = False,
    out: Array | None = None,
    target: Target = None,
) -> Job:
    """The gradient of `logsumexp`: `dy` times the softmax of x."""
    name, result = "logsumexp_bwd", rows.float_type("logsumexp_bwd", {"dy": dy, "x": x})
    shape = checks.common_shape(name, {"x": x, "where": where})
    row = rows.row_axes(name, axis, len(shape))
    inputs = [Input(1, result), _upstream(name, dy, result, shape, _others(shape, row, keepdims))]
    program = Program(programs.logsumexp_bwd, mask=rows.add_mask(name, inputs, 2, where))
    output = rows.output(name, out, 3, shape, result)
    return Job(program, dtypes.compute_type(result), tuple(inputs), (output,), target, row=row)


@row_op(in_njit=False)
def cross_entropy(
    logits: Operand,
    labels: Operand,
    *,
    axis: Axis = -1,
    ignore_index: int = -100,
    label_smoothing: float = 0,
    reduction: Reduction = "mean",
    out: Array | None = None,
    target: Target = None,
) -> Plan:
    """The negative log-likelihood of the `labels` under the softmax of the `logits`.

    `labels` are integer classes, or probabilities of the logits' shape.

    >>> cross_entropy([[2.0, 0, -1], [9, 0, 0]], [0, -100], label_smoothing=0.25).round(6)
    np.float64(0.586513)
    """
    return entropy_plan(
        (logits, labels, out), axis, ignore_index, label_smoothing, reduction, target
    )


@row_op(in_njit=False)
def cross_entropy_bwd(
    dy: Operand,
    logits: Operand,
    labels: Operand,
    *,
    axis: Axis = -1,
    ignore_index: int = -100,
    label_smoothing: float = 0,
    reduction: Reduction = "mean",
    out: Array | None = None,
    target: Target = None,
) -> Plan:
    """The gradient of `cross_entropy` for the logits."""
    values = dy, logits, labels, out
    return entropy_plan(values, axis, ignore_index, label_smoothing, reduction, target)


def entropy_plan(
    values: Values,
    axis: Any,
    ignored: Any,
    smoothing: Any,
    reduction: Any,
    target: Target,
    has_mask: bool = False,
) -> Plan:
    """The `values` are any dy, the logits, the labels, any mask of the logits, and `out`."""
    *given, out = values
    first = len(given) - 2 - has_mask  # the place of the logits
    name, logits, labels = "cross_entropy" + "_bwd" * first, given[first], given[first + 1]
    ignored, smoothing = _checked_settings(name, ignored, smoothing, reduction)
    checks.check_real(name, "labels", labels)
    are_classes = not dtypes.is_float(dtypes.native(type_of(labels)))
    operands = {"dy": given[0]} if first else {}
    operands |= {"logits": logits} | ({} if are_classes else {"labels": labels})
    result, shape = rows.float_type(name, operands), checks.shape_of(logits)
    compute, row = dtypes.compute_type(result), _class_axis(name, axis, shape, labels, are_classes)
    others = _others(shape, (row,))
    is_summed = reduction != "none" and not first

    # The plan appends three values: how many rows a mean is over, the smoothing, and the ignored.
    count = len(given)
    inputs: list[Any] = [Input(first, result)]
    inputs += [Input(first + 1, INDEX, others) if are_classes else Input(first + 1, result)]
    inputs += [
        Count((row,)),
        Input(count, INDEX),
        Input(count + 1, compute),
        Input(count + 2, INDEX),
    ]
    if reduction == "mean" and not are_classes:
        inputs[programs.ROWS] = Count(tuple(filter(None, others)))
    if first:
        losses = () if reduction != "none" else others
        inputs += [_upstream(name, given[0], compute, shape, losses), *Index.along((row,), shape)]
    else:
        start = Input(first, result, _others(shape, (row,), keepdims=True))
        inputs += [start, Stride(first, len(shape) + row)]
    mask = rows.add_mask(name, inputs, count - 1, given[-1] if has_mask else True)
    options = programs.Labels(are_classes, smoothing != 0, mask)
    program = Program(programs.cross_entropy, labels=options, is_summed=is_summed)
    program = Program(programs.cross_entropy_bwd, labels=options) if first else program
    axes = None if first else () if is_summed else others
    made = shape if axes is None else _extents(shape, axes)
    output = rows.output(name, out, count + 3, made, result, axes)
    outputs, sums = ((), (Output(compute, (), None, result),)) if is_summed else ((output,), ())
    job = Job(program, compute, tuple(inputs), outputs, target, sums=sums, row=(row,))
    launch = plans.runner(jobs.plan, job)
    counted = _counter(name, labels, ignored, target) if are_classes else lambda *_: 1
    is_mean, is_copied = reduction == "mean", is_summed and out is not None

    def run(values: Values) -> Any:
        valid = counted(values[first + 1], values[first].shape[row])
        extras = valid if is_mean else 1, smoothing, ignored
        y = launch((*values[:-1], *extras, None if is_copied else values[-1]))
        if is_copied:
            jobs.copy(y, y := values[-1], target=target)
        return y

    return run


def _counter(name: str, labels: Any, ignored: int, target: Target) -> Any:
    """What counts the labels that are not ignored. On the CPU it also checks them."""
    row = tuple(range(-len(checks.shape_of(labels)) or -1, 0))
    inputs, outputs = tuple(Input(i, INDEX) for i in range(3)), (Output(INDEX, ()),) * 2
    is_on_gpu = target == "cuda" or type(labels) is DeviceArray
    job = Job(Program(programs.census), INDEX, inputs, outputs, target, row=row, weight=0)
    launch = plans.runner(jobs.plan, job)

    def count(labels: Any, classes: int) -> Any:
        valid, wild = launch((labels, classes, ignored, None))
        if not is_on_gpu and wild:
            flat = np.ravel(labels)
            found = flat[(flat != ignored) & ((flat < 0) | (flat >= classes))][0]
            raise ValueError(f"{name}: a label is {found}, but there are {classes} classes")
        return valid

    return count


def _checked_settings(name: str, ignored: Any, smoothing: Any, reduction: Any) -> tuple[int, float]:
    checks.check_choice(name, "reduction", reduction, REDUCTIONS)
    rows.check_scalar(name, "label_smoothing", smoothing)
    if not 0 <= smoothing <= 1:
        raise ValueError(f"{name}: label_smoothing is {smoothing}; it must be from 0 to 1")
    return checks.as_integer(name, "ignore_index", ignored), float(smoothing)


def _class_axis(
    name: str, axis: Any, shape: tuple[int, ...], labels: Any, are_classes: bool
) -> int:
    (row,) = rows.row_axes(name, checks.as_integer(name, "axis", axis), len(shape))
    if not (shape and shape[row]):
        raise ValueError(f"{name}: the logits have shape {shape}, with no classes along the axis")
    if type_of(labels) == jobs.BOOL:
        raise TypeError(f"{name}: labels has type bool; it takes integers, or floats")
    wanted = _extents(shape, _others(shape, (row,))) if are_classes else shape
    if (own := checks.shape_of(labels)) != wanted:
        kind = "integer labels" if are_classes else "probabilities"
        raise ValueError(f"{name}: for logits of shape {shape}, {kind} need {wanted}, not {own}")
    return row


def _others(shape: tuple[int, ...], row: tuple[int, ...], keepdims: bool = False) -> Axes:
    """The axes of an array with a value for each row."""
    axes = range(-len(shape), 0)
    return tuple(None if axis in row else axis for axis in axes if keepdims or axis not in row)


def _extents(shape: tuple[int, ...], axes: Axes) -> tuple[int, ...]:
    return tuple(1 if axis is None else shape[axis] for axis in axes)


def _upstream(name: str, dy: Any, dtype: np.dtype, shape: tuple[int, ...], axes: Axes) -> Input:
    own, wanted = checks.shape_of(dy), _extents(shape, axes)
    if not checks.broadcasts_to(own, wanted):
        raise ValueError(f"{name}: dy has shape {own}, but the forward result has shape {wanted}")
    return Input(0, dtype, axes[len(axes) - len(own) :])
