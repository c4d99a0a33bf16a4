"""Indexing, assignment and joining, where a kernel can take part in them.

Each function raises `NotFused` for a call that it leaves to the arrays' library.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .. import dtypes
from ..arrays.tensors import is_tensor, torch_type
from ..calls import checks
from . import trees
from .functions import METHODS
from .library_steps import is_basic
from .overlap import is_same_view
from .symbols import NotFused, Symbol
from .values import Form, Value, ancestry, are_equal, form_of

if TYPE_CHECKING:
    from .recorder import Recorder

JOINS = (np.stack, np.concatenate)


def fused_item(array: Symbol, index: Any) -> Symbol:
    """Adds axes to an array, or selects its elements under a mask."""
    recorder, parts = array.recorder_, _parts(array, index)
    if all(part is None or part is ... or _is_whole(part) for part in parts):
        text = "".join("+" if part is None else "*" if part is ... else ":" for part in parts)
        return recorder.record("index", array, parts=text)
    if is_basic(parts) and not recorder.is_one_tape and _form(array).is_array:
        return _view(array, parts)
    array, mask = _under_mask(array, parts)
    # Both are copies, so that a later write to either does not reach the selection.
    whole = recorder.derived("astype", recorder.value(array), dtype=None)
    return Symbol(recorder, whole, mask)


def fuse_assignment(array: Symbol, index: Any, new: Any) -> None:
    recorder, parts = array.recorder_, _parts(array, index)
    if not is_basic(parts):
        array, mask = _under_mask(array, parts)
        is_selection = type(new) is Symbol and new.mask_ is not None
        contents = recorder.value(new)
        if is_selection:
            fits = are_equal(new.mask_, mask) and form_of(contents).shape == _form(array).shape
        else:
            fits = not form_of(contents).shape
        if not fits:
            raise NotFused("only the library can spread these values under the mask")
        _assign(array, contents, mask)
        return
    if not _form(array).is_array or type(new) is not Symbol or new.mask_ is not None:
        raise NotFused("there is nothing to compute")
    if not new.value_.is_pending and not recorder.workspace.has_writes:
        raise NotFused("there is nothing to compute")
    is_all = all(part is ... or _is_whole(part) for part in parts) and len(parts) <= array.ndim
    view = array if is_all else _view(array, parts)
    if not new.value_.is_pending and is_same_view(new.value_.real, view.value_.real):
        return  # as after ``x[1:] += y``, which has written there already
    contents = recorder.value(new)
    if not checks.broadcasts_to(form_of(contents).shape, _form(view).shape):
        raise NotFused("the shapes differ")
    _assign(view, contents)


def fused_ufunc(
    recorder: Recorder,
    ufunc: np.ufunc,
    inputs: Sequence[Any],
    out: Any = (None,),
    where: Any = True,
    **others: Any,
) -> Symbol:
    (array,) = out
    if others or (where is not True and (array is None or recorder.is_one_tape)):
        raise NotFused(f"{ufunc.__name__} takes no {next(iter(others), 'where')}= here")
    if array is None:
        return recorder.record(ufunc, *inputs)
    recorder.realise([x for x in (array, where, *inputs) if type(x) is Symbol and x.mask_])
    new = recorder.record(ufunc, *inputs).value_
    if where is True:
        return recorder.update(array, new, is_out=True)
    mask = recorder.value(where)
    if form_of(mask).sample.dtype.kind != "b" or not checks.broadcasts_to(
        form_of(mask).shape, _form(array).shape
    ):
        raise NotFused("where= takes a mask of the result's shape")

    def contents(old: Value) -> Value:
        return recorder.derived(
            "where", mask, recorder.derived("update", old, new, is_new=True), old
        )

    return recorder.assign(array, contents)


def fused_method(
    array: Symbol, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    """The sum or the mean of ``x[mask]`` needs no such array."""
    recorder = array.recorder_
    if array.mask_ is not None and name in ("sum", "mean") and not (arguments or keywords):
        whole, mask = Symbol(recorder, array.value_), Symbol(recorder, array.mask_)
        if _form(whole).kind is np.ndarray:
            array, keywords = whole, {"where": mask}
    return recorder.spelled(f".{name}", METHODS[name], (array, *arguments), keywords)


def fused_join(
    recorder: Recorder, function: Any, arrays: Any, axis: Any = 0, *, device_: Any = None
) -> Symbol:
    """Has a kernel write each part of a `stack` or a `concatenate` straight to its place.

    With a `device_`, the arrays are tensors of one type.
    """
    if recorder.is_one_tape or recorder.workspace.histories or type(arrays) not in (list, tuple):
        raise NotFused(f"np.{function.__name__} cannot be fused")
    forms = [*map(_form, arrays)]
    if not all((device_ or form.kind is np.ndarray) and form.shape for form in forms):
        raise NotFused("only NumPy's arrays and tensors are joined by a kernel")
    if not any(array.value_.is_pending for array in arrays):
        raise NotFused("there is nothing to compute")
    sources = ancestry(array.value_ for array in arrays)
    if not all(_joins_in_c_order(value.real) for value in sources if not value.is_pending):
        raise NotFused("only the library knows how it lays out the result")
    shapes, is_stack = [form.shape for form in forms], function is np.stack
    axis = normalize_axis_index(operator.index(axis), len(shapes[0]) + (1 if is_stack else 0))
    if is_stack:
        shapes = [(*shape[:axis], 1, *shape[axis:]) for shape in shapes]
    if len({(len(shape), *shape[:axis], *shape[axis + 1 :]) for shape in shapes}) > 1:
        raise NotFused("the shapes differ")
    ends = np.cumsum([0, *(shape[axis] for shape in shapes)]).tolist()
    dtype = np.result_type(*(form.sample.dtype for form in forms))
    shape = (*shapes[0][:axis], ends[-1], *shapes[0][axis + 1 :])
    if device_ is None:
        joined = recorder.library(np.empty, shape, dtype)
    else:
        empty = sys.modules["torch"].empty
        joined = recorder.library(empty, shape, dtype=torch_type(dtype), device=device_)
    for array, start, stop in zip(arrays, ends, ends[1:], strict=False):
        joined[(*[slice(None)] * axis, start if is_stack else slice(start, stop))] = array
    return joined


def _joins_in_c_order(array: Any) -> bool:
    """NumPy's joins follow any order of the axes, and PyTorch's follow channels that are last."""
    if is_tensor(array):
        return array.ndim < 4 or array.shape[1] == 1 or array.stride(1) != 1
    if not isinstance(array, np.ndarray):
        return True
    steps = [
        abs(stride) for stride, size in zip(array.strides, array.shape, strict=True) if size > 1
    ]
    return steps == sorted(steps, reverse=True)


def _view(array: Symbol, parts: tuple[Any, ...]) -> Any:
    """Takes a view, or one element. An equal view that is still in use serves again."""
    recorder = array.recorder_
    parts = trees.mapped(recorder.number, parts)
    if Symbol in map(type, trees.leaves(parts)) or recorder.workspace.histories:
        return recorder.library(operator.getitem, array, parts)
    recorder.realise([array])
    key = array.value_.slot, repr(parts)
    if key in recorder.views:
        return Symbol(recorder, recorder.views[key])
    view = recorder.library(operator.getitem, array, parts)
    if view.value_.real.ndim:
        recorder.views[key] = view.value_
    return view


def _assign(array: Symbol, new: Value, mask: Value | None = None) -> None:
    recorder, source = array.recorder_, form_of(new).sample
    if (
        not source.shape
        and dtypes.is_float(source.dtype)
        and not dtypes.is_float(form_of(array.value_).sample.dtype)
    ):
        raise NotFused("NumPy raises if a NaN is assigned to integers")

    def contents(old: Value) -> Value:
        converted = recorder.derived("full_like", old, new, dtype=None)
        return converted if mask is None else recorder.derived("where", mask, converted, old)

    recorder.assign(array, contents)


def _parts(array: Symbol, index: Any) -> tuple[Any, ...]:
    return tuple(map(array.recorder_.number, index if type(index) is tuple else (index,)))


def _is_whole(part: Any) -> bool:
    return type(part) is slice and part.start is None and part.stop is None and part.step is None


def _form(array: Any) -> Form:
    """Gives the form of a stand-in for an ordinary array."""
    is_known = type(array) is Symbol and not array.recorder_.is_one_tape
    form = array.recorder_.form(array, with_sizes=True) if is_known else None
    if form is None:
        raise NotFused("a value is indexed only by None, ... and : where it must be one kernel")
    return form


def _under_mask(array: Symbol, parts: Sequence[Any]) -> tuple[Symbol, Value]:
    """Reads ``x[mask]`` or ``x[mask, 0]``. Gives a view of x in the mask's shape, and the mask."""
    recorder, (mask, *rest) = array.recorder_, parts
    form, mask_form = _form(array), _form(mask)
    is_mask = mask_form.is_array and mask_form.sample.dtype.kind == "b" and form.is_array
    rank = len(mask_form.shape)
    covers = form.shape[:rank] == mask_form.shape and len(form.shape) == rank + len(rest)
    if not (is_mask and covers and all(type(part) is int for part in rest)):
        raise NotFused("it is no mask of the whole array")
    if rest:
        array = _view(array, (..., *rest))
    return array, recorder.derived("astype", recorder.value(mask), dtype=None)
