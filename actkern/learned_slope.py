"""The gradient of `prelu`, which is elementwise for x and a sum for the slope."""

from dataclasses import replace
from typing import Any

import numpy as np

from . import dense, dtypes
from .annotations import Array, Operand, Target
from .containers import tensors
from .dispatch import Dispatcher, register
from .kernels.rectifiers import relu_bwd
from .lanes import Lanes, scalar, where
from .matrix.arguments import is_lazy
from .routing import Routine
from .sparse.libraries import take_apart
from .sums import sum_lazily, sum_to_shape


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
    return where(x > 0, 0, dy * x)


class Part(Dispatcher):
    def __init__(self, formula: Any) -> None:
        super().__init__(replace(relu_bwd.definition, name="prelu_bwd", formula=formula, usual={}))

    def __reduce__(self) -> str:
        return "FOR_X" if self is FOR_X else "TERMS"


FOR_X, TERMS = Part(relu_bwd.definition.formula), Part(_slope_term)


def _prelu_bwd(home: Any, dy: Any, x: Any, alpha: Any, out: None) -> tuple[Any, Any]:
    dx = FOR_X.on_arrays(home, (dy, x, alpha), None, {})
    terms = TERMS.on_arrays(home, (dy, x, alpha), None, {"dtype": dtypes.compute_type(dx.dtype)})
    return dx, _total(home, terms, None, np.shape(alpha), dx.dtype)


def _total(home: Any, terms: Any, out: None, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    terms = np.asarray(terms) if isinstance(terms, np.generic) else terms
    return dense.as_result(sum_to_shape(home, terms, shape, dtype))


def _of_containers(dy: Any, x: Any, alpha: Any, out: None, target: Target) -> tuple[Any, Any]:
    dx = FOR_X.apply((dy, x, alpha), None, {"target": target})
    terms = TERMS.apply((dy, x, alpha), None, {"target": target, "dtype": dtypes.FLOAT64})
    if hasattr(alpha, "dims"):  # xarray broadcasts by name
        others = [name for name in terms.dims if name not in alpha.dims]
        return dx, terms.sum(others, skipna=False).transpose(*alpha.dims).astype(dx.dtype)
    terms = terms.data if hasattr(terms, "dims") else terms
    if is_lazy(terms):
        return dx, sum_lazily(terms, np.shape(alpha)).astype(dx.dtype)
    kinds = [
        getattr(kind, "numpy_dtype", kind)
        for kind in np.ravel(dx.dtypes if hasattr(dx, "dtypes") else dx.dtype)
    ]
    if hasattr(terms, "fillna"):  # a missing value adds nothing, but a NaN is not missing
        gaps = [kind for kind in np.ravel(terms.dtypes) if not isinstance(kind, np.dtype)]
        terms = terms.to_numpy(float, na_value=0) if gaps else terms.to_numpy()
    plain = np.asarray(np.ma.filled(terms, 0))
    return dx, TOTAL(plain, shape=np.shape(alpha), dtype=dtypes.promote(kinds), target=target)


def _of_sparse(dy: Any, x: Any, alpha: Any, out: None, target: Target) -> tuple[Any, Any]:
    dx = FOR_X.apply((dy, x, alpha), None, {"target": target})
    dtype = tensors.numpy_type("prelu_bwd", dx.dtype)
    terms = TERMS.apply(
        (dy, x, alpha), None, {"target": target, "dtype": dtypes.compute_type(dtype)}
    )
    return dx, TOTAL(take_apart("prelu_bwd", terms).values, shape=(), dtype=dtype, target=target)


TOTAL = Routine("prelu_bwd", _total)
PRELU_BWD = register(
    Routine(
        "prelu_bwd", _prelu_bwd, accepts=dtypes.is_real, foreign=_of_containers, sparse=_of_sparse
    )
)
