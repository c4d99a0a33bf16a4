"""NumPy's two protocols for ufuncs: `__array_ufunc__`, and `__array_wrap__` for subclasses."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import arrow, frames, tensors
from .bound import Apply, BoundOp

PLAIN = {np.ndarray, float, int, bool, type(None), list, tuple}


def is_container(value: Any) -> bool:
    kind = type(value)
    return kind not in PLAIN and (hasattr(kind, "__array_ufunc__") or tensors.is_tensor(value))


def delegate(op: Apply, arguments: tuple[Any, ...], out: Any, options: Mapping[str, Any]) -> Any:
    """Run a call in which some array `is_container`."""
    everything = (*arguments, out, options.get("where"))
    overriding = [value for value in everything if _overrides(value)]
    if not overriding:
        return _through_wrap(op, arguments, out, options)
    if out is not None and not any(map(_overrides, (*arguments, out))):
        # Only the mask is left, which its library would hand back as it is, for ever.
        return op.apply(arguments, out, {**options, "where": np.asarray(options["where"])})

    keywords: dict[str, Any]
    if out is None:
        bound, keywords = BoundOp(op, arguments, options), {}
    else:
        # With an output to merge into, the container needs to see the mask for what it is.
        bound = BoundOp(op, arguments, {**options, "where": True})
        keywords = {"out": (out,)} | {k: v for k, v in options.items() if k == "where"}
    inputs = bound.inputs(arguments, options)
    if out is None and frames.needs_columns(inputs):
        return frames.by_column(bound, inputs)
    if out is None and arrow.has_arrow(inputs):
        return arrow.apply(bound, inputs)
    if _is_for_dask(inputs):
        # Dask would find the type by a trial on zeros, which a parameter may forbid, and would
        # hide the reason for any error. Empty arrays have the same types and no values.
        keywords["dtype"] = bound(*(np.empty(0, array.dtype) for array in inputs)).dtype
    for container in _subclasses_first(overriding):
        method = type(container).__array_ufunc__
        result = method and method(container, bound, "__call__", *inputs, **keywords)
        if method and result is not NotImplemented:
            return result
    names = ", ".join(dict.fromkeys(type(value).__name__ for value in overriding))
    raise TypeError(f"{op.__name__}: {names} cannot take this call; convert to NumPy arrays first")


class OneResult:
    def __init__(self, op: Apply, position: int) -> None:
        self.op, self.position, self.__name__ = op, position, op.__name__

    def apply(self, arguments: tuple[Any, ...], out: Any, options: Mapping[str, Any]) -> Any:
        if any(map(is_container, (*arguments, options.get("where")))):
            return delegate(self, arguments, None, options)
        return self.op.apply(arguments, None, options)[self.position]


def delegate_each(
    op: Apply, count: int, arguments: tuple[Any, ...], out: Any, options: Mapping[str, Any]
) -> tuple[Any, ...]:
    """`delegate` for an op with `count` results. Dask takes no foreign ufunc with more than one."""
    if out is not None:
        raise TypeError(f"{op.__name__}: out is possible only with plain arrays and tensors")
    return tuple(OneResult(op, i).apply(arguments, None, options) for i in range(count))


def _overrides(value: Any) -> bool:
    default = np.ndarray.__array_ufunc__
    return getattr(type(value), "__array_ufunc__", default) is not default


def _is_for_dask(inputs: Sequence[Any]) -> bool:
    dask = sys.modules.get("dask.array")
    others = [array for array in inputs if not isinstance(array, np.ndarray)]
    return dask is not None and bool(others) and all(isinstance(a, dask.Array) for a in others)


def _subclasses_first(containers: Sequence[Any]) -> list[Any]:
    ordered: list[Any] = []
    for value in containers:
        if type(value) not in map(type, ordered):
            bases = (i for i, other in enumerate(ordered) if isinstance(value, type(other)))
            ordered.insert(next(bases, len(ordered)), value)
    return ordered


def _through_wrap(op: Apply, arguments: Sequence[Any], out: Any, options: Mapping[str, Any]) -> Any:
    def plain(value: Any) -> Any:
        return np.asarray(value) if isinstance(value, np.ndarray) else value

    plain_options = {name: plain(value) for name, value in options.items()}
    result = op.apply(tuple(map(plain, arguments)), plain(out), plain_options)
    subclassed = [value for value in arguments if is_container(value)]
    owner = (
        max(subclassed, key=lambda a: a.__array_priority__, default=None) if out is None else out
    )
    if owner is None or not is_container(owner):
        return result if out is None else out
    # A masked array ORs its inputs' masks. With the result among them, the outcome is a new
    # array of the full shape, and never the input's own mask.
    inputs = (*subclassed, np.asarray(result))
    context = (BoundOp(op, inputs, {}), inputs, 0)
    if out is not None:
        return out.__array_wrap__(out, context, False)
    return owner.__array_wrap__(inputs[-1], context, not np.ndim(result))
