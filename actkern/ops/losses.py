"""cross_entropy, with its gradient."""

from __future__ import annotations

import sys
from functools import partial
from typing import Annotated, Any, TypeAlias

import numpy as np

from .. import dtypes
from ..annotations import Axis, Reduction
from ..arrays.device_array import DeviceArray
from ..calls import checks
from ..calls.row_definition import PER_ROW, AlongRow, Given, Role, Span, Upstream, Whole
from ..calls.row_planning import Rows
from ..calls.rows import check_scalar, extents, other_axes
from ..containers.rows.call import RowCall
from ..kernels import losses as programs
from ..lanes.row import Program
from ..lanes.values import INDEX
from ..targets.job import Count, Index, Input, Job, Output, Source, Stride
from ..targets.walk import type_of
from .log_sums import LOG_SUM
from .row_op import gradient_of, row_op

REDUCTIONS = ("mean", "sum", "none")
SETTINGS = ("axis", "ignore_index", "label_smoothing", "reduction", "dtype", "target")
CLASSES = Role(Span.PER_ROW, broadcasts=False, dtype=INDEX)
PROBABILITIES = Role(Span.WHOLE, decides_type=True, broadcasts=False)


def _role_of_labels(given: Given) -> Role:
    """Floats are probabilities. A table has no one type, so there the shape tells."""
    labels, logits = given.get("labels"), given.get("logits")
    dtype = float if isinstance(labels, float) else getattr(labels, "dtype", None)
    if isinstance(dtype, np.dtype | type):
        return PROBABILITIES if dtypes.is_float(dtypes.native(np.dtype(dtype))) else CLASSES
    return (
        PROBABILITIES if len(checks.shape_of(labels)) == len(checks.shape_of(logits)) else CLASSES
    )


def _role_of_loss(given: Given) -> Role:
    return PER_ROW if given["reduction"] == "none" else Role(Span.SCALAR, decides_type=True)


Labels: TypeAlias = Annotated[Any, _role_of_labels]


def _hide(given: Given, hidden: np.ndarray) -> Given:
    """A row is ignored if nothing is left of it, or if its class is hidden."""
    labels, axis = np.asarray(given["labels"]), given["axis"]
    if labels.dtype.kind not in "iu" or not hidden.size or labels.shape != hidden.all(axis).shape:
        return given
    is_class = (labels >= 0) & (labels < hidden.shape[axis])
    places = np.expand_dims(np.where(is_class, labels, 0), axis)
    hidden |= np.take_along_axis(hidden, places, axis) & np.expand_dims(is_class, axis)
    ignored = checks.as_integer("cross_entropy", "ignore_index", given["ignore_index"])
    return {**given, "labels": np.where(hidden.all(axis), ignored, labels.astype(INDEX))}


def _total_by_rows(call: RowCall, dtype: np.dtype) -> Any:
    """Gives Dask's sum or mean of the rows' losses, or the gradient of that."""
    dask, logits, labels = sys.modules["dask.array"], call.given["logits"], call.given["labels"]
    settings = {name: call.setting(name) for name in SETTINGS} | {"reduction": "none"}
    weight = settings["weight"] = call.given["weight"]
    losses, count = cross_entropy(logits, labels, **settings), 1
    if call.setting("reduction") == "mean":
        counts = dask.ones(losses.shape, chunks=losses.chunks, dtype=bool)
        if np.result_type(labels).kind in "iu":
            counts &= labels != settings["ignore_index"]
        # Asked first, since otherwise a gradient need not wait for the losses.
        if any(np.ma.isMaskedArray(getattr(x, "_meta", x)) for x in (logits, labels, weight)):
            counts = dask.ma.filled(counts & ~dask.ma.getmaskarray(losses), False)
        shares = counts
        if weight is not None and np.result_type(labels).kind in "iu":
            classes = logits.shape[settings["axis"]]
            places = dask.clip(dask.ma.filled(labels, 0).astype(INDEX), 0, classes - 1)
            chosen = dask.broadcast_to(dask.ma.filled(weight, 0), (classes,))[places.ravel()]
            shares = dask.where(counts.ravel(), chosen, 0)
        count = dask.where(counts.any(), shares.sum(dtype=dtypes.FLOAT64), 1)
    if "dy" in call.given:
        return call(dy=dask.asarray(call.given["dy"] / count).astype(dtype), reduction="none")
    return (dask.ma.filled(losses, 0).sum(dtype=dtypes.wide_type(dtype)) / count).astype(dtype)


@row_op(
    _role_of_loss,
    saves=LOG_SUM | {"divisor": Span.PER_ROW},
    in_njit=False,
    hide=_hide,
    total_by_rows=_total_by_rows,
)
def cross_entropy(
    rows: Rows,
    logits: Whole,
    labels: Labels,
    *,
    weight: AlongRow | None = None,
    axis: Axis = -1,
    ignore_index: int = -100,
    label_smoothing: float = 0,
    reduction: Reduction = "mean",
) -> Program:
    """The negative log-likelihood of the `labels` under the softmax of the `logits`.

    `labels` are integer classes, or probabilities of the logits' shape. With a `weight` for each
    class, the mean over integer labels divides by the sum of their weights.

    >>> cross_entropy([[2.0, 0, -1], [9, 0, 0]], [0, -100], label_smoothing=0.25).round(6)
    np.float64(0.586513)
    """
    _add_inputs(rows, labels, weight, axis, ignore_index, label_smoothing, reduction)
    if "ignored" in rows.inputs:
        # The program finds its label's logit from the row's first.
        position, ndim = rows.position("logits"), len(rows.shape)
        rows.inputs["first_logit"] = Input(position, rows.dtype, other_axes(ndim, rows.axes, True))
        rows.inputs["stride"] = Stride(position, ndim + rows.axes[0])
    return Program(programs.cross_entropy, is_summed=reduction != "none")


@gradient_of(cross_entropy, "logits", also_serves={"labels": ()})
def cross_entropy_bwd(
    rows: Rows,
    dy: Upstream,
    logits: Whole,
    labels: Labels,
    *,
    weight: AlongRow | None = None,
    axis: Axis = -1,
    ignore_index: int = -100,
    label_smoothing: float = 0,
    reduction: Reduction = "mean",
) -> Program:
    """The gradient of `cross_entropy` for the logits."""
    _add_inputs(rows, labels, weight, axis, ignore_index, label_smoothing, reduction)
    return Program(programs.cross_entropy_bwd)


def _add_inputs(
    rows: Rows,
    labels: Any,
    weight: Any,
    axis: Any,
    ignore_index: Any,
    smoothing: Any,
    reduction: Any,
) -> None:
    """Checks the call, and adds the inputs that both programs take beside the operands."""
    name, inputs = rows.name, rows.inputs
    checks.as_integer(name, "axis", axis)
    ignored = check_settings(name, ignore_index, smoothing, reduction)
    are_classes = check_labels(
        name, checks.shape_of(labels), type_of(labels), rows.shape, *rows.axes
    )

    inputs["classes"] = Count(rows.axes)
    if smoothing:
        inputs["smoothing"] = Input(rows.steps.constant(float(smoothing)), rows.compute)
    if are_classes:
        inputs["ignored"] = Input(rows.steps.constant(ignored), INDEX)
        (inputs["class"],) = Index.along(rows.axes, rows.shape)
    if are_classes and checks.shape_of(weight):
        rows.check_shape("weight")
        inputs["first_weight"] = Input(rows.position("weight"), rows.compute, (None,))
        inputs["weight_stride"] = Stride(rows.position("weight"), 0)
    if rows.has("divisor"):  # the forward pass has checked the labels, and counted them
        return
    is_on_cpu = rows.target != "cuda" and type(labels) is not DeviceArray
    if are_classes and (is_on_cpu or reduction == "mean"):
        inputs["rows"] = _count_labels(rows, ignored, is_checked=is_on_cpu)
    if reduction != "mean":
        inputs["rows"] = Count(())
    elif not are_classes:
        inputs["rows"] = _count_rows(rows)
    elif rows.has("weight"):
        inputs["weighed"] = _weigh_labels(rows)


def check_settings(name: str, ignore_index: Any, smoothing: Any, reduction: Any) -> int:
    """Gives the label that is ignored."""
    checks.check_choice(name, "reduction", reduction, REDUCTIONS)
    check_scalar(name, "label_smoothing", smoothing)
    if not 0 <= smoothing <= 1:
        raise ValueError(f"{name}: label_smoothing is {smoothing}; it must be from 0 to 1")
    return checks.as_integer(name, "ignore_index", ignore_index)


def check_labels(
    name: str, own: tuple[int, ...], dtype: np.dtype, shape: tuple[int, ...], axis: int
) -> bool:
    """Tells if labels of their `own` shape and that type are classes, for logits of `shape`."""
    if not (shape and shape[axis]):
        raise ValueError(f"{name}: the logits have shape {shape}, with no classes along the axis")
    if dtype.kind == "b":
        raise TypeError(f"{name}: labels has type bool; it takes integers, or floats")
    are_classes = dtype.kind in "iu"
    wanted = extents(shape, other_axes(len(shape), (axis,))) if are_classes else shape
    if own != wanted:
        kind = "integer labels" if are_classes else "probabilities"
        raise ValueError(f"{name}: for logits of shape {shape}, {kind} need {wanted}, not {own}")
    return are_classes


def _count_labels(rows: Rows, ignored: int, is_checked: bool) -> Input:
    """Counts those that are not ignored. To check them on a GPU, the host would have to wait."""
    labels, classes = rows.position("labels"), rows.steps.size(rows.position("logits"), *rows.axes)
    inputs = {
        "labels": Input(labels, INDEX),
        "classes": Input(classes, INDEX),
        "ignored": rows.inputs["ignored"],
    }
    outputs = dict.fromkeys(("counted", "out_of_range"), Output(INDEX, ()))
    every_axis = tuple(range(-max(len(rows.shape) - 1, 1), 0))
    fields: dict[str, Any] = {"target": rows.target, "row": every_axis, "weight": 0}
    job = Job.named(Program(programs.count_labels), INDEX, inputs, outputs, **fields)
    counted, out_of_range = rows.steps.launch(job)
    if is_checked:
        rows.steps.check(partial(_report_range, rows.name, ignored), out_of_range, labels, classes)
    return Input(counted, INDEX)


def _report_range(name: str, ignored: int, out_of_range: int, labels: Any, classes: int) -> None:
    if out_of_range:
        check_range(name, np.ravel(labels), ignored, classes)


def check_range(name: str, labels: Any, ignored: int, classes: int) -> None:
    """Checks a vector of labels on the host."""
    found = labels[(labels != ignored) & ((labels < 0) | (labels >= classes))]
    if len(found):
        raise ValueError(f"{name}: a label is {int(found[0])}, but there are {classes} classes")


def _weigh_labels(rows: Rows) -> Input:
    """Adds up the weights of those that are not ignored."""
    names = ("labels", "ignored", "classes", "class", "weight", "first_weight", "weight_stride")
    inputs = {name: rows.inputs[name] for name in names if name in rows.inputs}
    if "first_weight" not in inputs:
        inputs["logits"] = rows.inputs["logits"]  # only they tell how many classes there are
    sums, fields = {"weighed": Output(rows.compute, ())}, {"target": rows.target, "row": rows.axes}
    job = Job.named(Program(programs.weigh_labels), rows.compute, inputs, {}, sums, **fields)
    return Input(rows.steps.launch(job)[0], rows.compute)


def _count_rows(rows: Rows) -> Source:
    """Counts the rows of which something takes part."""
    if not rows.has("where"):
        return Count(tuple(axis for axis in rows.axes_of(Span.PER_ROW) if axis is not None))
    inputs, sums = {"where": rows.inputs["where"]}, {"counted": Output(INDEX, ())}
    fields = {"target": rows.target, "row": rows.axes}
    job = Job.named(Program(programs.count_rows), INDEX, inputs, {}, sums, **fields)
    return Input(rows.steps.launch(job)[0], INDEX)
