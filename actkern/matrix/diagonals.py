"""trace, and its gradient."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.exceptions import AxisError
from numpy.typing import DTypeLike

from .. import checks, dense, dtypes
from ..annotations import Array, Operand, Target
from ..containers import tensors
from ..containers.kinds import is_sparse
from ..dispatch import register
from ..routing import Routine
from ..sparse.bands import diagonal_values
from ..sums import sum_rows, sum_type, wide_type
from ..targets import host, threads
from ..targets.device_array import view
from . import shortcuts
from .arguments import (
    as_integer,
    as_numbers,
    as_shape,
    check_lazy,
    is_dask,
    is_lazy,
    within,
)
from .loops import ADDED_TYPES, SHORT_ROW, add_rows
from .select import where

Place = tuple[int, int, int]  # offset, axis1, axis2


def trace(
    x: Operand,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    *,
    target: Target = None,
) -> Array:
    """The sum along a diagonal. Floats are added in double precision and rounded once.

    >>> trace(np.full((2, 2), 200, np.uint8))
    np.uint64(400)
    """
    is_plain = dtype is out is target is None
    if is_plain and (sums := shortcuts.trace(x, offset, axis1, axis2)) is not None:
        return sums
    place = _place("trace", offset, axis1, axis2)
    return TRACE(x, out=out, place=place, dtype=_as_dtype(dtype), target=target)


def trace_bwd(
    dy: Operand,
    shape: Sequence[int],
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    *,
    target: Target = None,
) -> Array:
    """The gradient of `trace` for an input of this `shape`: `dy` along the diagonal, else 0.

    >>> trace_bwd(5.0, (2, 3), 1)
    array([[0., 5., 0.],
           [0., 0., 5.]])
    """
    place = _place("trace_bwd", offset, axis1, axis2)
    return TRACE_BWD(dy, shape=as_shape("trace_bwd", "shape", shape), place=place, target=target)


def _place(name: str, offset: Any, axis1: Any, axis2: Any) -> Place:
    return (
        as_integer(name, "offset", offset),
        as_integer(name, "axis1", axis1),
        as_integer(name, "axis2", axis2),
    )


def _as_dtype(dtype: Any) -> np.dtype | None:
    if dtype is None:
        return None
    with suppress(TypeError):
        dtype = dtypes.native(dtypes.named(tensors.numpy_type("trace", dtype)))
        if dtypes.is_number(dtype):
            return dtype
    raise TypeError(f"trace: dtype={dtype} is not possible; it takes {dtypes.NUMBERS}")


def _checked(name: str, shape: Sequence[int], place: Place) -> Place:
    if len(shape) < 2:
        raise ValueError(f"{name}: the shape is {shape}; it takes at least two dimensions")
    for label, axis in zip(("axis1", "axis2"), place[1:], strict=True):
        if not -len(shape) <= axis < len(shape):
            raise AxisError(axis, len(shape), f"{name}: {label}")
    axis1, axis2 = place[1] % len(shape), place[2] % len(shape)
    if axis1 == axis2:
        raise ValueError(f"{name}: axis1 and axis2 cannot be the same")
    return within(place[0], shape[axis1], shape[axis2]), axis1, axis2


def _diagonal(name: str, x: Any, place: Place) -> Any:
    offset, axis1, axis2 = _checked(name, x.shape, place)
    if not offset:
        return view(x, lambda array: array.diagonal(0, axis1, axis2))
    # By slicing, since `diagonal` takes only a C int.
    corner = [slice(None)] * x.ndim
    corner[axis2 if offset > 0 else axis1] = slice(abs(offset), None)
    return view(x, lambda array: array[tuple(corner)].diagonal(0, axis1, axis2))


def _total(home: Any, terms: Any, out: Any, dtype: np.dtype | None) -> Any:
    wanted = sum_type(terms.dtype) if dtype is None else dtype
    if out is not None:
        checks.check_output("trace", out, terms.shape[:-1], wanted, "unsafe")
        if out.shape != terms.shape[:-1]:
            raise ValueError(f"trace: out has shape {out.shape}, not {terms.shape[:-1]}")
        checks.check_numbers("trace", "out", out.dtype)
        if dtype is None and wide_type(out.dtype) == wide_type(wanted):
            wanted = sum_type(out.dtype)  # so that the only rounding is to the type of `out`
    if dtype is not None and terms.dtype != dtype:
        with np.errstate(all="ignore"):
            terms = terms.astype(dtype)
    total_type = sum_type(wanted)
    is_short = home is host and 0 < terms.shape[-1] <= SHORT_ROW and terms.flags.aligned
    if is_short and terms.dtype in ADDED_TYPES and total_type in ADDED_TYPES:
        sums = _sum_short_rows(terms, total_type)
    else:
        sums = sum_rows(home, terms, total_type)
    if total_type != wanted:
        sums = sums.astype(wanted)
    if out is None:
        return dense.as_result(sums)
    home.copy(sums, out)
    return out


def _sum_short_rows(terms: np.ndarray, dtype: np.dtype) -> np.ndarray:
    rows, zero = terms.reshape(-1, terms.shape[-1]), wide_type(dtype).type(0)
    sums = np.empty(len(rows), dtype)
    threads.share_if_large(
        add_rows, rows.size, len(rows), lambda piece: add_rows(rows[piece], zero, sums[piece])
    )
    return sums.reshape(terms.shape[:-1])


def _trace(home: Any, x: Any, out: Any, place: Place, dtype: np.dtype | None) -> Any:
    return _total(home, _diagonal("trace", as_numbers("trace", "x", x), place), out, dtype)


def _trace_of_foreign(x: Any, out: Any, place: Place, dtype: Any, target: Target) -> Any:
    if hasattr(x, "filled"):  # a masked element counts as 0
        return TRACE(x.filled(0), out=out, place=place, dtype=dtype, target=target)
    if not is_lazy(x):
        return NotImplemented
    check_lazy("trace", "x", x, out, target)
    terms = np.diagonal(x, *_checked("trace", x.shape, place))
    wanted = sum_type(x.dtype) if dtype is None else dtype
    return terms.astype(wanted).sum(-1, dtype=wide_type(wanted)).astype(wanted)


def _trace_of_sparse(x: Any, out: Any, place: Place, dtype: Any, target: Target) -> Any:
    if is_sparse(out):
        raise TypeError(f"trace: out must be an array that is dense, not {type(out).__name__}")
    offset, axis1, axis2 = _checked("trace", x.shape, place)
    values = diagonal_values(x, offset if axis1 < axis2 else -offset, target)
    return TOTAL(values, out=out, dtype=dtype, target=target)


def _trace_bwd(home: Any, dy: Any, out: None, shape: tuple[int, ...], place: Place) -> Any:
    dy = as_numbers("trace_bwd", "dy", dy)
    _batch_shape(dy, shape, place)
    dx = home.empty(shape, dtypes.native(dy.dtype))
    dx.fill(0)
    diagonal = view(_diagonal("trace_bwd", dx, place), _writeable)
    home.copy(view(dy, lambda array: array[..., None]), diagonal)
    return dx


def _trace_bwd_lazily(
    dy: Any, out: None, shape: tuple[int, ...], place: Place, target: Target
) -> Any:
    if not is_dask(dy):
        return NotImplemented
    check_lazy("trace_bwd", "dy", dy, out, target)
    offset, *axes = _checked("trace_bwd", shape, place)
    rows, columns = (
        np.arange(shape[axis], like=dy)[(..., *[None] * (len(shape) - 1 - axis))] for axis in axes
    )
    spread = np.expand_dims(np.broadcast_to(dy, _batch_shape(dy, shape, place)), tuple(axes))
    return where(columns - rows == offset, spread, dy.dtype.type(0), target=target)


def _batch_shape(dy: Any, shape: tuple[int, ...], place: Place) -> tuple[int, ...]:
    _, *axes = _checked("trace_bwd", shape, place)
    batch = tuple(extent for axis, extent in enumerate(shape) if axis not in axes)
    if not checks.broadcasts_to(dy.shape, batch):
        raise ValueError(
            f"trace_bwd: dy has shape {dy.shape}; it must broadcast to the trace's, {batch}"
        )
    return batch


def _writeable(diagonal: np.ndarray) -> np.ndarray:
    diagonal.flags.writeable = True
    return diagonal


TRACE = register(Routine("trace", _trace, foreign=_trace_of_foreign, sparse=_trace_of_sparse))
TRACE_BWD = register(Routine("trace_bwd", _trace_bwd, foreign=_trace_bwd_lazily))
TOTAL = Routine("trace", _total)
