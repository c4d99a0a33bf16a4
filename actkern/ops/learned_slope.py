"""The gradient of `prelu`, which is elementwise for x and a sum for the slope."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from .. import dtypes
from ..annotations import Operand, Target
from ..arrays import tensors
from ..calls import checks, rows
from ..containers import lazy, tables
from ..containers.bound import Arguments, Options
from ..declarations import elementwise_op, routine
from ..dispatch import Op
from ..kernels.rectifiers import relu, relu_bwd
from ..sparse.entries import gather
from ..sparse.libraries import take_apart
from ..sparse.vectors import spans
from ..targets.job import Plan
from .selection import where_bwd

NAME = "prelu_bwd"
FOR_SLOPE = relu.definition.parameter_gradients["alpha"]


def _of_sparse(op: Op, arguments: Arguments, out: None, options: Options) -> tuple[Any, Any]:
    dx, terms, dtype = _parts(arguments, options)
    entries, shape = take_apart(NAME, terms), tuple(np.shape(arguments[2]))
    if not shape:
        return dx, _total(entries.values, (), dtype, options)
    if entries.values.ndim != 1:
        raise TypeError(f"{NAME}: with an array of slopes, every axis of x must be sparse")
    starts, order = entries.pattern.grouped_by(shape)
    sums = gather(NAME, entries.values, (order,), spans(starts)).reshape(shape)
    return dx, _total(sums, shape, dtype, options)


def _of_containers(op: Op, arguments: Arguments, out: None, options: Options) -> tuple[Any, Any]:
    if any(hasattr(array, "data_vars") for array in arguments):
        raise TypeError(f"{NAME}: it takes a DataArray, not a Dataset; pass each variable in turn")
    dx, terms, dtype = _parts(arguments, options)
    return dx, _summed(terms, arguments[2], dtype, options)


@routine("tuple[Array, Array]", containers=_of_containers, sparse=_of_sparse)
def prelu_bwd(dy: Operand, x: Operand, alpha: Operand, *, target: Target = None) -> Plan:
    """The gradients of `prelu` for x and for `alpha`, the second summed to the shape of `alpha`.

    >>> prelu_bwd(1.0, [-2.0, -1.0, 4.0], 0.25)
    (array([0.25, 0.25, 1.  ]), np.float64(-3.0))
    """
    result = rows.float_type(NAME, {"dy": dy, "x": x})
    checks.check_real(NAME, "alpha", alpha)
    checks.common_shape(NAME, {"dy": dy, "x": x, "alpha": alpha})
    from ..fusion.summed_gradients import plan_prelu  # here, to keep our import quick

    return plan_prelu((dy, x, alpha, None), _half(False), _half(True), result, target)


@cache
def _half(is_for_slope: bool) -> Op:
    formula = FOR_SLOPE if is_for_slope else relu_bwd
    definition = replace(relu_bwd.definition, name=NAME, formula=formula)
    return elementwise_op(definition).pickled_as(_half, is_for_slope)


def _parts(arguments: Arguments, options: Options) -> tuple[Any, Any, np.dtype]:
    """The gradient for x, the terms of the one for the slope, and the type of their sum."""
    dx = _half(False).apply(arguments, None, options)
    kinds = dx.dtypes if hasattr(dx, "dtypes") and dx.ndim == 2 else [dx.dtype]
    dtype = dtypes.promote([tables.element_type(tensors.numpy_type(NAME, k)) for k in kinds])
    return dx, _half(True).apply(arguments, None, {**options, "dtype": dtypes.FLOAT64}), dtype


def _total(terms: Any, shape: tuple[int, ...], dtype: np.dtype, options: Options) -> Any:
    total = where_bwd(terms, True, shape, terms.shape, **options)[0]
    return _half(False).apply((total, 1, 1), None, {**options, "dtype": dtype})


def _summed(terms: Any, alpha: Any, dtype: np.dtype, options: Options) -> Any:
    """A masked or missing term adds nothing. The sum is labelled if `alpha` is."""
    if hasattr(alpha, "dims"):  # xarray broadcasts by name
        others = [name for name in terms.dims if name not in alpha.dims]
        total = terms.sum(others, skipna=False, dtype=dtypes.FLOAT64)
        return total.transpose(*alpha.dims).astype(dtype)
    if tables.is_table(alpha):  # it lines up with x element by element, so there is no sum
        return tables.like(terms, tables.as_array(terms), [dtype] * len(tables.column_types(terms)))
    if hasattr(terms, "dims"):
        terms = terms.data
    elif tables.is_table(terms):
        terms = tables.as_array(terms)
    elif hasattr(terms, "to_dask_array"):
        terms = terms.to_dask_array()
    if not isinstance(terms, np.ndarray | np.generic):
        return lazy.sum_to_shape(terms, np.shape(alpha)).astype(dtype)
    plain = np.asarray(np.ma.filled(terms, 0))
    return _total(plain, np.shape(alpha), dtype, options)
