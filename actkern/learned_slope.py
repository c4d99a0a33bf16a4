"""The gradient of `prelu`, which is elementwise for x and a sum for the slope."""

from dataclasses import replace
from typing import Any

import numpy as np

from . import dense, dtypes
from .annotations import Array, Operand, Target
from .containers import tables, tensors
from .dispatch import Dispatcher, register
from .kernels.rectifiers import relu_bwd
from .lanes import Lanes, scalar, where
from .routing import Routine
from .sparse.libraries import take_apart
from .sums import sum_lazily, sum_to_shape

NAME = "prelu_bwd"


def prelu_bwd(
    dy: Operand, x: Operand, alpha: Operand, *, target: Target = None
) -> tuple[Array, Array]:
    """The gradients of `prelu` for x and for `alpha`, the second summed to the shape of `alpha`.

    >>> prelu_bwd(1.0, [-2.0, -1.0, 4.0], 0.25)
    (array([0.25, 0.25, 1.  ]), np.float64(-3.0))
    """
    return PRELU_BWD(dy, x, alpha, target=target)


@scalar
def _slope_term(dy: Lanes, x: Lanes, alpha: Lanes) -> Lanes:
    # `alpha` is here to give the terms their shape.
    return where(x > 0, 0, dy * x)


class Part(Dispatcher):
    """One elementwise half of the gradient. It pickles as the `variable` that holds it."""

    def __init__(self, variable: str, formula: Any) -> None:
        super().__init__(replace(relu_bwd.definition, name=NAME, formula=formula, usual={}))
        self.variable = variable

    def __reduce__(self) -> str:
        return self.variable


FOR_X, TERMS = Part("FOR_X", relu_bwd.definition.formula), Part("TERMS", _slope_term)


def _of_arrays(home: Any, dy: Any, x: Any, alpha: Any, out: None) -> tuple[Any, Any]:
    dx = FOR_X.on_arrays(home, (dy, x, alpha), None, {})
    terms = TERMS.on_arrays(home, (dy, x, alpha), None, {"dtype": dtypes.compute_type(dx.dtype)})
    return dx, _total(home, terms, None, np.shape(alpha), dx.dtype)


def _total(home: Any, terms: Any, out: None, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    terms = np.asarray(terms) if isinstance(terms, np.generic) else terms
    return dense.as_result(sum_to_shape(home, terms, shape, dtype))


def _parts(arguments: tuple[Any, ...], target: Target) -> tuple[Any, Any, np.dtype]:
    """The gradient for x, the terms of the one for the slope, and the type of their sum."""
    dx = FOR_X.apply(arguments, None, {"target": target})
    kinds = dx.dtypes if hasattr(dx, "dtypes") and dx.ndim == 2 else [dx.dtype]
    dtype = dtypes.promote([tables.element_type(tensors.numpy_type(NAME, k)) for k in kinds])
    terms = TERMS.apply(arguments, None, {"target": target, "dtype": dtypes.compute_type(dtype)})
    return dx, terms, dtype


def _of_sparse(dy: Any, x: Any, alpha: Any, out: None, target: Target) -> tuple[Any, Any]:
    dx, terms, dtype = _parts((dy, x, alpha), target)
    return dx, TOTAL(take_apart(NAME, terms).values, shape=(), dtype=dtype, target=target)


def _of_containers(dy: Any, x: Any, alpha: Any, out: None, target: Target) -> tuple[Any, Any]:
    if any(hasattr(array, "data_vars") for array in (dy, x, alpha)):
        raise TypeError(f"{NAME}: it takes a DataArray, not a Dataset; pass each variable in turn")
    dx, terms, dtype = _parts((dy, x, alpha), target)
    return dx, _summed(terms, alpha, dtype, target)


def _summed(terms: Any, alpha: Any, dtype: np.dtype, target: Target) -> Any:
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
        return sum_lazily(terms, np.shape(alpha)).astype(dtype)
    plain = np.asarray(np.ma.filled(terms, 0))
    return TOTAL(plain, shape=np.shape(alpha), dtype=dtype, target=target)


TOTAL = Routine(NAME, _total)
PRELU_BWD = register(
    Routine(NAME, _of_arrays, accepts=dtypes.is_real, foreign=_of_containers, sparse=_of_sparse)
)
