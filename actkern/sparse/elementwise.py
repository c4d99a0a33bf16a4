"""An elementwise op on a sparse array's stored values."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..annotations import Array
from ..arrays import tensors
from ..arrays.kinds import is_sparse
from ..containers.bound import Apply, Arguments, Options
from .entries import canonical, check_out, finish, sample
from .libraries import take_apart


def map_values(op: Callable[..., Array], A: Array, *operands: Any, **parameters: Any) -> Array:
    """Apply `op` to the stored values alone, duplicates summed, even if ``op(0)`` is not 0.

    Further operands follow the values. One that is an array is read at A's stored cells.

    >>> import actkern as act, scipy.sparse
    >>> map_values(act.exp, scipy.sparse.csr_array([[0.0, 1.0]])).toarray().round(3)
    array([[0.   , 2.718]])
    """
    if not callable(op):
        raise TypeError(f"map_values: op must be an op, such as actkern.exp, not {op!r}")
    if not is_sparse(A):
        raise TypeError(f"map_values: A must be a sparse array, not {type(A).__name__}")
    name, out = getattr(op, "__name__", "map_values"), parameters.pop("out", None)
    check_out(name, out, A)
    _check_scalars(name, parameters)
    entries = canonical(name, take_apart(name, A, for_result=out is None))
    others = [sample(name, operand, A, entries.pattern) for operand in operands]
    values = entries.values
    if out is not None:
        parameters["out"] = values
    elif not hasattr(op, "rules"):  # any other function might change its input, or return it
        values = values.clone() if tensors.is_tensor(values) else values.copy()
    values = op(values, *others, **parameters)
    if getattr(values, "shape", None) != entries.values.shape:
        raise TypeError(f"map_values: {name} must give one result for each stored value")
    return finish(name, A, entries, values, out)


def apply(route: Any, arguments: Arguments, out: Any, options: Options) -> Any:
    """Forward, the result stands for the dense one. Backward, it lies on the pattern of x."""
    op, names = route.definition, route.rules.arguments
    name, position = op.name, int(op.is_gradient)
    if op.results > 1:
        raise TypeError(f"{name}: it takes dense arrays, not sparse ones")
    if not is_sparse(array := arguments[position]):
        raise TypeError(f"{name}: beside a sparse array, {names[position]} must be sparse too")
    check_out(name, out, array)
    rest = arguments[position + 1 :]
    _check_scalars(name, dict(zip(names[position + 1 :], rest, strict=True)) | dict(options))
    if not op.is_gradient:
        _check_keeps_zero(route, array, rest, options)
    entries = canonical(name, take_apart(name, array, for_result=out is None))
    dy = [sample(name, arguments[0], array, entries.pattern)] if op.is_gradient else []
    values = route.apply(
        (*dy, entries.values, *rest), None if out is None else entries.values, options
    )
    return finish(name, array, entries, values, out)


def _check_scalars(name: str, parameters: Mapping[str, Any]) -> None:
    if parameters.get("where", True) is not True:
        raise TypeError(f"{name}: where= is not possible with a sparse array")
    for key, value in parameters.items():
        axes = getattr(value, "ndim", 0)
        if key != "dtype" and (axes or isinstance(value, (list, tuple))):
            raise TypeError(f"{name}: with a sparse array, {key} must be a scalar")


def _check_keeps_zero(route: Apply, array: Any, rest: Arguments, options: Options) -> None:
    name = route.__name__
    zero = np.zeros(1, tensors.numpy_type(name, array.dtype))
    settings = {key: tensors.numpy_type(name, value) for key, value in options.items()}
    scalars = [value.item() if tensors.is_tensor(value) else value for value in rest]
    value = route.apply((zero, *scalars), None, settings | {"target": "cpu"})[0]
    if value != 0:
        raise ValueError(
            f"{name}: its value at 0 is {value}, so the result would be dense; "
            f"actkern.sparse.map_values({name}, A) applies it to the stored values alone"
        )
