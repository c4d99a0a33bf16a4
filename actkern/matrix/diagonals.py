"""trace, and its gradient."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from .. import checks, dense, dtypes
from ..annotations import Array, Operand, Target
from ..dispatch import register
from ..routing import Routine
from ..sparse.bands import diagonal_values
from ..sums import sum_rows, sum_type, wide_type
from ..targets.device_array import view
from .arguments import ACCEPTED, as_integer, as_numbers, as_shape, is_lazy, within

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
    return TRACE(
        x, out=out, place=_place("trace", offset, axis1, axis2), dtype=dtype, target=target
    )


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


def _checked(name: str, shape: Sequence[int], place: Place) -> Place:
    if len(shape) < 2:
        raise ValueError(f"{name}: the shape is {shape}; it takes at least two dimensions")
    axis1 = normalize_axis_index(place[1], len(shape), f"{name}: axis1")
    axis2 = normalize_axis_index(place[2], len(shape), f"{name}: axis2")
    if axis1 == axis2:
        raise ValueError(f"{name}: axis1 and axis2 cannot be the same")
    return within(place[0], shape[axis1], shape[axis2]), axis1, axis2


def _diagonal(name: str, x: Any, place: Place) -> Any:
    offset, axis1, axis2 = _checked(name, x.shape, place)
    # By slicing, since `diagonal` takes only a C int.
    corner = [slice(None)] * x.ndim
    corner[axis2 if offset > 0 else axis1] = slice(abs(offset), None)
    return view(x, lambda array: array[tuple(corner)].diagonal(0, axis1, axis2))


def _total(home: Any, terms: Any, out: Any, dtype: DTypeLike | None) -> Any:
    wanted = sum_type(terms.dtype) if dtype is None else dtypes.native(np.dtype(dtype))
    if not dtypes.is_number(wanted):
        raise TypeError(f"trace: dtype={wanted} is not possible; it takes {ACCEPTED}")
    if out is not None:
        checks.check_output("trace", out, terms.shape[:-1], wanted, "unsafe")
        if out.shape != terms.shape[:-1]:
            raise ValueError(f"trace: out has shape {out.shape}, not {terms.shape[:-1]}")
    if dtype is not None and terms.dtype != wanted:
        with np.errstate(all="ignore"):
            terms = terms.astype(wanted)
    rounded_in_out = out is not None and dtype is None and wanted.kind not in "iu"
    if rounded_in_out and dtypes.native(out.dtype) in dtypes.FLOATS and wanted.kind != "c":
        wanted = dtypes.native(out.dtype)
    sums = sum_rows(home, terms, sum_type(wanted))
    if sums.dtype != wanted:
        sums = sums.astype(wanted)
    if out is None:
        return dense.as_result(sums)
    home.copy(sums, out)
    return out


def _trace(home: Any, x: Any, out: Any, place: Place, dtype: DTypeLike | None) -> Any:
    return _total(home, _diagonal("trace", as_numbers("trace", "x", x), place), out, dtype)


def _trace_of_foreign(x: Any, out: Any, place: Place, dtype: Any, target: Target) -> Any:
    if hasattr(x, "filled"):  # a masked element counts as 0
        return TRACE(x.filled(0), out=out, place=place, dtype=dtype, target=target)
    if not is_lazy(x):
        return NotImplemented
    if out is not None:
        raise TypeError(f"trace: out is not possible with a {type(x).__name__}")
    terms = np.diagonal(x, *_checked("trace", x.shape, place))
    wanted = sum_type(x.dtype) if dtype is None else np.dtype(dtype)
    return terms.astype(wanted).sum(-1, dtype=wide_type(wanted)).astype(wanted)


def _trace_of_sparse(x: Any, out: Any, place: Place, dtype: Any, target: Target) -> Any:
    offset, axis1, axis2 = _checked("trace", x.shape, place)
    values = diagonal_values(x, offset if axis1 < axis2 else -offset, target)
    return TOTAL(values, out=out, dtype=dtype, target=target)


def _trace_bwd(home: Any, dy: Any, out: None, shape: tuple[int, ...], place: Place) -> Any:
    dy = as_numbers("trace_bwd", "dy", dy)
    dx = home.empty(shape, dtypes.native(dy.dtype))
    diagonal = _diagonal("trace_bwd", dx, place)
    if not checks.broadcasts_to(dy.shape, diagonal.shape[:-1]):
        raise ValueError(
            f"trace_bwd: dy has shape {dy.shape}, but the trace has {diagonal.shape[:-1]}"
        )
    dx.fill(0)
    home.copy(view(dy, lambda array: array[..., None]), view(diagonal, _writeable))
    return dx


def _writeable(diagonal: np.ndarray) -> np.ndarray:
    diagonal.flags.writeable = True
    return diagonal


TRACE = register(Routine("trace", _trace, foreign=_trace_of_foreign, sparse=_trace_of_sparse))
TRACE_BWD = register(Routine("trace_bwd", _trace_bwd))
TOTAL = Routine("trace", _total)
