"""cross_entropy, with its gradient."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from .. import dtypes
from ..annotations import Array, Axis, Operand, Reduction, Target
from ..arrays.device_array import DeviceArray
from ..calls import checks, jobs, plans, rows
from ..containers.rows.call import Form, Named, RowCall, Span
from ..kernels import logsumexp as programs
from ..lanes.row import Program
from ..lanes.values import INDEX
from ..targets.job import Count, Index, Input, Job, Output, Plan, Stride, Values
from ..targets.walk import type_of
from .log_sums import upstream
from .row_op import row_op

REDUCTIONS = ("mean", "sum", "none")
SETTINGS = ("axis", "ignore_index", "label_smoothing", "reduction", "target")


def _form(given: Named) -> Form:
    logits, labels = (checks.shape_of(given[name]) for name in ("logits", "labels"))
    spans = {"logits": Span.ALL, "labels": Span.ALL if len(labels) == len(logits) else Span.OTHERS}
    losses, by_rows = (
        (Span.OTHERS, None) if given.get("reduction") == "none" else (Span.NONE, _lazy_total)
    )
    return Form(spans | {"dy": losses}, (Span.ALL if "dy" in given else losses,), _without, by_rows)


@row_op(_form, in_njit=False)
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
    return _plan((logits, labels, out), (axis, ignore_index, label_smoothing, reduction, target))


@row_op(_form, in_njit=False)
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
    return _plan(values, (axis, ignore_index, label_smoothing, reduction, target))


def _plan(values: Values, settings: plans.Settings, has_mask: bool = False) -> Plan:
    """The `values` are any dy, the logits, the labels, any mask of the logits, and `out`."""
    (*given, out), (axis, ignored, smoothing, reduction, target) = values, settings
    first = len(given) - 2 - has_mask  # the place of the logits
    name, logits, labels = "cross_entropy" + "_bwd" * first, given[first], given[first + 1]
    ignored, smoothing = _checked_settings(name, ignored, smoothing, reduction)
    checks.check_real(name, "labels", labels)
    are_classes = not dtypes.is_float(dtypes.native(type_of(labels)))
    operands = {"dy": given[0]} if first else {}
    operands |= {"logits": logits} | ({} if are_classes else {"labels": labels})
    result, shape = rows.float_type(name, operands), checks.shape_of(logits)
    compute, row = dtypes.compute_type(result), _class_axis(name, axis, shape, labels, are_classes)
    others = rows.other_axes(len(shape), (row,))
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
    if reduction == "mean" and not (are_classes or has_mask):
        inputs[programs.ROWS] = Count(tuple(filter(None, others)))
    if first:
        losses = () if reduction != "none" else others
        inputs += [upstream(name, given[0], compute, shape, losses), *Index.along((row,), shape)]
    else:
        start = Input(first, result, rows.other_axes(len(shape), (row,), keepdims=True))
        inputs += [start, Stride(first, len(shape) + row)]
    mask = rows.add_mask(name, inputs, count - 1, given[-1] if has_mask else True)
    options = programs.Labels(are_classes, smoothing != 0, mask)
    program = Program(programs.cross_entropy, labels=options, is_summed=is_summed)
    program = Program(programs.cross_entropy_bwd, labels=options) if first else program
    axes = None if first else () if is_summed else others
    made = shape if axes is None else rows.extents(shape, axes)
    output = rows.output(name, out, count + 3, made, result, axes)
    outputs, sums = ((), (Output(compute, (), None, result),)) if is_summed else ((output,), ())
    job = Job(program, compute, tuple(inputs), outputs, target, sums=sums, row=(row,))
    launch = plans.runner(jobs.plan, job)
    counted = _counter(name, labels, ignored, target) if are_classes else lambda *_: 1
    is_mean, is_copied = reduction == "mean", is_summed and out is not None

    def run(values: Values) -> Any:
        valid = counted(values[first + 1], values[first].shape[row])
        if has_mask and not are_classes:
            valid = np.count_nonzero(values[-2].any(row))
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
    wanted = rows.extents(shape, rows.other_axes(len(shape), (row,))) if are_classes else shape
    if (own := checks.shape_of(labels)) != wanted:
        kind = "integer labels" if are_classes else "probabilities"
        raise ValueError(f"{name}: for logits of shape {shape}, {kind} need {wanted}, not {own}")
    return row


def _without(call: RowCall, hidden: Any, out: Any) -> Any:
    """A row is ignored if nothing is left of it, or its class is hidden."""
    *given, labels = (call.given[name] for name in call.op.rules.arguments)
    given[-1], labels = np.asarray(given[-1]), np.asarray(labels)
    settings = tuple(map(call.setting, SETTINGS))
    _plan((*given, labels, hidden, out), settings, has_mask=True)  # for its checks
    if labels.dtype.kind in "iu":
        axis, ignored = settings[:2]
        is_class = (labels >= 0) & (labels < hidden.shape[axis])
        chosen = np.take_along_axis(hidden, np.expand_dims(labels * is_class, axis), axis)
        hidden |= chosen & np.expand_dims(is_class, axis)
        labels = np.where(hidden.all(axis), ignored, labels.astype(INDEX))
    values = *given, labels, ~hidden, out
    return _plan(values, settings, has_mask=True)(values)


def _lazy_total(call: RowCall, dtype: np.dtype) -> Any:
    """Dask's sum or mean of the rows' losses, or its gradient."""
    dask, logits, labels = sys.modules["dask.array"], call.given["logits"], call.given["labels"]
    settings = {name: call.setting(name) for name in SETTINGS} | {"reduction": "none"}
    losses, count = cross_entropy(logits, labels, **settings), 1
    if call.setting("reduction") == "mean":
        counts = dask.ones(losses.shape, chunks=losses.chunks, dtype=bool)
        if np.result_type(labels).kind in "iu":
            counts &= labels != settings["ignore_index"]
        # Asked first, since otherwise a gradient need not wait for the losses.
        if any(np.ma.isMaskedArray(getattr(each, "_meta", each)) for each in (logits, labels)):
            counts = dask.ma.filled(counts & ~dask.ma.getmaskarray(losses), False)
        count = dask.maximum(counts.sum(), 1)
    if "dy" in call.given:
        return call(dy=dask.asarray(call.given["dy"] / count).astype(dtype), reduction="none")
    return (dask.ma.filled(losses, 0).sum(dtype=dtypes.wide_type(dtype)) / count).astype(dtype)
