"""where, and its gradient."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import checks, containers, dense, dtypes
from ..annotations import Array, Operand, Target
from ..dispatch import register
from ..kernels.selection import where_kernel
from ..routing import Routine
from ..sums import sum_lazily, sum_to_shape
from . import shortcuts
from .arguments import as_numbers, as_shape, check_lazy, check_out, is_lazy


def where(
    cond: Operand, x: Operand, y: Operand, *, out: Array | None = None, target: Target = None
) -> Array:
    """`x` where `cond` is true, else `y`. It copies bits, so what is not chosen leaves no trace.

    >>> where([True, False], [1.0, np.nan], 0)
    array([1., 0.])
    """
    if out is target is None and (result := shortcuts.where(cond, x, y)) is not None:
        return result
    return WHERE(cond, x, y, out=out, target=target)


def where_bwd(
    dy: Operand,
    cond: Operand,
    x_shape: Sequence[int],
    y_shape: Sequence[int],
    *,
    target: Target = None,
) -> tuple[Array, Array]:
    """The gradients of `where` for x and y, each summed over the axes that it was broadcast along.

    >>> where_bwd([1.0, 2.0, 4.0], [True, False, False], (3,), ())
    (array([1., 0., 0.]), np.float64(6.0))
    """
    shapes = as_shape("where_bwd", "x_shape", x_shape), as_shape("where_bwd", "y_shape", y_shape)
    return WHERE_BWD(dy, cond, shapes=shapes, target=target)


def _where(home: Any, cond: Any, x: Any, y: Any, out: Any) -> Any:
    branches = {
        name: value if type(value) in (int, float, complex) else as_numbers("where", name, value)
        for name, value in {"x": x, "y": y}.items()
    }
    dtype = dtypes.promote([getattr(value, "dtype", value) for value in branches.values()])
    x, y = (_as_type(name, value, dtype) for name, value in branches.items())
    cond = _as_condition("where", cond)
    shape = checks.common_shape("where", {"cond": cond, "x": x, "y": y})
    if out is not None:
        check_out("where", out, shape, dtype)
    # Even with no axes it is an array, as from np.where.
    result = home.empty(shape, dtype, (cond, x, y)) if out is None else out
    home.run(where_kernel(dtype), (cond, x, y), (result,), fresh=out is None)
    return result


def _as_condition(name: str, cond: Any) -> Any:
    cond = checks.as_rectangular(name, "cond", cond)
    return cond if dtypes.is_number(cond.dtype) else cond.astype(bool)


def _as_type(name: str, value: Any, dtype: np.dtype) -> Any:
    if hasattr(value, "dtype"):
        return value
    with np.errstate(all="ignore"):
        try:
            array = np.asarray(value if dtype.kind in "iuc" else float(value), dtype)
            if type(value) is not int or np.isfinite(array):
                return array
        except OverflowError:
            pass
    raise OverflowError(f"where: {name}={value} does not fit {dtype}; give an operand a wider type")


def _where_lazily(cond: Any, x: Any, y: Any, out: Any, **options: Any) -> Any:
    if any(map(is_lazy, (cond, x, y))):
        return containers.delegate(WHERE, (cond, x, y), out, options)
    return NotImplemented


def _where_bwd(home: Any, dy: Any, cond: Any, out: None, shapes: Sequence[tuple[int, ...]]) -> Any:
    dy, cond = as_numbers("where_bwd", "dy", dy), _as_condition("where_bwd", cond)
    full, dtype = _full_shape(dy, cond, shapes), dtypes.native(dy.dtype)

    def gradient(shape: tuple[int, ...], *branches: Any) -> Any:
        terms = home.empty(full, dtype)
        home.run(where_kernel(dtype), (cond, *branches), (terms,))
        return dense.as_result(sum_to_shape(home, terms, shape))

    zero = np.zeros((), dtype)
    return gradient(shapes[0], dy, zero), gradient(shapes[1], zero, dy)


def _where_bwd_lazily(dy: Any, cond: Any, out: None, shapes: Any, target: Target) -> Any:
    if not (is_lazy(dy) or is_lazy(cond)):
        return NotImplemented
    dy, cond = (array if is_lazy(array) else np.asarray(array) for array in (dy, cond))
    check_lazy("where_bwd", "dy", dy, out, target)
    full, zero = _full_shape(dy, cond, shapes), dy.dtype.type(0)
    gradients = (where(cond, dy, zero, target=target), where(cond, zero, dy, target=target))
    return tuple(map(sum_lazily, (np.broadcast_to(g, full) for g in gradients), shapes))


def _full_shape(dy: Any, cond: Any, shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    x, y = (np.broadcast_to(False, shape) for shape in shapes)
    full = checks.common_shape("where_bwd", {"cond": cond, "x_shape": x, "y_shape": y})
    if not checks.broadcasts_to(dy.shape, full):
        raise ValueError(
            f"where_bwd: dy has shape {dy.shape}; it must broadcast to the result of where, {full}"
        )
    return full


WHERE = register(Routine("where", _where, foreign=_where_lazily))
WHERE_BWD = register(Routine("where_bwd", _where_bwd, foreign=_where_bwd_lazily))
