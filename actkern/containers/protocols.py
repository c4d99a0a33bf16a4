"""NumPy's two protocols for ufuncs: `__array_ufunc__`, and `__array_wrap__` for the rest."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ..arrays.kinds import is_container, is_instance
from . import columns, tables
from .bound import Apply, Arguments, BoundOp, Options


def delegate(op: Apply, arguments: Arguments, out: Any, options: Options) -> Any:
    """Run an elementwise call in which some array `is_container`."""
    mask = options.get("where", True)
    overriding = [value for value in (*arguments, out, mask) if overrides(value)]
    if not overriding:
        return _through_wrap(op, arguments, out, options)
    if out is not None and not any(map(overrides, (*arguments, out))):
        # Only the mask is left, which its library would hand back as it is, for ever.
        return op.apply(arguments, out, {**options, "where": np.asarray(mask)})
    if tables.is_table(out) and mask is not True:
        result = op.apply(arguments, None, {**options, "where": True})
        return columns.write_masked(out, result, mask)

    keywords: dict[str, Any]
    if out is None:
        bound, keywords = BoundOp(op, arguments, options), {}
    else:
        # With an output to merge into, the container needs to see the mask for what it is.
        bound = BoundOp(op, arguments, {**options, "where": True})
        keywords = {"out": (out,)} | {k: v for k, v in options.items() if k == "where"}
    inputs = bound.inputs(arguments, options)
    if out is None and (result := columns.apply(bound, inputs)) is not NotImplemented:
        return result
    others = [array for array in inputs if not isinstance(array, np.ndarray)]
    if out is not None and all(is_instance(a, "polars", "Series") for a in others) and others:
        return bound(*map(np.asarray, inputs), **keywords)
    if others and all(is_instance(array, "dask.array", "Array") for array in others):
        # Dask would find the type by a trial on zeros, and would hide the reason for any error.
        keywords["dtype"] = bound.result_type([array.dtype for array in inputs])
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

    def apply(self, arguments: Arguments, out: Any, options: Options) -> Any:
        if any(map(is_container, (*arguments, options.get("where")))):
            return delegate(self, arguments, None, options)
        return self.op.apply(arguments, None, options)[self.position]


def delegate_each(op: Apply, count: int, arguments: Arguments, out: Any, options: Options) -> Any:
    """`delegate` for an op with `count` results. Dask takes no foreign ufunc with more than one."""
    if count == 1:
        return delegate(
            op, arguments, out[0] if type(out) is tuple and len(out) == 1 else out, options
        )
    if any(each is not None for each in (out if type(out) is tuple else [out])):
        raise TypeError(f"{op.__name__}: out is possible only with plain arrays and tensors")
    return tuple(OneResult(op, i).apply(arguments, None, options) for i in range(count))


def overrides(value: Any) -> bool:
    default = np.ndarray.__array_ufunc__
    return getattr(type(value), "__array_ufunc__", default) is not default


def _subclasses_first(containers: Sequence[Any]) -> list[Any]:
    ordered: list[Any] = []
    for value in containers:
        if type(value) not in map(type, ordered):
            bases = (i for i, other in enumerate(ordered) if isinstance(value, type(other)))
            ordered.insert(next(bases, len(ordered)), value)
    return ordered


def plain(value: Any) -> Any:
    return np.asarray(value) if is_container(value) else value


def _through_wrap(op: Apply, arguments: Arguments, out: Any, options: Options) -> Any:
    wrapping = [value for value in arguments if is_container(value)]
    owner: Any = max(wrapping, key=lambda a: getattr(a, "__array_priority__", 0), default=None)
    owner = owner if out is None else out
    if is_container(out) and not isinstance(out, np.ndarray):
        raise TypeError(f"{op.__name__}: out must be an array or None, not {type(out).__name__}")
    options = {**options, "where": plain(options["where"])} if "where" in options else options
    is_masked = is_instance(owner, "numpy.ma", "MaskedArray")
    hidden = is_masked and _hidden(op, arguments, options)  # before x is overwritten
    result = op.apply(tuple(map(plain, arguments)), plain(out), options)
    if out is None and is_masked:
        wrapped = owner.__array_wrap__(np.asarray(result))
        wrapped.mask = np.broadcast_to(hidden, wrapped.shape)
        return np.ma.masked if not wrapped.ndim and hidden else wrapped
    if is_masked:
        out.mask = np.where(options.get("where", True), hidden, np.ma.getmaskarray(out))
    elif is_container(owner):
        inputs = (*wrapping, np.asarray(result) if out is None else out)
        return in_kind(owner, inputs[-1], (BoundOp(op, inputs, {}), inputs, 0), out is None)
    return result if out is None else out


def in_kind(model: Any, array: np.ndarray, context: Any = None, is_new: bool = True) -> Any:
    if hasattr(model, "__array_wrap__"):
        return model.__array_wrap__(array, context, is_new and not array.ndim)
    return model.__array_namespace__().asarray(array)


def _hidden(op: Apply, arguments: Arguments, options: Options) -> Any:
    """Where an operand is masked, or lies outside the domain of NumPy's function of this name."""
    masks = [np.ma.getmask(value) for value in arguments]
    domain = np.ma.core.ufunc_domain.get(getattr(np, op.__name__, None))  # type: ignore[attr-defined]
    if domain and len(arguments) == 1 and np.asarray(arguments[0]).dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            masks.append(
                domain(np.asarray(arguments[0])) & np.asarray(options.get("where", True), bool)
            )
    return reduce(np.logical_or, masks)


def in_namespace(arguments: Arguments, result: Any) -> Any:
    """A plain `result` as an array of the arguments' library, if that is one such as JAX."""
    for value in arguments:
        if (
            is_container(value)
            and not isinstance(value, np.ndarray)
            and hasattr(value, "__array_namespace__")
        ):
            library = value.__array_namespace__()
            return (
                tuple(map(library.asarray, result))
                if type(result) is tuple
                else library.asarray(result)
            )
    return result
