"""The signatures of NumPy's and SciPy's functions that are not ufuncs. Each records a step.

One that is called in a way that no kernel computes raises TypeError or ValueError.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import index
from typing import Any

import numpy as np

from .. import dtypes

Recorder = Any


def as_axis(axis: Any) -> Any:
    return axis if axis is None else tuple(map(index, axis if type(axis) is tuple else [axis]))


def _dtype(dtype: Any) -> np.dtype | None:
    return None if dtype is None else dtypes.named(dtype)


def _reduce(
    tape: Recorder,
    name: str,
    operands: Sequence[Any],
    axis: Any,
    keepdims: Any,
    out: Any = None,
    **options: Any,
) -> Any:
    if out is not None:
        raise TypeError(f"{name} takes no out= here")
    if not isinstance(keepdims, int | np.bool_):
        raise TypeError(f"keepdims must be True or False, not {type(keepdims).__name__}")
    return tape.record(name, *operands, axis=as_axis(axis), keepdims=bool(keepdims), **options)


def _masked(a: Any, where: Any) -> list[Any]:
    """Lists the operands of a reduction that may take only some of the elements."""
    if where is None:
        raise TypeError("where must be True or an array of bool, not None")
    return [a] if where is True else [a, where]


def _total(
    name: str,
    tape: Recorder,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    return _reduce(tape, name, _masked(a, where), axis, keepdims, out, dtype=_dtype(dtype))


def _truth(
    name: str,
    tape: Recorder,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    return _reduce(tape, name, _masked(a, where), axis, keepdims, out)


def _extreme(
    name: str, tape: Recorder, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False
) -> Any:
    return _reduce(tape, name, [a], axis, keepdims, out)


def _spread(
    name: str,
    tape: Recorder,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    correction: Any = None,
) -> Any:
    if correction is not None:
        if ddof != 0:
            raise ValueError("ddof and correction cannot both be given")
        ddof = correction
    return _reduce(tape, name, [a, ddof], axis, keepdims, out, dtype=_dtype(dtype))


def _average(
    tape: Recorder,
    a: Any,
    axis: Any = None,
    weights: Any = None,
    returned: Any = False,
    *,
    keepdims: Any = False,
) -> Any:
    if returned:
        raise TypeError("average takes no returned= here")
    return _reduce(tape, "average", [a, weights], axis, keepdims)


def _norm(tape: Recorder, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    order = ord if ord is None or isinstance(ord, str) else float(ord)
    return _reduce(tape, "norm", [x], axis, keepdims, order=order)


def _select(tape: Recorder, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if not all(isinstance(cases, list | tuple) for cases in (condlist, choicelist)):
        raise TypeError("select takes its conditions and its choices as lists here")
    if not condlist or len(condlist) != len(choicelist):
        raise ValueError("select takes at least one condition, and a choice for each")
    return tape.record("select", *condlist, *choicelist, default)


def _isclose(
    tape: Recorder, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False
) -> Any:
    return tape.record("isclose", a, b, rtol, atol, equal_nan=bool(equal_nan))


def _clip(
    tape: Recorder,
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    return tape.record("clip", a, min if a_min is None else a_min, max if a_max is None else a_max)


def _round(tape: Recorder, a: Any, decimals: Any = 0) -> Any:
    return tape.record("round", a, decimals=index(decimals))


def _astype(tape: Recorder, x: Any, dtype: Any, *, copy: bool = True) -> Any:
    return tape.record("astype" if copy else "asarray", x, dtype=_dtype(dtype))


def _asarray(tape: Recorder, a: Any, dtype: Any = None) -> Any:
    return tape.record("asarray", a, dtype=_dtype(dtype))


def _copy(tape: Recorder, a: Any, dtype: Any = None) -> Any:
    return tape.record("astype", a, dtype=_dtype(dtype))


def _full_like(tape: Recorder, a: Any, fill_value: Any, dtype: Any = None) -> Any:
    return tape.record("full_like", a, fill_value, dtype=_dtype(dtype))


def _where(tape: Recorder, condition: Any, x: Any, y: Any) -> Any:
    return tape.record("where", condition, x, y)


def _logsumexp(
    tape: Recorder, a: Any, axis: Any = None, b: Any = None, keepdims: Any = False
) -> Any:
    if b is not None:
        raise TypeError("logsumexp takes no b= here; add its logarithm")
    return _reduce(tape, "logsumexp", [a], axis, keepdims)


def _softmax(name: str, tape: Recorder, x: Any, axis: Any = None) -> Any:
    return tape.record(name, x, axis=as_axis(axis))


METHODS: dict[str, Callable[..., Any]] = {
    **{name: partial(_total, name) for name in ("sum", "mean")},
    **{name: partial(_extreme, name) for name in ("max", "min")},
    **{name: partial(_spread, name) for name in ("var", "std")},
    **{name: partial(_truth, name) for name in ("any", "all")},
    "clip": _clip,
    "round": _round,
    "astype": _astype,
    "copy": _copy,
}
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): function for name, function in METHODS.items()},
    np.amax: METHODS["max"],
    np.amin: METHODS["min"],
    np.nansum: partial(_total, "nansum"),
    np.nanmean: partial(_total, "nanmean"),
    np.nanmax: partial(_extreme, "nanmax"),
    np.nanmin: partial(_extreme, "nanmin"),
    np.nanvar: partial(_spread, "nanvar"),
    np.nanstd: partial(_spread, "nanstd"),
    np.average: _average,
    np.linalg.norm: _norm,
    np.select: _select,
    np.isclose: _isclose,
    np.around: _round,
    np.where: _where,
    np.full_like: _full_like,
    np.zeros_like: lambda tape, a, dtype=None: _full_like(tape, a, 0, dtype),
    np.ones_like: lambda tape, a, dtype=None: _full_like(tape, a, 1, dtype),
    np.shape: lambda tape, a: a.shape,
    np.ndim: lambda tape, a: a.ndim,
    np.size: lambda tape, a, axis=None: a.size if axis is None else a.shape[axis],
}
# No protocol tells a stand-in of a call of these, so the formula is given substitutes.
UNANNOUNCED: dict[str, Callable[..., Any]] = {
    "numpy.asarray": _asarray,
    "numpy.asanyarray": _asarray,
    "numpy.array": _copy,
    "scipy.special.logsumexp": _logsumexp,
    "scipy.special.softmax": partial(_softmax, "softmax"),
    "scipy.special.log_softmax": partial(_softmax, "log_softmax"),
}
